//! Git's rules for the names in a patch.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Whether `git apply` refuses the path, as `verify_path` does with the default `core.protectNTFS`.
pub fn is_forbidden(path: &Path, is_link: bool) -> bool {
    let path = path.as_os_str().as_bytes().to_ascii_lowercase();
    path.split(|byte| b"/\\".contains(byte)).any(|name| {
        // NTFS ignores the name of a stream, and dots and spaces at the end.
        let mut name = name.split(|&byte| byte == b':').next().unwrap_or_default();
        while let [rest @ .., b'.' | b' '] = name {
            name = rest;
        }
        let is_gitmodules = name == b".gitmodules"
            || matches!(name.strip_prefix(b"gitmod~"), Some([b'1'..=b'4']))
            || matches!(name.strip_prefix(b"gi7eba~"), Some([b'1'..=b'9']));
        name == b".git" || name == b"git~1" || is_link && is_gitmodules
    })
}

/// `prefix` and `path`, as a string of C if the path has a byte that needs an escape.
pub fn quote(prefix: &str, path: &Path) -> String {
    let path = path.as_os_str().as_bytes();
    let mut text = String::new();
    for &byte in path {
        match byte {
            b'"' | b'\\' => text.extend(['\\', byte.into()]),
            b'\t' => text += "\\t",
            b'\n' => text += "\\n",
            b' '..=b'~' => text.push(byte.into()),
            _ => text += &format!("\\{byte:03o}"),
        }
    }
    if text.len() == path.len() { format!("{prefix}{text}") } else { format!("\"{prefix}{text}\"") }
}

//! The syntax of git's config files. Asking git itself would run the repository's settings.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::host::{self, Caller};

/// As many as git follows.
pub(super) const MAX_INCLUDE_DEPTH: usize = 10;

#[derive(Debug, PartialEq)]
pub(super) struct Setting {
    /// `section.key`, in lower case.
    pub name: String,
    pub subsection: Option<Vec<u8>>,
    pub value: Vec<u8>,
}

impl Setting {
    /// The value as a path, from `base` if it is relative.
    pub fn path(&self, caller: &Caller, base: &Path) -> PathBuf {
        let path = Path::new(OsStr::from_bytes(&self.value));
        path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| caller.home.join(rest))
    }

    pub fn is_include(&self) -> bool {
        self.name == "include.path" || self.name == "includeif.path"
    }
}

/// The system's and the user's config files, in the order that git reads them.
pub(super) fn of_user(caller: &Caller) -> Vec<PathBuf> {
    let system = PathBuf::from("/etc/gitconfig");
    match std::env::var_os("GIT_CONFIG_GLOBAL") {
        Some(chosen) => vec![system, chosen.into()],
        None => vec![
            system,
            usual_ignore_file(caller).with_file_name("config"),
            caller.home.join(".gitconfig"),
        ],
    }
}

pub(super) fn usual_ignore_file(caller: &Caller) -> PathBuf {
    caller.directory("XDG_CONFIG_HOME", ".config").join("git/ignore")
}

pub(super) fn read(path: &Path) -> Vec<Setting> {
    parse(&host::read_settings(path).unwrap_or_default())
}

/// One setting under its own header. `name` is ours; the rest is quoted, so that it stays text.
pub(super) fn write(name: &str, subsection: Option<&[u8]>, value: impl AsRef<[u8]>) -> Vec<u8> {
    let quoted = |text: &[u8]| {
        let escaped = text.iter().flat_map(|&byte| match byte {
            b'"' | b'\\' => vec![b'\\', byte],
            b'\n' => b"\\n".to_vec(),
            _ => vec![byte],
        });
        b" \"".iter().copied().chain(escaped).chain(*b"\"").collect::<Vec<_>>()
    };
    let (section, key) = name.split_once('.').expect("a setting has a section");
    let subsection = subsection.map(quoted).unwrap_or_default();
    [
        b"[",
        section.as_bytes(),
        &subsection,
        b"]\n\t",
        key.as_bytes(),
        b" =",
        &quoted(value.as_ref()),
        b"\n",
    ]
    .concat()
}

pub(super) fn parse(mut text: &[u8]) -> Vec<Setting> {
    let (mut settings, mut section, mut subsection) = (Vec::new(), String::new(), None);
    loop {
        text = text.trim_ascii_start();
        match text {
            [] => return settings,
            [b'[', rest @ ..] => {
                (section, text) = word(rest);
                let (inner, rest) = value(text, b']');
                (subsection, text) = ((!inner.is_empty()).then_some(inner), rest);
            }
            [b'#' | b';', ..] => text = value(text, b'\n').1,
            [first, ..] if first.is_ascii_alphabetic() => {
                let (key, rest) = word(text);
                let blanks = rest.iter().take_while(|byte| b" \t".contains(byte)).count();
                let (value, rest) = match &rest[blanks..] {
                    [b'=', rest @ ..] => value(rest, b'\n'),
                    rest => (b"true".to_vec(), rest),
                };
                settings.push(Setting {
                    name: format!("{section}.{key}"),
                    subsection: subsection.clone(),
                    value,
                });
                text = rest;
            }
            [_, rest @ ..] => text = rest,
        }
    }
}

/// Names are cut at a length that no real one has, since each setting repeats its section's.
fn word(text: &[u8]) -> (String, &[u8]) {
    let length =
        text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(byte)).count();
    (String::from_utf8_lossy(&text[..length.min(64)]).to_ascii_lowercase(), &text[length..])
}

/// Reads up to an unquoted `end` or the end of the line, undoing quotes, escapes and comments.
fn value(text: &[u8], end: u8) -> (Vec<u8>, &[u8]) {
    let (mut value, mut kept, mut quoted, mut comment) = (Vec::new(), 0, false, false);
    let mut bytes = text.iter();
    while let Some(&byte) = bytes.next().filter(|&&byte| byte != b'\n') {
        match byte {
            _ if comment => {}
            _ if byte == end && !quoted => break,
            b'#' | b';' if !quoted => comment = true,
            b'"' => quoted = !quoted,
            b' ' | b'\t' | b'\r' if !quoted => value.extend((!value.is_empty()).then_some(byte)),
            b'\\' => {
                match bytes.find(|&&byte| byte != b'\r') {
                    Some(b'\n') | None => {}
                    Some(b'n') => value.push(b'\n'),
                    Some(b't') => value.push(b'\t'),
                    Some(&other) => value.push(other),
                }
                kept = value.len();
            }
            _ => {
                value.push(byte);
                kept = value.len();
            }
        }
    }
    value.truncate(kept.min(4096));
    (value, bytes.as_slice())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &[u8]) -> Vec<(String, String)> {
        let pair = |setting: Setting| (setting.name, String::from_utf8(setting.value).unwrap());
        parse(text).into_iter().map(pair).collect()
    }

    #[test]
    fn reads_quotes_comments_continuations_and_windows_files() {
        let text = b"\xef\xbb\xbf[User] Name = A \"B ; C\" # note\r\n; email = no\r\n[core]\r\n bare\r\n x = a\\\r\n b\r\n";
        let expected = [("user.name", "A B ; C"), ("core.bare", "true"), ("core.x", "a b")];
        assert_eq!(values(text), expected.map(|(name, value)| (name.into(), value.into())));
    }

    #[test]
    fn written_text_cannot_become_another_setting() {
        let hostile = b"x\"\n[core]\n\tfsmonitor = evil \\";
        let read = parse(&write("includeif.path", Some(b"gitdir:/a]\"b/"), hostile));
        let subsection = Some(b"gitdir:/a]\"b/".to_vec());
        assert_eq!(
            read,
            [Setting { name: "includeif.path".into(), subsection, value: hostile.into() }]
        );
    }
}

//! `~` and `${NAME}` in a policy file. The names are a fixed list, so that a reader of the policy
//! knows everything that can steer it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::unknown;
use crate::host::Caller;

/// Directories that the caller's variable of the same name moves, with their places under home.
const MOVABLE: [(&str, &str); 6] = [
    ("CARGO_HOME", ".cargo"),
    ("RUSTUP_HOME", ".rustup"),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
];

/// `path` as a policy file must spell it, so that no part is taken for a variable.
pub fn literal(path: &Path) -> String {
    path.to_string_lossy().replace("${", "$${")
}

/// `$${` stands for a literal `${`. What a variable holds is not expanded again.
pub fn expand(
    mut text: &str,
    mut value: impl FnMut(&str) -> Result<OsString, String>,
) -> Result<OsString, String> {
    if text.contains('\0') {
        return Err("the text holds a NUL character; remove it".into());
    }
    let mut expanded = OsString::new();
    while let Some((before, after)) = text.split_once("${") {
        expanded.push(before);
        if before.ends_with('$') {
            expanded.push("{");
            text = after;
        } else {
            let (name, rest) = after.split_once('}').ok_or("a \"${\" has no closing \"}\"")?;
            expanded.push(value(name)?);
            text = rest;
        }
    }
    expanded.push(text);
    Ok(expanded)
}

/// A path of the config's, which is written as a policy's is.
pub fn path(caller: &Caller, text: &str) -> Result<PathBuf, String> {
    Variables { caller, policy_directory: None }.path(text)
}

pub(super) struct Variables<'a> {
    pub caller: &'a Caller,
    pub policy_directory: Option<&'a Path>,
}

impl Variables<'_> {
    pub fn path(&self, text: &str) -> Result<PathBuf, String> {
        let path = match text.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                self.text(&format!("${{HOME}}{rest}"))
            }
            _ => self.text(text),
        };
        let path = PathBuf::from(path?);
        match text.as_bytes() {
            _ if path.is_absolute() => Ok(path),
            [] => Err("the path is empty".into()),
            [b'$', ..] => {
                Err(format!("\"{text}\" is not absolute; a variable is written as ${{NAME}}"))
            }
            [b'~', ..] => {
                Err(format!("\"{text}\" is not absolute; only ~ and ~/ stand for a home"))
            }
            _ => Err(format!(
                "\"{text}\" is not absolute; start it with /, ~/, ${{CWD}}/ or ${{POLICY_DIR}}/"
            )),
        }
    }

    pub fn text(&self, text: &str) -> Result<OsString, String> {
        expand(text, |name| self.value(name).map(OsString::from))
    }

    fn value(&self, name: &str) -> Result<PathBuf, String> {
        match (name, MOVABLE.iter().find(|(known, _)| *known == name)) {
            ("HOME", _) => Ok(self.caller.home.clone()),
            ("CWD", _) => {
                Ok(self.caller.cwd.clone().ok_or("the current directory no longer exists")?)
            }
            ("POLICY_DIR", _) => {
                Ok(self.policy_directory.ok_or("this policy is in no directory")?.into())
            }
            (_, Some((name, under_home))) => Ok(self.caller.directory(name, under_home)),
            _ => {
                let names =
                    ["HOME", "CWD", "POLICY_DIR"].into_iter().chain(MOVABLE.map(|(name, _)| name));
                Err(unknown("variable", name, names))
            }
        }
    }
}

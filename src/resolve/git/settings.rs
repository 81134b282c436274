//! The part of the user's git config that the sandbox gets. Without it git has no author, and
//! `git add -A` stages what the global ignore file keeps out. Helpers, URLs and headers never pass.

use std::collections::BTreeSet;
use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Files;
use super::config::{self, MAX_INCLUDE_DEPTH};
use crate::host::{self, Caller};

const CARRIED: [&str; 11] = [
    "user.name",
    "user.email",
    "author.name",
    "author.email",
    "committer.name",
    "committer.email",
    "init.defaultbranch",
    "core.autocrlf",
    "core.eol",
    "pull.rebase",
    "safe.directory",
];

#[derive(Default)]
pub(super) struct Settings {
    /// A config file.
    pub text: Vec<u8>,
    /// Every global ignore pattern.
    pub ignores: Vec<u8>,
}

impl Settings {
    pub fn read(caller: &Caller, files: &mut Files, carry: bool) -> Self {
        if !carry {
            return Self::default();
        }
        let mut reader = Reader { caller, files, ignores: Vec::new(), open: BTreeSet::new() };
        let shared = caller.directory("XDG_CONFIG_HOME", ".config").join("git");
        let global = match env::var_os("GIT_CONFIG_GLOBAL") {
            Some(chosen) => vec![chosen.into()],
            None => vec![shared.join("config"), caller.home.join(".gitconfig")],
        };
        let mut text = reader.ignore_file(&shared.join("ignore"), false);
        for path in [PathBuf::from("/etc/gitconfig")].iter().chain(&global) {
            text.extend(reader.config(path, false));
        }
        Self { text, ignores: reader.ignores }
    }
}

struct Reader<'a, 'b> {
    caller: &'a Caller,
    files: &'a mut Files<'b>,
    ignores: Vec<u8>,
    open: BTreeSet<PathBuf>,
}

impl Reader<'_, '_> {
    /// Conditional includes become filtered files of their own, so that git still picks among them.
    fn config(&mut self, path: &Path, conditional: bool) -> Vec<u8> {
        let Some(file) = self.caller.existing(path) else { return Vec::new() };
        if self.open.len() > MAX_INCLUDE_DEPTH || !self.open.insert(file.path.clone()) {
            return Vec::new();
        }
        // A command that could edit this file could choose what the next run is given.
        self.files.tree.protect(self.caller, &file);
        let mut text = Vec::new();
        for setting in config::read(&file.path) {
            let named = || setting.path(self.caller, path.parent().unwrap_or(path));
            text.extend(match (&*setting.name, &setting.subsection) {
                ("include.path", None) => self.config(&named(), conditional),
                // A URL in a condition can hold a password.
                ("includeif.path", Some(condition)) if !holds_password(condition) => {
                    let included = self.config(&named(), true);
                    let included = self.files.add(included);
                    config::write(&setting.name, Some(condition), included.as_os_str().as_bytes())
                }
                ("core.excludesfile", None) => self.ignore_file(&named(), conditional),
                (name, None) if CARRIED.contains(&name) => {
                    config::write(name, None, &setting.value)
                }
                _ => Vec::new(),
            });
        }
        self.open.remove(&file.path);
        text
    }

    fn ignore_file(&mut self, path: &Path, conditional: bool) -> Vec<u8> {
        let Some(file) = self.caller.existing(path) else { return Vec::new() };
        // Held like the config, or it could be swapped for a link to a secret.
        self.files.tree.protect(self.caller, &file);
        let patterns = host::read_settings(&file.path).unwrap_or_default();
        if !conditional {
            self.ignores.clear();
        }
        self.ignores.extend(patterns.iter().chain(b"\n"));
        config::write("core.excludesfile", None, self.files.add(patterns).as_os_str().as_bytes())
    }
}

fn holds_password(condition: &[u8]) -> bool {
    let text = String::from_utf8_lossy(condition);
    text.split_once("://").and_then(|(_, rest)| rest.split_once('@')).is_some()
}

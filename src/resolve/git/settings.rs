//! The part of the user's git config that the sandbox gets. Without it git has no author, and
//! `git add -A` stages what the global ignore file keeps out. Helpers, URLs and headers never pass.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Error;
use super::config::{self, MAX_INCLUDE_DEPTH};
use crate::host::{self, Caller, Resolved};
use crate::plan::Kind;
use crate::resolve::deny::Denies;
use crate::resolve::{Environment, Tree};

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

/// The text of the private home's `.gitconfig`.
pub(in crate::resolve) fn carry_settings(
    caller: &Caller,
    denies: &Denies,
    _env: &mut Environment,
    tree: &mut Tree,
) -> Result<Vec<u8>, Error> {
    let mut reader = Reader { caller, denies, tree, files: 0, open: BTreeSet::new() };
    let mut text = reader.ignore_file(&config::usual_ignore_file(caller));
    for path in config::of_user(caller) {
        text.extend(reader.config(&path));
    }
    Ok(text)
}

struct Reader<'a> {
    caller: &'a Caller,
    denies: &'a Denies,
    tree: &'a mut Tree,
    files: usize,
    open: BTreeSet<PathBuf>,
}

impl Reader<'_> {
    /// Conditional includes become filtered files of their own, so that git still picks among them.
    fn config(&mut self, path: &Path) -> Vec<u8> {
        let Some(file) = self.find(path) else { return Vec::new() };
        if self.open.len() > MAX_INCLUDE_DEPTH || !self.open.insert(file.path.clone()) {
            return Vec::new();
        }
        let mut text = Vec::new();
        for setting in config::read(&file.path) {
            let named = || setting.path(self.caller, path.parent().unwrap_or(path));
            text.extend(match (&*setting.name, &setting.subsection) {
                ("include.path", None) => self.config(&named()),
                ("includeif.path", Some(condition)) if !holds_password(condition) => {
                    let included = self.config(&named());
                    config::write(
                        &setting.name,
                        Some(condition),
                        self.add(included).as_os_str().as_bytes(),
                    )
                }
                // A command that can edit this file must not choose what the next run is shown.
                ("core.excludesfile", None) if !self.tree.writable(&file.path) => {
                    self.ignore_file(&named())
                }
                (name, None) if CARRIED.contains(&name) => {
                    config::write(name, None, &setting.value)
                }
                _ => Vec::new(),
            });
        }
        self.open.remove(&file.path);
        text
    }

    fn ignore_file(&mut self, path: &Path) -> Vec<u8> {
        let Some(file) = self.find(path) else { return Vec::new() };
        let copy = self.add(host::read_settings(&file.path).unwrap_or_default());
        config::write("core.excludesfile", None, copy.as_os_str().as_bytes())
    }

    fn find(&self, path: &Path) -> Option<Resolved> {
        self.caller.existing(path).filter(|file| self.denies.origin(&file.path).is_none())
    }

    fn add(&mut self, contents: Vec<u8>) -> PathBuf {
        self.files += 1;
        let path = Path::new("/.safe-cli/git").join(self.files.to_string());
        self.tree.insert(&path, Kind::File(contents));
        path
    }
}

fn holds_password(condition: &[u8]) -> bool {
    let text = String::from_utf8_lossy(condition);
    text.split_once("://").and_then(|(_, rest)| rest.split_once('@')).is_some()
}

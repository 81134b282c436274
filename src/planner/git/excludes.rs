//! Finds the ignore rules that are not in a work tree. The git that safe-cli runs for itself reads
//! none of the user's config, so it is handed their text.

use std::path::Path;

use super::{GitDirectories, GitSettings};
use crate::host::{self, Caller};

/// The text of `core.excludesFile` and then of `info/exclude`, for the work tree at `root`.
pub fn excludes(caller: &Caller, root: &Path, git: Option<&GitDirectories>) -> Vec<u8> {
    let global = GitSettings::read(caller, git).path(caller, "core.excludesfile", root);
    let mut text = Vec::new();
    for path in global.into_iter().chain(git.map(|git| git.common.join("info/exclude"))) {
        text.extend(host::read_settings(&path).unwrap_or_default());
        text.push(b'\n');
    }
    text
}

//! Shows a repository the object stores that it borrows from, as after `git clone --shared`.
//!
//! Whoever writes `objects/info/alternates` could name any repository of the user's. So a store is
//! shown only if the file is as git leaves it on this host, and `vet` moves aside a file in which a
//! command has named a store that it could not see.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::fcntl::OFlag;

use super::repository::Repository;
use crate::host::{self, Caller, tree};
use crate::planner::Tree;

pub(super) const FILE: &str = "objects/info/alternates";

/// Git writes the file and then renames it, which changes its ctime once more.
const MAX_SECONDS_TO_RENAME: u64 = 2;

/// The stores that the alternates file of `git_directory` is trusted to name.
pub(super) fn trusted(git_directory: &Path) -> Vec<PathBuf> {
    let read = || {
        let file = File::from(tree::open(&git_directory.join(FILE), OFlag::O_NONBLOCK).ok()?);
        let metadata = file.metadata().ok().filter(|found| found.is_file())?;
        // A file from an archive has the archive's mtime, and the ctime of its extraction.
        let is_written_here = metadata.ctime().abs_diff(metadata.mtime()) <= MAX_SECONDS_TO_RENAME;
        host::read_at_most(is_written_here.then_some(file)?, 16 << 20).ok()
    };
    let text = read().unwrap_or_default();
    let lines = text.split(|&byte| byte == b'\n').map(|line| Path::new(OsStr::from_bytes(line)));
    // A relative path leads elsewhere when its repository is moved.
    lines.filter(|path| path.is_absolute()).map(Into::into).collect()
}

/// Where `path` leads if there is no link on the way, which is the only case in which it is granted.
pub(super) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = plain.pop(),
            name => plain.push(name),
        }
    }
    plain
}

/// Grants the stores read-only. Those that they borrow from in turn need a grant of the user's,
/// since no run checks the alternates file of a store that only another one names.
pub(super) fn grant(caller: &Caller, repository: &Repository, tree: &mut Tree) {
    // A checkout can hold a bare repository, but nothing named `.git`.
    if !repository.pointer.path.ends_with(".git") || !repository.pointer.links.is_empty() {
        return;
    }
    let common = repository.common(caller).path;
    if tree.host(&common.join(FILE)).is_none() {
        return;
    }
    for path in trusted(&common) {
        if let Some(store) = caller.existing(&path)
            && store.links.is_empty()
            && path.ends_with("objects")
            && path.join("pack").is_dir()
        {
            tree.expose(&store);
        }
    }
}

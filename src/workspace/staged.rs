//! Keeps a workspace's index from outliving the commit that it was made on.
//!
//! An index lists every file. On top of a later commit of the host's, an old one would make
//! `git commit` revert that commit. So a pending index has the one that it started from as its
//! old version.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::classify::is_in_reftable;
use super::record::{Change, Class};
use super::refs::Repository;
use super::store::Kept;
use super::{View, index};
use crate::host::Caller;
use crate::planner::GitDirectories;

const INDEX: &str = "index";

/// Where `save` puts the index.
pub fn saved(repository: &Repository) -> PathBuf {
    repository.own_before.join(INDEX)
}

/// Saves the index that the command starts from. A new repository has none.
pub fn save(view: &View, repository: &Repository) {
    let copy = view.copy_of(&repository.own.join(INDEX));
    if let Some(copy) = copy.filter(|copy| copy.symlink_metadata().is_ok_and(|it| it.is_file())) {
        let _ = fs::copy(copy, saved(repository));
    }
}

/// Drops the pending index if the host's has other entries by now, unless the workspace has a `HEAD`,
/// branch or merge of its own for it. Returns a sentence for the user if so.
pub fn drop_if_stale(caller: &Caller, kept: &mut Kept) -> Option<String> {
    let (pending, top) = (&kept.record.pending, &kept.record.repository);
    let in_git = || pending.iter().enumerate().filter(|(_, change)| change.class == Class::Git);
    in_git().next()?;
    let git = GitDirectories::at(caller, top)?;
    let is_head = |path: &Path| {
        path.parent() == Some(&git.own) && path.as_os_str().as_bytes().ends_with(b"HEAD")
            || path.starts_with(git.common.join("refs/heads"))
            || is_in_reftable(path)
    };
    let original = git.own.join(INDEX);
    let (position, Change { old, .. }) = in_git().find(|(_, it)| top.join(&it.path) == original)?;
    if in_git().any(|(_, change)| is_head(&top.join(&change.path)))
        || index::have_same_entries(&kept.file((*old)?.file?), &original, git.is_sha256)
    {
        return None;
    }
    kept.record.pending.remove(position);
    Some("you have staged or committed since the last run, so this one has your index; what that run staged is unstaged".into())
}

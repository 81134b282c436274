//! Turns a run's copy into the workspace's pending changes. It changes no contents in the copy, so
//! it can be done again if it is interrupted.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::classify::classify;
use super::compare::{self, Difference};
use super::manifest::{Base, MANIFEST, Manifest};
use super::record::{Change, Class, Entry};
use super::store::{FILES, Kept, PATCH, RUN};
use super::{Error, at, copy, index, overlay, refs, staged};
use crate::confined_git::Git;
use crate::host::{Caller, tree};

/// What git writes in passing, and no later run needs.
const GIT_SCRATCH: [&str; 4] = ["FETCH_HEAD", "ORIG_HEAD", "COMMIT_EDITMSG", "gc.log"];

/// The command must be dead. With `is_used_again`, another command will run in the copy, so the
/// stored files cannot be hard links to it.
pub fn collect(
    caller: &Caller,
    git: &Git,
    kept: &mut Kept,
    manifest: &Manifest,
    is_used_again: bool,
) -> Result<(), Error> {
    let run = kept.directory.join(RUN);
    let mut differences = Vec::new();
    for (number, tree) in manifest.trees.iter().enumerate() {
        overlay::recover(&tree.layers)?;
        for mut difference in compare::differences(tree, kept.record.copied, &run)? {
            if number > 0 {
                difference.path = tree.layers.original.iter().chain(&difference.path).collect();
            }
            differences.push(difference);
        }
    }
    differences.retain(|difference| !manifest.unrestored.covers(&difference.path));
    let mut changes: Vec<_> = differences.iter().map(change_of).collect();
    classify(caller, git, manifest, &run, &mut changes)?;
    let mut pairs: Vec<_> = changes.into_iter().zip(differences).collect();
    pairs.retain(|(change, difference)| is_worth_keeping(kept, manifest, change, difference));

    let first = kept.allocate(2 * pairs.len())?;
    let earlier: HashMap<_, _> = kept.record.pending.iter().map(|one| (&*one.path, one)).collect();
    let pending = tree::map_in_parallel(&pairs, |index, (change, difference)| {
        let (mut change, number) = (change.clone(), first + 2 * index as u64);
        let failed = at(&kept.record.repository.join(&change.path));
        if let Some((new, location)) = difference.new.as_ref().filter(|(new, _)| !new.is_dir()) {
            store(kept, location, new, number, is_used_again).map_err(&failed)?;
            change.new = Some(Entry { file: Some(number), ..*new });
        }
        if let Some(earlier) = earlier.get(&*change.path) {
            continue_from(earlier, &mut change);
            if is_taken_back(kept, &change) {
                return Ok(None);
            }
        } else if let Some(owner) = owner_of_index(kept, manifest, &change) {
            if let Some(old) = &mut change.old
                && fs::hard_link(staged::saved(owner), kept.file(number + 1)).is_ok()
            {
                old.file = Some(number + 1);
            }
        } else if let (Some(old), Base::Saved(offset)) = (&mut change.old, difference.base)
            && difference.is_superseded()
        {
            store_base(kept, &run, *offset, old, number + 1).map_err(&failed)?;
        }
        Ok::<_, Error>(Some(change))
    })?;
    let mut pending: Vec<_> = pending.into_iter().flatten().collect();
    let denied = kept.record.pending.iter().filter(|one| manifest.unrestored.covers(&one.path));
    pending.extend(denied.cloned());
    pending.sort_unstable_by(|one, other| one.path.cmp(&other.path));

    kept.record.pending = pending;
    let _ = fs::remove_file(kept.directory.join(PATCH));
    kept.save()
}

/// Brings the run's commits to the user's repositories, and returns what the user must be told.
/// Afterwards the copy no longer counts as holding work, whatever the result.
pub fn import_refs(git: &Git, kept: &mut Kept, manifest: &Manifest) -> Result<Vec<String>, Error> {
    let before = kept.record.refs.clone();
    let results: Vec<_> = manifest
        .repositories
        .iter()
        .map(|repository| refs::import(git, kept, repository))
        .collect();
    if kept.record.refs != before {
        kept.save()?;
    }
    let path = kept.directory.join(RUN).join(MANIFEST);
    fs::remove_file(&path).map_err(at(&path))?;
    results.into_iter().filter_map(Result::transpose).collect()
}

/// Copies the old contents of each pending source from the repository, where it still has them.
pub fn store_old_contents(kept: &mut Kept) -> Result<(), Error> {
    let lacks = |change: &Change| {
        change.class == Class::Source
            && change.old.is_some_and(|old| !old.is_dir() && old.file.is_none())
    };
    let pending = kept.record.pending.iter().enumerate();
    let lacking: Vec<_> = pending.filter(|(_, change)| lacks(change)).map(|(at, _)| at).collect();
    if lacking.is_empty() {
        return Ok(());
    }
    let first = kept.allocate(lacking.len())?;
    let numbers = tree::map_in_parallel(&lacking, |index, &position| {
        let Change { path, old, .. } = &kept.record.pending[position];
        let (path, number) = (kept.record.repository.join(path), first + index as u64);
        let matches = || copy::stat_path(&path).ok().map(|stat| Entry::from(&stat)) == *old;
        let Some(old) = old.filter(|_| matches()) else { return Ok(None) };
        store(kept, &path, &old, number, true).map_err(at(&path))?;
        Ok::<_, Error>(matches().then_some(number))
    })?;
    for (position, number) in lacking.into_iter().zip(numbers) {
        if let Some(old) = &mut kept.record.pending[position].old {
            old.file = number;
        }
    }
    kept.save()
}

fn change_of(Difference { path, old, new, base }: &Difference) -> Change {
    Change {
        path: path.clone(),
        class: Class::Source,
        old: *old,
        new: new.as_ref().map(|(entry, _)| *entry),
        old_blob: if let Base::Blob(id) = base { Some(id.clone()) } else { None },
    }
}

/// A change of a later run replaces an earlier one, and starts from what that started from.
fn continue_from(earlier: &Change, change: &mut Change) {
    (change.old, change.old_blob) = (earlier.old, earlier.old_blob.clone());
    let status = |entry: Option<Entry>| entry.map(|entry| Entry { file: None, ..entry });
    if earlier.class == Class::Protected || status(earlier.new) == status(change.new) {
        change.class = earlier.class;
    }
}

/// Whether the runs have ended where they began, though the host has changed the path meanwhile.
fn is_taken_back(kept: &Kept, change: &Change) -> bool {
    let (Some(old), Some(new)) = (change.old, change.new) else { return change.old == change.new };
    let Some(numbers) = old.file.zip(new.file) else { return false };
    (old.mode, old.size) == (new.mode, new.size)
        && compare::have_same_contents(&kept.file(numbers.0), &kept.file(numbers.1), &old)
}

/// A command that only reads with git leaves no workspace behind. Nor are removed objects noted,
/// since the host's later commits may need them.
fn is_worth_keeping(kept: &Kept, manifest: &Manifest, change: &Change, now: &Difference) -> bool {
    if change.class != Class::Git {
        return true;
    }
    let name = change.path.file_name().unwrap_or_default();
    match (&now.new, owner_of_index(kept, manifest, change)) {
        (None, _) => !change.path.iter().any(|name| name == "objects"),
        (Some((_, location)), Some(owner)) => {
            let is_like = |other: &Path| index::have_same_entries(location, other, owner.is_sha256);
            let is_pending = kept.record.pending.iter().any(|one| one.path == change.path);
            !is_like(&owner.own.join("index")) && (is_pending || !is_like(&staged::saved(owner)))
        }
        _ => {
            !GIT_SCRATCH.iter().any(|scratch| name == *scratch)
                && !name.as_bytes().ends_with(b".lock")
        }
    }
}

fn owner_of_index<'a>(
    kept: &Kept,
    manifest: &'a Manifest,
    change: &Change,
) -> Option<&'a refs::Repository> {
    let original =
        change.path.ends_with("index").then(|| kept.record.repository.join(&change.path))?;
    manifest.repositories.iter().find(|one| original == one.own.join("index"))
}

fn store(kept: &Kept, path: &Path, entry: &Entry, number: u64, as_copy: bool) -> io::Result<()> {
    let stored = kept.file(number);
    if path.starts_with(&kept.directory) {
        tree::reclaim(path);
    }
    if !as_copy && fs::hard_link(path, &stored).is_ok() {
        return Ok(());
    }
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
    let source = tree::open(parent, OFlag::O_PATH)?;
    let target = tree::open(&kept.directory.join(FILES), OFlag::O_PATH)?;
    let (kind, new_name) = (entry.mode & libc::S_IFMT, OsString::from(number.to_string()));
    copy::entry((&source, name), (&target, &new_name), kind, Some((0o600, entry.modified)))?;
    Ok(())
}

fn store_base(
    kept: &Kept,
    run: &Path,
    offset: u64,
    old: &mut Entry,
    number: u64,
) -> io::Result<()> {
    let (bytes, stored) = (compare::read_base(run, offset, old.size)?, kept.file(number));
    match old.is_link() {
        true => symlink(OsStr::from_bytes(&bytes), stored)?,
        false => fs::write(stored, bytes)?,
    }
    old.file = Some(number);
    Ok(())
}

//! Ends a run, and finishes what a killed process left: a run's copy, or an apply or undo.

use std::fs;

use super::manifest::{MANIFEST, Manifest};
use super::record::Record;
use super::store::{FILES, JOURNAL, Kept, PATCH, RECORD, RUN, Store, USED};
use super::{Error, apply, collect, expiry, find_git};
use crate::host::{Caller, tree};

/// In a run's directory whose changes could not be collected. Only a command that names the
/// workspace tries again, since the cause may last.
const FAILED: &str = "failed";

/// Goes through all workspaces that are not in use. Returns what the user must be told.
pub fn tidy(caller: &Caller, store: &Store) -> Vec<String> {
    let mut notes = Vec::new();
    for id in store.ids().unwrap_or_default() {
        let Ok(directory) = store.find(&id) else { continue };
        let has = |name: &str| directory.join(name).exists();
        if !has(USED) {
            // It was being made or removed.
            if let Ok(Some(_lock)) = store.try_lock(&id)
                && !has(USED)
            {
                tree::remove(&directory);
            }
        } else if (has(JOURNAL) || has(RUN) && !directory.join(RUN).join(FAILED).exists())
            && let Ok(mut kept) = store.lock(&id)
        {
            let had_run = has(RUN);
            match finish(caller, &mut kept) {
                Ok(said) => notes.extend(said),
                Err(error) => {
                    notes.push(format!("the workspace {id} was interrupted, and {error}"))
                }
            }
            if had_run && !has(RUN) && holds_nothing(&kept) {
                kept.delete();
            }
        }
    }
    expiry::remove_old(caller, store);
    notes
}

/// Locks a workspace, and finishes what a killed process left in it.
pub fn open(caller: &Caller, store: &Store, id: &str) -> Result<Kept, Error> {
    read(store, id)?;
    let mut kept = store.lock(id)?;
    let failed = kept.directory.join(RUN).join(FAILED);
    let has_failed = failed.exists() && !kept.directory.join(JOURNAL).exists();
    match finish(caller, &mut kept) {
        // The earlier applies can still be undone.
        Err(_) if has_failed && failed.exists() => kept.record = store.read(id)?,
        finished => _ = finished?,
    }
    Ok(kept)
}

/// The record of a workspace that a command can run in.
pub fn read(store: &Store, id: &str) -> Result<Record, Error> {
    let directory = store.find(id)?;
    if !directory.join(RECORD).exists() {
        return Err(Error(format!(
            "the workspace {id} names no repository; `git apply` its patch, and use --repo"
        )));
    }
    store.read(id)
}

fn finish(caller: &Caller, kept: &mut Kept) -> Result<Vec<String>, Error> {
    let (run, mut notes) = (kept.directory.join(RUN), Vec::new());
    if kept.directory.join(JOURNAL).exists() {
        notes.push(apply::recover(kept)?);
    }
    let has_manifest = run.join(MANIFEST).exists();
    // The copy is compared with the repository, so it must wait for one that has been moved.
    let must_stay =
        if has_manifest { !kept.record.repository.is_dir() } else { run.join(FAILED).exists() };
    if !run.exists() || must_stay {
        return Ok(notes);
    }
    let mut imported = Ok(Vec::new());
    if has_manifest {
        let git = find_git(caller, &kept.record.repository)?;
        // The killed process may have stored files under numbers that the record lacks.
        kept.remove_unused_files();
        let collected = Manifest::read(&run).and_then(|manifest| {
            collect::collect(caller, &git, kept, &manifest, false).and(Ok(manifest))
        });
        let manifest = collected.map_err(|error| {
            give_up(kept);
            Error(format!("reading its changes failed: {error}; its copy is in {}", run.display()))
        })?;
        let _ = fs::remove_file(run.join(FAILED));
        imported = collect::import_refs(&git, kept, &manifest);
        // The record has them either way, and `diff` tries again.
        let _ = collect::store_old_contents(kept);
        if !kept.record.pending.is_empty() {
            notes
                .push(format!("the work of a run that was killed is in the workspace {}", kept.id));
        }
    }
    tree::remove(&run);
    kept.remove_unused_files();
    notes.extend(imported?);
    Ok(notes)
}

/// Removes the run's copy, and the workspace too if it holds nothing. Otherwise returns its id.
pub fn end_run(kept: Kept) -> Option<String> {
    if holds_nothing(&kept) {
        kept.delete();
        return None;
    }
    let run = kept.directory.join(RUN);
    let _ = fs::remove_file(run.join(MANIFEST));
    tree::remove(&run);
    if !kept.directory.join(JOURNAL).exists() {
        kept.remove_unused_files();
    }
    Some(kept.id)
}

/// Keeps the run's copy as it is, and returns the workspace's id.
pub fn give_up(kept: &Kept) -> String {
    let _ = fs::write(kept.directory.join(RUN).join(FAILED), "");
    kept.id.clone()
}

pub fn uncollected(kept: &Kept) -> Error {
    Error(format!(
        "the changes of the last run in {0} could not be read; if the disk is full, make room and try again, or else save them from {1}, and remove {0}",
        kept.id,
        kept.directory.join(RUN).display()
    ))
}

fn holds_nothing(Kept { record, directory, .. }: &Kept) -> bool {
    let mut names = fs::read_dir(directory).into_iter().flatten().flatten();
    let is_ours =
        |name: &std::ffi::OsStr| [FILES, PATCH, RECORD, RUN, USED].iter().any(|own| name == *own);
    record.pending.is_empty()
        && record.steps().next().is_none()
        && record.refs.is_empty()
        && names.all(|entry| is_ours(&entry.file_name()))
}

//! Keeps an SQLite database together with its write-ahead log or rollback journal.
//!
//! A commit can be in the log alone. SQLite replays whatever log it finds, so one that belongs to
//! another version of the database corrupts it without an error.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::plan::{Plan, Planner};
use super::trees::Failure;
use crate::workspace::record::Step;

/// What the names of a database's files add to its own.
const SUFFIXES: [&str; 3] = ["-wal", "-journal", "-shm"];
const SMALLEST_PAGE: u64 = 512;
const MAGIC: &[u8; 16] = b"SQLite format 3\0";

/// If the host has changed one of a database's files, the steps for all of them are conflicts.
/// Forcing them also removes the host's log.
pub fn check(planner: &Planner, plan: &mut Plan) -> Result<(), Failure> {
    let repository = &planner.trees.repository;
    let is_database = |path: &&Path| {
        let mut start = [0; MAGIC.len()];
        let _ = repository.at(path, |place| place.open()?.read_exact(&mut start));
        start == *MAGIC
    };
    let has_new_data = |path: &Path| {
        let stat = repository.stat(path).ok().flatten();
        stat.is_some_and(|it| it.st_size > 0 && (it.st_mtime, it.st_mtime_nsec) >= planner.since)
    };
    let steps = plan.steps.values().filter(|step| !step.is_noop());
    let databases = steps.filter_map(database_of).filter(is_database);
    for database in databases.map(Path::to_owned).collect::<BTreeSet<_>>() {
        let [log, journal, shared] = companions(&database);
        let is_changed = [&database, &log, &journal].into_iter().any(|path| {
            plan.steps.get(path).map_or_else(|| has_new_data(path), |step| step.is_forced)
        });
        if !is_changed {
            continue;
        }
        let mut strays = Vec::new();
        for path in [log, journal, shared] {
            match plan.steps.get_mut(&path) {
                Some(step) => step.is_forced = true,
                None if has_new_data(&path) => strays.push(path),
                None => {}
            }
        }
        if let Some(step) = plan.steps.get_mut(&database) {
            step.is_forced = true;
            let class = step.change.class;
            planner.add_removals(plan, strays, class)?;
        }
    }
    Ok(())
}

/// The database that the step may belong to, judged without reading a file.
fn database_of(step: &Step) -> Option<&Path> {
    let path = step.change.path.as_os_str().as_bytes();
    let stem = SUFFIXES.iter().find_map(|suffix| path.strip_suffix(suffix.as_bytes()));
    let has_pages = step.displaced.is_some_and(|it| it.size > 0 && it.size % SMALLEST_PAGE == 0);
    stem.or(has_pages.then_some(path)).map(|path| Path::new(OsStr::from_bytes(path)))
}

fn companions(database: &Path) -> [PathBuf; 3] {
    SUFFIXES.map(|suffix| {
        let mut path = database.as_os_str().to_owned();
        path.push(suffix);
        path.into()
    })
}

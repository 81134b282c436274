//! Brings a workspace's pending changes to the repository, and takes them back, whole or not at all.
//!
//! Both go the same way. `plan` compares the changes with the repository and gives steps.
//! `transaction` stores every file that the steps displace, writes the `journal`, has a `pass` make
//! the steps, and saves the record as `commit` says. After a failure a pass runs backwards, and after
//! a kill the next command runs one forwards.

mod autorun;
mod commit;
mod ignored;
mod journal;
mod pass;
mod place;
mod plan;
mod sqlite;
mod times;
mod transaction;
mod trees;
mod undo;

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use self::ignored::Sources;
use self::journal::Journal;
use self::place::SET_ID;
use self::plan::Planner;
use self::transaction::Abort;
pub use self::transaction::recover;
use self::trees::{Failure, Trees};
pub use self::undo::undo;
use super::Error;
use super::record::{Change, Class, Record, Step};
use super::store::Kept;

/// How often an apply is tried while the host keeps writing to ignored paths.
const ATTEMPTS: usize = 3;

#[derive(Default)]
pub struct Options {
    /// Also bring the files that tools run on their own.
    pub autorun: bool,
    pub skip_ignored: bool,
    /// Overwrite what the host has changed. An undo brings it back.
    pub force: bool,
}

/// The paths are from the repository's top, and sorted. A directory is listed only if nothing
/// beneath it is.
#[derive(Default)]
pub struct Outcome {
    /// What was changed in the repository.
    pub paths: Vec<PathBuf>,
    /// What stays pending, since tools would run it on their own.
    pub autorun: Vec<PathBuf>,
    /// The ignored paths that were left alone, since the host has changed one in their directory.
    pub ignored_conflicts: Vec<PathBuf>,
}

pub fn apply(kept: &mut Kept, options: &Options) -> Result<Outcome, Error> {
    let id = kept.id.clone();
    let again = format!("`safe-cli workspace apply {id}");
    let trees = Trees::open(kept).map_err(|error| {
        Error(format!("nothing was applied: {error}; put the repository back, then run {again}`"))
    })?;
    let is_wanted = |change: &&Change| {
        change.class == Class::Source || change.class == Class::Ignored && !options.skip_ignored
    };
    let mut attempts = 1..ATTEMPTS;
    loop {
        let changes: Vec<_> = kept.record.pending.iter().filter(is_wanted).cloned().collect();
        let mut outcome = Outcome::default();
        if changes.is_empty() {
            return Ok(outcome);
        }
        let plan = |kept: &Kept, journal: &Journal, changes| {
            plan_apply(&kept.record, &trees, journal, changes, options, &mut outcome)
        };
        let failure = match transaction::run(kept, &trees, false, changes, plan) {
            Ok(()) => return Ok(outcome),
            Err(Abort::Stuck(error)) => return Err(error),
            Err(Abort::RolledBack(failure)) => failure,
        };
        let advice = match &failure {
            Failure::Changed(path)
                if is_ignored(&kept.record, path) && attempts.next().is_some() =>
            {
                continue;
            }
            Failure::Changed(_) => {
                format!("{again} --force` overwrites it, and an undo restores it")
            }
            _ => format!("put that right, then run {again}`"),
        };
        return Err(Error(format!("nothing was applied: {failure}; {advice}")));
    }
}

/// The pending paths that an apply leaves, unless it has `Options::autorun`.
pub fn find_autorun(kept: &Kept) -> Result<Vec<PathBuf>, Error> {
    let (record, trees) = (&kept.record, Trees::open(kept)?);
    let changes =
        record.pending.iter().filter(|it| matches!(it.class, Class::Source | Class::Ignored));
    let changes: Vec<_> = changes.cloned().collect();
    let found = autorun::find(record, &trees.repository, &Sources::of(record), &changes);
    found.map(without_parents).map_err(|failure| Error(failure.to_string()))
}

fn plan_apply(
    record: &Record,
    trees: &Trees,
    journal: &Journal,
    mut changes: Vec<Change>,
    options: &Options,
    outcome: &mut Outcome,
) -> Result<Vec<Step>, Failure> {
    let sources = LazyCell::new(|| Sources::of(record));
    let mut withheld = BTreeSet::new();
    if !options.autorun {
        withheld = autorun::find(record, &trees.repository, &sources, &changes)?;
        changes.retain(|change| !withheld.contains(&change.path));
    }
    for new in changes.iter_mut().filter_map(|change| change.new.as_mut()) {
        new.mode &= if new.is_dir() { !0 } else { !SET_ID };
    }
    let mut conflicts = BTreeSet::new();
    let plan = loop {
        let planned: HashSet<_> = changes.iter().map(|change| &*change.path).collect();
        let appliable =
            record.pending.iter().filter(|it| matches!(it.class, Class::Source | Class::Ignored));
        let left_out =
            appliable.map(|it| &*it.path).filter(|path| !planned.contains(path)).collect();
        let since = record.created;
        let planner = Planner { trees, read_only: &journal.read_only, since, left_out };
        let plan = planner.plan(&changes)?;
        let mut tops = HashSet::new();
        for (path, step) in plan.steps.iter().filter(|(_, step)| step.is_forced && !options.force) {
            match step.change.class {
                Class::Ignored => tops.insert(sources.ignored_top(path)),
                _ => return Err(Failure::Changed(path.clone())),
            };
        }
        let is_held = |change: &mut Change| {
            change.class == Class::Ignored
                && change.path.ancestors().any(|above| tops.contains(above))
        };
        let known = conflicts.len();
        conflicts.extend(changes.extract_if(.., is_held).map(|change| change.path));
        match tops.into_iter().next() {
            None => break plan,
            Some(top) if conflicts.len() == known => return Err(Failure::Changed(top.into())),
            Some(_) => {}
        }
    };
    for path in plan.waiting {
        if withheld.range(path.clone()..).next().is_some_and(|next| next.starts_with(&path)) {
            withheld.insert(path);
        }
    }
    let mut steps: Vec<_> = plan.steps.into_values().collect();
    times::set_for_ignored(&mut steps, record);
    *outcome = Outcome {
        paths: changed_paths(&steps),
        autorun: without_parents(withheld),
        ignored_conflicts: without_parents(conflicts),
    };
    Ok(steps)
}

fn is_ignored(record: &Record, path: &Path) -> bool {
    record.pending.iter().any(|change| change.path == path && change.class == Class::Ignored)
}

fn changed_paths(steps: &[Step]) -> Vec<PathBuf> {
    without_parents(
        steps.iter().filter(|step| !step.is_noop()).map(|step| step.change.path.clone()),
    )
}

/// `sorted` without the paths that have another beneath them.
fn without_parents(sorted: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = Vec::new();
    for path in sorted {
        paths.pop_if(|last| path.starts_with(last));
        paths.push(path);
    }
    paths
}

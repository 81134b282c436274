//! Takes back an apply, by planning its steps in reverse.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use super::journal::Journal;
use super::plan::Planner;
use super::transaction::{self, Abort};
use super::trees::{Failure, Trees};
use super::{Outcome, changed_paths, without_parents};
use crate::text::quoted;
use crate::workspace::Error;
use crate::workspace::record::{Change, Class, Entry, Record, Step};
use crate::workspace::store::Kept;

/// Reverses the last apply, and makes its changes pending again.
pub fn undo(kept: &mut Kept, force: bool) -> Result<Outcome, Error> {
    let id = kept.id.clone();
    let again = format!("`safe-cli workspace undo {id}");
    let Some(last) = kept.record.applied.last() else {
        return Err(Error(format!("nothing was undone: the workspace {id} has no apply to undo")));
    };
    let reverse = |step: &Step| Change {
        old: step.installed,
        new: step.displaced,
        old_blob: None,
        ..step.change.clone()
    };
    let changes = last.steps.iter().filter(|step| !step.is_noop()).map(reverse).collect();
    let trees = Trees::open(kept).map_err(|error| {
        Error(format!("nothing was undone: {error}; put the repository back, then run {again}`"))
    })?;
    let mut outcome = Outcome::default();
    let plan = |kept: &Kept, journal: &Journal, changes| {
        plan_undo(&kept.record, &trees, journal, changes, force, &mut outcome)
    };
    match transaction::run(kept, &trees, true, changes, plan) {
        Ok(()) => Ok(outcome),
        Err(Abort::Stuck(error)) => Err(error),
        Err(Abort::RolledBack(failure @ Failure::Changed(_))) => Err(Error(format!(
            "nothing was undone: {failure}; {again} --force` moves your version into the workspace"
        ))),
        Err(Abort::RolledBack(failure)) => {
            Err(Error(format!("nothing was undone: {failure}; put that right, then run {again}`")))
        }
    }
}

fn plan_undo(
    record: &Record,
    trees: &Trees,
    journal: &Journal,
    mut changes: Vec<Change>,
    force: bool,
    outcome: &mut Outcome,
) -> Result<Vec<Step>, Failure> {
    let last = record.applied.last().expect("`undo` has checked");
    let mut left = BTreeSet::<PathBuf>::new();
    let plan = loop {
        let planner = Planner {
            trees,
            read_only: &journal.read_only,
            since: last.time,
            left_out: HashSet::new(),
        };
        let plan = planner.plan(&changes)?;
        let forced = plan.steps.values().filter(|step| step.is_forced);
        let ignored = forced.filter(|step| step.change.class == Class::Ignored);
        let ignored: HashSet<_> = ignored.map(|step| &*step.change.path).collect();
        let is_left = |change: &mut Change| {
            change.class == Class::Ignored && change.path.ancestors().any(|it| ignored.contains(it))
        };
        let known = left.len();
        left.extend(changes.extract_if(.., is_left).map(|change| change.path));
        if left.len() == known {
            break plan;
        }
    };
    let pending: HashMap<_, _> = record.pending.iter().map(|it| (&it.path, it.new)).collect();
    let file = |entry: Option<Entry>| entry.and_then(|entry| entry.file);
    for (path, step) in plan.steps.iter().filter(|(_, step)| step.is_forced) {
        if !force {
            return Err(Failure::Changed(path.clone()));
        }
        // A path has room for one pending version.
        let later = pending.get(path).copied().and_then(file);
        if step.displaced.is_some() && later.is_some() && later != file(step.change.old) {
            let path = quoted(path);
            let problem =
                format!("both you and a later run have changed {path}, so move yours away");
            return Err(Error(problem).into());
        }
    }
    let owners: HashMap<_, _> =
        last.steps.iter().filter_map(|step| Some((&step.change.path, step.owner?))).collect();
    let mut steps: Vec<_> = plan.steps.into_values().collect();
    for step in &mut steps {
        step.owner = step.owner.or(owners.get(&step.change.path).copied());
    }
    outcome.paths = changed_paths(&steps);
    outcome.ignored_conflicts = without_parents(left);
    Ok(steps)
}

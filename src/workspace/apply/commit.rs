//! What the record says once a journal's steps have been made.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem::take;
use std::path::PathBuf;

use super::times;
use super::trees::Trees;
use crate::workspace::record::{Applied, Change, Class, Record, Step};

/// The changes at the paths that were `left` stay pending. Their steps are recorded too, if
/// they may have been made before the host changed the path.
pub fn apply(record: &mut Record, trees: &Trees, mut steps: Vec<Step>, left: &BTreeSet<PathBuf>) {
    let paths: HashSet<_> = steps.iter().map(|step| &step.change.path).collect();
    record.pending.retain(|change| !paths.contains(&change.path) || left.contains(&change.path));
    record.pending.shrink_to_fit();
    steps.retain(|step| !left.contains(&step.change.path) || trees.may_have_displaced(step));
    record.applied.push(Applied { time: times::now(), steps });
}

/// `reverse` are the undo's own steps.
pub fn undo(record: &mut Record, trees: &Trees, reverse: &[Step], left: &BTreeSet<PathBuf>) {
    let made = reverse.iter().filter(|step| !left.contains(&step.change.path));
    let made: HashMap<_, _> = made.map(|step| (&step.change.path, step)).collect();
    // The user's version becomes the pending one too, but a later run can replace that.
    let forced = reverse.iter().filter(|step| {
        step.is_forced && (made.contains_key(&step.change.path) || trees.may_have_displaced(step))
    });
    record.unreversed.extend(forced.cloned());
    let mut returned = BTreeMap::new();
    for step in record.applied.pop().into_iter().flat_map(|applied| applied.steps) {
        let mut change = step.change.clone();
        let is_reversed = made.contains_key(&change.path);
        if is_reversed && change.class == Class::Source && !step.is_forced {
            // The restored file has a new time, so it can only be known by its contents.
            change.old = step.displaced;
        }
        if !is_reversed && step.displaced.is_some_and(|entry| entry.file.is_some()) {
            record.unreversed.push(step);
        }
        returned.insert(change.path.clone(), change);
    }
    for later in take(&mut record.pending) {
        let change = match returned.remove(&later.path) {
            Some(first) => Change { old: first.old, old_blob: first.old_blob, ..later },
            None => later,
        };
        returned.insert(change.path.clone(), change);
    }
    for step in made.values().filter(|step| step.is_forced) {
        let path = step.change.path.clone();
        let unknown = || Change { old: step.installed, ..step.change.clone() };
        let change = returned.entry(path).or_insert_with(unknown);
        // A later run's version must not give way to a deletion.
        if step.displaced.is_some() || trees.are_alike(change.new, step.change.old) {
            change.new = step.displaced;
        }
    }
    let is_cancelled = |change: &Change| {
        change.class == Class::Source && trees.are_alike(change.old, change.new)
            || change.old.is_none() && change.new.is_none()
    };
    record.pending = returned.into_values().filter(|change| !is_cancelled(change)).collect();
}

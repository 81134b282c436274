//! Makes the steps of an apply or undo, all or none, and finishes those of a killed process.

use std::collections::BTreeSet;
use std::fs;
use std::mem::take;
use std::path::PathBuf;

use super::journal::Journal;
use super::pass::{Kind, Pass};
use super::trees::{Failure, Trees};
use super::{commit, times};
use crate::text::quoted;
use crate::workspace::Error;
use crate::workspace::manifest::MANIFEST;
use crate::workspace::record::{Change, Step};
use crate::workspace::store::{Kept, PATCH, RUN};
use launcher::sys;

pub enum Abort {
    /// The repository is as it was.
    RolledBack(Failure),
    /// The journal stays for the next command.
    Stuck(Error),
}

/// `plan` turns the changes into steps, once the directories that they are in can be read.
pub fn run(
    kept: &mut Kept,
    trees: &Trees,
    is_undo: bool,
    changes: Vec<Change>,
    plan: impl FnOnce(&Kept, &Journal, Vec<Change>) -> Result<Vec<Step>, Failure>,
) -> Result<(), Abort> {
    sys::without_signals(|| {
        let journal = Journal::begin(kept, is_undo);
        let mut journal = journal.map_err(|error| Abort::RolledBack(error.into()))?;
        let prepare = || {
            journal.open_directories(kept, trees, &changes)?;
            let mut steps = plan(kept, &journal, changes)?;
            let displaced = steps.iter_mut().filter(|step| !step.is_noop());
            for entry in displaced.filter_map(|step| step.displaced.as_mut()) {
                if !entry.is_dir() {
                    entry.file = Some(journal.next_file);
                    journal.next_file += 1;
                }
            }
            trees.save_displaced(&steps)?;
            times::set_for_sources(&mut steps);
            journal.steps = steps;
            Ok(journal.write(kept)?)
        };
        let finished = prepare().and_then(|()| finish(kept, trees, &mut journal, Kind::First));
        if let Err(failure) = finished {
            roll_back(kept, trees, &journal, &failure).map_err(Abort::Stuck)?;
            return Err(Abort::RolledBack(failure));
        }
        // The next command removes a journal whose result is in the record.
        let _ = Journal::end(kept);
        Ok(())
    })
}

/// Finishes the apply or undo of a killed process, or rolls it back. Returns a sentence for the user.
pub fn recover(kept: &mut Kept) -> Result<String, Error> {
    sys::without_signals(|| {
        let id = kept.id.clone();
        let Some(mut journal) = Journal::read(kept)? else {
            Journal::end(kept)?;
            return Ok(format!("cleaned up after an interrupted command in the workspace {id}"));
        };
        let action = if journal.is_undo { "undo" } else { "apply" };
        let what = format!("the interrupted {action} of the workspace {id}");
        if journal.applies != kept.record.applied.len() {
            Journal::end(kept)?;
            return Ok(format!("finished {what}"));
        }
        let trees = Trees::open(kept).map_err(|error| {
            Error(format!("cannot finish {what}: {error}; put the repository back there"))
        })?;
        // The host may have built since the kill.
        times::set_for_sources(&mut journal.steps);
        let finished = match journal.steps.is_empty() {
            true => Err(Error("it had not begun".into()).into()),
            false => finish(kept, &trees, &mut journal, Kind::Resume),
        };
        match finished {
            Ok(left) => {
                Journal::end(kept)?;
                let left: Vec<_> = left.iter().map(|path| quoted(path)).collect();
                Ok(match left.join(", ") {
                    left if left.is_empty() => format!("finished {what}"),
                    left => format!("finished {what}, except for what has changed since: {left}"),
                })
            }
            Err(failure) => {
                roll_back(kept, &trees, &journal, &failure)?;
                Ok(format!("rolled back {what}: {failure}"))
            }
        }
    })
}

/// Makes the steps and saves the record. Returns the paths that were left. After a failure, the
/// record and the journal are as they were.
fn finish(
    kept: &mut Kept,
    trees: &Trees,
    journal: &mut Journal,
    kind: Kind,
) -> Result<BTreeSet<PathBuf>, Failure> {
    let left = Pass { trees, journal, id: &kept.id, kind }.run()?;
    if journal.steps.is_empty() && !journal.is_undo {
        return Ok(left);
    }
    let before = kept.record.clone();
    kept.record.next_file = journal.next_file;
    if journal.is_undo {
        commit::undo(&mut kept.record, trees, &journal.steps, &left);
    } else {
        commit::apply(&mut kept.record, trees, take(&mut journal.steps), &left);
    }
    let _ = fs::remove_file(kept.directory.join(PATCH));
    // A copy that is still to be collected lacks the changes that an undo makes pending, and
    // collecting it would drop them.
    let _ = fs::remove_file(kept.directory.join(RUN).join(MANIFEST));
    if let Err(error) = kept.save() {
        if !journal.is_undo {
            journal.steps = kept.record.applied.pop().map_or_else(Vec::new, |last| last.steps);
        }
        kept.record = before;
        return Err(error.into());
    }
    Ok(left)
}

fn roll_back(
    kept: &mut Kept,
    trees: &Trees,
    journal: &Journal,
    cause: &Failure,
) -> Result<(), Error> {
    let pass = Pass { trees, journal, id: &kept.id, kind: Kind::RollBack };
    let mut left = pass.run().map_err(|failure| {
        Error(format!(
            "the repository is partly changed: {cause}, and rolling back failed at {failure}; \
             put that right, and `safe-cli workspace list` will finish the work"
        ))
    })?;
    if let Failure::Changed(untouched) = cause {
        left.remove(untouched);
    }
    if !left.is_empty() {
        let steps = journal.steps.iter().filter(|step| left.contains(&step.change.path));
        kept.record.unreversed.extend(steps.filter(|step| trees.may_have_displaced(step)).cloned());
        kept.record.next_file = journal.next_file;
        kept.save()?;
    }
    Journal::end(kept)
}

//! What `safe-cli workspace` does to the kept workspaces.

mod diff;
mod list;
pub mod names;
mod results;
mod saved;

pub use results::{
    Change, Class, Code, Diff, Failure, Outcome, Ref, Removed, Reply, State, Summary,
};

use std::fs;
use std::path::{Path, PathBuf};

use self::names::some_of;
use super::record::{self, Record};
use super::store::{FILES, JOURNAL, Kept, PATCH, RECORD, RUN, Store, USED};
use super::{Error, apply, expiry, find_git, recovery, refs};
use crate::host::{Caller, tree};
use crate::text::quoted;

/// What a workspace of version 0.1.0 can hold. It has no record, and so names no repository.
const UNRECORDED: [&str; 3] = [PATCH, "tree", "verify.log"];

pub struct Manager<'a> {
    caller: &'a Caller,
    store: Store,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Code::Failed.because(error)
    }
}

impl Code {
    pub(crate) fn because(self, message: impl ToString) -> Failure {
        Failure { code: self, message: message.to_string() }
    }
}

impl<'a> Manager<'a> {
    pub fn new(caller: &'a Caller) -> Result<Self, Failure> {
        Ok(Self { caller, store: Store::open(caller)? })
    }

    /// Finishes what killed processes left, removes old workspaces, and returns sentences about that.
    /// Those with the `wanted` ids stay, so that none expires at the moment when the user asks for it.
    pub fn tidy(&self, wanted: &[String]) -> Vec<String> {
        let is_at_rest =
            |directory: PathBuf| !directory.join(RUN).exists() && !directory.join(JOURNAL).exists();
        let spared = wanted.iter().filter(|id| self.store.find(id).is_ok_and(is_at_rest));
        let _locks: Vec<_> = spared.map(|id| self.store.try_lock(id)).collect();
        recovery::tidy(self.caller, &self.store)
    }

    pub fn apply(
        &self,
        id: &str,
        autorun: bool,
        skip_ignored: bool,
        force: bool,
    ) -> Result<Outcome, Failure> {
        let mut kept = self.open_with_repository(id, "git apply")?;
        check_collected(&kept)?;
        let done = apply::apply(&mut kept, &apply::Options { autorun, skip_ignored, force })?;
        Ok(outcome(&kept.record, &done))
    }

    pub fn undo(&self, id: &str, force: bool) -> Result<Outcome, Failure> {
        let mut kept = self.open_with_repository(id, "git apply --reverse")?;
        let done = apply::undo(&mut kept, force)?;
        let saved = saved::lay_out(&kept).map_err(|error| {
            Code::Failed.because(format!(
                "the apply was undone, but laying out your versions that it left failed: {error}; the workspace still has them"
            ))
        })?;
        Ok(Outcome { saved: saved.as_deref().map(name), ..outcome(&kept.record, &done) })
    }

    pub fn remove(&self, id: &str, force: bool) -> Result<Removed, Failure> {
        let directory = self.find(id)?;
        let mut removed = Removed { id: id.into(), refs: Vec::new(), warning: None };
        if is_unrecorded(&directory) {
            return self.remove_directory(id).map(|()| removed);
        }
        let kept = match self.open(id) {
            Ok(kept) => kept,
            Err(failure) if failure.code != Code::Failed => return Err(failure),
            Err(failure) if !force => {
                return Err(Code::OnlyCopy.because(format!(
                    "{failure}; so {} may have the only copy of some of your work, and only --force removes it",
                    quoted(&directory)
                )));
            }
            // A recovery can fail though the record, with its refs, is whole.
            Err(_) => match self.store.lock(id) {
                Ok(kept) => kept,
                Err(_) => {
                    removed.warning = Some(format!("any refs under refs/safe-cli/{id}/ remain"));
                    return self.remove_directory(id).map(|()| removed);
                }
            },
        };

        if !force && check_collected(&kept).is_err() {
            return Err(Code::OnlyCopy.because(format!(
                "{} has the only copy of the last run's work, which could not be read; --force removes it for good",
                quoted(&directory.join(RUN))
            )));
        }
        let only_copies = if force { Vec::new() } else { expiry::only_copies(self.caller, &kept) };
        if !only_copies.is_empty() {
            let mut ways = Vec::new();
            if !kept.record.applied.is_empty() {
                ways.push("`undo` brings back what an apply displaced".to_owned());
            }
            if let Some(saved) = saved::lay_out(&kept)? {
                ways.push(format!("what no undo brings back is in {}", quoted(&saved)));
            }
            return Err(Code::OnlyCopy.because(format!(
                "the workspace {id} has the only copy of your version of {}; {}, and --force removes it for good",
                some_of(&only_copies),
                ways.join(", ")
            )));
        }
        match self.delete_refs(&kept) {
            Ok(deleted) => removed.refs = deleted,
            Err(failure) if force || failure.code == Code::RepositoryMissing => {
                removed.warning =
                    Some(format!("the refs under refs/safe-cli/{id}/ remain: {failure}"));
            }
            Err(failure) => {
                return Err(Code::Failed.because(format!(
                    "deleting the refs of {id} failed: {failure}; --force removes it and leaves them"
                )));
            }
        }
        kept.delete();
        check_gone(&directory).map(|()| removed)
    }

    fn delete_refs(&self, kept: &Kept) -> Result<Vec<Ref>, Failure> {
        if kept.record.refs.is_empty() {
            return Ok(Vec::new());
        }
        check_repository(kept)?;
        let git = find_git(self.caller, &kept.record.repository)?;
        Ok(describe_refs(refs::delete(self.caller, &git, kept)?))
    }

    /// For a workspace whose record cannot be read.
    fn remove_directory(&self, id: &str) -> Result<(), Failure> {
        let directory = self.find(id)?;
        let _lock = self.store.try_lock(id)?.ok_or_else(|| in_use(id))?;
        let _ = fs::remove_file(directory.join(USED));
        tree::remove(&directory);
        check_gone(&directory)
    }

    fn find(&self, id: &str) -> Result<PathBuf, Failure> {
        self.store.find(id).map_err(|error| Code::NotFound.because(error))
    }

    fn open(&self, id: &str) -> Result<Kept, Failure> {
        self.find(id)?;
        if self.store.is_in_use(id)? {
            return Err(in_use(id));
        }
        Ok(recovery::open(self.caller, &self.store, id)?)
    }

    /// `by_hand` is the command that does the same with a patch.
    fn open_with_repository(&self, id: &str, by_hand: &str) -> Result<Kept, Failure> {
        let directory = self.find(id)?;
        if is_unrecorded(&directory) {
            return Err(unrecorded(id, &directory, by_hand));
        }
        let kept = self.open(id)?;
        check_repository(&kept)?;
        Ok(kept)
    }
}

fn in_use(id: &str) -> Failure {
    Code::InUse.because(format!("the workspace {id} is in use; wait until that command has ended"))
}

fn check_repository(kept: &Kept) -> Result<(), Failure> {
    if kept.record.repository.is_dir() {
        return Ok(());
    }
    Err(Code::RepositoryMissing.because(format!(
        "the repository of {} is no longer at {}; move it back there",
        kept.id,
        quoted(&kept.record.repository)
    )))
}

/// In an open workspace, a run's copy is left only if its changes could not be read. The record
/// then lacks them.
fn check_collected(kept: &Kept) -> Result<(), Failure> {
    if !kept.directory.join(RUN).exists() {
        return Ok(());
    }
    check_repository(kept)?;
    Err(recovery::uncollected(kept).into())
}

fn check_gone(directory: &Path) -> Result<(), Failure> {
    if !directory.exists() {
        return Ok(());
    }
    let problem = format!("some of {} could not be removed; check its owners", quoted(directory));
    Err(Code::Failed.because(problem))
}

fn is_unrecorded(directory: &Path) -> bool {
    let has = |name: &&str| directory.join(name).exists();
    ![RECORD, RUN, FILES].iter().any(has) && UNRECORDED.iter().any(has)
}

/// Says how to get at the work in a workspace of version 0.1.0.
fn unrecorded(id: &str, directory: &Path, by_hand: &str) -> Failure {
    let [patch, tree, log] = UNRECORDED.map(|name| directory.join(name));
    let advice = if patch.exists() {
        format!("run `{by_hand} {}` in the repository", quoted(&patch))
    } else if tree.exists() {
        format!(
            "the work is in {}; run no git or script there before you have read it",
            quoted(&tree)
        )
    } else {
        format!("it has no changes, only {}", quoted(&log))
    };
    Code::Failed.because(format!(
        "the workspace {id} is from an earlier safe-cli, and names no repository; {advice}"
    ))
}

fn outcome(record: &Record, done: &apply::Outcome) -> Outcome {
    let names = |paths: &[PathBuf]| paths.iter().map(|path| name(path)).collect();
    let protected = record.pending.iter().filter(|change| change.class == record::Class::Protected);
    Outcome {
        repository: name(&record.repository),
        changed_files: names(&done.paths),
        autorun: names(&done.autorun),
        ignored_conflicts: names(&done.ignored_conflicts),
        protected: protected.map(|change| name(&change.path)).collect(),
        saved: None,
        pending: count_pending(record),
        refs: describe_refs(&record.refs),
    }
}

/// How many paths an apply would change.
fn count_pending(record: &Record) -> u64 {
    use record::Class::{Ignored, Source};
    let changes = record.pending.iter().filter(|change| matches!(change.class, Source | Ignored));
    names::count(changes.map(|change| &*change.path))
}

fn describe_refs<'a>(refs: impl IntoIterator<Item = &'a record::Ref>) -> Vec<Ref> {
    let convert = |made: &record::Ref| Ref {
        work_tree: name(&made.work_tree),
        name: made.name.clone(),
        object: made.object.clone(),
    };
    refs.into_iter().map(convert).collect()
}

fn name(path: &Path) -> String {
    path.to_string_lossy().into()
}

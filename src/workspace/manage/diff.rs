//! Finds the changes and the patch that `safe-cli workspace diff` shows.

use std::fs::{self, File};

use super::{Change, Class, Code, Diff, Failure, Manager};
use super::{check_collected, check_repository, describe_refs, is_unrecorded, name, unrecorded};
use crate::workspace::record::{self, Step};
use crate::workspace::store::{Kept, PATCH};
use crate::workspace::{Error, apply, at, find_git, patch, refresh_patch};

/// The patch of the last apply has this name until it is open.
const APPLIED_PATCH: &str = "applied.patch";

impl Manager<'_> {
    /// The patch comes as an open file and not in the `Diff`, since it can be huge. The workspace is
    /// unlocked by then, so a reader that takes its time holds up no other command.
    pub fn diff(&self, id: &str, wants_patch: bool) -> Result<(Diff, Option<File>), Failure> {
        let directory = self.find(id)?;
        if is_unrecorded(&directory) {
            let patch = File::open(directory.join(PATCH)).ok().filter(|_| wants_patch);
            let patch =
                patch.ok_or_else(|| unrecorded(id, &directory, "git apply --summary --stat"))?;
            return Ok((Diff::default(), Some(patch)));
        }

        let mut kept = self.open(id)?;
        check_collected(&kept)?;
        let record = &kept.record;
        let has_source = record.pending.iter().any(|change| change.class == record::Class::Source);
        let last = record.applied.last().filter(|_| !has_source);
        let applied: Vec<_> = last.iter().flat_map(|last| &last.steps).map(as_applied).collect();
        let changes = record.pending.iter().map(|change| describe(change, false));
        // The patch must be readable even if the repository is not.
        let autorun = apply::find_autorun(&kept).unwrap_or_default();
        let diff = Diff {
            patch: Vec::new(),
            is_applied: last.is_some(),
            changes: changes.chain(applied.iter().map(|change| describe(change, true))).collect(),
            autorun: autorun.iter().map(|path| name(path)).collect(),
            refs: describe_refs(&record.refs),
        };
        let patch = match (wants_patch, has_source) {
            (false, _) => Ok(None),
            (true, true) => self.pending_patch(&mut kept),
            (true, false) => self.applied_patch(&kept, &applied),
        };
        let patch = patch.map_err(|error| {
            // The old contents of files come from the repository.
            check_repository(&kept).err().unwrap_or_else(|| {
                Code::Failed.because(format!("{error}; --name-status lists the changes"))
            })
        })?;
        Ok((diff, patch))
    }

    fn pending_patch(&self, kept: &mut Kept) -> Result<Option<File>, Error> {
        let path = refresh_patch(self.caller, kept)?;
        path.map(|path| File::open(&path).map_err(at(&path))).transpose()
    }

    fn applied_patch(
        &self,
        kept: &Kept,
        changes: &[record::Change],
    ) -> Result<Option<File>, Error> {
        if changes.iter().all(|change| change.class != record::Class::Source) {
            return Ok(None);
        }
        let path = kept.directory.join(APPLIED_PATCH);
        let git = find_git(self.caller, &kept.record.repository)?;
        patch::write(self.caller, &git, kept, changes, &path)?;
        let file = File::open(&path).map_err(at(&path))?;
        fs::remove_file(&path).map_err(at(&path))?;
        Ok(Some(file))
    }
}

/// The step's change, with old contents that the workspace has stored.
fn as_applied(step: &Step) -> record::Change {
    let change = step.change.clone();
    if change.old.is_some_and(|old| old.file.is_some()) {
        return change;
    }
    record::Change { old: step.displaced, old_blob: None, ..change }
}

fn describe(change: &record::Change, is_applied: bool) -> Change {
    Change {
        path: name(&change.path),
        class: match change.class {
            record::Class::Source => Class::Source,
            record::Class::Ignored => Class::Ignored,
            record::Class::Git => Class::Git,
            record::Class::Protected => Class::Protected,
        },
        old_mode: change.old.map(|entry| entry.mode),
        new_mode: change.new.map(|entry| entry.mode),
        is_applied,
    }
}

//! One run in a workspace, from the copy to what is kept of it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::classify::is_git;
use super::manifest::Manifest;
use super::record::{Change, Class, Record};
use super::snapshot::{self, Snapshot};
use super::store::{Kept, RUN};
use super::summary::{MAX_LISTED, abridge};
use super::{Changes, Error, Patch, Repo, View, apply, at, collect, recovery, staged, write_patch};
use crate::confined_git::Git;
use crate::host::{Caller, Destination};
use crate::planner::{Draft, Sealed};

pub struct Workspace {
    kept: Kept,
    git: Git,
    view: View,
    manifest: Manifest,
    /// Where the caller wants the patch.
    destination: Option<Destination>,
    is_collected: bool,
    /// The changed paths that stay in the workspace.
    withheld: Vec<PathBuf>,
    summary: Changes,
    notes: Vec<String>,
}

impl Workspace {
    pub(super) fn create(
        caller: &Caller,
        repo: Repo,
        draft: Draft,
        may_overlay: bool,
    ) -> Result<(Sealed, Self), Error> {
        let mut kept = match &repo.id {
            Some(id) => recovery::open(caller, &repo.store, id)?,
            None => {
                repo.store.create(Record { repository: repo.root.clone(), ..Record::default() })?
            }
        };
        if kept.directory.join(RUN).exists() {
            return Err(recovery::uncollected(&kept));
        }
        let stale = staged::drop_if_stale(caller, &mut kept);
        let program = draft.plan.args.first().map(Path::new).and_then(Path::file_name);
        kept.record.program = program.unwrap_or_default().to_string_lossy().into();
        let built = snapshot::build(caller, &repo, &mut kept, &draft, may_overlay);
        let shown = built.and_then(|snapshot| Ok((snapshot.view.show(draft)?, snapshot)));
        let (sealed, Snapshot { view, manifest, redacted }) = match shown {
            Ok(shown) => shown,
            Err(error) => {
                recovery::end_run(kept);
                return Err(Error(format!("making the workspace failed: {error}")));
            }
        };
        manifest.repositories.iter().for_each(|repository| staged::save(&view, repository));
        let name =
            |path: &PathBuf| path.strip_prefix(&repo.root).unwrap_or(path).to_string_lossy().into();
        let masked: HashSet<_> = view.masked(&sealed).iter().map(Path::to_owned).collect();
        let hidden = repo.secrets.hidden.iter().filter(|path| masked.contains(*path));
        let summary = Changes {
            hidden: hidden.map(name).collect(),
            redacted: redacted.iter().map(name).collect(),
            ..Changes::default()
        };
        let workspace = Self {
            kept,
            git: repo.git,
            view,
            manifest,
            destination: repo.patch,
            is_collected: false,
            withheld: Vec::new(),
            summary,
            notes: repo.notes.into_iter().chain(stale).collect(),
        };
        Ok((sealed, workspace))
    }

    pub fn id(&self) -> &str {
        &self.kept.id
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// What the user must be told that is not in the `Changes`.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    /// A place for a file that is to stay with the workspace.
    pub fn path(&self, name: &str) -> PathBuf {
        self.kept.directory.join(name)
    }

    /// Once the command is dead: keeps its changes, brings its commits back, and writes the patch if
    /// the caller named a place for it. With `is_used_again`, another command will run in the copy,
    /// and what that changes is not kept.
    pub fn export(&mut self, caller: &Caller, is_used_again: bool) -> Result<(), Error> {
        let Self { kept, git, manifest, summary, .. } = self;
        summary.kept_tree = Some(self.view.0[0].copy().to_string_lossy().into());
        collect::collect(caller, git, kept, manifest, is_used_again)
            .map_err(|error| Error(format!("reading the changes failed: {error}")))?;
        (summary.kept_tree, self.is_collected) = (None, true);
        let files = |class| {
            let has_file =
                |change: &Change| change.old.iter().chain(&change.new).any(|one| !one.is_dir());
            let pending = kept.record.pending.iter();
            pending.filter(move |one| one.class == class && has_file(one)).map(|one| &*one.path)
        };
        summary.changed_files =
            files(Class::Source).map(|path| path.to_string_lossy().into()).collect();
        summary.ignored_files = abridge(files(Class::Ignored), MAX_LISTED);
        self.withheld = protected_paths(&kept.record);

        let imported = collect::import_refs(git, kept, manifest);
        let written = self.destination.take().map_or(Ok(()), |to| self.send_patch(caller, to));
        self.notes.extend(imported?);
        written
    }

    /// After an `export` that succeeded.
    pub fn apply(&mut self, autorun: bool) -> Result<(), Error> {
        let outcome =
            apply::apply(&mut self.kept, &apply::Options { autorun, ..Default::default() })?;
        self.summary.applied = true;
        if !outcome.autorun.is_empty() {
            self.notes.push(format!(
                "files that tools run on their own were not applied; read them, and then `safe-cli workspace apply {} --autorun` brings them",
                self.kept.id
            ));
        }
        self.withheld.extend(outcome.autorun.into_iter().chain(outcome.ignored_conflicts));
        Ok(())
    }

    /// Makes the patch if one is due, and removes all that holds no work. An error is that of the
    /// patch, and the changes are kept all the same.
    pub fn close(mut self, caller: &Caller) -> (Changes, Result<(), Error>) {
        let is_due =
            self.is_collected && !self.summary.applied && self.summary.patch_artifact.is_none();
        let written = if is_due { self.keep_patch(caller) } else { Ok(()) };
        let Self { kept, mut summary, withheld, .. } = self;
        summary.withheld = abridge(withheld.iter().map(|path| &**path), MAX_LISTED);
        summary.refs = kept.record.refs.iter().map(|one| one.name.clone()).collect();
        summary.id = match summary.kept_tree {
            Some(_) => Some(recovery::give_up(&kept)),
            None => recovery::end_run(kept),
        };
        (summary, written)
    }

    fn keep_patch(&mut self, caller: &Caller) -> Result<(), Error> {
        if let Some(path) = write_patch(caller, &self.git, &mut self.kept)? {
            let mut file = File::open(&path).map_err(at(&path))?;
            self.summary.patch_artifact = Some(self.describe(&mut file, &path).map_err(at(&path))?);
        }
        Ok(())
    }

    fn send_patch(&mut self, caller: &Caller, destination: Destination) -> Result<(), Error> {
        let source = write_patch(caller, &self.git, &mut self.kept)?;
        let path = destination.path();
        let send = || {
            let mut file = File::open(source.as_deref().unwrap_or("/dev/null".as_ref()))?;
            let patch = self.describe(&mut file, &path)?;
            file.rewind()?;
            destination.write_from(file, true).and(Ok(patch))
        };
        let patch = send()
            .map_err(|error| Error(format!("writing the patch failed: {}", at(&path)(error))))?;
        self.summary.patch_artifact = Some(patch);
        // The caller has it, and `workspace diff` can make it again.
        let _ = source.map(fs::remove_file);
        Ok(())
    }

    fn describe(&self, file: &mut File, path: &Path) -> io::Result<Patch> {
        let (mut hash, mut buffer, mut bytes) = (Sha256::new(), vec![0; 64 << 10], 0);
        while let length @ 1.. = io::Read::read(file, &mut buffer)? {
            hash.update(&buffer[..length]);
            bytes += length as u64;
        }
        Ok(Patch {
            kind: "git-diff".into(),
            path: path.to_string_lossy().into(),
            sha256: hex::encode(hash.finalize()),
            bytes,
            changed_files: self.summary.changed_files.clone(),
            is_empty: bytes == 0,
        })
    }
}

/// A new `.git` stands for all that is in it.
fn protected_paths(record: &Record) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = Vec::new();
    for Change { path, .. } in record.pending.iter().filter(|one| one.class == Class::Protected) {
        let is_named = paths
            .last()
            .is_some_and(|last| path.starts_with(last) && last.file_name().is_some_and(is_git));
        paths.extend((!is_named).then(|| path.clone()));
    }
    paths
}

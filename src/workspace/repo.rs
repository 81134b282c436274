//! The repository that a run is asked to work on.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::record::Record;
use super::secrets::{self, Secrets};
use super::store::Store;
use super::{Error, Workspace, at, recovery};
use crate::confined_git::Git;
use crate::host::Caller;
use crate::host::Destination;
use crate::planner::{self, Draft, Request, Sealed};
use crate::policy::{Origin, Place, Policy};

/// What a run is to work in.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// A new workspace, of the repository that has this directory, or else of the directory.
    Directory(&'a Path),
    /// The kept workspace with this id.
    Kept(&'a str),
}

/// While one exists, its policy grants the original. So `plan` gives only a `Draft`, which
/// `copy` or a `View` makes fit to run.
#[must_use]
pub struct Repo {
    pub(super) root: PathBuf,
    /// Where the command starts unless the caller is beneath it.
    start: PathBuf,
    pub(super) store: Store,
    pub(super) id: Option<String>,
    /// The absolute paths of what earlier runs in the workspace have written.
    written: HashSet<PathBuf>,
    pub(super) patch: Option<Destination>,
    pub(super) git: Git,
    pub(super) secrets: Secrets,
    /// What became of the work of killed processes.
    pub(super) notes: Vec<String>,
}

impl Repo {
    pub fn grant(
        caller: &Caller,
        source: Source,
        patch: Option<&Path>,
        policy: &mut Policy,
    ) -> Result<Self, Error> {
        let store = Store::open(caller)?;
        // First, since this can finish an apply to the very repository.
        let notes = recovery::tidy(caller, &store);
        let (id, record) = match source {
            Source::Kept(id) => (Some(id.to_owned()), recovery::read(&store, id)?),
            Source::Directory(path) => {
                (None, Record { repository: path.into(), ..Record::default() })
            }
        };
        let repo = &record.repository;
        let found = caller.existing(repo).filter(|found| found.is_dir());
        let found = found.filter(|found| id.is_none() || found.path == *repo);
        let start = found.map(|found| found.path).ok_or_else(|| match &id {
            Some(id) => Error(format!(
                "the repository of {id} is no longer at {}; move it back",
                repo.display()
            )),
            None => Error(format!("--repo: {} is not a directory", repo.display())),
        })?;
        let is_top = |above: &&Path| above.join(".git").exists() && !caller.is_home_or_above(above);
        let top = start.ancestors().find(is_top).filter(|_| id.is_none());
        let root = top.unwrap_or(&start).to_owned();
        let written = record.pending.iter().filter(|change| change.new.is_some());
        let written = written.map(|change| root.join(&change.path)).collect();
        let place = Place {
            path: if root == start {
                caller.absolute(repo).map_err(at(repo))?
            } else {
                root.clone()
            },
            optional: false,
            relative: true,
        };
        policy.write.push(Origin::Flag("--repo").rule(place));
        policy.git.worktrees = true;

        let unwritable = |path: &Path, error| {
            Error(format!("cannot write the patch {}; choose another place", at(path)(error)))
        };
        let patch = patch
            .map(|path| Destination::open(caller, path).map_err(|error| unwritable(path, error)))
            .transpose()?;
        if let Some(directory) = patch.as_ref().and_then(Destination::directory) {
            planner::check_output(caller, policy, Origin::Flag("--patch"), &directory)
                .map_err(|error| Error(error.to_string()))?;
        }

        let writes = policy.write.iter().filter_map(|rule| caller.existing(&rule.value.path));
        let writes: Vec<_> = writes.map(|found| found.path).collect();
        let git = Git::find(caller, |path| writes.iter().any(|grant| path.starts_with(grant)))?;
        let mut secrets = Secrets::default();
        // The planner refuses this grant of the home, which could take minutes to walk.
        if policy.git.hide_secrets && !caller.is_home_or_above(&root) {
            secrets = secrets::find(caller, &git, &root, &granted_by_name(caller, policy, &root))?;
        }
        for path in &secrets.hidden {
            let place = Place { path: path.clone(), optional: true, relative: false };
            policy.deny.push(planner::HIDDEN_SECRET.rule(place));
        }
        Ok(Self { root, start, store, id, written, patch, git, secrets, notes })
    }

    /// Chooses where the command starts, and lets it be a program that only the workspace has.
    pub fn plan(
        &self,
        caller: &Caller,
        policy: &Policy,
        mut request: Request,
    ) -> Result<Draft, planner::Error> {
        if request.cwd.is_none()
            && !caller.cwd.as_ref().is_some_and(|cwd| cwd.starts_with(&self.start))
        {
            request.cwd = Some(self.start.clone());
        }
        request.host_outputs.extend(self.patch.as_ref().and_then(Destination::directory));

        // The planner looks on the host, so a shell has to find this one inside. A policy that says
        // what may run is never stretched to that.
        let is_free = policy.execute.is_none() && policy.digests.is_empty();
        if is_free && self.has_program(caller, &request) {
            let shell = ["/bin/sh", "-c", r#"exec "$0" "$@""#];
            request.command.splice(..0, shell.map(OsString::from));
        }
        planner::draft(caller, policy, request, &self.root)
    }

    fn has_program(&self, caller: &Caller, request: &Request) -> bool {
        let Some(name) = request.command.first().filter(|_| !self.written.is_empty()) else {
            return false;
        };
        let cwd = request.cwd.as_deref().unwrap_or(Path::new("."));
        let directories: Vec<PathBuf> = match name.as_encoded_bytes().contains(&b'/') {
            true => vec![PathBuf::new()],
            false => std::env::split_paths(&caller.search_path()).collect(),
        };
        directories.iter().any(|directory| {
            let found = caller.resolve(&cwd.join(directory).join(name));
            found.is_ok_and(|found| found.places().any(|place| self.written.contains(place)))
        })
    }

    /// Makes the copy, and points the Plan at it. `may_overlay` is false if our launcher is not the
    /// one to mount the tree.
    pub fn copy(
        self,
        caller: &Caller,
        draft: Draft,
        may_overlay: bool,
    ) -> Result<(Sealed, Workspace), Error> {
        // A process can have only one seccomp listener.
        let may_overlay = may_overlay && draft.plan.keep_fds.metadata_filter.is_none();
        Workspace::create(caller, self, draft, may_overlay)
    }
}

/// A link in the repository may be an earlier command's, so a grant through one names nothing.
fn granted_by_name(caller: &Caller, policy: &Policy, root: &Path) -> BTreeSet<PathBuf> {
    let rules = policy.read.iter().chain(&policy.write);
    let found = rules.filter_map(|rule| caller.existing(&rule.value.path));
    let direct = found.filter(|found| !found.links.iter().any(|link| link.path.starts_with(root)));
    direct.map(|found| found.path).collect()
}

//! The repository that a run is asked to work on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::secrets::{self, Secrets};
use super::{Error, Workspace, at};
use crate::confined_git::Git;
use crate::host::Caller;
use crate::host::Destination;
use crate::policy::{Origin, Place, Policy};
use crate::resolve::{self, Prepared, Request};

/// While one exists, its policy grants the original. The Plan must go through `copy`, or a `View`.
#[must_use]
pub struct Repo {
    pub(super) root: PathBuf,
    pub(super) patch: Option<Destination>,
    pub(super) git: Git,
    pub(super) secrets: Secrets,
}

impl Repo {
    pub fn grant(
        caller: &Caller,
        repo: &Path,
        patch: Option<&Path>,
        policy: &mut Policy,
    ) -> Result<Self, Error> {
        let found = caller.existing(repo).filter(|found| found.is_dir());
        let root = found
            .ok_or_else(|| Error(format!("--repo: {} is not a directory", repo.display())))?
            .path;
        let top = root
            .ancestors()
            .find(|above| above.join(".git").exists() && !caller.is_home_or_above(above));
        if let Some(top) = top.filter(|top| *top != root) {
            return Err(Error(format!(
                "--repo: {} is only a part of a repository; give its top, {}",
                root.display(),
                top.display()
            )));
        }
        let place = Place {
            path: caller.absolute(repo).map_err(at(repo))?,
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
            resolve::check_output(caller, policy, Origin::Flag("--patch"), &directory)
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
            policy.deny.push(resolve::HIDDEN_SECRET.rule(place));
        }
        Ok(Self { root, patch, git, secrets })
    }

    /// From outside the repository, the command starts at its top.
    pub fn complete(&self, caller: &Caller, request: &mut Request) {
        if request.cwd.is_none()
            && !caller.cwd.as_ref().is_some_and(|cwd| cwd.starts_with(&self.root))
        {
            request.cwd = Some(self.root.clone());
        }
        request.host_outputs.extend(self.patch.as_ref().and_then(Destination::directory));
    }

    /// Makes the copy, and points the Plan at it.
    pub fn copy(self, caller: &Caller, prepared: &mut Prepared) -> Result<Workspace, Error> {
        Workspace::create(caller, self, prepared)
    }
}

/// A link in the repository may be an earlier command's, so a grant through one names nothing.
fn granted_by_name(caller: &Caller, policy: &Policy, root: &Path) -> BTreeSet<PathBuf> {
    let rules = policy.read.iter().chain(&policy.write);
    let found = rules.filter_map(|rule| caller.existing(&rule.value.path));
    let direct = found.filter(|found| !found.links.iter().any(|link| link.path.starts_with(root)));
    direct.map(|found| found.path).collect()
}

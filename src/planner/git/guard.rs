//! What is checked once the command is dead, because no mount could cover it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::config_writes::ConfigWrites;
use super::hooks;
use super::quarantine::Quarantine;
use super::repository::Copied;
use super::survey::{Site, Survey};
use super::vet::{self, Baseline};
use crate::host;
use crate::planner::Tree;
use launcher::plan::Kind;

#[derive(Default)]
pub struct Guards {
    pub(super) absent: BTreeSet<Absent>,
    pub(super) writable: Writable,
    pub(super) readable: Readable,
    pub(super) survey: Survey,
    pub(super) baseline: Baseline,
    /// The repositories and submodule paths that were known before the run.
    pub(super) sites: BTreeSet<Site>,
    /// The read-only mounts of the repositories that only the survey found.
    pub(super) nested_mounts: BTreeSet<PathBuf>,
    pub(super) config_writes: Vec<ConfigWrites>,
    pub(super) obeyed_in_workspace: BTreeSet<PathBuf>,
}

/// A change that was meant for git on the host, and does not stand.
pub struct Blocked {
    pub message: String,
    /// Where the command's file is now.
    pub moved_to: Option<PathBuf>,
}

impl Guards {
    /// The absent paths that git would obey. Each is moved aside if the command creates it.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.absent.iter().map(|absent| &*absent.path)
    }

    /// The work trees and bare repositories that were found before the run.
    pub fn repositories(&self) -> impl Iterator<Item = &Path> {
        self.sites.iter().map(Site::path).filter(|path| path.exists())
    }

    /// The writable directories that were too far, or too large, to search before the run. A
    /// repository beneath one has no read-only mounts.
    pub fn unexplored(&self) -> impl Iterator<Item = &Path> {
        self.survey.unexplored().iter().map(|path| &**path)
    }

    /// Whether a write to `path` succeeds, and is then moved aside unless it is harmless. This
    /// goes by the names of git's files beneath a `.git`.
    pub fn vets(&self, path: &Path) -> bool {
        let names: Vec<_> = path.iter().skip_while(|name| *name != ".git").collect();
        let obeyed = ["config", "config.worktree", "git-rebase-todo"];
        let is_obeyed = names.contains(&OsStr::new("hooks"))
            || names.last().is_some_and(|last| obeyed.iter().any(|name| last == name));
        is_obeyed && self.writable.contains(path) && !self.baseline.is_granted(path)
    }

    /// The paths in a workspace at which git on the host would obey a file, or follow a link to
    /// one. The command may change its copies of them, but no apply may.
    pub fn obeyed_in_workspace(&self) -> impl Iterator<Item = &Path> {
        self.obeyed_in_workspace.iter().map(|path| &**path)
    }

    /// Notes what the command can read, once the tree has all its grants and masks.
    pub fn note_readable(&mut self, tree: &Tree) {
        if !self.writable.0.is_empty() {
            self.readable = Readable::of(tree);
        }
    }

    /// Leaves nested repositories to the check after the run, where there can be no mounts.
    pub fn unmount_nested(&mut self, tree: &mut Tree) {
        let mounts = std::mem::take(&mut self.nested_mounts);
        for path in &mounts {
            tree.unmount(path);
        }
        self.writable.0.retain(|path, _| !mounts.contains(Path::new(path)));
        self.config_writes.retain(|writes| !mounts.contains(&writes.config));
    }

    pub fn check(&self) -> Vec<Blocked> {
        let mut quarantine = Quarantine::new(&self.writable);
        for writes in self.config_writes.iter().filter(|writes| writes.lost_one(self.survey.start))
        {
            let config = writes.config.display();
            quarantine.report(format!(
                "git could not save a setting, such as a branch's upstream, in the read-only \
                 {config}; add --write .git/config to let it"
            ));
        }
        for absent in &self.absent {
            absent.check(&mut quarantine);
        }
        let mut sites = self.survey.after(&self.writable, &mut quarantine);
        sites.extend(self.sites.iter().cloned());
        vet::sites(self, sites, &mut quarantine);
        quarantine.finish()
    }
}

/// Where the command can write on the host: each mount, and whether it is writable.
#[derive(Default)]
pub(super) struct Writable(BTreeMap<OsString, bool>);

impl Writable {
    pub fn of(tree: &Tree, copied: &Copied) -> Self {
        let mut mounts = BTreeMap::new();
        let tops = tree.directories().filter(|(top, host)| host.write && !copied.contains(top));
        for (top, _) in tops {
            let beneath = tree.beneath(top).map(|(path, _)| path);
            mounts.extend(beneath.chain([top]).map(|path| (path.into(), tree.writable(path))));
        }
        Self(mounts)
    }

    pub fn contains(&self, path: &Path) -> bool {
        path.ancestors().find_map(|above| self.0.get(above.as_os_str())) == Some(&true)
    }
}

/// Each mount, and whether it shows the host's files.
#[derive(Default)]
pub(super) struct Readable(BTreeMap<PathBuf, bool>);

impl Readable {
    fn of(tree: &Tree) -> Self {
        let mounts = tree.mounts().map(|(path, kind)| (path.into(), matches!(kind, Kind::Bind(_))));
        Self(mounts.collect())
    }

    pub fn contains_all_of(&self, directory: &Path) -> bool {
        let mut beneath = self.0.iter().filter(|(path, _)| path.starts_with(directory));
        directory.ancestors().find_map(|above| self.0.get(above)) == Some(&true)
            && beneath.all(|(_, is_hosts)| *is_hosts)
    }
}

/// A path that git would obey, and that cannot be a mount point because it does not exist.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Absent {
    pub path: PathBuf,
    /// The first step on the way that was absent.
    pub first_absent: PathBuf,
}

impl Absent {
    /// Moves aside the path if it exists now, or else a new link on the way to it.
    fn check(&self, quarantine: &mut Quarantine) {
        let mut steps: Vec<_> =
            self.path.ancestors().take_while(|step| step.starts_with(&self.first_absent)).collect();
        while let Some(step) = steps.pop() {
            let is_reachable = step.parent().is_some_and(|parent| quarantine.unlock(parent));
            let Some(Ok(metadata)) = is_reachable.then(|| step.symlink_metadata()) else { return };
            if metadata.is_symlink() || step == self.path && !holds_only_lfs_hooks(step) {
                return quarantine.move_aside(step, "");
            }
        }
    }
}

/// git-lfs makes the directory for its hooks if there is none.
fn holds_only_lfs_hooks(directory: &Path) -> bool {
    let files = hooks::files(directory);
    let is_stock = |path: &PathBuf| {
        let text = host::read_settings(path).unwrap_or_default();
        !path.is_symlink() && hooks::is_stock_lfs_hook(path.file_name().unwrap_or_default(), &text)
    };
    !files.is_empty() && files.iter().all(is_stock)
}

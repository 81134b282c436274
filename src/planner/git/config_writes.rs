//! Notices that git failed to write a read-only config. After `push -u`, `checkout --track` and
//! `branch -u` it prints an error and still exits with 0.
//!
//! To change a setting, git creates `config.lock`, sets its mode, writes it and renames it. If the
//! rename fails it deletes the file, and nothing else in that directory takes those four steps.
//! inotify would give the file's name, but closing it adds up to 15 ms to a launch.

use std::ffi::{OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config;
use super::survey::Start;
use crate::host;
use launcher::sys::{DN_ATTRIB, DN_CREATE, DN_DELETE, DN_MODIFY, DN_RENAME, DirectoryEvents};

/// A rename also counts as a deletion. With this first mask it interrupts the sequence before that.
const FAILED_WRITE: [c_int; 4] = [DN_CREATE | DN_RENAME, DN_ATTRIB, DN_MODIFY, DN_DELETE];

/// Each takes five descriptors.
const MAX_WATCHED: usize = 32;

pub(super) struct ConfigWrites {
    pub config: PathBuf,
    root: PathBuf,
    events: DirectoryEvents,
    /// Of branches' reflogs. Deleting a branch rewrites the config even if nothing in it changes.
    deletions: Option<DirectoryEvents>,
}

impl ConfigWrites {
    /// Adds to `all`, unless the kernel has no dnotify.
    pub fn watch(config: &Path, root: &Path, all: &mut Vec<Self>) {
        if all.len() < MAX_WATCHED
            && all.iter().all(|other| other.config != config)
            && let Some(directory) = config.parent()
            && let Ok(events) = DirectoryEvents::watch(directory, &FAILED_WRITE)
        {
            let reflogs = directory.join("logs/refs/heads");
            let deletions = DirectoryEvents::watch(&reflogs, &[DN_DELETE]).ok();
            all.push(Self { config: config.into(), root: root.into(), events, deletions });
        }
    }

    /// Whether a write failed that would have changed the config.
    pub fn lost_one(&self, start: Start) -> bool {
        let mut events: Vec<_> = self.events.so_far().collect();
        events.dedup();
        let failures = events.windows(4).filter(|steps| *steps == FAILED_WRITE).count();
        let Some(directory) = self.config.parent().filter(|_| failures > 0) else { return false };
        let has_changed =
            |path: PathBuf| path.metadata().is_ok_and(|now| start.precedes_change(&now));
        let settings = config::read(&self.config);
        let value = |name: &str| settings.iter().rfind(|setting| setting.name == name);

        // Until it succeeds, git-lfs tries at each call to record the version of its format.
        if value("lfs.repositoryformatversion").is_none() && directory.join("lfs").exists() {
            return false;
        }
        let mut needless = self.deletions.as_ref().map_or(0, |events| events.so_far().count());
        // A reflog that is renamed, and not deleted, passes through `logs/refs`.
        if has_changed(directory.join("logs/refs")) {
            needless = 0;
        }
        // At each `npm install`, husky sets the path that is set already.
        let has_husky =
            value("core.hookspath").is_some_and(|path| path.value.starts_with(b".husky"));
        needless += usize::from(has_husky && has_changed(self.root.join("node_modules")));

        let branches = settings.iter().filter(|setting| setting.name.starts_with("branch."));
        let mut branches = branches.filter_map(|setting| setting.subsection.as_ref());
        failures > needless || branches.any(|name| !has_branch(directory, name))
    }
}

fn has_branch(directory: &Path, name: &[u8]) -> bool {
    let packed = host::read_settings(&directory.join("packed-refs")).unwrap_or_default();
    directory.join("refs/heads").join(OsStr::from_bytes(name)).exists()
        || memchr::memmem::find(&packed, &[b" refs/heads/", name, b"\n"].concat()).is_some()
}

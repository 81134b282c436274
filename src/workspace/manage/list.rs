//! Sums up each kept workspace.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;

use super::{Failure, Manager, State, Summary, UNRECORDED};
use super::{count_pending, describe_refs, is_unrecorded, name, names};
use crate::host::tree;
use crate::workspace::store::{RUN, USED};

impl Manager<'_> {
    /// The newest first.
    pub fn list(&self) -> Result<Vec<Summary>, Failure> {
        let mut all: Vec<_> = self.store.ids()?.iter().filter_map(|id| self.sum_up(id)).collect();
        all.sort_by(|(time, one), (other_time, other)| {
            other_time.cmp(time).then_with(|| one.id.cmp(&other.id))
        });
        Ok(all.into_iter().map(|(_, summary)| summary).collect())
    }

    /// `None` if the workspace has gone meanwhile.
    fn sum_up(&self, id: &str) -> Option<(SystemTime, Summary)> {
        let directory = self.store.find(id).ok()?;
        let is_running = self.store.is_in_use(id).unwrap_or(false);
        let used = directory.join(USED).metadata().or_else(|_| directory.metadata()).ok()?;
        // No other time has the form of RFC 3339.
        let seconds = used.mtime().clamp(0, 253_402_300_799) as u64;
        let last_used = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds);

        let record = self.store.read(id).ok();
        let pending = record.as_ref().map_or(0, count_pending);
        let steps = record.iter().flat_map(|record| &record.applied).flat_map(|one| &one.steps);
        let applied = names::count(steps.map(|step| &*step.change.path));
        let [patch, tree, _] = UNRECORDED.map(|name| directory.join(name));
        let state = match (pending, applied) {
            _ if is_running => State::Running,
            _ if directory.join(RUN).exists() => State::Damaged,
            _ if record.is_none() && !is_unrecorded(&directory) => State::Damaged,
            _ if record.is_none() && (patch.exists() || tree.exists()) => State::Pending,
            (0, 0) => State::NoChanges,
            (_, 0) => State::Pending,
            (0, _) => State::Applied,
            _ => State::PartlyApplied,
        };
        let summary = Summary {
            id: id.into(),
            state,
            last_used: humantime::format_rfc3339_seconds(last_used).to_string(),
            bytes: bytes_on_disk(&directory),
            pending,
            applied,
            refs: describe_refs(record.iter().flat_map(|record| &record.refs)),
            program: record.as_ref().map(|record| record.program.clone()),
            repository: record.as_ref().map(|record| name(&record.repository)),
            directory: name(&directory),
        };
        Some((used.modified().ok()?, summary))
    }
}

/// A running command may be changing the tree, so what cannot be read counts as nothing.
fn bytes_on_disk(root: &Path) -> u64 {
    let sizes = tree::each_directory(root, |directory, sizes| {
        let Ok((handle, entries)) = tree::list(&root.join(directory)) else {
            return Ok(Vec::new());
        };
        let stat = |name| fstatat(&handle, name, AtFlags::AT_SYMLINK_NOFOLLOW).ok();
        let stats = entries.iter().filter_map(|(name, _)| stat(name.as_os_str()));
        sizes.push(stats.map(|stat| stat.st_blocks as u64 * 512).sum());
        let below = entries.iter().filter(|(_, kind)| *kind == libc::S_IFDIR);
        Ok(below.map(|(name, _)| directory.join(name)).collect())
    });
    sizes.map_or(0, |sizes: Vec<u64>| sizes.iter().sum())
}

//! What planning has looked at, to tell later whether the same Plan would be made again.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::time::ClockId;

use launcher::plan::Stamp;

pub struct Seen {
    pub(super) names: Vec<(PathBuf, Option<Metadata>)>,
    /// The files and directories of a package.
    pub(super) listed: Vec<(PathBuf, Stamp)>,
    pub(super) since: (i64, i64),
}

/// By the clock that stamps files.
pub(super) fn now() -> (i64, i64) {
    ClockId::CLOCK_REALTIME_COARSE.now().map_or((0, 0), |now| (now.tv_sec(), now.tv_nsec()))
}

impl Seen {
    pub fn is_current(&self) -> bool {
        let identity = |about: &Metadata| {
            // A directory or a device changes with its use, and is still the same grant.
            let contents = (about.is_file() || about.is_symlink()).then(|| Stamp::from(about));
            // An inode's number is soon used again.
            let born =
                about.created().map_err(|_| about.is_dir().then(|| Stamp::from(about).changed));
            let id = (about.dev(), about.ino(), born);
            (id, about.mode(), about.uid(), about.gid(), contents)
        };
        // One that changed during the planning may have been read before it was looked at.
        let is_settled =
            |about: &Metadata| !about.is_file() || Stamp::from(about).changed < self.since;
        self.names.iter().all(|(path, then)| {
            path.symlink_metadata().ok().as_ref().map(identity) == then.as_ref().map(identity)
                && then.as_ref().is_none_or(is_settled)
        }) && self.listed.iter().all(|(path, then)| {
            path.symlink_metadata().is_ok_and(|about| Stamp::from(&about) == *then)
        })
    }
}

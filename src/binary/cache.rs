//! Remembers digests, so that a large executable is hashed once. An entry is keyed on the device,
//! inode, size and both change times of every file. Any doubt means hashing.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::statfs::fstatfs;
use sha2::{Digest as _, Sha256};

use super::pin::{Coverage, Digest, Item};
use super::vet::Vetter;
use crate::host::{self, Caller};
use launcher::plan::Stamp;
use launcher::sys;

/// Below this, hashing is about as quick as asking.
const LEAST_BYTES: u64 = 64 << 10;
/// Longer than a tick of the clock that stamps files.
const TICK: Duration = Duration::from_millis(20);
/// ext4, XFS, Btrfs, F2FS, ZFS, overlayfs, SquashFS and EROFS. A mapped write on tmpfs changes no
/// time, and a network file system reports what its server likes.
const STAMPING: [u32; 8] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0x794c_7630,
    0x7371_7368,
    0xe0f5_e1e2,
];

pub(super) struct Cache<'a> {
    caller: &'a Caller,
    entry: PathBuf,
    key: [u8; 32],
}

impl<'a> Cache<'a> {
    pub fn open(caller: &'a Caller, items: &[Item], coverage: Coverage) -> Option<Self> {
        if items.iter().map(|item| item.stamp.size).sum::<u64>() < LEAST_BYTES {
            return None;
        }
        // One entry for each command, so that the cache does not grow as commands are updated.
        let name = Sha256::new_with_prefix([coverage as u8])
            .chain_update(items[0].path.as_os_str().as_bytes());
        let mut key = name.clone();
        for Item { stamp: Stamp { id, size, modified, changed }, label, .. } in items {
            let times = [modified.0, modified.1, changed.0, changed.1].map(i64::to_le_bytes);
            key.update([id.0, id.1, *size].map(u64::to_le_bytes).as_flattened());
            key.update(times.as_flattened());
            key.update(label);
        }
        let entry =
            caller.cache_directory().join("digests").join(hex::encode(&name.finalize()[..16]));
        let entry = caller.resolve(&entry).ok()?;
        Vetter::new(caller).route(&entry).ok()?;
        Some(Self { caller, entry: entry.path, key: key.finalize().into() })
    }

    pub fn get(&self) -> Option<Digest> {
        let file = host::open_regular(&self.entry).ok()?;
        // It may have appeared since the way to it was vetted.
        Vetter::new(self.caller).entry(&self.entry, &file.metadata().ok()?).ok()?;
        let stored = host::read_at_most(file, 64).ok()?;
        stored.strip_prefix(&self.key)?.try_into().ok().map(Digest)
    }

    pub fn put(&self, digest: Digest) {
        // Root, with another user's HOME, must not leave its own files there.
        let nearest = self.entry.ancestors().find_map(|above| above.metadata().ok());
        let Some(directory) = self.entry.parent() else { return };
        if nearest.is_none_or(|nearest| nearest.uid() != self.caller.account.uid) {
            return;
        }
        let draft = self.entry.with_extension(std::process::id().to_string());
        let stored =
            DirBuilder::new().recursive(true).mode(0o700).create(directory).and_then(|()| {
                let mut file =
                    File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
                file.write_all([self.key, digest.0].as_flattened())?;
                fs::rename(&draft, &self.entry)
            });
        if stored.is_err() {
            let _ = fs::remove_file(draft);
        }
    }
}

/// A second write in the tick of the last one would leave the stamp as it is. Waits that tick out,
/// or says that it would take too long.
pub(super) fn wait_until_settled(items: &[Item]) -> bool {
    let (seconds, nanoseconds) =
        items.iter().map(|item| item.stamp.changed).max().unwrap_or_default();
    // Whole seconds suggest a file system that keeps nothing finer.
    let tick = if nanoseconds == 0 { Duration::from_secs(2) } else { TICK };
    let settled = UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanoseconds as u32) + tick;
    let remaining = settled.duration_since(SystemTime::now()).unwrap_or_default();
    if remaining <= TICK {
        std::thread::sleep(remaining);
    }
    remaining <= TICK
}

/// A write through a mapping whose page is dirty already changes no time. So there must be no
/// writer; or, where we may not ask, writing the pages back makes the next write show.
pub(super) fn stamp_will_show_writes(file: &File) -> bool {
    fstatfs(file).is_ok_and(|about| STAMPING.contains(&(about.filesystem_type().0 as u32)))
        && sys::has_writer(file).map_or_else(|_| file.sync_data().is_ok(), |found| !found)
}

//! Removes old workspaces.
//!
//! A workspace goes when it has been unused for 30 days, or, oldest first, when all together take
//! over 10 GiB. It stays for a day after its last use, while it is locked, and for as long as it has
//! the only copy of the user's own work. The refs that it made in the repository stay in any case.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::record::{Class, Entry};
use super::secrets::names::{ENVIRONMENT_MARKERS, PACKAGE_DIRECTORIES};
use super::store::{FILES, JOURNAL, Kept, ONLY_COPY, RECORD, RUN, Store, USED};
use super::{Error, blob, compare, find_git};
use crate::host::{Caller, sensitive};
use crate::planner::{GitDirectories, object_stores};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_AGE: Duration = DAY.saturating_mul(30);
const MAX_BYTES: u64 = 10 << 30;
/// How many of the last commits before an apply are searched for what it displaced.
const SEARCHED_COMMITS: usize = 100;
const GIT_TIMEOUT: Duration = Duration::from_secs(30);

/// Does nothing if it has run within a day.
pub fn remove_old(caller: &Caller, store: &Store) {
    let stamp = store.expiry_stamp();
    if age(&stamp).is_some_and(|age| age < DAY) || fs::write(&stamp, "\n").is_err() {
        return;
    }
    let mut all = Vec::new();
    for id in store.ids().unwrap_or_default() {
        // A workspace with no record is from a version that promised to keep it.
        if let Ok(directory) = store.find(&id)
            && directory.join(RECORD).exists()
        {
            let bytes = bytes_in(&directory) + bytes_in(&directory.join(FILES));
            all.push((age(&directory.join(USED)).unwrap_or_default(), bytes, id));
        }
    }
    all.sort_unstable();
    let mut total: u64 = all.iter().map(|(_, bytes, _)| bytes).sum();
    for (age, bytes, id) in all.into_iter().rev() {
        if (age > MAX_AGE || age > DAY && total > MAX_BYTES) && remove(caller, store, &id) {
            total -= bytes;
        }
    }
}

/// Returns whether the workspace is gone.
fn remove(caller: &Caller, store: &Store, id: &str) -> bool {
    let Ok(directory) = store.find(id) else { return true };
    let (marker, unused) = (directory.join(ONLY_COPY), || age(&directory.join(USED)));
    let was_spared = age(&marker).is_some_and(|age| age < MAX_AGE && Some(age) < unused());
    if was_spared {
        return false;
    }
    let Ok(kept) = store.lock(id) else { return false };
    let is_unfinished = [RUN, JOURNAL].iter().any(|name| directory.join(name).exists());
    if is_unfinished || unused() <= Some(DAY) {
        return false;
    }
    if !only_copies(caller, &kept).is_empty() {
        let _ = fs::write(marker, "\n");
        return false;
    }
    kept.delete();
    true
}

/// `None` for a file that is missing or from the future.
fn age(path: &Path) -> Option<Duration> {
    SystemTime::now().duration_since(path.metadata().ok()?.modified().ok()?).ok()
}

fn bytes_in(directory: &Path) -> u64 {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.blocks() * 512).sum()
}

/// A stored version of one of the user's files.
struct Saved<'a> {
    path: &'a Path,
    entry: Entry,
    /// The blob that git's index had for these contents, which a filter may have changed.
    blob: Option<&'a str>,
}

/// The paths at which the workspace has a version of the user's that neither a commit nor the work
/// tree has, and that no tool would make again. Any doubt counts as an only copy.
pub fn only_copies(caller: &Caller, kept: &Kept) -> Vec<PathBuf> {
    let record = &kept.record;
    let displaced = record.steps().map(|step| {
        let blob = step.change.old_blob.as_deref().filter(|_| !step.is_forced);
        (&step.change, step.displaced, blob)
    });
    let markers = ["CACHEDIR.TAG"].iter().chain(ENVIRONMENT_MARKERS);
    // The apply may have removed a marker along with its directory.
    let removed_markers = record.steps().filter(|step| step.displaced.is_some());
    let removed_markers: HashSet<_> = removed_markers.map(|step| &*step.change.path).collect();
    let mut is_generated = memoized(|directory: &Path| {
        let has = |name| {
            let marker = directory.join(name);
            removed_markers.contains(&*marker) || record.repository.join(marker).exists()
        };
        let Some(name) = directory.file_name() else { return false };
        sensitive::is_in(PACKAGE_DIRECTORIES, name) || markers.clone().any(has)
    });
    let mut is_work_tree =
        memoized(|directory| record.repository.join(directory).join(".git").exists());

    let is_on_host = |path: &Path, entry: Entry| {
        let stored = kept.file(entry.file.unwrap_or_default());
        compare::have_same_contents(&record.repository.join(path), &stored, &entry)
    };

    let mut by_work_tree = BTreeMap::<_, Vec<_>>::new();
    for (change, entry, blob) in displaced {
        let Some(entry) = entry.filter(|entry| entry.file.is_some()) else { continue };
        let directories = || change.path.ancestors().skip(1);
        if (change.class == Class::Source || !directories().any(&mut is_generated))
            && !is_on_host(&change.path, entry)
        {
            let work_tree = directories().find(|directory| is_work_tree(directory));
            by_work_tree.entry(work_tree).or_default().push(Saved {
                path: &change.path,
                entry,
                blob,
            });
        }
    }
    let mut paths = BTreeSet::new();
    for (work_tree, mut saved) in by_work_tree {
        let git = work_tree.and_then(|it| GitDirectories::at(caller, &record.repository.join(it)));
        if let Some(git) = git
            && let Ok(listed) = committed_objects(caller, kept, &git)
        {
            let objects: HashSet<_> = listed.split(|&byte| byte == b'\n').collect();
            let is_committed = |id: &str| objects.contains(id.as_bytes());
            saved.retain(|saved| {
                !saved.blob.is_some_and(is_committed)
                    && !blob_id(kept, &saved.entry, git.is_sha256).is_ok_and(|id| is_committed(&id))
            });
        }
        paths.extend(saved.into_iter().map(|saved| saved.path.to_owned()));
    }
    paths.into_iter().collect()
}

fn memoized<'a>(test: impl Fn(&Path) -> bool) -> impl FnMut(&'a Path) -> bool {
    let mut known = BTreeMap::new();
    move |path| *known.entry(path).or_insert_with(|| test(path))
}

/// The id of each object in the last commits before the last apply, one a line. Only commits that
/// `HEAD` or a branch still reaches count.
fn committed_objects(caller: &Caller, kept: &Kept, at: &GitDirectories) -> Result<Vec<u8>, Error> {
    let mut args = ["rev-list", "--objects", "--no-object-names", "--missing=allow-any"]
        .map(String::from)
        .to_vec();
    args.push(format!("--max-count={SEARCHED_COMMITS}"));
    args.extend(kept.record.applied.last().map(|last| format!("--min-age={}", last.time.0 + 1)));
    args.extend(["--branches", "HEAD", "--"].map(String::from));
    let mut command = find_git(caller, &kept.record.repository)?.command(args);
    command
        .env("GIT_DIR", &at.own)
        .env("GIT_WORK_TREE", &at.own)
        .env("GIT_NO_REPLACE_OBJECTS", "1");
    command.read(&at.own).read(&at.common).timeout(GIT_TIMEOUT);
    for store in object_stores(caller, &at.common) {
        command.read(store);
    }
    Ok(command.run(b"")?)
}

fn blob_id(kept: &Kept, entry: &Entry, is_sha256: bool) -> io::Result<String> {
    let path = kept.file(entry.file.unwrap_or_default());
    match entry.is_link() {
        true => blob::id(path.read_link()?.as_os_str().as_bytes(), entry.size, is_sha256),
        false => blob::id(File::open(path)?, entry.size, is_sha256),
    }
}

//! Builds the copy that a command runs in.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::time::ClockId;

use super::classify::is_git;
use super::draft::Draft;
use super::layers::{COPY, Layers};
use super::manifest::{BASES, Base, CopiedTree, Manifest, PathSet};
use super::record::{Change, Entry};
use super::store::{Kept, RUN};
use super::{Error, Repo, View, at, compare, inventory, overlay};
use crate::host::Caller;
use crate::planner::Prepared;
use launcher::plan::Kind;

/// The largest file whose contents are saved a second time, in case the host changes it too.
const MAX_BASE_BYTES: u64 = 8 << 20;

pub struct Snapshot {
    pub view: View,
    pub manifest: Manifest,
    /// The originals of git's files whose copies lack their credentials.
    pub redacted: Vec<PathBuf>,
}

pub fn build(
    caller: &Caller,
    repo: &Repo,
    kept: &mut Kept,
    prepared: &Prepared,
    may_overlay: bool,
) -> Result<Snapshot, Error> {
    let run = kept.directory.join(RUN);
    let now = ClockId::CLOCK_REALTIME.now().map_err(|error| Error(error.to_string()))?;
    kept.record.copied = (now.tv_sec(), now.tv_nsec());
    if kept.record.created == (0, 0) {
        kept.record.created = kept.record.copied;
    }
    kept.save()?;
    let kept = &*kept;

    let mut view = View::new(caller, &repo.root, prepared, &run)?;
    let masked = view.masked(prepared);
    let unrestored = unrestored(kept, prepared)?;
    let must_copy = must_copy(repo, kept);
    let mut drafts = Vec::new();
    for (number, layers) in view.0.iter_mut().enumerate() {
        let mut inventory =
            inventory::take(caller, &layers.original, number > 0, &masked, &must_copy);
        for directory in [layers.upper(), layers.work()] {
            fs::create_dir_all(&directory).map_err(at(&directory))?;
        }
        if may_overlay && layers.original.join(COPY).symlink_metadata().is_err() {
            layers.overlaid = std::mem::take(&mut inventory.overlaid);
            drop_replaced_mount_points(kept, layers);
        }
        if !layers.overlaid.is_empty() && !overlay::is_available(layers) {
            layers.overlaid.clear();
        }
        let mut draft = Draft::copy(layers.clone(), inventory, &masked)?;
        draft.restore(kept, &masked, &unrestored)?;
        drafts.push(draft);
    }

    let redacted = repo.secrets.redact(caller, &repo.git, &view)?;
    repo.secrets.exclude_hidden(&view);
    let repositories = std::mem::take(&mut drafts[0].inventory.repositories);
    let mut blobs = HashMap::new();
    let repositories = repositories.into_iter().enumerate().filter_map(|(number, (top, git))| {
        let snapshots = run.join(format!("refs-{number}"));
        drafts[0].prepare_git(&view, top, git, &snapshots, &mut blobs).transpose()
    });
    let repositories = repositories.collect::<Result<Vec<_>, _>>()?;

    let mut protected = view.protected(prepared);
    // A denied path that does not exist has no mask, and no apply may create it.
    prepared.denies.all().for_each(|(_, found)| protected.insert(found.path.clone()));
    redacted.iter().for_each(|path| protected.insert(path.clone()));
    let git_directories = repositories.iter().map(|repository| &repository.common);
    let rewritten: BTreeSet<_> = git_directories.chain(&redacted).collect();
    let ignored = std::mem::take(&mut drafts[0].inventory.ignored);
    let trees = drafts.into_iter().map(|draft| draft.finish(&rewritten));
    let mut trees = trees.collect::<Result<Vec<_>, _>>()?;
    save_bases(&mut trees[0], blobs, &ignored, kept)?;
    let manifest = Manifest { trees, repositories, ignored, protected, unrestored };
    manifest.write(&run)?;
    await_next_tick(&manifest, kept)?;
    Ok(Snapshot { view, manifest, redacted })
}

/// The pending changes that this run may not see. A pinned program must be the host's own.
fn unrestored(kept: &Kept, prepared: &Prepared) -> Result<PathSet, Error> {
    let nodes = prepared.plan.nodes.iter();
    let pinned = nodes.filter(|node| matches!(node.kind, Kind::Bind(host) if host.pinned));
    let pinned: PathSet = pinned.map(|node| node.path.clone()).collect();
    let mut unrestored = PathSet::default();
    for Change { path, new, .. } in &kept.record.pending {
        let original = kept.record.repository.join(path);
        if pinned.covers(&original) {
            return Err(Error(format!(
                "the workspace has changed the pinned {}; apply it and pin that, or run without the pin",
                original.display()
            )));
        }
        let is_directory = new.is_some_and(|new| new.is_dir());
        if !unrestored.covers(path) && prepared.denies.would_deny(&original, is_directory) {
            unrestored.insert(path.clone());
        }
    }
    Ok(unrestored)
}

/// The absolute paths that cannot be overlaid, nor anything above them.
fn must_copy(repo: &Repo, kept: &Kept) -> BTreeSet<PathBuf> {
    let is_directory = |entry: Option<Entry>| entry.is_some_and(|entry| entry.is_dir());
    let pending = kept.record.pending.iter();
    let removed = pending.filter(|change| is_directory(change.old) && !is_directory(change.new));
    let removed = removed.map(|change| kept.record.repository.join(&change.path));
    removed.chain(repo.secrets.rewritten()).collect()
}

/// A path that the workspace has made, removed or put a file above cannot be a mount point.
fn drop_replaced_mount_points(kept: &Kept, layers: &mut Layers) {
    let (mut changed, mut replaced) = (HashSet::new(), PathSet::default());
    for Change { path, new, .. } in &kept.record.pending {
        let original = kept.record.repository.join(path);
        match new.is_some_and(|new| new.is_dir()) {
            true => _ = changed.insert(original),
            false => replaced.insert(original),
        }
    }
    layers.overlaid.retain(|path| {
        let original = layers.original.join(path);
        !changed.contains(&original) && !replaced.covers(&original)
    });
}

/// Notes where each source's contents can be had, should the host change the file during the run.
fn save_bases(
    tree: &mut CopiedTree,
    mut blobs: HashMap<OsString, Option<String>>,
    ignored: &PathSet,
    kept: &Kept,
) -> Result<(), Error> {
    let path = kept.directory.join(RUN).join(BASES);
    let mut bases = BufWriter::new(File::create(&path).map_err(at(&path))?);
    let pending: HashSet<_> = kept.record.pending.iter().map(|one| one.path.as_os_str()).collect();
    let mut offset = 0;
    for (name, file) in &mut tree.files {
        let (blob, source) = (blobs.remove(name), Path::new(name));
        file.is_tracked = blob.is_some();
        if let Some(id) = blob.flatten() {
            file.base = Base::Blob(id);
        } else if let Some((original, _)) = file.original
            && !original.is(libc::S_IFDIR)
            && original.size <= MAX_BASE_BYTES
            && (file.is_tracked || !ignored.covers(source))
            && !source.iter().any(is_git)
            && !pending.contains(&**name)
            && let Ok(bytes) =
                compare::read(&tree.layers.locate(source), original.is(libc::S_IFLNK))
            && bytes.len() as u64 == original.size
        {
            bases.write_all(&bytes).map_err(at(&path))?;
            file.base = Base::Saved(offset);
            offset += original.size;
        }
    }
    bases.flush().map_err(at(&path))
}

/// A file system's clock ticks slowly, and an edit must not get the time of the copying.
fn await_next_tick(manifest: &Manifest, kept: &Kept) -> Result<(), Error> {
    let files = manifest.trees.iter().flat_map(|tree| tree.files.values());
    let last = files.map(|file| file.copy.changed).max();
    let clock = kept.directory.join(RUN).join("clock");
    for _ in 0..2000 {
        let now = fs::write(&clock, "\n").and_then(|()| clock.metadata()).map_err(at(&clock))?;
        if Some((now.ctime(), now.ctime_nsec())) > last {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

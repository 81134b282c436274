//! Builds the copy that a command runs in.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::time::ClockId;

use super::classify::is_git;
use super::copy::{self, Stats};
use super::inventory::{self, Inventory};
use super::layers::{COPY, Layers};
use super::manifest::{BASES, Base, Copied, CopiedTree, Manifest, PathSet};
use super::record::{Change, Class, Entry, Time};
use super::store::{Kept, RUN};
use super::{Error, Repo, View, at, compare, index, overlay, refs, restore, scan};
use crate::host::{Caller, tree};
use crate::plan::Kind;
use crate::resolve::{GitDirectories, Prepared};

/// The largest file whose contents are saved a second time, in case the host changes it too.
const MAX_BASE_BYTES: u64 = 8 << 20;

pub struct Snapshot {
    pub view: View,
    pub manifest: Manifest,
    /// The originals of git's files whose copies lack their credentials.
    pub redacted: Vec<PathBuf>,
}

/// One tree while it is being built.
struct Draft<'a> {
    layers: Layers,
    inventory: Inventory,
    stats: HashMap<OsString, Stats>,
    /// The restored changes, by their paths from the original's top.
    restored: Vec<(&'a Path, Option<Entry>)>,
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
        let mut inventory = inventory::take(caller, &layers.original, number > 0, &masked, &must_copy);
        for directory in [layers.upper(), layers.work(), layers.merged()] {
            fs::create_dir_all(&directory).map_err(at(&directory))?;
        }
        if may_overlay
            && !inventory.overlaid.is_empty()
            && layers.original.join(COPY).symlink_metadata().is_err()
            && overlay::is_available(layers)
        {
            layers.overlaid = std::mem::take(&mut inventory.overlaid);
        }
        let stats = copy::tree(layers, &masked)?;
        let mut draft = Draft { layers: layers.clone(), inventory, stats, restored: Vec::new() };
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
    let ignored = std::mem::take(&mut drafts[0].inventory.ignored);
    let trees = drafts.into_iter().map(|draft| draft.finish(&repositories));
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
    let pinned = nodes.filter(|node| matches!(node.kind, Kind::Host(host) if host.pinned));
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
    let replaces_much = |change: &&Change| {
        let was_directory = change.old.is_some_and(|old| old.is_dir());
        let is_directory = change.new.is_some_and(|new| new.is_dir());
        was_directory && !is_directory || !was_directory && is_large_file_or_absent(change)
    };
    let replaced = kept.record.pending.iter().filter(replaces_much);
    let replaced = replaced.map(|change| kept.record.repository.join(&change.path));
    replaced.chain(repo.secrets.rewritten()).collect()
}

impl<'a> Draft<'a> {
    fn restore(&mut self, kept: &'a Kept, masked: &PathSet, unrestored: &PathSet) -> Result<(), Error> {
        let layers = &self.layers;
        let is_work_tree = layers.original == kept.record.repository;
        let within = |path: &'a Path| match is_work_tree {
            true => path.is_relative().then_some(path),
            false => path.strip_prefix(&layers.original).ok(),
        };
        let pending = kept.record.pending.iter().filter(|change| !unrestored.covers(&change.path));
        self.restored = pending.filter_map(|change| Some((within(&change.path)?, change.new))).collect();
        if is_work_tree && kept.record.pending.iter().any(|change| change.class == Class::Ignored) {
            self.touch_newer_sources(kept.record.created)?;
        }
        let layers = &self.layers;
        restore::restore(kept, layers, &self.restored)?;

        // The overlay must not have a denied file's contents, even beneath its mask.
        let beneath = masked.iter().filter_map(|path| path.strip_prefix(&layers.original).ok());
        let mut covered: Vec<_> = beneath.filter(|path| layers.is_overlaid(path)).map(|path| {
            (path, layers.original.join(path).symlink_metadata().is_ok_and(|found| found.is_dir()))
        }).collect();
        for change in kept.record.pending.iter().filter(|change| unrestored.covers(&change.path)) {
            let is_topmost = !change.path.parent().is_some_and(|parent| unrestored.covers(parent));
            let is_masked = masked.covers(&kept.record.repository.join(&change.path));
            if let (Some(path), Some(new)) = (within(&change.path), change.new) && is_topmost && !is_masked {
                covered.push((path, new.is_dir()));
            }
        }
        for (path, is_directory) in covered {
            self.stats.insert(path.into(), restore::cover(layers, path, is_directory)?);
        }
        Ok(())
    }

    /// The workspace's build output was made before the host changed these, whatever the times say.
    fn touch_newer_sources(&mut self, since: Time) -> Result<(), Error> {
        for (path, Stats { original, copy }) in &mut self.stats {
            let path = Path::new(path);
            let is_newer = original.is_some_and(|stat| {
                stat.st_mode & libc::S_IFMT == libc::S_IFREG && (stat.st_ctime, stat.st_ctime_nsec) > since
            });
            if is_newer && !self.inventory.ignored.covers(path) && !path.iter().any(is_git) {
                let place = self.layers.locate(path);
                let touch = || {
                    let file = compare::open(&place)?;
                    file.set_modified(std::time::SystemTime::now())?;
                    Ok(nix::sys::stat::fstat(file)?)
                };
                *copy = touch().map_err(at(&place))?;
            }
        }
        Ok(())
    }

    /// Makes a repository's index describe the copies, and saves its refs. `blobs` gets each tracked
    /// path, with its object if the file is unmodified. `None` if the git directory was not copied.
    fn prepare_git(
        &self,
        view: &View,
        work_tree: PathBuf,
        GitDirectories { own, common, is_sha256, .. }: GitDirectories,
        snapshots: &Path,
        blobs: &mut HashMap<OsString, Option<String>>,
    ) -> Result<Option<refs::Repository>, Error> {
        let Some((own_copy, common_copy)) = view.copy_of(&own).zip(view.copy_of(&common)) else {
            return Ok(None);
        };
        if tree::open(&own_copy, OFlag::O_DIRECTORY).is_err() {
            return Ok(None);
        }
        let restored: HashSet<_> = self.restored.iter().map(|(path, _)| *path).collect();
        index::refresh(&own_copy, is_sha256, |name, entry| {
            let path = work_tree.join(name);
            let stats = self.stats.get(path.as_os_str()).filter(|_| !restored.contains(&*path));
            let unmodified = stats.filter(|stats| stats.original.is_some_and(|stat| entry.describes(&stat)));
            let blob = (unmodified.is_some() && !entry.is_racy).then(|| hex::encode(entry.id));
            let stat = unmodified.map(|stats| stats.copy).or_else(|| {
                // An index that an earlier run wrote describes that run's copies.
                let stat = (!restored.is_empty()).then(|| copy::stat_path(&self.layers.locate(&path)));
                stat?.ok().filter(|stat| entry.has_size_and_time(stat))
            });
            blobs.insert(path.into(), blob);
            stat
        })
        .map_err(at(&own.join("index")))?;
        Ok(Some(refs::Repository { work_tree, own, common, is_sha256, own_before, common_before }))
    }
}

//! One tree of a run's copy, from when it is copied until it is ready for the command.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::classify::{is_git, is_in_reftable};
use super::copy::{self, Stats};
use super::inventory::Inventory;
use super::layers::Layers;
use super::manifest::{Base, Copied, CopiedTree, PathSet};
use super::record::{Class, Entry, Time};
use super::store::Kept;
use super::{Error, View, at, compare, index, refs, restore, scan};
use crate::host::tree;
use crate::planner::GitDirectories;

pub struct Draft<'a> {
    layers: Layers,
    pub inventory: Inventory,
    stats: HashMap<OsString, Stats>,
    /// The restored changes, by their paths from the original's top.
    restored: Vec<(&'a Path, Option<Entry>)>,
}

impl<'a> Draft<'a> {
    pub fn copy(layers: Layers, inventory: Inventory, masked: &PathSet) -> Result<Self, Error> {
        let stats = copy::tree(&layers, masked)?;
        Ok(Self { layers, inventory, stats, restored: Vec::new() })
    }

    /// Puts the workspace's pending changes on top, and a placeholder on what is denied.
    pub fn restore(
        &mut self,
        kept: &'a Kept,
        masked: &PathSet,
        unrestored: &PathSet,
    ) -> Result<(), Error> {
        let is_work_tree = self.layers.original == kept.record.repository;
        if is_work_tree && kept.record.pending.iter().any(|change| change.class == Class::Ignored) {
            self.touch_newer_sources(kept.record.created)?;
        }
        let layers = &self.layers;
        let within = |path: &'a Path| match is_work_tree {
            true => path.is_relative().then_some(path),
            false => path.strip_prefix(&layers.original).ok(),
        };
        let pending = kept.record.pending.iter().filter(|change| !unrestored.covers(&change.path));
        self.restored =
            pending.filter_map(|change| Some((within(&change.path)?, change.new))).collect();
        restore::restore(kept, layers, &self.restored)?;

        // The overlay must not have a denied file's contents, even beneath its mask.
        let beneath = masked.iter().filter_map(|path| path.strip_prefix(&layers.original).ok());
        let mut covered: Vec<_> = beneath
            .filter(|path| layers.is_overlaid(path))
            .map(|path| {
                (
                    path,
                    layers.original.join(path).symlink_metadata().is_ok_and(|found| found.is_dir()),
                )
            })
            .collect();
        for change in kept.record.pending.iter().filter(|change| unrestored.covers(&change.path)) {
            let is_topmost = !change.path.parent().is_some_and(|parent| unrestored.covers(parent));
            let is_masked = masked.covers(&kept.record.repository.join(&change.path));
            if let (Some(path), Some(new)) = (within(&change.path), change.new)
                && is_topmost
                && !is_masked
            {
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
                stat.st_mode & libc::S_IFMT == libc::S_IFREG
                    && (stat.st_ctime, stat.st_ctime_nsec) > since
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
    pub fn prepare_git(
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
            let unmodified =
                stats.filter(|stats| stats.original.is_some_and(|stat| entry.describes(&stat)));
            let blob = (unmodified.is_some() && !entry.is_racy).then(|| hex::encode(entry.id));
            let stat = unmodified.map(|stats| stats.copy).or_else(|| {
                // An index that an earlier run wrote describes that run's copies.
                let stat =
                    (!restored.is_empty()).then(|| copy::stat_path(&self.layers.locate(&path)));
                stat?.ok().filter(|stat| entry.has_size_and_time(stat))
            });
            blobs.insert(path.into(), blob);
            stat
        })
        .map_err(at(&own.join("index")))?;
        let common_before = snapshots.join("common");
        let own_before = if own == common { common_before.clone() } else { snapshots.join("own") };
        // These are the originals' refs, so that those of earlier runs count as the workspace's.
        let [own_source, common_source] =
            if restored.is_empty() { [&own_copy, &common_copy] } else { [&own, &common] };
        refs::snapshot(common_source, &common_before).map_err(at(&common))?;
        if own != common {
            refs::snapshot(own_source, &own_before).map_err(at(&own))?;
        }
        Ok(Some(refs::Repository { work_tree, own, common, is_sha256, own_before, common_before }))
    }

    /// `rewritten` are the originals of the files and git directories that were edited in the copy.
    /// Those edits are ours, and must not count as the command's.
    pub fn finish(self, rewritten: &BTreeSet<&PathBuf>) -> Result<CopiedTree, Error> {
        let Self { layers, stats, restored, .. } = self;
        let directories = stats
            .iter()
            .filter_map(|(path, stats)| Some((Path::new(path), Entry::from(&stats.original?))));
        // The way to each placeholder and restored file was made in the upper layer.
        let placed = stats.keys().map(Path::new).chain(restored.iter().map(|(path, _)| *path));
        let placed = placed.filter(|path| layers.is_overlaid(path));
        let ways: HashSet<_> = placed.flat_map(|path| path.ancestors().skip(1)).collect();
        let ways = ways.into_iter().filter(|path| layers.is_overlaid(path)).filter_map(|path| {
            Some((path, Entry::from(&copy::stat_path(&layers.original.join(path)).ok()?)))
        });
        let directories = directories.chain(ways).filter(|(_, entry)| entry.mode & 0o700 != 0o700);
        let versions =
            directories.chain(restored.iter().filter_map(|(path, entry)| Some((*path, (*entry)?))));
        let modes: BTreeMap<_, _> = versions
            .filter(|(_, entry)| entry.is_dir())
            .map(|(path, entry)| (path.to_owned(), entry.mode))
            .collect();
        let unknown =
            |original, copy| Copied { original, copy, is_tracked: false, base: Base::Nowhere };
        let copied = |Stats { original, copy }: Stats| {
            let original = original.map(|stat| (stat.into(), (stat.st_mtime, stat.st_mtime_nsec)));
            unknown(original, copy.into())
        };
        let mut files: HashMap<_, _> =
            stats.into_iter().map(|(path, stats)| (path, copied(stats))).collect();
        let restored: HashSet<_> = restored.into_iter().map(|(path, _)| path).collect();
        let list = |directory: &Path| match tree::list(directory) {
            Ok(_) if directory.ends_with("objects") => Err(Errno::ENOENT),
            Err(Errno::EACCES) => Err(Errno::ENOENT),
            listed => listed,
        };
        for start in rewritten.iter().filter_map(|path| path.strip_prefix(&layers.original).ok()) {
            for (path, mark, _) in scan::walk(&layers.copy(), start, list)? {
                if !restored.contains(&*path) {
                    files.entry(path.into()).or_insert_with(|| unknown(None, mark)).copy = mark;
                }
            }
        }
        // Git removes tables when it has taken credentials out of them.
        files.retain(|path, _| {
            let path = Path::new(path);
            !is_in_reftable(path) || restored.contains(path) || layers.locate(path).exists()
        });
        // Last, and the deepest first, since these modes keep us out.
        for (path, mode) in modes.into_iter().rev().filter(|(_, mode)| mode & 0o700 != 0o700) {
            let place = layers.locate(&path);
            let Ok(directory) = tree::open(&place, OFlag::O_DIRECTORY) else { continue };
            let stat = copy::set_mode(directory, mode).map_err(|error| at(&place)(error.into()))?;
            if let Some(file) =
                files.get_mut(path.as_os_str()).filter(|_| !restored.contains(&*path))
                && !layers.is_overlaid(&path)
            {
                file.copy = stat.into();
            }
        }
        Ok(CopiedTree { layers, files })
    }
}

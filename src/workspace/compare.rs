//! Finds the paths at which a run's copy differs from what was copied.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, readlinkat};

use super::classify::is_in_reftable;
use super::manifest::{BASES, Base, CopiedTree};
use super::record::{Entry, Time};
use super::scan::{self, Scan};
use super::{Error, at, blob, contents, copy};
use crate::host::tree::{self, Mark};

/// The `modified` of an old version that the host has changed during the run. No file matches it.
const SUPERSEDED: Time = (0, 0);

pub struct Difference<'a> {
    /// From the original's top.
    pub path: PathBuf,
    pub old: Option<Entry>,
    /// With where it lies.
    pub new: Option<(Entry, PathBuf)>,
    pub base: &'a Base,
}

/// `copied` is when the copy was made, and `run` is the run's directory.
pub fn differences<'a>(
    tree: &'a CopiedTree,
    copied: Time,
    run: &Path,
) -> Result<Vec<Difference<'a>>, Error> {
    let CopiedTree { layers, files } = tree;
    let Scan { found, covered } = scan::scan(tree)?;
    // A placeholder moves with its directory.
    let placeholders = files.values().filter(|was| was.original.is_none());
    let placeholders: HashSet<_> =
        placeholders.map(|was| (was.copy.inode, was.copy.mode, was.copy.size)).collect();
    let is_placeholder = |mark: Mark| placeholders.contains(&(mark.inode, mark.mode, mark.size));

    let mut paths: HashSet<&Path> = HashSet::new();
    for (path, now) in &found {
        let is_same = files.get(path).is_some_and(|was| match now.mark.is(libc::S_IFDIR) {
            true => was.copy.mode == now.mark.mode && was.original.is_some(),
            false => was.copy == now.mark,
        });
        paths.extend((!is_same && !is_placeholder(now.mark)).then_some(Path::new(path)));
    }
    let gone =
        files.iter().filter(|(path, was)| was.original.is_some() && !found.contains_key(*path));
    paths.extend(gone.map(|(path, _)| Path::new(path)));

    // An overlaid path has no manifest: what it started from is what the host has.
    let mut lower = HashMap::new();
    // What we cannot list is not taken for removed, so an apply leaves it.
    let list = |directory: &Path| match tree::list(directory) {
        Err(Errno::EACCES) => Err(Errno::ENOENT),
        listed => listed,
    };
    for top in covered.iter().filter(|top| !is_placeholder_at(tree, top)) {
        for (path, mark, modified) in scan::walk(&layers.original, top, list)? {
            lower.insert(path, (mark, modified));
        }
    }
    lower.retain(|path, (mark, _)| scan::has_contents(*mark) && !is_placeholder_at(tree, path));
    paths.extend(lower.keys().map(|path| &**path));

    // The host may compact its tables before the next run, so a workspace keeps all of its own.
    let stacks: HashSet<_> =
        paths.iter().filter(|path| is_in_reftable(path)).map(|path| path.parent()).collect();
    let is_table =
        |path: &Path| stacks.contains(&path.parent()) && path.extension() == Some("ref".as_ref());
    paths.extend(found.keys().map(Path::new).filter(|path| !stacks.is_empty() && is_table(path)));

    let paths = Vec::from_iter(paths);
    let all = tree::map_in_parallel(&paths, |_, &path| {
        let (was, now) = (files.get(path.as_os_str()), found.get(path.as_os_str()));
        let original = layers.original.join(path);
        let on_host = copy::stat_path(&original).ok();
        let on_host = on_host.map(|stat| (Mark::from(stat), (stat.st_mtime, stat.st_mtime_nsec)));
        let (old, is_on_host) = match layers.is_overlaid(path) {
            true => (on_host, on_host.is_some_and(|(mark, _)| mark.changed <= copied)),
            false => was.and_then(|was| was.original).map_or((None, false), |old| {
                (Some(old), on_host.is_some_and(|(mark, _)| mark == old.0))
            }),
        };
        let mut difference = Difference {
            path: path.into(),
            old: old.map(|(mark, modified)| scan::entry(mark, modified)),
            new: now.map(|now| (scan::entry(now.mark, now.modified), now.location(layers, path))),
            base: was.map_or(&Base::Nowhere, |was| &was.base),
        };
        let host = (is_on_host || layers.is_overlaid(path)).then_some(&*original);
        if !is_table(path) && difference.is_void(host, run).map_err(at(&original))? {
            return Ok::<_, Error>(None);
        }
        if let Some(old) = difference.old.as_mut().filter(|old| !is_on_host && !old.is_dir()) {
            old.modified = SUPERSEDED;
        }
        Ok(Some(difference))
    })?;
    Ok(all.into_iter().flatten().collect())
}

/// Whether `path` was denied. An overlaid path has a placeholder too, as its mount point.
fn is_placeholder_at(CopiedTree { layers, files }: &CopiedTree, path: &Path) -> bool {
    let is_denied = |above: &Path| {
        files.get(above.as_os_str()).is_some_and(|was| was.original.is_none())
            && !layers.overlaid.contains(above.as_os_str())
    };
    path.ancestors().any(is_denied)
}

impl Difference<'_> {
    /// Whether both versions are the same but for their times. `host` has the old contents.
    fn is_void(&self, host: Option<&Path>, run: &Path) -> io::Result<bool> {
        let (Some(old), Some((new, location))) = (self.old, &self.new) else {
            return Ok(self.old.is_none() && self.new.is_none());
        };
        if (old.mode, old.size) != (new.mode, new.size) || old.is_dir() {
            return Ok(old.is_dir() && old.mode == new.mode);
        }
        tree::reclaim(location);
        match (host, self.base) {
            (Some(host), _) if old.is_link() => {
                Ok(read(host, true).ok() == Some(read(location, true)?))
            }
            (Some(host), _) => match open(host) {
                Ok(host) => contents::are_equal(&host, &open(location)?, old.size),
                Err(_) => Ok(false),
            },
            (None, Base::Saved(offset)) => {
                Ok(read_base(run, *offset, old.size)? == read(location, old.is_link())?)
            }
            (None, Base::Blob(id)) => Ok(*id == blob_id(location, new, id.len())?),
            (None, Base::Nowhere) => Ok(false),
        }
    }

    pub fn is_superseded(&self) -> bool {
        self.old.is_some_and(|old| !old.is_dir() && old.modified == SUPERSEDED)
    }
}

/// Whether both are files, or both links, as `entry` says, and can be read and hold the same.
pub fn have_same_contents(one: &Path, other: &Path, entry: &Entry) -> bool {
    let are_equal = || match entry.is_link() {
        true => Ok(one.read_link()? == other.read_link()?),
        false => contents::are_equal(&open(one)?, &open(other)?, entry.size),
    };
    are_equal().unwrap_or(false)
}

pub fn open(path: &Path) -> io::Result<File> {
    Ok(tree::open(path, OFlag::O_NONBLOCK)?.into())
}

/// The contents of a small file, or a link's target.
pub fn read(path: &Path, is_link: bool) -> io::Result<Vec<u8>> {
    if is_link {
        return Ok(readlinkat(tree::open(path, OFlag::O_PATH | OFlag::O_NOFOLLOW)?, "")?.into_vec());
    }
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn read_base(run: &Path, offset: u64, size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size as usize];
    File::open(run.join(BASES))?.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

/// The id that git gives to these contents, by the hash whose ids have `digits` digits.
fn blob_id(path: &Path, entry: &Entry, digits: usize) -> io::Result<String> {
    match entry.is_link() {
        true => blob::id(&*read(path, true)?, entry.size, digits == 64),
        false => blob::id(open(path)?, entry.size, digits == 64),
    }
}

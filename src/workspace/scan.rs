//! Reads what a copy holds once the command is dead, and what the original had in its place.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::layers::Layers;
use super::manifest::CopiedTree;
use super::record::{Entry, Time};
use super::restore::OPAQUE;
use super::{Error, copy};
use crate::host::tree::{self, Mark};
use crate::text::quoted;

/// A file, link or directory of the workspace's own.
pub struct Found {
    pub mark: Mark,
    pub modified: Time,
    /// It lies in the overlay's upper layer under its own path, and not in the copy.
    pub is_in_upper: bool,
}

#[derive(Default)]
pub struct Scan {
    /// By the path from the original's top.
    pub found: HashMap<OsString, Found>,
    /// The overlaid paths at and beneath which the original's files no longer show.
    pub covered: Vec<PathBuf>,
}

impl Found {
    pub fn location(&self, layers: &Layers, path: &Path) -> PathBuf {
        if self.is_in_upper { layers.upper().join(path) } else { layers.copy().join(path) }
    }
}

pub fn entry(mark: Mark, modified: Time) -> Entry {
    let size = if mark.is(libc::S_IFDIR) { 0 } else { mark.size };
    Entry { mode: mark.mode, size, modified, file: None }
}

pub fn scan(CopiedTree { layers, files }: &CopiedTree) -> Result<Scan, Error> {
    let mut scan = Scan::default();
    for (path, mark, modified) in walk(&layers.copy(), Path::new(""), tree::list_own)? {
        scan.add(path, Found { mark, modified, is_in_upper: false });
    }
    let upper = layers.upper();
    for top in layers.overlaid.iter().map(Path::new) {
        let written = walk(&upper, top, tree::list_own)?;
        if !written.first().is_some_and(|(_, mark, _)| mark.is(libc::S_IFCHR)) {
            // The mount was still there. What was written to it belongs where its mount point is.
            let inode = files.get(top.as_os_str()).map(|was| was.copy.inode);
            let point = scan.found.remove(top.as_os_str());
            point.filter(|point| Some(point.mark.inode) == inode).ok_or_else(|| {
                Error(format!("{} was moved by a path that cannot be followed", quoted(top)))
            })?;
        }
        for (path, mark, modified) in written {
            if !mark.is(libc::S_IFDIR) || is_opaque(&upper.join(&path)) {
                scan.covered.push(path.clone());
            }
            scan.add(path, Found { mark, modified, is_in_upper: true });
        }
    }
    Ok(scan)
}

impl Scan {
    /// Whiteouts, FIFOs and sockets have no contents to keep.
    fn add(&mut self, path: PathBuf, found: Found) {
        if has_contents(found.mark) {
            self.found.insert(path.into(), found);
        }
    }
}

pub fn has_contents(mark: Mark) -> bool {
    [libc::S_IFREG, libc::S_IFLNK, libc::S_IFDIR].iter().any(|&kind| mark.is(kind))
}

type Listing = nix::Result<(std::os::fd::OwnedFd, Vec<(OsString, u32)>)>;

/// `start`, if it exists beneath `top`, and then all that is beneath it, by paths from `top`.
pub fn walk(
    top: &Path,
    start: &Path,
    list: impl Fn(&Path) -> Listing + Sync,
) -> Result<Vec<(PathBuf, Mark, Time)>, Error> {
    let item = |path, stat: nix::sys::stat::FileStat| {
        (path, Mark::from(stat), (stat.st_mtime, stat.st_mtime_nsec))
    };
    let root: PathBuf = top.iter().chain(start).collect();
    let mut all = match copy::stat_path(&root) {
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => return Ok(Vec::new()),
        stat => vec![item(start.to_owned(), stat.map_err(|error| (root.clone(), error.into()))?)],
    };
    if !all[0].1.is(libc::S_IFDIR) {
        return Ok(all);
    }
    all.extend(tree::each_directory(&root, |directory, found| {
        let failed = |error: Errno| (directory.into(), error.into());
        let (handle, entries) = match list(&root.join(directory)) {
            Err(Errno::ENOENT) => return Ok(Vec::new()),
            listed => listed.map_err(failed)?,
        };
        let mut below = Vec::new();
        for (name, kind) in entries {
            let path = directory.join(&name);
            match copy::stat(&handle, &name) {
                Err(Errno::ENOENT) => continue,
                stat => found.push(item(start.join(&path), stat.map_err(failed)?)),
            }
            below.extend((kind == libc::S_IFDIR).then_some(path));
        }
        Ok(below)
    })?);
    Ok(all)
}

fn is_opaque(directory: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(directory, OPAQUE, &mut value) == Ok(1) && value == *b"y"
}

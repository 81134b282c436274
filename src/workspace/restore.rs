//! Puts a kept workspace's pending changes on top of a new copy of the repository.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, SFlag, mkdirat, mknodat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::layers::Layers;
use super::record::Entry;
use super::store::{FILES, Kept};
use super::{Error, at, copy};
use crate::host::tree;

/// `versions` are sorted paths from the original's top, each with what is to be there. Directories
/// keep their owner's permissions. No directory beneath an overlaid path may be among the removed.
pub fn restore(
    kept: &Kept,
    layers: &Layers,
    versions: &[(&Path, Option<Entry>)],
) -> Result<(), Error> {
    if versions.is_empty() {
        return Ok(());
    }
    let failed = |path: &Path| at(&layers.original.join(path));
    for (path, _) in versions.iter().rev().filter(|(_, entry)| entry.is_none()) {
        remove(layers, path).map_err(failed(path))?;
    }
    let mut files = Vec::new();
    let mut last_parent = None;
    for &(path, entry) in versions {
        match entry {
            Some(entry) if entry.is_dir() => {
                let directory = open_directory(layers, path).map_err(failed(path))?;
                copy::set_mode(directory, entry.mode | 0o700)
                    .map_err(|error| failed(path)(error.into()))?;
            }
            Some(entry) => {
                if last_parent != path.parent() {
                    open_parent(layers, path).map_err(failed(path))?;
                    last_parent = path.parent();
                }
                files.push((path, entry));
            }
            None => {}
        }
    }
    let store = kept.directory.join(FILES);
    let store = tree::open(&store, OFlag::O_PATH).map_err(|error| at(&store)(error.into()))?;
    let write = |path: &Path, entry: Entry| {
        let (parent, name) = open_parent(layers, path)?;
        clear(layers, &parent, path)?;
        let stored = OsString::from(entry.file.ok_or(Errno::ENOENT)?.to_string());
        let (kind, how) = (entry.mode & libc::S_IFMT, Some((entry.mode, entry.modified)));
        copy::entry((&store, &stored), (&parent, name), kind, how).map(drop)
    };
    tree::map_in_parallel(&files, |_, &(path, entry)| write(path, entry).map_err(failed(path)))?;
    Ok(())
}

/// Puts a placeholder at `path`, in place of whatever the copy or the overlay shows there.
pub fn cover(layers: &Layers, path: &Path, is_directory: bool) -> Result<copy::Stats, Error> {
    let cover = || {
        let (parent, name) = open_parent(layers, path)?;
        clear(layers, &parent, path)?;
        let made = copy::placeholder(&parent, name, is_directory)?;
        if is_directory && layers.is_overlaid(path) {
            // Only a directory that can be written takes an attribute.
            let place = layers.locate(path);
            rustix::fs::chmod(&place, rustix::fs::Mode::RWXU)?;
            rustix::fs::lsetxattr(&place, OPAQUE, b"y", rustix::fs::XattrFlags::empty())?;
            rustix::fs::chmod(&place, rustix::fs::Mode::empty())?;
        }
        Ok(made)
    };
    cover().map_err(at(&layers.original.join(path)))
}

/// On a directory of the upper layer, it hides what the lower layer has there.
pub const OPAQUE: &str = "user.overlay.opaque";

/// A directory to which the host has added something since stays.
fn remove(layers: &Layers, path: &Path) -> io::Result<()> {
    if layers.is_overlaid(path) {
        if copy::stat_path(&layers.original.join(path)).is_ok() {
            // A whiteout is the character device 0:0.
            let (parent, name) = open_parent(layers, path)?;
            mknodat(parent, name, SFlag::S_IFCHR, Mode::empty(), 0)?;
        }
        return Ok(());
    }
    let (place, name) = (layers.locate(path), path.file_name().ok_or(Errno::EINVAL)?);
    let removed =
        tree::open(place.parent().unwrap_or(&place), OFlag::O_PATH).and_then(
            |parent| match unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir) {
                Err(Errno::EISDIR) => unlinkat(&parent, name, UnlinkatFlags::RemoveDir),
                removed => removed,
            },
        );
    match removed {
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::ENOTEMPTY) => Ok(()),
        removed => Ok(removed?),
    }
}

fn clear(layers: &Layers, parent: &OwnedFd, path: &Path) -> io::Result<()> {
    match unlinkat(parent, path.file_name().ok_or(Errno::EINVAL)?, UnlinkatFlags::NoRemoveDir) {
        Err(Errno::EISDIR) => tree::remove(&layers.locate(path)),
        Err(Errno::ENOENT) => {}
        removed => removed?,
    }
    Ok(())
}

fn open_parent<'a>(layers: &Layers, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
    let top = if layers.is_overlaid(path) { layers.upper() } else { layers.copy() };
    Ok((make_directories(layers, &top, parent)?, name))
}

fn open_directory(layers: &Layers, path: &Path) -> io::Result<OwnedFd> {
    let top = if layers.is_overlaid(path) { layers.upper() } else { layers.copy() };
    make_directories(layers, &top, path)
}

/// Opens `path` beneath `top`. Each step that is no directory becomes one, with the host's mode.
fn make_directories(layers: &Layers, top: &Path, path: &Path) -> io::Result<OwnedFd> {
    let open = || tree::open(&top.join(path), OFlag::O_DIRECTORY);
    match (open(), path.parent().zip(path.file_name())) {
        (Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP), Some((parent, name))) => {
            let parent = make_directories(layers, top, parent)?;
            let _ = unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir);
            mkdirat(&parent, name, Mode::from_bits_truncate(0o777))?;
            let directory = open()?;
            let original = copy::stat_path(&layers.original.join(path)).ok();
            if let Some(original) = original.map(|stat| Entry::from(&stat)).filter(Entry::is_dir) {
                copy::set_mode(&directory, original.mode | 0o700)?;
            }
            Ok(directory)
        }
        (opened, _) => Ok(opened?),
    }
}

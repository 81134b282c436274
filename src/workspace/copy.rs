//! Copies a tree with its modes and times, through no link.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, readlinkat};
use nix::sys::stat::{
    FileStat, Mode, UtimensatFlags, fchmod, fstat, fstatat, futimens, mkdirat, utimensat,
};
use nix::sys::time::TimeSpec;
use nix::unistd::{ftruncate, symlinkat};

use super::layers::Layers;
use super::manifest::PathSet;
use super::record::Time;
use super::{Error, at, contents};
use crate::host::tree;

/// The status of a file and of its copy.
pub struct Stats {
    /// `None` for a mount point or a placeholder.
    pub original: Option<FileStat>,
    pub copy: FileStat,
}

/// Returns each path from the top. `masked` are absolute paths, which get a placeholder. A directory
/// keeps its owner's permissions until [`set_mode`].
pub fn tree(layers: &Layers, masked: &PathSet) -> Result<HashMap<OsString, Stats>, Error> {
    let (from, to) = (&layers.original, layers.copy());
    fs::create_dir(&to).map_err(at(&to))?;
    let copied = tree::each_directory(from, |directory, copied| {
        let failed = |error: Errno| (directory.into(), error.into());
        let target = tree::open(&to.join(directory), OFlag::O_DIRECTORY).map_err(failed)?;
        let (source, entries) = match tree::list(&from.join(directory)) {
            Err(Errno::EACCES | Errno::ENOENT) if directory.parent().is_some() => {
                let copy = set_mode(&target, 0).map_err(failed)?;
                copied.push((directory.into(), Stats { original: None, copy }));
                return Ok(Vec::new());
            }
            listed => listed.map_err(failed)?,
        };
        let mut below = Vec::new();
        for (name, kind) in entries {
            let (path, is_directory) = (directory.join(&name), kind == libc::S_IFDIR);
            let is_covered =
                layers.overlaid.contains(path.as_os_str()) || masked.covers(&from.join(&path));
            let made = match kind {
                _ if is_covered => placeholder(&target, &name, is_directory),
                libc::S_IFDIR => {
                    mkdirat(&target, &*name, Mode::S_IRWXU).map_err(failed)?;
                    below.push(path);
                    continue;
                }
                libc::S_IFREG | libc::S_IFLNK => {
                    match entry((&source, &name), (&target, &name), kind, None) {
                        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                            placeholder(&target, &name, false)
                        }
                        made => made,
                    }
                }
                _ => continue,
            };
            match made {
                Ok(made) => copied.push((path.into(), made)),
                // The host has just removed it.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err((path, error)),
            }
        }
        let original = fstat(&source).map_err(failed)?;
        set_time(&target, (original.st_mtime, original.st_mtime_nsec)).map_err(failed)?;
        let copy = set_mode(&target, original.st_mode | 0o700).map_err(failed)?;
        copied.push((directory.into(), Stats { original: Some(original), copy }));
        Ok(below)
    });
    Ok(copied?.into_iter().collect())
}

/// Copies one file or link to a new name, with its mode and time unless others are given.
pub fn entry(
    (source, name): (&OwnedFd, &OsStr),
    (target, new_name): (&OwnedFd, &OsStr),
    kind: u32,
    mode_and_time: Option<(u32, Time)>,
) -> io::Result<Stats> {
    let chosen = |stat: &FileStat| {
        mode_and_time.unwrap_or((stat.st_mode, (stat.st_mtime, stat.st_mtime_nsec)))
    };
    if kind == libc::S_IFLNK {
        let original = stat(source, name)?;
        symlinkat(&*readlinkat(source, name)?, target, new_name)?;
        let (_, (seconds, nanoseconds)) = chosen(&original);
        let (time, flag) = (TimeSpec::new(seconds, nanoseconds), UtimensatFlags::NoFollowSymlink);
        utimensat(target, new_name, &TimeSpec::UTIME_OMIT, &time, flag)?;
        return Ok(Stats { original: Some(original), copy: stat(target, new_name)? });
    }
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let from = File::from(openat(source, name, flags, Mode::empty())?);
    let original = fstat(&from)?;
    let (mode, time) = chosen(&original);
    let to = File::from(create(target, new_name, mode & 0o777)?);
    contents::copy(&from, &original, &to)?;
    set_time(&to, time)?;
    let mut copy = fstat(&to)?;
    if copy.st_mode & 0o7777 != mode & 0o7777 {
        copy = set_mode(&to, mode)?;
    }
    Ok(Stats { original: Some(original), copy })
}

/// Makes something that cannot be opened. A file's size is not 0, because archivers store an empty
/// file without opening it.
pub fn placeholder(target: &OwnedFd, name: &OsStr, is_directory: bool) -> io::Result<Stats> {
    match is_directory {
        true => mkdirat(target, name, Mode::empty())?,
        false => ftruncate(create(target, name, 0)?, 1)?,
    }
    Ok(Stats { original: None, copy: stat(target, name)? })
}

pub fn stat(directory: &OwnedFd, name: &OsStr) -> nix::Result<FileStat> {
    fstatat(directory, name, AtFlags::AT_SYMLINK_NOFOLLOW)
}

/// The status of `path` itself, which is reached through no link.
pub fn stat_path(path: &Path) -> nix::Result<FileStat> {
    fstat(tree::open(path, OFlag::O_PATH | OFlag::O_NOFOLLOW)?)
}

pub fn set_mode(file: impl AsFd, mode: u32) -> nix::Result<FileStat> {
    fchmod(&file, Mode::from_bits_truncate(mode & 0o7777))?;
    fstat(file)
}

pub fn set_time(file: impl AsFd, (seconds, nanoseconds): Time) -> nix::Result<()> {
    futimens(file, &TimeSpec::UTIME_OMIT, &TimeSpec::new(seconds, nanoseconds))
}

fn create(directory: &OwnedFd, name: &OsStr, mode: u32) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    openat(directory, name, flags, Mode::from_bits_truncate(mode))
}

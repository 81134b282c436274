//! Copies a tree. The kernel shares the blocks where the file system can.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, copy_file_range, openat, readlinkat};
use nix::sys::stat::{Mode, fchmod, fstat, futimens, mkdirat};
use nix::sys::time::TimeSpec;
use nix::unistd::symlinkat;

use super::Error;
use crate::host::tree::{self, Mark};

/// A file or link, as it was when it was copied.
pub struct Copied {
    /// `None` for an empty stand-in for what is denied or cannot be read.
    pub original: Option<Mark>,
    pub copy: Mark,
}

/// By the path from the top.
pub type Manifest = HashMap<PathBuf, Copied>;

pub fn tree(from: &Path, to: &Path, denied: &HashSet<PathBuf>) -> Result<Manifest, Error> {
    std::fs::create_dir(to).map_err(super::at(to))?;
    let copied = tree::each_directory(from, |directory, copied| {
        let failed = |error: Errno| (directory.into(), error.into());
        let (source, entries) = match tree::list(&from.join(directory)) {
            Err(Errno::EACCES | Errno::ENOENT) if directory.parent().is_some() => {
                return Ok(Vec::new());
            }
            listed => listed.map_err(failed)?,
        };
        let target = tree::open(&to.join(directory), OFlag::O_PATH).map_err(failed)?;
        let mut below = Vec::new();
        for (name, kind) in entries {
            let path = directory.join(&name);
            let is_denied = !denied.is_empty() && denied.contains(&from.join(&path));
            let made = match kind {
                libc::S_IFDIR => {
                    below.extend((!is_denied).then(|| path.clone()));
                    mkdirat(&target, &*name, Mode::from_bits_truncate(0o777))
                        .and(Ok(None))
                        .map_err(Into::into)
                }
                _ if is_denied => stand_in(&target, &name).map(Some),
                libc::S_IFREG => file(&source, &target, &name).map(Some),
                libc::S_IFLNK => link(&source, &target, &name).map(Some).map_err(Into::into),
                _ => Ok(None),
            };
            match made {
                Ok(made) => copied.extend(made.map(|made| (path, made))),
                // The host has just removed it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err((path, error)),
            }
        }
        Ok(below)
    });
    Ok(copied?.into_iter().collect())
}

fn create(directory: &OwnedFd, name: &OsStr, mode: Mode) -> nix::Result<OwnedFd> {
    openat(
        directory,
        name,
        OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC,
        mode,
    )
}

fn stand_in(target: &OwnedFd, name: &OsStr) -> io::Result<Copied> {
    Ok(Copied { original: None, copy: fstat(create(target, name, Mode::empty())?)?.into() })
}

/// With its time, so that a build goes on where the host's stopped.
fn file(source: &OwnedFd, target: &OwnedFd, name: &OsStr) -> io::Result<Copied> {
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let from = match openat(source, name, flags, Mode::empty()) {
        Err(Errno::EACCES) => return stand_in(target, name),
        opened => opened?,
    };
    let original = fstat(&from)?;
    let (mode, size) =
        (Mode::from_bits_truncate(original.st_mode & 0o777), original.st_size as usize);
    let to = create(target, name, mode)?;
    // One call does it, but for a file that is huge or on another file system.
    let whole = size == 0 || copy_file_range(&from, None, &to, None, size) == Ok(size);
    let (mut from, mut to) = (std::fs::File::from(from), std::fs::File::from(to));
    if !whole {
        io::copy(&mut from, &mut to)?;
    }
    futimens(
        &to,
        &TimeSpec::UTIME_OMIT,
        &TimeSpec::new(original.st_mtime, original.st_mtime_nsec),
    )?;
    let mut copy = fstat(&to)?;
    if copy.st_mode & 0o777 != mode.bits() {
        copy = fchmod(&to, mode).and_then(|()| fstat(&to))?;
    }
    Ok(Copied { original: Some(original.into()), copy: copy.into() })
}

fn link(source: &OwnedFd, target: &OwnedFd, name: &OsStr) -> nix::Result<Copied> {
    let original = Some(Mark::of(source, name)?);
    symlinkat(&*readlinkat(source, name)?, target, name)?;
    Ok(Copied { original, copy: Mark::of(target, name)? })
}

//! Makes a directory of the lower layer renamable, by rebuilding it in the upper layer.
//!
//! 1. `STAGING` gets the same tree, with a hard link to each file. Linking copies the file up.
//! 2. A journal names the directory.
//! 3. The directory is emptied, `STAGING` is renamed over it, and the journal is removed.
//!
//! If the supervisor is killed before step 2, the directory is unchanged. After it, `recover`
//! completes step 3.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, renameat};
use nix::sys::stat::{FileStat, Mode, UtimensatFlags, fstat, fstatat, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};
use rustix::fs::{XattrFlags, getxattr, listxattr, lsetxattr, setxattr};

use super::entry::{Entry, open_directory};
use super::{Overlay, errno, proc_path};
use crate::host::tree;
use crate::workspace::layers::{Layers, STAGING};
use crate::workspace::{Error, at};
use launcher::hooks;
use launcher::sys::Notification;

/// Each level takes two descriptors, of the 1,024 that a process usually has.
const MAX_DEPTH: usize = 200;
/// The kernel's limit on a list of extended attributes, and on the value of one.
const XATTR_SIZE_MAX: usize = 65536;

/// The caller has checked that nothing is mounted at or beneath `entry`, but for its own mount.
pub(super) fn rebuild(overlay: &Overlay, entry: &Entry, call: &Notification) -> nix::Result<()> {
    let directory = open_directory(&entry.directory, entry.name())?;
    let before = fstat(&directory)?;
    mkdirat(&overlay.top, STAGING, Mode::S_IRWXU)?;
    let staging = open_directory(&overlay.top, STAGING.as_ref())?;
    let journal = overlay.layers.rebuilding();
    let replace = || {
        let mut linker = Linker { call, staging: &staging, first_names: HashMap::new() };
        linker.link_tree(&directory, &staging, Path::new(""))?;
        symlink(&entry.path, &journal).map_err(errno)?;
        move_entries(&directory, &staging, 0)?;
        hooks::kill_during_rebuild_if_asked();
        with_access(&[&staging, &entry.directory], || {
            renameat(&overlay.top, STAGING, &entry.directory, entry.name())
        })
    };
    let replaced = replace();
    if replaced.is_err() {
        // If this fails too, the journal stays for `recover`.
        move_entries(&staging, &directory, 0)?;
        unlinkat(&overlay.top, STAGING, UnlinkatFlags::RemoveDir)?;
    }
    let _ = fs::remove_file(&journal);
    replaced?;
    set_times(&staging, &before)
}

/// Completes or discards a rebuild that a kill interrupted. The overlay must be unmounted.
pub fn recover(layers: &Layers) -> Result<(), Error> {
    let (staging, journal) = (layers.upper().join(STAGING), layers.rebuilding());
    if staging.symlink_metadata().is_ok() {
        match journal.read_link() {
            Ok(path) => replace_in_upper_layer(layers, &path).map_err(at(&staging))?,
            Err(_) => tree::remove(&staging),
        }
    }
    match fs::remove_file(&journal) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(at(&journal)(error)),
        _ => Ok(()),
    }
}

fn replace_in_upper_layer(layers: &Layers, path: &Path) -> io::Result<()> {
    let upper = tree::open(&layers.upper(), OFlag::O_PATH)?;
    let (above, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
    // Overlayfs has not copied up the way to a directory in which nothing has changed.
    let Ok(parent) = open_directory(&upper, Path::new(".").join(above).as_ref()) else {
        tree::remove(&layers.upper().join(STAGING));
        return Ok(());
    };
    let staging = open_directory(&upper, STAGING.as_ref())?;
    Ok(with_access(&[&staging, &parent], || {
        make_opaque(&layers.upper().join(STAGING)).map_err(errno)?;
        if open_directory(&parent, name).is_ok() {
            tree::remove(&layers.upper().join(path));
        }
        renameat(&upper, STAGING, &parent, name)
    })?)
}

/// Marks a directory of an upper layer as hiding the lower layer's.
pub(super) fn make_opaque(directory: &Path) -> io::Result<()> {
    Ok(lsetxattr(directory, "user.overlay.opaque", b"y", XattrFlags::empty())?)
}

struct Linker<'a> {
    call: &'a Notification<'a>,
    staging: &'a OwnedFd,
    /// The path in `staging` of each file that has several links. The key has more than the inode
    /// number, which repeats across the subvolumes of btrfs.
    first_names: HashMap<(u64, u64, i64, i64), PathBuf>,
}

impl Linker<'_> {
    /// `to` is at `path` in the staging directory. Gives up when the calling thread is gone.
    fn link_tree(&mut self, from: &OwnedFd, to: &OwnedFd, path: &Path) -> nix::Result<()> {
        if path.iter().count() > MAX_DEPTH {
            return Err(Errno::EXDEV);
        }
        let before = fstat(from)?;
        with_access(&[from], || {
            for (name, is_directory) in list(from)? {
                self.call.is_open()?;
                let linked = if is_directory {
                    open_directory(from, &name).and_then(|from| {
                        mkdirat(to, &*name, Mode::S_IRWXU)?;
                        self.link_tree(&from, &open_directory(to, &name)?, &path.join(&name))
                    })
                } else {
                    self.link_file(from, to, &name, path)
                };
                // Another process may have removed it.
                if linked != Err(Errno::ENOENT) {
                    linked?;
                }
            }
            copy_xattrs(from, to).map_err(errno)
        })?;
        set_mode(to, before.st_mode)?;
        set_times(to, &before)
    }

    fn link_file(
        &mut self,
        from: &OwnedFd,
        to: &OwnedFd,
        name: &OsStr,
        path: &Path,
    ) -> nix::Result<()> {
        let found = fstatat(from, name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
        if found.st_nlink > 1 {
            // Overlayfs would make a separate copy for each name.
            let key = (found.st_dev, found.st_ino, found.st_ctime, found.st_ctime_nsec);
            let first = self.first_names.entry(key).or_insert_with(|| path.join(name));
            if linkat(self.staging, &*first, to, name, AtFlags::empty()).is_ok() {
                replace_unless_same(to, from, name)?;
            }
        }
        match linkat(from, name, to, name, AtFlags::empty()) {
            // Renaming did nothing, since the two names were links to one upper file.
            Err(Errno::EEXIST) => Ok(()),
            linked => linked,
        }
    }
}

/// Empties `from`. A file that another process has made or replaced since `link_tree` is kept too.
fn move_entries(from: &OwnedFd, to: &OwnedFd, depth: usize) -> nix::Result<()> {
    if depth > MAX_DEPTH + 1 {
        return Err(Errno::EXDEV);
    }
    let move_entry = |name: &OsStr, is_directory: bool| {
        if !is_directory {
            replace_unless_same(from, to, name)?;
            return unlinkat(from, name, UnlinkatFlags::NoRemoveDir);
        }
        let source = open_directory(from, name)?;
        if mkdirat(to, name, Mode::S_IRWXU).is_ok() {
            set_mode(&open_directory(to, name)?, fstat(&source)?.st_mode)?;
        }
        move_entries(&source, &open_directory(to, name)?, depth + 1)?;
        unlinkat(from, name, UnlinkatFlags::RemoveDir)
    };
    with_access(&[from, to], || {
        for (name, is_directory) in list(from)? {
            match move_entry(&name, is_directory) {
                Err(Errno::ENOENT) => {}
                moved => moved?,
            }
        }
        Ok(())
    })
}

/// Renames `name`, which does nothing if both directories have a link to one file.
fn replace_unless_same(from: &OwnedFd, to: &OwnedFd, name: &OsStr) -> nix::Result<()> {
    match renameat(from, name, to, name) {
        // Overlayfs says this if it has two inodes for the file, as it does after copying it up.
        Err(Errno::ESTALE) => Ok(()),
        renamed => renamed,
    }
}

/// Each name, and whether it is a directory's.
fn list(directory: &OwnedFd) -> nix::Result<Vec<(OsString, bool)>> {
    let describe = |entry: fs::DirEntry| Ok((entry.file_name(), entry.file_type()?.is_dir()));
    let entries = fs::read_dir(proc_path(directory)).map_err(errno)?;
    entries.map(|entry| describe(entry?)).collect::<io::Result<_>>().map_err(errno)
}

/// Runs `action` while the owner may read, write and search `directories`, whatever their modes.
pub(super) fn with_access<T>(
    directories: &[&OwnedFd],
    action: impl FnOnce() -> nix::Result<T>,
) -> nix::Result<T> {
    let Some((directory, others)) = directories.split_first() else { return action() };
    let mode = fstat(directory)?.st_mode;
    if mode & libc::S_IRWXU == libc::S_IRWXU {
        return with_access(others, action);
    }
    set_mode(directory, mode | libc::S_IRWXU)?;
    let outcome = with_access(others, action);
    set_mode(directory, mode)?;
    outcome
}

fn set_mode(directory: &OwnedFd, mode: u32) -> nix::Result<()> {
    fs::set_permissions(proc_path(directory), Permissions::from_mode(mode & 0o7777)).map_err(errno)
}

pub(super) fn set_times(directory: &OwnedFd, to: &FileStat) -> nix::Result<()> {
    let accessed = TimeSpec::new(to.st_atime, to.st_atime_nsec);
    let modified = TimeSpec::new(to.st_mtime, to.st_mtime_nsec);
    utimensat(AT_FDCWD, &proc_path(directory), &accessed, &modified, UtimensatFlags::FollowSymlink)
}

/// Copies access control lists and the user's own attributes.
fn copy_xattrs(from: &OwnedFd, to: &OwnedFd) -> io::Result<()> {
    let (from, to) = (proc_path(from), proc_path(to));
    if listxattr(&from, &mut [0u8; 0]).unwrap_or(0) == 0 {
        return Ok(());
    }
    let (mut names, mut value) = (vec![0; XATTR_SIZE_MAX], vec![0; XATTR_SIZE_MAX]);
    let length = listxattr(&from, &mut names[..])?;
    for name in names[..length].split(|&byte| byte == 0) {
        if name.starts_with(b"user.") || name.starts_with(b"system.posix_acl_") {
            let length = getxattr(&from, name, &mut value[..])?;
            setxattr(&to, name, &value[..length], XattrFlags::empty())?;
        }
    }
    Ok(())
}

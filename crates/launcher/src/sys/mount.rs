//! Mounting by descriptor.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, StatxFlags, statx};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};

use super::check;
use crate::error::Context;

/// Makes a file system that is not yet attached anywhere. `attributes` are `MOUNT_ATTR_*` bits.
pub fn new_mount(kind: &CStr, options: &[(&CStr, &str)], attributes: u64) -> nix::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC).errno()?;
    for &(key, value) in options {
        fsconfig_set_string(&context, key, value).errno()?;
    }
    fsconfig_create(&context).errno()?;
    let attributes = MountAttrFlags::from_bits_retain(attributes as u32);
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes).errno()
}

/// Makes a detached copy of the tree at `source`, with its submounts.
pub fn clone_mount(source: impl AsFd) -> nix::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    open_tree(source, c"", flags).errno()
}

/// Adds `MOUNT_ATTR_*` attributes to a mount and, if `recursive`, to all mounts beneath it.
pub fn restrict_mount(mount: impl AsFd, attributes: u64, recursive: bool) -> nix::Result<()> {
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let change =
        libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (fd, path, size) = (mount.as_fd().as_raw_fd(), c"".as_ptr(), size_of_val(&change));
    // SAFETY: the path is a C string, and the kernel reads `size` bytes of `change`.
    check(unsafe { libc::syscall(libc::SYS_mount_setattr, fd, path, flags, &change, size) })?;
    Ok(())
}

/// Attaches `mount` at `path` under `directory`, or on `directory` itself when `path` is empty.
pub fn attach_mount(mount: impl AsFd, directory: impl AsFd, path: &Path) -> nix::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(mount, c"", directory, path, flags).errno()
}

/// The mount through which `file` was opened, as /proc/self/mountinfo numbers it.
pub fn mount_id(file: impl AsFd) -> nix::Result<u64> {
    let found = statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).errno()?;
    if found.stx_mask & StatxFlags::MNT_ID.bits() == 0 {
        return Err(nix::Error::ENOSYS);
    }
    Ok(found.stx_mnt_id)
}

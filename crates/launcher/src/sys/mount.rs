//! Mounting by descriptor.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::ptr::null;

use libc::{c_char, syscall};
use nix::NixPath;

use super::{adopt, check};

const EMPTY: *const c_char = c"".as_ptr();
const FSOPEN_CLOEXEC: u32 = 1;
const FSMOUNT_CLOEXEC: u32 = 1;
const FSCONFIG_SET_STRING: u32 = 1;
const FSCONFIG_CMD_CREATE: u32 = 6;

/// A new file system, not yet attached anywhere.
pub fn new_mount(kind: &CStr, options: &[(&CStr, &str)], attributes: u64) -> nix::Result<OwnedFd> {
    // SAFETY: `kind` is a C string, and fsopen returns a new descriptor.
    let context = unsafe { adopt(syscall(libc::SYS_fsopen, kind.as_ptr(), FSOPEN_CLOEXEC)) }?;
    let fd = context.as_raw_fd();
    let configure = |command: u32, key: *const c_char, value: *const c_char| {
        // SAFETY: `key` and `value` are null or C strings that outlive the call.
        check(unsafe { syscall(libc::SYS_fsconfig, fd, command, key, value, 0) })
    };
    for (key, value) in options {
        value
            .with_nix_path(|text| configure(FSCONFIG_SET_STRING, key.as_ptr(), text.as_ptr()))??;
    }
    configure(FSCONFIG_CMD_CREATE, null(), null())?;
    // SAFETY: takes no pointer, and returns a new descriptor.
    unsafe { adopt(syscall(libc::SYS_fsmount, fd, FSMOUNT_CLOEXEC, attributes)) }
}

/// A detached copy of the tree at `source`, with its submounts.
pub fn clone_mount(source: impl AsFd) -> nix::Result<OwnedFd> {
    let flags = libc::OPEN_TREE_CLONE
        | libc::OPEN_TREE_CLOEXEC
        | (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE) as u32;
    // SAFETY: the path is a C string, and open_tree returns a new descriptor.
    unsafe { adopt(syscall(libc::SYS_open_tree, source.as_fd().as_raw_fd(), EMPTY, flags)) }
}

/// Adds `MOUNT_ATTR_*` attributes to a mount and, if asked, to all beneath it.
pub fn restrict_mount(mount: impl AsFd, attributes: u64, recursive: bool) -> nix::Result<()> {
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let change: [u64; 4] = [attributes, 0, 0, 0];
    let (fd, size) = (mount.as_fd().as_raw_fd(), size_of_val(&change));
    // SAFETY: `change` has the layout of `struct mount_attr`, and its size goes with it.
    check(unsafe { syscall(libc::SYS_mount_setattr, fd, EMPTY, flags, &change, size) }).map(drop)
}

/// Attaches `mount` at `path` under `directory`, or on `directory` itself when `path` is empty.
pub fn attach_mount(mount: impl AsFd, directory: impl AsFd, path: &Path) -> nix::Result<()> {
    let (from, to) = (mount.as_fd().as_raw_fd(), directory.as_fd().as_raw_fd());
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    path.with_nix_path(|path| {
        // SAFETY: both paths are C strings.
        check(unsafe { syscall(libc::SYS_move_mount, from, EMPTY, to, path.as_ptr(), flags) })
    })?
    .map(drop)
}

/// The mount through which `file` was opened, as /proc/self/mountinfo numbers it.
pub fn mount_id(file: impl AsFd) -> nix::Result<u64> {
    const STATX_MNT_ID: u32 = 0x1000;
    // `struct statx` is 256 bytes, with `stx_mask` first and `stx_mnt_id` at byte 144.
    let (fd, mut statx) = (file.as_fd().as_raw_fd(), [0u64; 32]);
    // SAFETY: the path is a C string, and the kernel writes one `struct statx`.
    check(unsafe {
        syscall(libc::SYS_statx, fd, EMPTY, libc::AT_EMPTY_PATH, STATX_MNT_ID, &mut statx)
    })?;
    if statx[0] as u32 & STATX_MNT_ID == 0 { Err(nix::Error::ENOSYS) } else { Ok(statx[18]) }
}

//! Giving up privilege: capabilities, Landlock and seccomp.

use std::os::fd::{AsFd, AsRawFd};

use landlock::AccessFs;
use libc::syscall;
use nix::errno::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::check;
use crate::error::Context;
use crate::plan::Instruction;

/// Empties the capability sets of the calling thread.
pub fn drop_capabilities() -> nix::Result<()> {
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .errno()
}

/// The Landlock ABI that the kernel claims to have.
pub fn landlock_version() -> nix::Result<i64> {
    const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads nothing.
    check(unsafe {
        syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, LANDLOCK_CREATE_RULESET_VERSION)
    })
}

pub fn enforce_landlock(ruleset: impl AsFd) -> nix::Result<()> {
    let fd = ruleset.as_fd().as_raw_fd();
    // SAFETY: takes no pointer.
    check(unsafe { syscall(libc::SYS_landlock_restrict_self, fd, 0) }).map(drop)
}

/// Lets `directory` be read, in a ruleset that the `landlock` crate has already given up.
pub fn grant_reading(ruleset: impl AsFd, directory: impl AsFd) -> nix::Result<()> {
    const LANDLOCK_RULE_PATH_BENEATH: u32 = 1;
    #[repr(C, packed)]
    struct LandlockPathBeneathAttr {
        allowed_access: u64,
        parent_fd: i32,
    }
    let rule = LandlockPathBeneathAttr {
        allowed_access: (AccessFs::ReadFile | AccessFs::ReadDir).bits(),
        parent_fd: directory.as_fd().as_raw_fd(),
    };
    let fd = ruleset.as_fd().as_raw_fd();
    // SAFETY: the kernel reads one `struct landlock_path_beneath_attr`.
    check(unsafe {
        syscall(libc::SYS_landlock_add_rule, fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0)
    })?;
    Ok(())
}

pub fn install_filter(filter: &[Instruction]) -> nix::Result<()> {
    load_filter(filter, 0).map(drop)
}

pub(super) fn load_filter(filter: &[Instruction], flags: libc::c_ulong) -> nix::Result<i64> {
    let len = filter.len().try_into().map_err(|_| Errno::E2BIG)?;
    let program = libc::sock_fprog { len, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: `Instruction` has the layout of `sock_filter`, and the kernel only reads `len` of them.
    check(unsafe { syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
}

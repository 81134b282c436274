//! Giving up privilege: capabilities, Landlock and seccomp.

use std::os::fd::{AsFd, AsRawFd};

use libc::syscall;
use nix::errno::Errno;

use super::check;
use crate::plan::Instruction;

/// Without this, uid 0 would regain every capability at exec. Those held now stay.
pub fn drop_bounding_set() -> nix::Result<()> {
    for capability in 0u64.. {
        // SAFETY: takes no pointer.
        match check(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0u64, 0u64, 0u64) }) {
            Ok(_) => {}
            Err(Errno::EINVAL) if capability > 0 => break,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub fn drop_capabilities() -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: these have the layouts of a version 3 header and of its two data structures.
    check(unsafe { syscall(libc::SYS_capset, &mut header, &sets) }).map(drop)
}

/// The Landlock ABI that the kernel claims to have.
pub fn landlock_version() -> nix::Result<i64> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads nothing.
    check(unsafe { syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) })
}

pub fn enforce_landlock(ruleset: impl AsFd) -> nix::Result<()> {
    let fd = ruleset.as_fd().as_raw_fd();
    // SAFETY: takes no pointer.
    check(unsafe { syscall(libc::SYS_landlock_restrict_self, fd, 0) }).map(drop)
}

/// Adds a rule to a finished ruleset.
pub fn grant_reading(ruleset: impl AsFd, directory: impl AsFd) -> nix::Result<()> {
    const READ_FILE_AND_DIRECTORY: u64 = 0b1100;
    let rule = [READ_FILE_AND_DIRECTORY, directory.as_fd().as_raw_fd() as u64];
    // SAFETY: on a little-endian machine, `rule` starts with a `landlock_path_beneath_attr`.
    check(unsafe { syscall(libc::SYS_landlock_add_rule, ruleset.as_fd().as_raw_fd(), 1, &rule, 0) })
        .map(drop)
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

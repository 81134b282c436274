//! The system calls that `std`, `nix` and `rustix` have no safe form of, and a few thin wrappers.
//! All `unsafe` is here, except for the one call of [`spawn`], in `command.rs`.
#![allow(unsafe_code)]

mod descriptor;
mod dnotify;
mod mount;
mod notify;
mod privilege;
pub mod probe;
mod process;
mod trace;

pub use descriptor::*;
pub use dnotify::*;
pub use mount::*;
pub use notify::*;
pub use privilege::*;
pub use process::*;
pub use trace::*;

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;

const F_SETSIG: libc::c_int = 10;

fn check(result: impl Into<i64>) -> nix::Result<i64> {
    Errno::result(result.into())
}

/// # Safety
/// `result` comes from a call that returns a new descriptor, which nothing else owns.
unsafe fn adopt(result: impl Into<i64>) -> nix::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

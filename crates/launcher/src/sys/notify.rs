//! `seccomp_unotify(2)`: system calls that a filter suspends until a handler answers them.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use libc::{ioctl, seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp};

use super::{adopt, check};
use crate::plan::Instruction;

/// Installs a filter that returns SECCOMP_RET_USER_NOTIF, and returns its listener.
pub fn install_asking_filter(filter: &[Instruction]) -> nix::Result<OwnedFd> {
    let load = |flags| {
        super::privilege::load_filter(filter, flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)
    };
    // From Linux 5.19, no signal interrupts a call that we have begun to make.
    let listener = match load(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(nix::Error::EINVAL) => load(0),
        loaded => loaded,
    };
    // SAFETY: with that flag, the call returns a new descriptor.
    unsafe { adopt(listener?) }
}

pub struct Notification<'a> {
    listener: &'a OwnedFd,
    id: u64,
    pub thread: i32,
    pub call: i64,
    pub args: [u64; 6],
}

pub enum Response {
    /// The kernel makes the call. Only for a decision that rests on no memory of the caller's.
    Proceed,
    Done(nix::Result<()>),
}

impl<'a> Notification<'a> {
    pub fn receive(listener: &'a OwnedFd) -> nix::Result<Self> {
        // SAFETY: the structure is plain numbers, which the kernel wants zeroed.
        let mut received: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one such structure.
        check(unsafe {
            ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut received)
        })?;
        Ok(Self {
            listener,
            id: received.id,
            thread: received.pid as i32,
            call: received.data.nr.into(),
            args: received.data.args,
        })
    }

    /// Succeeds if the call is still suspended, which proves that the id in `thread` was not reused.
    pub fn is_open(&self) -> nix::Result<()> {
        // SAFETY: the request reads one u64.
        check(unsafe {
            ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.id)
        })
        .map(drop)
    }

    /// Makes the caller's descriptor `number` a copy of `file`, as `dup3` would.
    pub fn replace(&self, number: u32, file: impl AsFd, close_on_exec: bool) -> nix::Result<()> {
        let (flags, srcfd) =
            (libc::SECCOMP_ADDFD_FLAG_SETFD as u32, file.as_fd().as_raw_fd() as u32);
        let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        let order = seccomp_notif_addfd { id: self.id, flags, srcfd, newfd: number, newfd_flags };
        // SAFETY: the request reads one such structure.
        check(unsafe { ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &order) })
            .map(drop)
    }

    /// The caller may be gone, which is no error.
    pub fn answer(self, answer: Response) {
        let (flags, error) = match answer {
            Response::Proceed => (libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32, 0),
            Response::Done(outcome) => (0, outcome.err().map_or(0, |error| -(error as i32))),
        };
        let mut reply = seccomp_notif_resp { id: self.id, val: 0, error, flags };
        // SAFETY: the request reads one such structure.
        unsafe { ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut reply) };
    }
}

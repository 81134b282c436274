//! Records events in directories with `F_NOTIFY`, which costs little to set up and to close.
//! An event comes as a signal that names the descriptor, and says nothing else.

use std::ffi::{c_int, c_long, c_void};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use super::{F_SETSIG, check};

pub const DN_MODIFY: c_int = 0x02;
pub const DN_CREATE: c_int = 0x04;
pub const DN_DELETE: c_int = 0x08;
pub const DN_RENAME: c_int = 0x10;
pub const DN_ATTRIB: c_int = 0x20;
const DN_MULTISHOT: c_int = 1 << 31;
const F_SETOWN_EX: c_int = 15;
const F_OWNER_TID: c_int = 0;

/// `struct f_owner_ex`.
#[repr(C)]
struct FOwnerEx {
    kind: c_int,
    pid: libc::pid_t,
}

/// The descriptor of each event so far. Once it is full the notifications are turned off, so that a
/// command cannot keep us busy with signals.
static LOG: [AtomicI32; 1 << 17] = [const { AtomicI32::new(0) }; 1 << 17];
static LOG_LENGTH: AtomicUsize = AtomicUsize::new(0);

/// The start of `siginfo_t` as the kernel fills it in for `F_SETSIG`.
#[repr(C)]
struct PollInfo {
    si_signo: c_int,
    si_errno: c_int,
    si_code: c_int,
    si_band: c_long,
    si_fd: c_int,
}

pub struct DirectoryEvents {
    /// A descriptor for each mask.
    watches: Vec<(OwnedFd, c_int)>,
    log_start: usize,
}

impl DirectoryEvents {
    pub fn watch(directory: &Path, masks: &[c_int]) -> nix::Result<Self> {
        let signal = libc::SIGRTMAX() - 1;
        // SAFETY: zeros are a valid `sigaction`. The handler is async-signal-safe, and has the type
        // that `SA_SIGINFO` asks for.
        check(unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = record as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut())
        })?;
        let mut events = Self { watches: Vec::new(), log_start: LOG_LENGTH.load(Ordering::SeqCst) };
        for &mask in masks {
            let fd = open(directory, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?;
            // SAFETY: both commands take an integer.
            unsafe {
                check(libc::fcntl(fd.as_raw_fd(), F_SETSIG, signal))?;
                check(libc::fcntl(fd.as_raw_fd(), libc::F_NOTIFY, mask | DN_MULTISHOT))?;
            }
            // Handlers that ran on two threads at once could log events out of order.
            let owner = FOwnerEx { kind: F_OWNER_TID, pid: nix::unistd::gettid().as_raw() };
            // SAFETY: the command reads one `struct f_owner_ex`.
            check(unsafe { libc::fcntl(fd.as_raw_fd(), F_SETOWN_EX, &raw const owner) })?;
            events.watches.push((fd, mask));
        }
        Ok(events)
    }

    /// The mask that each event matched, in order.
    pub fn so_far(&self) -> impl Iterator<Item = c_int> {
        let log = LOG.iter().take(LOG_LENGTH.load(Ordering::SeqCst)).skip(self.log_start);
        log.filter_map(|entry| {
            let fd = entry.load(Ordering::SeqCst);
            self.watches.iter().find(|(own, _)| own.as_raw_fd() == fd).map(|(_, mask)| *mask)
        })
    }
}

extern "C" fn record(_: c_int, info: *const PollInfo, _: *mut c_void) {
    // SAFETY: the kernel passes a whole `siginfo_t`.
    let fd = unsafe { (*info).si_fd };
    if let Some(entry) = LOG.get(LOG_LENGTH.fetch_add(1, Ordering::SeqCst)) {
        return entry.store(fd, Ordering::SeqCst);
    }
    let errno = Errno::last_raw();
    // SAFETY: the command takes an integer, and only ends a notification.
    unsafe { libc::fcntl(fd, libc::F_NOTIFY, 0) };
    Errno::set_raw(errno);
}

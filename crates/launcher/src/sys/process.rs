//! Starting and reaping processes, and their signal state.

use std::ffi::{CStr, CString};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitStatus};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{c_char, c_int, c_void, syscall};
use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::unistd::Pid;

use super::check;

static IS_FORK: AtomicBool = AtomicBool::new(false);

/// Whether this process never returns to the code that made what it has inherited.
pub(super) fn is_init() -> bool {
    IS_FORK.load(Relaxed) || std::process::id() == 1
}

/// Forks into new namespaces and runs `child` there. EBUSY if this process has other threads, since
/// the child would inherit their work half done.
pub fn fork_into(namespaces: CloneFlags, child: impl FnOnce()) -> nix::Result<Pid> {
    if unshare(CloneFlags::CLONE_THREAD) == Err(Errno::EINVAL) {
        return Err(Errno::EBUSY);
    }
    let flags = (namespaces - CloneFlags::CLONE_VM).bits() | libc::SIGCHLD;
    // SAFETY: without CLONE_VM the child has its own copy of all memory, and it never returns.
    match check(unsafe { syscall(libc::SYS_clone, flags as u64, 0usize, 0usize, 0usize, 0usize) })?
    {
        0 => {
            IS_FORK.store(true, Relaxed);
            let failed = catch_unwind(AssertUnwindSafe(child)).is_err();
            // SAFETY: ends the process, and runs none of the parent's exit handlers.
            unsafe { libc::_exit(failed.into()) }
        }
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

/// Runs `child` in a new process that borrows this one's memory until it executes a program or
/// returns, as `posix_spawn` does. That saves copying the page tables.
///
/// # Safety
/// - `child` must need less than 64 KiB of stack, because its stack has no guard page.
/// - `child` must not close or keep a descriptor through memory that the caller uses afterwards,
///   because the two processes share their memory but not their descriptor tables.
/// - A signal can end `child` at any instruction, so the caller must not rely on what it was writing.
pub unsafe fn spawn(mut child: &mut dyn FnMut()) -> nix::Result<Pid> {
    extern "C" fn enter(child: *mut c_void) -> c_int {
        // SAFETY: this is the pointer passed below, whose owner is suspended.
        (unsafe { &mut *child.cast::<&mut dyn FnMut()>() })();
        127
    }
    let mut stack = Vec::<u128>::with_capacity(4096);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: CLONE_VFORK suspends this thread for as long as the child uses `stack` and `child`.
    let pid = check(unsafe { libc::clone(enter, top.cast(), flags, (&raw mut child).cast()) })?;
    Ok(Pid::from_raw(pid as i32))
}

/// For starting a thread, which inherits the mask, so that signals stay with this one.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let started = start();
    let _ = mask.map(|mask| mask.thread_set_mask());
    started
}

/// Has `command` start with no signal blocked, and be killed when this thread ends.
pub fn tie_to_us(command: &mut Command) {
    let settle = || {
        SigSet::empty().thread_set_mask()?;
        set_pdeathsig(Signal::SIGKILL)?;
        Ok(())
    };
    // SAFETY: two system calls, which neither allocate nor lock.
    unsafe { command.pre_exec(settle) };
}

/// Strings in the form that `execve` takes, made beforehand so that the call allocates nothing.
pub struct StringArray {
    _strings: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl StringArray {
    pub fn new(strings: impl Iterator<Item = Vec<u8>>) -> nix::Result<Self> {
        let strings: Vec<_> =
            strings.map(CString::new).collect::<Result<_, _>>().map_err(|_| Errno::EINVAL)?;
        let pointers = strings.iter().map(|string| string.as_ptr()).chain([null()]).collect();
        Ok(Self { _strings: strings, pointers })
    }
}

pub fn execute(program: &CStr, args: &StringArray, env: &StringArray) -> Errno {
    // SAFETY: each array ends in null and points into strings that it owns.
    unsafe { libc::execve(program.as_ptr(), args.pointers.as_ptr(), env.pointers.as_ptr()) };
    Errno::last()
}

/// `waitpid`, which unlike that of `nix` can report real-time signals.
pub fn wait(pid: i32, flags: c_int) -> nix::Result<Option<(Pid, ExitStatus)>> {
    let mut status = 0;
    // SAFETY: `status` is a place for one int.
    let found = check(unsafe { libc::waitpid(pid, &mut status, flags | libc::__WALL) })?;
    Ok((found > 0).then(|| (Pid::from_raw(found as i32), ExitStatus::from_raw(status))))
}

/// The kernel's `struct sigaction`, which differs from that of the C library.
#[repr(C)]
#[derive(Default)]
struct KernelSigaction {
    sa_handler: libc::sighandler_t,
    sa_flags: libc::c_ulong,
    sa_restorer: usize,
    sa_mask: u64,
}

/// Makes the action of `signal` the default one. The C library would refuse the signals that it reserves.
pub fn reset_signal(signal: c_int) {
    let default = KernelSigaction { sa_handler: libc::SIG_DFL, ..Default::default() };
    // SAFETY: the kernel reads one such structure, which installs no handler.
    unsafe {
        syscall(
            libc::SYS_rt_sigaction,
            signal,
            &default,
            null_mut::<c_void>(),
            size_of_val(&default.sa_mask),
        )
    };
}

pub fn is_ignored(signal: c_int) -> bool {
    let mut action = KernelSigaction::default();
    let mask_size = size_of_val(&action.sa_mask);
    // SAFETY: the kernel writes one such structure.
    unsafe { syscall(libc::SYS_rt_sigaction, signal, null::<c_void>(), &mut action, mask_size) };
    action.sa_handler == libc::SIG_IGN
}

/// Defines the C `main`. Rust's own start-up reads `/proc/self/maps` to word a stack overflow,
/// which is a measurable part of a launch.
#[macro_export]
macro_rules! entry_point {
    ($main:path) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        extern "C" fn main() -> i32 {
            $main().into()
        }
    };
}

/// The rest of Rust's start-up: no SIGPIPE, and no closed standard stream for a file of ours to
/// become.
pub fn settle_in() -> std::io::Result<()> {
    // Our threads hardly allocate, and a heap for each would be mapped and unmapped on every launch.
    #[cfg(target_env = "gnu")]
    // SAFETY: takes no pointer.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    // SAFETY: F_GETFD takes no pointer, and the path is a C string.
    (0..3).try_for_each(|fd| unsafe {
        check(libc::fcntl(fd, libc::F_GETFD))
            .or_else(|_| check(libc::open(c"/dev/null".as_ptr(), libc::O_RDWR)))?;
        Ok(())
    })
}

/// Overwrites our environment, where keys are. Only for init, once it has one thread.
pub fn wipe_environment() {
    unsafe extern "C" {
        static mut environ: *mut *mut c_char;
    }
    assert!(is_init());
    // SAFETY: `environ` is a null-ended array of writable C strings, to which `std` keeps no reference.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            (*entry).write_bytes(0, libc::strlen(*entry));
            entry = entry.add(1);
        }
    }
}

/// Keeps a static glibc from loading the host's NSS modules, which need not match it.
pub fn use_built_in_resolver() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        ONCE.call_once(|| {
            // SAFETY: both are C strings, and no lookup starts before this has run.
            unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
        });
    }
}

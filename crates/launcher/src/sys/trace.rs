//! Watching system calls with `ptrace`. Nothing here can change a tracee's registers or memory.

use nix::unistd::Pid;

use super::check;

/// The requests that take a number, and no pointer.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Trace {
    Continue = libc::PTRACE_CONT as _,
    Detach = libc::PTRACE_DETACH as _,
    ToNextCall = libc::PTRACE_SYSCALL as _,
    SetOptions = libc::PTRACE_SETOPTIONS as _,
    Seize = libc::PTRACE_SEIZE as _,
    Listen = libc::PTRACE_LISTEN as _,
}

pub fn trace(request: Trace, pid: Pid, value: i32) -> nix::Result<()> {
    // SAFETY: none of these requests reads or writes our memory.
    check(unsafe { libc::ptrace(request as _, pid.as_raw(), 0usize, value as usize) }).map(drop)
}

pub enum CallStop {
    Entry { number: u64, args: [u64; 6] },
    Exit { result: i64 },
}

/// The start of the kernel's `struct ptrace_syscall_info`, which `libc` has only for glibc.
#[repr(C)]
#[derive(Default)]
struct PtraceSyscallInfo {
    op: u8,
    arch: u32,
    instruction_pointer: u64,
    stack_pointer: u64,
    /// This is `entry.nr` or `exit.rval`, which share their place in a union.
    nr_or_rval: u64,
    args: [u64; 6],
}

pub fn call_stop(pid: Pid) -> Option<CallStop> {
    const PTRACE_GET_SYSCALL_INFO: u32 = 0x420e;
    const PTRACE_SYSCALL_INFO_ENTRY: u8 = 1;
    const PTRACE_SYSCALL_INFO_EXIT: u8 = 2;
    let mut info = PtraceSyscallInfo::default();
    let size = size_of_val(&info);
    // SAFETY: the kernel writes at most `size` bytes, and any bytes are valid for `info`.
    check(unsafe { libc::ptrace(PTRACE_GET_SYSCALL_INFO as _, pid.as_raw(), size, &mut info) })
        .ok()?;
    match info.op {
        PTRACE_SYSCALL_INFO_ENTRY => {
            Some(CallStop::Entry { number: info.nr_or_rval, args: info.args })
        }
        PTRACE_SYSCALL_INFO_EXIT => Some(CallStop::Exit { result: info.nr_or_rval as i64 }),
        _ => None,
    }
}

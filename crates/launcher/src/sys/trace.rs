//! Watching system calls with `ptrace`. Nothing here can change a tracee's registers or memory.

use nix::unistd::Pid;

use super::check;

/// The requests that take a number, and no pointer.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Trace {
    Continue = 7,
    Detach = 17,
    ToNextCall = 24,
    SetOptions = 0x4200,
    Seize = 0x4206,
    Listen = 0x4208,
}

pub fn trace(request: Trace, pid: Pid, value: i32) -> nix::Result<()> {
    // SAFETY: none of these requests reads or writes our memory.
    check(unsafe { libc::ptrace(request as _, pid.as_raw(), 0usize, value as usize) }).map(drop)
}

pub enum CallStop {
    Entry { number: u64, args: [u64; 6] },
    Exit { result: i64 },
}

pub fn call_stop(pid: Pid) -> Option<CallStop> {
    const GET_SYSCALL_INFO: u32 = 0x420e;
    let mut info = [0u64; 11];
    let size = size_of_val(&info);
    // SAFETY: the kernel writes at most `size` bytes of a `struct ptrace_syscall_info`.
    check(unsafe { libc::ptrace(GET_SYSCALL_INFO as _, pid.as_raw(), size, &mut info) }).ok()?;
    let [head, _, _, first, args @ .., _] = info;
    match head.to_ne_bytes()[0] {
        1 => Some(CallStop::Entry { number: first, args }),
        2 => Some(CallStop::Exit { result: first as i64 }),
        _ => None,
    }
}

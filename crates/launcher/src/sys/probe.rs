//! Asking the kernel whether it would do something, without its doing so.

use std::path::Path;
use std::ptr::null;

use libc::{AT_EXECVE_CHECK, BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_char, syscall};
use nix::NixPath;
use nix::errno::Errno;

use super::check;

/// A last argument that no real call has.
pub const MARK: u64 = 0x5afe_c11d;

/// A second seccomp filter, which stops every marked call that the first lets through.
pub struct Net(());

impl Net {
    pub fn install() -> nix::Result<Self> {
        let op = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let last_argument = std::mem::offset_of!(libc::seccomp_data, args) + 5 * size_of::<u64>();
        // With no tracer this gives ENOSYS, and any error of the first filter's outranks it.
        let mut filter = [
            op(BPF_LD | BPF_W | BPF_ABS, 0, last_argument as u32),
            op(BPF_JMP | BPF_JEQ, 1, MARK as u32),
            op(BPF_RET, 0, libc::SECCOMP_RET_TRACE),
            op(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let program = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
        // SAFETY: `program` points to that many instructions.
        check(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) })?;
        Ok(Self(()))
    }

    /// ENOSYS if the first filter allows the call. `number` is one that seccomp governs.
    pub fn call(&self, number: u32, [a, b, c, d, e]: [u64; 5]) -> nix::Result<()> {
        // SAFETY: the filter keeps the call from being made.
        check(unsafe { syscall(number.into(), a, b, c, d, e, MARK) }).map(drop)
    }
}

/// Whether a call that takes flags exists and is allowed: it then fails on them, and not with ENOSYS.
pub fn is_answered(number: u32) -> bool {
    let bad = usize::MAX;
    // SAFETY: no argument is a valid address, descriptor or set of flags.
    check(unsafe { syscall(number.into(), bad, bad, bad, bad, bad, bad) }) != Err(Errno::ENOSYS)
}

/// Whether `path` could be executed. Before Linux 6.14, Landlock has no say in the answer.
pub fn may_execute(path: &Path) -> nix::Result<()> {
    let (args, env) = ([c"".as_ptr(), null()], [null::<c_char>()]);
    // SAFETY: both lists end in null, and with this flag nothing is executed.
    let result = path.with_nix_path(|path| unsafe {
        syscall(libc::SYS_execveat, libc::AT_FDCWD, path.as_ptr(), &args, &env, AT_EXECVE_CHECK)
    });
    match check(result?) {
        Err(Errno::EINVAL | Errno::EPERM) => {
            nix::unistd::access(path, nix::unistd::AccessFlags::X_OK)
        }
        answer => answer.map(drop),
    }
}

//! Follows the sandbox's processes from the host with `ptrace`, which needs no privilege there:
//! the user owns their namespace.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::io::IoSliceMut;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use libc::{PTRACE_EVENT_EXEC, PTRACE_EVENT_STOP, SIGTRAP};
use nix::errno::Errno::{self, EACCES, EBUSY, ENOENT, ENOSYS, EPERM, EROFS};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::calls::{self, Operand};
use super::{Access, Observations};
use crate::policy::syscalls::{Table, Verdict};
use crate::sys::{self, CallStop, Trace};

const MAX_PATHS: usize = 100_000;
const PAGE: usize = 4096;
const OPTIONS: i32 = libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE;

pub struct Tracer(JoinHandle<Observations>);

impl Tracer {
    /// Attaches to init, only to be handed the command when init starts it.
    pub fn attach(init: Pid, table: Table) -> nix::Result<Self> {
        let (attached, result) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            let _ = attached.send(sys::trace(Trace::Seize, init, libc::PTRACE_O_TRACEVFORK));
            let mut session = Session {
                table,
                init,
                started: false,
                entered: HashMap::new(),
                seen: Observations::default(),
            };
            while let Ok(Some((pid, status))) = sys::wait(-1, libc::__WNOTHREAD) {
                session.step(pid, status.into_raw());
            }
            session.seen
        });
        let thread = thread.map_err(|_| Errno::EAGAIN)?;
        result.recv().unwrap_or(Err(Errno::EIO)).and(Ok(Self(thread)))
    }

    /// Once the sandbox is dead.
    pub fn finish(self) -> Observations {
        self.0.join().unwrap_or_default()
    }
}

struct Session {
    table: Table,
    init: Pid,
    /// The launcher's own calls, before the first exec, are not the command's.
    started: bool,
    entered: HashMap<Pid, (u64, [u64; 6])>,
    seen: Observations,
}

impl Session {
    fn step(&mut self, pid: Pid, status: i32) {
        if !libc::WIFSTOPPED(status) {
            self.entered.remove(&pid);
            return;
        }
        let (signal, event) = (libc::WSTOPSIG(status), status >> 16);
        self.started |= event == PTRACE_EVENT_EXEC;
        let resume =
            if self.started && pid != self.init { Trace::ToNextCall } else { Trace::Continue };
        let (request, value) = match (event, signal) {
            (libc::PTRACE_EVENT_VFORK, _) if pid == self.init => (Trace::Detach, 0),
            (PTRACE_EVENT_STOP, SIGTRAP) if pid != self.init => {
                let _ = sys::trace(Trace::SetOptions, pid, OPTIONS);
                (resume, 0)
            }
            // Stopped by job control, which must last until SIGCONT.
            (PTRACE_EVENT_STOP, signal) if signal != SIGTRAP => (Trace::Listen, 0),
            (0, signal) if signal == SIGTRAP | 0x80 => {
                self.call(pid);
                (resume, 0)
            }
            (0, signal) => (resume, signal),
            _ => (resume, 0),
        };
        // It may have been killed meanwhile.
        let _ = sys::trace(request, pid, value);
    }

    fn call(&mut self, pid: Pid) {
        let result = match sys::call_stop(pid) {
            Some(CallStop::Entry { number, args }) => {
                self.entered.insert(pid, (number, args));
                return;
            }
            Some(CallStop::Exit { result: result @ -4095..0 }) => Errno::from_raw(-result as i32),
            _ => return,
        };
        let Some((number, args)) = self.entered.remove(&pid) else { return };
        let Some(name) = self.table.arch.name_of(number as u32) else { return };
        match self.table.judge(number as u32, &args) {
            // The C library tries clone3 before every clone.
            (Verdict::Refuse(ENOSYS), _) if name == "clone3" => {}
            (Verdict::Refuse(_), case) => {
                self.seen.calls.insert((name, case.map_or(Some(name), |case| case.by)));
            }
            (Verdict::Allow, _) if [EACCES, EBUSY, ENOENT, EPERM, EROFS].contains(&result) => {
                for operand in calls::operands(name, &args) {
                    let Some(path) = path_of(pid, &operand, &args) else { continue };
                    if self.seen.paths.len() == MAX_PATHS && !self.seen.paths.contains_key(&path) {
                        self.seen.incomplete = true;
                    } else {
                        self.seen.paths.entry(path).or_default().insert(operand.access);
                    }
                }
            }
            (Verdict::Allow, _) => {}
        }
    }
}

fn path_of(pid: Pid, operand: &Operand, args: &[u64; 6]) -> Option<PathBuf> {
    let mut buffer = [0; PAGE];
    // In two parts, since the page after the string's may not exist.
    let base = operand.address as usize;
    let first = PAGE - base % PAGE;
    let parts = [
        RemoteIoVec { base, len: first },
        RemoteIoVec { base: base.checked_add(first)?, len: PAGE - first },
    ];
    let mut length = process_vm_readv(pid, &mut [IoSliceMut::new(&mut buffer)], &parts).ok()?;
    if operand.access == Access::Connect {
        length = length.min((args[2] as usize).saturating_sub(2));
    }
    let text = buffer[..length].split(|&byte| byte == 0).next().filter(|text| !text.is_empty())?;
    let path = Path::new(OsStr::from_bytes(text));
    let start = match operand.directory.map(|index| args[index] as i32) {
        _ if path.is_absolute() => return Some(path.components().collect()),
        None | Some(libc::AT_FDCWD) => format!("/proc/{pid}/cwd"),
        Some(fd) => format!("/proc/{pid}/fd/{fd}"),
    };
    Some(fs::read_link(start).ok()?.join(path).components().collect())
}

//! Follows the sandbox's processes from the host with `ptrace`, which needs no privilege there:
//! the user owns their namespace.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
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
use crate::policy::syscalls::groups::{NEW_PROCESS, NEW_THREAD, UNIX_SOCKET};
use crate::policy::syscalls::{Table, Verdict};
use crate::sys::{self, CallStop, Trace};

const MAX_PATHS: usize = 100_000;
const NO_SOCKET: (&str, Option<&str>) = ("socket", Some(UNIX_SOCKET));
const PAGE: usize = 4096;
const OPTIONS: i32 = libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE;

pub struct Tracer(JoinHandle<Observations>);

impl Tracer {
    /// Attaches to init, only to be handed the command when init starts it.
    pub fn attach(init: Pid, table: Table, note_use: bool) -> nix::Result<Self> {
        let (attached, result) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            let _ = attached.send(sys::trace(Trace::Seize, init, libc::PTRACE_O_TRACEVFORK));
            let mut session = Session {
                table,
                init,
                started: false,
                entered: HashMap::new(),
                socketless: HashSet::new(),
                seen: Observations {
                    used: note_use.then(Default::default),
                    ..Observations::default()
                },
            };
            while let Ok(Some((pid, status))) = sys::wait(-1, libc::__WNOTHREAD) {
                session.step(pid, status.into_raw());
            }
            session.seen.calls.extend(session.socketless.iter().map(|_| NO_SOCKET));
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
    entered: HashMap<Pid, Call>,
    /// Refused a Unix socket. The C library tries nscd before it reads `nsswitch.conf`, and does not
    /// miss it, so the next path tells whether that was a lack.
    socketless: HashSet<Pid>,
    seen: Observations,
}

struct Call {
    name: &'static str,
    number: u32,
    args: [u64; 6],
    /// Read on entry when success counts, since an exec leaves nothing to read.
    paths: Option<Vec<(PathBuf, Access)>>,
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
        match sys::call_stop(pid) {
            Some(CallStop::Entry { number, args }) => {
                let Some(name) = self.table.arch.name_of(number as u32) else { return };
                let paths = self.seen.used.is_some().then(|| {
                    paths_of(pid, name, &args).map(|named| as_it_stands(pid, named)).collect()
                });
                self.entered.insert(pid, Call { name, number: number as u32, args, paths });
            }
            Some(CallStop::Exit { result }) => {
                let Some(call) = self.entered.remove(&pid) else { return };
                self.ended(
                    pid,
                    call,
                    (-4095..0).contains(&result).then(|| Errno::from_raw(-result as i32)),
                );
            }
            _ => {}
        }
    }

    fn ended(
        &mut self,
        pid: Pid,
        Call { name, number, args, paths }: Call,
        failure: Option<Errno>,
    ) {
        let seen = &mut self.seen;
        if self.socketless.contains(&pid)
            && let Some((next, _)) = paths_of(pid, name, &args).next()
        {
            self.socketless.remove(&pid);
            seen.calls.extend((next != Path::new("/etc/nsswitch.conf")).then_some(NO_SOCKET));
        }
        match (self.table.judge(number, &args), failure, &mut seen.used) {
            // The C library tries clone3 before every clone.
            ((Verdict::Refuse(ENOSYS), _), ..) if name == "clone3" => {}
            ((Verdict::Refuse(_), Some(case)), ..) if (name, case.by) == NO_SOCKET => {
                self.socketless.insert(pid);
            }
            ((Verdict::Refuse(_), case), ..) => {
                _ = seen.calls.insert((name, case.map_or(Some(name), |case| case.by)))
            }
            (_, None, Some(used)) => {
                let is_thread = args[0] as i32 & libc::CLONE_THREAD != 0;
                used.calls.insert(match name {
                    "clone" if is_thread => NEW_THREAD,
                    "clone" => NEW_PROCESS,
                    _ => name,
                });
                for (path, access) in paths.into_iter().flatten() {
                    used.opened.extend(
                        (name.starts_with("open") && used.opened.len() < MAX_PATHS)
                            .then(|| path.clone()),
                    );
                    seen.incomplete |= !note(&mut used.paths, path, access);
                }
            }
            (_, Some(EACCES | EBUSY | ENOENT | EPERM | EROFS), _) => {
                for (path, access) in paths_of(pid, name, &args) {
                    seen.incomplete |= !note(&mut seen.paths, path, access);
                }
            }
            _ => {}
        }
    }
}

/// False if there is no more room.
fn note(all: &mut BTreeMap<PathBuf, BTreeSet<Access>>, path: PathBuf, access: Access) -> bool {
    let has_room = all.len() < MAX_PATHS || all.contains_key(&path);
    has_room.then(|| all.entry(path).or_default().insert(access)).is_some()
}

/// Writing to a file that is not there yet changes its directory.
fn as_it_stands(pid: Pid, (path, access): (PathBuf, Access)) -> (PathBuf, Access) {
    let inside =
        || Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(&path));
    let is_new = access == Access::Write && inside().symlink_metadata().is_err();
    (path, if is_new { Access::Reshape } else { access })
}

fn paths_of(pid: Pid, call: &str, args: &[u64; 6]) -> impl Iterator<Item = (PathBuf, Access)> {
    calls::operands(call, args)
        .into_iter()
        .filter_map(move |operand| Some((path_of(pid, &operand, args)?, operand.access)))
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

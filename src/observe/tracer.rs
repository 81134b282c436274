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
use super::process::{Process, Target};
use super::{Access, Observations};
use crate::planner::REFUSALS;
use crate::policy::syscalls::groups::{NEW_PROCESS, NEW_THREAD, UNIX_SOCKET};
use crate::policy::syscalls::{Table, Verdict};
use launcher::sys::{self, CallStop, Trace};

const MAX_PATHS: usize = 100_000;
const MAX_MISSES: usize = 500_000;
const MAX_PROCESSES: usize = 10_000;
const NO_SOCKET: Target = Target::Call("socket", Some(UNIX_SOCKET));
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
                command: None,
                leaders: HashMap::new(),
                running: HashMap::new(),
                probed: BTreeSet::new(),
                misses: 0,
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
    /// The process of the first exec. The launcher's own calls, before that, are not the command's.
    command: Option<Pid>,
    /// The process that each thread belongs to.
    leaders: HashMap<Pid, Pid>,
    /// The live processes that have executed a program or missed something.
    running: HashMap<Pid, Process>,
    /// What the processes that succeeded in silence have missed.
    probed: BTreeSet<Target>,
    /// How many misses are kept, in all processes.
    misses: usize,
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
            self.exited(pid, status);
            return;
        }
        let (signal, event) = (libc::WSTOPSIG(status), status >> 16);
        if event == PTRACE_EVENT_EXEC {
            self.executed(pid);
        }
        let is_watched = self.command.is_some() && pid != self.init;
        let resume = if is_watched { Trace::ToNextCall } else { Trace::Continue };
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

    fn executed(&mut self, pid: Pid) {
        self.command.get_or_insert(pid);
        self.retire(pid, false);
        let process = Process::of(pid);
        let script = process.argv.get(1).map(PathBuf::from);
        self.running.insert(pid, process);
        let is_refusal = |script: &PathBuf| {
            script.parent().and_then(Path::file_name) == Path::new(REFUSALS).file_name()
        };
        if let Some(script) = script.filter(is_refusal) {
            self.miss(pid, Target::Path(script, Access::Execute), true);
        }
    }

    fn exited(&mut self, pid: Pid, status: i32) {
        if self.socketless.remove(&pid) {
            self.miss(pid, NO_SOCKET, true);
        }
        if libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGSYS {
            self.miss(pid, Target::ForeignCall, true);
        }
        self.entered.remove(&pid);
        self.leaders.remove(&pid);
        self.retire(pid, status != 0);
        if self.command == Some(pid) {
            self.seen.failed = status != 0;
        }
    }

    /// Closes the record of the program that `pid` has run so far.
    fn retire(&mut self, pid: Pid, failed: bool) {
        let Some(mut process) = self.running.remove(&pid) else { return };
        process.ended(failed);
        let processes = &mut self.seen.processes;
        // In a long build, most programs probe what earlier ones did, and succeed in silence.
        if !failed && process.output.is_empty() {
            let before = process.misses.len();
            process.misses.retain(|target, _| self.probed.insert(target.clone()));
            self.misses -= before - process.misses.len();
        }
        if process.misses.is_empty() && !failed {
            return;
        }
        // The last to fail are the likeliest cause, so they take the place of the first.
        if processes.len() == MAX_PROCESSES {
            self.misses -= processes.remove(0).misses.len();
        }
        processes.push(process);
    }

    fn leader(&mut self, thread: Pid) -> Pid {
        *self.leaders.entry(thread).or_insert_with(|| {
            let status = fs::read_to_string(format!("/proc/{thread}/status")).unwrap_or_default();
            let id =
                status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
            id.map_or(thread, Pid::from_raw)
        })
    }

    fn miss(&mut self, thread: Pid, target: Target, is_use: bool) {
        let leader = self.leader(thread);
        let process = self.running.entry(leader).or_insert_with(|| Process::of(thread));
        if !process.misses.contains_key(&target) {
            if self.misses >= MAX_MISSES {
                self.seen.incomplete = true;
                return;
            }
            self.misses += 1;
        }
        process.miss(target, is_use);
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

    fn ended(&mut self, pid: Pid, call: Call, failure: Option<Errno>) {
        let Call { name, number, args, .. } = call;
        if self.socketless.contains(&pid)
            && let Some((next, _)) = paths_of(pid, name, &args).next()
        {
            self.socketless.remove(&pid);
            if next != Path::new("/etc/nsswitch.conf") {
                self.miss(pid, NO_SOCKET, true);
            }
        }
        let (verdict, case) = self.table.judge(number, &args);
        let refused = Target::Call(name, case.map_or(Some(name), |case| case.by));
        match (verdict, failure) {
            // The C library tries clone3 before every clone.
            (Verdict::Refuse(ENOSYS), _) if name == "clone3" => {}
            (Verdict::Refuse(_), _) if refused == NO_SOCKET => _ = self.socketless.insert(pid),
            (Verdict::Refuse(_), _) => self.miss(pid, refused, true),
            (_, None) => {
                self.succeeded(pid, name, &args);
                self.note_use(call);
            }
            (_, Some(EPERM)) if name == "ptrace" => self.miss(pid, Target::Tracing, true),
            (_, Some(EACCES | EBUSY | ENOENT | EPERM | EROFS)) => {
                for (path, access) in paths_of(pid, name, &args) {
                    let is_use = access != Access::Read || name.starts_with("open");
                    self.miss(pid, Target::Path(path, access), is_use);
                }
            }
            _ => {}
        }
    }

    fn succeeded(&mut self, pid: Pid, name: &str, args: &[u64; 6]) {
        let leader = self.leader(pid);
        let process = self.running.get_mut(&leader).filter(|process| !process.misses.is_empty());
        match name {
            "write" | "writev" if args[0] == 1 || args[0] == 2 => {
                if let Some(process) = process {
                    process.printed(&written_bytes(pid, name, args), args[0] == 2);
                }
            }
            "open" | "openat" | "openat2" | "creat" | "rename" | "renameat" | "renameat2" => {
                let Some((path, access)) = paths_of(pid, name, args).last() else { return };
                if let Some(process) = process {
                    process.opened(&path);
                }
                if access != Access::Read && self.seen.written.len() < MAX_PATHS {
                    self.seen.written.insert(path);
                }
            }
            // If it fails now, that is because of its child.
            "wait4" | "waitid" => process.into_iter().for_each(Process::went_on),
            "mkdir" | "mkdirat" if self.seen.made_directories.len() < MAX_PATHS => {
                self.seen.made_directories.extend(paths_of(pid, name, args).map(|(path, _)| path));
            }
            // A sanitizer stops its own threads with ptrace, from a task that no tracer may follow.
            "clone" if args[0] as i32 & libc::CLONE_UNTRACED != 0 => {
                let target = match self.table.judge(libc::SYS_ptrace as u32, &[0; 6]) {
                    (Verdict::Refuse(_), _) => Target::Call("ptrace", Some("ptrace")),
                    _ => Target::Tracing,
                };
                self.miss(pid, target, true);
            }
            _ => {}
        }
    }

    fn note_use(&mut self, Call { name, args, paths, .. }: Call) {
        let Some(used) = &mut self.seen.used else { return };
        let is_thread = args[0] as i32 & libc::CLONE_THREAD != 0;
        used.calls.insert(match name {
            "clone" if is_thread => NEW_THREAD,
            "clone" => NEW_PROCESS,
            _ => name,
        });
        for (path, access) in paths.into_iter().flatten() {
            if name.starts_with("open") && used.opened.len() < MAX_PATHS {
                used.opened.insert(path.clone());
            }
            self.seen.incomplete |= !note(&mut used.paths, path, access);
        }
    }
}

/// The start of each buffer that a `write` or `writev` was given.
fn written_bytes(pid: Pid, call: &str, &[_, address, count, ..]: &[u64; 6]) -> Vec<u8> {
    let read = |base: usize, len: usize| {
        let mut bytes = vec![0; len.min(PAGE)];
        let remote = [RemoteIoVec { base, len: bytes.len() }];
        let length = process_vm_readv(pid, &mut [IoSliceMut::new(&mut bytes)], &remote);
        bytes.truncate(length.unwrap_or(0));
        bytes
    };
    if call == "write" {
        return read(address as usize, count as usize);
    }
    let vectors = read(address as usize, count.min(8) as usize * size_of::<libc::iovec>());
    let words: Vec<_> = vectors.as_chunks().0.iter().copied().map(usize::from_ne_bytes).collect();
    words.as_chunks().0.iter().flat_map(|&[base, len]| read(base, len)).collect()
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

//! The last steps before the command: limits, Landlock, seccomp, exec.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, getpid, setpgid, tcsetpgrp};

use super::affinity::Cores;
use super::error::{Context, Error, Layer};
use super::kept;
use super::message::{self, Channel, Message};
use crate::plan::{Limits, Plan};
use crate::{hooks, sys};

/// Called by init once it has no capability left. Returns after the exec. `first` runs before Landlock.
pub(super) fn start(
    plan: &Plan,
    channel: &Channel,
    cores: Cores,
    stdio: [BorrowedFd; 3],
    terminal: Option<&OwnedFd>,
    ruleset: &OwnedFd,
    first: &dyn Fn() -> nix::Result<()>,
) -> Result<Pid, Error> {
    let env = plan.env.iter().map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
    let env = sys::StringArray::new(env).during(Layer::Process, "passing the environment")?;
    let known =
        (!plan.args.is_empty()).then(|| Words::new(&plan.program, &plan.args)).transpose()?;

    let [without_landlock, without_seccomp] = ["landlock", "seccomp"].map(hooks::without);
    // Init was forked before any key was read, so this is its only copy of one.
    sys::wipe_environment();
    kept::replace(plan, stdio, channel).during(Layer::Streams, "relaying a kept descriptor")?;
    let metadata_filter = plan.keep_fds.metadata_filter.as_ref();
    let deputy = metadata_filter
        .map(|_| kept::guard_metadata(plan))
        .transpose()
        .during(Layer::Streams, "guarding the kept files")?;
    let become_command = || -> Result<Infallible, Error> {
        // With its parent in another group of the same session, the job can be stopped.
        setpgid(Pid::from_raw(0), Pid::from_raw(0))
            .and_then(|()| terminal.map_or(Ok(()), |terminal| tcsetpgrp(terminal, getpid())))
            .and_then(|()| {
                dup2_stdin(stdio[0]).and(dup2_stdout(stdio[1])).and(dup2_stderr(stdio[2]))
            })
            .during(Layer::Streams, "connecting the standard streams")?;
        // The one signal that init still ignores.
        sys::reset_signal(libc::SIGPIPE);
        SigSet::empty().thread_set_mask().during(Layer::Process, "unblocking signals")?;
        cores.restore().during(Layer::Process, "restoring the CPU affinity")?;
        first().during(Layer::Seccomp, "installing the second seccomp filter")?;
        if let Some((filter, deputy)) = metadata_filter.zip(deputy.as_ref()) {
            let listener = sys::install_asking_filter(filter)
                .during(Layer::Seccomp, "installing the filter that guards the kept files")?;
            message::pass(deputy, &[0], &[listener.as_raw_fd()])
                .during(Layer::Seccomp, "passing the filter's listener")?;
        }
        set_limits(&plan.limits, 1 + u64::from(deputy.is_some()))
            .during(Layer::Limits, "setting the resource limits")?;
        if !without_landlock {
            sys::enforce_landlock(ruleset)
                .during(Layer::Landlock, "enforcing the Landlock rules")?;
        }
        if !without_seccomp {
            sys::install_filter(&plan.filter)
                .during(Layer::Seccomp, "installing the seccomp filter")?;
        }
        let execute = |Words { program, args }: &Words| {
            Err(sys::execute(program, args, &env)).on(
                Layer::Execute,
                "starting",
                OsStr::from_bytes(program.as_bytes()).as_ref(),
            )
        };
        if let Some(words) = &known {
            return execute(words);
        }
        let Some((Message::Command(program, args), _)) = channel.receive() else {
            return Err(Errno::EPIPE).during(Layer::Process, "waiting for the command");
        };
        execute(&Words::new(program.as_ref(), &args)?)
    };
    let mut failure = None;
    let pid = sys::spawn(&mut || failure = become_command().err());
    let _ = cores.restore();
    // The command is left as the only holder, so that its closing one is seen.
    plan.keep_fds.handovers.iter().for_each(|&(fd, _)| drop(sys::take_inherited(fd)));
    failure.map_or(pid.during(Layer::Process, "starting a process"), Err)
}

struct Words {
    program: CString,
    args: sys::StringArray,
}

impl Words {
    fn new(program: &Path, args: &[OsString]) -> Result<Self, Error> {
        let program = CString::new(program.as_os_str().as_bytes()).or(Err(Errno::EINVAL));
        let args = sys::StringArray::new(args.iter().map(|arg| arg.as_bytes().to_vec()));
        program
            .and_then(|program| Ok(Self { program, args: args? }))
            .during(Layer::Process, "passing the arguments")
    }
}

fn set_limits(limits: &Limits, init_threads: u64) -> nix::Result<()> {
    // A tighter limit of the caller's stays.
    let lower = |resource, limit: Option<u64>, grace: u64| {
        let Some(limit) = limit else { return Ok(()) };
        let (soft, hard) = getrlimit(resource)?;
        setrlimit(resource, limit.min(soft), limit.saturating_add(grace).min(hard))
    };
    // SIGXCPU names the cause. A command that ignores it is killed a second later.
    lower(Resource::RLIMIT_CPU, limits.cpu_seconds, 1)?;
    lower(Resource::RLIMIT_FSIZE, limits.file_bytes, 0)?;
    lower(Resource::RLIMIT_NOFILE, limits.open_files, 0)?;
    // The kernel counts the tasks of this user namespace, init's among them.
    lower(
        Resource::RLIMIT_NPROC,
        limits.processes.map(|count| count.saturating_add(init_threads)),
        0,
    )?;
    // Unlike 0, a limit of 1 also stops a core dump from being piped to a program on the host.
    let core = getrlimit(Resource::RLIMIT_CORE)?.1.min(1);
    setrlimit(Resource::RLIMIT_CORE, core, core)
}

//! The last steps before the command: limits, Landlock, seccomp, exec.
//!
//! They run in a child of init, which has no capability and has `no_new_privs` set.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, getpid, setpgid, tcsetpgrp};

use super::affinity::Affinity;
use super::error::{Context, Error, Layer};
use super::kept;
use super::message::{self, Channel, Message};
use crate::plan::{Limits, Plan};
use crate::{hooks, sys};

/// Starts the command, and returns to init after the exec. The child calls `before_landlock` to install
/// the seccomp-notify filter of its isolation tier, if that has one.
pub(super) fn start(
    plan: &Plan,
    channel: &Channel,
    affinity: Affinity,
    stdio: [BorrowedFd; 3],
    terminal: Option<&OwnedFd>,
    ruleset: &OwnedFd,
    before_landlock: &dyn Fn() -> nix::Result<()>,
) -> Result<Pid, Error> {
    let env = plan.env.iter().map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
    let env = sys::StringArray::new(env).during(Layer::Process, "passing the environment")?;
    let known =
        (!plan.args.is_empty()).then(|| Argv::new(&plan.program, &plan.args)).transpose()?;

    let [without_landlock, without_seccomp] = ["landlock", "seccomp"].map(hooks::without);
    // Init was forked before any API key was read, so only its environment can contain one.
    sys::wipe_environment();
    kept::replace(plan, stdio, channel).during(Layer::Streams, "relaying a kept descriptor")?;
    let metadata_filter = plan.keep_fds.metadata_filter.as_ref();
    let handler = metadata_filter
        .map(|_| kept::guard_metadata(plan))
        .transpose()
        .during(Layer::Streams, "guarding the kept files")?;
    let become_command = || -> Result<Infallible, Error> {
        // A process group can be stopped only if its parent is in another group of the same session.
        setpgid(Pid::from_raw(0), Pid::from_raw(0))
            .during(Layer::Streams, "starting a process group")?;
        if let Some(terminal) = terminal {
            tcsetpgrp(terminal, getpid()).during(Layer::Streams, "becoming the foreground job")?;
        }
        dup2_stdin(stdio[0]).during(Layer::Streams, "connecting standard input")?;
        dup2_stdout(stdio[1]).during(Layer::Streams, "connecting standard output")?;
        dup2_stderr(stdio[2]).during(Layer::Streams, "connecting standard error")?;
        // An ignored signal stays ignored across `execve`, and init ignores SIGPIPE.
        sys::reset_signal(libc::SIGPIPE);
        SigSet::empty().thread_set_mask().during(Layer::Process, "unblocking signals")?;
        affinity.restore().during(Layer::Process, "restoring the CPU affinity")?;
        // The notify filters precede the main filter and the limits, which could refuse their set-up.
        before_landlock().during(Layer::Seccomp, "installing the second seccomp filter")?;
        if let Some((filter, handler)) = metadata_filter.zip(handler.as_ref()) {
            let listener = sys::install_asking_filter(filter)
                .during(Layer::Seccomp, "installing the filter that guards the kept files")?;
            message::pass(handler, &[0], &[listener.as_raw_fd()])
                .during(Layer::Seccomp, "passing the filter's listener")?;
        }
        set_limits(&plan.limits, 1 + u64::from(handler.is_some()))
            .during(Layer::Limits, "setting the resource limits")?;
        if !without_landlock {
            sys::enforce_landlock(ruleset)
                .during(Layer::Landlock, "enforcing the Landlock rules")?;
        }
        // The main filter is last, so that it need not allow the calls of the steps above.
        if !without_seccomp {
            sys::install_filter(&plan.filter)
                .during(Layer::Seccomp, "installing the seccomp filter")?;
        }
        let execute = |Argv { program, args }: &Argv| {
            Err(sys::execute(program, args, &env)).on(
                Layer::Execute,
                "starting",
                OsStr::from_bytes(program.as_bytes()).as_ref(),
            )
        };
        if let Some(argv) = &known {
            return execute(argv);
        }
        // A staged sandbox waits here, fully confined, until the supervisor names the command.
        let Some((Message::Command(program, args), _)) = channel.receive() else {
            return Err(Errno::EPIPE).during(Layer::Process, "waiting for the command");
        };
        execute(&Argv::new(program.as_ref(), &args)?)
    };
    let mut failure = None;
    #[allow(unsafe_code)]
    // SAFETY: `become_command` does not recurse and has no large buffer on its stack. It only borrows
    // init's descriptors. It writes nothing of init's but `failure` and the allocator's state, and
    // no program of the sandbox exists yet that could kill it.
    let pid = unsafe { sys::spawn(&mut || failure = become_command().err()) };
    let _ = affinity.restore();
    // Init closes its copies of the kept descriptors, so that a peer sees the command close them.
    plan.keep_fds.handovers.iter().for_each(|&(fd, _)| drop(sys::take_inherited(fd)));
    failure.map_or(pid.during(Layer::Process, "starting a process"), Err)
}

/// The program and its arguments, in the form that `execve` takes.
struct Argv {
    program: CString,
    args: sys::StringArray,
}

impl Argv {
    fn new(program: &Path, args: &[OsString]) -> Result<Self, Error> {
        let program = CString::new(program.as_os_str().as_bytes()).or(Err(Errno::EINVAL));
        let program = program.during(Layer::Process, "passing the arguments")?;
        let args = sys::StringArray::new(args.iter().map(|arg| arg.as_bytes().to_vec()));
        Ok(Self { program, args: args.during(Layer::Process, "passing the arguments")? })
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

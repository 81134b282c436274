//! From a Plan to a confined process. Nothing here decides what is allowed.
//!
//! Three processes take part. The *supervisor* holds a [`Sandbox`]: it stays on the host,
//! relays the streams and keeps the deadline. *Init* is pid 1 of the new namespaces: it builds the
//! root, then reaps. Its child takes on Landlock and seccomp and becomes the *command*.
//!
//! To follow a launch, read `init.rs`, `root.rs`, `privileges.rs` and `command.rs`, in that order.
//! This file runs in the supervisor, with the privileges of the user.

mod affinity;
mod cgroup;
mod command;
pub mod container_init;
mod error;
mod escapes;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod hooks;
mod init;
mod kept;
mod landlock;
mod landlock_only;
mod message;
mod network;
mod overlay;
pub mod plan;
mod privileges;
pub mod process_tree;
mod relay;
mod root;
mod scratch;
mod seccomp_notify;
mod seccomp_request;
mod stdin_relay;
mod streams;
mod supervisor;
pub mod sys;
mod terminal;
mod termios;

pub use error::{Error, Layer, describe};
pub use init::map_user;
pub use landlock::{Rules, usable_abi};
pub use message::pass;
pub use overlay::mount_overlay;

use std::borrow::Cow;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::CloneFlags;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Gid, Pid, Uid, getegid, geteuid, getpid};

use self::affinity::Affinity;
use self::cgroup::Cgroup;
use self::error::Context;
use self::message::{Channel, Message};
use self::streams::{Inside, Outside};
use crate::plan::Plan;

pub const NAMESPACES: [&str; 7] = ["user", "mount", "network", "pid", "ipc", "uts", "cgroup"];

#[derive(Debug, Clone, Copy)]
pub struct Outcome {
    pub ending: Ending,
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    /// Both streams had one destination, so they were relayed and counted as standard output.
    pub joined: bool,
    pub usage: Usage,
    /// The user pressed Ctrl-C, and the command died of it.
    pub interrupted: bool,
    /// The caller hung up, or sent SIGTERM or SIGHUP. The command may still have exited with 0.
    pub cancelled: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Finished(ExitStatus),
    Timeout,
    OutOfMemory,
    OutputLimit {
        stream: Stream,
        cap: u64,
    },
    /// The destination failed, as a full disk does.
    OutputLost {
        stream: Stream,
        cause: Errno,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
    /// A descriptor of `--keep-fd`.
    Kept,
}

/// What all the sandbox's processes used together.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    pub user: Duration,
    pub system: Duration,
    pub peak_rss_bytes: u64,
    /// The command failed, and a private directory was full.
    pub private_full: bool,
    /// The cgroup refused it a process.
    pub processes_refused: bool,
}

/// Called with init's pid before the command exists.
pub type Observer<'a> = &'a mut dyn FnMut(Pid) -> nix::Result<()>;

/// Called with the descriptors of the Plan's overlays, its listening sockets and its shared
/// directory, if it has any.
pub type Server<'a> = &'a mut dyn FnMut(Vec<OwnedFd>) -> std::io::Result<()>;

/// New namespaces, with an init that waits for its Plan.
///
/// A sandbox owns the process that makes it. It needs to be the only thread, it uses the standard
/// streams, it leaves signals blocked, and a relay thread that a stalled reader holds up is left
/// for the process's exit to end.
pub struct Sandbox {
    init: Option<Init>,
    channel: Arc<Channel>,
    streams: Outside,
    affinity: Affinity,
    /// Init has its Plan, and waits for the command.
    is_staged: bool,
    /// This field follows `init`, so that the cgroup is empty when it is dropped.
    cgroup: Option<Cgroup>,
}

impl Sandbox {
    /// Returns at once. The namespaces are made on another core, while the caller makes the Plan.
    pub fn prepare() -> Result<Self, Error> {
        Self::fork(Some((geteuid(), getegid())))
    }

    /// For a Plan of `--isolation landlock`.
    pub fn without_namespaces() -> Result<Self, Error> {
        // If init is killed, its orphans come to us.
        prctl::set_child_subreaper(true).during(Layer::Process, "adopting orphans")?;
        Self::fork(None)
    }

    fn fork(ids: Option<(Uid, Gid)>) -> Result<Self, Error> {
        let (streams, inside, [channel, theirs]) = Self::connect()?;
        let affinity = Affinity::current();
        sys::reset_signal(libc::SIGCHLD);
        let namespaces = ids
            .map_or(CloneFlags::empty(), |_| CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID);
        let mut ours = Some(channel);
        let init = sys::fork_into(namespaces, || {
            ours = None;
            init::run(ids, affinity, inside, theirs);
        });
        let init = Init(match ids {
            Some(_) => init.during(Layer::Namespaces, "creating the user and pid namespaces"),
            None => init.during(Layer::Process, "starting a process"),
        }?);
        affinity.send_away(init.0);
        let channel = Arc::new(ours.expect("only the child gave it up"));
        Ok(Self { affinity, init: Some(init), channel, streams, is_staged: false, cgroup: None })
    }

    /// A sandbox whose init is a [`container_init`], with what that needs: its channel, and its three streams.
    /// Our own streams must be pipes.
    pub fn detached() -> Result<(Self, [OwnedFd; 4]), Error> {
        let (streams, inside, [channel, theirs]) = Self::connect()?;
        let [input, output, errors] = inside
            .into_pipes()
            .ok_or(Errno::ESPIPE)
            .during(Layer::Streams, "preparing the standard streams")?;
        let sandbox = Self {
            affinity: Affinity::current(),
            init: None,
            channel: channel.into(),
            streams,
            is_staged: false,
            cgroup: None,
        };
        Ok((sandbox, [theirs.socket.into(), input, output, errors]))
    }

    fn connect() -> Result<(Outside, Inside, [Channel; 2]), Error> {
        // From here on, each read of the input pipe sends SIGIO, which would kill the supervisor.
        SigSet::from(Signal::SIGIO).thread_block().during(Layer::Process, "blocking signals")?;
        let (streams, inside) = streams::prepare()?;
        Ok((streams, inside, Channel::pair().during(Layer::Process, "creating a socket pair")?))
    }

    /// Kills every process of the sandbox, from any thread and at any time.
    pub fn killer(&self) -> impl Fn() + Send + use<> {
        let channel = Arc::clone(&self.channel);
        move || channel.send(Message::KillAll)
    }

    /// The run is cancelled when the far end of `socket` is closed or shut down.
    pub fn cancel_on_hangup(&mut self, socket: OwnedFd) {
        self.streams.caller = Some(socket);
    }

    /// Enforces all of the Plan now, and leaves its command for `run` to name.
    pub fn stage(&mut self, plan: &Plan) -> Result<(), Error> {
        self.commit(&Plan { args: Vec::new(), ..plan.clone() })?;
        self.is_staged = true;
        Ok(())
    }

    /// Whether it is staged, and its init is still alive.
    pub fn is_waiting(&self) -> bool {
        let hang_up = PollFd::new(self.channel.socket.as_fd(), PollFlags::empty());
        self.is_staged && poll(&mut [hang_up], PollTimeout::ZERO) != Ok(1)
    }

    fn commit(&mut self, plan: &Plan) -> Result<(), Error> {
        if let Some(Init(init)) = self.init {
            self.affinity.bring_here(init);
            let has_notify_thread =
                plan.landlock_only.is_some() || plan.keep_fds.metadata_filter.is_some();
            let tasks = 1 + u64::from(has_notify_thread);
            self.cgroup = plan
                .cgroup
                .as_ref()
                .map(|wanted| Cgroup::enclose(wanted, init, tasks))
                .transpose()?;
        }
        self.channel.send(Message::Run(Box::new(Cow::Borrowed(plan))));
        Ok(())
    }

    /// Runs the Plan, or the command of one that it was staged with, and returns once its every process is dead.
    pub fn run(
        self,
        plan: &Plan,
        observer: Option<Observer>,
        server: Server,
    ) -> Result<Outcome, Error> {
        self.run_and_leave(plan, observer, server).map(|(outcome, _)| outcome)
    }

    /// As `run`, but the private directories are not gone yet.
    pub fn run_and_leave(
        mut self,
        plan: &Plan,
        observer: Option<Observer>,
        server: Server,
    ) -> Result<(Outcome, Remains), Error> {
        let signals = supervisor::catch_signals().during(Layer::Process, "catching signals")?;
        observer
            .zip(self.init.as_ref())
            .map_or(Ok(()), |(attach, init)| attach(init.0))
            .during(Layer::Process, "tracing the command")?;
        let spared = plan
            .landlock_only
            .as_ref()
            .map(|_| process_tree::children(getpid()).unwrap_or_default());
        match self.is_staged {
            true => {
                self.channel.send(Message::Command(plan.program.clone().into(), plan.args.clone()))
            }
            false => self.commit(plan)?,
        }
        let Self { init, channel, streams, cgroup, .. } = self;
        let scratch =
            plan.landlock_only.as_ref().map(|landlock_only| landlock_only.scratch.clone().into());
        let mut remains =
            Remains { inspected: Vec::new(), scratch, init, _channel: Arc::clone(&channel) };
        let Remains { inspected, init, .. } = &mut remains;
        let clear = |init: &mut Option<Init>| {
            *init = None;
            // With no pid namespace, the processes of an init that was killed are now our children.
            if let Some(spared) = &spared {
                process_tree::kill_all(|child| {
                    process_tree::is_apart(child) && !spared.contains(&child)
                });
            }
        };
        let mut receive = |mut passed: Vec<OwnedFd>| {
            *inspected = passed.split_off(passed.len().saturating_sub(plan.inspected.len()));
            if passed.is_empty() { Ok(()) } else { server(passed) }
        };
        let outcome = supervisor::supervise(
            &plan.limits,
            channel,
            signals,
            streams,
            &mut receive,
            &mut || clear(init),
        );
        if !matches!(outcome, Ok((_, true))) || cgroup.is_some() {
            clear(init);
        }
        let (mut outcome, _) = outcome?;
        if let Some(cgroup) = cgroup {
            outcome.usage.processes_refused = cgroup.has_seen("pids.events", "max");
            // A kill alone could be the host's, for want of memory of its own.
            if ["oom", "oom_kill"].iter().all(|event| cgroup.has_seen("memory.events", event)) {
                outcome.ending = Ending::OutOfMemory;
            }
        }
        Ok((outcome, remains))
    }
}

/// What is left of a sandbox whose command is dead. Dropping it waits until that is gone too.
pub struct Remains {
    /// The Plan's inspected directories.
    pub inspected: Vec<OwnedFd>,
    scratch: Option<PathBuf>,
    init: Option<Init>,
    /// It is kept open, because init takes the channel's closing for the supervisor's death.
    _channel: Arc<Channel>,
}

impl Drop for Remains {
    fn drop(&mut self) {
        if let Some(scratch) = &self.scratch {
            scratch::remove(scratch);
        }
    }
}

struct Init(Pid);

impl Drop for Init {
    /// Init cannot be reaped before its namespace is empty, so no process outlives this wait.
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGKILL);
        while sys::wait(self.0.as_raw(), 0)
            .is_ok_and(|found| found.is_some_and(|(_, status)| status.stopped_signal().is_some()))
        {
        }
    }
}

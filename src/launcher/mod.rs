//! From a Plan to a confined process. Nothing here decides what is allowed.
//!
//! Three processes take part. The *supervisor* is the caller of [`run`]: it stays on the host,
//! relays the streams and keeps the deadline. *Init* is pid 1 of the new namespaces: it builds the
//! root, then reaps. Its child takes on Landlock and seccomp and becomes the *command*.

mod command;
mod error;
mod feed;
mod init;
mod landlock;
mod message;
mod network;
mod relay;
mod root;
mod streams;
mod supervisor;
mod terminal;

pub use error::{Error, Layer};
pub use init::map_user;
pub use landlock::{Rules, usable_abi};

use std::process::ExitStatus;
use std::time::Duration;

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::unistd::{Pid, getegid, geteuid};

use self::error::Context;
use crate::plan::Plan;
use crate::sys;

pub const NAMESPACES: [&str; 7] = ["user", "mount", "network", "pid", "ipc", "uts", "cgroup"];

#[derive(Debug, Clone, Copy)]
pub struct Outcome {
    pub ending: Ending,
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    /// Both streams had one destination, so they were relayed and counted as standard output.
    pub joined: bool,
    pub usage: Usage,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Finished(ExitStatus),
    Timeout,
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
}

/// Of all the sandbox's processes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub user: Duration,
    pub system: Duration,
    pub peak_rss_bytes: u64,
}

/// Called with init's pid before the command exists.
pub type Observer<'a> = &'a mut dyn FnMut(Pid) -> nix::Result<()>;

/// Runs the Plan on this process's standard streams, and returns once its every process is dead.
///
/// The launcher owns its process. It needs to be the only thread, it leaves signals blocked, and a
/// relay thread that a stalled reader holds up is left for the process's exit to end.
pub fn run(plan: &Plan, observer: Option<Observer>) -> Result<Outcome, Error> {
    let signals = supervisor::catch_signals().during(Layer::Process, "catching signals")?;
    let (outside, inside) = streams::prepare(plan)?;
    let (ours, theirs) = message::channel().during(Layer::Process, "creating a socket pair")?;
    let (ids, observed) = ((geteuid(), getegid()), observer.is_some());

    // Init makes the network namespace, the slowest, while it mounts.
    let namespaces = CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWCGROUP;
    let init = sys::fork_into(namespaces, move || init::run(plan, ids, inside, theirs, observed))
        .during(Layer::Namespaces, "creating the namespaces")?;
    supervisor::supervise(plan, init, ours, signals, outside, observer)
}

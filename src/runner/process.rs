//! A worker, as the runner holds it. Dropping it closes the channel, which kills its sandbox.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, ppoll};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::channel::{VERSION, WORKER};
use super::driver::GRACE;
use super::{Error, RunnerConfig, sandbox};

/// Its channel belongs to no runtime, so that a call on any can take it.
#[derive(Debug)]
pub(super) struct Process {
    pub channel: UnixStream,
    pub reaper: Reaper,
}

#[derive(Debug)]
pub(super) struct Reaper {
    kill: oneshot::Sender<()>,
    ended: JoinHandle<io::Result<ExitStatus>>,
}

impl Process {
    pub fn start(config: &RunnerConfig) -> Result<Self, Error> {
        Self::spawn(config).map_err(|error| sandbox::cannot_start(&error))
    }

    /// In a group of its own, so that a terminal's Ctrl-C is the caller's to handle.
    fn spawn(config: &RunnerConfig) -> io::Result<Self> {
        let (channel, theirs) = UnixStream::pair()?;
        channel.set_nonblocking(true)?;
        let mut child = sandbox::worker(config.launcher.as_deref())
            .args([WORKER, VERSION, config.sandbox.name()])
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let (kill, killed) = oneshot::channel();
        // Left to tokio's orphans, it would install a SIGCHLD handler in the caller.
        let ended = tokio::spawn(async move {
            tokio::select! {
                status = child.wait() => return status,
                Ok(()) = killed => child.start_kill()?,
            }
            child.wait().await
        });
        Ok(Self { channel, reaper: Reaper { kill, ended } })
    }
}

impl Reaper {
    pub async fn kill(self) -> Option<ExitStatus> {
        let _ = self.kill.send(());
        self.ended.await.ok()?.ok()
    }
}

/// Lets the owner of a call end it from a `drop`, where it cannot wait for the task that drives it.
#[derive(Debug, Default)]
pub(super) struct Canceller(Mutex<Watched>);

#[derive(Debug, Default)]
struct Watched {
    channel: Weak<UnixStream>,
    is_cancelled: bool,
}

impl Canceller {
    /// Makes `cancel` act on this worker's channel for as long as the result is kept.
    pub fn watch(&self, channel: &UnixStream) -> Result<Arc<UnixStream>, Error> {
        let channel = Arc::new(channel.try_clone().map_err(|error| sandbox::cannot_start(&error))?);
        let mut watched = self.0.lock().expect("nothing panics with this lock");
        watched.channel = Arc::downgrade(&channel);
        if watched.is_cancelled { Err(Error::cancelled()) } else { Ok(channel) }
    }

    /// Returns when the worker has killed its sandbox, cleaned up and exited. One that is still
    /// making a long patch after `GRACE` finishes that alone.
    pub fn cancel(&self) {
        let mut watched = self.0.lock().expect("nothing panics with this lock");
        watched.is_cancelled = true;
        let Some(channel) = watched.channel.upgrade() else { return };
        drop(watched);
        let _ = channel.shutdown(Shutdown::Write);
        let deadline = Instant::now() + GRACE;
        let left = || deadline.saturating_duration_since(Instant::now()).into();
        let mut hang_up = [PollFd::new(channel.as_fd(), PollFlags::empty())];
        while ppoll(&mut hang_up, Some(left()), None) == Err(nix::Error::EINTR) {}
    }
}

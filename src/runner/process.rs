//! A worker, as the runner holds it. Dropping it closes the channel, which kills its sandbox.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{ExitStatus, Stdio};

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::channel::{VERSION, WORKER};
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

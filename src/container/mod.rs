//! Has Podman or Docker make a Plan's namespaces and mounts, with our own program as pid 1.

mod engine;
mod layout;

pub use engine::Engine;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use self::layout::Layout;
use crate::host;
use launcher::plan::Plan;

/// The subcommand that runs as pid 1.
pub const CONTAINER_INIT: &str = "__container-init";
/// For the engine to remove a container whose processes are dead.
const CLEARING: Duration = Duration::from_millis(1500);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self(format!("starting the container failed: {}", host::describe(&error)))
    }
}

/// It ends when the supervisor's channel closes, however that happens.
pub struct Container {
    client: Child,
    _scratch: Scratch,
}

/// The directory that has the sandbox's own files. Some have modes that `TempDir` cannot remove.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        host::tree::remove(&self.0);
    }
}

impl Container {
    /// Returns once pid 1 has `ends`, which are those of `Sandbox::detached`.
    pub fn start(
        engine: &Engine,
        plan: &Plan,
        ends: [OwnedFd; 4],
        give_up: &dyn Fn() -> bool,
    ) -> Result<Self, Error> {
        // It holds no prompt and no credential: pid 1 writes those, in the container's own memory.
        let scratch = tempfile::Builder::new()
            .prefix("safe-cli-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/dev/shm")?;
        let scratch = Scratch(scratch.keep());
        let [control_socket, log] = ["control", "log"].map(|name| scratch.0.join(name));
        let listener = UnixListener::bind(&control_socket)?;
        let mut command =
            engine.run(&Layout::new(plan, &scratch.0, &control_socket)?, &scratch.0)?;
        let client = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?)
            .spawn()?;
        let mut container = Self { client, _scratch: scratch };

        while poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], PollTimeout::from(20u8))
            != Ok(1)
        {
            if container.client.try_wait()?.is_some() || give_up() {
                return Err(engine.failure(&fs::read(&log).unwrap_or_default()));
            }
        }
        let (guest, ends) = (listener.accept()?.0, ends.each_ref().map(AsRawFd::as_raw_fd));
        launcher::pass(&guest, &[0], &ends).map_err(io::Error::from)?;
        Ok(container)
    }
}

impl Drop for Container {
    /// A client that is still starting is left to finish: its pid 1 finds no control socket, and exits.
    fn drop(&mut self) {
        let began = Instant::now();
        while matches!(self.client.try_wait(), Ok(None)) && began.elapsed() < CLEARING {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

//! Shows a command large ignored paths through overlayfs, so that they need not be copied.
//!
//! Overlayfs cannot rename a directory of its lower layer, and the kernel neither renames nor links
//! across mounts, nor removes a mount point. A seccomp filter therefore sends such calls to a
//! thread of the supervisor, which makes them through the top of the overlay, where all is one mount.

mod entry;
mod handler;
mod mounts;
mod nodes;
mod operation;
mod probe;
mod rebuild;
mod request;

pub use nodes::show;
pub use probe::{PROBE, is_available, probe};
pub use rebuild::recover;

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::thread::JoinHandle;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;

use self::handler::Handler;
use super::layers::Layers;
use launcher::sys::{self, Notification};

/// An overlay that init has mounted.
struct Overlay {
    layers: Layers,
    /// It shows all of the original, without masks.
    top: OwnedFd,
    device: u64,
}

/// The handler's thread, and the pipe whose closing stops it.
#[derive(Default)]
pub struct Server(Option<(JoinHandle<()>, PipeWriter)>);

impl Server {
    /// Waits for the call in progress. The upper layers do not change after that.
    pub fn finish(self) {
        if let Some((thread, stop)) = self.0 {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Takes the overlays' descriptors from the front of those that init has `passed`.
pub fn serve(all: &[Layers], passed: &mut Vec<OwnedFd>) -> io::Result<Server> {
    let mut overlays = Vec::new();
    let mut next = || if passed.is_empty() { Err(Errno::EMFILE) } else { Ok(passed.remove(0)) };
    for layers in all.iter().filter(|layers| !layers.overlaid.is_empty()) {
        let top = next()?;
        overlays.push(Overlay { layers: layers.clone(), device: fstat(&top)?.st_dev, top });
    }
    if overlays.is_empty() {
        return Ok(Server::default());
    }
    let handler = Handler::new(overlays, next()?)?;
    let socket = next()?;
    let (stopped, stop) = io::pipe()?;
    let work = move || _ = answer_calls(&handler, &socket, &stopped);
    let thread = sys::without_signals(|| std::thread::Builder::new().spawn(work))?;
    Ok(Server(Some((thread, stop))))
}

/// If this returns early, the listener is closed and the filtered calls fail with ENOSYS.
fn answer_calls(handler: &Handler, socket: &OwnedFd, stopped: &PipeReader) -> nix::Result<()> {
    // Capabilities belong to a thread. Without root's, file modes bind it as they bind the command.
    sys::drop_capabilities()?;
    wait_for_input(socket, stopped)?;
    let listener = sys::receive(socket, &mut [0])?.1.pop().ok_or(Errno::EPIPE)?;
    loop {
        wait_for_input(&listener, stopped)?;
        if let Ok(notification) = Notification::receive(&listener) {
            let response = handler.respond(&notification);
            notification.answer(response);
        }
    }
}

/// EPIPE when no more can come, or when the server is stopped.
fn wait_for_input(source: &OwnedFd, stopped: &PipeReader) -> nix::Result<()> {
    let mut polled = [source.as_fd(), stopped.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    while let Err(error) = poll(&mut polled, PollTimeout::NONE) {
        if error != Errno::EINTR {
            return Err(error);
        }
    }
    let has_input = polled[0].revents().is_some_and(|events| events.contains(PollFlags::POLLIN));
    if has_input && polled[1].any() == Some(false) { Ok(()) } else { Err(Errno::EPIPE) }
}

/// A path to an open file, for the calls that take no `O_PATH` descriptor.
fn proc_path(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn errno(error: io::Error) -> Errno {
    error.try_into().unwrap_or(Errno::EIO)
}

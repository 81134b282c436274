//! What the supervisor and init tell each other. The socket's closing tells each that the other died.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::{IoSlice, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::{Deserialize, Serialize};

use super::{Error, Usage};
use crate::plan::{Handover, Plan};
use crate::sys;

#[derive(Serialize, Deserialize)]
pub(super) enum Message<'a> {
    // To init.
    Run(Box<Cow<'a, Plan>>),
    /// The program and its arguments, for a Plan that has none.
    Command(OsString, Vec<OsString>),
    Signal {
        signal: i32,
        to_group: bool,
    },
    KillAll,
    /// Whether the user's terminal would need restoring if the supervisor died now.
    TerminalChanged(bool),
    // To the supervisor.
    /// Comes with the descriptors of the Plan's overlays, a socket for each of its addresses, and
    /// then its shared and inspected directories.
    Listeners,
    /// This message carries the master of the command's PTY.
    Pty,
    /// Comes with the supervisor's end and the command's end of a kept descriptor's relay.
    Kept(RawFd, Handover),
    /// The command has stopped. The number counts the SIGCONTs that init has passed on, so the
    /// supervisor can tell that the message is stale when it has sent more.
    Stopped(u64),
    /// Every process but init is dead.
    Ended {
        status: i32,
        usage: Usage,
    },
    Failed(Error),
}

pub(super) struct Channel {
    pub socket: UnixStream,
    sending: Mutex<()>,
}

impl Channel {
    pub fn pair() -> std::io::Result<[Self; 2]> {
        let sockets: [_; 2] = UnixStream::pair()?.into();
        Ok(sockets.map(Self::over))
    }

    pub fn over(socket: UnixStream) -> Self {
        Self { socket, sending: Mutex::new(()) }
    }

    pub fn send(&self, message: Message) {
        self.send_with(message, &[]);
    }

    /// Hands the supervisor the Plan's sockets and directories, if it has any.
    pub fn send_descriptors<'a>(&self, passed: impl IntoIterator<Item = &'a OwnedFd>) {
        let passed: Vec<_> = passed.into_iter().map(AsRawFd::as_raw_fd).collect();
        if !passed.is_empty() {
            self.send_with(Message::Listeners, &passed);
        }
    }

    /// A failure means that the other side is gone, which `receive` will say.
    pub fn send_with(&self, message: Message, passed: &[RawFd]) {
        let mut frame = postcard::to_extend(&message, vec![0; 4]).expect("a message is plain data");
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_ne_bytes());
        let _turn = self.sending.lock();
        if let Ok(sent) = pass(&self.socket, &frame, passed) {
            let _ = (&self.socket).write_all(&frame[sent..]);
        }
    }

    /// `None` when the other side is gone.
    pub fn receive(&self) -> Option<(Message<'static>, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let (4, passed) = sys::receive(&self.socket, &mut length).ok()? else { return None };
        let mut body = vec![0; u32::from_ne_bytes(length) as usize];
        (&self.socket).read_exact(&mut body).ok()?;
        Some((postcard::from_bytes(&body).ok()?, passed))
    }
}

/// Sends bytes, and descriptors with them.
pub fn pass(socket: &UnixStream, bytes: &[u8], passed: &[RawFd]) -> nix::Result<usize> {
    let rights = &[ControlMessage::ScmRights(passed)][..passed.len().min(1)];
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(bytes)], rights, MsgFlags::MSG_NOSIGNAL, None)
}

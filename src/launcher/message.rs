//! What the supervisor and init tell each other. The socket's closing tells each that the other died.

use std::io::IoSlice;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::socket::{
    AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, sendmsg, socketpair,
};

use super::{Error, Layer, Usage};
use crate::sys;

pub(super) enum Message {
    // To init.
    Proceed,
    Signal {
        signal: Signal,
        to_group: bool,
    },
    KillAll,
    /// Whether the user's terminal would need restoring if the supervisor died now.
    TerminalChanged(bool),
    // To the supervisor.
    Pty {
        master: OwnedFd,
        slave: OwnedFd,
    },
    Stopped,
    /// Every process but init is dead. `input_offset` is how far a file on standard input was read.
    Ended {
        status: ExitStatus,
        usage: Usage,
        input_offset: Option<i64>,
    },
    Failed(Error),
}

pub(super) struct Channel(pub OwnedFd);

type Header = [i64; 6];
const HEADER: usize = size_of::<Header>();
const TEXT: usize = 4600;

pub(super) fn channel() -> nix::Result<(Channel, Channel)> {
    socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
        .map(|(one, other)| (Channel(one), Channel(other)))
}

impl Channel {
    /// A failure means that the other side is gone, which `receive` will say.
    pub fn send(&self, message: Message) {
        let (mut text, mut passed): (&[u8], Vec<RawFd>) = (&[], Vec::new());
        let header: Header = match &message {
            Message::Proceed => [0; 6],
            Message::Signal { signal, to_group } => [1, *signal as i64, *to_group as i64, 0, 0, 0],
            Message::KillAll => [2, 0, 0, 0, 0, 0],
            Message::TerminalChanged(changed) => [3, *changed as i64, 0, 0, 0, 0],
            Message::Pty { master, slave } => {
                passed = vec![master.as_raw_fd(), slave.as_raw_fd()];
                [4, 0, 0, 0, 0, 0]
            }
            Message::Stopped => [5, 0, 0, 0, 0, 0],
            Message::Ended { status, usage, input_offset } => {
                let [user, system] = [usage.user, usage.system].map(|time| time.as_micros() as i64);
                let (status, peak) = (status.into_raw().into(), usage.peak_rss_bytes as i64);
                [6, status, user, system, peak, input_offset.unwrap_or(-1)]
            }
            Message::Failed(error) => {
                text = &error.step.as_bytes()[..error.step.len().min(TEXT)];
                [7, error.layer as i64, error.cause as i64, 0, 0, 0]
            }
        };
        let header = header.map(i64::to_ne_bytes);
        let parts = [IoSlice::new(header.as_flattened()), IoSlice::new(text)];
        let rights = [ControlMessage::ScmRights(&passed)];
        let rights = &rights[..passed.len().min(1)];
        let _ = sendmsg::<()>(self.0.as_raw_fd(), &parts, rights, MsgFlags::MSG_NOSIGNAL, None);
    }

    /// `None` when the other side is gone.
    pub fn receive(&self) -> Option<Message> {
        let mut buffer = [0; HEADER + TEXT];
        let (length, mut passed) = loop {
            match sys::receive(&self.0, &mut buffer) {
                // A peer that died with messages unread is reported once, ahead of what it sent.
                Err(Errno::ECONNRESET | Errno::EINTR) => {}
                received => break received.ok()?,
            }
        };
        let (header, text) = buffer[..length].split_at_checked(HEADER)?;
        let header: Header = std::array::from_fn(|i| i64::from_ne_bytes(header.as_chunks().0[i]));
        Some(match header {
            [0, ..] => Message::Proceed,
            [1, signal, to_group, ..] => Message::Signal {
                signal: (signal as i32).try_into().ok()?,
                to_group: to_group != 0,
            },
            [2, ..] => Message::KillAll,
            [3, changed, ..] => Message::TerminalChanged(changed != 0),
            [4, ..] => Message::Pty { slave: passed.pop()?, master: passed.pop()? },
            [5, ..] => Message::Stopped,
            [6, status, user, system, peak, offset] => {
                let [user, system] = [user, system].map(|time| Duration::from_micros(time as u64));
                Message::Ended {
                    status: ExitStatus::from_raw(status as i32),
                    usage: Usage { user, system, peak_rss_bytes: peak as u64 },
                    input_offset: (offset >= 0).then_some(offset),
                }
            }
            [7, layer, cause, ..] => Message::Failed(Error {
                layer: *Layer::ALL.get(layer as usize)?,
                step: String::from_utf8_lossy(text).into(),
                cause: Errno::from_raw(cause as i32),
            }),
            _ => return None,
        })
    }
}

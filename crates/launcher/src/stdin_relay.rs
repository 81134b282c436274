//! Input. The command is offered a copy, and the caller's stream is advanced only by what
//! the command has read, so that the rest is left for whoever reads next.
//!
//! This runs in the supervisor, with the privileges of the user.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{SpliceFFlags, splice, tee};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{MsgFlags, Shutdown, recv, shutdown};
use nix::unistd::write;

use super::error::Context;
use super::relay::{BUFFER, WIDE_PIPE, widen};
use crate::sys;

const PEEK: MsgFlags = MsgFlags::MSG_PEEK.union(MsgFlags::MSG_DONTWAIT);

#[derive(Clone, Copy)]
enum Source {
    Pipe,
    Socket,
    /// A file that this user cannot open by its name.
    File,
}

pub(super) struct InputRelay {
    input: File,
    source: Source,
    pipe: OwnedFd,
    /// If `pipe` is one end of a socket pair: the command's end, and what tells of its reads.
    pair: Option<(Arc<OwnedFd>, Epoll)>,
    null: File,
    /// Bytes that are both in the pipe and still at the head of the input.
    offered: usize,
    total: usize,
    buffer: Vec<u8>,
}

impl InputRelay {
    pub fn to_pipe(input: File, pipe: OwnedFd) -> io::Result<Self> {
        sys::signal_reads(&pipe)?;
        Self::new(input, pipe, None)
    }

    /// `ours` and `commands` are the ends of a socket pair.
    pub fn to_socket(input: File, ours: UnixStream, commands: Arc<OwnedFd>) -> io::Result<Self> {
        ours.set_nonblocking(true)?;
        let reads = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        reads.add(&ours, EpollEvent::new(EpollFlags::EPOLLOUT | EpollFlags::EPOLLET, 0))?;
        Self::new(input, ours.into(), Some((commands, reads)))
    }

    fn new(input: File, pipe: OwnedFd, pair: Option<(Arc<OwnedFd>, Epoll)>) -> io::Result<Self> {
        let source = match input.metadata()?.file_type() {
            kind if kind.is_fifo() => Source::Pipe,
            kind if kind.is_socket() => Source::Socket,
            _ => Source::File,
        };
        let null = File::options().write(true).open("/dev/null")?;
        let buffer = vec![0; if matches!(source, Source::Pipe) { 0 } else { 2 * BUFFER }];
        Ok(Self { input, source, pipe, pair, null, offered: 0, total: 0, buffer })
    }

    /// The descriptor to wait on. Otherwise the command's next read sends SIGIO.
    pub fn waits_on(&self) -> Option<BorrowedFd<'_>> {
        match &self.pair {
            _ if self.offered == 0 => Some(self.input.as_fd()),
            pair => pair.as_ref().map(|(_, reads)| reads.0.as_fd()),
        }
    }

    /// Never blocks. False once the input has ended, or the command has closed it.
    pub fn advance(&mut self) -> bool {
        match self
            .settle()
            .and_then(|()| if self.offered > 0 { Ok(self.offered) } else { self.offer() })
        {
            Ok(offered) => self.offered = offered,
            Err(error) => return error == Errno::EAGAIN,
        }
        self.offered > 0
    }

    /// Takes from the input what the command has read.
    pub fn settle(&mut self) -> nix::Result<()> {
        let mut consumed = self.offered.saturating_sub(self.unread()?);
        self.offered -= consumed;
        if self.total < WIDE_PIPE && self.total + consumed >= WIDE_PIPE {
            widen(&self.input);
            widen(&self.pipe);
        }
        self.total += consumed;
        while consumed > 0 {
            let taken = match self.source {
                Source::Pipe => splice(
                    &self.input,
                    None,
                    &self.null,
                    None,
                    consumed,
                    SpliceFFlags::SPLICE_F_NONBLOCK,
                ),
                Source::Socket => recv(
                    self.input.as_raw_fd(),
                    &mut self.buffer[..consumed],
                    MsgFlags::MSG_DONTWAIT,
                ),
                Source::File => self.input.read(&mut self.buffer[..consumed]).errno(),
            };
            match taken {
                // Another reader of the same input got there first.
                Ok(0) | Err(Errno::EAGAIN) => break,
                taken => consumed -= taken?,
            }
        }
        Ok(())
    }

    fn unread(&mut self) -> nix::Result<usize> {
        let Some((commands, reads)) = &self.pair else {
            return Ok(rustix::io::ioctl_fionread(&self.pipe).errno()? as usize);
        };
        reads.wait(&mut [EpollEvent::empty()], EpollTimeout::ZERO)?;
        match recv(commands.as_raw_fd(), &mut self.buffer, PEEK) {
            Err(Errno::EAGAIN) => Ok(0),
            unread => unread,
        }
    }

    fn offer(&mut self) -> nix::Result<usize> {
        let length = match self.source {
            Source::Pipe => {
                return tee(&self.input, &self.pipe, WIDE_PIPE, SpliceFFlags::SPLICE_F_NONBLOCK);
            }
            Source::Socket => recv(self.input.as_raw_fd(), &mut self.buffer, PEEK)?,
            Source::File => {
                let offset = self.input.stream_position().errno()?;
                self.input.read_at(&mut self.buffer, offset).errno()?
            }
        };
        write(&self.pipe, &self.buffer[..length])
    }
}

impl Drop for InputRelay {
    /// A socket is still open for the other direction, so closing it would not end the input.
    fn drop(&mut self) {
        if self.pair.is_some() {
            let _ = shutdown(self.pipe.as_raw_fd(), Shutdown::Write);
        }
    }
}

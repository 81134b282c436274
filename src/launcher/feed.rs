//! Standard input. The command is offered a copy, and the caller's stream is advanced only by what
//! the command has read, so that the rest is left for whoever reads next.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::fcntl::{SpliceFFlags, splice, tee};
use nix::sys::socket::{MsgFlags, recv};
use nix::unistd::write;

use super::error::Context;
use super::relay::{BUFFER, WIDE_PIPE, widen};
use crate::sys;

#[derive(Clone, Copy)]
pub(super) enum Source {
    Pipe,
    Socket,
    /// One that this user cannot open by its name.
    File,
}

pub(super) struct Feed {
    input: File,
    source: Source,
    pipe: OwnedFd,
    null: File,
    /// Bytes that are both in the pipe and still at the head of the input.
    offered: usize,
    total: usize,
    buffer: Vec<u8>,
}

impl Feed {
    pub fn new(input: File, source: Source, pipe: OwnedFd) -> io::Result<Self> {
        sys::signal_reads(&pipe)?;
        let null = File::options().write(true).open("/dev/null")?;
        let buffer = vec![0; if matches!(source, Source::Pipe) { 0 } else { 2 * BUFFER }];
        Ok(Self { input, source, pipe, null, offered: 0, total: 0, buffer })
    }

    /// The descriptor to wait on. Otherwise the command's next read sends SIGIO.
    pub fn waits_on(&self) -> Option<BorrowedFd<'_>> {
        (self.offered == 0).then(|| self.input.as_fd())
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
        let mut consumed = self.offered.saturating_sub(sys::unread_bytes(&self.pipe)?);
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

    fn offer(&mut self) -> nix::Result<usize> {
        let length = match self.source {
            Source::Pipe => {
                return tee(&self.input, &self.pipe, WIDE_PIPE, SpliceFFlags::SPLICE_F_NONBLOCK);
            }
            Source::Socket => {
                let peek = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
                recv(self.input.as_raw_fd(), &mut self.buffer, peek)?
            }
            Source::File => {
                let offset = self.input.stream_position().errno()?;
                self.input.read_at(&mut self.buffer, offset).errno()?
            }
        };
        write(&self.pipe, &self.buffer[..length])
    }
}

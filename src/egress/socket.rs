//! A TCP connection that counts against the run's bytes, and that never makes a failure look like an end.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use hyper::body::Bytes;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use nix::sys::socket::{Shutdown, shutdown};
use std::os::fd::AsRawFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::ledger::{Ledger, Reason};
use crate::policy::address::Target;

pub(super) struct Socket {
    pub stream: TcpStream,
    /// On the host's side only, so that each byte counts once and our refusals are free.
    meter: Option<(Arc<Ledger>, Target)>,
    finished: AtomicBool,
}

impl Socket {
    pub fn inside(stream: TcpStream) -> Self {
        // Each event of a stream goes at once.
        let _ = stream.set_nodelay(true);
        Self { stream, meter: None, finished: false.into() }
    }

    pub fn outside(stream: TcpStream, ledger: &Arc<Ledger>, target: &Target) -> Self {
        let mut socket = Self::inside(stream);
        socket.meter = Some((Arc::clone(ledger), target.clone()));
        socket
    }

    /// With the bytes that hyper had read past the HTTP head.
    pub fn from_upgrade(upgraded: Upgraded) -> (Self, Bytes) {
        let parts =
            upgraded.downcast::<TokioIo<Self>>().expect("every upgradable connection is a Socket");
        (parts.io.into_inner(), parts.read_buf)
    }

    /// Says that all has been sent.
    pub fn finish(&self) -> io::Result<()> {
        self.finished.store(true, Relaxed);
        Ok(shutdown(self.stream.as_raw_fd(), Shutdown::Write)?)
    }

    /// Tries `transfer` with as many of `wanted` bytes as the run has left, and counts what it moves.
    pub fn attempt(
        &self,
        direction: Interest,
        wanted: usize,
        transfer: impl FnOnce(usize) -> nix::Result<usize>,
    ) -> io::Result<usize> {
        let Some((ledger, target)) = &self.meter else {
            return self.stream.try_io(direction, || Ok(transfer(wanted)?));
        };
        let room = ledger.room().min(wanted as u64) as usize;
        // The end of a stream is no byte, so one that fits exactly is whole.
        if room == 0
            && wanted > 0
            && (direction.is_writable()
                || self.stream.try_io(direction, || peek(&self.stream))? > 0)
        {
            ledger.record(&Reason::ByteLimit.at(target));
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let moved =
            if room == 0 { 0 } else { self.stream.try_io(direction, || Ok(transfer(room)?))? };
        if direction.is_writable() { &ledger.sent } else { &ledger.received }
            .fetch_add(moved as u64, Relaxed);
        Ok(moved)
    }

    /// As `attempt`, once the socket is ready.
    pub fn poll_transfer(
        &self,
        context: &mut Context,
        direction: Interest,
        wanted: usize,
        mut transfer: impl FnMut(usize) -> nix::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(if direction.is_writable() {
                self.stream.poll_write_ready(context)
            } else {
                self.stream.poll_read_ready(context)
            })?;
            match self.attempt(direction, wanted, &mut transfer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                done => return Poll::Ready(done),
            }
        }
    }
}

fn peek(stream: &TcpStream) -> io::Result<usize> {
    Ok(nix::sys::socket::recv(stream.as_raw_fd(), &mut [0], nix::sys::socket::MsgFlags::MSG_PEEK)?)
}

impl Drop for Socket {
    /// A reset tells the peer that what it got is not the whole.
    fn drop(&mut self) {
        if !self.finished.load(Relaxed) {
            let _ = self.stream.set_zero_linger();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let wanted = buffer.remaining();
        let read = |most| nix::unistd::read(&self.stream, buffer.initialize_unfilled_to(most));
        let length = ready!(self.poll_transfer(context, Interest::READABLE, wanted, read))?;
        buffer.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_transfer(context, Interest::WRITABLE, bytes.len(), |most| {
            nix::unistd::write(&self.stream, &bytes[..most])
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.finish())
    }
}

//! A TCP connection that counts against the run's bytes, and never makes a failure look like an end.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::body::Bytes;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use nix::sys::socket::{MsgFlags, Shutdown, recv, setsockopt, shutdown, sockopt};
use nix::unistd::{read, write};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::accounting::{Accounting, Reason};
use crate::address::Target;

/// How long a connection is kept after one side is done with it.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Socket(Arc<State>);

struct State {
    stream: TcpStream,
    /// On the host's side only, so that each byte counts once and our refusals are free.
    meter: Option<(Arc<Accounting>, Target)>,
    finished: AtomicBool,
    read_to_end: AtomicBool,
    /// The server has stopped taking what we send.
    refused: AtomicBool,
}

impl Socket {
    pub fn inside(stream: TcpStream) -> Self {
        // A peer that has closed looks like one that is waiting, until a probe says otherwise.
        let _ = setsockopt(&stream, sockopt::TcpKeepIdle, &10).and(setsockopt(
            &stream,
            sockopt::TcpKeepInterval,
            &10,
        ));
        let _ = setsockopt(&stream, sockopt::KeepAlive, &true);
        Self::new(stream, None)
    }

    pub fn outside(stream: TcpStream, accounting: &Arc<Accounting>, target: &Target) -> Self {
        Self::new(stream, Some((Arc::clone(accounting), target.clone())))
    }

    fn new(stream: TcpStream, meter: Option<(Arc<Accounting>, Target)>) -> Self {
        // Each event of a stream goes at once.
        let _ = stream.set_nodelay(true);
        // A loopback has no congestion, and the pacing of a default such as BBR only slows it.
        if is_local(&stream) {
            let _ = setsockopt(&stream, sockopt::TcpCongestion, &"reno".into());
        }
        let (finished, read_to_end, refused) = Default::default();
        Self(Arc::new(State { stream, meter, finished, read_to_end, refused }))
    }

    /// With the bytes that hyper had read past the HTTP head.
    pub fn from_upgrade(upgraded: Upgraded) -> (Self, Bytes) {
        let parts =
            upgraded.downcast::<TokioIo<Self>>().expect("every upgradable connection is a Socket");
        (parts.io.into_inner(), parts.read_buf)
    }

    /// Says that all has been sent.
    pub fn finish(&self) -> io::Result<()> {
        self.0.finished.store(true, Relaxed);
        Ok(shutdown(self.0.stream.as_raw_fd(), Shutdown::Write)?)
    }

    /// Closing with input unread is a reset, and a client that is still sending would miss our answer.
    pub async fn finish_and_drain(&self) {
        let _ = self.finish();
        let discard = |most| read(self, &mut [0; 16 << 10][..most]);
        let _ =
            timeout(LINGER, async { while let Ok(1..) = self.receive(16 << 10, discard).await {} })
                .await;
    }

    /// Runs `work`, but not for long after the peer is gone: a silent server would keep it forever.
    pub async fn while_wanted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let gone = async {
            let _ = self.0.stream.ready(Interest::ERROR).await;
            sleep(LINGER).await;
        };
        tokio::select! {
            done = work => Some(done),
            () = gone => None,
        }
    }

    /// For a stream that has proved busy. A loopback has no delay for its window to be tuned by.
    pub fn expect_bulk(&self) {
        if is_local(&self.0.stream) {
            let _ = setsockopt(self, sockopt::RcvBuf, &(512 << 10));
        }
    }

    pub fn peek(&self) -> nix::Result<usize> {
        recv(self.0.stream.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK)
    }

    /// Calls `take` with the most that it may read, until it does not have to wait.
    pub async fn receive(
        &self,
        most: usize,
        mut take: impl FnMut(usize) -> nix::Result<usize>,
    ) -> io::Result<usize> {
        poll_fn(|context| self.poll_receive(context, most, &mut take)).await
    }

    /// Calls `give` with how much is done and the most that it may write, until `length` is.
    pub async fn send(
        &self,
        length: usize,
        give: impl Fn(usize, usize) -> nix::Result<usize>,
    ) -> io::Result<usize> {
        let mut done = 0;
        while done < length {
            done +=
                poll_fn(|context| self.poll_send(context, length - done, |most| give(done, most)))
                    .await?;
        }
        Ok(length)
    }

    fn poll_receive(
        &self,
        context: &mut Context,
        most: usize,
        take: impl FnMut(usize) -> nix::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let length = ready!(self.poll_transfer(context, Interest::READABLE, most, take))?;
        if length == 0 && most > 0 {
            self.0.read_to_end.store(true, Relaxed);
            // The failed write took the socket's error, which the reader must see too.
            if self.0.refused.load(Relaxed) {
                return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
            }
        }
        Poll::Ready(Ok(length))
    }

    fn poll_send(
        &self,
        context: &mut Context,
        most: usize,
        give: impl FnMut(usize) -> nix::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let sent = ready!(self.poll_transfer(context, Interest::WRITABLE, most, give));
        let is_refusal = sent.as_ref().is_err_and(|error| {
            matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
        });
        // A server may answer and close in mid-upload. The reader gets that answer, then fails for us.
        if is_refusal && self.0.meter.is_some() && !self.0.read_to_end.load(Relaxed) {
            self.0.refused.store(true, Relaxed);
            return Poll::Pending;
        }
        Poll::Ready(sent)
    }

    fn poll_transfer(
        &self,
        context: &mut Context,
        direction: Interest,
        most: usize,
        mut transfer: impl FnMut(usize) -> nix::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let stream = &self.0.stream;
        loop {
            ready!(if direction.is_writable() {
                stream.poll_write_ready(context)
            } else {
                stream.poll_read_ready(context)
            })?;
            match stream
                .try_io(direction, || self.counted(direction.is_writable(), most, &mut transfer))
            {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                done => return Poll::Ready(done),
            }
        }
    }

    fn counted(
        &self,
        sending: bool,
        most: usize,
        transfer: impl FnOnce(usize) -> nix::Result<usize>,
    ) -> io::Result<usize> {
        let Some((accounting, target)) = &self.0.meter else { return Ok(transfer(most)?) };
        match accounting.room().min(most as u64) {
            // The end of a stream is no byte, so one that fits exactly is whole.
            0 if most == 0 || !sending && self.peek()? == 0 => Ok(0),
            0 => {
                accounting.record(&Reason::ByteLimit.at(target));
                Err(ErrorKind::QuotaExceeded.into())
            }
            room => {
                let moved = transfer(room as usize)?;
                if sending { &accounting.sent } else { &accounting.received }
                    .fetch_add(moved as u64, Relaxed);
                Ok(moved)
            }
        }
    }
}

fn is_local(stream: &TcpStream) -> bool {
    stream.peer_addr().is_ok_and(|peer| peer.ip().is_loopback())
}

impl Drop for State {
    /// A reset tells the peer that what it got is not the whole.
    fn drop(&mut self) {
        if !self.finished.load(Relaxed) {
            let _ = self.stream.set_zero_linger();
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.stream.as_fd()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let most = buffer.remaining();
        let length = ready!(self.poll_receive(context, most, |most| read(
            &*self,
            buffer.initialize_unfilled_to(most)
        )))?;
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
        self.poll_send(context, bytes.len(), |most| write(&*self, &bytes[..most]))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.finish())
    }
}

//! Where a service's connections come from.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{getsockopt, sockopt};
use tokio::io::Interest;
use tokio::net::UnixStream;

use launcher::sys;

pub enum Entrance {
    /// It listens inside the sandbox.
    Listener(tokio::net::TcpListener),
    /// With no network namespace, init sends each connection.
    Feed(UnixStream),
}

impl Entrance {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        fcntl(&socket, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        match getsockopt(&socket, sockopt::AcceptConn)? {
            true => TcpListener::from(socket).try_into().map(Self::Listener),
            false => UnixStream::from_std(socket.into()).map(Self::Feed),
        }
    }

    pub async fn next(&self) -> io::Result<tokio::net::TcpStream> {
        match self {
            Self::Listener(listener) => Ok(listener.accept().await?.0),
            Self::Feed(feed) => feed.async_io(Interest::READABLE, || self.waiting()).await,
        }
    }

    /// `WouldBlock` if there is none, whatever the runtime has heard so far.
    pub fn waiting(&self) -> io::Result<tokio::net::TcpStream> {
        let stream = match self {
            Self::Listener(listener) => {
                TcpListener::from(listener.as_fd().try_clone_to_owned()?).accept()?.0
            }
            Self::Feed(feed) => sys::receive(feed, &mut [0])?
                .1
                .pop()
                .map(TcpStream::from)
                .ok_or(io::ErrorKind::UnexpectedEof)?,
        };
        stream.set_nonblocking(true).and_then(|()| stream.try_into())
    }
}

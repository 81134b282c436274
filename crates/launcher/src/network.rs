//! The network namespace. It is the slowest to make, so a thread does that while init mounts.
//!
//! This runs in init, which still has every capability in its user namespace.

use std::net::SocketAddrV4;
use std::os::fd::{AsRawFd, OwnedFd};
use std::thread::{self, JoinHandle};

use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, SockaddrIn};

use super::error::{Context, Error, Layer};

use crate::{hooks, sys};

pub(super) struct Network(JoinHandle<Result<OwnedFd, Error>>);

impl Network {
    pub fn begin() -> Result<Self, Error> {
        let create = || {
            unshare(CloneFlags::CLONE_NEWNET)
                .during(Layer::Namespaces, "creating the network namespace")?;
            sys::set_loopback(true).during(Layer::Capabilities, "bringing the loopback up")?;
            sys::network_namespace().during(Layer::Capabilities, "opening the network namespace")
        };
        thread::Builder::new()
            .stack_size(64 << 10)
            .spawn(create)
            .map(Self)
            .during(Layer::Process, "starting a thread")
    }

    /// Joins the thread, which leaves init with only one, and moves init into the namespace.
    pub fn enter(self, loopback: bool) -> Result<(), Error> {
        let namespace = self.0.join().expect("making a namespace does not panic")?;
        if hooks::without("network") {
            return Ok(());
        }
        setns(namespace, CloneFlags::CLONE_NEWNET)
            .during(Layer::Capabilities, "entering the network namespace")?;
        if !loopback {
            // The thread brought it up before the Plan was known.
            sys::set_loopback(false).during(Layer::Capabilities, "taking the loopback down")?;
        }
        Ok(())
    }
}

/// A socket stays in the namespace that it was made in, so the supervisor accepts from inside.
/// Needs the host's /proc.
pub(super) fn listen(addresses: &[SocketAddrV4]) -> Result<Vec<OwnedFd>, Error> {
    let listen = |&address: &SocketAddrV4| {
        let listener = socket::socket(
            AddressFamily::Inet,
            SockType::Stream,
            SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
            None,
        )?;
        socket::bind(listener.as_raw_fd(), &SockaddrIn::from(address))?;
        socket::listen(&listener, Backlog::MAXCONN)?;
        Ok(listener)
    };
    // The host's default may pace its sending, as BBR does, which only slows a loopback.
    let _ = std::fs::write("/proc/sys/net/ipv4/tcp_congestion_control", "reno");
    addresses.iter().map(listen).collect::<nix::Result<_>>().during(Layer::Egress, "listening")
}

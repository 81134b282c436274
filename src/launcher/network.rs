//! The network namespace. It is the slowest to make, so a thread does that while init mounts.

use std::os::fd::OwnedFd;
use std::thread::{self, JoinHandle};

use nix::sched::{CloneFlags, setns, unshare};

use super::error::{Context, Error, Layer};
use crate::sys;

pub(super) struct Network(JoinHandle<Result<OwnedFd, Error>>);

impl Network {
    pub fn begin() -> Result<Self, Error> {
        let create = || {
            unshare(CloneFlags::CLONE_NEWNET)
                .during(Layer::Namespaces, "creating the network namespace")?;
            sys::set_loopback(true).during(Layer::Capabilities, "bringing the loopback up")?;
            sys::network_namespace().during(Layer::Capabilities, "opening the network namespace")
        };
        thread::Builder::new().spawn(create).map(Self).during(Layer::Process, "starting a thread")
    }

    /// Leaves init with one thread again.
    pub fn enter(self, loopback: bool) -> Result<(), Error> {
        let namespace = self.0.join().expect("making a namespace does not panic")?;
        setns(namespace, CloneFlags::CLONE_NEWNET)
            .and_then(|()| if loopback { Ok(()) } else { sys::set_loopback(false) })
            .during(Layer::Capabilities, "entering the network namespace")
    }
}

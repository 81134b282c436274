//! The network namespace. The kernel takes as long to make it as to make all the mounts, so a
//! second thread does that meanwhile.

use std::os::fd::OwnedFd;
use std::thread;

use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

use super::error::{Context, Error, Layer};
use crate::sys;

/// Runs `other_work`, and leaves this thread in a new network namespace.
pub(super) fn enter_during<T>(
    loopback: bool,
    other_work: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    let (namespace, result) = thread::scope(|scope| {
        let maker = thread::Builder::new().spawn_scoped(scope, || create(loopback));
        let maker = maker.during(Layer::Process, "starting a thread")?;
        let result = other_work();
        Ok((maker.join().expect("making a namespace does not panic"), result))
    })?;
    let (namespace, result) = (namespace?, result?);
    setns(namespace, CloneFlags::CLONE_NEWNET)
        .during(Layer::Capabilities, "entering the network namespace")?;
    Ok(result)
}

fn create(loopback: bool) -> Result<OwnedFd, Error> {
    unshare(CloneFlags::CLONE_NEWNET)
        .during(Layer::Namespaces, "creating the network namespace")?;
    let handle = socket(AddressFamily::Unix, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)
        .during(Layer::Process, "creating a socket")?;
    if loopback {
        sys::raise_loopback(&handle).during(Layer::Capabilities, "bringing the loopback up")?;
    }
    sys::network_namespace(&handle).during(Layer::Capabilities, "opening the network namespace")
}

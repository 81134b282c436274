//! The one decision and the one dialer. Only a `Permit` can be dialled.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::accounting::{Denial, Reason};
use super::upstream::{Hop, Upstream};
use super::vet;
use crate::address::{Host, Pattern, Target};
use launcher::describe;

/// For resolving and connecting, and for each handshake after that.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
/// For an address that has another behind it.
const ATTEMPT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Destinations {
    pub allow: BTreeSet<Pattern>,
    pub resolve: BTreeMap<String, IpAddr>,
    pub upstream: Upstream,
}

/// What a gateway is for. It is no part of a `Config`, so no policy or flag can choose it.
pub enum Mode {
    /// Only the listed destinations can be reached.
    Enforce,
    /// For `policy learn`: names that are not listed are allowed too, and recorded.
    Learn(Reached),
    /// For `policy verify`: each decision stands, but every connection goes to this address, and
    /// no name is resolved.
    Redirect(SocketAddr),
}

#[derive(Clone, Default)]
pub struct Reached(pub Arc<Mutex<BTreeSet<Target>>>);

impl Reached {
    /// An address or a name of this machine's is never allowed unasked.
    fn note(&self, target: &Target) -> bool {
        let is_name = matches!(target.host, Host::Name(_)) && !target.host.is_loopback();
        is_name && self.0.lock().map(|mut all| all.insert(target.clone())).is_ok()
    }
}

/// A target that the policy allows.
#[derive(Clone, PartialEq)]
pub(super) struct Permit {
    target: Target,
    by_operator: bool,
}

impl Permit {
    /// For a target that the command did not choose: a route's origin, or a forwarded port.
    pub fn of_operator(target: Target) -> Self {
        Self { target, by_operator: true }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }
}

/// The resolver and the sockets, which tests replace.
pub(super) trait Network {
    type Stream;
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>>;
    async fn connect(&self, address: SocketAddr) -> io::Result<Self::Stream>;
}

pub(super) struct System;

impl Network for System {
    type Stream = TcpStream;

    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        launcher::sys::use_built_in_resolver();
        Ok(lookup_host((name, 0)).await?.map(|found| found.ip()).collect())
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        TcpStream::connect(address).await
    }
}

pub(super) struct Dialer<N> {
    destinations: Destinations,
    mode: Mode,
    network: N,
}

impl<N: Network> Dialer<N> {
    pub fn new(destinations: Destinations, mode: Mode, network: N) -> Self {
        Self { destinations, mode, network }
    }

    pub fn decide(&self, target: Target) -> Result<Permit, Denial> {
        let allow = &self.destinations.allow;
        let is_listed =
            Pattern::from(target.clone()).and_wider().any(|entry| allow.contains(&entry));
        if is_listed || matches!(&self.mode, Mode::Learn(reached) if reached.note(&target)) {
            return Ok(Permit { target, by_operator: false });
        }
        Err(Reason::NotAllowed(target.clone()).at(target))
    }

    /// Connects to the target, or to the upstream proxy that stands before it and is then returned.
    /// `plain` picks the proxy for plain HTTP.
    pub async fn dial(
        &self,
        permit: &Permit,
        plain: bool,
    ) -> Result<(N::Stream, Option<Hop>), Denial> {
        let target = &permit.target;
        if let Mode::Redirect(address) = self.mode {
            let connected = self.connect(vec![address.ip()], address.port()).await;
            return Ok((connected.map_err(|reason| reason.at(target))?, None));
        }
        // The proxy would take a loopback for its own, and resolve a name that the operator has.
        let pinned = matches!(&target.host, Host::Name(name) if self.destinations.resolve.contains_key(name));
        let local = pinned || target.host.is_loopback() || permit.by_operator && plain;
        let hop = self.destinations.upstream.hop(target, plain).filter(|_| !local);
        let connected = timeout(PATIENCE, async {
            match &hop {
                Some(hop) => {
                    self.connect(self.addresses(&hop.target.host).await?, hop.target.port).await
                }
                None => self.connect(self.vetted(permit).await?, target.port).await,
            }
        });
        match connected
            .await
            .unwrap_or_else(|_| Err(Reason::Unreachable("connecting timed out".into())))
        {
            Ok(stream) => Ok((stream, hop)),
            Err(Reason::Unreachable(cause)) if hop.is_some() => {
                Err(Reason::Unreachable(format!("the upstream proxy: {cause}")).at(target))
            }
            Err(reason) => Err(reason.at(target)),
        }
    }

    /// Resolves once, and keeps what is public or was named by the operator.
    async fn vetted(&self, Permit { target, by_operator }: &Permit) -> Result<Vec<IpAddr>, Reason> {
        let name = match &target.host {
            Host::Name(name) if !self.destinations.resolve.contains_key(name) => name,
            named => return self.addresses(named).await,
        };
        if *by_operator && name == "localhost" {
            return Ok(vec![Ipv4Addr::LOCALHOST.into()]);
        }
        let named = |&address: &IpAddr| {
            self.decide(Target { host: Host::Address(address), port: target.port }).is_ok()
        };
        let found = self.addresses(&target.host).await?.into_iter();
        match found.partition::<Vec<_>, _>(|address| vet::is_public(*address) || named(address)) {
            (good, bad) if good.is_empty() && !bad.is_empty() => {
                Err(Reason::PrivateAddress(target.host.clone(), bad[0]))
            }
            (good, _) => Ok(good),
        }
    }

    async fn addresses(&self, host: &Host) -> Result<Vec<IpAddr>, Reason> {
        let name = match host {
            Host::Address(address) => return Ok(vec![*address]),
            Host::Name(name) => name,
        };
        if let Some(pinned) = self.destinations.resolve.get(name) {
            return Ok(vec![*pinned]);
        }
        let found = self.network.resolve(name).await.unwrap_or_default();
        Ok(found.iter().map(IpAddr::to_canonical).collect())
    }

    async fn connect(&self, addresses: Vec<IpAddr>, port: u16) -> Result<N::Stream, Reason> {
        let mut cause = "the name does not resolve".to_owned();
        for (index, &address) in addresses.iter().enumerate() {
            let patience = if index + 1 < addresses.len() { ATTEMPT } else { PATIENCE };
            match timeout(patience, self.network.connect((address, port).into())).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => cause = format!("connecting failed: {}", describe(&error)),
                Err(_) => cause = "connecting timed out".into(),
            }
        }
        Err(Reason::Unreachable(cause))
    }
}

#[cfg(test)]
#[path = "dial_tests.rs"]
mod tests;

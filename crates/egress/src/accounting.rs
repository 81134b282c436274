//! A run's limits, what it has used, and what it was refused.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use crate::address::{Host, Target};

/// Kinds of denial, and delegated names, that are kept. The command chooses how many there are.
const MAX_KEPT: usize = 10_000;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// HTTP requests, tunnels and forwarded connections.
    pub requests: u64,
    /// Open at once.
    pub connections: u64,
    /// Of each request that we can see.
    pub body_bytes: u64,
    /// Sent and received together.
    pub bytes: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Denial {
    /// `HOST:PORT`, or the service if no host could be made out.
    pub host: String,
    pub reason: Reason,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    NotAllowed(Target),
    PrivateAddress(Host, IpAddr),
    /// The name that the TLS handshake asked for, if it could be read.
    ServerName(Option<Target>),
    Malformed(&'static str),
    /// The route, and the method and path.
    NotInRoute(String, String),
    /// The warden of a model call said no.
    Lockdown(String),
    RequestLimit,
    ConnectionLimit,
    BodyLimit,
    ByteLimit,
    /// It was allowed, and the far end failed.
    Unreachable(String),
    /// The server closed a kept connection. So do we, since clients know to try again after that.
    Stale,
}

impl Reason {
    pub fn at(self, host: impl ToString) -> Denial {
        Denial { host: host.to_string(), reason: self }
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::NotAllowed(_) => "host_not_allowed",
            Self::PrivateAddress(..) => "private_address",
            Self::ServerName(_) => "server_name",
            Self::Malformed(_) => "malformed",
            Self::NotInRoute(..) => "not_in_route",
            Self::Lockdown(_) => "lockdown",
            Self::RequestLimit => "request_limit",
            Self::ConnectionLimit => "connection_limit",
            Self::BodyLimit => "body_limit",
            Self::ByteLimit => "byte_limit",
            Self::Unreachable(_) | Self::Stale => "unreachable",
        }
    }

    /// What would allow it.
    pub fn fix(&self) -> Option<String> {
        Some(match self {
            Self::NotAllowed(target) | Self::ServerName(Some(target)) => {
                // Brackets mean something to a shell.
                let flag = target.short(443);
                if flag.starts_with('[') {
                    format!("--allow-host '{flag}'")
                } else {
                    format!("--allow-host {flag}")
                }
            }
            Self::PrivateAddress(host, address) => format!("--resolve {host}={address}"),
            Self::NotInRoute(route, _) => {
                format!("declare the route \"{route}\" in a policy, with this request")
            }
            Self::RequestLimit => "raise --max-requests".into(),
            Self::ConnectionLimit => "raise --max-connections".into(),
            Self::BodyLimit => "raise --max-body".into(),
            Self::ByteLimit => "raise --max-network-bytes".into(),
            Self::ServerName(None)
            | Self::Malformed(_)
            | Self::Lockdown(_)
            | Self::Unreachable(_)
            | Self::Stale => {
                return None;
            }
        })
    }
}

/// The command reads this too, so it leaves out what the host's resolver said.
impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotAllowed(_) => out.write_str("the policy does not allow this host and port"),
            Self::PrivateAddress(..) => {
                out.write_str("the name leads to an address that is not public")
            }
            Self::ServerName(Some(asked)) => {
                write!(out, "the TLS handshake asked for {}, which is not allowed", asked.host)
            }
            Self::ServerName(None) => {
                out.write_str("the tunnel did not open with a TLS handshake that names a server")
            }
            Self::Malformed(problem) => write!(out, "bad request: {problem}"),
            Self::NotInRoute(route, request) => {
                write!(out, "the route {route} does not have {request}")
            }
            Self::RequestLimit => out.write_str("the run has made all the requests that it may"),
            Self::ConnectionLimit => out.write_str("too many connections are open at once"),
            Self::BodyLimit => out.write_str("the request's body is too large"),
            Self::ByteLimit => out.write_str("the run has moved all the bytes that it may"),
            Self::Lockdown(cause) => out.write_str(cause),
            Self::Unreachable(cause) => out.write_str(cause),
            Self::Stale => out.write_str("the server closed the connection"),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub requests: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// Each with how often.
    pub denials: BTreeMap<Denial, u64>,
    pub denials_left_out: u64,
    /// Names that an upstream proxy resolved, so that their addresses were not vetted here.
    pub delegated: BTreeSet<String>,
}

/// Hears of each denial as it happens.
pub type Listener = Box<dyn Fn(&Denial) + Send + Sync>;

pub(super) struct Accounting {
    pub limits: Limits,
    pub sent: AtomicU64,
    pub received: AtomicU64,
    rest: Mutex<Summary>,
    listener: Option<Listener>,
}

impl Accounting {
    pub fn new(limits: Limits, listener: Option<Listener>) -> Self {
        Self { limits, listener, sent: 0.into(), received: 0.into(), rest: Mutex::default() }
    }

    pub fn begin_request(&self) -> Result<(), Reason> {
        let mut rest = self.rest();
        if rest.requests == self.limits.requests {
            return Err(Reason::RequestLimit);
        } else if self.room() == 0 {
            return Err(Reason::ByteLimit);
        }
        rest.requests += 1;
        Ok(())
    }

    /// The bytes that may still move. One thread does all the moving, so this is exact.
    pub fn room(&self) -> u64 {
        self.limits.bytes.unwrap_or(u64::MAX)
            - self.sent.load(Relaxed)
            - self.received.load(Relaxed)
    }

    pub fn record(&self, denial: &Denial) {
        self.listener.iter().for_each(|tell| tell(denial));
        let mut rest = self.rest();
        if rest.denials.len() < MAX_KEPT || rest.denials.contains_key(denial) {
            *rest.denials.entry(denial.clone()).or_default() += 1;
        } else {
            rest.denials_left_out += 1;
        }
    }

    pub fn delegate(&self, name: &str) {
        let mut rest = self.rest();
        if rest.delegated.len() < MAX_KEPT {
            rest.delegated.insert(name.into());
        }
    }

    pub fn summary(&self) -> Summary {
        Summary {
            bytes_sent: self.sent.load(Relaxed),
            bytes_received: self.received.load(Relaxed),
            ..self.rest().clone()
        }
    }

    fn rest(&self) -> MutexGuard<'_, Summary> {
        self.rest.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

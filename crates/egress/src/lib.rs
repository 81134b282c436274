//! A sandbox's only ways out: the allowlist proxy, forwarded ports and the credential broker.
//!
//! They run on the host, on one thread of the supervisor, and accept on sockets that were made
//! inside the sandbox's network namespace. Nothing listens on the host.

mod accounting;
pub mod address;
mod broker;
mod dial;
mod exchange;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod listener;
mod proxy;
mod redact;
pub mod route;
mod server;
mod sni;
mod socket;
mod tls;
mod tunnel;
mod upstream;
mod vet;

pub use accounting::{Denial, Limits, Listener, Reason, Summary};
pub use broker::{Broker, Head, Inspector};
pub use dial::{Destinations, Mode, Reached};
pub use exchange::{Body, Failure};
pub use redact::Key;
pub use tls::{BUNDLES, system_certificates};
pub use upstream::Upstream;
pub use vet::is_public;

use std::io;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::oneshot;

use self::accounting::Accounting;
use self::dial::{Dialer, System};

/// Unlike a Plan this holds keys, so it never leaves the supervisor.
pub struct Config {
    /// One for each address that the Plan listens on, in order.
    pub services: Vec<Service>,
    pub destinations: Destinations,
    /// CA certificates as PEM, if the system's are not enough.
    pub certificates: Option<Vec<u8>>,
    pub limits: Limits,
    pub on_denial: Option<Listener>,
}

pub enum Service {
    Proxy,
    Forward(u16),
    Broker(Box<Broker>),
}

/// What every connection of a run shares.
struct Shared {
    dialer: Dialer<System>,
    accounting: Arc<Accounting>,
    tls: tls::Client,
}

pub struct Gateway {
    accounting: Arc<Accounting>,
    stop: oneshot::Sender<Duration>,
    thread: JoinHandle<()>,
}

impl Gateway {
    pub fn start(config: Config, mode: Mode, listeners: Vec<OwnedFd>) -> io::Result<Self> {
        // Each connection takes at least two. The command has its own limits by now.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(16)
            .build()?;
        let register = |listener: OwnedFd| {
            let _inside = runtime.enter();
            listener::Entrance::new(listener)
        };
        let listeners = listeners.into_iter().map(register).collect::<io::Result<Vec<_>>>()?;
        let accounting = Arc::new(Accounting::new(config.limits, config.on_denial));
        let shared = Shared {
            dialer: Dialer::new(config.destinations, mode, System),
            accounting: Arc::clone(&accounting),
            tls: tls::Client::new(config.certificates),
        };
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().spawn(move || {
            runtime.block_on(server::serve(
                shared,
                listeners.into_iter().zip(config.services),
                stopped,
            ));
            // A resolver that is still waiting must not hold up the exit.
            runtime.shutdown_background();
        })?;
        Ok(Self { accounting, stop, thread })
    }

    /// Once the sandbox is dead. What it sent through a tunnel has `grace` to be passed on.
    pub fn finish(self, grace: Duration) -> Summary {
        let _ = self.stop.send(grace);
        let _ = self.thread.join();
        self.accounting.summary()
    }
}

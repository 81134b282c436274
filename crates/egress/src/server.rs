//! Accepts the command's connections, within the run's limit, and gives each to its service.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::accounting::{Denial, Reason};
use super::dial::{PATIENCE, Permit};
use super::exchange::{self, Link, MAX_BUFFER};
use super::listener::Entrance;
use super::socket::Socket;
use super::{Service, Shared, proxy, tunnel};
use crate::address::{Host, Target};

/// Connections past the limit that are kept just long enough to be told so.
const OVERFLOW: usize = 64;

/// Held while bytes that the command sent may still be on their way out.
#[derive(Clone)]
pub(super) struct Upload(
    #[expect(dead_code, reason = "only its drop is awaited")] mpsc::Sender<()>,
);

/// One connection of the command's, for as long as anything works on it.
pub(super) struct Connection {
    pub shared: Arc<Shared>,
    pub link: Link,
    /// It has become a tunnel, and HTTP is done with it.
    pub tunnelled: AtomicBool,
    uploads: mpsc::WeakSender<()>,
    over_limit: bool,
    _slot: OwnedSemaphorePermit,
}

pub(super) async fn serve(
    shared: Shared,
    services: impl Iterator<Item = (Entrance, Service)>,
    stopped: oneshot::Receiver<Duration>,
) {
    let ((uploads, mut delivered), (closing, closed)) = (mpsc::channel(1), watch::channel(()));
    let slots = (shared.accounting.limits.connections as usize).min(Semaphore::MAX_PERMITS);
    let [slots, overflow] = [slots, OVERFLOW].map(|count| Arc::new(Semaphore::new(count)));
    let door = Door { shared: Arc::new(shared), slots, overflow, uploads };
    for (listener, service) in services {
        tokio::spawn(door.clone().keep(listener, Arc::new(service), closed.clone()));
    }
    let grace = stopped.await.unwrap_or_default();
    drop((closing, door));
    let _ = timeout(grace, delivered.recv()).await;
}

#[derive(Clone)]
struct Door {
    shared: Arc<Shared>,
    slots: Arc<Semaphore>,
    overflow: Arc<Semaphore>,
    uploads: mpsc::Sender<()>,
}

impl Door {
    async fn keep(
        self,
        listener: Entrance,
        service: Arc<Service>,
        mut closed: watch::Receiver<()>,
    ) {
        loop {
            tokio::select! {
                accepted = listener.next() => match accepted {
                    Ok(stream) => self.admit(stream, &service),
                    // Out of descriptors, until a connection closes.
                    Err(_) => sleep(Duration::from_millis(10)).await,
                },
                _ = closed.changed() => break,
            }
        }
        // A command can connect, send and exit before we have accepted.
        while let Ok(stream) = listener.waiting() {
            self.admit(stream, &service);
        }
    }

    fn admit(&self, stream: TcpStream, service: &Arc<Service>) {
        let (socket, service) = (Socket::inside(stream), Arc::clone(service));
        let slot = Arc::clone(&self.slots).try_acquire_owned();
        let over_limit = slot.is_err();
        let Ok(slot) = slot.or_else(|_| Arc::clone(&self.overflow).try_acquire_owned()) else {
            return self.shared.accounting.record(&Reason::ConnectionLimit.at(service.name()));
        };
        let (shared, link, uploads) =
            (Arc::clone(&self.shared), Link::default(), self.uploads.downgrade());
        let connection = Arc::new(Connection {
            tunnelled: false.into(),
            shared,
            link,
            uploads,
            over_limit,
            _slot: slot,
        });
        match *service {
            Service::Forward(port) => {
                tokio::spawn(connection.forward(socket, port, Upload(self.uploads.clone())))
            }
            _ => tokio::spawn(connection.speak_http(socket, service)),
        };
    }
}

impl Connection {
    /// Counts a request against the run's limits.
    pub fn begin(&self, host: impl ToString) -> Result<(), Denial> {
        let admitted = if self.over_limit {
            Err(Reason::ConnectionLimit)
        } else {
            self.shared.accounting.begin_request()
        };
        admitted.map_err(|reason| reason.at(host))
    }

    /// `None` once the run is over.
    pub fn upload(&self) -> Option<Upload> {
        self.uploads.upgrade().map(Upload)
    }

    async fn forward(self: Arc<Self>, inside: Socket, port: u16, upload: Upload) {
        let permit = Permit::of_operator(loopback(port));
        match async {
            self.begin(permit.target()).map(|()| self.shared.open_tunnel(&permit))?.await
        }
        .await
        {
            Ok(outside) => tunnel::run(&inside, outside, async { Ok(Bytes::new()) }, upload).await,
            Err(denial) => self.shared.accounting.record(&denial),
        }
    }

    async fn speak_http(self: Arc<Self>, socket: Socket, service: Arc<Service>) {
        let answer = |request| {
            let (connection, service) = (Arc::clone(&self), Arc::clone(&service));
            async move {
                let answered = match &*service {
                    Service::Broker(broker) => broker.answer(&connection, request).await,
                    _ => proxy::answer(&connection, request).await,
                };
                answered.or_else(|denial| {
                    if denial.reason == Reason::Stale {
                        return Err(denial.reason.code());
                    }
                    connection.shared.accounting.record(&denial);
                    Ok(exchange::refusal(&denial))
                })
            }
        };
        let mut server = http1::Builder::new();
        server
            .timer(TokioTimer::new())
            .header_read_timeout(PATIENCE)
            .max_buf_size(MAX_BUFFER)
            .auto_date_header(false);
        let served = server
            .serve_connection(TokioIo::new(socket.clone()), service_fn(answer))
            .with_upgrades();
        match socket.while_wanted(served).await {
            Some(Err(error)) if error.is_parse() => {
                let malformed = Reason::Malformed("its head is not HTTP/1, or is over 64 KiB");
                self.shared.accounting.record(&malformed.at(service.name()));
            }
            // No next request came, perhaps because the last reply is still being read.
            Some(Err(error)) if error.is_timeout() => {}
            Some(Ok(())) if !self.tunnelled.load(Relaxed) => {}
            _ => return,
        }
        socket.finish_and_drain().await;
    }
}

impl Service {
    pub(super) fn name(&self) -> String {
        match self {
            Self::Proxy => "the proxy".into(),
            Self::Forward(port) => loopback(*port).to_string(),
            Self::Broker(broker) => broker.origin.target.to_string(),
        }
    }
}

fn loopback(port: u16) -> Target {
    Target { host: Host::Address([127, 0, 0, 1].into()), port }
}

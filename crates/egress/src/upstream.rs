//! The proxy that the host itself must go through, as its environment names it.

use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use super::Shared;
use super::accounting::{Denial, Reason};
use super::dial::{PATIENCE, Permit};
use super::redact::Key;
use super::socket::Socket;
use crate::address::{Host, Target};

#[derive(Default)]
pub struct Upstream {
    matcher: Option<Matcher>,
    /// The entries of `NO_PROXY` that have a port, which the matcher does not read.
    direct: Vec<Target>,
}

pub(super) struct Hop {
    pub target: Target,
    pub credentials: Option<HeaderValue>,
}

impl Hop {
    pub fn secret(&self) -> Option<Key> {
        Key::of_any_length(self.credentials.as_ref()?.to_str().ok()?.strip_prefix("Basic ")?)
    }
}

impl Upstream {
    /// A setting that we cannot use is an error, and never a direct connection. The error is the
    /// variable's name: its value may hold a password.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let find = |name: &str| {
            let names = [name.to_lowercase(), name.into()];
            names
                .into_iter()
                .find_map(|name| Some((variable(&name).filter(|value| !value.is_empty())?, name)))
        };
        let checked = |name| {
            let Some((url, name)) = find(name) else { return Ok(None) };
            let alone = Self {
                matcher: Some(Matcher::builder().all(&url).build_lossy()),
                direct: Vec::new(),
            };
            let any = Target { host: Host::Name("any.test".into()), port: 443 };
            alone.hop(&any, false).and(Some(Some(url))).ok_or(name)
        };
        let (secure, plain) = (checked("HTTPS_PROXY")?, checked("HTTP_PROXY")?);
        // Desktops set ALL_PROXY to SOCKS beside the other two.
        let rest = checked("ALL_PROXY")
            .or_else(|name| secure.clone().or(plain.clone()).map(Some).ok_or(name))?;
        if [&secure, &plain, &rest].iter().all(|url| url.is_none()) {
            return Ok(Self::default());
        }
        let [secure, plain] = [secure, plain].map(|url| url.or(rest.clone()).unwrap_or_default());
        let exempt = find("NO_PROXY").unwrap_or_default().0.replace("*.", ".");
        let direct =
            exempt.split(',').filter_map(|entry| Target::parse(entry.trim(), 0).ok()).collect();
        Ok(Self {
            matcher: Some(Matcher::builder().https(secure).http(plain).no(exempt).build_lossy()),
            direct,
        })
    }

    pub fn is_set(&self) -> bool {
        self.matcher.is_some()
    }

    pub(super) fn hop(&self, target: &Target, plain: bool) -> Option<Hop> {
        let url: Uri =
            format!("{}://{target}", if plain { "http" } else { "https" }).parse().ok()?;
        let proxy = self
            .matcher
            .as_ref()
            .filter(|_| !self.direct.contains(target))?
            .intercept(&url)
            .filter(|proxy| proxy.uri().scheme_str() == Some("http"))?;
        let target = Target::parse(proxy.uri().authority()?.as_str(), 80).ok()?;
        Some(Hop { target, credentials: proxy.basic_auth().cloned() })
    }
}

impl Shared {
    /// A counted connection to the target, or to the upstream proxy that is returned with it.
    pub(super) async fn connect(
        &self,
        permit: &Permit,
        plain: bool,
    ) -> Result<(Socket, Option<Hop>), Denial> {
        let (stream, hop) = self.dialer.dial(permit, plain).await?;
        if let (Some(_), Host::Name(name)) = (&hop, &permit.target().host) {
            self.accounting.delegate(name);
        }
        Ok((Socket::outside(stream, &self.accounting, permit.target()), hop))
    }

    /// A stream of bytes to the target, with any that it has sent already.
    pub(super) async fn open_tunnel(&self, permit: &Permit) -> Result<(Socket, Bytes), Denial> {
        let (socket, hop) = self.connect(permit, false).await?;
        let Some(hop) = hop else { return Ok((socket, Bytes::new())) };
        let target = permit.target();
        let asked = timeout(PATIENCE, ask_for_tunnel(socket, hop, target.to_string())).await;
        let opened = asked.unwrap_or_else(|_| Err("did not answer".into()));
        opened.map_err(|problem| {
            Reason::Unreachable(format!("the upstream proxy {problem}")).at(target)
        })
    }
}

/// Of the proxy's answer only the status is kept, as the rest may repeat its credentials.
async fn ask_for_tunnel(
    socket: Socket,
    hop: Hop,
    target: String,
) -> Result<(Socket, Bytes), String> {
    let broke = |_| "broke off".to_owned();
    let mut request = Request::connect(&target)
        .header(HOST, &target)
        .body(Empty::<Bytes>::new())
        .or(Err("cannot be asked for this"))?;
    request
        .headers_mut()
        .extend(hop.credentials.map(|credentials| (PROXY_AUTHORIZATION, credentials)));
    let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await.map_err(broke)?;
    tokio::spawn(connection.with_upgrades());
    let response = sender.send_request(request).await.map_err(broke)?;
    if !response.status().is_success() {
        return Err(format!("answered {}", response.status()));
    }
    Ok(Socket::from_upgrade(hyper::upgrade::on(response).await.map_err(broke)?))
}

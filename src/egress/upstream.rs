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
use super::dial::{PATIENCE, Permit};
use super::ledger::{Denial, Reason};
use super::socket::Socket;
use crate::policy::address::{Host, Target};

#[derive(Default)]
pub struct Upstream(Option<Matcher>);

pub(super) struct Hop {
    pub target: Target,
    pub credentials: Option<HeaderValue>,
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
        let checked = |name| match find(name).or_else(|| find("ALL_PROXY")) {
            Some((url, name)) => {
                let alone = Self(Some(Matcher::builder().all(&url).build_lossy()));
                let any = Target { host: Host::Name("any.test".into()), port: 443 };
                alone.hop(&any, false).and(Some(url)).ok_or(name)
            }
            None => Ok(String::new()),
        };
        let (secure, plain) = (checked("HTTPS_PROXY")?, checked("HTTP_PROXY")?);
        let direct = find("NO_PROXY").unwrap_or_default().0;
        let is_set = !(secure.is_empty() && plain.is_empty());
        Ok(Self(
            is_set.then(|| Matcher::builder().https(secure).http(plain).no(direct).build_lossy()),
        ))
    }

    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn hop(&self, target: &Target, plain: bool) -> Option<Hop> {
        let url: Uri =
            format!("{}://{target}", if plain { "http" } else { "https" }).parse().ok()?;
        let proxy = self
            .0
            .as_ref()?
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
            self.ledger.delegate(name);
        }
        Ok((Socket::outside(stream, &self.ledger, permit.target()), hop))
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

//! The credential broker. It adds the real key to requests that its route has, for one origin.

use std::fmt;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, Response};

use super::dial::Permit;
use super::exchange::{self, Body, Destination};
use super::ledger::{Denial, Reason};
use super::redact::Redacted;
use super::server::Connection;
use crate::policy::route::{BaseUrl, Route};

/// A header or query parameter with one of these in its name could carry the command's own key,
/// pick another account, or make the server see another request than the one that was checked.
const SUSPECT: [&str; 13] = [
    "auth",
    "cookie",
    "credential",
    "key",
    "method",
    "organization",
    "original",
    "password",
    "project",
    "rewrite",
    "secret",
    "token",
    "x-forwarded",
];
const HARMLESS: [&str; 3] = ["idempotency-key", "pagetoken", "page_token"];

/// Printable ASCII, long enough not to turn up in a reply by chance.
#[derive(Clone)]
pub struct Key(Arc<str>);

impl Key {
    pub fn new(text: &str) -> Option<Self> {
        let text = text.trim();
        ((8..=8192).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic()))
            .then(|| Self(text.into()))
    }

    pub fn is_in(&self, bytes: &[u8]) -> bool {
        bytes.windows(self.0.len()).any(|window| window.eq_ignore_ascii_case(self.bytes()))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Key(..)")
    }
}

#[derive(Debug)]
pub struct Broker {
    pub name: String,
    pub route: Route,
    /// Its path stands in for the route's base path.
    pub origin: BaseUrl,
    pub key: Key,
}

impl Broker {
    pub(super) async fn answer(
        &self,
        connection: &Connection,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, Denial> {
        let (target, uri) = (&self.origin.target, request.uri());
        if uri.authority().is_some() {
            return Err(Reason::Malformed("the broker is a base URL, and no proxy").at(target));
        }
        let rest = uri
            .path()
            .strip_prefix(&*self.route.base_path)
            .filter(|_| self.route.allows(request.method(), uri.path()));
        let Some(rest) = rest else {
            let asked = format!("{} {}", request.method(), uri.path()).chars().take(200).collect();
            return Err(Reason::NotInRoute(self.name.clone(), asked).at(target));
        };
        connection.begin(target)?;
        let path = format!("{}{rest}{}", self.origin.path, without_keys(uri.query().unwrap_or("")));
        self.authorise(request.headers_mut());

        let permit = &Permit::of_operator(target.clone());
        let response = exchange::pass_on(
            connection,
            Destination { permit, tls: self.origin.tls, path: &path },
            request,
        )
        .await?;
        let (mut head, body) = response.into_parts();
        if head.headers.get_all(CONTENT_ENCODING).iter().any(|coding| coding != "identity") {
            return Err(Reason::Unreachable(
                "the server compressed its reply, which could hide the key".into(),
            )
            .at(target));
        }
        // A cookie could stand in for the key.
        retain(&mut head.headers, |name, value| {
            name != "set-cookie"
                && !self.key.is_in(name.as_ref())
                && !self.key.is_in(value.as_bytes())
        });
        Ok(Response::from_parts(
            head,
            Redacted::new(exchange::watched(connection, permit, body), self.key.clone()).boxed(),
        ))
    }

    fn authorise(&self, headers: &mut HeaderMap) {
        exchange::strip_hop_by_hop(headers);
        // Ranges, like compression, could bring the key back in a form that we would not see.
        retain(headers, |name, _| !is_suspect(name.as_str()) && name != "range");
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let mut value =
            HeaderValue::from_bytes(&[self.route.prefix.as_bytes(), self.key.bytes()].concat())
                .expect("both are printable");
        value.set_sensitive(true);
        headers.insert(&self.route.header, value);
    }
}

fn retain(headers: &mut HeaderMap, keep: impl Fn(&HeaderName, &HeaderValue) -> bool) {
    *headers = headers
        .iter()
        .filter(|(name, value)| keep(name, value))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
}

fn is_suspect(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SUSPECT.iter().any(|word| name.contains(word)) && !HARMLESS.contains(&&*name)
}

/// With its `?`, if anything is left. An escape in a name, or a `;`, could hide a parameter.
fn without_keys(query: &str) -> String {
    let is_kept = |pair: &&str| {
        let name = pair.split('=').next().unwrap_or("");
        !name.is_empty()
            && !is_suspect(name)
            && !name.replace("%5B", "").replace("%5D", "").contains('%')
            && !pair.contains(';')
    };
    let kept: Vec<_> = query.split('&').filter(is_kept).collect();
    if kept.is_empty() { String::new() } else { format!("?{}", kept.join("&")) }
}

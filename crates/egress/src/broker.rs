//! The credential broker. It adds the real key to requests that its route has, for one origin.

use std::pin::Pin;
use std::sync::Arc;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue, SET_COOKIE,
};
use hyper::{Request, Response};
use percent_encoding::percent_decode_str;

use super::accounting::{Denial, Reason};
use super::dial::Permit;
use super::exchange::{self, Body, Destination};
use super::redact::{self, Key, retain};
use super::server::Connection;
use crate::route::{BaseUrl, Route};

/// A header with one of these words in its name could carry the command's own key, pick another
/// account, or make the server see another request than the one that was checked.
const SUSPECT_WORDS: [&str; 16] = [
    "apikey",
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "forwarded",
    "key",
    "method",
    "organization",
    "original",
    "password",
    "project",
    "rewrite",
    "secret",
    "token",
];
/// The same for query parameters, by their letters alone.
const SUSPECT_PARAMETERS: [&str; 14] = [
    "accesstoken",
    "apikey",
    "auth",
    "authorization",
    "bearertoken",
    "clientsecret",
    "httpmethod",
    "key",
    "method",
    "oauthtoken",
    "privatetoken",
    "subscriptionkey",
    "token",
    "userproject",
];

/// Of a request that a warden reads, which is held in memory.
const MAX_WATCHED_BODY: usize = 16 << 20;

/// No vendor's key is shorter.
const LEAST_SECRET: usize = 16;

/// The parts of a request before its body, which a warden may change.
#[derive(Default)]
pub struct Head {
    pub path: String,
    /// With its `?`, or empty.
    pub query: String,
    pub headers: HeaderMap,
}

/// Reads each request whole before it leaves, and each reply as it arrives.
pub trait Inspector: Send + Sync {
    /// Whether the body is worth reading.
    fn expects(&self, path: &str, headers: &HeaderMap) -> Result<(), &'static str>;
    /// A request that has been read is held until this is done.
    fn ready(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async {})
    }
    /// The body to send in place of this one, and a number for the request.
    fn admit(&self, head: &mut Head, body: &[u8]) -> Result<(Vec<u8>, usize), String>;
    /// What came of the request that was admitted.
    fn watch(
        &self,
        path: &str,
        number: usize,
        reply: Result<Response<Body>, Denial>,
    ) -> Result<Response<Body>, Denial>;
}

pub struct Broker {
    pub name: String,
    pub route: Route,
    /// Its path stands in for the route's base path.
    pub origin: BaseUrl,
    pub key: Key,
    pub inspector: Option<Arc<dyn Inspector>>,
}

impl Broker {
    pub(super) async fn answer(
        &self,
        connection: &Connection,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Denial> {
        let (target, uri) = (&self.origin.target, request.uri());
        if uri.authority().is_some() {
            return Err(Reason::Malformed("the broker is a base URL, and no proxy").at(target));
        }
        let base_path = &*self.route.base_path;
        if !uri.path().starts_with(base_path) || !self.route.allows(request.method(), uri.path()) {
            let asked = format!("{} {}", request.method(), uri.path()).chars().take(200).collect();
            return Err(Reason::NotInRoute(self.name.clone(), asked).at(target));
        }

        let (path, query) = (uri.path().to_owned(), without_keys(uri.query().unwrap_or("")));
        let upstream = |path: &str, query: &str| {
            format!("{}{}{query}", self.origin.path, path.strip_prefix(base_path).unwrap_or(path))
        };
        let blot = |reply| redact::response(reply, &self.key);
        let Some(inspector) = &self.inspector else {
            connection.begin(target)?;
            let request = request.map(exchange::boxed);
            return self.send(connection, &upstream(&path, &query), request).await.map(blot);
        };

        let (mut parts, body) = request.into_parts();
        let mut head = Head { path, query, headers: std::mem::take(&mut parts.headers) };
        let refuse = |why: String| Reason::Lockdown(why).at(target);
        inspector.expects(&head.path, &head.headers).map_err(|why| refuse(why.into()))?;
        connection.begin(target)?;
        let body = Limited::new(body, MAX_WATCHED_BODY).collect().await;
        let body = body.or(Err(Reason::BodyLimit.at(target)))?.to_bytes();
        inspector.ready().await;
        let (body, number) = inspector.admit(&mut head, &body).map_err(refuse)?;
        parts.headers = head.headers;
        parts.headers.insert(CONTENT_LENGTH, body.len().into());
        let request = Request::from_parts(parts, exchange::text(body));
        let reply = self.send(connection, &upstream(&head.path, &head.query), request).await;
        // A local server's stand-in for a key may be a word of the answer, which must stay whole.
        match self.key.bytes().len() < LEAST_SECRET {
            true => inspector.watch(&head.path, number, reply).map(blot),
            false => inspector.watch(&head.path, number, reply.map(blot)),
        }
    }

    /// The reply may still hold the key.
    async fn send(
        &self,
        connection: &Connection,
        path: &str,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Denial> {
        self.authorise(request.headers_mut());
        let target = &self.origin.target;
        let permit = &Permit::of_operator(target.clone());
        let mut response = exchange::pass_on(
            connection,
            Destination { permit, tls: self.origin.tls, path },
            request,
        )
        .await?;
        if response.headers().get_all(CONTENT_ENCODING).iter().any(|coding| coding != "identity") {
            return Err(Reason::Unreachable(
                "the server compressed its reply, which could hide the key".into(),
            )
            .at(target));
        }
        // A cookie could stand in for the key.
        response.headers_mut().remove(SET_COOKIE);
        Ok(response)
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

fn is_suspect(header: &str) -> bool {
    header != "idempotency-key"
        && header.split(['-', '_', '.']).any(|word| SUSPECT_WORDS.contains(&word))
}

/// With its `?`, if anything is left.
pub(super) fn without_keys(query: &str) -> String {
    let is_kept = |pair: &&str| {
        let name = percent_decode_str(pair.split('=').next().unwrap_or(""));
        let letters: String = name
            .filter(u8::is_ascii_alphabetic)
            .map(|letter| char::from(letter.to_ascii_lowercase()))
            .collect();
        !pair.is_empty() && !SUSPECT_PARAMETERS.contains(&&*letters)
    };
    // Some servers split at a semicolon too.
    let kept = query.split('&').filter(is_kept).collect::<Vec<_>>().join("&").replace(';', "%3B");
    if kept.is_empty() { kept } else { format!("?{kept}") }
}

//! Passes one HTTP request on and streams its response back, for the proxy and the broker alike.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body as _, Bytes, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{
    CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderMap, HeaderValue,
    PROXY_AUTHORIZATION, TRANSFER_ENCODING,
};
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::accounting::{Denial, Reason};
use super::dial::{PATIENCE, Permit};
use super::redact::{self, Key};
use super::server::Connection;
use super::tls;
use super::upstream::Hop;

pub type Failure = Box<dyn Error + Send + Sync>;
pub type Body = BoxBody<Bytes, Failure>;

/// Bounds a head, and what a connection holds of a body.
pub(super) const MAX_BUFFER: usize = 64 << 10;
/// How long a kept connection may take to finish its last exchange.
const SETTLING: Duration = Duration::from_millis(100);
const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// The last outgoing connection of one incoming one, for its next request.
#[derive(Default)]
pub(super) struct Link(Mutex<Option<Open>>);

struct Open {
    permit: Permit,
    sender: SendRequest<Body>,
    /// The upstream proxy that is asked for each plain request.
    hop: Option<Hop>,
}

/// Where a request goes. Its own target and `Host` header are not consulted again.
pub(super) struct Destination<'a> {
    pub permit: &'a Permit,
    pub tls: bool,
    /// With any query.
    pub path: &'a str,
}

/// The request's headers must be those to send: see `strip_hop_by_hop`.
pub(super) async fn pass_on(
    connection: &Connection,
    to: Destination<'_>,
    request: Request<Body>,
) -> Result<Response<Body>, Denial> {
    let (accounting, target) = (&connection.shared.accounting, to.permit.target());
    let failed = |what: &str| Reason::Unreachable(what.into()).at(target);
    let (mut head, body) = request.into_parts();
    if body.size_hint().lower() > accounting.limits.body_bytes {
        return Err(Reason::BodyLimit.at(target));
    }
    // The length is declared again from the body, so that the two cannot disagree.
    if head.headers.remove(CONTENT_LENGTH).is_some() {
        head.headers.extend(body.size_hint().exact().map(|length| (CONTENT_LENGTH, length.into())));
    }
    let body = Limited::new(body, accounting.limits.body_bytes as usize).boxed();

    let mut kept = connection.link.0.lock().await;
    let mut reusable = kept.take().filter(|open| open.permit == *to.permit);
    if let Some(open) = &mut reusable
        && !matches!(timeout(SETTLING, open.sender.ready()).await, Ok(Ok(())))
    {
        reusable = None;
    }
    let reused = reusable.is_some();
    let mut open = match reusable {
        Some(open) => open,
        None => connect(connection, &to).await?,
    };
    let secret = open.hop.as_ref().and_then(Hop::secret);
    if secret.is_some() && head.method == Method::TRACE {
        return Err(
            Reason::Malformed("TRACE would show the upstream proxy's credentials").at(target)
        );
    }
    let authority = target.short(if to.tls { 443 } else { 80 });
    let uri =
        if open.hop.is_some() { format!("http://{authority}{}", to.path) } else { to.path.into() };
    (head.uri, head.version) =
        (uri.parse().or(Err(Reason::Malformed("its path").at(target)))?, Version::HTTP_11);
    head.headers.insert(HOST, authority.parse().expect("a parsed host is a valid header"));
    head.headers.extend(
        open.hop.as_ref().and_then(|hop| Some((PROXY_AUTHORIZATION, hop.credentials.clone()?))),
    );
    head.extensions.clear();

    let mut response = open.sender.send_request(Request::from_parts(head, body)).await.map_err(
        |error| match error.source() {
            Some(cause) if cause.is::<LengthLimitError>() => Reason::BodyLimit.at(target),
            _ if accounting.room() == 0 => Reason::ByteLimit.at(target),
            _ if error.is_user() => Reason::Malformed("its body broke off").at(target),
            _ if reused => Reason::Stale.at(target),
            _ => failed("the server broke off, or did not answer in HTTP"),
        },
    )?;
    if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED && open.hop.is_some() {
        return Err(failed("the upstream proxy answered 407 Proxy Authentication Required"));
    }
    let is_coded = response
        .headers()
        .get_all(TRANSFER_ENCODING)
        .iter()
        .any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"));
    if is_coded || response.status().is_informational() {
        return Err(failed("the server changed the protocol or the transfer coding"));
    }
    strip_hop_by_hop(response.headers_mut());
    // They hold the server's reason phrase.
    response.extensions_mut().clear();
    *response.version_mut() = Version::HTTP_11;
    *kept = Some(open);
    let response = response.map(|body| watched(connection, to.permit, body));
    Ok(match secret {
        Some(secret) => hide_from_proxy(response, &secret),
        None => response,
    })
}

/// A proxy's own error pages repeat the request, in whatever escaping they like.
fn hide_from_proxy(mut response: Response<Body>, secret: &Key) -> Response<Body> {
    let is_json = response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    if response.status().as_u16() >= 400 && !is_json {
        *response.body_mut() = text(
            "safe-cli: this error page is withheld, as it could show the upstream proxy's credentials\n",
        );
        for name in [CONTENT_LENGTH, CONTENT_ENCODING] {
            response.headers_mut().remove(name);
        }
    }
    redact::response(response, secret)
}

async fn connect(
    connection: &Connection,
    &Destination { permit, tls, .. }: &Destination<'_>,
) -> Result<Open, Denial> {
    let (shared, target) = (&connection.shared, permit.target());
    let (sender, hop) = if tls {
        let (socket, _) = shared.open_tunnel(permit).await?;
        let secured = timeout(PATIENCE, shared.tls.connect(&target.host, socket))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let secured =
            secured.map_err(|error| Reason::Unreachable(tls::explain(&error)).at(target))?;
        (speak(secured).await, None)
    } else {
        let (socket, hop) = shared.connect(permit, true).await?;
        (speak(socket).await, hop)
    };
    Ok(Open {
        permit: permit.clone(),
        hop,
        sender: sender.or(Err(Reason::Unreachable("the server broke off".into()).at(target)))?,
    })
}

async fn speak(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> hyper::Result<SendRequest<Body>> {
    let (sender, driver) =
        http1::Builder::new().max_buf_size(MAX_BUFFER).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    Ok(sender)
}

pub(super) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers
        .get_all(CONNECTION)
        .iter()
        .filter_map(|list| list.to_str().ok())
        .flat_map(|list| list.split(','));
    let mut names: Vec<_> = listed.map(|name| name.trim().to_owned()).collect();
    // With a transfer coding, a length is a lie.
    names.extend(headers.contains_key(TRANSFER_ENCODING).then(|| CONTENT_LENGTH.to_string()));
    for name in names.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

pub(super) fn boxed(body: Incoming) -> Body {
    body.map_err(Failure::from).boxed()
}

pub(super) fn text(content: impl Into<Bytes>) -> Body {
    Full::new(content.into()).map_err(Failure::from).boxed()
}

/// In the shape that model SDKs show to their users.
pub(super) fn refusal(Denial { host, reason }: &Denial) -> Response<Body> {
    let error = serde_json::json!({"type": reason.code(), "message": format!("safe-cli: {host}: {reason}")});
    let mut response =
        Response::new(text(format!("{}\n", serde_json::json!({"type": "error", "error": error}))));
    *response.status_mut() = match reason {
        Reason::Malformed(_) => StatusCode::BAD_REQUEST,
        Reason::BodyLimit => StatusCode::PAYLOAD_TOO_LARGE,
        Reason::ConnectionLimit => StatusCode::SERVICE_UNAVAILABLE,
        Reason::Unreachable(_) => StatusCode::BAD_GATEWAY,
        // Not 429, which clients retry for minutes.
        _ => StatusCode::FORBIDDEN,
    };
    let headers = [(CONTENT_TYPE, "application/json"), (CONNECTION, "close")];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Notes in the ledger a response that breaks off. The command sees its connection reset.
fn watched(connection: &Connection, permit: &Permit, body: Incoming) -> Body {
    let (accounting, target) = (Arc::clone(&connection.shared.accounting), permit.target().clone());
    let note = move |error| {
        if accounting.room() > 0 {
            accounting.record(&Reason::Unreachable("the response broke off".into()).at(&target));
        }
        Failure::from(error)
    };
    body.map_err(note).boxed()
}

//! The allowlist proxy: CONNECT, and plain HTTP.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::body::Incoming;
use hyper::{Method, Request, Response};

use super::accounting::{Denial, Reason};
use super::dial::Permit;
use super::exchange::{self, Body, Destination};
use super::server::Connection;
use super::socket::Socket;
use super::{Service, sni, tunnel};
use crate::address::Target;

pub(super) async fn answer(
    connection: &Arc<Connection>,
    mut request: Request<Incoming>,
) -> Result<Response<Body>, Denial> {
    let (uri, is_tunnel) = (request.uri().clone(), request.method() == Method::CONNECT);
    let target = match (uri.scheme_str(), uri.authority()) {
        (None, Some(authority)) if is_tunnel => Target::parse(authority.as_str(), 443),
        (Some("http"), Some(authority)) if !is_tunnel => Target::parse(authority.as_str(), 80),
        _ => Err("a proxy takes CONNECT, or an http:// URL"),
    };
    let target = target.map_err(|problem| Reason::Malformed(problem).at(Service::Proxy.name()))?;
    let permit = connection.shared.dialer.decide(target)?;
    connection.begin(permit.target())?;
    if is_tunnel {
        return open_tunnel(Arc::clone(connection), permit, request).await;
    }
    exchange::strip_hop_by_hop(request.headers_mut());
    let path = uri.query().map_or(uri.path().into(), |query| format!("{}?{query}", uri.path()));
    exchange::pass_on(
        connection,
        Destination { permit: &permit, tls: false, path: &path },
        request.map(exchange::boxed),
    )
    .await
}

async fn open_tunnel(
    connection: Arc<Connection>,
    permit: Permit,
    request: Request<Incoming>,
) -> Result<Response<Body>, Denial> {
    let outside = connection.shared.open_tunnel(&permit).await?;
    let upload = connection.upload();
    connection.tunnelled.store(true, Relaxed);
    tokio::spawn(async move {
        if let (Ok(upgraded), Some(upload)) = (hyper::upgrade::on(request).await, upload) {
            let (inside, early) = Socket::from_upgrade(upgraded);
            let check = sni::check(&connection.shared, &inside, early, permit.target());
            tunnel::run(&inside, outside, check, upload).await;
        }
    });
    Ok(Response::new(exchange::text("")))
}

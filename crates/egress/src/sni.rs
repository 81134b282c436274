//! Checks the server name of a tunnel's TLS handshake. Many sites share an address, so the name in
//! CONNECT alone does not say which one the command reaches.

use std::io;

use hyper::body::Bytes;
use nix::unistd::read;
use rustls::server::Acceptor;

use super::Shared;
use super::accounting::Reason;
use super::socket::Socket;

use crate::address::{Host, Target};

const MAX_HELLO: usize = 64 << 10;

/// Reads the command's first bytes, after `early`, and returns them if they may be sent.
pub(super) async fn check(
    shared: &Shared,
    inside: &Socket,
    early: Bytes,
    target: &Target,
) -> io::Result<Bytes> {
    let (mut seen, mut fed, mut acceptor) = (early.to_vec(), 0, Acceptor::default());
    let asked = loop {
        if fed == seen.len() {
            seen.resize(fed + 2048, 0);
            let length = inside.receive(2048, |_| read(inside, &mut seen[fed..])).await?;
            seen.truncate(fed + length);
        }
        // Other ports carry other protocols. A TLS record of any type, or SSL 2's, is none of them.
        if seen.first().is_none_or(|first| target.port != 443 && !matches!(first, 20..=24 | 128..))
        {
            return Ok(seen.into());
        }
        let Ok(length @ 1..) = acceptor.read_tls(&mut &seen[fed..]) else { break None };
        fed += length;
        match acceptor.accept() {
            Ok(None) if fed < MAX_HELLO => {}
            Ok(Some(accepted)) => match (accepted.client_hello().server_name(), &target.host) {
                // A client names no server when it connects to an address.
                (None, Host::Address(_)) => return Ok(seen.into()),
                (name, _) => {
                    break name
                        .and_then(|name| name.parse().ok())
                        .map(|host| Target { host, port: target.port });
                }
            },
            _ => break None,
        }
    };
    if asked.clone().is_some_and(|asked| shared.dialer.decide(asked).is_ok()) {
        return Ok(seen.into());
    }
    shared.accounting.record(&Reason::ServerName(asked).at(target));
    Err(io::ErrorKind::PermissionDenied.into())
}

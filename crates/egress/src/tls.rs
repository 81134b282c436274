//! The broker's TLS client.

use std::io;
use std::sync::{Arc, OnceLock};

use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::socket::Socket;
use crate::address::Host;

pub(super) struct Client {
    certificates: Option<Vec<u8>>,
    /// Made on first use: reading the roots takes longer than a launch.
    connector: OnceLock<TlsConnector>,
}

impl Client {
    pub fn new(certificates: Option<Vec<u8>>) -> Self {
        Self { certificates, connector: OnceLock::new() }
    }

    pub async fn connect(&self, host: &Host, socket: Socket) -> io::Result<TlsStream<Socket>> {
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            Host::Address(address) => (*address).into(),
        };
        self.connector.get_or_init(|| self.configure()).connect(name, socket).await
    }

    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, and is a far smaller C library"
    )]
    fn configure(&self) -> TlsConnector {
        let pem = self.certificates.clone().unwrap_or_else(system_certificates);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
        let builder = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()))
            .with_safe_default_protocol_versions();
        let config = builder.expect("ring has both versions").with_root_certificates(roots);
        Arc::new(config.with_no_client_auth()).into()
    }
}

pub(super) fn explain(error: &io::Error) -> String {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    let unknown_ca = matches!(
        cause,
        Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer))
    );
    format!("TLS failed: {error}{}", if unknown_ca { "; --ca-cert adds a CA" } else { "" })
}

/// Where Debian, Red Hat, SUSE and Alpine keep the system's CA certificates.
pub const BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// As PEM.
pub fn system_certificates() -> Vec<u8> {
    BUNDLES.into_iter().find_map(|path| std::fs::read(path).ok()).unwrap_or_default()
}

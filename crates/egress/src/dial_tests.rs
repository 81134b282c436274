//! The decision and the vetting, on a network that exists only here.

use std::cell::RefCell;

use super::*;

const PUBLIC: &str = "93.184.216.34";

/// Gives each answer once, as a rebinding name server would, and "connects" to all but x.x.x.99.
struct Mock(RefCell<Vec<&'static str>>);

impl Network for Mock {
    type Stream = SocketAddr;

    async fn resolve(&self, _: &str) -> io::Result<Vec<IpAddr>> {
        Ok(self
            .0
            .borrow_mut()
            .remove(0)
            .split(' ')
            .map(|address| address.parse().unwrap())
            .collect())
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<SocketAddr> {
        if address.ip().to_string().ends_with(".99") {
            Err(io::ErrorKind::ConnectionRefused.into())
        } else {
            Ok(address)
        }
    }
}

fn dialer(allow: &str, answers: &[&'static str]) -> Dialer<Mock> {
    let allow = allow.split(' ').map(|pattern| pattern.parse().unwrap()).collect();
    Dialer::new(
        Destinations { allow, ..Destinations::default() },
        super::Mode::Enforce,
        Mock(answers.to_vec().into()),
    )
}

/// The address that was dialled, or the code of the refusal.
async fn reach(dialer: &Dialer<Mock>, target: &str) -> String {
    let dialled =
        async { dialer.dial(&dialer.decide(Target::parse(target, 443).unwrap())?, false).await };
    dialled
        .await
        .map_or_else(|denial| denial.reason.code().into(), |(address, _)| address.ip().to_string())
}

#[test]
fn names_match_on_whole_labels_and_on_the_port() {
    let dialer = dialer("example.org *.cdn.test:8443", &[]);
    let allowed = |text| dialer.decide(Target::parse(text, 443).unwrap()).is_ok();
    for text in ["example.org", "EXAMPLE.org.:443", "a.cdn.test:8443", "a.b.cdn.test:8443"] {
        assert!(allowed(text), "{text}");
    }
    for text in [
        "example.org:80",
        "www.example.org",
        "badexample.org",
        "example.org.evil.test",
        "cdn.test:8443",
        "acdn.test:8443",
        "a.cdn.test",
        PUBLIC,
    ] {
        assert!(!allowed(text), "{text}");
    }
}

#[tokio::test]
async fn an_allowed_name_that_leads_inward_is_refused() {
    let inward = [
        "127.0.0.1",
        "127.9.9.9",
        "0.0.0.0",
        "10.1.2.3",
        "172.31.255.255",
        "192.168.0.1",
        "169.254.169.254",
        "100.100.100.200",
        "224.0.0.1",
        "255.255.255.255",
        "::1",
        "::",
        "fe80::1",
        "fd00:ec2::254",
        "fec0::1",
        "ff02::1",
        "::ffff:127.0.0.1",
        "::10.0.0.1",
        "64:ff9b::a9fe:a9fe",
        "64:ff9b:1::1",
        "2002:7f00:1::",
        "2001::1",
    ];
    for address in inward {
        assert_eq!(
            reach(&dialer("a.test", &[address]), "a.test").await,
            "private_address",
            "{address}"
        );
    }
    for address in [PUBLIC, "172.32.0.1", "100.128.0.1", "2606:4700::1111", "64:ff9b::5db8:d822"] {
        assert_eq!(reach(&dialer("a.test", &[address]), "a.test").await, address);
    }
}

#[tokio::test]
async fn what_is_dialled_is_what_was_vetted() {
    let rebinding = dialer("a.test", &[PUBLIC, "127.0.0.1"]);
    assert_eq!(
        [reach(&rebinding, "a.test").await, reach(&rebinding, "a.test").await],
        [PUBLIC, "private_address"]
    );
    // A public address that fails must not fall back on a private one.
    let mixed =
        dialer("a.test", &["10.0.0.1 93.184.216.99 93.184.216.34", "93.184.216.99 10.0.0.1"]);
    assert_eq!(
        [reach(&mixed, "a.test").await, reach(&mixed, "a.test").await],
        [PUBLIC, "unreachable"]
    );
}

#[tokio::test]
async fn a_name_that_is_not_allowed_is_never_resolved() {
    let dialer = dialer("a.test", &[PUBLIC]);
    assert_eq!(reach(&dialer, "data.evil.test").await, "host_not_allowed");
    assert_eq!(dialer.network.0.borrow().len(), 1);
}

#[tokio::test]
async fn the_operator_can_name_an_inward_address() {
    let mut dialer = dialer("a.test b.test b.test:80 10.0.0.1", &["10.0.0.1", "10.0.0.1"]);
    dialer.destinations.resolve.insert("a.test".into(), "127.0.0.1".parse().unwrap());
    assert_eq!(reach(&dialer, "a.test").await, "127.0.0.1");
    assert_eq!(reach(&dialer, "10.0.0.1").await, "10.0.0.1");
    assert_eq!(
        [reach(&dialer, "b.test").await, reach(&dialer, "b.test:80").await],
        ["10.0.0.1", "private_address"]
    );
}

#[tokio::test]
async fn through_an_upstream_proxy_names_are_checked_and_not_resolved() {
    let mut dialer =
        dialer("a.test direct.test localhost:1 127.0.0.1 pinned.test", &[PUBLIC, "127.0.0.1"]);
    dialer.destinations.resolve.insert("pinned.test".into(), "10.0.0.2".parse().unwrap());
    let variables = |name: &str| {
        [("HTTPS_PROXY", "10.9.9.9:3128"), ("NO_PROXY", "direct.test")]
            .iter()
            .find(|pair| pair.0 == name)
            .map(|pair| pair.1.to_owned())
    };
    dialer.destinations.upstream = Upstream::from_variables(variables).unwrap();
    let expected = [
        ("a.test", "10.9.9.9"),
        ("b.test", "host_not_allowed"),
        ("10.0.0.1", "host_not_allowed"),
        ("direct.test", PUBLIC),
        ("localhost:1", "private_address"),
        ("pinned.test", "10.0.0.2"),
        ("127.0.0.1", "127.0.0.1"),
    ];
    for (target, result) in expected {
        assert_eq!(reach(&dialer, target).await, result, "{target}");
    }
}

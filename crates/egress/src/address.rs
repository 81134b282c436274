//! The one parser of host names and addresses, for policies and for the command's requests alike.
//! What is matched and what is dialled is always its result, and never the text.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

const HTTPS: u16 = 443;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    /// In lower case, with no final dot.
    Name(String),
    Address(IpAddr),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

/// An entry of the allowlist.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    pub target: Target,
    /// `*.NAME`: the names under it, and not it.
    pub wildcard: bool,
}

impl FromStr for Host {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(inner) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let address = inner.parse::<Ipv6Addr>().or(Err("that is no IPv6 address"))?;
            return Ok(Self::Address(address.to_canonical()));
        } else if let Ok(address) = text.parse() {
            return Ok(Self::Address(IpAddr::V4(address)));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            (1..=63).contains(&label.len()) && label.bytes().all(plain)
        };
        let last = name.rsplit('.').next().unwrap_or("");
        if !name.is_ascii() {
            Err("write an international name in its xn-- form")
        } else if name.len() > 253 || !name.split('.').all(is_label) {
            Err("a host is a name such as example.org, an IPv4 address, or an IPv6 address in [ ]")
        } else if last.bytes().all(|byte| byte.is_ascii_digit()) || last.starts_with("0x") {
            // A resolver would read 127.1, 0x7f000001 or 0177.0.0.1 as an address.
            Err("write an IPv4 address as four decimal numbers")
        } else {
            Ok(Self::Name(name))
        }
    }
}

impl Host {
    /// By its text alone.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            Self::Address(address) => address.is_loopback(),
        }
    }
}

impl Target {
    /// `HOST` or `HOST:PORT`.
    pub fn parse(text: &str, usual_port: u16) -> Result<Self, &'static str> {
        if text.contains('/') {
            return Err("give the host alone, with no scheme or path");
        }
        let Some((host, port)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
            return Ok(Self { host: text.parse()?, port: usual_port });
        };
        let port = port.parse().ok().filter(|&number| number > 0 && !port.starts_with('+'));
        Ok(Self { host: host.parse()?, port: port.ok_or("a port is a number from 1 to 65535")? })
    }

    /// As a URL or a flag has it, without the port if that is the usual one.
    pub fn short(&self, usual_port: u16) -> String {
        if self.port == usual_port { self.host.to_string() } else { self.to_string() }
    }
}

impl Pattern {
    /// The entries that would allow all that this one does, itself first.
    pub fn and_wider(&self) -> impl Iterator<Item = Self> {
        let name = if let Host::Name(name) = &self.target.host { &**name } else { "" };
        let above = |(dot, _): (usize, _)| Self {
            target: Target { host: Host::Name(name[dot + 1..].into()), port: self.target.port },
            wildcard: true,
        };
        [self.clone()].into_iter().chain(name.match_indices('.').map(above))
    }
}

impl From<Target> for Pattern {
    fn from(target: Target) -> Self {
        Self { target, wildcard: false }
    }
}

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (wildcard, rest) = text.strip_prefix("*.").map_or((false, text), |rest| (true, rest));
        match Target::parse(rest, HTTPS) {
            Ok(target) if !wildcard || matches!(target.host, Host::Name(_)) => {
                Ok(Self { target, wildcard })
            }
            Err(problem) if !rest.contains('*') => Err(problem),
            _ => Err("a wildcard is \"*.\" and a name, such as *.example.org"),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => out.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(out),
            Self::Address(IpAddr::V6(address)) => write!(out, "[{address}]"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", if self.wildcard { "*." } else { "" }, self.target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_target_parse_alike() {
        let parsed = |text| Target::parse(text, 443).unwrap().to_string();
        assert_eq!(
            ["Example.ORG", "example.org.", "example.org:443"].map(parsed),
            ["example.org:443"; 3]
        );
        assert_eq!(
            ["127.0.0.1:80", "[::ffff:127.0.0.1]:80", "[::ffff:7f00:1]:080"].map(parsed),
            ["127.0.0.1:80"; 3]
        );
        assert_eq!(parsed("[0:0::1]"), "[::1]:443");
    }

    #[test]
    fn text_that_a_resolver_could_read_otherwise_is_refused() {
        let texts = [
            "",
            ".",
            "a..b",
            "evil.test\0.example.org",
            "evil.test%00.example.org",
            "a b",
            "a\r\nb",
            "user@example.org",
            "example.org/x",
            "example.org\\x",
            "127.1",
            "2130706433",
            "0x7f000001",
            "0177.0.0.1",
            "1.2.3.4.",
            "::1",
            "[fe80::1%eth0]",
            "[1.2.3.4]",
            "a:0",
            "a:65536",
            "a:+1",
            "a:",
            "a:1:2",
            "ex\u{430}mple.org",
            "*.example.org",
        ];
        for text in texts.into_iter().chain([&*"a".repeat(64), &*"a.".repeat(128)]) {
            assert!(Target::parse(text, 443).is_err(), "{text:?}");
        }
        for text in ["*", "*.", "a.*.org", "*example.org", "*.1.2.3.4", "*.*.org"] {
            assert!(text.parse::<Pattern>().is_err(), "{text:?}");
        }
    }
}

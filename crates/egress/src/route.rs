//! A route of the credential broker: which requests may carry a key, and where they go.

use std::str::FromStr;

use hyper::Method;
use hyper::header::HeaderName;

use super::address::Target;

#[derive(Debug, Clone)]
pub struct Route {
    pub origin: BaseUrl,
    pub key_env: String,
    pub header: HeaderName,
    /// What comes before the key in the header, such as `Bearer `.
    pub prefix: String,
    pub base_url_env: String,
    /// What clients expect at the end of their base URL, such as `/v1`.
    pub base_path: String,
    pub requests: Vec<(Method, String)>,
}

/// An origin, and a path with no final slash.
#[derive(Debug, Clone, PartialEq)]
pub struct BaseUrl {
    pub tls: bool,
    pub target: Target,
    pub path: String,
}

impl Route {
    /// `*` stands for part of one segment, and a final `/**` for any segments.
    pub fn allows(&self, method: &Method, path: &str) -> bool {
        let matches = |pattern: &str| {
            let (pattern, open) =
                pattern.strip_suffix("/**").map_or((pattern, false), |start| (start, true));
            let mut parts = path.split('/');
            let fits = |wanted: &str, part: &str| match wanted.split_once('*') {
                Some((start, end)) => {
                    part.len() > start.len() + end.len()
                        && part.starts_with(start)
                        && part.ends_with(end)
                }
                None => wanted == part,
            };
            pattern.split('/').all(|wanted| parts.next().is_some_and(|part| fits(wanted, part)))
                && parts.next().is_some() == open
        };
        is_plain(path)
            && self.requests.iter().any(|(allowed, pattern)| allowed == method && matches(pattern))
    }
}

/// Whether every server reads `path` as the same segments that we do.
pub fn is_plain(path: &str) -> bool {
    let harmless =
        |escape: &str| ["20", "3A", "3a", "40"].iter().any(|code| escape.starts_with(code));
    path.starts_with('/')
        && !path.contains("//")
        && path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~:@/+=,%".contains(&byte))
        && path.split('%').skip(1).all(harmless)
        && path.split('/').all(|part| part != "." && !part.starts_with(".."))
}

impl FromStr for BaseUrl {
    type Err = String;

    /// No error repeats the text, which could hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let (tls, rest) = match text.split_once("://") {
            Some(("https", rest)) => (true, rest),
            Some(("http", rest)) => (false, rest),
            _ => return Err("an origin starts with https://".into()),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if authority.contains('@') || !path.is_empty() && !is_plain(path) {
            return Err(
                "an origin has a host, and may have a port and a plain path; remove the rest"
                    .into(),
            );
        }
        let target = Target::parse(authority, if tls { 443 } else { 80 })?;
        Ok(Self { tls, target, path: path.trim_end_matches('/').into() })
    }
}

impl BaseUrl {
    pub fn authority(&self) -> String {
        self.target.short(if self.tls { 443 } else { 80 })
    }
}

impl std::fmt::Display for BaseUrl {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            out,
            "{}://{}{}",
            if self.tls { "https" } else { "http" },
            self.authority(),
            self.path
        )
    }
}

//! Lets a model request through only if all of it is known to be harmless: nothing in it has the
//! vendor fetch or run something, or read what the account has stored.
//!
//! The body is checked as a parsed value and then written anew, so a duplicate member or an odd
//! escape cannot mean something else to the vendor.

mod anthropic;
mod chat;
mod gemini;
mod responses;
mod shape;

use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde_json::Value;

use self::shape::{Checker, Unknown, allow_if_listed, is_among, shown};
use super::Protocol;
use crate::runner::{Code, Error};
use egress::Head;

const QUERIES: &str = "beta=true alt=sse alt=json";

/// These name the client, its session and the form of the reply.
const HEADERS: &str = "
    accept anthropic-dangerous-direct-browser-access anthropic-version http-referer originator
    session-id thread-id user-agent x-app x-claude-code-session-id x-client-request-id
    x-codex-exclude x-codex-exclude-stream-fields x-codex-parent-thread-id x-codex-turn-metadata
    x-codex-turn-state x-codex-window-id x-goog-api-client x-openai-internal-codex-responses-lite
    x-openai-subagent x-opencode-session-id x-session-affinity x-session-id x-stainless-arch
    x-stainless-lang x-stainless-os x-stainless-package-version x-stainless-retry-count
    x-stainless-runtime x-stainless-runtime-version x-stainless-timeout x-title";

/// The headers that turn features on, each with the flags that it may list.
const BETA_HEADERS: [(&str, &str); 3] = [
    ("anthropic-beta", anthropic::BETAS),
    ("openai-beta", "responses=experimental"),
    ("x-codex-beta-features", responses::CODEX_BETAS),
];

/// Also removes unknown headers and hosted tools. `extra` is the adapter's `allow_in_requests`.
pub fn apply(head: &mut Head, body: &mut Value, extra: &[String]) -> Result<(), Error> {
    check(head, body, extra).map_err(|Unknown(name)| {
        Code::RequestBlocked.because(format!(
            "a model request holds `{name}`, which could have the vendor fetch, run or store \
             something; if it is harmless, list it under \"allow_in_requests\" in an adapter file"
        ))
    })
}

fn check(head: &mut Head, body: &mut Value, extra: &[String]) -> Result<(), Unknown> {
    let protocol = Protocol::of(&head.path).expect("the path was expected");
    let shape = match protocol {
        Protocol::Messages => anthropic::REQUEST,
        Protocol::Responses => responses::REQUEST,
        Protocol::Chat => chat::REQUEST,
        Protocol::Gemini => gemini::REQUEST,
    };
    Checker::new(extra, protocol == Protocol::Gemini).check(body, shape)?;
    check_query(&head.query, extra)?;
    head.headers = known_headers(&head.headers, extra)?;
    Ok(())
}

fn check_query(query: &str, extra: &[String]) -> Result<(), Unknown> {
    for pair in query.strip_prefix('?').unwrap_or(query).split('&') {
        if !pair.is_empty() && !is_among(pair, QUERIES) {
            let name = pair.split_once('=').map_or(pair, |(name, _)| name);
            allow_if_listed(&format!("?{}", shown(name)), extra)?;
        }
    }
    Ok(())
}

fn known_headers(headers: &HeaderMap, extra: &[String]) -> Result<HeaderMap, Unknown> {
    let mut known = HeaderMap::new();
    for (name, value) in headers {
        if let Some((_, flags)) = BETA_HEADERS.iter().find(|(header, _)| name == header) {
            for flag in String::from_utf8_lossy(value.as_bytes()).split(',').map(str::trim) {
                if !flag.is_empty() && !is_among(flag, flags) {
                    allow_if_listed(&format!("{name}: {}", shown(flag)), extra)?;
                }
            }
        } else if !is_among(name.as_str(), HEADERS) && !extra.contains(&format!("{name}:")) {
            continue;
        }
        known.append(name, value.clone());
    }
    // Under another type or charset, the vendor would read other members than those checked.
    known.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(known)
}

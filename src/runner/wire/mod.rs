//! The lockdown on the wire: one model request with no tools, and a reply that is read before the
//! CLI gets it.

pub mod agent;
mod anthropic;
mod chat;
mod filter;
mod gemini;
mod model;
mod reply;
mod request;
mod responses;

pub use anthropic::Anthropic;
pub use gemini::Gemini;
pub use model::Wanted;
pub use request::StandIn;
pub use responses::Responses;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};

use hyper::{HeaderMap, Response};
use serde_json::Value;
use tokio::sync::SetOnce;
use tokio::sync::mpsc::UnboundedSender;

use self::reply::{Framing, Watched};
use super::facts::{Fact, Reader, explain, word};
use super::{Code, Error};
use egress::{self, Body, Denial, Head, Reason};

/// After a 400, a CLI may ask again without an option that the server lacks.
const MAX_ATTEMPTS: u8 = 4;

/// What a call's requests are checked against.
#[derive(Default)]
pub struct Rules {
    /// What the CLI has for a key. With no sandbox, other users can reach the broker too.
    pub placeholder: String,
    pub model: Wanted,
    /// The adapter's `allow_in_requests`.
    pub extra: Vec<String>,
}

pub struct Inspector {
    rules: Rules,
    texts: Arc<SetOnce<[StandIn; 2]>>,
    facts: UnboundedSender<Fact>,
    /// A request is out, or has been answered.
    spent: AtomicBool,
    attempts: AtomicU8,
}

impl Inspector {
    pub fn new(
        rules: Rules,
        texts: Arc<SetOnce<[StandIn; 2]>>,
        facts: UnboundedSender<Fact>,
    ) -> Self {
        Self { rules, texts, facts, spent: false.into(), attempts: 0.into() }
    }

    fn tell(&self, fact: Fact) {
        let _ = self.facts.send(fact);
    }

    fn try_again(&self) -> bool {
        let allowed = self.attempts.load(SeqCst) < MAX_ATTEMPTS;
        self.spent.store(!allowed, SeqCst);
        allowed
    }
}

impl egress::Inspector for Inspector {
    fn expects(&self, path: &str, headers: &HeaderMap) -> Result<(), &'static str> {
        is_model_call(&self.rules.placeholder, path, headers)
    }

    fn ready(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        if !self.texts.initialized() {
            self.tell(Fact::Held);
        }
        Box::pin(async { _ = self.texts.wait().await })
    }

    fn admit(&self, head: &mut Head, body: &[u8]) -> Result<(Vec<u8>, usize), String> {
        let admitted = match self.spent.swap(true, SeqCst) {
            true => Err(explain(Code::SecondTurn)),
            false => {
                request::rewrite(head, body, &self.rules, self.texts.get().expect("it was ready"))
            }
        };
        self.attempts.fetch_add(admitted.is_ok().into(), SeqCst);
        self.tell(
            admitted.as_ref().map_or_else(|error| Fact::Failed(error.clone()), |_| Fact::Sent),
        );
        admitted.map(|body| (body, 0)).map_err(|error| error.message)
    }

    fn watch(
        &self,
        path: &str,
        _: usize,
        reply: Result<Response<Body>, Denial>,
    ) -> Result<Response<Body>, Denial> {
        let reply = reply.inspect_err(|denial| {
            if denial.reason != Reason::Stale || !self.try_again() {
                self.tell(Fact::Failed(unreachable(denial)));
            }
        })?;
        let framing = match reply.status().as_u16() {
            200..300 => Framing::of(&reply),
            400 => Framing::Rejection { last: !self.try_again() },
            status => {
                self.tell(Fact::Failed(Error::of_status(status)));
                return Err(Reason::Lockdown("the call has failed".into()).at("the broker"));
            }
        };
        let reader = Protocol::of(path).expect("the path was expected").reader();
        let facts = self.facts.clone();
        Ok(Watched::around(
            reply,
            framing,
            reader,
            Box::new(move |fact| _ = facts.send(fact)),
            false,
        ))
    }
}

fn is_model_call(placeholder: &str, path: &str, headers: &HeaderMap) -> Result<(), &'static str> {
    if !headers.values().any(|value| value.as_bytes().ends_with(placeholder.as_bytes())) {
        return Err("the request lacks this run's placeholder key");
    }
    Protocol::of(path).map(drop).ok_or("only a model call can be made")
}

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Messages,
    Responses,
    Chat,
    Gemini,
}

impl Protocol {
    fn of(path: &str) -> Option<Self> {
        let last = path.rsplit('/').next()?;
        match last.rsplit_once(':').map_or(last, |(_, method)| method) {
            "generateContent" | "streamGenerateContent" => Some(Self::Gemini),
            _ if last == "messages" => Some(Self::Messages),
            _ if last == "responses" => Some(Self::Responses),
            _ if path.ends_with("/chat/completions") => Some(Self::Chat),
            _ => None,
        }
    }

    fn reader(self) -> Box<dyn Reader> {
        match self {
            Self::Messages => Box::new(Anthropic::default()),
            Self::Responses => Box::new(Responses::default()),
            Self::Chat => Box::new(chat::Chat::default()),
            Self::Gemini => Box::new(Gemini::default()),
        }
    }
}

pub fn unreachable(Denial { host, reason }: &Denial) -> Error {
    let fix = reason.fix().unwrap_or_else(|| "check the network and the base URL".into());
    Code::ConnectionFailed.because(format!("{host}: {reason}; {fix}"))
}

/// Sorts an error that came in a reply of status 200, by the names that the vendors give them.
fn code_of(error: &Value) -> Code {
    let names = ["type", "code", "status"].map(|key| word(&error[key]).to_ascii_lowercase());
    let has =
        |parts: &[&str]| names.iter().any(|name| parts.iter().any(|part| name.contains(part)));
    if has(&["rate_limit", "quota", "resource_exhausted"]) {
        Code::RateLimited
    } else if has(&["authenticat", "permission", "api_key"]) {
        Code::AuthFailed
    } else if has(&["invalid", "context_length", "not_found"]) {
        Code::RequestRejected
    } else {
        Code::ServerError
    }
}

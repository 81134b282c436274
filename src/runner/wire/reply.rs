//! Reads a reply on its way to the CLI, which gets only whole events that were found harmless.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::{Bytes, Frame};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE};
use serde_json::Value;

use crate::runner::facts::{Fact, Facts, Reader, explain, of_rejection};
use crate::runner::{Code, Error};
use egress::{Body, Failure};

/// An event can repeat the system prompt, in escapes.
const MAX_EVENT: usize = 128 << 20;
/// Thought and text reach the CLI this often: enough to show that the reply is alive. The answer is
/// taken from the wire, and the CLI would spend longer on every delta than we do on the call.
const GAP: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
pub enum Framing {
    /// Server-sent events.
    Events,
    /// One JSON value.
    Whole,
    /// The body of a 400, after which the CLI may or may not try again.
    Rejection { last: bool },
}

type Judge = Box<dyn Fn(Fact) + Send + Sync>;

pub struct Watched {
    /// `None` once the reply has been judged.
    source: Option<Body>,
    framing: Framing,
    reader: Box<dyn Reader>,
    judge: Judge,
    facts: Facts,
    /// The unfinished line, or all of a body that has no events.
    held: Vec<u8>,
    after_return: bool,
    data: Vec<u8>,
    passed: Vec<u8>,
    /// An agent must send the thought back whole, and may hang up and ask again.
    is_agents: bool,
    /// When thought and text were last passed on.
    last_passed: [Option<Instant>; 2],
}

impl Framing {
    pub fn of(success: &Response<Body>) -> Self {
        let kind =
            success.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        if kind.is_none_or(|kind| kind.starts_with(b"text/event-stream")) {
            Self::Events
        } else {
            Self::Whole
        }
    }
}

impl Watched {
    pub fn around(
        reply: Response<Body>,
        framing: Framing,
        reader: Box<dyn Reader>,
        judge: Judge,
        is_agents: bool,
    ) -> Response<Body> {
        let (mut head, body) = reply.into_parts();
        head.headers.remove(CONTENT_LENGTH);
        let (facts, held, after_return, data, passed, last_passed) = Default::default();
        let watched = Self {
            source: Some(body),
            framing,
            reader,
            judge,
            facts,
            held,
            after_return,
            data,
            passed,
            is_agents,
            last_passed,
        };
        Response::from_parts(head, watched.boxed())
    }

    fn take(&mut self, mut chunk: &[u8]) {
        while self.framing == Framing::Events
            && let Some(at) = memchr::memchr2(b'\n', b'\r', chunk)
        {
            if !(self.after_return && at == 0 && chunk[0] == b'\n' && self.held.is_empty()) {
                self.held.extend(&chunk[..at]);
                self.end_line();
            }
            (self.after_return, chunk) = (chunk[at] == b'\r', &chunk[at + 1..]);
        }
        self.held.extend(chunk);
        if self.held.len() + self.data.len() > MAX_EVENT {
            self.facts.failed(Code::BadResponse);
        }
    }

    fn end_line(&mut self) {
        if let Some(data) = self.held.strip_prefix(b"data:") {
            self.data.extend(data.iter().chain(b" "));
        } else if self.held.is_empty() && !self.data.trim_ascii().is_empty() {
            let data = std::mem::take(&mut self.data);
            self.event(data.trim_ascii());
        }
        self.held.clear();
    }

    fn event(&mut self, data: &[u8]) {
        if data == b"[DONE]" {
            self.reader.end(&mut self.facts);
            return self.passed.extend(b"data: [DONE]\n\n");
        }
        let Ok(event) = serde_json::from_slice::<Value>(data) else {
            return self.facts.failed(Code::BadResponse);
        };
        let known = self.facts.0.len();
        self.reader.read(&event, &mut self.facts);
        if !self.is_agents && !self.is_due(&event, known) {
            return;
        }
        // Written anew, so that the CLI reads what we did.
        if let Some(name) = event["type"].as_str().filter(|name| !name.contains(char::is_control)) {
            self.passed.extend(format!("event: {name}\n").bytes());
        }
        self.passed.extend(format!("data: {event}\n\n").bytes());
    }

    /// False for a mere delta that follows the last too soon. Its facts start at `first`.
    fn is_due(&mut self, event: &Value, first: usize) -> bool {
        let has_text = |fact: &Fact| matches!(fact, Fact::Text(text) if !text.trim().is_empty());
        let is_last = !event["candidates"][0]["finishReason"].is_null()
            || !event["choices"][0]["finish_reason"].is_null();
        let is_delta =
            !is_last && event["type"].as_str().is_none_or(|kind| kind.ends_with("delta"));
        let last = match &mut self.last_passed {
            [thought, _] if event["delta"]["type"] == "thinking_delta" => thought,
            [_, text] if is_delta && self.facts.0[first..].iter().any(has_text) => text,
            _ => return true,
        };
        let is_due = last.is_none_or(|last| last.elapsed() >= GAP);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }

    fn end(&mut self) {
        let body = std::mem::take(&mut self.held);
        match self.framing {
            Framing::Rejection { last } => {
                let error = of_rejection(&String::from_utf8_lossy(&body))
                    .map(|error| Error { status: Some(400), ..error });
                // No other request would mend a cause that is known.
                self.facts.0.push(match error {
                    Some(error) => Fact::Failed(error),
                    None if last => Fact::Failed(Error::of_status(400)),
                    None => Fact::Setback(Error::of_status(400)),
                });
                self.passed = body;
                return;
            }
            Framing::Whole => match serde_json::from_slice::<Value>(&body) {
                Ok(whole) => {
                    self.reader.read(&whole, &mut self.facts);
                    self.passed = whole.to_string().into();
                }
                Err(error) if error.is_eof() => {}
                Err(_) => self.facts.failed(Code::BadResponse),
            },
            Framing::Events => {}
        }
        self.reader.end(&mut self.facts);
        if !self.facts.0.iter().any(|fact| matches!(fact, Fact::Finished { .. })) {
            self.facts.failed(Code::StreamCut);
        }
    }

    /// Hands the facts on, up to the first that settles the reply. False if the CLI gets no more.
    fn report(&mut self) -> bool {
        for fact in self.facts.0.drain(..) {
            let settled = match fact {
                Fact::Failed(_) => Some(false),
                Fact::Finished { .. } => Some(true),
                _ => None,
            };
            (self.judge)(fact);
            if let Some(well) = settled {
                self.source = None;
                return well;
            }
        }
        true
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if self.is_agents && self.source.is_some() {
            (self.judge)(Fact::Failed(explain(Code::StreamCut)));
        }
    }
}

impl hyper::body::Body for Watched {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        while let Some(source) = &mut self.source {
            match ready!(Pin::new(source).poll_frame(context)) {
                Some(Ok(frame)) => self.take(&frame.into_data().unwrap_or_default()),
                Some(Err(_)) => self.facts.failed(Code::StreamCut),
                None => {
                    self.source = None;
                    self.end();
                }
            }
            // What came with the end of the answer is judged before it.
            self.facts.0.sort_by_key(|fact| matches!(fact, Fact::Finished { .. }));
            if !self.report() {
                return Poll::Ready(Some(Err("the lockdown ended the reply".into())));
            } else if !self.passed.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.passed).into()))));
            }
        }
        Poll::Ready(None)
    }
}

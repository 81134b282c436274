//! Blots a secret out of a streamed reply, as servers repeat what they were sent in their errors.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::{Bytes, Frame, SizeHint};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem;

use super::exchange::{Body, Failure};

/// Printable ASCII, long enough not to turn up in a reply by chance.
#[derive(Clone)]
pub struct Key(Arc<str>);

impl Key {
    pub const RULE: &str = "one has 8 to 8,192 printable characters, and no space";

    pub fn new(text: &str) -> Option<Self> {
        let text = text.trim();
        ((8..=8192).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic()))
            .then(|| Self(text.into()))
    }

    /// A password is as long as its owner made it.
    pub(super) fn of_any_length(text: &str) -> Option<Self> {
        (!text.is_empty()).then(|| Self(text.into()))
    }

    pub fn is_in(&self, bytes: &[u8]) -> bool {
        bytes.windows(self.0.len()).any(|window| window.eq_ignore_ascii_case(self.bytes()))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Key(..)")
    }
}

pub(super) fn response(mut response: Response<Body>, key: &Key) -> Response<Body> {
    retain(response.headers_mut(), |name, value| {
        !key.is_in(name.as_ref()) && !key.is_in(value.as_bytes())
    });
    response.map(|body| {
        Redacted { source: Some(body), redactor: Redactor { key: key.clone(), held: Vec::new() } }
            .boxed()
    })
}

pub(super) fn retain(headers: &mut HeaderMap, keep: impl Fn(&HeaderName, &HeaderValue) -> bool) {
    *headers = headers
        .iter()
        .filter(|(name, value)| keep(name, value))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
}

struct Redacted {
    /// `None` after its end.
    source: Option<Body>,
    redactor: Redactor,
}

struct Redactor {
    key: Key,
    /// What could be the start of the key.
    held: Vec<u8>,
}

impl Redactor {
    /// Holds back an unfinished word, whether or not it matches the key so far: a delay that
    /// depended on that would give the key away, letter by letter. An event's line break ends a word.
    fn push(&mut self, chunk: &[u8]) -> Bytes {
        let (key, mut text) = (self.key.bytes(), std::mem::take(&mut self.held));
        text.extend(chunk);
        let mut from = 0;
        while let Some(found) = memmem::find(&text[from..], key) {
            text[from + found..][..key.len()].fill(b'*');
            from += found + key.len();
        }
        let in_word = |byte: &&u8| {
            byte.is_ascii_alphanumeric() || b"-_.+/=~".contains(byte) || key.contains(byte)
        };
        let word = text.iter().rev().take(key.len() - 1).take_while(in_word).count();
        self.held = text.split_off(text.len() - word);
        text.into()
    }
}

impl hyper::body::Body for Redacted {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        while let Some(source) = &mut self.source {
            let bytes = match ready!(Pin::new(source).poll_frame(context)).transpose()? {
                // Trailers are dropped.
                Some(frame) => self.redactor.push(&frame.into_data().unwrap_or_default()),
                None => {
                    self.source = None;
                    std::mem::take(&mut self.redactor.held).into()
                }
            };
            if !bytes.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(bytes))));
            }
        }
        Poll::Ready(None)
    }

    /// Blotting keeps the length.
    fn size_hint(&self) -> SizeHint {
        let rest = self.source.as_ref().map_or(Some(0), |source| source.size_hint().exact());
        rest.map_or_else(SizeHint::default, |rest| {
            SizeHint::with_exact(rest + self.redactor.held.len() as u64)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redactor() -> Redactor {
        Redactor { key: Key::new("sk-sk-k!ey").unwrap(), held: Vec::new() }
    }

    #[test]
    fn the_key_is_blotted_out_however_the_reply_is_cut() {
        let text = b"bad key sk-sk-sk-k!eysk-sk-k!ey, sk-sk-k!e\n";
        for size in 1..text.len() {
            let mut redactor = redactor();
            let passed: Vec<_> = text.chunks(size).flat_map(|chunk| redactor.push(chunk)).collect();
            assert_eq!(
                String::from_utf8(passed).unwrap(),
                format!("bad key sk-{}, sk-sk-k!e\n", "*".repeat(20))
            );
        }
    }

    #[test]
    fn what_is_held_back_does_not_depend_on_matching_the_key() {
        assert_eq!(["a sk-sk", "a xy-zw"].map(|text| redactor().push(text.as_bytes())), ["a "; 2]);
        assert_eq!(redactor().push(b"data: sk-sk\n\n"), "data: sk-sk\n\n");
    }
}

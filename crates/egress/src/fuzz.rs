//! A fuzz target for what the proxy and the broker read of a request's first line, and of a reply.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use http_body_util::BodyExt;
use hyper::body::{Bytes, Frame};
use hyper::{Method, Response, Uri};

use super::{Body, Failure, Key, Upstream, broker, redact};
use crate::address::Target;
use crate::route::Route;

const KEY: &str = "abababac";

pub fn request(route: &Route, bytes: &[u8]) {
    if let Ok(uri) = Uri::try_from(bytes) {
        let _ = uri.authority().map(|authority| Target::parse(authority.as_str(), 443));
        if route.allows(&Method::POST, uri.path()) {
            let rest =
                uri.path().strip_prefix("/v1beta/models/").expect("the route has only these");
            assert!(!rest.contains(['/', '\\']) && !rest.to_lowercase().contains("%2f"));
        }
        let query = broker::without_keys(uri.query().unwrap_or("")).to_lowercase();
        assert!(!query.starts_with("?key=") && !query.contains("&key=") && !query.contains(';'));
    }
    let _ = Upstream::from_variables(|_| Some(String::from_utf8_lossy(bytes).into()));

    let key = Key::new(KEY).expect("it is long enough");
    let blotted = drain(redact::response(Response::new(in_pieces(bytes, 3)), &key).into_body());
    let has_key = |text: &[u8]| memchr::memmem::find(text, KEY.as_bytes()).is_some();
    assert!(!has_key(&blotted) && (has_key(bytes) || blotted == bytes));
}

pub fn in_pieces(bytes: &[u8], size: usize) -> Body {
    struct Pieces(Bytes, usize);
    impl hyper::body::Body for Pieces {
        type Data = Bytes;
        type Error = Failure;

        fn poll_frame(
            mut self: Pin<&mut Self>,
            _: &mut Context,
        ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
            let size = self.1.min(self.0.len());
            Poll::Ready((size > 0).then(|| Ok(Frame::data(self.0.split_to(size)))))
        }
    }
    Pieces(Bytes::copy_from_slice(bytes), size).boxed()
}

pub fn drain(mut body: Body) -> Vec<u8> {
    let mut all = Vec::new();
    while let Poll::Ready(Some(Ok(frame))) =
        hyper::body::Body::poll_frame(Pin::new(&mut body), &mut Context::from_waker(Waker::noop()))
    {
        all.extend(frame.into_data().unwrap_or_default());
    }
    all
}

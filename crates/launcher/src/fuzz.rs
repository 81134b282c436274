//! A fuzz target for what crosses between the supervisor and init.

use std::borrow::Cow;

use crate::message::Message;
use crate::plan::Plan;

/// What init reads is what the supervisor wrote.
pub fn message(bytes: &[u8]) {
    let write =
        |message: &Message| postcard::to_allocvec(message).expect("a message is plain data");
    if let Ok(written) = postcard::from_bytes(bytes).as_ref().map(write) {
        assert_eq!(postcard::from_bytes(&written).as_ref().map(write), Ok(written));
    }
}

pub fn samples(plan: Plan) -> Vec<Vec<u8>> {
    let messages = [
        Message::Run(Box::new(Cow::Owned(plan))),
        Message::Signal { signal: 2, to_group: true },
        Message::Ended { status: 1, usage: Default::default() },
    ];
    messages.iter().flat_map(postcard::to_allocvec).collect()
}

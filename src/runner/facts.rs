//! What a vendor's reply, or a CLI's output, says about a call.

use serde_json::Value;

use super::{Code, Error, Step};

pub enum Fact {
    Text(String),
    Model(String),
    /// The CLI's output shows which model its request was for.
    Requested(String),
    InputTokens(u64),
    OutputTokens(u64),
    Cost(f64),
    /// The CLI has made its request before the call has come.
    Held,
    /// A request has left for the vendor.
    Sent,
    /// The answer is whole.
    Finished {
        truncated: bool,
    },
    /// The CLI may try again, or explain more. If nothing follows, this is the call's error.
    Setback(Error),
    Failed(Error),
    /// The broker refused one of an agent's requests. The agent may carry on without it.
    Blocked(Error),
    /// An agent's tool call, or its result.
    Step(Step),
    /// The CLI says whether the tool call of this id failed.
    ToolEnded(String, bool),
    /// How many an agent has begun.
    Turns(u64),
    /// From the reply to an agent's request of this number.
    InTurn(usize, Box<Fact>),
}

/// Turns the events of one format into facts.
pub trait Reader: Send + Sync {
    fn read(&mut self, event: &Value, facts: &mut Facts);

    /// Whether it has a `ToolEnded` for a failure that the wire does not show.
    fn tells_of_tools(&self) -> bool {
        false
    }

    /// A line of a CLI's standard error.
    fn read_log(&mut self, _: &str, _: &mut Facts) {}

    /// The status with which a CLI exited.
    fn exit(&mut self, _: i32, _: &mut Facts) {}

    /// No event of a reply follows.
    fn end(&mut self, _: &mut Facts) {}
}

/// Takes what is there, so that a reader is a list of places.
#[derive(Default)]
pub struct Facts(pub Vec<Fact>);

impl Facts {
    pub fn text(&mut self, text: &Value) {
        self.0.extend(
            text.as_str().filter(|text| !text.is_empty()).map(|text| Fact::Text(text.into())),
        );
    }

    pub fn model(&mut self, name: &Value) {
        self.0.extend(name.as_str().map(|name| Fact::Model(name.into())));
    }

    /// Each count is the sum of those members, if the first is there.
    pub fn usage(&mut self, usage: &Value, input: &[&str], output: &[&str]) {
        let sum = |keys: &[&str]| {
            let parts = keys.iter().filter_map(|key| usage[key].as_u64());
            usage[keys[0]].is_u64().then(|| parts.fold(0, u64::saturating_add))
        };
        self.0.extend(sum(input).map(Fact::InputTokens));
        self.0.extend(sum(output).map(Fact::OutputTokens));
    }

    pub fn finished(&mut self, truncated: bool) {
        self.0.push(Fact::Finished { truncated });
    }

    pub fn failed(&mut self, code: Code) {
        self.0.push(Fact::Failed(explain(code)));
    }
}

/// The words for a failure that a reader found. What the vendor or the CLI wrote is left out, as
/// it can repeat the prompt.
pub fn explain(code: Code) -> Error {
    code.because(match code {
        Code::ToolUse => "a tool was called, which the lockdown forbids; the answer is withheld",
        Code::SecondTurn => "the CLI asked the model a second time, which the lockdown forbids; the answer is withheld",
        Code::StreamCut => "the answer broke off; try again",
        Code::EmptyResponse => "the model's answer is empty; try again, or reword the prompt",
        Code::ModelRefused => "the model, or the vendor's filter, refused to answer; reword the prompt",
        Code::RateLimited => "the vendor reported a rate limit or a used quota; try again later",
        Code::ServerError => "the vendor reported an error of its own; try again later",
        Code::AuthFailed => "the vendor did not accept the credential; check the key, or log in again",
        Code::RequestRejected => "the vendor rejected the request; check the model's name and the prompt's length",
        Code::ConnectionFailed => "the CLI could not reach the vendor; check the network",
        Code::BadResponse => "the reply is not in the form of the vendor's API; check the base URL",
        Code::NoModelCall => "the CLI did not send the prompt to the model",
        _ => "the CLI reported a failure",
    })
}

/// The usual causes of a rejected request, known by the vendors' words for them.
pub fn of_rejection(text: &str) -> Option<Error> {
    const TOO_LONG: &str = "the prompt is too long; shorten it";
    const NO_MODEL: &str = "this account has no such model; check its name";
    const CAUSES: [(&str, Code, &str); 10] = [
        ("API_KEY_INVALID", Code::AuthFailed, "the key is not valid; check it"),
        ("credit balance is too low", Code::RequestRejected, "the account has no credit; add some"),
        ("API usage limits", Code::RateLimited, "the account has reached its own limit; raise it"),
        (
            "must be verified",
            Code::RequestRejected,
            "the model needs a verified organisation; choose another",
        ),
        ("context_length_exceeded", Code::RequestRejected, TOO_LONG),
        ("exceeds the context window", Code::RequestRejected, TOO_LONG),
        ("exceeds the maximum", Code::RequestRejected, TOO_LONG),
        ("prompt is too long", Code::RequestRejected, TOO_LONG),
        ("model_not_found", Code::RequestRejected, NO_MODEL),
        ("model is not supported", Code::RequestRejected, NO_MODEL),
    ];
    // Further on, a server may repeat the prompt, and that must not choose the error.
    let start: String = text.chars().take(400).collect();
    let (_, code, why) = CAUSES.iter().find(|(sign, ..)| start.contains(sign))?;
    Some(code.because(format!("the request was rejected: {why}")))
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn word(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

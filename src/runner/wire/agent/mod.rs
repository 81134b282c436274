//! An agent's requests on the wire: filtered, counted, and read for the
//! tool calls that the model makes and the CLI answers.

mod calls;
mod results;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use hyper::{HeaderMap, Response};
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use self::calls::Calls;
use super::reply::{Framing, Watched};
use super::request::{self, StandIn};
use super::{Protocol, Rules, filter, model};
use crate::runner::facts::{Fact, items};
use crate::runner::{Agent, Code, Error, Step};
use egress::{self, Body, Denial, Head, Reason};

pub struct Inspector {
    rules: Rules,
    /// The name that the CLI sends in place of the model that was asked for.
    substitute: OnceLock<String>,
    texts: [StandIn; 2],
    agent: Agent,
    shared: Arc<Shared>,
}

struct Shared {
    facts: UnboundedSender<Fact>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    requests: Vec<Spent>,
    turns: u64,
    /// The tool calls that have no result yet, with their names, in order.
    open: BTreeMap<usize, (String, String)>,
    calls: usize,
}

#[derive(Default)]
struct Spent {
    is_turn: bool,
    /// By the bytes sent and the text heard. They count until the vendor has said more.
    guess: u64,
    heard: u64,
    input: Option<u64>,
    output: Option<u64>,
}

impl Inspector {
    pub fn new(
        rules: Rules,
        texts: [StandIn; 2],
        agent: Agent,
        facts: UnboundedSender<Fact>,
    ) -> Self {
        let shared = Shared { facts, tally: Mutex::default() }.into();
        Self { rules, substitute: OnceLock::new(), texts, agent, shared }
    }

    /// Keeps the vendor from fetching or running anything for the sandbox.
    fn filter(&self, head: &mut Head, request: &mut Value) -> Result<(), Error> {
        model::refuse_search_model(model::named_in(&head.path, request))?;
        let offered_tools = offers_tools(request);
        filter::apply(head, request, &self.rules.extra)
            .map_err(|error| error.and("--web-tools allows all such requests"))?;
        // A search that the CLI asks for must fail, and not be answered from the model's memory.
        if offered_tools && !offers_tools(request) {
            return Err(Code::RequestBlocked
                .because("the vendor's own tools are off; --web-tools allows them"));
        }
        Ok(())
    }

    /// The main conversation is the one with tools and the prompt. A summary can replace the prompt,
    /// so it is also known by the model that the CLI has been sending for it.
    fn check_model(&self, head: &mut Head, request: &mut Value) -> Result<(), Error> {
        let sent = model::named_in(&head.path, request).to_owned();
        let is_main = offers_tools(request)
            && (self.substitute.get() == Some(&sent)
                || request::contains(request, &self.texts[0].token));
        if !is_main || self.rules.model.is_left_to_cli() {
            return self.rules.model.check_side_request(&sent);
        }
        if self.rules.model.restore(&mut head.path, request) {
            self.substitute.get_or_init(|| sent);
        }
        Ok(())
    }

    /// Counts the request, and returns its number.
    fn count(&self, tally: &mut Tally, is_turn: bool, bytes: usize) -> Result<usize, Error> {
        let Agent { max_turns, max_requests, max_tokens, .. } = self.agent;
        let tokens = tally.requests.iter().map(|one| {
            one.input
                .unwrap_or(one.guess)
                .saturating_add(one.output.unwrap_or(0).max(one.heard / 4))
        });
        let limits = [
            (Code::TurnLimit, "turns", tally.turns, is_turn.then_some(max_turns)),
            (Code::RequestLimit, "requests", tally.requests.len() as u64, Some(max_requests)),
            (Code::TokenLimit, "tokens", tokens.fold(0, u64::saturating_add), max_tokens),
        ];
        for (code, what, used, most) in limits {
            if let Some(most) = most.filter(|&most| used >= most) {
                return Err(code.because(format!(
                    "the agent has used up its {most} {what}; --max-{what} sets that"
                )));
            }
        }
        tally.turns += u64::from(is_turn);
        tally.requests.push(Spent { is_turn, guess: bytes.div_ceil(4) as u64, ..Spent::default() });
        Ok(tally.requests.len() - 1)
    }
}

impl egress::Inspector for Inspector {
    fn expects(&self, path: &str, headers: &HeaderMap) -> Result<(), &'static str> {
        super::is_model_call(&self.rules.placeholder, path, headers)
    }

    fn admit(&self, head: &mut Head, body: &[u8]) -> Result<(Vec<u8>, usize), String> {
        let request = serde_json::from_slice(body).ok().filter(Value::is_object);
        let mut request = request.ok_or("the request is no JSON object")?;
        let block = |error: Error| {
            self.shared.tell(Fact::Blocked(error.clone()));
            error.message
        };
        if !self.agent.web_tools {
            self.filter(head, &mut request).map_err(block)?;
        }
        self.check_model(head, &mut request).map_err(block)?;
        let mut tally = self.shared.tally();
        for found in results::of(&request) {
            let answered = tally.open.iter().find(|(_, (id, _))| *id == found.id);
            let answered = answered.or_else(|| {
                tally.open.iter().find(|(_, (_, name))| Some(name) == found.name.as_ref())
            });
            if let Some((id, _)) =
                answered.map(|(&number, _)| number).and_then(|number| tally.open.remove(&number))
            {
                self.shared.tell(Fact::Step(Step::ToolResult {
                    id,
                    is_error: found.is_error,
                    output: found.output,
                }));
            }
        }
        let (is_turn, mut copies) = (offers_tools(&request), [0; 2]);
        request::fill_in(&mut request, &self.texts, &mut copies);
        let body = serde_json::to_vec(&request).expect("it came from JSON");
        let number = self.count(&mut tally, is_turn, body.len()).map_err(|error| {
            self.shared.tell(Fact::Failed(error));
            "a limit of this run is reached"
        })?;
        self.shared.tell(Fact::Turns(tally.turns));
        if copies[0] > 0 {
            self.shared.tell(Fact::Sent);
        }
        Ok((body, number))
    }

    fn watch(
        &self,
        path: &str,
        number: usize,
        reply: Result<Response<Body>, Denial>,
    ) -> Result<Response<Body>, Denial> {
        let shared = Arc::clone(&self.shared);
        let status = reply.as_ref().map(|reply| reply.status().as_u16());
        if !matches!(status, Ok(200..300)) {
            shared.tally().requests[number].guess = 0;
        }
        match status {
            Ok(200..300) => {
                let protocol = Protocol::of(path).expect("the path was expected");
                let reader = Box::new(Calls::new(protocol.reader()));
                let (reply, judge) = (reply?, Box::new(move |fact| shared.hear(number, fact)));
                let framing = Framing::of(&reply);
                Ok(Watched::around(reply, framing, reader, judge, true))
            }
            Ok(status @ (401 | 403)) => {
                shared.tell(Fact::Failed(Error::of_status(status)));
                Err(Reason::Lockdown("the call has failed".into()).at("the broker"))
            }
            // The CLI may try again, or shorten its history.
            _ => {
                let error = status.map_or_else(super::unreachable, Error::of_status);
                let is_hopeless = shared.tally().requests.iter().all(|one| one.guess == 0)
                    && error.code == Code::ConnectionFailed;
                shared.tell(if is_hopeless { Fact::Failed(error) } else { Fact::Setback(error) });
                reply
            }
        }
    }
}

fn offers_tools(request: &Value) -> bool {
    let declares = |tool: &Value| {
        tool.get("functionDeclarations").is_none_or(|list| items(list).next().is_some())
    };
    items(&request["input"]).chain([request]).any(|holder| items(&holder["tools"]).any(declares))
}

impl Shared {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("a panic aborts")
    }

    fn tell(&self, fact: Fact) {
        let _ = self.facts.send(fact);
    }

    fn hear(&self, number: usize, mut fact: Fact) {
        let mut tally = self.tally();
        let total = |tally: &Tally, part: fn(&Spent) -> Option<u64>| {
            tally.requests.iter().filter_map(part).fold(0, u64::saturating_add)
        };
        match &mut fact {
            Fact::InputTokens(count) => {
                tally.requests[number].input = Some(*count);
                return self.tell(Fact::InputTokens(total(&tally, |one| one.input)));
            }
            Fact::OutputTokens(count) => {
                tally.requests[number].output = Some(*count);
                return self.tell(Fact::OutputTokens(total(&tally, |one| one.output)));
            }
            Fact::Text(text) => tally.requests[number].heard += text.len() as u64,
            Fact::Finished { .. } if tally.requests[number].output.is_some() => {
                tally.requests[number].heard = 0
            }
            Fact::Step(Step::ToolRequest { id, name, .. }) => {
                tally.calls += 1;
                if id.is_empty() {
                    *id = format!("call_{}", tally.calls);
                }
                let (number, call) = (tally.calls, (id.clone(), name.clone()));
                tally.open.insert(number, call);
            }
            _ => {}
        }
        // Any other request is the CLI's own business, as for a title or a summary.
        if tally.requests[number].is_turn {
            self.tell(Fact::InTurn(number, fact.into()));
        }
    }
}

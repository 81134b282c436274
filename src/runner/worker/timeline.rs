//! Puts an agent's turns, of which several may be under way at once, into one order.

use std::collections::{BTreeMap, BTreeSet};

use crate::runner::channel::Report;
use crate::runner::facts::Fact;
use crate::runner::{Error, Step, Work};

#[derive(Default)]
pub struct Timeline {
    turns: BTreeMap<usize, Turn>,
    /// The turn whose deltas are going out. What others have to say waits for its end.
    speaker: Option<usize>,
    waiting: Vec<Step>,
    /// The last turn ended with no tool call. Unless more follows, this is the answer.
    pub answer: Option<(String, bool)>,
    pub untold: Vec<Report>,
    pub work: Work,
    /// The failed calls, by the wire and by the CLI, whose ids may be its own.
    failed: u64,
    pub failed_by_cli: BTreeSet<String>,
}

#[derive(Default)]
struct Turn {
    text: String,
    calls: Vec<Step>,
    setback: Option<Error>,
}

impl Timeline {
    /// Returns the bytes of the turn's text so far, or how the turn broke.
    pub fn hear(&mut self, number: usize, fact: Fact) -> Result<usize, Error> {
        let mut turn = self.turns.remove(&number).unwrap_or_default();
        let truncated = match fact {
            Fact::Finished { truncated } => truncated,
            Fact::Failed(error) => {
                turn.setback.get_or_insert(error);
                false
            }
            other => {
                match other {
                    Fact::Text(text) => self.speak(number, &mut turn, text),
                    Fact::Step(call) => turn.calls.push(call),
                    Fact::Setback(error) => turn.setback = Some(error),
                    _ => {}
                }
                return Ok(self.turns.entry(number).or_insert(turn).text.len());
            }
        };
        self.end(number, turn, truncated).and(Ok(0))
    }

    fn speak(&mut self, number: usize, turn: &mut Turn, text: String) {
        if self.speaker.is_none() && turn.text.is_empty() {
            self.go_on();
            self.speaker = Some(number);
        }
        turn.text += &text;
        self.untold.extend((self.speaker == Some(number)).then_some(Report::Delta(text)));
    }

    fn end(
        &mut self,
        number: usize,
        Turn { text, calls, setback }: Turn,
        truncated: bool,
    ) -> Result<(), Error> {
        self.speaker.take_if(|speaker| *speaker == number);
        self.go_on();
        self.work.tool_calls += calls.len() as u64;
        if self.speaker.is_none()
            && calls.is_empty()
            && setback.is_none()
            && self.waiting.is_empty()
        {
            self.answer = Some((text, truncated));
            return Ok(());
        }
        let waiting =
            if self.speaker.is_none() { std::mem::take(&mut self.waiting) } else { Vec::new() };
        let message = Some(text).filter(|text| !text.is_empty()).map(|text| Step::Message { text });
        message.into_iter().chain(calls).chain(waiting).for_each(|step| self.add(step));
        setback.map_or(Ok(()), Err)
    }

    /// What looked like the answer was not.
    fn go_on(&mut self) {
        let text = self.answer.take().map(|(text, _)| text).filter(|text| !text.is_empty());
        self.untold.extend(text.map(|text| Report::Step(Step::Message { text })));
    }

    pub fn add(&mut self, mut step: Step) {
        if let Step::ToolResult { id, is_error, .. } = &mut step {
            *is_error |= self.failed_by_cli.contains(id);
            self.failed += u64::from(*is_error);
        }
        match self.speaker {
            Some(_) => self.waiting.push(step),
            None => {
                self.go_on();
                self.untold.push(Report::Step(step));
            }
        }
    }

    pub fn summary(&self) -> Work {
        Work {
            failed_tool_calls: self.failed.max(self.failed_by_cli.len() as u64),
            ..self.work.clone()
        }
    }
}

//! Puts an agent's turns, of which several may be under way at once, into one order.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::runner::channel::Report;
use crate::runner::facts::Fact;
use crate::runner::{Error, Step, Work};

/// How long a result waits for the CLI's word on it, which never comes for a subagent's.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Timeline {
    turns: BTreeMap<usize, Turn>,
    /// The turn whose deltas are going out. What others have to say waits for its end.
    speaker: Option<usize>,
    waiting: Vec<Step>,
    /// The last turn that ended with no tool call, and whether it was cut short. Unless a later turn
    /// goes on or breaks, or a tool's result follows, this is the answer.
    pub answer: Option<(usize, String, bool)>,
    /// Its deltas are out, and no `Message` has closed them.
    is_open: bool,
    untold: Vec<Report>,
    /// Since when the first of those has waited for the CLI.
    held: Option<Instant>,
    pub work: Work,
    /// The failed calls, by the wire and by the CLI, whose ids may be its own.
    failed: u64,
    pub failed_by_cli: BTreeMap<String, bool>,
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
            self.close();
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
        let has_spoken = self.speaker.take_if(|speaker| *speaker == number).is_some();
        self.work.tool_calls += calls.len() as u64;
        let is_answer = calls.is_empty() && setback.is_none();
        let waiting = if has_spoken { std::mem::take(&mut self.waiting) } else { Vec::new() };
        self.close();
        self.is_open = is_answer && self.speaker.is_none() && waiting.is_empty();
        let message =
            (!self.is_open && !text.is_empty()).then(|| Step::Message { text: text.clone() });
        for step in message.into_iter().chain(calls).chain(waiting) {
            self.tell(step);
        }
        if is_answer {
            self.answer = Some((number, text, truncated));
        }
        self.answer.take_if(|(answered, ..)| *answered < number);
        setback.filter(|_| self.answer.is_none()).map_or(Ok(()), Err)
    }

    /// Something follows what may be the answer.
    fn close(&mut self) {
        let text = self
            .answer
            .as_ref()
            .filter(|(_, text, _)| std::mem::take(&mut self.is_open) && !text.is_empty());
        self.untold
            .extend(text.map(|(_, text, _)| Report::Step(Step::Message { text: text.clone() })));
    }

    fn tell(&mut self, step: Step) {
        match self.speaker {
            Some(_) => self.waiting.push(step),
            None => self.untold.push(Report::Step(step)),
        }
    }

    /// What can go out. A result that is `patient` waits for the CLI, whose output can lag.
    pub fn take_untold(&mut self, patient: bool) -> impl Iterator<Item = Report> {
        let is_held = |report: &mut Report| {
            let Report::Step(Step::ToolResult { id, is_error, .. }) = report else { return false };
            let said = self.failed_by_cli.get(id);
            let since = *self.held.get_or_insert_with(Instant::now);
            if patient && said.is_none() && !*is_error && since.elapsed() < PATIENCE {
                return true;
            }
            *is_error |= said == Some(&true);
            self.failed += u64::from(*is_error);
            self.held.take_if(|_| said.is_some());
            false
        };
        let ready = self.untold.iter_mut().position(is_held);
        self.held.take_if(|_| ready.is_none());
        self.untold.drain(..ready.unwrap_or(self.untold.len()))
    }

    pub fn is_holding(&self) -> bool {
        self.held.is_some()
    }

    pub fn add(&mut self, step: Step) {
        self.close();
        self.answer = None;
        self.tell(step);
    }

    pub fn summary(&self) -> Work {
        let by_cli = self.failed_by_cli.values().filter(|&&failed| failed).count();
        Work { failed_tool_calls: self.failed.max(by_cli as u64), ..self.work.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::Code;

    /// A turn's number, and its text, "call", "end" or "cut".
    fn follow(events: &[(usize, &str)]) -> (Option<String>, Vec<String>) {
        let mut timeline = Timeline::default();
        for &(number, event) in events {
            let _ = timeline.hear(
                number,
                match event {
                    "call" => Fact::Step(Step::ToolRequest {
                        id: String::new(),
                        name: String::new(),
                        input: ().into(),
                    }),
                    "end" => Fact::Finished { truncated: false },
                    "cut" => Fact::Failed(Code::StreamCut.because("")),
                    text => Fact::Text(text.into()),
                },
            );
        }
        let told = timeline.untold.iter().map(|report| match report {
            Report::Delta(text) => text.clone(),
            Report::Step(Step::Message { text }) => format!("[{text}]"),
            _ => "call".into(),
        });
        (timeline.answer.map(|(_, text, _)| text), told.collect())
    }

    #[test]
    fn a_result_waits_for_a_cli_that_speaks_late() {
        let mut timeline = Timeline::default();
        timeline.add(Step::ToolResult { id: "1".into(), is_error: false, output: String::new() });
        assert_eq!(timeline.take_untold(true).count(), 0);
        timeline.failed_by_cli.insert("1".into(), true);
        let told = timeline.take_untold(true).next();
        assert!(matches!(told, Some(Report::Step(Step::ToolResult { is_error: true, .. }))));
    }

    #[test]
    fn overlapping_and_abandoned_turns_leave_the_answer_and_do_not_mix() {
        let (answer, told) =
            follow(&[(0, "a"), (1, "side"), (1, "call"), (1, "end"), (0, "b"), (0, "end")]);
        assert_eq!((answer.as_deref(), &*told.join(" ")), (Some("ab"), "a b [ab] [side] call"));
        assert_eq!(
            follow(&[(0, "lost"), (1, "again"), (1, "end"), (0, "cut")]).0.as_deref(),
            Some("again")
        );
        assert_eq!(follow(&[(0, "early"), (0, "end"), (1, "late"), (1, "cut")]).0, None);
    }
}

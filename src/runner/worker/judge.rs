//! Weighs what the broker and the CLI say. Only an answer that passed every check comes out.

use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::timeline::Timeline;
use crate::runner::call::is_model_name;
use crate::runner::channel::{Answer, Job, Report};
use crate::runner::facts::{Fact, Facts, Reader, explain};
use crate::runner::{AuditEvent, Code, Error, ErrorKind, Warning, Work};

/// Of what the CLI last printed, for an error.
const LAST_WORDS: usize = 400;

pub struct Judge<'a> {
    job: &'a Job,
    /// The answer is the CLI's own, as there is no broker to take it from.
    by_output: bool,
    reader: Option<Box<dyn Reader>>,
    streams: [Stream; 2],
    answer: Answer,
    cost: Option<f64>,
    /// The parts of the answer that are yet to go out as deltas.
    untold: Vec<Range<usize>>,
    sent: bool,
    /// It was started before its call, and has taken one.
    pub is_warm: bool,
    /// `Waiting` is yet to be told.
    is_held: bool,
    finished: bool,
    setback: Option<Error>,
    failure: Option<Error>,
    /// Of an agent.
    timeline: Timeline,
}

#[derive(Default)]
struct Stream {
    bytes: u64,
    line: Vec<u8>,
    last: Vec<u8>,
}

impl<'a> Judge<'a> {
    pub fn new(job: &'a Job, by_output: bool) -> Self {
        let reader = job.adapter.description.output.reader();
        let (streams, answer, cost, untold, sent, finished, setback, failure) = Default::default();
        Self {
            job,
            by_output,
            reader,
            streams,
            answer,
            cost,
            untold,
            sent,
            is_warm: false,
            is_held: false,
            finished,
            setback,
            failure,
            timeline: Timeline::default(),
        }
    }

    /// Whether the CLI has nothing more to add. After a token limit it would ask for the rest.
    pub fn is_settled(&self) -> bool {
        self.failure.is_some() || self.answer.truncated
    }

    /// Whether we ended the call, and not the CLI or the vendor.
    pub fn was_cut_off(&self) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|error| [Code::Cancelled, Code::Timeout].contains(&error.code))
    }

    pub fn has_text(&self) -> bool {
        !self.answer.text.is_empty()
    }

    pub fn fail(&mut self, error: Error) {
        if !self.is_settled() {
            self.failure = Some(error);
        }
    }

    /// With no broker, a CLI that has had a setback would go on retrying.
    pub fn is_impatient(&self) -> bool {
        self.by_output && self.setback.is_some()
    }

    pub fn time_out(&mut self) {
        let setback = self.setback.take_if(|_| self.by_output);
        self.fail(setback.unwrap_or_else(|| Error::timeout(self.job.timeout)));
    }

    /// From the source that the answer is taken from, or the proxy.
    pub fn hear(&mut self, fact: Fact) {
        match fact {
            _ if self.is_settled() => {}
            Fact::Text(_) if self.finished => self.fail(explain(Code::SecondTurn)),
            Fact::Text(text)
                if (self.answer.text.len() + text.len()) as u64 > self.job.max_bytes =>
            {
                self.over_cap("the answer")
            }
            Fact::Text(text) => {
                let start = self.answer.text.len();
                self.answer.text += &text;
                self.untold.extend(self.job.deltas.then_some(start..self.answer.text.len()));
            }
            Fact::Model(name) if is_model_name(&name) => self.answer.model = Some(name),
            Fact::Model(_) => {}
            Fact::Requested(name) => {
                if let Err(error) = self.job.wanted_model().check_reported(&name) {
                    self.fail(error);
                }
            }
            Fact::InputTokens(count) => self.answer.input_tokens = Some(count),
            Fact::OutputTokens(count) => self.answer.output_tokens = Some(count),
            Fact::Cost(cost) => self.cost = Some(cost),
            Fact::Held => self.is_held = true,
            Fact::Sent => (self.sent, self.setback) = (true, None),
            Fact::Finished { truncated: true } if self.answer.text.trim().is_empty() => {
                self.fail(Code::EmptyResponse.because(
                    "the model reached its token limit before it began the answer; ask for less",
                ))
            }
            Fact::Finished { .. } if self.answer.text.trim().is_empty() => {
                self.fail(explain(Code::EmptyResponse))
            }
            Fact::Finished { truncated } => {
                (self.finished, self.answer.truncated) = (true, truncated)
            }
            Fact::Setback(error) => self.setback = Some(error),
            Fact::Failed(error) => self.fail(error),
            Fact::Blocked(error) => {
                let code = error.code.as_str();
                if self.answer.warnings.iter().all(|warning| warning.code != code) {
                    let warning = Warning::new(code, "model", "warning", &error.message);
                    self.answer.warnings.push(warning);
                }
                self.setback = Some(error);
            }
            Fact::Step(step) => self.timeline.add(step),
            Fact::ToolEnded(id, failed) => _ = self.timeline.failed_by_cli.insert(id, failed),
            Fact::Turns(count) => self.timeline.work.turns = count,
            Fact::InTurn(number, fact) => match *fact {
                Fact::Model(_) => self.hear(*fact),
                fact => match self.timeline.hear(number, fact) {
                    Ok(bytes) if bytes as u64 > self.job.max_bytes => self.over_cap("a message"),
                    outcome => self.setback = outcome.err(),
                },
            },
        }
    }

    /// `stream` is 0 for stdout and 1 for stderr. No bytes mean its end.
    pub fn read(&mut self, stream: usize, bytes: &[u8]) {
        let (own, mut facts) = (&mut self.streams[stream], Facts::default());
        own.bytes += bytes.len() as u64;
        // An agent's CLI repeats all that its tools print, and none of that is kept.
        if self.job.agent.is_some() && own.line.len() as u64 > self.job.max_bytes {
            own.line.clear();
        } else if self.job.agent.is_none() && own.bytes > self.job.max_bytes {
            return self.over_cap(["the CLI's stdout", "the CLI's stderr"][stream]);
        }
        own.last.extend(bytes);
        own.last.drain(..own.last.len().saturating_sub(LAST_WORDS));
        let Some(reader) = &mut self.reader else { return };
        for part in
            if bytes.is_empty() { b"\n" } else { bytes }.split_inclusive(|&byte| byte == b'\n')
        {
            own.line.extend(part);
            if part.ends_with(b"\n") {
                match stream {
                    0 => serde_json::from_slice(&own.line)
                        .iter()
                        .for_each(|line| reader.read(line, &mut facts)),
                    _ => reader.read_log(&String::from_utf8_lossy(&own.line), &mut facts),
                }
                own.line.clear();
            }
        }
        facts.0.into_iter().for_each(|fact| self.hear_cli(fact));
    }

    fn hear_cli(&mut self, fact: Fact) {
        match fact {
            _ if self.by_output => self.hear(fact),
            Fact::Cost(_) | Fact::ToolEnded(..) => self.hear(fact),
            _ if self.job.agent.is_some() => {}
            Fact::Failed(error) if error.kind() == ErrorKind::LockdownViolation => self.fail(error),
            // The broker knows better what the vendor did.
            Fact::Failed(_) | Fact::Setback(_) => {
                self.setback.get_or_insert_with(|| explain(Code::CliFailed));
            }
            _ => {}
        }
    }

    fn over_cap(&mut self, what: &str) {
        let cap = self.job.max_bytes;
        self.fail(
            Code::OutputLimit
                .because(format!("{what} passed the cap of {cap} bytes; --max-stdout sets it")),
        );
    }

    /// After each batch of facts, so that text which came with a violation is never told.
    pub fn tell(&mut self, unsent: &mut Vec<u8>, is_last: bool) {
        if std::mem::take(&mut self.is_held) {
            Report::Waiting.write_to(unsent);
        }
        for part in self.untold.drain(..).filter(|_| self.failure.is_none()) {
            Report::Delta(self.answer.text[part].into()).write_to(unsent);
        }
        let patient = !is_last && self.reader.as_ref().is_some_and(|cli| cli.tells_of_tools());
        self.timeline
            .take_untold(patient)
            .filter(|_| self.job.deltas)
            .for_each(|report| report.write_to(unsent));
    }

    /// Whether there will be more to tell, even if nothing more is heard.
    pub fn is_holding(&self) -> bool {
        self.timeline.is_holding()
    }

    pub fn work(&self) -> Work {
        self.timeline.summary()
    }

    pub fn fill(&self, audit: &mut AuditEvent) {
        [audit.stdout_bytes, audit.stderr_bytes] =
            self.streams.each_ref().map(|stream| stream.bytes);
        (audit.cost_usd, audit.warm) = (self.cost, self.is_warm);
    }

    pub fn verdict(mut self, status: Result<ExitStatus, Error>) -> Result<Answer, Error> {
        // The user must hear of this, however else the call ended.
        if let Some(error) = status.as_ref().err().filter(|error| error.code == Code::GitGuard) {
            return Err(error.clone());
        }
        let mut facts = Facts::default();
        if let Some((reader, code)) =
            self.reader.as_mut().zip(status.as_ref().ok().and_then(ExitStatus::code))
        {
            reader.exit(code, &mut facts);
        }
        facts.0.into_iter().for_each(|fact| self.hear_cli(fact));
        if self.is_settled() {
            return self.failure.map_or(Ok(self.answer), Err);
        }
        let status = status?;
        if let Some((_, text, truncated)) = self.timeline.answer.filter(|_| self.sent) {
            (self.answer.text, self.answer.truncated, self.finished) = (text, truncated, true);
        }
        let mut error = match (self.setback, status.code()) {
            (None, Some(0)) if self.finished => return Ok(self.answer),
            (Some(error), _)
                if error.code != Code::CliFailed || status.success() && self.finished =>
            {
                error
            }
            (_, Some(0)) if self.sent || !self.answer.text.is_empty() => explain(Code::StreamCut),
            (_, Some(0)) => explain(Code::NoModelCall),
            (_, Some(code)) => {
                Code::CliFailed.because(format!("the CLI exited with status {code}"))
            }
            (_, None) => Code::CliFailed
                .because(format!("the CLI died of signal {}", status.signal().unwrap_or(0))),
        };
        // Until a request has left, the CLI has seen no prompt, no answer and no key.
        let last = self
            .streams
            .iter()
            .rev()
            .map(|stream| String::from_utf8_lossy(stream.last.trim_ascii()))
            .find(|last| !last.is_empty());
        let is_our_refusal = matches!(error.code, Code::RequestBlocked | Code::WrongModel);
        if let Some(last) = last.filter(|_| !self.by_output && !self.sent && !is_our_refusal) {
            error.message += &format!("; it last said: {last}");
        }
        Err(error)
    }
}

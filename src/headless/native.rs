//! Our own shapes. The comments here are the descriptions in their JSON Schemas.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{Event, Lines, Session, Shape, exit_code, stop_reason, timestamp};
use crate::report::Report;
use crate::runner::{
    Check, CliResult, Code, Error, ErrorKind, Patch, Sandbox, Step, Warning, Work,
};

pub(super) const VERSION: u32 = 1;

/// What `safe-cli run --output-format json` prints, on every ending.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "safe-cli run, json")]
pub struct Object<'a> {
    /// The answer, or nothing.
    result: &'a str,
    structured_output: (),
    session_id: &'a str,
    metadata: Summary<'a>,
}

/// A line of `--output-format stream-json`, from `safe-cli run` or `safe-cli exec`.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "safe-cli stream-json")]
pub struct Line<'a> {
    uuid: String,
    session_id: &'a str,
    #[schemars(extend("const" = VERSION))]
    protocol_version: u32,
    /// 0 on the first line, and one more on each after it.
    event_seq: u64,
    event: Stamped<'a>,
}

#[derive(Serialize, JsonSchema)]
struct Stamped<'a> {
    #[serde(flatten)]
    kind: Kind<'a>,
    timestamp: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Kind<'a> {
    /// Always the first.
    Start {
        schema_version: u32,
        command: &'a str,
    },
    MessageStart {
        message: Message<'a>,
    },
    ContentBlockStart {
        index: u32,
        content_block: Block<'a>,
    },
    /// Provisional, until its message stops for a reason other than "error".
    ContentBlockDelta {
        index: u32,
        delta: Delta<'a>,
    },
    ContentBlockStop {
        index: u32,
    },
    /// "end_turn", "max_tokens", "tool_use" or "error".
    MessageStop {
        stop_reason: &'a str,
    },
    /// From `run`, last but one.
    Result {
        /// The answer.
        #[serde(skip_serializing_if = "Option::is_none")]
        result: Option<&'a str>,
        #[serde(flatten)]
        summary: Box<Summary<'a>>,
    },
    /// From `exec`: bytes that the command wrote to "stdout" or "stderr".
    Output {
        stream: &'a str,
        base64: &'a str,
    },
    /// From `exec`, last but one.
    Report {
        report: &'a Report,
    },
    /// Always the last.
    End {
        success: bool,
        exit_code: u8,
    },
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename = "message")]
pub(super) struct Message<'a> {
    id: String,
    role: &'a str,
    content: [(); 0],
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Block<'a> {
    Text {
        text: &'a str,
    },
    /// The model's request. The input is empty unless --headless-include-tool-input is given.
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: &'a Value,
    },
    /// The host's execution. The content is a status unless --headless-include-tool-output is given.
    ToolResult {
        tool_use_id: &'a str,
        is_error: bool,
        content: &'a str,
    },
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Delta<'a> {
    TextDelta { text: &'a str },
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Summary<'a> {
    #[schemars(extend("const" = VERSION))]
    schema_version: u32,
    command: &'a str,
    success: bool,
    /// 0, 1, or 130 if cancelled.
    exit_code: u8,
    /// For a person.
    reason: &'a str,
    /// "success", or the error's code.
    reason_code: &'a str,
    /// The class of the error.
    #[serde(skip_serializing_if = "Option::is_none")]
    error_code: Option<&'a str>,
    /// What the vendor answered, if it was an HTTP error.
    #[serde(skip_serializing_if = "Option::is_none")]
    http_status: Option<u16>,
    /// What the gate found.
    pattern_ids: &'a [String],
    /// From the repository's top.
    changed_files: &'a [String],
    /// Of an agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_artifact: Option<&'a Patch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    work: Option<&'a Work>,
    #[serde(skip_serializing_if = "Option::is_none")]
    audit_path: Option<String>,
    adapter: &'a str,
    /// Only with an answer.
    #[serde(flatten)]
    answer: Option<Answer<'a>>,
    warnings: &'a [Warning],
    timestamps: Timestamps,
    run_end: RunEnd,
}

#[derive(Serialize, JsonSchema)]
struct Answer<'a> {
    model: &'a str,
    /// The model stopped at its token limit.
    truncated: bool,
    sandbox: Sandbox,
    check: Check,
    usage: Usage,
    cost_usd: Option<f64>,
    cost_estimated: bool,
}

#[derive(Serialize, JsonSchema)]
struct Usage {
    input_tokens: u64,
    output_tokens: u64,
    total_tokens: u64,
    estimated: bool,
}

#[derive(Serialize, JsonSchema)]
struct Timestamps {
    started_at: String,
    ended_at: String,
}

#[derive(Serialize, JsonSchema)]
struct RunEnd {
    success: bool,
    exit_code: u8,
    timestamp: String,
}

impl<'a> Summary<'a> {
    fn new(
        outcome: &'a Result<CliResult, Error>,
        about: &'a super::About,
        started: SystemTime,
    ) -> Self {
        let (result, error) = (outcome.as_ref().ok(), outcome.as_ref().err());
        let work =
            result.and_then(|result| result.work.as_ref()).or_else(|| error?.work.as_deref());
        let (success, exit_code, now) =
            (outcome.is_ok(), exit_code(outcome), timestamp(SystemTime::now()));
        Self {
            schema_version: VERSION,
            command: "run",
            success,
            exit_code,
            reason: error.map_or("the model answered", |error| &error.message),
            reason_code: error.map_or("success", |error| error.code.as_str()),
            error_code: error.map(class),
            http_status: error.and_then(|error| error.status),
            pattern_ids: error.map_or(&[], |error| &error.pattern_ids),
            changed_files: work.map_or(&[], |work| &work.changes.changed_files),
            patch_artifact: work.and_then(|work| work.changes.patch_artifact.as_ref()),
            work,
            audit_path: about.audit_path.as_ref().map(|path| path.to_string_lossy().into()),
            adapter: result.map_or(&about.adapter, |result| &result.adapter),
            answer: result.map(|result| Answer {
                model: &result.model,
                truncated: result.truncated,
                sandbox: result.sandbox,
                check: result.check,
                usage: Usage {
                    input_tokens: result.input_tokens,
                    output_tokens: result.output_tokens,
                    total_tokens: result.input_tokens.saturating_add(result.output_tokens),
                    estimated: result.usage_estimated,
                },
                cost_usd: result.cost_usd,
                cost_estimated: result.cost_estimated,
            }),
            warnings: result.map_or(&[], |result| &result.warnings),
            timestamps: Timestamps { started_at: timestamp(started), ended_at: now.clone() },
            run_end: RunEnd { success, exit_code, timestamp: now },
        }
    }
}

fn class(error: &Error) -> &'static str {
    match (error.code, error.kind()) {
        (Code::Cancelled, _) => "CANCELLED",
        (Code::Crashed, _) => "INTERNAL_ERROR",
        (_, ErrorKind::Invalid) => "USAGE_ERROR",
        (_, ErrorKind::Binary) => "CLI_BINARY_ERROR",
        (_, ErrorKind::Credential) => "CLI_CREDENTIAL_ERROR",
        (_, ErrorKind::Unavailable) => "CLI_UNAVAILABLE",
        (_, ErrorKind::OutputLimit) => "CLI_OUTPUT_LIMIT",
        (_, ErrorKind::SandboxRequired) => "SANDBOX_REQUIRED",
        (_, ErrorKind::LockdownViolation) => "LOCKDOWN_VIOLATION",
        (_, ErrorKind::PromptRefused) => "PROMPT_REFUSED",
    }
}

pub(super) struct Whole;

impl Shape for Whole {
    fn write(&mut self, event: &Event, run: &mut Session, out: &mut Lines) {
        if let Event::End(outcome) = event {
            let result = outcome.as_ref().as_ref().map_or("", |result| &result.content);
            let metadata = Summary::new(outcome, &run.about, run.started);
            out.push(&Object { result, structured_output: (), session_id: &run.id, metadata });
        }
    }
}

#[derive(Default)]
pub(super) struct Stream {
    is_open: bool,
}

impl Shape for Stream {
    fn write(&mut self, event: &Event, run: &mut Session, out: &mut Lines) {
        match event {
            Event::Start => line(Kind::Start { schema_version: VERSION, command: "run" }, run, out),
            Event::Delta(text) => self.delta(text, run, out),
            Event::Step(Step::Message { text }) => self.finish(text, "end_turn", run, out),
            Event::Step(Step::ToolRequest { id, name, input }) => {
                self.open("assistant", Block::ToolUse { id, name, input }, run, out);
                self.close("tool_use", run, out);
            }
            Event::Step(Step::ToolResult { id, is_error, output }) => {
                self.open(
                    "user",
                    Block::ToolResult { tool_use_id: id, is_error: *is_error, content: output },
                    run,
                    out,
                );
                self.close("end_turn", run, out);
            }
            Event::End(outcome) => {
                let result = outcome.as_ref().as_ref().ok();
                match result {
                    Some(result) => self.finish(&result.content, stop_reason(result), run, out),
                    None => self.close("error", run, out),
                }
                let about = run.about.clone();
                let summary = Summary::new(outcome, &about, run.started).into();
                line(
                    Kind::Result { result: result.map(|result| &*result.content), summary },
                    run,
                    out,
                );
                line(
                    Kind::End { success: outcome.is_ok(), exit_code: exit_code(outcome) },
                    run,
                    out,
                );
            }
        }
    }
}

impl Stream {
    fn open(&mut self, role: &str, content_block: Block, run: &mut Session, out: &mut Lines) {
        self.close("error", run, out);
        line(
            Kind::MessageStart { message: Message { id: run.named("msg"), role, content: [] } },
            run,
            out,
        );
        line(Kind::ContentBlockStart { index: 0, content_block }, run, out);
        self.is_open = true;
    }

    fn delta(&mut self, text: &str, run: &mut Session, out: &mut Lines) {
        if !self.is_open {
            self.open("assistant", Block::Text { text: "" }, run, out);
        }
        line(Kind::ContentBlockDelta { index: 0, delta: Delta::TextDelta { text } }, run, out);
    }

    fn finish(&mut self, text: &str, stop_reason: &str, run: &mut Session, out: &mut Lines) {
        if !self.is_open {
            self.delta(text, run, out);
        }
        self.close(stop_reason, run, out);
    }

    fn close(&mut self, stop_reason: &str, run: &mut Session, out: &mut Lines) {
        if std::mem::take(&mut self.is_open) {
            line(Kind::ContentBlockStop { index: 0 }, run, out);
            line(Kind::MessageStop { stop_reason }, run, out);
        }
    }
}

pub(super) fn line(kind: Kind, run: &mut Session, out: &mut Lines) {
    let (uuid, event_seq) = (run.uuid(), run.next_number());
    let event = Stamped { kind, timestamp: timestamp(SystemTime::now()) };
    out.push(&Line { uuid, session_id: &run.id, protocol_version: VERSION, event_seq, event });
}

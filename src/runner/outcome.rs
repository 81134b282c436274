//! What a call gives back. `Debug` shows no text of the model's.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Code, Sandbox, Step, Work};

#[derive(Debug, Clone)]
pub enum Event {
    Delta(CliDelta),
    /// Only from an agent.
    Step(Step),
    Result(Box<CliResult>),
}

/// A piece of the answer, which stands only if the stream ends in a result.
#[derive(Clone, PartialEq)]
pub struct CliDelta {
    pub text: String,
}

#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct CliResult {
    pub content: String,
    /// The model stopped at its token limit.
    pub truncated: bool,
    /// As the vendor or the CLI named it, or else as it was asked for.
    pub model: String,
    pub adapter: String,
    /// With those read from or written to a cache.
    pub input_tokens: u64,
    /// With those spent on reasoning.
    pub output_tokens: u64,
    pub usage_estimated: bool,
    /// `None` if none was reported and the model has no known price.
    pub cost_usd: Option<f64>,
    pub cost_estimated: bool,
    #[serde(skip)]
    pub duration: Duration,
    pub sandbox: Sandbox,
    pub check: Check,
    pub warnings: Vec<Warning>,
    pub audit: AuditEvent,
    /// What an agent did.
    pub work: Option<Work>,
}

/// How the lockdown was checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// The broker read the request and the reply, and the CLI's output was read too.
    Wire,
    /// Only the CLI's own output was read.
    Output,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    pub code: String,
    pub message: String,
    /// "model", "login" or "config".
    pub source: String,
    /// "warning", or "error" if something needs mending.
    pub severity: String,
}

impl Warning {
    pub(super) fn new(code: &str, source: &str, severity: &str, message: &str) -> Self {
        let [code, source, severity, message] = [code, source, severity, message].map(String::from);
        Self { code, message, source, severity }
    }
}

/// The record of one call. It holds no prompt, completion or key, and no variable's value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AuditEvent {
    /// When the call was made, in RFC 3339.
    pub started_at: String,
    pub adapter: String,
    pub sandbox: Sandbox,
    /// `None` for a call that gave an answer.
    pub error: Option<Code>,
    pub pattern_ids: Vec<String>,
    /// Empty if the CLI was never started.
    pub argv: Vec<String>,
    pub env_names: Vec<String>,
    pub check: Option<Check>,
    /// The CLI was started before the call.
    pub warm: bool,
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    /// The CLI's status, if it exited.
    pub exit_code: Option<i32>,
    /// Or the signal that ended it: 9 when we did.
    pub signal: Option<i32>,
    pub duration_s: f64,
    /// As the CLI reported it. An estimate is only in the result.
    pub cost_usd: Option<f64>,
}

impl fmt::Debug for CliDelta {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "CliDelta({} bytes)", self.text.len())
    }
}

impl fmt::Debug for CliResult {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("CliResult")
            .field("content", &format_args!("{} bytes", self.content.len()))
            .field("truncated", &self.truncated)
            .field("model", &self.model)
            .field("input_tokens", &self.input_tokens)
            .field("output_tokens", &self.output_tokens)
            .field("warnings", &self.warnings)
            .field("audit", &self.audit)
            .field("work", &self.work)
            .finish_non_exhaustive()
    }
}

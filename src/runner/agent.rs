//! Agent mode: the CLI's tools are on, and it works in a copy of a repository.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use crate::workspace::{Changes, Patch};

/// Give it to [`Call::agent`](super::Call::agent). It needs a sandbox and an API key.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Agent {
    /// The top of the repository.
    pub repo: PathBuf,
    /// The id of a kept workspace to go on in. If it is set, `repo` is not used.
    pub workspace: Option<String>,
    /// Where to write the patch. Otherwise it is kept in the cache.
    pub patch: Option<PathBuf>,
    /// After a success, bring the changes to the repository, whole or not at all.
    pub apply: bool,
    /// As `apply`, and also bring the files that tools run on their own, such as `.envrc`.
    pub apply_autorun: bool,
    /// A shell line to run in the sandbox on the result. The call fails unless it exits 0.
    pub verify: Option<String>,
    /// Model requests that offer tools.
    pub max_turns: u64,
    /// Model requests of any kind.
    pub max_requests: u64,
    /// Input and output, over all requests. Once they are used up, no further request leaves.
    pub max_tokens: Option<u64>,
    /// Hosts that its commands may reach, as `exec --allow-host` takes them.
    pub allow_hosts: Vec<String>,
    /// Paths to show, read-only. This grants a file or directory that is hidden as a possible secret.
    pub read: Vec<PathBuf>,
    /// Paths to mask, or patterns as `exec --deny` takes them. What is masked never enters the patch.
    pub deny: Vec<PathBuf>,
    /// Let through the tools that the vendor runs, such as its web search.
    pub web_tools: bool,
    /// Bring in your own instructions for the CLI, such as `~/.claude/CLAUDE.md`.
    pub user_instructions: bool,
}

impl Agent {
    pub const TURNS: u64 = 200;
    pub const REQUESTS: u64 = 1000;

    pub fn new(repo: impl Into<PathBuf>) -> Self {
        Self {
            repo: repo.into(),
            workspace: None,
            patch: None,
            apply: false,
            apply_autorun: false,
            verify: None,
            max_turns: Self::TURNS,
            max_requests: Self::REQUESTS,
            max_tokens: None,
            allow_hosts: Vec::new(),
            read: Vec::new(),
            deny: Vec::new(),
            web_tools: false,
            user_instructions: false,
        }
    }
}

/// What an agent did. It comes with an answer, and with any error after the copy was made.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Work {
    #[serde(flatten)]
    pub changes: Changes,
    pub turns: u64,
    pub tool_calls: u64,
    /// A CLI exits 0 even if every one failed.
    pub failed_tool_calls: u64,
    /// Of the verify command, if it ran to its end.
    pub verify_exit_code: Option<i32>,
    /// Its output, which is kept if it failed.
    pub verify_log: Option<String>,
}

/// What happens on the way to an agent's answer.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Step {
    /// A finished text of the model's other than the answer. The deltas so far were part of it.
    Message { text: String },
    /// The model asks for a tool.
    ToolRequest { id: String, name: String, input: Value },
    /// The CLI has run one.
    ToolResult { id: String, is_error: bool, output: String },
}

impl fmt::Debug for Step {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Message { text } => write!(out, "Message({} bytes)", text.len()),
            Self::ToolRequest { name, .. } => write!(out, "ToolRequest({name:?})"),
            Self::ToolResult { is_error, .. } => write!(out, "ToolResult(is_error: {is_error})"),
        }
    }
}

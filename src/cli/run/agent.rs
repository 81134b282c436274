//! The flags of `safe-cli run --allow-tools`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};

use crate::runner::Agent;

const OTHERS: [&str; 14] = [
    "repo",
    "workspace",
    "patch",
    "apply",
    "apply_autorun",
    "verify",
    "max_turns",
    "max_requests",
    "max_tokens",
    "allow_host",
    "read",
    "deny",
    "web_tools",
    "user_instructions",
];

#[derive(Args)]
#[command(group(ArgGroup::new("for_tools").args(OTHERS).multiple(true).requires("allow_tools")))]
pub struct Flags {
    /// Turn the CLI's tools on, in a copy of the repository
    #[arg(long, help_heading = "Agent")]
    pub allow_tools: bool,
    /// The top of the repository [default: .]
    #[arg(short, long, value_name = "DIR", help_heading = "Agent")]
    repo: Option<PathBuf>,
    /// Go on in this kept workspace, in place of --repo
    #[arg(long, value_name = "ID", conflicts_with = "repo", help_heading = "Agent")]
    workspace: Option<String>,
    /// Write the changes there, as a git patch
    #[arg(long, value_name = "FILE", help_heading = "Agent")]
    pub patch: Option<PathBuf>,
    /// After a success, bring the changes to the repository, whole or not at all
    #[arg(long, help_heading = "Agent")]
    apply: bool,
    /// As --apply, and also bring files that tools run on their own, such as .envrc
    #[arg(long, help_heading = "Agent")]
    apply_autorun: bool,
    /// Run this shell line in the sandbox on the result, and fail unless it passes
    #[arg(long, value_name = "COMMAND", help_heading = "Agent")]
    verify: Option<String>,
    /// Model requests that offer tools
    #[arg(long, value_name = "N", default_value_t = Agent::TURNS, help_heading = "Agent")]
    max_turns: u64,
    /// Model requests of any kind
    #[arg(long, value_name = "N", default_value_t = Agent::REQUESTS, help_heading = "Agent")]
    max_requests: u64,
    /// Input and output tokens in all
    #[arg(long, value_name = "N", help_heading = "Agent")]
    max_tokens: Option<u64>,
    /// Let its commands reach this host, or *.SUFFIX
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Agent")]
    allow_host: Vec<String>,
    /// Show a path, read-only, such as an ignored file that is hidden as a possible secret
    #[arg(long, value_name = "PATH", help_heading = "Agent")]
    read: Vec<PathBuf>,
    /// Mask a path, and keep it out of the patch; a quoted pattern works as in .gitignore
    #[arg(long, value_name = "PATH|PATTERN", help_heading = "Agent")]
    deny: Vec<PathBuf>,
    /// Let through the tools that the vendor runs, such as its web search
    #[arg(long, help_heading = "Agent")]
    web_tools: bool,
    /// Bring in your own instructions for the CLI, such as ~/.claude/CLAUDE.md
    #[arg(long, help_heading = "Agent")]
    user_instructions: bool,
}

impl Flags {
    pub fn into_agent(self) -> Option<Agent> {
        self.allow_tools.then(|| Agent {
            repo: self.repo.unwrap_or_else(|| ".".into()),
            workspace: self.workspace,
            patch: self.patch,
            apply: self.apply || self.apply_autorun,
            apply_autorun: self.apply_autorun,
            verify: self.verify,
            max_turns: self.max_turns,
            max_requests: self.max_requests,
            max_tokens: self.max_tokens,
            allow_hosts: self.allow_host,
            read: self.read,
            deny: self.deny,
            web_tools: self.web_tools,
            user_instructions: self.user_instructions,
        })
    }
}

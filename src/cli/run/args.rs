//! The command line of `safe-cli run`, and the call that it makes.

use std::fs::File;
use std::io::{IsTerminal, Read, Write, stdin};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use clap::Args;

use crate::cli::args::{bytes, seconds};
use crate::headless::{About, Format, Profile};
use crate::host;
use crate::policy::format::Seconds;
use crate::runner::{
    Adapter, ApiKey, Audit, AuditEvent, Call, Code, Error, MAX_PROMPT_BYTES, OwnLogin, PromptGate,
    RunnerConfig, Sandbox,
};
use crate::settings::Source;

pub const HELP: &str = "\
The key comes from ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, and the CLI never has it.

Exit status: 0 for an answer; 1 for any failure; 130 if cancelled.

Example: safe-cli pin claude && safe-cli run -p 'Name a prime.'";

#[derive(Args)]
pub struct Run {
    /// The prompt; standard input if left out, which other users cannot see
    #[arg(short, long, allow_hyphen_values = true)]
    prompt: Option<String>,
    /// claude-code, codex, gemini, opencode, or an adapter file
    #[arg(long, value_name = "NAME|FILE", default_value = "claude-code")]
    pub adapter: PathBuf,
    /// The CLI, in place of the one that `safe-cli pin` stored
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// For opencode, PROVIDER/MODEL
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    #[arg(long, value_name = "FILE")]
    system_prompt_file: Option<PathBuf>,
    /// The origin of the vendor's API, with any path prefix
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// Use the CLI's own login, and no key
    #[arg(long)]
    own_login: bool,
    #[arg(long, value_enum, default_value_t)]
    sandbox: Sandbox,
    /// podman or docker, for --sandbox container [default: the first on PATH]
    #[arg(long, value_name = "NAME|PATH")]
    container_engine: Option<PathBuf>,
    /// Kill the CLI after this long [default: 90, or 1800 with --allow-tools]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Seconds>,
    /// The most that the CLI may print, and the model answer [default: 4M]
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    max_stdout: Option<u64>,
    /// Do not look for injections in the prompt
    #[arg(long)]
    no_gate: bool,
    /// Append a line of JSON about the call, with no text of it
    #[arg(long, value_name = "FILE")]
    audit_log: Option<PathBuf>,
    #[command(flatten)]
    pub source: Source,
    /// Add a policy to the adapter's
    #[arg(long, value_name = "NAME|FILE")]
    policy: Vec<PathBuf>,
    /// Use this address for a name, even a private one
    #[arg(long, value_name = "HOST=ADDRESS", value_parser = address)]
    resolve: Vec<(String, IpAddr)>,
    /// Also trust the CA certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_cert: Vec<PathBuf>,

    /// Make a call for each line of JSON, and print a line for each; - is standard input
    #[arg(long, value_name = "FILE", help_heading = "Batch", conflicts_with_all = ["prompt", "allow_tools", "output_format"])]
    pub batch: Option<PathBuf>,
    /// How many calls run at once
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=256), requires = "batch", help_heading = "Batch")]
    pub concurrency: u16,
    /// Drop the answers that an unfinished run of this batch has kept
    #[arg(long, requires = "batch", help_heading = "Batch")]
    pub restart: bool,

    #[command(flatten)]
    agent: super::agent::Flags,

    #[arg(long, value_enum, value_name = "FORMAT", default_value_t, help_heading = "Output")]
    pub output_format: Format,
    /// The shape of stream-json's lines [default: native]
    #[arg(long, value_enum, value_name = "PROFILE", help_heading = "Output")]
    pub output_profile: Option<Profile>,
    /// Show what the model passes to a tool
    #[arg(long, help_heading = "Output")]
    headless_include_tool_input: bool,
    /// Show what a tool returns
    #[arg(long, help_heading = "Output")]
    headless_include_tool_output: bool,
}

impl Run {
    pub fn about(&self) -> About {
        About {
            adapter: self.adapter.file_stem().unwrap_or_default().to_string_lossy().into(),
            model: self.model.clone(),
            audit_path: self.audit_log.clone(),
            has_patch_file: self.agent.patch.is_some(),
            include_tool_input: self.headless_include_tool_input,
            include_tool_output: self.headless_include_tool_output,
        }
    }

    pub fn config(&self, unlogged: &Arc<OnceLock<Error>>) -> Result<RunnerConfig, Error> {
        let mut usual = RunnerConfig::default();
        if self.agent.allow_tools {
            usual.timeout = Duration::from_secs(1800);
        }
        let binary_path = self.binary.as_ref().map(std::path::absolute).transpose();
        Ok(RunnerConfig {
            binary_path: binary_path
                .map_err(|error| Code::BinaryMissing.because(format!("--binary: {error}")))?,
            credential: Some(if self.own_login {
                OwnLogin::default().into()
            } else {
                ApiKey::usual().into()
            }),
            sandbox: self.sandbox,
            container_engine: self.container_engine.clone(),
            timeout: self
                .timeout
                .map_or(usual.timeout, |seconds| Duration::from_secs_f64(seconds.0)),
            max_stdout_bytes: self.max_stdout.unwrap_or(usual.max_stdout_bytes),
            prompt_gate: (!self.no_gate).then(PromptGate::default),
            audit: self
                .audit_log
                .as_ref()
                .map(|path| audit_log(path, Arc::clone(unlogged)))
                .transpose()?,
            base_url: self.base_url.clone(),
            policies: self.policy.clone(),
            resolve: self.resolve.clone(),
            ca_certs: self.ca_cert.clone(),
            config_file: self.source.config.clone(),
            allow_outside_cache_root: self.source.allow_outside_cache_root,
            launcher: Some("/proc/self/exe".into()),
            ..usual
        })
    }

    pub fn system_prompt(&self) -> Result<String, Error> {
        let read =
            |path: &PathBuf| read_text(&path.to_string_lossy(), File::open(path), MAX_PROMPT_BYTES);
        self.system_prompt_file.as_ref().map_or(Ok(String::new()), read)
    }

    pub fn call(self) -> Result<Call, Error> {
        let adapter = Adapter::find(&self.adapter)?;
        let system_prompt = self.system_prompt()?;
        let prompt = match self.prompt {
            Some(prompt) => prompt,
            None if stdin().is_terminal() => {
                return Err(
                    Code::InvalidInput.because("there is no prompt; give -p, or pipe one in")
                );
            }
            None => read_text("standard input", Ok(stdin()), MAX_PROMPT_BYTES)?,
        };
        let call = Call::new(prompt).adapter(&adapter).system_prompt(system_prompt);
        let call = self.agent.into_agent().into_iter().fold(call, Call::agent);
        Ok(self.model.into_iter().fold(call, Call::model))
    }
}

pub fn read_text(
    name: &str,
    source: std::io::Result<impl Read>,
    most: usize,
) -> Result<String, Error> {
    let refuse =
        |problem: &str| Code::InvalidInput.because(format!("cannot read {name}: {problem}"));
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(most as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| refuse(&host::describe(&error)))? > most {
        return Err(refuse(&format!("it is over {} MiB; shorten it", most >> 20)));
    }
    let text =
        String::from_utf8(bytes).map_err(|_| refuse("it is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.strip_prefix('\u{feff}').map(String::from).unwrap_or(text))
}

/// Opened before the call, so that none is made that cannot be logged. Each line is one write.
fn audit_log(path: &Path, unlogged: Arc<OnceLock<Error>>) -> Result<Audit, Error> {
    let name = path.display().to_string();
    let refuse = move |error| {
        Code::InvalidConfig
            .because(format!("cannot write the audit log {name}: {}", host::describe(&error)))
    };
    let file = File::options().append(true).create(true).mode(0o600).open(path).map_err(&refuse)?;
    Ok(Audit::new(move |event: &AuditEvent| {
        let line = serde_json::to_string(event).expect("an event is plain data") + "\n";
        if let Err(error) = (&file).write_all(line.as_bytes()) {
            unlogged.get_or_init(|| refuse(error));
        }
    }))
}

fn address(pair: &str) -> Result<(String, IpAddr), &'static str> {
    let parsed = pair.split_once('=').and_then(|(name, address)| {
        Some((name.into(), address.trim_matches(['[', ']']).parse().ok()?))
    });
    parsed.ok_or("give a name, =, and an IP address")
}

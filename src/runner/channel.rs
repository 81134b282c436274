//! What a runner and its worker say to each other, as JSON lines on the worker's standard input.
//! The runner's closing its side tells the worker to kill the sandbox.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::program::BinaryLocation;
use super::wire::Wanted;
use super::{Adapter, Agent, AuditEvent, Code, Error, Step, Warning, Work};
use crate::settings::{Price, Source};

/// The worker's subcommand. Its arguments are our version and the tier.
pub const WORKER: &str = "__call";
/// The subcommand that tries the tier that it is given, and prints the result.
pub const PROBE: &str = "__try";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// It holds the key and the prompt, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub adapter: Adapter,
    pub model: Option<String>,
    pub agent: Option<Agent>,
    pub prompt: Arc<str>,
    pub system_prompt: Arc<str>,
    /// The call is yet to come, and is awaited this long. The texts only show which are empty.
    pub idle: Option<Duration>,
    pub deltas: bool,
    pub binary: BinaryLocation,
    pub secret: Secret,
    pub container_engine: Option<PathBuf>,
    pub timeout: Duration,
    /// How much of that an earlier attempt took.
    pub spent: Duration,
    pub max_bytes: u64,
    pub env_passthrough: Vec<String>,
    pub base_url: Option<String>,
    pub policies: Vec<PathBuf>,
    pub resolve: Vec<(String, IpAddr)>,
    pub ca_certs: Vec<PathBuf>,
    pub source: Source,
}

/// The second line to a worker that waits.
#[derive(Serialize, Deserialize)]
pub struct Texts {
    pub prompt: Arc<str>,
    pub system_prompt: Arc<str>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Secret {
    Key {
        env: Option<String>,
        value: Option<String>,
    },
    /// `refresh` says that it is due for one, whatever its date.
    Login {
        file: Option<PathBuf>,
        refresh: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The CLI has made its request, and the call has not come yet.
    Waiting,
    /// What is known before the CLI starts, in case the worker dies. Until this, no request has left.
    Starting(Box<AuditEvent>),
    /// The id of an agent's workspace, in case the worker dies.
    Copied(String),
    Delta(String),
    Step(Step),
    /// Every process of the sandbox is dead.
    Ended(Box<AuditEvent>, Result<Answer, Error>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    pub text: String,
    pub truncated: bool,
    pub model: Option<String>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub price: Option<Price>,
    pub warnings: Vec<Warning>,
    pub work: Option<Box<Work>>,
}

fn line(order: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut line = serde_json::to_vec(order)
        .map_err(|_| Code::InvalidConfig.because("a path is not UTF-8; rename it"))?;
    line.push(b'\n');
    Ok(line)
}

impl Texts {
    pub fn line(&self) -> Result<Vec<u8>, Error> {
        line(self)
    }
}

impl Job {
    pub fn line(&self) -> Result<Vec<u8>, Error> {
        line(self)
    }

    pub fn texts(&self) -> Texts {
        Texts { prompt: Arc::clone(&self.prompt), system_prompt: Arc::clone(&self.system_prompt) }
    }

    pub fn wanted_model(&self) -> Wanted {
        let description = &self.adapter.description;
        Wanted::new(description.model_name(self.model.as_deref()), &description.models)
    }

    pub fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.spent)
    }
}

impl Report {
    pub fn write_to(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, self).expect("a report is plain data");
        out.push(b'\n');
    }
}

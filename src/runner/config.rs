//! What a runner is told once, for all its calls.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::{AuditEvent, Code, Error, Sandbox, gate};

#[derive(Debug, Clone)]
pub struct RunnerConfig {
    /// The CLI, by an absolute path. Without this or `binary_dir`, the one that `safe-cli pin` stored.
    pub binary_path: Option<PathBuf>,
    /// A directory that holds each CLI under its usual name.
    pub binary_dir: Option<PathBuf>,
    /// For development: find a CLI that has no pin on `PATH`, and do not vet owners and modes.
    pub allow_path_lookup: bool,
    pub credential: Option<Credential>,
    pub sandbox: Sandbox,
    /// `podman` or `docker`, by name or path. Otherwise the first on `PATH`.
    pub container_engine: Option<PathBuf>,
    /// From when the call's turn comes.
    pub timeout: Duration,
    /// Bounds each of the CLI's stdout and stderr, and the answer.
    pub max_stdout_bytes: u64,
    pub max_concurrency: usize,
    /// How many sandboxes wait with their CLI started, for calls like the last ones. Only calls with
    /// an API key and no tools can use one.
    pub warm: usize,
    /// How long each of those waits.
    pub warm_idle: Duration,
    /// Variables of ours that the CLI gets. Its `HOME` is always an empty directory.
    pub env_passthrough: Vec<String>,
    pub prompt_gate: Option<PromptGate>,
    /// Used when no usage is reported.
    pub token_counter: Option<TokenCounter>,
    /// Called once for each call, however it ends.
    pub audit: Option<Audit>,
    /// The origin of the vendor's API, with any path prefix.
    pub base_url: Option<String>,
    /// Policies to add to the adapter's.
    pub policies: Vec<PathBuf>,
    /// The address to use for a name, even a private one.
    pub resolve: Vec<(String, IpAddr)>,
    /// PEM files of CAs to trust besides the system's.
    pub ca_certs: Vec<PathBuf>,
    /// In place of `~/.config/safe-cli/config.json`.
    pub config_file: Option<PathBuf>,
    /// Use that config's cache even if it is outside the allowed roots.
    pub allow_outside_cache_root: bool,
    /// The `safe-cli` program. Otherwise the one beside this program, or else on `PATH`.
    pub launcher: Option<PathBuf>,
}

impl Default for RunnerConfig {
    fn default() -> Self {
        Self {
            binary_path: None,
            binary_dir: None,
            allow_path_lookup: false,
            credential: None,
            sandbox: Sandbox::Os,
            container_engine: None,
            timeout: Duration::from_secs(90),
            max_stdout_bytes: 4 << 20,
            max_concurrency: 2,
            warm: 0,
            warm_idle: Duration::from_secs(60),
            env_passthrough: vec!["HOME".into(), "TERM".into()],
            prompt_gate: Some(PromptGate::default()),
            token_counter: None,
            audit: None,
            base_url: None,
            policies: Vec::new(),
            resolve: Vec::new(),
            ca_certs: Vec::new(),
            config_file: None,
            allow_outside_cache_root: false,
            launcher: None,
        }
    }
}

impl RunnerConfig {
    pub(super) fn check(&self) -> Result<(), Error> {
        let paths = [&self.binary_path, &self.binary_dir];
        let problem = if self.max_concurrency == 0 {
            "max_concurrency is 0, so no call could run; make it 1 or more"
        } else if self.timeout.is_zero() || self.timeout.as_secs() > 1_000_000_000 {
            "a timeout is above 0 seconds, up to 1e9"
        } else if self.warm > 256 {
            "warm is over 256, and each CLI takes 100 MB or more; lower it"
        } else if self.warm_idle.is_zero() || self.warm_idle.as_secs() > 3600 {
            "warm_idle is above 0 seconds, up to 3600"
        } else if paths.iter().all(|path| path.is_some()) {
            "binary_path and binary_dir are both set; keep one"
        } else if paths.into_iter().flatten().any(|path| path.is_relative()) {
            "binary_path and binary_dir must be absolute"
        } else {
            return Ok(());
        };
        Err(Code::InvalidConfig.because(problem))
    }
}

#[derive(Debug, Clone)]
pub enum Credential {
    ApiKey(ApiKey),
    OwnLogin(OwnLogin),
}

/// The broker adds it to the one request. The CLI never has it.
#[derive(Clone, Default)]
pub struct ApiKey {
    pub(super) env: Option<String>,
    pub(super) value: Option<String>,
}

impl ApiKey {
    /// From the vendor's usual variable, such as `ANTHROPIC_API_KEY`.
    pub fn usual() -> Self {
        Self::default()
    }

    pub fn from_env(name: impl Into<String>) -> Self {
        Self { env: Some(name.into()), value: None }
    }

    pub fn new(value: impl Into<String>) -> Self {
        Self { env: None, value: Some(value.into()) }
    }
}

/// The login that the CLI itself stored.
#[derive(Debug, Clone, Default)]
pub struct OwnLogin {
    /// In place of the CLI's usual file.
    pub file: Option<PathBuf>,
}

impl From<ApiKey> for Credential {
    fn from(key: ApiKey) -> Self {
        Self::ApiKey(key)
    }
}

impl From<OwnLogin> for Credential {
    fn from(login: OwnLogin) -> Self {
        Self::OwnLogin(login)
    }
}

type Later<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Reads a prompt, and gives the ids of what it objects to. Any id refuses the call.
#[derive(Clone)]
pub struct PromptGate(pub(super) Arc<dyn Fn(Arc<str>) -> Later<Vec<String>> + Send + Sync>);

impl PromptGate {
    pub fn new<F: Future<Output = Vec<String>> + Send + 'static>(
        check: impl Fn(Arc<str>) -> F + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |prompt| Box::pin(check(prompt))))
    }
}

impl Default for PromptGate {
    fn default() -> Self {
        Self::new(|prompt| async move {
            let scan = move || gate::scan(&prompt).into_iter().map(String::from).collect();
            tokio::task::spawn_blocking(scan).await.unwrap_or_else(|_| vec!["gate_failed".into()])
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Count {
    pub tokens: u64,
    /// It is by the model's own tokenizer, so the usage is not marked as estimated.
    pub exact: bool,
}

#[derive(Clone)]
pub struct TokenCounter(pub(super) Arc<Counting>);

type Counting = dyn Fn(Arc<str>, String) -> Later<Option<Count>> + Send + Sync;

impl TokenCounter {
    pub fn new(count: impl Fn(&str) -> u64 + Send + Sync + 'static) -> Self {
        Self::asynchronous(move |text, _| {
            std::future::ready(Some(Count { tokens: count(&text), exact: false }))
        })
    }

    /// It gets a text and the model's name. `None` leaves the text to the usual estimate.
    pub fn asynchronous<F: Future<Output = Option<Count>> + Send + 'static>(
        count: impl Fn(Arc<str>, String) -> F + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |text, model| Box::pin(count(text, model))))
    }
}

#[derive(Clone)]
pub struct Audit(pub(super) Arc<dyn Fn(&AuditEvent) + Send + Sync>);

impl Audit {
    pub fn new(record: impl Fn(&AuditEvent) + Send + Sync + 'static) -> Self {
        Self(Arc::new(record))
    }
}

macro_rules! opaque {
    ($($type:ident),*) => {$(
        impl fmt::Debug for $type {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.debug_struct(stringify!($type)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque!(ApiKey, PromptGate, TokenCounter, Audit);

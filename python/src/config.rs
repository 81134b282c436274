//! Reads the package's dataclasses, by their fields' names.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use pyo3::prelude::*;
use safe_cli_runner::runner::{Agent, ApiKey, Credential, OwnLogin, RunnerConfig};

use crate::invalid;

#[derive(FromPyObject)]
pub struct Config {
    binary_path: Option<PathBuf>,
    binary_dir: Option<PathBuf>,
    allow_path_lookup: bool,
    credential: Option<Secret>,
    sandbox: String,
    timeout_s: f64,
    max_stdout_bytes: u64,
    max_concurrency: usize,
    warm: usize,
    warm_idle_s: f64,
    env_passthrough: Vec<String>,
    base_url: Option<String>,
    policies: Vec<PathBuf>,
    resolve: Vec<(String, String)>,
    ca_certs: Vec<PathBuf>,
    container_engine: Option<PathBuf>,
    config_file: Option<PathBuf>,
    allow_outside_cache_root: bool,
}

#[derive(FromPyObject)]
pub struct Tools {
    repo: PathBuf,
    workspace: Option<String>,
    patch: Option<PathBuf>,
    apply: bool,
    apply_autorun: bool,
    verify: Option<String>,
    max_turns: u64,
    max_requests: u64,
    max_tokens: Option<u64>,
    allow_hosts: Vec<String>,
    read: Vec<PathBuf>,
    deny: Vec<PathBuf>,
    web_tools: bool,
    user_instructions: bool,
}

impl From<Tools> for Agent {
    fn from(tools: Tools) -> Self {
        Self {
            repo: tools.repo,
            workspace: tools.workspace,
            patch: tools.patch,
            apply: tools.apply,
            apply_autorun: tools.apply_autorun,
            verify: tools.verify,
            max_turns: tools.max_turns,
            max_requests: tools.max_requests,
            max_tokens: tools.max_tokens,
            allow_hosts: tools.allow_hosts,
            read: tools.read,
            deny: tools.deny,
            web_tools: tools.web_tools,
            user_instructions: tools.user_instructions,
        }
    }
}

#[derive(FromPyObject)]
enum Secret {
    #[pyo3(annotation = "ApiKey")]
    Key { env: Option<String>, value: Option<String> },
    #[pyo3(annotation = "OwnLogin")]
    Login { file: Option<PathBuf> },
}

impl From<Secret> for Credential {
    fn from(secret: Secret) -> Self {
        match secret {
            Secret::Key { value: Some(value), .. } => ApiKey::new(value).into(),
            Secret::Key { env, .. } => env.map_or_else(ApiKey::usual, ApiKey::from_env).into(),
            Secret::Login { file } => OwnLogin { file }.into(),
        }
    }
}

impl Config {
    /// All but the callbacks, which each call has its own of.
    pub fn for_runner(self, launcher: PathBuf) -> PyResult<RunnerConfig> {
        let address = |(name, address): (String, String)| {
            let address = address.parse::<IpAddr>();
            let address =
                address.map_err(|_| invalid(format!("resolve: give {name} an IP address")))?;
            Ok((name, address))
        };
        Ok(RunnerConfig {
            binary_path: self.binary_path,
            binary_dir: self.binary_dir,
            allow_path_lookup: self.allow_path_lookup,
            credential: self.credential.map(Into::into),
            sandbox: serde_json::from_value(self.sandbox.into()).map_err(invalid)?,
            container_engine: self.container_engine,
            // The runner words the refusal.
            timeout: Duration::try_from_secs_f64(self.timeout_s).unwrap_or_default(),
            max_stdout_bytes: self.max_stdout_bytes,
            max_concurrency: self.max_concurrency,
            warm: self.warm,
            warm_idle: Duration::try_from_secs_f64(self.warm_idle_s).unwrap_or_default(),
            env_passthrough: self.env_passthrough,
            base_url: self.base_url,
            policies: self.policies,
            resolve: self.resolve.into_iter().map(address).collect::<PyResult<_>>()?,
            ca_certs: self.ca_certs,
            config_file: self.config_file,
            allow_outside_cache_root: self.allow_outside_cache_root,
            launcher: Some(launcher),
            ..RunnerConfig::default()
        })
    }
}

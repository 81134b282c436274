//! From a call to a worker's job, by way of the gate.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::channel::{Job, Secret};
use super::program::BinaryLocation;
use super::{Call, Code, Credential, Error, Lockdown, RunnerConfig, Sandbox};
use crate::settings::Source;

/// All that can be refused without starting anything.
pub(super) async fn admit(config: &RunnerConfig, call: Call, deltas: bool) -> Result<Job, Error> {
    let job = job(config, call, deltas).await?;
    if let Some(gate) = &config.prompt_gate {
        let found = timeout(config.timeout, gate.0(Arc::clone(&job.prompt))).await;
        let pattern_ids = found.map_err(|_| Error::timeout(config.timeout))?;
        if !pattern_ids.is_empty() {
            let message = format!(
                "the prompt gate refused the prompt ({}); reword it, or turn the gate off with --no-gate",
                pattern_ids.join(", ")
            );
            return Err(Error { pattern_ids, ..Code::PromptRefused.because(message) });
        }
    }
    Ok(job)
}

pub(super) async fn job(config: &RunnerConfig, call: Call, deltas: bool) -> Result<Job, Error> {
    let (adapter, model, agent) = (call.adapter.clone(), call.model.clone(), call.agent.clone());
    let texts = tokio::task::spawn_blocking(|| call.into_texts())
        .await
        .map_err(|_| Error::cancelled())??;
    if agent.is_some() && config.sandbox == Sandbox::Flags {
        return Err(Code::SandboxRequired
            .because("only a sandbox can hold an agent's tools; use the OS tier"));
    } else if (config.sandbox, adapter.lockdown()) == (Sandbox::Flags, Lockdown::Partial) {
        return Err(Code::SandboxRequired.because(format!(
            "{}'s own switches do not lock it down; use the OS tier",
            adapter.name()
        )));
    }
    let secret = match config.credential.clone() {
        Some(Credential::ApiKey(key)) => Secret::Key { env: key.env, value: key.value },
        Some(Credential::OwnLogin(_)) if agent.is_some() => {
            return Err(Code::CredentialInvalid.because("an agent's commands could read a login, and no broker would keep its limits; use an API key"));
        }
        Some(Credential::OwnLogin(login)) => Secret::Login { file: login.file, refresh: false },
        None => {
            return Err(
                Code::CredentialMissing.because("no credential is set; give an ApiKey or OwnLogin")
            );
        }
    };
    let in_directory =
        config.binary_dir.as_ref().map(|directory| directory.join(adapter.command()));
    let path = config.binary_path.clone().or(in_directory);
    Ok(Job {
        adapter,
        model,
        agent,
        prompt: texts.prompt.into(),
        system_prompt: texts.system.into(),
        idle: None,
        deltas,
        binary: BinaryLocation { path, lax: config.allow_path_lookup },
        secret,
        container_engine: config.container_engine.clone(),
        timeout: config.timeout,
        spent: Duration::ZERO,
        max_bytes: config.max_stdout_bytes,
        env_passthrough: config.env_passthrough.clone(),
        base_url: config.base_url.clone(),
        policies: config.policies.clone(),
        resolve: config.resolve.clone(),
        ca_certs: config.ca_certs.clone(),
        source: Source {
            config: config.config_file.clone(),
            allow_outside_cache_root: config.allow_outside_cache_root,
        },
    })
}

//! The tiers of confinement, and which of them this host has.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::process::Command;

use super::{Code, Error};
use crate::host;

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Sandbox {
    /// Namespaces, Landlock and seccomp
    #[default]
    Os,
    /// No sandbox: the CLI's own switches, an empty home, and the broker
    Flags,
    /// A container engine; not available yet
    Container,
}

/// For each tier, why it cannot be used here.
#[derive(Debug, Clone)]
pub struct Probe {
    pub flags: Result<(), Error>,
    pub os: Result<(), Error>,
    pub container: Result<(), Error>,
}

/// Tries each tier for real, with the `safe-cli` that `RunnerConfig::launcher` would name.
pub async fn probe(launcher: Option<&Path>) -> Probe {
    let mut doctor = worker(launcher);
    let found = doctor.args(["doctor", "--json"]).stdin(Stdio::null()).kill_on_drop(true).output();
    let found = found.await.map_err(|error| cannot_start(&error));
    let os = found.clone().and_then(|found| {
        let report: Value = serde_json::from_slice(&found.stdout).unwrap_or_default();
        let mut checks = report["checks"].as_array().into_iter().flatten();
        let lack = checks.find(|check| check["ok"] != true).map(|check| {
            ["name", "detail", "fix"]
                .iter()
                .filter_map(|key| check[key].as_str())
                .collect::<Vec<_>>()
        });
        match found.status.success() {
            true => Ok(()),
            false => Err(Code::SandboxRequired
                .because(lack.map_or("`safe-cli doctor` failed".into(), |lack| lack.join(": ")))),
        }
    });
    Probe { flags: found.map(drop), os, container: Err(no_container()) }
}

pub(super) fn worker(launcher: Option<&Path>) -> Command {
    let beside =
        || Some(env::current_exe().ok()?.with_file_name("safe-cli")).filter(|path| path.is_file());
    Command::new(launcher.map(PathBuf::from).or_else(beside).unwrap_or_else(|| "safe-cli".into()))
}

pub(super) fn cannot_start(error: &std::io::Error) -> Error {
    Code::StartFailed.because(format!(
        "starting safe-cli failed: {}; put it on PATH, or name it in RunnerConfig::launcher",
        host::describe(error)
    ))
}

pub(super) fn no_container() -> Error {
    Code::SandboxRequired.because("this version has no container tier; use the OS tier")
}

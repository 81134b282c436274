//! The tiers of confinement, and which of them this host has.

use std::path::Path;
use std::process::Stdio;

use serde::{Deserialize, Serialize};

use tokio::process::Command;

use super::{Code, Error, channel};
use crate::{backend, host};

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
    /// The same, with Podman or Docker making the namespaces
    Container,
}

/// For each tier, why it cannot be used here.
#[derive(Debug, Clone, Serialize)]
pub struct Probe {
    pub flags: Result<(), Error>,
    pub os: Result<(), Error>,
    pub container: Result<(), Error>,
}

impl Sandbox {
    pub fn name(self) -> &'static str {
        match self {
            Self::Os => "os",
            Self::Flags => "flags",
            Self::Container => "container",
        }
    }
}

/// Tries each tier for real, with the `safe-cli` that `RunnerConfig::launcher` would name.
pub async fn probe(launcher: Option<&Path>) -> Probe {
    let tier = async |tier: Sandbox| {
        let mut trial = worker(launcher);
        let ended = trial
            .args([channel::PROBE, tier.name()])
            .stdin(Stdio::piped())
            .kill_on_drop(true)
            .output()
            .await;
        let said = serde_json::from_slice(&ended.map_err(|error| cannot_start(&error))?.stdout);
        said.unwrap_or_else(|_| {
            Err(Code::Crashed.because("safe-cli gave no answer; check its version"))
        })
    };
    let (flags, os, container) =
        tokio::join!(tier(Sandbox::Flags), tier(Sandbox::Os), tier(Sandbox::Container));
    Probe { flags, os, container }
}

pub(super) fn worker(launcher: Option<&Path>) -> Command {
    Command::new(backend::launcher(launcher))
}

pub(super) fn cannot_start(error: &std::io::Error) -> Error {
    Code::StartFailed.because(format!(
        "starting safe-cli failed: {}; put it on PATH, or name it in RunnerConfig::launcher",
        host::describe(error)
    ))
}

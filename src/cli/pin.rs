//! `safe-cli pin`.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::print::{inert, out, say};
use crate::binary::{Digest, Inspector, Pin};
use crate::host::Caller;
use crate::policy;
use crate::runner::adapters::{Adapter, SHIPPED};
use crate::runner::program::Cli;
use crate::sandbox::Refusal;
use crate::settings::{self, Source};

#[derive(Args)]
pub struct PinArgs {
    /// A name on PATH, or a path
    command: PathBuf,
    /// Print a policy's "command" entry
    #[arg(long)]
    json: bool,
    /// Store it for this adapter, whatever the command's name
    #[arg(long, value_name = "NAME|FILE")]
    adapter: Option<PathBuf>,
    #[command(flatten)]
    source: Source,
    /// Only print the digest
    #[arg(long, conflicts_with = "adapter")]
    no_store: bool,
}

pub fn run(args: &PinArgs) -> u8 {
    match args.pin(&mut Caller::current()) {
        Ok((digest, path)) if args.json => {
            let path = policy::literal(&path);
            out(&format!("{}\n", json!({"path": path, "sha256": digest.to_string()})))
        }
        Ok((digest, path)) => out(&format!("{digest}  {}\n", inert(&path.to_string_lossy()))),
        Err(Refusal(status, reason)) => {
            say(reason);
            status
        }
    }
}

/// What `exec` checks.
fn digest(caller: &Caller, command: &Path) -> Result<(Digest, PathBuf), Refusal> {
    let interpreter_path = &caller.search_path();
    let program = Inspector { caller, interpreter_path, system_granted: true, granted: &|_| false }
        .inspect(command)?;
    Ok((Pin::new(caller, &program)?.digest()?.0, program.path))
}

impl PinArgs {
    fn pin(&self, caller: &mut Caller) -> Result<(Digest, PathBuf), Refusal> {
        if self.source.path(caller).exists() {
            self.source.open(caller)?;
        }
        let stored = self.store(caller)?;
        digest(caller, &self.command).or_else(|refusal| stored.ok_or(refusal))
    }

    /// What `run` checks, if the command is an agent CLI: the program behind it.
    fn store(&self, caller: &Caller) -> Result<Option<(Digest, PathBuf)>, Refusal> {
        let mut shipped = SHIPPED.iter().map(|(_, adapter)| Adapter::clone(adapter));
        let adapter = self.adapter.as_ref().map(Adapter::find).transpose()?;
        let adapter =
            adapter.or_else(|| shipped.find(|adapter| self.command.ends_with(adapter.command())));
        let Some(adapter) = adapter.filter(|_| !self.no_store) else { return Ok(None) };
        let cli = Cli::inspect(caller, &adapter, &self.command, None)?;
        let (pin, config) = (cli.pin(caller)?, self.source.path(caller));
        let digest = pin.sha256;
        settings::store_pin(caller, &config, adapter.name(), pin)?;
        let (name, program) = (adapter.name(), cli.program.path.display());
        say(format_args!(
            "{name} is pinned in {}: {program} has the digest {digest}",
            config.display()
        ));
        Ok(Some((digest, cli.program.path)))
    }
}

impl From<crate::runner::Error> for Refusal {
    fn from(error: crate::runner::Error) -> Self {
        Self(crate::report::REFUSED, error.message)
    }
}

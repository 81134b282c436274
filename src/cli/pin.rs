//! `safe-cli pin`.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::print::{inert, out, say};
use super::refusal::Refusal;
use crate::binary::{Digest, Inspector, Pin};
use crate::host::Caller;
use crate::policy;
use crate::runner::adapters::{Adapter, SHIPPED};
use crate::runner::program::Cli;
use crate::runner::settings;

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
    /// Store it here, in place of ~/.config/safe-cli/config.json
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Only print the digest
    #[arg(long, conflicts_with_all = ["adapter", "config"])]
    no_store: bool,
}

pub fn run(args: &PinArgs) -> u8 {
    let caller = &Caller::current();
    let pinned = args
        .store(caller)
        .and_then(|stored| digest(caller, &args.command).or_else(|refusal| stored.ok_or(refusal)));
    match pinned {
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
    /// What `run` checks, if the command is an agent CLI: the program behind it.
    fn store(&self, caller: &Caller) -> Result<Option<(Digest, PathBuf)>, Refusal> {
        let mut shipped = SHIPPED.iter().map(|(_, adapter)| Adapter::clone(adapter));
        let adapter = self.adapter.as_ref().map(Adapter::find).transpose()?;
        let adapter =
            adapter.or_else(|| shipped.find(|adapter| self.command.ends_with(adapter.command())));
        let Some(adapter) = adapter.filter(|_| !self.no_store) else { return Ok(None) };
        let cli = Cli::inspect(caller, &adapter, &self.command, None)?;
        let (pin, config) = (cli.pin(caller)?, settings::location(caller, self.config.as_deref()));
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

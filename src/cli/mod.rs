//! The `safe-cli` command: arguments and printing. It decides nothing.

mod args;
mod denials;
mod exec;
mod print;
mod refusal;
mod tools;

use clap::Parser;

use self::args::{Cli, Command, PolicyCommand};
use crate::launcher::Sandbox;
use crate::report::REFUSED;

/// Returns the exit status.
pub fn main() -> u8 {
    if crate::sys::settle_in().is_err() {
        return REFUSED;
    }
    // Started before anything else, so that the namespaces are ready when the Plan is.
    let sandbox =
        std::env::args_os().nth(1).is_some_and(|word| word == "exec").then(Sandbox::prepare);
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // The usual status of a usage error, 2, could be the command's own.
        Err(error) => {
            return if error.print().is_ok() && !error.use_stderr() { 0 } else { REFUSED };
        }
    };
    match cli.command {
        Command::Exec(args) => exec::run(*args, sandbox.unwrap_or_else(Sandbox::prepare)),
        Command::Pin { command, json } => tools::pin(&command, json),
        Command::Doctor { json } => tools::doctor(json),
        Command::Policy(PolicyCommand::Schema) => print::out(&crate::policy::format::schema()),
    }
}

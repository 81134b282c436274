//! The `safe-cli` command: arguments and printing. It decides nothing.

mod args;
mod denials;
mod exec;
mod print;
mod tools;

use clap::Parser;

use self::args::{Cli, Command, PolicyCommand};
use crate::report::REFUSED;

/// Returns the exit status.
pub fn main() -> u8 {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // The usual status of a usage error, 2, could be the command's own.
        Err(error) => {
            return if error.print().is_ok() && !error.use_stderr() { 0 } else { REFUSED };
        }
    };
    match cli.command {
        Command::Exec(args) => exec::run(*args),
        Command::Pin { command, json } => tools::pin(&command, json),
        Command::Doctor { json } => tools::doctor(json),
        Command::Policy(PolicyCommand::Schema) => print::out(&crate::policy::format::schema()),
    }
}

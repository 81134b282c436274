//! The `safe-cli` command: arguments and printing. It decides nothing.

mod args;
mod denials;
mod doctor;
mod exec;
mod pin;
mod print;
mod refusal;
mod run;
mod schema;

use clap::Parser;

use self::args::{Cli, Command, PolicyCommand};
use crate::launcher::Sandbox;
use crate::report::REFUSED;
use crate::runner::worker;

/// Returns the exit status.
pub fn main() -> u8 {
    if crate::sys::settle_in().is_err() {
        return REFUSED;
    }
    let mut words = std::env::args_os().skip(1);
    let first = words.next().unwrap_or_default();
    if first == worker::WORKER {
        return worker::main(words);
    }
    // Started before anything else, so that the namespaces are ready when the Plan is.
    let sandbox = (first == "exec").then(Sandbox::prepare);
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // The usual status of a usage error, 2, could be the command's own.
        Err(error) => {
            let status = if first == "run" { run::FAILED } else { REFUSED };
            return if error.print().is_ok() && !error.use_stderr() { 0 } else { status };
        }
    };
    match cli.command {
        Command::Exec(args) => exec::run(*args, sandbox.unwrap_or_else(Sandbox::prepare)),
        Command::Run(args) => run::run(*args),
        Command::Pin(args) => pin::run(&args),
        Command::Doctor { json } => doctor::run(json),
        Command::Schema { of } => schema::run(of),
        Command::Policy(PolicyCommand::Schema) => schema::run(schema::Of::Policy),
    }
}

//! The `safe-cli` command: arguments and printing. It decides nothing.

mod args;
mod capture;
mod denials;
mod doctor;
mod exec;
mod pin;
mod print;
mod refusal;
mod review;
mod run;
mod schema;
mod smoke;
mod usage;

use clap::Parser;

use self::args::{Cli, Command};
use crate::headless::Format;
use crate::launcher::Sandbox;
use crate::report::REFUSED;
use crate::review::verify;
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
    } else if first == verify::PROBE {
        return verify::probe();
    }
    // Started before anything else, so that the namespaces are ready when the Plan is.
    let is_early = first == "exec"
        && usage::asked("--output-format").is_none_or(|format: Format| format == Format::Text);
    let sandbox = is_early.then(Sandbox::prepare);
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage::report(&error, &first.to_string_lossy()),
    };
    match cli.command {
        Command::Exec(args) => exec::run(*args, sandbox),
        Command::Run(args) => run::run(*args),
        Command::Pin(args) => pin::run(&args),
        Command::Doctor { json } => doctor::run(json),
        Command::Smoke(which) => smoke::run(which),
        Command::Schema { of } => schema::run(of),
        Command::Policy(tool) => review::run(tool),
    }
}

//! The `safe-cli` command: arguments and printing. It decides nothing.

mod args;
mod capture;
mod doctor;
mod exec;
mod pin;
mod print;
mod review;
mod run;
mod schema;
mod serve;
mod smoke;
mod usage;
mod workspace;

use clap::Parser;

use self::args::{Cli, Command, Exec};
use crate::backend::request;
use crate::confined_git;
use crate::container;
use crate::headless::Format;
use crate::planner::Isolation;
use crate::report::REFUSED;
use crate::review::verify;
use crate::runner::worker;
use launcher::{Sandbox, container_init};

/// For the man pages and the shell completions.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Returns the exit status.
pub fn main() -> u8 {
    if launcher::sys::settle_in().is_err() {
        return REFUSED;
    }
    let mut words = std::env::args_os().skip(1);
    let first = words.next().unwrap_or_default();
    // The subcommands by which safe-cli starts itself, or a library does.
    match first.to_str() {
        Some(request::SUBCOMMAND) => return serve::run(words),
        Some(worker::WORKER) => return worker::main(words),
        Some(worker::verify::VERIFY) => {
            return worker::verify::main(words.next().unwrap_or_default());
        }
        Some(worker::PROBE) => return worker::probe(words.next().unwrap_or_default()),
        Some(container::CONTAINER_INIT) => {
            return container_init::run(words.next().unwrap_or_default().as_ref()).is_err().into();
        }
        Some(confined_git::SUBCOMMAND) => {
            return confined_git::main(&words.next().unwrap_or_default());
        }
        Some(crate::workspace::overlay::PROBE) => return crate::workspace::overlay::probe(words),
        Some(verify::REHEARSE) => return verify::rehearse(words),
        Some(verify::PROBE) => return verify::probe(),
        _ => {}
    }
    // Started before anything else, so that the namespaces are ready when the Plan is.
    let is_early = first == "exec"
        && usage::asked("--isolation")
            .is_none_or(|isolation: Isolation| isolation == Isolation::Full)
        && usage::asked("--output-format").is_none_or(|format: Format| format == Format::Text);
    let sandbox = is_early.then(Sandbox::prepare);
    let exec = |args: Exec| match usage::check_separator(&args.command) {
        Ok(()) => exec::run(args, sandbox, None),
        Err(error) => usage::report(&error, "exec"),
    };
    // Describing the other subcommands to the parser is a measurable part of a launch.
    if let Some(Ok(args)) = (first == "exec").then(|| Exec::parse_alone(words)) {
        return exec(args);
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage::report(&error, &first.to_string_lossy()),
    };
    match cli.command {
        Command::Exec(args) => exec(*args),
        Command::Run(args) => run::run(*args),
        Command::Workspace(tool) => workspace::run(tool),
        Command::Pin(args) => pin::run(&args),
        Command::Doctor { json } => doctor::run(json),
        Command::Smoke(which) => smoke::run(which),
        Command::Schema { of } => schema::run(of),
        Command::Policy(tool) => review::run(tool),
    }
}

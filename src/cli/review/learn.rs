//! `safe-cli policy learn`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Write, stderr, stdout};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use clap::Args;
use nix::unistd::dup2_stdout;

use super::Failure;
use crate::cli::print::{Patient, say, say_all};
use crate::cli::usage;
use crate::doctor;
use crate::host::Caller;
use crate::observe;
use crate::planner::{self, Request};
use crate::report::denials;
use crate::review::learn::{self, Given};
use crate::sandbox::{self, Egress, Finished, GRACE, Services, Trace};
use egress::{Mode, Reached};
use launcher::{Ending, Sandbox};

#[derive(Args)]
pub struct Learn {
    /// Write the policy here. Otherwise it is printed, and the command's output goes to stderr
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    given: Given,
    #[arg(trailing_var_arg = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(caller: &Caller, args: &Learn) -> Result<u8, Failure> {
    usage::check_separator(&args.command).map_err(|error| usage::one_line(&error))?;
    let printed = File::from(stdout().as_fd().try_clone_to_owned()?);
    if args.output.is_none() {
        dup2_stdout(stderr())?;
    }
    let sandbox = Sandbox::prepare().map_err(|error| doctor::advise(&error))?;
    let policy = learn::observing_policy(caller, &args.given)?;
    let mut prepared = planner::prepare(
        caller,
        &policy,
        Request { command: args.command.clone(), lenient: true, ..Request::default() },
    )?;

    let reached = Reached::default();
    let services = Services {
        egress: Egress::new(prepared.take_egress(), Mode::Learn(reached.clone())),
        trace: Some(Trace::DenialsAndUse),
        grace: GRACE,
        ..Services::default()
    };
    let Finished { outcome, blocked, observations, network, .. } =
        sandbox::run(caller, sandbox, &prepared, services);
    say_all(&blocked.into_iter().map(|blocked| blocked.message).collect::<Vec<_>>(), true);
    let outcome = outcome.map_err(|error| doctor::advise(&error))?;
    say_all(&network.as_ref().map(denials::network_lines).unwrap_or_default(), true);
    let seen = observations.unwrap_or_default();

    let Some(used) = seen
        .used
        .as_ref()
        .filter(|_| matches!(outcome.ending, Ending::Finished(status) if status.success()))
    else {
        say_all(
            &denials::lines(&observe::explain(&seen, &policy, &prepared), seen.incomplete),
            true,
        );
        say("the command failed, so no policy was learned");
        return Ok(1);
    };
    if seen.incomplete {
        return Err("the command used more paths than can be kept; write its policy by hand".into());
    }
    let own = args
        .output
        .as_ref()
        .map_or(printed.metadata(), std::fs::metadata)
        .ok()
        .map(|about| (about.dev(), about.ino()));
    let hosts = reached.0.lock().map(|hosts| hosts.clone()).unwrap_or_default();
    let (document, notes) =
        learn::write_up(args.command[0].as_ref(), used, &hosts, &args.given, own)?;
    say_all(&notes, true);
    match &args.output {
        Some(file) => super::write(file, document.text(false).as_bytes()),
        None => Ok(Patient(printed).write_all(document.text(false).as_bytes()).map(|()| 0)?),
    }
}

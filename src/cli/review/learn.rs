//! `safe-cli policy learn`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Write, stderr, stdout};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use nix::unistd::dup2_stdout;

use super::Failure;
use crate::cli::print::{Patient, say, say_all};
use crate::cli::{denials, usage};
use crate::doctor;
use crate::host::Caller;
use crate::observe::{self, Tracer};
use crate::planner::{self, Request};
use crate::review::learn::{self, Given};
use egress::{Gateway, Reached};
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

    let (mut config, reached, mut gateway, mut tracer) =
        (prepared.egress.take(), Reached::default(), None, None);
    config.iter_mut().for_each(|config| config.destinations.reached = Some(reached.clone()));
    let mut serve = |listeners| {
        gateway = config.take().map(|config| Gateway::start(config, listeners)).transpose()?;
        Ok(())
    };
    let mut attach = |init| {
        Tracer::attach(init, prepared.syscalls.clone(), true)
            .map(|attached| tracer = Some(attached))
    };
    let outcome = sandbox
        .run(&prepared.plan, Some(&mut attach), &mut serve)
        .map_err(|error| doctor::advise(&error))?;
    let blocked = prepared.guards.check();
    say_all(&blocked.into_iter().map(|blocked| blocked.message).collect::<Vec<_>>(), true);
    let seen = tracer.map(Tracer::finish).unwrap_or_default();
    say_all(
        &gateway
            .map(|gateway| denials::network_lines(&gateway.finish(Duration::from_secs(5))))
            .unwrap_or_default(),
        true,
    );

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

//! `safe-cli exec`.

use std::io::{IsTerminal, stderr};
use std::time::Instant;

use nix::errno::Errno;

use super::args::Exec;
use super::denials;
use super::print::{quoted, say, say_briefly};
use crate::host::{self, Caller};
use crate::launcher::{self, Ending, Layer, Sandbox};
use crate::observe::{self, Tracer};
use crate::report::{Destination, NOT_EXECUTABLE, NOT_FOUND, REFUSED, Report};
use crate::resolve::{self, Guard, Prepared, Request};
use crate::{binary, doctor, policy};

/// An exit status, and the reason for it.
pub struct Refusal(pub u8, pub String);

pub fn run(args: Exec, sandbox: Result<Sandbox, launcher::Error>) -> u8 {
    let (started, caller) = (Instant::now(), Caller::current());
    let failed = |error| {
        let path = args.report.as_deref().unwrap_or("".as_ref()).display();
        say_briefly(format_args!("cannot write the report {path}: {}", host::describe(&error)));
        REFUSED
    };
    let destination =
        match args.report.as_ref().map(|path| Destination::open(&caller, path)).transpose() {
            Ok(destination) => destination,
            Err(error) => return failed(error),
        };
    let request = Request {
        command: args.command.clone(),
        cwd: args.cwd.clone(),
        keep_fds: args.keep_fd.clone(),
        host_outputs: destination.iter().filter_map(Destination::directory).collect(),
    };
    let report = confine(sandbox, &args, &caller, request, started).unwrap_or_else(
        |Refusal(status, reason)| Report::refused(status, reason, started.elapsed()),
    );
    report.error.iter().for_each(say_briefly);
    destination
        .map_or(Ok(()), |destination| destination.write(&report))
        .map_or_else(failed, |()| report.exit_code)
}

fn confine(
    sandbox: Result<Sandbox, launcher::Error>,
    args: &Exec,
    caller: &Caller,
    request: Request,
    started: Instant,
) -> Result<Report, Refusal> {
    let policy = args.policy(caller)?;
    let prepared = resolve::prepare(caller, &policy, request)?;

    let mut tracer = None;
    let mut attach = |init| {
        Tracer::attach(init, prepared.syscalls.clone()).map(|attached| tracer = Some(attached))
    };
    let outcome = sandbox?.run(&prepared.plan, args.explain_denials.then_some(&mut attach));
    prepared.guards.iter().for_each(check_guard);
    let outcome = outcome?;

    let mut report = Report::of(&outcome, &prepared, started.elapsed());
    if let Some(seen) = tracer.map(Tracer::finish) {
        let denials = observe::explain(&seen, &policy, &prepared);
        denials::print(&denials, seen.incomplete);
        (report.denials_observed, report.denials) =
            (true, denials.iter().map(denials::for_report).collect());
    }
    if stderr().is_terminal() {
        hint(caller, &prepared, outcome.ending);
    }
    Ok(report)
}

/// Tells a person why the command saw nothing where it started.
fn hint(caller: &Caller, prepared: &Prepared, ending: Ending) {
    let Some(cwd) = &prepared.ungranted_cwd else { return };
    let quiet = matches!(ending, Ending::Finished(status) if status.success())
        && prepared.tree.has_grant_beneath(cwd);
    if quiet {
        return;
    }
    let name = if Some(cwd) == caller.cwd.as_ref() { ".".into() } else { quoted(cwd) };
    say_briefly(match caller.is_home_or_above(cwd) {
        true => {
            "the working directory was not granted; grant paths in it with --read or --write".into()
        }
        false => format!(
            "the working directory was not granted; --read {name} or --write {name} grants it"
        ),
    });
}

fn check_guard(guard: &Guard) {
    let path = guard.0.display();
    match guard.check() {
        Ok(None) => {}
        Ok(Some(aside)) => say_briefly(format_args!(
            "the command made {path}, which git would obey; it is now {}",
            aside.display()
        )),
        Err(error) => say(format_args!(
            "remove {path} before you run git: the command made it, and moving it failed: {}",
            host::describe(&error)
        )),
    }
}

impl From<policy::Error> for Refusal {
    fn from(error: policy::Error) -> Self {
        Self(REFUSED, error.to_string())
    }
}

impl From<binary::Error> for Refusal {
    fn from(error: binary::Error) -> Self {
        let status = match error {
            binary::Error::NotOnPath(_) | binary::Error::Missing { .. } => NOT_FOUND,
            binary::Error::NotExecutable { .. } => NOT_EXECUTABLE,
            _ => REFUSED,
        };
        Self(status, error.to_string())
    }
}

impl From<launcher::Error> for Refusal {
    fn from(error: launcher::Error) -> Self {
        let status = match (error.layer, error.cause()) {
            (Layer::Execute, Errno::ENOENT) => NOT_FOUND,
            (Layer::Execute, _) => NOT_EXECUTABLE,
            _ => REFUSED,
        };
        let fix = doctor::fix(error.layer, error.cause());
        Self(status, fix.map_or(error.to_string(), |fix| format!("{error}; {fix}")))
    }
}

impl From<resolve::Error> for Refusal {
    fn from(error: resolve::Error) -> Self {
        match error {
            resolve::Error::Binary(error) => error.into(),
            resolve::Error::Launcher(error) => error.into(),
            _ => Self(REFUSED, error.to_string()),
        }
    }
}

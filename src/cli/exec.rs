//! `safe-cli exec`.

use std::fs::File;
use std::io::{ErrorKind, IsTerminal, stderr};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use nix::sys::signal::{SigSet, Signal, raise};
use nix::unistd::{dup2_stderr, dup2_stdout, getpid, getsid};

use super::args::Exec;
use super::capture::Capture;
use super::print::{quoted, say, say_all};
use crate::headless::Format;
use crate::host::{Caller, Destination};
use crate::planner::landlock_only::NOT_HELD;
use crate::planner::{self, Isolation, Request};
use crate::report::Report;
use crate::sandbox::exec::{self, Aftermath, Job, Options};
use crate::sandbox::{Refusal, Staged};
use crate::workspace::Source;
use launcher::Sandbox;

struct Run {
    args: Exec,
    caller: Caller,
    started: Instant,
    destination: Option<Destination>,
    capture: Option<Capture>,
    after: Aftermath,
}

/// A caller that gets the report, and is told nothing else.
pub struct Program<'a> {
    pub destination: Destination,
    /// The program cancels the run by closing its end, or by shutting that down.
    pub socket: &'a UnixStream,
    /// What the sandbox was staged with, and a function that makes a new launch if that does not
    /// fit. The function returns only if it fails.
    pub afresh: Option<Afresh<'a>>,
}

type Afresh<'a> = (&'a Staged, &'a dyn Fn() -> std::io::Error);

impl Exec {
    fn source_of_workspace(&self) -> Option<Source<'_>> {
        self.workspace.as_deref().map(Source::Kept).or(self.repo.as_deref().map(Source::Directory))
    }

    fn request(&self) -> Request {
        Request {
            command: self.command.clone(),
            cwd: self.cwd.clone(),
            keep_fds: self.keep_fd.clone(),
            isolation: self.isolation,
            inspects_leftovers: true,
            ..Request::default()
        }
    }
}

/// Builds the sandbox that `args` would get now, for a command that comes later.
pub fn stage(args: &Exec, mut sandbox: Sandbox) -> Option<(Sandbox, Staged)> {
    if args.isolation != Isolation::Full
        || args.source_of_workspace().is_some()
        || args.explain_denials
    {
        return None;
    }
    let mut caller = Caller::current();
    args.source.open(&mut caller).ok()?;
    caller.cgroup = args.cgroup.clone().or(caller.cgroup.take());
    let policy = args.policy(&caller).ok()?;
    let staged = Staged::build(&caller, &policy, args.request(), &mut sandbox)?;
    Some((sandbox, staged))
}

/// `sandbox` is one that was begun early.
pub fn run(
    args: Exec,
    sandbox: Option<Result<Sandbox, launcher::Error>>,
    program: Option<Program>,
) -> u8 {
    super::workspace::suggest::remember(&args.source);
    let is_quiet = program.is_some();
    let socket = program.as_ref().map(|program| program.socket);
    let (destination, afresh) =
        program.map(|program| (program.destination, program.afresh)).unzip();
    let (started, caller) = (Instant::now(), Caller::current());
    let mut run = Run {
        capture: Some(args.output_format)
            .filter(|&format| format != Format::Text)
            .map(Capture::new),
        args,
        caller,
        started,
        destination,
        after: Aftermath::default(),
    };
    let report = run.confine(sandbox, afresh.flatten(), socket);
    let report = report.unwrap_or_else(|Refusal(status, reason)| {
        Report::refused(status, reason, started.elapsed())
    });
    let (mut notes, blocking) = (run.notes(&report), !run.after.is_urgent);
    let printed = run.capture.take().map(|capture| capture.finish(&report));
    let error = report.error.clone();
    notes.extend(error.filter(|error| printed.is_none() && !notes.contains(error)));
    let lost = printed.and_then(Result::err).filter(|error| error.kind() != ErrorKind::BrokenPipe);
    let lost = lost.map(|error| Refusal::failed("writing the output", &error));

    if is_quiet {
        // The program reads them to their end before it takes the report.
        let _ = File::open("/dev/null").map(|null| dup2_stdout(&null).and(dup2_stderr(&null)));
    }
    let written = run
        .destination
        .take()
        .map_or(Ok(()), |destination| destination.write(&report, blocking || is_quiet));
    let path = run.args.report.unwrap_or_default();
    let failure = written.err().map(|error| exec::unwritable_report(&path, &error)).or(lost);
    let status = failure.as_ref().map_or(report.exit_code, |Refusal(status, _)| *status);
    notes.extend(failure.map(|Refusal(_, reason)| reason));
    if !is_quiet {
        say_all(&notes, blocking);
    }

    // Init is reaped only now, so that the report does not wait for it.
    drop(run.after.remains);

    // A shell leaves its loop or script only if Ctrl-C killed the program. It still reports 130.
    if run.after.is_interrupted && getsid(None) != Ok(getpid()) {
        let _ = raise(Signal::SIGINT).and(SigSet::from(Signal::SIGINT).thread_unblock());
    }
    status
}

impl Run {
    fn confine(
        &mut self,
        sandbox: Option<Result<Sandbox, launcher::Error>>,
        afresh: Option<Afresh>,
        socket: Option<&UnixStream>,
    ) -> Result<Report, Refusal> {
        let settings = self.args.source.open(&mut self.caller);
        self.caller.cgroup = self.args.cgroup.clone().or(self.caller.cgroup.take());
        let (args, caller) = (&self.args, &self.caller);
        let policy = args.policy(caller);
        let mut request = args.request();
        if let Some(path) = &args.report {
            let destination = exec::open_report(caller, path, policy.as_ref())?;
            request.host_outputs.extend(destination.directory());
            self.destination = Some(destination);
        }
        settings?;
        let failed = |error| Refusal::failed("capturing the output", &error);
        self.capture.as_mut().map(Capture::take_streams).transpose().map_err(failed)?;
        let isolation = args.isolation;
        let sandbox = match sandbox.filter(|_| isolation == Isolation::Full) {
            None if isolation == Isolation::Landlock => Sandbox::without_namespaces(),
            early => early.unwrap_or_else(Sandbox::prepare),
        };
        if isolation == Isolation::Landlock && args.source_of_workspace().is_some() {
            return Err(planner::Error::NeedsNamespaces {
                what: "--repo".into(),
                instead: "work in a clone",
            }
            .into());
        }
        if let (Some(capture), Ok(sandbox)) = (&mut self.capture, &sandbox) {
            capture.start(sandbox.killer()).map_err(failed)?;
        }

        let source = args.source_of_workspace();
        let job = Job::plan(caller, policy?, request, source, args.patch.as_deref())?;
        let sandbox = sandbox?;
        if let Some((staged, afresh)) = afresh
            && !(sandbox.is_waiting() && job.sealed().is_some_and(|sealed| staged.is_for(sealed)))
        {
            drop(sandbox);
            return Err(Refusal::failed("starting a new sandbox", &afresh()));
        }
        if isolation == Isolation::Landlock && self.capture.is_none() && socket.is_none() {
            say(format_args!("without namespaces: {}", NOT_HELD.join("; ")));
        }
        let Exec { explain_denials, apply, apply_autorun, .. } = *args;
        let options =
            Options { started: self.started, explain_denials, apply, apply_autorun, socket };
        let mut report = job.run(caller, sandbox, &options, &mut self.after)?;
        report.prepared = afresh.is_some();
        Ok(report)
    }

    /// What to tell the user. JSON output has no lines that only repeat its report.
    fn notes(&self, report: &Report) -> Vec<String> {
        let Self { args, after, .. } = self;
        let (is_text, is_terminal) = (self.capture.is_none(), stderr().is_terminal());
        let for_a_person = args.explain_denials || is_terminal;
        let mut notes = after.guard_lines.clone();
        notes.extend(after.leftovers_line.clone().filter(|_| is_text));
        if for_a_person {
            notes.extend_from_slice(&after.network_lines);
        }
        if is_text && let Some(changes) = &report.workspace {
            notes.extend_from_slice(&after.workspace_lines);
            notes.extend(changes.secrets_note());
            notes.extend(changes.notes(args.patch.is_some() && report.exit_code == 0));
            if let Some(id) = changes.id.as_ref().filter(|_| changes.applied && is_terminal) {
                notes.push(format!("applied; `safe-cli workspace undo {id}` takes it back"));
            }
        }
        if for_a_person {
            let limits = report.limits_reached.iter();
            notes.extend(limits.map(|limit| format!("the command reached its limit {limit}")));
            notes.extend(self.hint(report.exit_code).filter(|_| !args.explain_denials));
        }
        notes.extend_from_slice(&after.denial_lines);
        notes
    }

    /// Tells a person why the command may have failed.
    fn hint(&self, status: u8) -> Option<String> {
        let cwd = self.after.ungranted_cwd.as_ref().filter(|_| status != 0)?;
        let name = if Some(cwd) == self.caller.cwd.as_ref() { ".".into() } else { quoted(cwd) };
        Some(match self.caller.is_home_or_above(cwd) {
            true => {
                "the working directory was not granted; grant paths in it with --read or --write"
                    .into()
            }
            false => format!(
                "the working directory was not granted; --read {name} or --write {name} grants it"
            ),
        })
    }
}

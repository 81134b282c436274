//! `safe-cli exec`.

use std::fs::File;
use std::io::{ErrorKind, IsTerminal, stderr};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal, raise};
use nix::unistd::{dup2_stderr, dup2_stdout, getpid, getsid};

use super::args::Exec;
use super::capture::Capture;
use super::denials;
use super::print::{quoted, say, say_all};
use super::refusal::Refusal;
use crate::headless::Format;
use crate::host::{self, Caller, Destination};
use crate::leftovers::{self, Leftovers};
use crate::observe::{self, Tracer};
use crate::planner::landlock_only::NOT_HELD;
use crate::planner::{self, Isolation, Prepared, Request};
use crate::policy::Origin;
use crate::report::{self, REFUSED, Report};
use crate::review::verify;
use crate::staged::Staged;
use crate::workspace::{Repo, Source, Workspace, overlay};
use egress::Gateway;
use launcher::sys;
use launcher::{self, Ending, Outcome, Sandbox};

struct Run {
    args: Exec,
    caller: Caller,
    started: Instant,
    destination: Option<Destination>,
    capture: Option<Capture>,
    /// What we have to say, once the command is dead.
    notes: Vec<String>,
    outcome: Option<Outcome>,
    /// Whether a stalled reader is waited for.
    patient: bool,
    /// A program gets the report, and is told nothing else.
    is_quiet: bool,
    /// Reaped last, so that the report need not wait for it.
    remains: Option<launcher::Remains>,
}

/// What a sandbox needs of its policy, to wait for its command under that filter.
const TO_WAIT: [&str; 5] = ["brk", "mmap", "munmap", "read", "recvmsg"];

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
    TO_WAIT.iter().all(|call| policy.syscalls.allows(call)).then_some(())?;
    let request = Request {
        command: args.command.clone(),
        cwd: args.cwd.clone(),
        inspects_leftovers: true,
        ..Request::default()
    };
    let plan = planner::prepare(&caller, &policy, request).ok()?.plan;
    let staged = Staged::new(plan.clone());
    sandbox.stage(&plan).ok()?;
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
        notes: Vec::new(),
        outcome: None,
        patient: true,
        is_quiet,
        remains: None,
    };
    let report = run.confine(sandbox, afresh.flatten(), socket);
    let report = report.unwrap_or_else(|Refusal(status, reason)| {
        Report::refused(status, reason, started.elapsed())
    });
    let printed = run.capture.take().map(|capture| capture.finish(&report));
    let error = report.error.clone();
    run.notes.extend(error.filter(|error| printed.is_none() && !run.notes.contains(error)));
    let lost = printed.and_then(Result::err).filter(|error| error.kind() != ErrorKind::BrokenPipe);
    let lost = lost.map(|error| {
        Refusal(REFUSED, format!("writing the output failed: {}", host::describe(&error)))
    });

    if is_quiet {
        // The program reads them to their end before it takes the report.
        let _ = File::open("/dev/null").map(|null| dup2_stdout(&null).and(dup2_stderr(&null)));
    }
    let written = run
        .destination
        .take()
        .map_or(Ok(()), |destination| destination.write(&report, run.patient || is_quiet));
    let failure = written.err().map(|error| run.unwritable(&error)).or(lost);
    let status = failure.as_ref().map_or(report.exit_code, |Refusal(status, _)| *status);
    run.notes.extend(failure.map(|Refusal(_, reason)| reason));
    if !is_quiet {
        say_all(&run.notes, run.patient);
    }

    drop(run.remains);

    // A shell leaves its loop or script only if Ctrl-C killed the program. It still reports 130.
    if run.outcome.is_some_and(|outcome| outcome.interrupted) && getsid(None) != Ok(getpid()) {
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
        let destination = args.report.as_ref().map(|path| Destination::open(caller, path));
        let destination = destination.transpose().map_err(|error| self.unwritable(&error))?;
        let host_outputs: Vec<_> = destination.iter().filter_map(Destination::directory).collect();
        let policy = args.policy(caller);
        // Not even a refusal is written through a link, until the policy shows that it is the user's.
        for directory in host_outputs.iter().filter(|directory| !directory.links.is_empty()) {
            let policy = policy.as_ref().map_err(|error| Refusal(REFUSED, error.to_string()))?;
            planner::check_output(caller, policy, Origin::Flag("--report"), directory)?;
        }
        self.destination = destination.or(self.destination.take());
        settings?;
        let failed = |error| {
            Refusal(REFUSED, format!("capturing the output failed: {}", host::describe(&error)))
        };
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

        let (mut policy, command, cwd, keep_fds) =
            (policy?, args.command.clone(), args.cwd.clone(), args.keep_fd.clone());
        args.rehearse.inspect(|_| verify::adapt_policy(&mut policy));
        let repo = args
            .source_of_workspace()
            .map(|source| Repo::grant(caller, source, args.patch.as_deref(), &mut policy))
            .transpose()?;
        let mut request = Request {
            command,
            cwd,
            keep_fds,
            host_outputs,
            isolation,
            inspects_leftovers: true,
            ..Request::default()
        };
        repo.iter().for_each(|repo| repo.complete(caller, &policy, &mut request));
        let mut prepared = planner::prepare(caller, &policy, request)?;
        let mut sandbox = sandbox?;
        if let Some((staged, afresh)) = afresh
            && !(sandbox.is_waiting() && staged.is_for(&prepared.plan))
        {
            drop(sandbox);
            let cause = host::describe(&afresh());
            return Err(Refusal(REFUSED, format!("starting a new sandbox failed: {cause}")));
        }
        if isolation == Isolation::Landlock && self.capture.is_none() && !self.is_quiet {
            say(format_args!("without namespaces: {}", NOT_HELD.join("; ")));
        }
        if let Some(socket) = socket {
            // Until here a hang-up kills this process. From here on there is cleaning up to do.
            let socket = sys::outlive_peer(socket).map_err(|error| {
                Refusal(REFUSED, format!("watching the caller failed: {}", host::describe(&error)))
            })?;
            sandbox.cancel_on_hangup(socket);
        }
        let workspace = repo.map(|repo| repo.copy(caller, &mut prepared, true)).transpose()?;
        args.rehearse
            .zip(prepared.egress.as_mut())
            .into_iter()
            .for_each(|(port, config)| verify::adapt_egress(config, port));
        let (mut config, mut gateway) = (prepared.egress.take(), None);
        let enforced = config.as_ref().map(report::Ways::of);
        let mut overlays = overlay::Server::default();
        let mut serve = |mut listeners| {
            if let Some(workspace) = &workspace {
                overlays = overlay::serve(workspace.view().layers(), &mut listeners)?;
            }
            gateway = config.take().map(|config| Gateway::start(config, listeners)).transpose()?;
            Ok(())
        };
        let mut tracer = None;
        let mut attach = |init| {
            Tracer::attach(init, prepared.syscalls.clone(), false)
                .map(|attached| tracer = Some(attached))
        };
        let outcome = sandbox.run_and_leave(
            &prepared.plan,
            args.explain_denials.then_some(&mut attach),
            &mut serve,
        );
        overlays.finish();
        let blocked = prepared.guards.check();
        self.notes.extend(blocked.iter().map(|blocked| blocked.message.clone()));
        let (outcome, mut remains) = match outcome {
            Ok(ended) => ended,
            Err(error) => {
                workspace.map(|workspace| workspace.close(caller));
                return Err(error.into());
            }
        };
        self.outcome = Some(outcome);
        let inspected = std::mem::take(&mut remains.inspected);
        let leftovers = Leftovers::collect(&self.caller, &prepared.plan, &inspected);
        let broken_link = leftovers::broken_link(&self.caller, &prepared, &inspected);
        drop(inspected);
        self.remains =
            Some(remains).filter(|_| workspace.is_none() && isolation == Isolation::Full);
        let exited = matches!(outcome.ending, Ending::Finished(status) if status.code().is_some());
        self.patient = exited && prepared.plan.limits.timeout.is_none();

        let mut report = Report::of(&outcome, &prepared, self.started.elapsed());
        report.prepared = afresh.is_some();
        report.add_blocked(&blocked);
        if let Some(problem) = broken_link {
            report.block(problem);
        }
        if let Some(leftovers) = leftovers {
            self.notes.extend(self.capture.is_none().then(|| leftovers.describe()));
            report.add_leftovers(leftovers);
        }
        let mut explanation = Vec::new();
        if let Some(seen) = tracer.map(Tracer::finish) {
            let found = observe::explain(&seen, &policy, &prepared);
            explanation = denials::lines(&found, seen.incomplete);
            let flags = denials::flags(&found).into_iter();
            let words =
                flags.flat_map(|flag| [flag.name().into(), flag.value().to_string_lossy().into()]);
            report.suggested_flags = words.collect();
            (report.denials_observed, report.denials) =
                (true, found.iter().map(denials::for_report).collect());
        }
        let for_a_person = self.args.explain_denials || stderr().is_terminal();
        if let Some((gateway, enforced)) = gateway.zip(enforced) {
            let summary =
                gateway.finish(if exited { self.grace(&prepared) } else { Duration::ZERO });
            self.notes
                .extend(denials::network_lines(&summary).into_iter().filter(|_| for_a_person));
            report.add_network(enforced, summary);
        }
        if let Some(workspace) = workspace {
            let is_cancelled = || outcome.cancelled || socket.is_some_and(sys::has_hung_up);
            self.conclude(workspace, &mut report, is_cancelled);
        }
        if for_a_person {
            self.notes.extend(
                report
                    .limits_reached
                    .iter()
                    .map(|limit| format!("the command reached its limit {limit}")),
            );
            let hint = self.hint(&prepared, report.exit_code);
            self.notes.extend(hint.filter(|_| !self.args.explain_denials));
        }
        self.notes.extend(explanation);
        Ok(report)
    }

    fn conclude(
        &mut self,
        mut workspace: Workspace,
        report: &mut Report,
        is_cancelled: impl Fn() -> bool,
    ) {
        let Exec { apply, apply_autorun, .. } = self.args;
        let is_wanted = (apply || apply_autorun) && report.exit_code == 0;
        let mut done = workspace.export(&self.caller, false);
        if is_wanted && is_cancelled() {
            report.fail("the run was cancelled, so its changes were not applied".into());
        } else if is_wanted {
            done = done.and_then(|()| workspace.apply(apply_autorun));
        }
        let mut notes = workspace.take_notes();
        let (changes, patched) = workspace.close(&self.caller);
        done.and(patched).unwrap_or_else(|error| report.fail(error.to_string()));
        notes.extend(changes.secrets_note());
        notes.extend(changes.notes(self.args.patch.is_some() && report.exit_code == 0));
        if let Some(id) = changes.id.as_ref().filter(|_| changes.applied && stderr().is_terminal())
        {
            notes.push(format!("applied; `safe-cli workspace undo {id}` takes it back"));
        }
        self.notes.extend(notes.into_iter().filter(|_| self.capture.is_none()));
        report.workspace = Some(changes);
    }

    /// How long what the command sent last may take to leave.
    fn grace(&self, prepared: &Prepared) -> Duration {
        let left = prepared
            .plan
            .limits
            .timeout
            .map(|timeout| timeout.saturating_sub(self.started.elapsed()));
        left.unwrap_or(Duration::MAX).min(Duration::from_secs(5))
    }

    /// Tells a person why the command may have failed.
    fn hint(&self, prepared: &Prepared, status: u8) -> Option<String> {
        let cwd = prepared.ungranted_cwd.as_ref().filter(|_| status != 0)?;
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

    fn unwritable(&self, error: &std::io::Error) -> Refusal {
        let path = self.args.report.as_deref().unwrap_or("".as_ref()).display();
        Refusal(
            REFUSED,
            format!(
                "cannot write the report {path}: {}; choose another place",
                host::describe(error)
            ),
        )
    }
}

//! One command under a policy, from planning to its report: what `safe-cli exec` does.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::{Egress, GRACE, Refusal, Services, Trace};
use crate::host::{self, Caller, Destination};
use crate::observe;
use crate::planner::{self, Draft, Request, Sealed};
use crate::policy::{self, Origin, Policy};
use crate::report::{REFUSED, Report, Ways, denials};
use crate::workspace::{Repo, Source, Workspace};
use launcher::{Remains, Sandbox, sys};

/// A command that is planned. Nothing has been copied or started for it yet.
pub struct Job {
    policy: Policy,
    target: Target,
}

enum Target {
    Host(Sealed),
    Workspace(Box<Repo>, Draft),
}

pub struct Options<'a> {
    /// The report's duration counts from here.
    pub started: Instant,
    pub explain_denials: bool,
    pub apply: bool,
    pub apply_autorun: bool,
    /// The program that asked for the run cancels it by closing its end, or by shutting that down.
    pub socket: Option<&'a UnixStream>,
}

/// What a run leaves besides its report. The lines are for the user.
#[derive(Default)]
pub struct Aftermath {
    pub guard_lines: Vec<String>,
    pub leftovers_line: Option<String>,
    pub network_lines: Vec<String>,
    pub workspace_lines: Vec<String>,
    pub denial_lines: Vec<String>,
    /// The directory that the command was to start in, if the policy does not grant it.
    pub ungranted_cwd: Option<PathBuf>,
    /// The command was killed or had a deadline, so a stalled reader must not delay our exit.
    pub is_urgent: bool,
    /// The user pressed Ctrl-C, and the command died of it.
    pub is_interrupted: bool,
    /// Dropping this waits for init to be reaped, which the report need not wait for.
    pub remains: Option<Remains>,
}

/// Not even a refusal is written through a link, until the policy shows that it is the user's.
pub fn open_report(
    caller: &Caller,
    path: &Path,
    policy: Result<&Policy, &policy::Error>,
) -> Result<Destination, Refusal> {
    let destination =
        Destination::open(caller, path).map_err(|error| unwritable_report(path, &error))?;
    if let Some(directory) = destination.directory().filter(|found| !found.links.is_empty()) {
        let policy = policy.map_err(|error| Refusal(REFUSED, error.to_string()))?;
        planner::check_output(caller, policy, Origin::Flag("--report"), &directory)?;
    }
    Ok(destination)
}

pub fn unwritable_report(path: &Path, error: &io::Error) -> Refusal {
    let (path, cause) = (path.display(), host::describe(error));
    Refusal(REFUSED, format!("cannot write the report {path}: {cause}; choose another place"))
}

impl Job {
    /// With a `source`, the command works in a workspace, whose changes go to `patch`.
    pub fn plan(
        caller: &Caller,
        mut policy: Policy,
        request: Request,
        source: Option<Source>,
        patch: Option<&Path>,
    ) -> Result<Self, Refusal> {
        let target = match source {
            None => Target::Host(planner::prepare(caller, &policy, request)?),
            Some(source) => {
                let repo = Repo::grant(caller, source, patch, &mut policy)?;
                let draft = repo.plan(caller, &policy, request)?;
                Target::Workspace(repo.into(), draft)
            }
        };
        Ok(Self { policy, target })
    }

    /// `None` for a workspace, whose Plan is not final before the copy is made.
    pub fn sealed(&self) -> Option<&Sealed> {
        if let Target::Host(sealed) = &self.target { Some(sealed) } else { None }
    }

    /// Fills `after` also when the launch fails.
    pub fn run(
        self,
        caller: &Caller,
        mut sandbox: Sandbox,
        options: &Options,
        after: &mut Aftermath,
    ) -> Result<Report, Refusal> {
        if let Some(socket) = options.socket {
            // Until here a hang-up kills this process. From here on there is cleaning up to do.
            let socket = sys::outlive_peer(socket)
                .map_err(|error| Refusal::failed("watching the caller", &error))?;
            sandbox.cancel_on_hangup(socket);
        }
        let (mut sealed, workspace) = match self.target {
            Target::Host(sealed) => (sealed, None),
            Target::Workspace(repo, draft) => {
                let (sealed, workspace) = repo.copy(caller, draft, true)?;
                (sealed, Some(workspace))
            }
        };
        let ways = sealed.egress.as_ref().map(Ways::of);
        let services = Services {
            egress: Egress::new(sealed.take_egress(), egress::Mode::Enforce),
            view: workspace.as_ref().map(Workspace::view),
            trace: options.explain_denials.then_some(Trace::Denials),
            on_shared: None,
            grace: GRACE,
        };
        let finished = super::run(caller, sandbox, &sealed, services);
        after.guard_lines = finished.blocked.iter().map(|one| one.message.clone()).collect();
        let outcome = match finished.outcome {
            Ok(outcome) => outcome,
            Err(error) => {
                workspace.map(|workspace| workspace.close(caller));
                return Err(error.into());
            }
        };
        after.remains = finished.remains;
        after.is_interrupted = outcome.interrupted;
        after.is_urgent = !super::has_exited(&outcome) || sealed.plan.limits.timeout.is_some();
        after.ungranted_cwd.clone_from(&sealed.ungranted_cwd);

        let duration = finished.ended.duration_since(options.started);
        let mut report = Report::of(&outcome, &sealed, duration);
        report.add_blocked(&finished.blocked);
        if let Some(problem) = finished.broken_link {
            report.block(problem);
        }
        if let Some(leftovers) = finished.leftovers {
            after.leftovers_line = Some(leftovers.describe());
            report.add_leftovers(leftovers);
        }
        if let Some(seen) = finished.observations {
            let found = observe::explain(&seen, &self.policy, &sealed);
            after.denial_lines = denials::lines(&found, seen.incomplete);
            report.add_denials(&found);
        }
        if let Some((summary, ways)) = finished.network.zip(ways) {
            after.network_lines = denials::network_lines(&summary);
            report.add_network(ways, summary);
        }
        if let Some(workspace) = workspace {
            after.workspace_lines =
                conclude(caller, workspace, options, outcome.cancelled, &mut report);
        }
        Ok(report)
    }
}

/// Keeps the command's changes, and applies them if that is wanted. Returns the workspace's notes.
fn conclude(
    caller: &Caller,
    mut workspace: Workspace,
    options: &Options,
    was_cancelled: bool,
    report: &mut Report,
) -> Vec<String> {
    let is_wanted = (options.apply || options.apply_autorun) && report.exit_code == 0;
    let mut done = workspace.export(caller, false);
    if is_wanted && (was_cancelled || options.socket.is_some_and(sys::has_hung_up)) {
        report.fail("the run was cancelled, so its changes were not applied".into());
    } else if is_wanted && done.is_ok() {
        done = workspace.apply(options.apply_autorun);
    }
    let notes = workspace.take_notes();
    let (changes, patched) = workspace.close(caller);
    if let Err(error) = done.and(patched) {
        report.fail(error.to_string());
    }
    report.workspace = Some(changes);
    notes
}

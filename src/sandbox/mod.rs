//! The lifecycle of a sandbox. Every command that safe-cli confines starts and ends here.

pub mod exec;
mod refusal;
mod staged;

pub use refusal::Refusal;
pub use staged::Staged;

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use crate::host::Caller;
use crate::leftovers::{self, Leftovers};
use crate::observe::{Observations, Tracer};
use crate::planner::{Blocked, Sealed};
use crate::workspace::{View, overlay};
use egress::{Gateway, Summary};
use launcher::{Ending, Outcome, Remains, Sandbox};

/// How long the last bytes of a command may take to leave, for callers that wait for them.
pub const GRACE: Duration = Duration::from_secs(5);

/// What serves a sandbox from outside while it runs.
#[derive(Default)]
pub struct Services<'a> {
    pub egress: Egress,
    /// The workspace that the Plan shows, whose overlays need a handler.
    pub view: Option<&'a View>,
    pub trace: Option<Trace>,
    /// Receives the Plan's shared directory. It must be set if and only if the Plan has one.
    pub on_shared: Option<&'a dyn Fn(OwnedFd)>,
    /// How long the network stays up after a command that exited, within the Plan's deadline.
    pub grace: Duration,
}

/// What the tracer records.
#[derive(Clone, Copy, PartialEq)]
pub enum Trace {
    Denials,
    DenialsAndUse,
}

/// All that is known of a sandbox whose processes are dead.
pub struct Finished {
    pub outcome: Result<Outcome, launcher::Error>,
    /// When the files had been dealt with. The network's grace comes after it.
    pub ended: Instant,
    /// What the git guards undid. They run after a failed launch too.
    pub blocked: Vec<Blocked>,
    pub leftovers: Option<Leftovers>,
    /// Says that the command replaced a link in its home in place of the file that it meant.
    pub broken_link: Option<String>,
    pub observations: Option<Observations>,
    pub network: Option<Summary>,
    /// Dropping this waits for init to be reaped, so a caller in a hurry answers first.
    pub remains: Option<Remains>,
}

/// Runs the Plan's command, and returns once its every process is dead.
pub fn run(caller: &Caller, sandbox: Sandbox, sealed: &Sealed, services: Services) -> Finished {
    let mut session = Session {
        sealed,
        services,
        started: Instant::now(),
        overlays: overlay::Server::default(),
        tracer: None,
    };
    let ended = session.launch(sandbox);
    session.finish(caller, ended)
}

/// Whether the command ended by itself, and not by a signal or a limit.
pub fn has_exited(outcome: &Outcome) -> bool {
    matches!(outcome.ending, Ending::Finished(status) if status.code().is_some())
}

/// The state that lasts from a sandbox's start to its finish, whatever runs in between.
struct Session<'a> {
    sealed: &'a Sealed,
    services: Services<'a>,
    started: Instant,
    overlays: overlay::Server,
    tracer: Option<Tracer>,
}

impl Session<'_> {
    /// Each service starts when the launcher hands over what it needs.
    fn launch(&mut self, sandbox: Sandbox) -> Result<(Outcome, Remains), launcher::Error> {
        let Services { egress, view, trace, on_shared, .. } = &mut self.services;
        let mut attach = |init| {
            let records_use = *trace == Some(Trace::DenialsAndUse);
            self.tracer = Some(Tracer::attach(init, self.sealed.syscalls.clone(), records_use)?);
            Ok(())
        };
        // Init passes the overlays first, then the listening sockets, then the shared directory.
        let mut serve = |mut passed: Vec<OwnedFd>| {
            self.overlays = overlay::serve(view.map_or(&[], View::layers), &mut passed)?;
            if let Some(on_shared) = on_shared
                && let Some(directory) = passed.pop()
            {
                on_shared(directory);
            }
            egress.start(passed)
        };
        sandbox.run_and_leave(&self.sealed.plan, trace.is_some().then_some(&mut attach), &mut serve)
    }

    fn finish(
        self,
        caller: &Caller,
        ended: Result<(Outcome, Remains), launcher::Error>,
    ) -> Finished {
        let Self { sealed, services, started, overlays, tracer } = self;
        let (outcome, mut remains) = match ended {
            Ok((outcome, remains)) => (Ok(outcome), Some(remains)),
            Err(error) => (Err(error), None),
        };

        // The handler changes files for the command, so it stops before any file is looked at.
        overlays.finish();
        // The guards come before all that can take long, since git on the host may run at any time.
        let blocked = sealed.guards.check();

        let (mut leftovers, mut broken_link) = (None, None);
        if let Some(remains) = &mut remains {
            let inspected = std::mem::take(&mut remains.inspected);
            leftovers = Leftovers::collect(caller, &sealed.plan, &inspected);
            broken_link = leftovers::broken_link(caller, sealed, &inspected);
        }
        // A workspace can be read only once its mounts are gone, and a sandbox without namespaces
        // has a scratch directory on the host to remove.
        if services.view.is_some() || sealed.plan.landlock_only.is_some() {
            remains = None;
        }

        let ended = Instant::now();
        let observations = tracer.map(Tracer::finish);

        let timeout = sealed.plan.limits.timeout.unwrap_or(Duration::MAX);
        let grace = match &outcome {
            Ok(outcome) if has_exited(outcome) => timeout.saturating_sub(started.elapsed()),
            _ => Duration::ZERO,
        };
        let network = services.egress.finish(grace.min(services.grace));
        Finished { outcome, ended, blocked, leftovers, broken_link, observations, network, remains }
    }
}

/// The proxy, the forwarded ports and the broker of one run, if it has any.
#[derive(Default)]
pub struct Egress {
    waiting: Option<(egress::Config, egress::Mode)>,
    gateway: Option<Gateway>,
}

impl Egress {
    pub fn new(config: Option<egress::Config>, mode: egress::Mode) -> Self {
        Self { waiting: config.map(|config| (config, mode)), gateway: None }
    }

    /// Serves a command that has no sandbox. `run` gets the function that takes the listeners.
    pub fn serve_during<T>(mut self, run: impl FnOnce(launcher::Server) -> T) -> T {
        let result = run(&mut |listeners| self.start(listeners));
        self.finish(Duration::ZERO);
        result
    }

    fn start(&mut self, listeners: Vec<OwnedFd>) -> io::Result<()> {
        if let Some((config, mode)) = self.waiting.take() {
            self.gateway = Some(Gateway::start(config, mode, listeners)?);
        }
        Ok(())
    }

    fn finish(self, grace: Duration) -> Option<Summary> {
        self.gateway.map(|gateway| gateway.finish(grace))
    }
}

//! Starts the CLI in the sandbox, in a container, or with neither. One is never taken for the other.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::login::Login;
use super::unconfined::{self, Unconfined};
use crate::container::{self, Container, Engine};
use crate::host::Caller;
use egress::{self, Listener};
use launcher::{self, Ending, Layer, Sandbox};

use crate::planner::{self, Draft, PRIVATE_HOME, Prepared, Request, Sealed};
use crate::policy::Policy;
use crate::runner::channel::Job;
use crate::runner::program::Cli;
use crate::runner::{Code, Error};
use crate::sandbox::{self, Egress, Services};
use crate::workspace::{Repo, View};
use crate::{doctor, host};

/// As the policy `model-call` has it.
pub const WORK: &str = "/.safe-cli/work";

pub enum Tier {
    Os(Box<Sandbox>),
    /// With the ends for its pid 1, and whether the call has been given up.
    Container(Box<Sandbox>, [OwnedFd; 4], Arc<AtomicBool>),
    Flags(Unconfined),
}

pub struct Launch {
    start: Start,
    egress: Option<egress::Config>,
}

enum Start {
    Plan(Box<Sealed>, Option<Engine>),
    Command(Box<unconfined::Start>),
}

impl Tier {
    pub fn prepare(name: &OsStr) -> Result<Self, Error> {
        Ok(match name.to_str() {
            Some("flags") => Self::Flags(Unconfined::prepare().map_err(super::failed)?),
            Some("container") => {
                let (sandbox, ends) = Sandbox::detached()?;
                Self::Container(sandbox.into(), ends, Arc::default())
            }
            _ => Self::Os(Sandbox::prepare()?.into()),
        })
    }

    pub fn confines(&self) -> bool {
        !matches!(self, Self::Flags(_))
    }

    /// Refuses a setting that this tier cannot enforce.
    pub fn check(&self, job: &Job) -> Result<(), Error> {
        if self.confines() { Ok(()) } else { unconfined::check(job) }
    }

    pub fn home(&self) -> PathBuf {
        if let Self::Flags(own) = self { own.directory("home") } else { PRIVATE_HOME.into() }
    }

    pub fn temporary(&self) -> PathBuf {
        if let Self::Flags(own) = self { own.directory("tmp") } else { "/tmp".into() }
    }

    pub fn broker_address(&self) -> Result<SocketAddr, Error> {
        if let Self::Flags(own) = self {
            own.broker_address().map_err(super::failed)
        } else {
            Ok(planner::OWN_BROKER.into())
        }
    }

    pub fn killer(&self) -> Box<dyn Fn() + Send> {
        match self {
            Self::Os(sandbox) => Box::new(sandbox.killer()),
            Self::Container(sandbox, _, given_up) => {
                let (kill, given_up) = (sandbox.killer(), Arc::clone(given_up));
                Box::new(move || {
                    given_up.store(true, SeqCst);
                    kill();
                })
            }
            Self::Flags(own) => Box::new(own.killer()),
        }
    }

    pub fn plan(
        &self,
        caller: &Caller,
        policy: &Policy,
        request: Request,
        cli: Option<&Cli>,
        engine: Option<&Path>,
    ) -> Result<Launch, Error> {
        let refused = |error| refusal(error, cli);
        if self.confines() {
            let engine = self.find_engine(caller, engine)?;
            let sealed = planner::prepare(caller, policy, request).map_err(refused)?;
            check_engine(caller, engine.as_ref(), &sealed)?;
            return Ok(Launch::confined(sealed, engine));
        }
        cli.map_or(Ok(()), |cli| cli.check_pin(caller))?;
        let Request { command, files, broker, .. } = request;
        let (env, egress) =
            planner::unconfined(caller, policy, &command, broker).map_err(refused)?;
        Ok(Launch {
            start: Start::Command(unconfined::Start { command, env, files }.into()),
            egress,
        })
    }

    /// As `plan`, for an agent. Once the draft shows a workspace, `Launch::confined` takes both.
    pub fn draft(
        &self,
        caller: &Caller,
        policy: &Policy,
        request: Request,
        repo: &Repo,
        cli: Option<&Cli>,
        engine: Option<&Path>,
    ) -> Result<(Draft, Option<Engine>), Error> {
        let engine = self.find_engine(caller, engine)?;
        let draft = repo.plan(caller, policy, request).map_err(|error| refusal(error, cli))?;
        check_engine(caller, engine.as_ref(), &draft)?;
        Ok((draft, engine))
    }

    fn find_engine(&self, caller: &Caller, named: Option<&Path>) -> Result<Option<Engine>, Error> {
        Ok(matches!(self, Self::Container(..)).then(|| Engine::find(caller, named)).transpose()?)
    }

    /// Returns once every process of the CLI's is dead.
    pub fn run(
        self,
        caller: &Caller,
        Launch { start, egress }: Launch,
        login: Option<&Login>,
        view: Option<&View>,
    ) -> Result<ExitStatus, Error> {
        let egress = Egress::new(egress, egress::Mode::Enforce);
        let (sandbox, sealed, _container) = match (self, start) {
            (Self::Os(sandbox), Start::Plan(sealed, None)) => (sandbox, sealed, None),
            (Self::Container(sandbox, ends, given_up), Start::Plan(sealed, Some(engine))) => {
                let container =
                    Container::start(&engine, &sealed.plan, ends, &|| given_up.load(SeqCst))?;
                (sandbox, sealed, Some(container))
            }
            (Self::Flags(own), Start::Command(start)) => {
                return egress.serve_during(|serve| own.run(*start, serve, login)).map_err(
                    |error| {
                        Code::StartFailed
                            .because(format!("starting the CLI failed: {}", host::describe(&error)))
                    },
                );
            }
            _ => unreachable!("a tier makes its own launch"),
        };
        let follow = login.map(|login| |home| login.follow(home));
        let on_shared = follow.as_ref().map(|follow| follow as &dyn Fn(OwnedFd));
        let services = Services { egress, view, on_shared, ..Services::default() };
        let finished = sandbox::run(caller, *sandbox, &sealed, services);
        // The user's policy can grant a repository other than the workspace for writing.
        let blocked: Vec<_> = finished.blocked.into_iter().map(|one| one.message).collect();
        if !blocked.is_empty() {
            return Err(Code::GitGuard.because(blocked.join("; ")));
        }
        status_of(finished.outcome?.ending)
    }
}

fn refusal(error: planner::Error, cli: Option<&Cli>) -> Error {
    match error {
        planner::Error::Mismatch { .. } | planner::Error::PartialPin { .. } => {
            cli.map_or_else(|| Code::InvalidConfig.because(error), Cli::changed)
        }
        planner::Error::Binary(error) => error.into(),
        planner::Error::Launcher(error) => error.into(),
        planner::Error::OldLandlock { .. } | planner::Error::NoCgroup { .. } => {
            Code::SandboxRequired.because(error)
        }
        planner::Error::WorkingDirectory(_) => {
            Code::InvalidConfig.because("the adapter's policy must extend \"model-call\"")
        }
        _ => Code::InvalidConfig.because(error),
    }
}

/// The engine runs on the host, and `PATH` can lead into the repository.
fn check_engine(
    caller: &Caller,
    engine: Option<&Engine>,
    prepared: &Prepared,
) -> Result<(), Error> {
    if let Some(found) = engine.and_then(|engine| caller.existing(engine.program()))
        && let Some(path) = found.places().find(|place| prepared.tree.writable(place))
    {
        return Err(Code::SandboxRequired.because(format!(
            "a command could have written the container engine {}; name another with --container-engine",
            path.display()
        )));
    }
    Ok(())
}

/// The call's own limits are the watcher's to keep. These are a policy's.
fn status_of(ending: Ending) -> Result<ExitStatus, Error> {
    match ending {
        Ending::Finished(status) => Ok(status),
        Ending::Timeout => {
            Err(Code::Timeout.because("the policy's \"timeout_s\" passed; raise it"))
        }
        Ending::OutOfMemory => {
            Err(Code::OutOfMemory
                .because("the policy's \"max_memory_bytes\" was reached; raise it"))
        }
        Ending::OutputLimit { cap, .. } => Err(Code::OutputLimit
            .because(format!("the CLI passed the policy's cap of {cap} bytes; raise it"))),
        Ending::OutputLost { cause, .. } => {
            Err(Code::CliFailed
                .because(format!("reading the CLI's output failed: {}", cause.desc())))
        }
    }
}

impl Launch {
    pub fn confined(mut sealed: Sealed, engine: Option<Engine>) -> Self {
        Self { egress: sealed.take_egress(), start: Start::Plan(sealed.into(), engine) }
    }

    pub fn report_denials_to(&mut self, listener: Option<Listener>) {
        if let Some(egress) = &mut self.egress {
            egress.on_denial = listener;
        }
    }

    pub fn env_names(&self) -> Vec<String> {
        let names: Vec<_> = match &self.start {
            Start::Plan(prepared, _) => prepared.plan.env.iter().map(|(name, _)| name).collect(),
            Start::Command(start) => start.env.keys().collect(),
        };
        names.iter().map(|name| name.to_string_lossy().into()).collect()
    }
}

impl From<container::Error> for Error {
    fn from(error: container::Error) -> Self {
        Code::SandboxRequired.because(error)
    }
}

impl From<launcher::Error> for Error {
    fn from(error: launcher::Error) -> Self {
        let code = match error.layer {
            Layer::Execute | Layer::Process | Layer::Streams | Layer::Egress | Layer::Limits => {
                Code::StartFailed
            }
            _ => Code::SandboxRequired,
        };
        code.because(doctor::advise(&error))
    }
}

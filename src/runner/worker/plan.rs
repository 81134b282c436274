//! From a job to all that is needed to start its CLI.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Instant;

use tokio::sync::mpsc::UnboundedSender;

use super::access::Access;
use super::login::Login;
use super::tier::{Launch, Tier, WORK};
use super::waiting::Placeholders;
use crate::host::{self, Caller};
use crate::planner::{PRIVATE_HOME, Request};
use crate::policy::{self, Composer, Origin, Place, Policy, Variable};
use crate::runner::adapters::recipe::{Mode, Values, under_home};
use crate::runner::channel::{Job, Secret};
use crate::runner::facts::Fact;
use crate::runner::program::Cli;
use crate::runner::{AuditEvent, Check, Code, Error};
use crate::settings::Settings;
use crate::workspace::{Repo, Source, Workspace};

pub struct Planned {
    pub launch: Launch,
    pub stdin: Vec<u8>,
    pub login: Option<Login>,
    pub workspace: Option<Workspace>,
    pub placeholders: Option<Placeholders>,
    /// As it was asked for.
    pub model: Option<String>,
}

pub fn make(
    caller: &Caller,
    job: &Job,
    settings: &Settings,
    tier: &Tier,
    deadline: Instant,
    facts: UnboundedSender<Fact>,
    audit: &mut AuditEvent,
) -> Result<Planned, Error> {
    let (adapter, config) = (&job.adapter, job.source.config.as_deref());
    let own_login = matches!(job.secret, Secret::Login { .. });
    let mode = match job.agent {
        Some(_) => Mode::Agent,
        None if own_login => Mode::Login,
        None => Mode::Key,
    };
    let choice = adapter.description.choose(job.model.as_deref(), mode);
    let choice = choice.map_err(|problem| Code::InvalidInput.because(problem))?;
    tier.check(job)?;

    let cli = Cli::choose(caller, adapter, &job.binary, settings, config)?;
    let (mut policy, repo) = compose(caller, job)?;
    if job.idle.is_some() && policy.limits.timeout_s.is_some() {
        return Err(Code::InvalidConfig.because("a policy's \"timeout_s\" would count the wait for a call; use the runner's timeout, or no warm CLI"));
    }
    let access = Access::arrange(caller, job, &choice, tier, &mut policy, deadline, facts)?;

    let home = tier.home();
    let values = Values {
        model: choice.model,
        provider: choice.provider,
        base_url: access.base_url.as_deref(),
        home: &home.to_string_lossy(),
        key: access.placeholder.as_deref(),
        prompt: &access.prompt,
        system_prompt: &access.system_prompt,
    };
    let mut call =
        choice.recipe.fill(&values).map_err(|problem| Code::InvalidConfig.because(problem))?;
    call.files.extend(access.login.as_ref().map(Login::file_inside));

    if let Some((agent, tools)) = job.agent.as_ref().zip(adapter.description.agent.as_ref()) {
        let beside = |name: &String| optional(&cli.program.target().path.with_file_name(name));
        policy.read.extend(
            tools
                .helpers
                .iter()
                .map(|name| Origin::Flag("the adapter's helpers").rule(beside(name))),
        );
        for name in tools.instructions.iter().filter(|_| agent.user_instructions) {
            call.files.extend(instructions(caller, name)?);
        }
    }

    // An agent's commands need the user's PATH, and the CLI its pinned interpreter.
    let usual = if repo.is_some() {
        Some(caller.search_path())
    } else {
        cli.interpreter_dir.is_none().then(|| "/usr/bin:/bin".into())
    };
    let directories: Vec<_> = cli.interpreter_dir.iter().map(OsString::from).chain(usual).collect();
    let search_path = &*PathBuf::from(directories.join(":".as_ref()));
    let fixed = [("HOME", &*home), ("PATH", search_path), ("TMPDIR", &tier.temporary())];

    let fixed = fixed.map(|(name, path)| Variable::Set(name.into(), path.into()));
    let passed = job.env_passthrough.iter().map(|name| Variable::Pass(name.into()));
    let set = call.env.into_iter().map(|(name, value)| Variable::Set(name.into(), value.into()));
    for variable in passed.chain(fixed).chain(set) {
        policy.add_variable(Origin::Flag("the CLI's environment").rule(variable))?;
    }
    policy.digests.extend(cli.pinned.map(|digest| Origin::Flag("the pin").rule(digest)));

    let program = cli.program.path.clone().into_os_string();
    let command: Vec<_> =
        [program].into_iter().chain(call.args.into_iter().map(OsString::from)).collect();
    let argv = command.iter().map(|arg| arg.to_string_lossy().into()).collect();
    let files =
        call.files.into_iter().map(|(name, contents)| (home.join(name), contents)).collect();
    let request = Request {
        command,
        files,
        broker: access.broker,
        shares_home: own_login,
        ..Request::default()
    };
    let engine = job.container_engine.as_deref();
    let (mut launch, workspace) = match repo {
        Some(repo) => {
            let (draft, engine) =
                tier.draft(caller, &policy, request, &repo, Some(&cli), engine)?;
            let (sealed, workspace) = repo.copy(caller, draft, matches!(tier, Tier::Os(_)))?;
            (Launch::confined(sealed, engine), Some(workspace))
        }
        None => {
            let request = Request { cwd: Some(WORK.into()), ..request };
            (tier.plan(caller, &policy, request, Some(&cli), engine)?, None)
        }
    };
    launch.report_denials_to(access.on_denial);

    (audit.argv, audit.env_names) = (argv, launch.env_names());
    audit.check = Some(if own_login { Check::Output } else { Check::Wire });
    let model = choice.model.map(String::from);
    Ok(Planned {
        launch,
        stdin: call.stdin,
        login: access.login,
        workspace,
        placeholders: access.placeholders,
        model,
    })
}

fn optional(path: &Path) -> Place {
    Place { path: path.into(), optional: true, relative: false }
}

fn instructions(caller: &Caller, name: &str) -> Result<Option<(PathBuf, Vec<u8>)>, Error> {
    let name = under_home(name).map_err(|problem| Code::InvalidConfig.because(problem))?;
    match host::read_settings(&caller.home.join(&name)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Code::InvalidInput.because(format!(
            "cannot read ~/{}: {}",
            name.display(),
            host::describe(&error)
        ))),
        Ok(text) => Ok(Some((name, text))),
    }
}

pub fn compose(caller: &Caller, job: &Job) -> Result<(Policy, Option<Repo>), Error> {
    let mut composer = Composer::new(caller);
    composer
        .add(&job.adapter.policy(job.agent.is_some()), &Origin::Flag("the adapter's policy"))?;
    job.policies.iter().try_for_each(|name| composer.add(name, &Origin::Flag("--policy")))?;
    let mut policy = composer.finish();
    if let Some(rule) = policy.network.broker.values().next() {
        return Err(rule.origin.error("that broker would pass any request, tools and all; a call brings its own, so remove it").into());
    }
    if let Some(rule) = &policy.home {
        return Err(rule
            .origin
            .error("a call has an empty home of its own; remove this one")
            .into());
    }
    for (name, address) in &job.resolve {
        policy.network.pin_address(name, Origin::Flag("--resolve").rule(address.to_string()))?;
    }
    let place = |path: &PathBuf| Place { path: path.clone(), optional: false, relative: false };
    policy
        .network
        .certificates
        .extend(job.ca_certs.iter().map(|path| Origin::Flag("--ca-cert").rule(place(path))));
    let Some(agent) = &job.agent else { return Ok((policy, None)) };

    for host in &agent.allow_hosts {
        policy.network.allow_host(Origin::Flag("--allow-host").rule(host.clone()))?;
    }
    for path in &agent.read {
        let place = Place { relative: path.is_relative(), ..place(path) };
        policy.read.push(Origin::Flag("--read").rule(place));
    }
    // An adapter's own policy need not extend `agent`.
    policy.git.hide_secrets = true;
    for text in &agent.deny {
        policy.add_deny(caller, Origin::Flag("--deny").rule(text.clone()))?;
    }
    // The CLI's settings go there, even if a policy grants the host's home.
    policy.private.push(Origin::Flag("the agent's home").rule(place(&PRIVATE_HOME.into())));
    // The CLIs run commands with the user's shell, which need not be installed with the system.
    policy.programs.extend(host::variable("SHELL").map(|shell| Origin::Flag("SHELL").rule(shell)));
    policy.files.extend(job.source.config.clone());
    // The worker's streams are not the caller's.
    if agent.patch.as_ref().is_some_and(|path| {
        path.starts_with("/dev") && !path.starts_with("/dev/shm") || path.starts_with("/proc")
    }) {
        return Err(Code::InvalidInput.because("--patch takes a file, and no stream; name one"));
    }
    let source = agent.workspace.as_deref().map_or(Source::Directory(&agent.repo), Source::Kept);
    let repo = Repo::grant(caller, source, agent.patch.as_deref(), &mut policy);
    Ok((policy, Some(repo.map_err(|error| Code::InvalidInput.because(error))?)))
}

impl From<policy::Error> for Error {
    fn from(error: policy::Error) -> Self {
        Code::InvalidConfig.because(error)
    }
}

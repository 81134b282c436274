//! From a job to all that is needed to start its CLI.

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

use tokio::sync::mpsc::UnboundedSender;

use super::access::Access;
use super::login::Login;
use super::tier::{Launch, Tier};
use crate::host::Caller;
use crate::policy::{self, Composer, Origin, Place, Policy, Variable};
use crate::resolve::Request;
use crate::runner::adapters::recipe::Values;
use crate::runner::channel::{Job, Secret};
use crate::runner::facts::Fact;
use crate::runner::program::Cli;
use crate::runner::{AuditEvent, Check, Code, Error};
use crate::settings::Settings;

pub struct Planned {
    pub launch: Launch,
    pub stdin: Vec<u8>,
    pub login: Option<Login>,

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
    let choice = adapter.description.choose(job.model.as_deref(), own_login);
    let choice = choice.map_err(|problem| Code::InvalidInput.because(problem))?;
    tier.check(job)?;

    let cli = Cli::choose(caller, adapter, &job.binary, settings, config)?;
    let mut policy = compose(caller, job)?;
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

    let search_path = cli.interpreter_dir.as_deref().unwrap_or(Path::new("/usr/bin:/bin"));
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
    let request = Request { command, files, broker: access.broker, ..Request::default() };
    let mut launch = tier.plan(caller, &policy, request, &cli, job.container_engine.as_deref())?;
    launch.listen_for(access.on_denial, own_login);

    (audit.argv, audit.env_names) = (argv, launch.env_names());
    audit.check = Some(if own_login { Check::Output } else { Check::Wire });
    let model = choice.model.map(String::from);
    Ok(Planned { launch, stdin: call.stdin, login: access.login, model })
}

fn compose(caller: &Caller, job: &Job) -> Result<Policy, Error> {
    let mut composer = Composer::new(caller);
    composer.add(&job.adapter.policy(), &Origin::Flag("the adapter's policy"))?;
    job.policies.iter().try_for_each(|name| composer.add(name, &Origin::Flag("--policy")))?;
    let mut policy = composer.finish();
    if let Some(rule) = policy.network.broker.values().next() {
        return Err(rule.origin.error("that broker would pass any request, tools and all; a call brings its own, so remove it").into());
    }
    for (name, address) in &job.resolve {
        policy.network.pin_address(name, Origin::Flag("--resolve").rule(address.to_string()))?;
    }
    let place =
        |path: &std::path::PathBuf| Place { path: path.clone(), optional: false, relative: false };
    policy
        .network
        .certificates
        .extend(job.ca_certs.iter().map(|path| Origin::Flag("--ca-cert").rule(place(path))));
    Ok(policy)
}

impl From<policy::Error> for Error {
    fn from(error: policy::Error) -> Self {
        Code::InvalidConfig.because(error)
    }
}

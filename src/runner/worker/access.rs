//! The CLI's way to the model: the broker and stand-ins with a key, or the proxy with a login.

use std::num::NonZeroU16;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc::UnboundedSender;

use super::login::Login;
use super::tier::Tier;
use super::waiting::Placeholders;
use crate::host::{self, Caller};
use crate::planner;
use crate::policy::{Origin, Policy};
use crate::runner::adapters::recipe::Choice;
use crate::runner::channel::{Job, Secret};
use crate::runner::facts::Fact;
use crate::runner::wire::{self, Inspector, Rules};
use crate::runner::{Code, Error};
use egress::route::BaseUrl;
use egress::{Broker, Key, Listener, Reason};

const BASE_URL: Origin = Origin::Flag("--base-url");

/// The texts are what the CLI is given.
pub struct Access {
    pub prompt: Arc<str>,
    pub system_prompt: Arc<str>,
    pub base_url: Option<String>,
    pub placeholder: Option<String>,
    pub broker: Option<Broker>,
    /// For a call that is yet to come.
    pub placeholders: Option<Placeholders>,
    pub login: Option<Login>,
    pub on_denial: Option<Listener>,
}

impl Access {
    pub fn arrange(
        caller: &Caller,
        job: &Job,
        choice: &Choice,
        tier: &Tier,
        policy: &mut Policy,
        deadline: Instant,
        facts: UnboundedSender<Fact>,
    ) -> Result<Self, Error> {
        let chosen = job.base_url.as_deref().map(str::parse::<BaseUrl>).transpose();
        let chosen = chosen.map_err(|problem| BASE_URL.error(problem))?;
        match &job.secret {
            Secret::Key { env, value } => {
                let mut broker =
                    broker(policy, choice, chosen.as_ref(), env.as_deref(), value.as_deref())?;
                let placeholder = format!("safe-cli-placeholder-{}", random()?);
                let tokens = [random()?, random()?].map(|random| format!("text{random}"));
                let token =
                    |text: &str, token: &str| if text.is_empty() { "" } else { token }.into();
                let (prompt, system_prompt) =
                    (token(&job.prompt, &tokens[0]), token(&job.system_prompt, &tokens[1]));
                let placeholders = Placeholders { tokens, texts: Arc::default() };
                let rules = Rules {
                    placeholder: placeholder.clone(),
                    model: job.wanted_model(),
                    extra: job.adapter.description.allow_in_requests.clone(),
                };
                broker.inspector = Some(match job.agent.clone() {
                    Some(agent) => {
                        let texts = placeholders.stand_ins(job.texts());
                        Arc::new(wire::agent::Inspector::new(rules, texts, agent, facts))
                    }
                    None => Arc::new(Inspector::new(rules, Arc::clone(&placeholders.texts), facts)),
                });
                if job.idle.is_none() {
                    placeholders.fill(job.texts());
                }
                let base_url = Some(format!("http://{}", tier.broker_address()?));
                let (placeholder, broker) = (Some(placeholder), Some(broker));
                Ok(Self {
                    prompt,
                    system_prompt,
                    base_url,
                    placeholder,
                    broker,
                    placeholders: job.idle.and(Some(placeholders)),
                    login: None,
                    on_denial: None,
                })
            }
            Secret::Login { file, .. } => {
                let login = open_login(caller, job, choice, file.as_deref(), deadline)?;
                if let Some(origin) = &chosen {
                    policy
                        .network
                        .check_private(origin)
                        .map_err(|problem| BASE_URL.error(problem))?;
                }
                if tier.confines() {
                    allow_hosts(policy, choice, chosen.as_ref())?;
                }
                // The CLI would retry for minutes.
                let on_denial: Listener = Box::new(move |denial| {
                    if matches!(denial.reason, Reason::Unreachable(_) | Reason::PrivateAddress(..))
                    {
                        let _ = facts.send(Fact::Failed(wire::unreachable(denial)));
                    }
                });
                Ok(Self {
                    prompt: Arc::clone(&job.prompt),
                    system_prompt: Arc::clone(&job.system_prompt),
                    base_url: chosen.map(|origin| origin.to_string()),
                    placeholder: None,
                    broker: None,
                    placeholders: None,
                    login: Some(login),
                    on_denial: Some(on_denial),
                })
            }
        }
    }
}

fn broker(
    policy: &Policy,
    choice: &Choice,
    chosen: Option<&BaseUrl>,
    env: Option<&str>,
    value: Option<&str>,
) -> Result<Broker, Error> {
    let adapter = Origin::Flag("the adapter");
    let name = choice
        .recipe
        .route
        .clone()
        .ok_or_else(|| adapter.error("it has no \"route\" for a key; add one"))?;
    let route = policy.network.route(&name, &adapter)?;
    let origin = planner::origin_of(&policy.network, &route, chosen)
        .map_err(|problem| Code::InvalidConfig.because(problem))?;
    let variable = env.unwrap_or(&route.key_env);
    // A key that was put in the place of its variable's name must not be repeated.
    let is_name = variable
        .bytes()
        .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    let source = match value {
        Some(_) => "the ApiKey",
        None if is_name => variable,
        None => "the ApiKey's variable",
    };
    let text = value
        .map(String::from)
        .or_else(|| host::variable(variable))
        .filter(|text| !text.trim().is_empty());
    let text = text.ok_or_else(|| {
        Code::CredentialMissing
            .because(format!("there is no key; set {source}, or use --own-login"))
    })?;
    let key = Key::new(&text).ok_or_else(|| {
        Code::CredentialInvalid.because(format!("{source} is no key: {}", Key::RULE))
    })?;
    Ok(Broker { name, route, origin, key, inspector: None })
}

fn random() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Code::StartFailed.because(format!("no random bytes: {error}")))?;
    Ok(hex::encode(bytes))
}

fn open_login(
    caller: &Caller,
    job: &Job,
    choice: &Choice,
    file: Option<&Path>,
    deadline: Instant,
) -> Result<Login, Error> {
    let name = job.adapter.name();
    let about = job.adapter.description.login.as_ref();
    let about = about.ok_or_else(|| {
        Code::CredentialMissing.because(format!("the adapter {name} has no login; use an API key"))
    })?;
    for rule in &about.expands {
        let (text, which) = if rule.system {
            (&job.system_prompt, "system prompt")
        } else {
            (&job.prompt, "prompt")
        };
        if rule
            .regex()
            .map_err(|problem| Code::InvalidConfig.because(problem))?
            .is_match(text.as_bytes())
        {
            let effect = &rule.effect;
            return Err(Code::PromptExpands
                .because(format!("{name} would {effect}; reword the {which}, or use an API key")));
        }
    }
    Login::open(caller, job, about, choice.provider, file, deadline)
}

fn allow_hosts(
    policy: &mut Policy,
    choice: &Choice,
    chosen: Option<&BaseUrl>,
) -> Result<(), Error> {
    let model_hosts = choice.recipe.model_hosts.iter().filter(|_| chosen.is_none());
    for host in choice.recipe.hosts.iter().chain(model_hosts) {
        policy.network.allow_host(Origin::Flag("the adapter's hosts").rule(host.clone()))?;
    }
    match chosen.map(|origin| &origin.target) {
        Some(target) if target.host.is_loopback() => policy
            .network
            .forward
            .extend(NonZeroU16::new(target.port).map(|port| BASE_URL.rule(port))),
        Some(target) => policy.network.allow_host(BASE_URL.rule(target.to_string()))?,
        None => {}
    }
    Ok(())
}

//! One call, on the caller's side: the gate, a turn, the worker, and the audit event.

use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::channel::{self, Answer, Job, Report, Secret};
use super::program::Whereabouts;
use super::sandbox::{self, Sandbox};
use super::{
    AuditEvent, Call, Check, CliDelta, CliResult, Code, Count, Credential, Error, Event, Lockdown,
    Runner, RunnerConfig, Warning,
};
use crate::settings::Source;

/// How long a worker has to kill its sandbox and save a login, before it is killed itself.
const GRACE: Duration = Duration::from_secs(4);

/// The same for an agent's, which then makes the patch.
const SAVING: Duration = Duration::from_secs(600);

pub(super) struct Driver {
    runner: Runner,
    events: mpsc::UnboundedSender<Result<Event, Error>>,
    started: Instant,
    audit: AuditEvent,
    audited: bool,
}

impl Driver {
    pub fn new(
        runner: Runner,
        adapter: &str,
        events: mpsc::UnboundedSender<Result<Event, Error>>,
    ) -> Self {
        let audit = AuditEvent {
            started_at: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            adapter: adapter.into(),
            sandbox: runner.config.sandbox,
            ..AuditEvent::default()
        };
        Self { runner, events, started: Instant::now(), audit, audited: false }
    }

    pub async fn drive(mut self, call: Call, deltas: bool, mut cancelled: oneshot::Receiver<()>) {
        let Runner { config, slots } = self.runner.clone();
        let outcome = async {
            let admitted = async {
                Ok::<_, Error>((admit(&config, call, deltas).await?, slots.acquire().await))
            };
            let (mut job, _turn) = tokio::select! {
                biased;
                _ = &mut cancelled => return Err(Error::cancelled()),
                admitted = admitted => admitted?,
            };
            let began = Instant::now();
            let mut outcome = self.work(&job, &mut cancelled).await;
            // A token can be withdrawn before its date, and the CLI had no way to refresh it.
            if let (Err(Error { code: Code::AuthFailed, .. }), Secret::Login { refresh, .. }) =
                (&outcome, &mut job.secret)
            {
                (*refresh, job.spent) = (true, began.elapsed());
                outcome = self.work(&job, &mut cancelled).await;
            }
            Ok((outcome?, job))
        };
        let outcome = outcome.await;
        self.record(outcome.as_ref().err());
        let is_open = !cancelled.is_terminated();
        let result = match outcome {
            Ok((answer, job)) => tokio::select! {
                biased;
                result = self.result(answer, &job) => Ok(Event::Result(result.into())),
                // A token counter can be slow.
                _ = &mut cancelled, if is_open && job.agent.is_none() => Err(Error::cancelled()),
            },
            Err(error) => Err(error),
        };
        let _ = self.events.send(result);
    }

    async fn work(
        &mut self,
        job: &Job,
        cancelled: &mut oneshot::Receiver<()>,
    ) -> Result<Answer, Error> {
        let mut line = serde_json::to_vec(job)
            .map_err(|_| Code::InvalidConfig.because("a path is not UTF-8; rename it"))?;
        line.push(b'\n');
        let (mut worker, socket) =
            start(&self.runner.config).map_err(|error| sandbox::cannot_start(&error))?;
        let (reports, mut orders) = socket.into_split();
        let give_up = async {
            let order = async {
                let _ = orders.write_all(&line).await;
                if !cancelled.is_terminated() {
                    let _ = cancelled.await;
                }
            };
            let why = tokio::select! {
                () = order => Error::cancelled(),
                // The worker keeps the deadline, unless it is stuck in planning.
                () = sleep(job.time_left() + GRACE / 4) => Error::timeout(job.timeout),
            };
            drop(orders);
            sleep(if job.agent.is_some() { SAVING } else { GRACE }).await;
            why
        };
        let mut copy = None;
        let listen = async {
            let mut reports = BufReader::new(reports).lines();
            while let Ok(Some(line)) = reports.next_line().await {
                match serde_json::from_str(&line).ok()? {
                    Report::Starting(audit) => self.learn(*audit),
                    Report::Copied(tree) => copy = Some(tree),
                    Report::Step(step) => _ = self.events.send(Ok(Event::Step(step))),
                    Report::Delta(text) => {
                        _ = self.events.send(Ok(Event::Delta(CliDelta { text })))
                    }
                    Report::Ended(audit, outcome) => {
                        self.learn(*audit);
                        return Some(outcome);
                    }
                }
            }
            None
        };
        let ended = tokio::select! {
            biased;
            ended = listen => ended.ok_or(None),
            why = give_up => Err(Some(why)),
        };
        match ended {
            Ok(outcome) => {
                // Left to tokio's orphans, it would install a SIGCHLD handler in the caller.
                tokio::spawn(async move { worker.wait().await });
                outcome
            }
            Err(why) => {
                let _ = worker.start_kill();
                let status = timeout(GRACE, worker.wait()).await.ok().and_then(Result::ok);
                let status = status.map_or("stuck".into(), |status| status.to_string());
                let error = why.unwrap_or_else(|| {
                    Code::Crashed.because(format!(
                        "the safe-cli process ended early ({status}); check that it is version {}",
                        channel::VERSION
                    ))
                });
                Err(copy
                    .iter()
                    .map(|tree| format!("any work is in {}", tree.display()))
                    .fold(error, Error::and))
            }
        }
    }

    fn learn(&mut self, news: AuditEvent) {
        let AuditEvent { started_at, adapter, sandbox, .. } = std::mem::take(&mut self.audit);
        self.audit = AuditEvent { started_at, adapter, sandbox, ..news };
    }

    pub fn record(&mut self, error: Option<&Error>) {
        self.audited = true;
        self.audit.duration_s = self.started.elapsed().as_secs_f64();
        self.audit.error = error.map(|error| error.code);
        self.audit.pattern_ids = error.map(|error| error.pattern_ids.clone()).unwrap_or_default();
        if let Some(audit) = &self.runner.config.audit {
            audit.0(&self.audit);
        }
    }

    async fn count(&self, reported: Option<u64>, texts: &[&str], model: &str) -> Count {
        let config = &self.runner.config;
        let mut sum = Count { tokens: reported.unwrap_or(0), exact: true };
        for &text in texts.iter().filter(|text| reported.is_none() && !text.is_empty()) {
            let counted =
                async { config.token_counter.as_ref()?.0(text.into(), model.into()).await };
            let counted = timeout(config.timeout, counted).await.ok().flatten();
            let Count { tokens, exact } =
                counted.unwrap_or(Count { tokens: text.len().div_ceil(4) as u64, exact: false });
            sum = Count { tokens: sum.tokens.saturating_add(tokens), exact: sum.exact && exact };
        }
        sum
    }

    async fn result(&self, mut answer: Answer, job: &Job) -> CliResult {
        let model = answer.model.take().unwrap_or_default();
        let input =
            self.count(answer.input_tokens, &[&job.system_prompt, &job.prompt], &model).await;
        let output = self.count(answer.output_tokens, &[&answer.text], &model).await;
        let (input_tokens, output_tokens) = (input.tokens, output.tokens);
        let estimate = answer.price.map(|price| price.of(input_tokens, output_tokens));
        if answer.truncated {
            let message = "the answer stops short, at the model's token limit";
            answer.warnings.push(Warning::new("token_limit", "model", "warning", message));
        }
        CliResult {
            content: answer.text,
            truncated: answer.truncated,
            model,
            adapter: self.audit.adapter.clone(),
            input_tokens,
            output_tokens,
            usage_estimated: !(input.exact && output.exact),
            cost_usd: self.audit.cost_usd.or(estimate),
            cost_estimated: self.audit.cost_usd.is_none() && estimate.is_some(),
            duration: Duration::from_secs_f64(self.audit.duration_s),
            sandbox: self.audit.sandbox,
            check: self.audit.check.unwrap_or(Check::Output),
            warnings: answer.warnings,
            audit: self.audit.clone(),
            work: answer.work.map(|work| *work),
        }
    }
}

impl Drop for Driver {
    /// The runtime is shutting down, or a gate has panicked.
    fn drop(&mut self) {
        if !self.audited {
            self.record(Some(&Error::cancelled()));
        }
    }
}

/// All that can be refused without starting anything.
async fn admit(config: &RunnerConfig, call: Call, deltas: bool) -> Result<Job, Error> {
    let (adapter, model, agent) = (call.adapter.clone(), call.model.clone(), call.agent.clone());
    let texts = tokio::task::spawn_blocking(|| call.into_texts())
        .await
        .map_err(|_| Error::cancelled())??;
    if agent.is_some() && config.sandbox == Sandbox::Flags {
        return Err(Code::SandboxRequired
            .because("only a sandbox can hold an agent's tools; use the OS tier"));
    } else if (config.sandbox, adapter.lockdown()) == (Sandbox::Flags, Lockdown::Partial) {
        return Err(Code::SandboxRequired.because(format!(
            "{}'s own switches do not lock it down; use the OS tier",
            adapter.name()
        )));
    }
    let secret = match config.credential.clone() {
        Some(Credential::ApiKey(key)) => Secret::Key { env: key.env, value: key.value },
        Some(Credential::OwnLogin(_)) if agent.is_some() => {
            return Err(Code::CredentialInvalid.because("an agent's commands could read a login, and no broker would keep its limits; use an API key"));
        }
        Some(Credential::OwnLogin(login)) => Secret::Login { file: login.file, refresh: false },
        None => {
            return Err(
                Code::CredentialMissing.because("no credential is set; give an ApiKey or OwnLogin")
            );
        }
    };
    let prompt = Arc::from(texts.prompt);
    if let Some(gate) = &config.prompt_gate {
        let found = timeout(config.timeout, gate.0(Arc::clone(&prompt))).await;
        let pattern_ids = found.map_err(|_| Error::timeout(config.timeout))?;
        if !pattern_ids.is_empty() {
            let message = format!(
                "the prompt gate refused the prompt ({}); reword it, or turn the gate off with --no-gate",
                pattern_ids.join(", ")
            );
            return Err(Error { pattern_ids, ..Code::PromptRefused.because(message) });
        }
    }
    let in_directory =
        config.binary_dir.as_ref().map(|directory| directory.join(adapter.command()));
    let path = config.binary_path.clone().or(in_directory);
    Ok(Job {
        adapter,
        model,
        agent,
        prompt,
        system_prompt: texts.system.into(),
        deltas,
        binary: Whereabouts { path, lax: config.allow_path_lookup },
        secret,
        container_engine: config.container_engine.clone(),
        timeout: config.timeout,
        spent: Duration::ZERO,
        max_bytes: config.max_stdout_bytes,
        env_passthrough: config.env_passthrough.clone(),
        base_url: config.base_url.clone(),
        policies: config.policies.clone(),
        resolve: config.resolve.clone(),
        ca_certs: config.ca_certs.clone(),
        source: Source {
            config: config.config_file.clone(),
            allow_outside_cache_root: config.allow_outside_cache_root,
        },
    })
}

/// In a group of its own, so that a terminal's Ctrl-C is the caller's to handle.
fn start(config: &RunnerConfig) -> std::io::Result<(Child, UnixStream)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let tier = config.sandbox.name();
    let worker = sandbox::worker(config.launcher.as_deref())
        .args([channel::WORKER, channel::VERSION, tier])
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    ours.set_nonblocking(true)?;
    Ok((worker, UnixStream::from_std(ours)?))
}

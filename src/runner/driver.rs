//! One call, on the caller's side: the gate, a turn, the worker, and the audit event.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::admission::admit;
use super::channel::{self, Answer, Job, Report, Secret};
use super::pool::Kind;
use super::process::{Canceller, Process};
use super::{
    AuditEvent, Call, Check, CliDelta, CliResult, Code, Count, Error, Event, Runner, Warning,
    sandbox,
};

/// How long a worker has to kill its sandbox and save a login, before it is killed itself.
pub(super) const GRACE: Duration = Duration::from_secs(4);

/// The same for an agent's, which then makes the patch.
const SAVING: Duration = Duration::from_secs(600);

/// A CLI that is starting competes for the cores, so a quick call ends before the next one starts.
const HEAD_START: Duration = Duration::from_millis(100);

pub(super) struct Driver {
    runner: Runner,
    events: mpsc::UnboundedSender<Result<Event, Error>>,
    started: Instant,
    audit: AuditEvent,
    audited: bool,
    pub canceller: Arc<Canceller>,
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
        Self {
            runner,
            events,
            started: Instant::now(),
            audit,
            audited: false,
            canceller: Arc::default(),
        }
    }

    pub async fn drive(mut self, call: Call, deltas: bool, mut cancelled: oneshot::Receiver<()>) {
        let Runner { config, slots, .. } = self.runner.clone();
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
            let mut outcome = self.warm_or_cold(&mut job, &mut cancelled).await;
            // A token can be withdrawn before its date, and the CLI had no way to refresh it.
            if let (Err(Error { code: Code::AuthFailed, .. }), Secret::Login { refresh, .. }) =
                (&outcome, &mut job.secret)
            {
                (*refresh, job.spent) = (true, began.elapsed());
                outcome = self.cold(&job, &mut cancelled).await;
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

    async fn warm_or_cold(
        &mut self,
        job: &mut Job,
        cancelled: &mut oneshot::Receiver<()>,
    ) -> Result<Answer, Error> {
        let Runner { config, pool, .. } = self.runner.clone();
        let Some(kind) = Kind::of(job, &config) else { return self.cold(job, cancelled).await };
        let (waiting, began) = (pool.take(&kind), Instant::now());
        let (pool, (_running, ended)) = (Arc::downgrade(&{ pool }), oneshot::channel::<()>());
        tokio::spawn(async move {
            let _ = timeout(HEAD_START, ended).await;
            if let Some(pool) = pool.upgrade() {
                pool.refill(&kind, &config).await;
            }
        });
        if let Some(process) = waiting {
            let outcome = self.work(process, job.texts().line()?, job, cancelled).await;
            job.spent = began.elapsed();
            if self.audit.warm || cancelled.is_terminated() || job.time_left().is_zero() {
                return outcome;
            }
            // It was stale or dead, and has sent nothing.
            self.learn(AuditEvent::default());
        }
        self.cold(job, cancelled).await
    }

    async fn cold(
        &mut self,
        job: &Job,
        cancelled: &mut oneshot::Receiver<()>,
    ) -> Result<Answer, Error> {
        let line = job.line()?;
        self.work(Process::start(&self.runner.config)?, line, job, cancelled).await
    }

    async fn work(
        &mut self,
        Process { channel, reaper }: Process,
        line: Vec<u8>,
        job: &Job,
        cancelled: &mut oneshot::Receiver<()>,
    ) -> Result<Answer, Error> {
        let _watched = self.canceller.watch(&channel)?;
        let socket =
            UnixStream::from_std(channel).map_err(|error| sandbox::cannot_start(&error))?;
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
                    Report::Waiting => {}
                    Report::Delta(_) if !job.deltas => {}
                    Report::Starting(audit) => self.learn(*audit),
                    Report::Copied(id) => copy = Some(id),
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
            Ok(outcome) => outcome,
            Err(why) => {
                let status = timeout(GRACE, reaper.kill()).await.ok().flatten();
                let status = status.map_or("stuck".into(), |status| status.to_string());
                let error = why.unwrap_or_else(|| {
                    Code::Crashed.because(format!(
                        "the safe-cli process ended early ({status}); check that it is version {}",
                        channel::VERSION
                    ))
                });
                Err(copy
                    .iter()
                    .map(|id| format!("`safe-cli workspace diff {id}` shows any work"))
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

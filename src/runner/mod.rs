//! Calls an agent CLI as a plain completion: one prompt, one answer, no tools. With an [`Agent`],
//! its tools are on.
//!
//! ```no_run
//! use safe_cli_runner::runner::{ApiKey, Call, Runner, RunnerConfig, adapters::CODEX};
//!
//! # async fn example() -> Result<(), safe_cli_runner::runner::Error> {
//! let credential = Some(ApiKey::usual().into());
//! let runner = Runner::new(RunnerConfig { credential, ..RunnerConfig::default() })?;
//! let result = runner.run(Call::new("Name a prime.").adapter(&CODEX)).await?;
//! println!("{}", result.content);
//! # Ok(())
//! # }
//! ```
//!
//! Each call starts a `safe-cli` process, the *worker*, which holds the sandbox and the broker and
//! judges the answer. So none of this program's memory is near the CLI, and none of its threads
//! blocks. It needs a tokio runtime with IO and time.

pub mod adapters;
mod admission;
mod agent;
mod call;
mod channel;
mod config;
mod driver;
mod error;
mod facts;
mod fold;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
pub mod gate;
mod outcome;
mod pool;
mod prices;
mod process;
#[doc(hidden)]
pub mod program;
mod sandbox;
pub mod transcript;
mod wire;
pub(crate) mod worker;

pub use adapters::{Adapter, Lockdown};
pub use agent::{Agent, Changes, Patch, Step, Work};
pub use call::{Call, MAX_PROMPT_BYTES, Prompt};
pub use config::{
    ApiKey, Audit, Count, Credential, OwnLogin, PromptGate, RunnerConfig, TokenCounter,
};
pub use error::{Code, Error, ErrorKind};
pub use outcome::{AuditEvent, Check, CliDelta, CliResult, Event, Warning};
pub use sandbox::{Probe, Sandbox, probe};
pub use transcript::{Message, Role};

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::{Semaphore, mpsc, oneshot};

/// Makes calls with one config, and at most `max_concurrency` at once. Clones share that limit, and
/// the CLIs that wait, which die with the last clone.
#[derive(Debug, Clone)]
pub struct Runner {
    config: Arc<RunnerConfig>,
    slots: Arc<Semaphore>,
    pool: Arc<pool::Pool>,
}

impl Runner {
    pub fn new(config: RunnerConfig) -> Result<Self, Error> {
        config.check()?;
        let slots = Semaphore::new(config.max_concurrency.min(Semaphore::MAX_PERMITS));
        Ok(Self { config: config.into(), slots: slots.into(), pool: Arc::default() })
    }

    /// A runner with another config, whose calls count against this one's limit.
    pub fn with_config(&self, config: RunnerConfig) -> Result<Self, Error> {
        config.check().map(|()| Self { config: config.into(), ..self.clone() })
    }

    /// Starts `RunnerConfig::warm` CLIs for calls like this one, whose prompt is not used, and returns
    /// once they all wait. Without it, a runner starts them after its first call.
    pub async fn warm_up(&self, like: impl Into<Call>) -> Result<(), Error> {
        let job = admission::job(&self.config, like.into(), true).await?;
        let Some(kind) = pool::Kind::of(&job, &self.config) else { return Ok(()) };
        let filled = tokio::time::timeout(job.timeout, self.pool.fill(kind, &self.config));
        filled.await.unwrap_or_else(|_| Err(Error::timeout(job.timeout)))
    }

    /// Dropping the future kills the sandbox.
    pub async fn run(&self, call: impl Into<Call>) -> Result<CliResult, Error> {
        let mut stream = self.start(call.into(), false);
        loop {
            match stream.next().await.expect("a stream has a last item")? {
                Event::Delta(_) | Event::Step(_) => {}
                Event::Result(result) => return Ok(*result),
            }
        }
    }

    /// Starts the call at once, so it must be made inside the runtime.
    pub fn stream(&self, call: impl Into<Call>) -> CliStream {
        self.start(call.into(), true)
    }

    /// A digest of all that can change an answer from this adapter, but for the texts and the model.
    pub(crate) async fn fingerprint(&self, adapter: &Adapter) -> Result<[u8; 32], Error> {
        let call = Call::new("Any prompt.").adapter(adapter);
        worker::fingerprint(&admission::job(&self.config, call, false).await?)
    }

    /// Audits a call that could not even be put together.
    pub(crate) fn audit_refusal(&self, adapter: &str, error: &Error) {
        driver::Driver::new(self.clone(), adapter, mpsc::unbounded_channel().0).record(Some(error));
    }

    /// As `stream`, which may leave the deltas out.
    #[doc(hidden)]
    pub fn start(&self, call: Call, deltas: bool) -> CliStream {
        let ((sender, events), (cancel, cancelled)) =
            (mpsc::unbounded_channel(), oneshot::channel());
        let driver = driver::Driver::new(self.clone(), call.adapter.name(), sender);
        let canceller = Arc::clone(&driver.canceller);
        tokio::spawn(driver.drive(call, deltas, cancelled));
        CliStream { events: Some(events), cancel: Some(cancel), canceller }
    }
}

/// One call, with a runner of its own.
pub async fn run(call: impl Into<Call>, config: RunnerConfig) -> Result<CliResult, Error> {
    Runner::new(config)?.run(call).await
}

/// One streamed call, with a runner of its own.
pub fn stream(call: impl Into<Call>, config: RunnerConfig) -> Result<CliStream, Error> {
    Ok(Runner::new(config)?.stream(call))
}

/// Deltas, and then a result or an error. The deltas are provisional: an error voids them.
/// Dropping the stream kills the sandbox, and blocks until it is dead and the git guards have run.
#[derive(Debug)]
pub struct CliStream {
    /// `None` after the last item. `max_stdout_bytes` bounds what waits here.
    events: Option<mpsc::UnboundedReceiver<Result<Event, Error>>>,
    cancel: Option<oneshot::Sender<()>>,
    canceller: Arc<process::Canceller>,
}

impl Drop for CliStream {
    fn drop(&mut self) {
        self.cancel();
        self.canceller.cancel();
    }
}

impl CliStream {
    pub async fn next(&mut self) -> Option<Result<Event, Error>> {
        std::future::poll_fn(|context| futures_core::Stream::poll_next(Pin::new(self), context))
            .await
    }

    /// Kills the sandbox. The last item comes once it is dead and the audit event is out.
    pub fn cancel(&mut self) {
        self.cancel = None;
    }
}

impl futures_core::Stream for CliStream {
    type Item = Result<Event, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let Some(events) = &mut self.events else { return Poll::Ready(None) };
        let item = ready!(events.poll_recv(context)).unwrap_or_else(|| Err(Error::cancelled()));
        if !matches!(item, Ok(Event::Delta(_) | Event::Step(_))) {
            self.events = None;
        }
        Poll::Ready(Some(item))
    }
}

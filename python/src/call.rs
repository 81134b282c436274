//! Calls run on a thread of ours, which never takes Python's lock. Each has a queue of events and
//! a descriptor that says when to look at it, so callbacks run on the caller's own loop.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use nix::sys::eventfd::{EfdFlags, EventFd};
use pyo3::prelude::*;
use safe_cli_runner::runner::{
    self, Adapter, Audit, Count, Event, Prompt, PromptGate, RunnerConfig, TokenCounter,
};
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

use crate::config::{Config, Tools};
use crate::{exception, messages, to_json};

/// A forked process has none of its parent's threads, so it starts its own.
pub fn runtime() -> std::io::Result<Handle> {
    static STARTED: Mutex<Option<(u32, Handle)>> = Mutex::new(None);
    let (mut started, pid) = (STARTED.lock().expect("nothing panics here"), std::process::id());
    if let Some((_, handle)) = started.as_ref().filter(|(owner, _)| *owner == pid) {
        return Ok(handle.clone());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let serve = move || runtime.block_on(std::future::pending::<()>());
    std::thread::Builder::new().name("safe-cli".into()).spawn(serve)?;
    std::mem::forget(started.replace((pid, handle.clone())));
    Ok(handle)
}

struct Mailbox {
    events: Mutex<VecDeque<(&'static str, String)>>,
    bell: EventFd,
    /// For the one question that is open.
    answer: Mutex<Option<oneshot::Sender<String>>>,
    cancelled: Notify,
}

impl Mailbox {
    fn new() -> std::io::Result<Arc<Self>> {
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let (events, answer, cancelled) = Default::default();
        Ok(Arc::new(Self { events, bell, answer, cancelled }))
    }

    fn fail(&self, error: &runner::Error) {
        self.post("error", to_json(&json!([error.kind(), error])));
    }

    fn post(&self, kind: &'static str, text: String) {
        let mut events = self.events.lock().expect("nothing panics here");
        events.push_back((kind, text));
        if events.len() == 1 {
            let _ = self.bell.write(1);
        }
    }

    async fn ask<T: serde::de::DeserializeOwned>(
        &self,
        kind: &'static str,
        text: String,
    ) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        *self.answer.lock().expect("nothing panics here") = Some(answer);
        self.post(kind, text);
        serde_json::from_str(&answered.await.ok()?).ok()
    }
}

#[derive(FromPyObject)]
enum Asked {
    Text(String),
    Chat(Vec<(String, String)>),
}

#[pyclass(frozen)]
pub struct Runner {
    runner: runner::Runner,
    config: RunnerConfig,
}

#[pymethods]
impl Runner {
    #[new]
    fn new(py: Python, config: Config, launcher: PathBuf) -> PyResult<Self> {
        let config = config.for_runner(launcher)?;
        let runner = runner::Runner::new(config.clone()).map_err(|error| exception(py, &error))?;
        Ok(Self { runner, config })
    }

    /// `gate` is "default", "own" or "none".
    #[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn start(
        &self,
        py: Python,
        prompt: Asked,
        adapter: PathBuf,
        model: Option<String>,
        system_prompt: String,
        agent: Option<Tools>,
        gate: &str,
        deltas: bool,
    ) -> PyResult<Call> {
        let prompt = match prompt {
            Asked::Text(text) => Prompt::Text(text),
            Asked::Chat(chat) => Prompt::Messages(messages(chat)?),
        };
        let call = call_of(py, prompt, adapter, model, system_prompt)?;
        let call = agent.into_iter().map(Into::into).fold(call, runner::Call::agent);

        let mailbox = Mailbox::new()?;
        let runner = self.runner.with_config(self.with_callbacks(&mailbox, gate));
        let runner = runner.map_err(|error| exception(py, &error))?;
        runtime()?.spawn(deliver(runner, call, deltas, Arc::clone(&mailbox)));
        Ok(Call(mailbox))
    }

    /// Its one event is "done" or "error".
    fn warm_up(
        &self,
        py: Python,
        adapter: PathBuf,
        model: Option<String>,
        system_prompt: String,
    ) -> PyResult<Call> {
        let like = call_of(py, "?".into(), adapter, model, system_prompt)?;
        let (runner, mailbox) = (self.runner.clone(), Mailbox::new()?);
        let call = Call(Arc::clone(&mailbox));
        runtime()?.spawn(async move {
            let warmed = tokio::select! {
                warmed = runner.warm_up(like) => warmed,
                () = mailbox.cancelled.notified() => Ok(()),
            };
            warmed.map_or_else(
                |error| mailbox.fail(&error),
                |()| mailbox.post("done", String::new()),
            );
        });
        Ok(call)
    }
}

fn call_of(
    py: Python,
    prompt: Prompt,
    adapter: PathBuf,
    model: Option<String>,
    system_prompt: String,
) -> PyResult<runner::Call> {
    let adapter = Adapter::find(adapter).map_err(|error| exception(py, &error))?;
    let call = runner::Call::new(prompt).adapter(&adapter).system_prompt(system_prompt);
    Ok(model.into_iter().fold(call, runner::Call::model))
}

impl Runner {
    fn with_callbacks(&self, mailbox: &Arc<Mailbox>, gate: &str) -> RunnerConfig {
        let [for_gate, for_count, for_audit] = [(); 3].map(|()| Arc::clone(mailbox));
        let own_gate = PromptGate::new(move |prompt| {
            let mailbox = Arc::clone(&for_gate);
            async move {
                let found = mailbox.ask("gate", prompt.to_string()).await;
                found.unwrap_or_else(|| vec!["gate_failed".into()])
            }
        });
        let counter = TokenCounter::asynchronous(move |text, model| {
            let mailbox = Arc::clone(&for_count);
            async move {
                let (tokens, exact) = mailbox.ask("count", to_json(&(&*text, model))).await?;
                Some(Count { tokens, exact })
            }
        });
        RunnerConfig {
            prompt_gate: match gate {
                "none" => None,
                "own" => Some(own_gate),
                _ => Some(PromptGate::default()),
            },
            token_counter: Some(counter),
            audit: Some(Audit::new(move |event| for_audit.post("audit", to_json(event)))),
            ..self.config.clone()
        }
    }
}

async fn deliver(runner: runner::Runner, call: runner::Call, deltas: bool, mailbox: Arc<Mailbox>) {
    let mut stream = runner.start(call, deltas);
    loop {
        tokio::select! {
            item = stream.next() => match item {
                Some(Ok(Event::Delta(delta))) => mailbox.post("delta", delta.text),
                Some(Ok(Event::Step(step))) => mailbox.post("step", to_json(&step)),
                Some(Ok(Event::Result(result))) => mailbox.post("result", to_json(&result)),
                Some(Err(error)) => mailbox.fail(&error),
                None => return,
            },
            () = mailbox.cancelled.notified() => stream.cancel(),
        }
    }
}

/// Dropping it kills the sandbox.
#[pyclass(frozen)]
pub struct Call(Arc<Mailbox>);

#[pymethods]
impl Call {
    /// Readable while `take` has something.
    fn fileno(&self) -> RawFd {
        self.0.bell.as_raw_fd()
    }

    fn take(&self) -> Vec<(&'static str, String)> {
        let mut events = self.0.events.lock().expect("nothing panics here");
        let _ = self.0.bell.read();
        events.drain(..).collect()
    }

    /// In JSON, to the last "gate" or "count".
    fn answer(&self, answer: String) {
        self.0.answer.lock().expect("nothing panics here").take().map(|asker| asker.send(answer));
    }

    fn cancel(&self) {
        self.0.cancelled.notify_one();
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.cancel();
    }
}

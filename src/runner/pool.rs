//! Workers whose CLI has started and waits for a call. Each serves one, and expires by itself.

use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex, MutexGuard};

use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::channel::{Job, Report, Secret};
use super::process::Process;
use super::{Code, Error, RunnerConfig, Sandbox, sandbox};
use crate::host;

#[derive(Debug, Default)]
pub(super) struct Pool {
    /// The oldest first.
    waiting: Mutex<VecDeque<([u8; 32], Process)>>,
    /// So that no two claim one free place.
    refilling: tokio::sync::Mutex<()>,
}

/// All of a call that is fixed once its CLI has started.
pub(super) struct Kind {
    job: Vec<u8>,
    digest: [u8; 32],
}

impl Kind {
    /// `None` unless a broker puts in the texts, there is a sandbox to wait in, and the CLI's files
    /// are vetted, which also notes them.
    pub fn of(job: &Job, config: &RunnerConfig) -> Option<Self> {
        let has_key = matches!(job.secret, Secret::Key { .. });
        if config.warm == 0
            || config.allow_path_lookup
            || !has_key
            || job.agent.is_some()
            || config.sandbox == Sandbox::Flags
        {
            return None;
        }
        let blank = |text: &str| Arc::from(if text.is_empty() { "" } else { "?" });
        let (prompt, system_prompt) = (blank(&job.prompt), blank(&job.system_prompt));
        let idle = Some(config.warm_idle);
        let job = Job { prompt, system_prompt, idle, deltas: true, ..job.clone() }.line().ok()?;

        // What a worker inherits. With the pid, a fork of this program takes none of ours.
        let (cwd, pid) = (std::env::current_dir().ok(), std::process::id());
        let mut digest = Sha256::new_with_prefix(&job);
        digest.update(format!("{:?}", (config.sandbox, &config.launcher, cwd, pid)));
        for part in std::env::vars_os().flat_map(<[_; 2]>::from) {
            digest.update([part.as_bytes(), b"\0"].concat());
        }
        Some(Self { job, digest: digest.finalize().into() })
    }

    /// With `until_ready`, returns once the CLI waits.
    async fn start(&self, config: &RunnerConfig, until_ready: bool) -> Result<Process, Error> {
        let failed = |error| sandbox::cannot_start(&error);
        let process = Process::start(config)?;
        let mut channel =
            process.channel.try_clone().and_then(UnixStream::from_std).map_err(failed)?;
        channel.write_all(&self.job).await.map_err(failed)?;
        if until_ready {
            let mut line = String::new();
            let _ = BufReader::new(channel).read_line(&mut line).await;
            match serde_json::from_str(&line) {
                Ok(Report::Waiting) => {}
                Ok(Report::Ended(_, Err(error))) => return Err(error),
                _ => {
                    return Err(Code::Crashed.because("safe-cli gave no answer; check its version"));
                }
            }
        }
        Ok(process)
    }
}

impl Pool {
    pub fn take(&self, kind: &Kind) -> Option<Process> {
        let mut waiting = self.living();
        let found = waiting.iter().position(|(digest, _)| *digest == kind.digest)?;
        waiting.remove(found).map(|(_, process)| process)
    }

    /// Fills the free places with this kind. If there are none and it has none, the oldest gives way.
    pub async fn refill(&self, kind: &Kind, config: &RunnerConfig) {
        let _turn = self.refilling.lock().await;
        let is_wanted = || {
            let waiting = self.living();
            waiting.len() < config.warm || waiting.iter().all(|(digest, _)| *digest != kind.digest)
        };
        for _ in (0..config.warm).take_while(|_| is_wanted()) {
            let Ok(process) = kind.start(config, false).await else { return };
            self.add(kind, process, config.warm);
        }
    }

    /// Gives every place to this kind, and returns once each CLI waits.
    pub async fn fill(&self, kind: Kind, config: &Arc<RunnerConfig>) -> Result<(), Error> {
        self.living().clear();
        let (kind, mut starting) = (Arc::new(kind), tokio::task::JoinSet::new());
        for _ in 0..config.warm {
            let (kind, config) = (Arc::clone(&kind), Arc::clone(config));
            starting.spawn(async move { kind.start(&config, true).await });
        }
        while let Some(started) = starting.join_next().await {
            self.add(&kind, started.map_err(|_| Error::cancelled())??, config.warm);
        }
        Ok(())
    }

    fn add(&self, kind: &Kind, process: Process, most: usize) {
        let mut waiting = self.living();
        waiting.push_back((kind.digest, process));
        let excess = waiting.len().saturating_sub(most);
        waiting.drain(..excess);
    }

    fn living(&self) -> MutexGuard<'_, VecDeque<([u8; 32], Process)>> {
        let mut waiting = self.waiting.lock().expect("nothing panics here");
        waiting.retain(|(_, process)| host::has_reader(&process.channel));
        waiting
    }
}

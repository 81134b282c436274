//! The process that makes one call. It plans the sandbox, holds the key, and judges the answer.
//!
//! Its standard input arrives as the channel to the runner. It then makes all three of its standard
//! streams pipes of its own, which a sandbox takes as it would a user's. The main thread holds the
//! sandbox, and a second one watches those pipes, the broker and the runner.

mod access;
mod fingerprint;
mod finish;
mod judge;
mod login;
mod plan;
mod probe;
mod tier;
mod timeline;
mod unconfined;
pub mod verify;
mod waiting;
mod watch;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write, stdin};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::thread;
use std::time::Instant;

use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};
use tokio::sync::{mpsc, oneshot};

use self::judge::Judge;
use self::plan::Planned;
use self::tier::Tier;
use self::waiting::Waiting;
use self::watch::Watch;
use super::channel::{Answer, Job, Report, VERSION};
use super::{AuditEvent, Code, Error, Warning};
use crate::host::{self, Caller};
use crate::workspace::Workspace;
use launcher::sys;

pub(super) use self::fingerprint::fingerprint;
pub use self::probe::probe;
pub use super::channel::{PROBE, WORKER};

/// Returns the exit status.
pub fn main(mut args: impl Iterator<Item = std::ffi::OsString>) -> u8 {
    let (Some(true), Some(tier_name)) =
        (args.next().map(|version| version == VERSION), args.next())
    else {
        return 2;
    };
    let Ok((channel, pipes)) = take_streams() else { return 1 };
    // Before the job is read, so that the sandbox's first process has no copy of it.
    let tier = Tier::prepare(&tier_name);
    let started = Instant::now();
    let mut line = Vec::new();
    let mut orders = BufReader::new(&channel);
    let read = orders.read_until(b'\n', &mut line);
    let Some(job) = read.ok().and_then(|_| serde_json::from_slice::<Job>(&line).ok()) else {
        return 1;
    };
    let next_line = orders.buffer().to_vec();
    drop((line, orders));

    let (mut audit, mut unsent) = (AuditEvent::default(), Vec::new());
    let call = Worker {
        job: &job,
        tier_name: &tier_name,
        channel: &channel,
        deadline: started + job.idle.unwrap_or(job.time_left()),
        audit: &mut audit,
        unsent: &mut unsent,
    };
    let outcome = tier.and_then(|tier| call.run(tier, pipes, next_line));
    Report::Ended(audit.into(), outcome).write_to(&mut unsent);
    channel.set_nonblocking(false).and_then(|()| (&channel).write_all(&unsent)).is_err().into()
}

/// The channel, and the far ends of our new standard streams.
fn take_streams() -> io::Result<(UnixStream, [OwnedFd; 3])> {
    let channel = stdin().as_fd().try_clone_to_owned()?.into();
    let (input, output, errors) = (io::pipe()?, io::pipe()?, io::pipe()?);
    dup2_stdin(input.0).and(dup2_stdout(output.1)).and(dup2_stderr(errors.1))?;
    Ok((channel, [input.1.into(), output.0.into(), errors.0.into()]))
}

struct Worker<'a> {
    job: &'a Job,
    tier_name: &'a std::ffi::OsString,
    channel: &'a UnixStream,
    deadline: Instant,
    audit: &'a mut AuditEvent,
    /// Reports that the runner has not taken yet.
    unsent: &'a mut Vec<u8>,
}

impl Worker<'_> {
    fn run(self, tier: Tier, pipes: [OwnedFd; 3], next_line: Vec<u8>) -> Result<Answer, Error> {
        let Self { job, tier_name, channel, deadline, audit, unsent } = self;
        let (mut caller, (facts, heard)) = (Caller::current(), mpsc::unbounded_channel());
        let settings = job.source.open(&mut caller)?;
        let Planned { launch, stdin, login, workspace, placeholders, model } =
            plan::make(&caller, job, &settings, &tier, deadline, facts, audit)?;
        let waiting = placeholders.map(|placeholders| Waiting {
            placeholders,
            seen: caller.seen(),
            audit: AuditEvent { warm: true, ..audit.clone() },
            timeout: job.timeout,
        });
        if waiting.is_none() {
            Report::Starting(audit.clone().into()).write_to(unsent);
        }
        workspace
            .iter()
            .for_each(|workspace| Report::Copied(workspace.id().into()).write_to(unsent));

        let mut judge = Judge::new(job, login.is_some());
        let ((dead, died), kill) = (oneshot::channel(), tier.killer());
        let watch = Watch {
            judge: &mut judge,
            channel,
            unsent,
            deadline,
            login: login.as_ref(),
            waiting,
            next_line,
        };
        let null = File::open("/dev/null").map_err(failed)?;
        let (status, watched) = thread::scope(|scope| {
            let watching = sys::without_signals(|| {
                scope.spawn(move || watch.run(pipes, stdin, heard, died, kill))
            });
            let status =
                tier.run(&caller, launch, login.as_ref(), workspace.as_ref().map(Workspace::view));
            let _ = dup2_stdout(&null).and(dup2_stderr(&null));
            drop(dead);
            (status, watching.join().expect("a panic aborts"))
        });
        let warning = login.and_then(|login| login.save().err());
        if let Ok(status) = &status {
            (audit.exit_code, audit.signal) = (status.code(), status.signal());
        }
        judge.fill(audit);
        let work = judge.work();
        let mut outcome = watched.map_err(failed).and_then(|()| judge.verdict(status));
        if let Some((workspace, agent)) = workspace.zip(job.agent.as_ref()) {
            let verifier = verify::Verifier { job, tier: tier_name, channel, deadline };
            outcome = finish::finish(&caller, workspace, agent, &verifier, work, outcome);
        }
        let also = warning.iter().map(|warning| format!("also, {}", warning.message));
        let mut answer = outcome.map_err(|error| also.fold(error, Error::and))?;
        answer.warnings.extend(warning);
        let outside = || {
            Warning::new(
                "cache_outside_root",
                "config",
                "warning",
                "the cache is outside its allowed roots",
            )
        };
        answer.warnings.extend(settings.is_cache_outside.then(outside));
        let names = answer.model.iter().chain(&model);
        answer.price = names
            .filter(|_| audit.cost_usd.is_none())
            .find_map(|name| super::prices::find(name, &settings.prices));
        answer.model = answer.model.or(model);
        Ok(answer)
    }
}

fn failed(error: io::Error) -> Error {
    Code::StartFailed.because(format!("setting the call up failed: {}", host::describe(&error)))
}

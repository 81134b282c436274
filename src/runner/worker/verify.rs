//! Runs an agent's verify command: the same tier, policy and workspace, and no way to the model.
//! A process can hold only one sandbox, so it is a second worker.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write, stdin};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::dup2_stdin;

use super::tier::{Launch, Tier};
use super::{failed, plan};
use crate::host::Caller;
use crate::planner::Request;
use crate::runner::channel::Job;
use crate::runner::{Code, Error};
use crate::workspace::View;
use launcher::sys;

/// The subcommand. Its argument is the tier.
pub const VERIFY: &str = "__verify";
const MAX_LOG: u64 = 256 << 20;

pub struct Verifier<'a> {
    pub job: &'a Job,
    pub tier: &'a OsString,
    /// To the runner.
    pub channel: &'a UnixStream,
    pub deadline: Instant,
}

impl Verifier<'_> {
    pub fn check_wanted(&self, now: Instant) -> Result<(), Error> {
        match is_readable(self.channel, 0) {
            _ if now >= self.deadline => Err(Error::timeout(self.job.timeout)),
            true => Err(Error::cancelled()),
            false => Ok(()),
        }
    }

    /// Returns the exit status, once its every process is dead.
    pub fn run(&self, view: &View, log: &Path) -> Result<i32, Error> {
        let start = || {
            let (mut ours, theirs) = UnixStream::pair()?;
            let mut worker = Command::new("/proc/self/exe");
            worker
                .arg(VERIFY)
                .arg(self.tier)
                .stdin(OwnedFd::from(theirs))
                .stdout(File::create(log)?)
                .stderr(Stdio::null());
            let worker = worker.spawn()?;
            ours.write_all((serde_json::to_string(&(self.job, view))? + "\n").as_bytes())?;
            io::Result::Ok((ours, worker))
        };
        let (socket, mut worker) = start().map_err(failed)?;
        let mut wanted = Ok(());
        while wanted.is_ok() && !is_readable(&socket, 20) {
            wanted = self.check_wanted(Instant::now());
        }
        let _ = socket.shutdown(Shutdown::Write);
        let said = serde_json::from_reader(BufReader::new(socket));
        let _ = worker.wait();
        wanted?;
        said.unwrap_or_else(|_| {
            Err(Code::Crashed.because("the verify command's safe-cli process ended early"))
        })
    }
}

fn is_readable(socket: &UnixStream, milliseconds: u8) -> bool {
    poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], PollTimeout::from(milliseconds))
        == Ok(1)
}

pub fn main(tier: OsString) -> u8 {
    let take_channel = || {
        let channel = UnixStream::from(stdin().as_fd().try_clone_to_owned()?);
        dup2_stdin(io::pipe()?.0)?;
        io::Result::Ok(channel)
    };
    let Ok(channel) = take_channel() else { return 1 };
    let outcome = Tier::prepare(&tier).and_then(|tier| confine(tier, &channel));
    (&channel).write_all(&serde_json::to_vec(&outcome).unwrap_or_default()).is_err().into()
}

fn confine(tier: Tier, channel: &UnixStream) -> Result<i32, Error> {
    let mut line = Vec::new();
    BufReader::new(channel).read_until(b'\n', &mut line).map_err(failed)?;
    let (job, view): (Job, View) =
        serde_json::from_slice(&line).map_err(|error| failed(error.into()))?;
    let mut caller = Caller::current();
    job.source.open(&mut caller)?;
    let (mut policy, repo) = plan::compose(&caller, &job)?;
    policy.limits.max_stdout_bytes.get_or_insert(MAX_LOG);

    let line = job.agent.as_ref().and_then(|agent| agent.verify.as_deref()).unwrap_or("false");
    let command =
        ["/bin/sh", "-c", r#"exec /bin/sh -c -- "$0" 2>&1"#, line].map(OsString::from).into();
    let request = Request { command, ..Request::default() };
    let repo = repo.expect("an agent has a repository");
    let (draft, engine) =
        tier.draft(&caller, &policy, request, &repo, None, job.container_engine.as_deref())?;
    let launch = Launch::confined(view.show(draft)?, engine);

    let (mut orders, kill) = (channel.try_clone().map_err(failed)?, tier.killer());
    sys::without_signals(|| {
        std::thread::spawn(move || {
            let _ = orders.read(&mut [0]);
            kill();
        })
    });
    let status = tier.run(&caller, launch, None, Some(&view))?;
    Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
}

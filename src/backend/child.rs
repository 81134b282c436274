//! A command that is running, and what came of it.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::net::unix::pipe::{Receiver, Sender};

use super::{Changes, Command, Error, request};
use launcher::sys;

const CHANNEL: i32 = 3;

#[derive(Clone)]
pub enum Stdio {
    Inherit,
    Null,
    Piped,
    File(Arc<OwnedFd>),
}

impl<T: Into<OwnedFd>> From<T> for Stdio {
    fn from(file: T) -> Self {
        Self::File(Arc::new(file.into()))
    }
}

/// What `safe-cli exec --report` writes.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// `exited`, `signaled`, `timeout`, `out_of_memory`, `output_limit`, `output_error` or `refused`.
    pub outcome: String,
    /// As `safe-cli exec` would exit.
    pub exit_code: u8,
    pub signal: Option<i32>,
    pub error: Option<String>,
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    pub duration_s: f64,
    /// `denials`, `enforced`, `network`, `usage` and the rest.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

impl Report {
    pub fn success(&self) -> bool {
        self.exit_code == 0
    }

    /// What the command changed, if it ran in a copy of a repository.
    pub fn workspace(&self) -> Option<Changes> {
        Changes::deserialize(self.details.get("workspace")?).ok()
    }
}

#[derive(Debug)]
pub struct Output {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub report: Report,
}

/// Dropping it cancels the run. The drop returns once every process of the sandbox is dead, the git
/// guards have run, and a workspace's changes are saved. They are not applied, but an apply that
/// has begun is finished.
#[derive(Debug)]
pub struct Child {
    // Fields are dropped in order. The run is cancelled before the command can see its input end,
    // and the pipes are closed before the launcher is waited for.
    channel: Channel,
    pub stdin: Option<PipeWriter>,
    pub stdout: Option<PipeReader>,
    pub stderr: Option<PipeReader>,
    launcher: Launcher,
}

/// The same, on tokio. Dropping it blocks the thread for as long as dropping a [`Child`] does.
#[derive(Debug)]
pub struct AsyncChild {
    channel: Channel,
    pub stdin: Option<Sender>,
    pub stdout: Option<Receiver>,
    pub stderr: Option<Receiver>,
    launcher: Launcher,
}

/// The socket to the launcher, which takes a hang-up as the order to cancel.
#[derive(Debug)]
struct Channel(UnixStream);

impl Drop for Channel {
    /// Closing alone would not do, since a forked process may hold a copy.
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// Its pid stays ours until we reap it.
#[derive(Debug)]
struct Launcher(Pid);

impl Drop for Launcher {
    fn drop(&mut self) {
        // A launcher that is stopped could not clean up.
        let _ = kill(self.0, Signal::SIGCONT);
        reap(self.0.as_raw());
    }
}

fn reap(pid: i32) {
    while sys::wait(pid, 0) == Err(nix::Error::EINTR) {}
}

/// For a launcher that has reported. Its command is dead, and it has only mounts to take down.
#[doc(hidden)]
pub fn reap_later(pid: i32) {
    if std::thread::Builder::new().stack_size(64 << 10).spawn(move || reap(pid)).is_err() {
        reap(pid);
    }
}

impl Child {
    /// By `posix_spawn`, so the cost does not grow with this program's memory.
    pub(super) fn start(
        command: &Command,
        usual: [Stdio; 3],
        is_ahead: bool,
    ) -> Result<Self, Error> {
        let request = request::encode(&command.options, &command.words)?;
        let ((channel, socket), mut ours) = (UnixStream::pair()?, [None, None, None]);
        let mut theirs = vec![(CHANNEL, Arc::new(OwnedFd::from(socket)))];
        for (index, (chosen, usual)) in command.streams.iter().zip(usual).enumerate() {
            let end = match chosen.clone().unwrap_or(usual) {
                Stdio::Inherit => continue,
                Stdio::File(file) => file,
                Stdio::Null => Arc::new(
                    File::options().read(index == 0).write(index > 0).open("/dev/null")?.into(),
                ),
                Stdio::Piped => {
                    let (from, to) =
                        io::pipe().map(|(from, to)| (OwnedFd::from(from), OwnedFd::from(to)))?;
                    let (kept, given) = if index == 0 { (to, from) } else { (from, to) };
                    ours[index] = Some(kept);
                    given.into()
                }
            };
            theirs.push((index as i32, end));
        }
        let launcher = Launcher(spawn(command, &theirs, is_ahead)?);
        drop(theirs);
        let [stdin, stdout, stderr] = ours;
        let mut child = Self {
            stdin: stdin.map(Into::into),
            stdout: stdout.map(Into::into),
            stderr: stderr.map(Into::into),
            channel: Channel(channel),
            launcher,
        };
        child.ask(&request).map(|()| child)
    }

    /// For a launcher that has no command yet. It ends by itself, and reaps its init.
    pub(super) fn dismiss(self) {
        self.launcher.release();
    }

    pub(super) fn ask(&mut self, request: &[u8]) -> Result<(), Error> {
        Ok(self.channel.0.write_all(request)?)
    }

    /// Passes one of the signals that `safe-cli exec` passes on. SIGKILL cancels the run as a drop
    /// does, and leaves the report for `wait`.
    pub fn signal(&self, signal: i32) -> io::Result<()> {
        self.launcher.signal(signal, &self.channel)
    }

    /// Closes the command's input first.
    pub fn wait(mut self) -> Result<Report, Error> {
        self.stdin = None;
        let mut line = Vec::new();
        BufReader::new(&self.channel.0).read_until(b'\n', &mut line)?;
        self.launcher.conclude(&line)
    }

    pub fn wait_with_output(mut self) -> Result<Output, Error> {
        self.stdin = None;
        let [stdout, stderr] = drain([self.stdout.take(), self.stderr.take()])?;
        Ok(Output { stdout, stderr, report: self.wait()? })
    }
}

impl AsyncChild {
    /// As `Child::signal`.
    pub fn signal(&self, signal: i32) -> io::Result<()> {
        self.launcher.signal(signal, &self.channel)
    }

    /// Closes the command's input first.
    pub async fn wait(mut self) -> Result<Report, Error> {
        self.stdin = None;
        let mut line = Vec::new();
        let channel = tokio::net::UnixStream::from_std(self.channel.0.try_clone()?)?;
        tokio::io::BufReader::new(channel).read_until(b'\n', &mut line).await?;
        self.launcher.conclude(&line)
    }

    pub async fn wait_with_output(mut self) -> Result<Output, Error> {
        self.stdin = None;
        let (stdout, stderr) =
            tokio::try_join!(drain_async(self.stdout.take()), drain_async(self.stderr.take()))?;
        Ok(Output { stdout, stderr, report: self.wait().await? })
    }
}

impl TryFrom<Child> for AsyncChild {
    type Error = Error;

    fn try_from(mut child: Child) -> Result<Self, Error> {
        child.channel.0.set_nonblocking(true)?;
        let receiver = |end: Option<PipeReader>| {
            end.map(|end| Receiver::from_owned_fd(end.into())).transpose()
        };
        let stdin = child.stdin.take().map(|end| Sender::from_owned_fd(end.into())).transpose()?;
        let (stdout, stderr) = (receiver(child.stdout.take())?, receiver(child.stderr.take())?);
        Ok(Self { channel: child.channel, stdin, stdout, stderr, launcher: child.launcher })
    }
}

impl Launcher {
    fn release(self) {
        reap_later(std::mem::ManuallyDrop::new(self).0.as_raw());
    }

    fn conclude(self, line: &[u8]) -> Result<Report, Error> {
        let report: Report = serde_json::from_slice(line).map_err(|_| {
            io::Error::other("it ended without a report; it was killed, or is another version")
        })?;
        self.release();
        if report.outcome == "refused" { Err(Error::Refused(report.into())) } else { Ok(report) }
    }

    fn signal(&self, signal: i32, Channel(socket): &Channel) -> io::Result<()> {
        if signal != libc::SIGKILL {
            return Ok(kill(self.0, Signal::try_from(signal)?)?);
        }
        socket.shutdown(Shutdown::Write)?;
        kill(self.0, Signal::SIGCONT)?;
        // The report comes once all is cleaned up.
        let mut report = [PollFd::new(socket.as_fd(), PollFlags::POLLIN)];
        while poll(&mut report, PollTimeout::NONE) == Err(nix::Error::EINTR) {}
        Ok(())
    }
}

fn spawn(command: &Command, ends: &[(i32, Arc<OwnedFd>)], is_ahead: bool) -> io::Result<Pid> {
    let mut actions = PosixSpawnFileActions::init()?;
    // Out of the way first, in case one has the number that another is to get.
    let clear = ends.iter().map(|(_, end)| sys::duplicate_from(end, CHANNEL + 1));
    let clear = clear.collect::<nix::Result<Vec<_>>>()?;
    ends.iter()
        .zip(&clear)
        .try_for_each(|((number, _), end)| actions.add_dup2(end.as_raw_fd(), *number))?;
    let mut attributes = PosixSpawnAttr::init()?;
    attributes
        .set_sigmask(&SigSet::empty())
        .and_then(|()| attributes.set_flags(PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK))?;

    let program =
        CString::new(super::launcher(command.launcher.as_deref()).into_os_string().into_vec())?;
    let words = [request::SUBCOMMAND, &CHANNEL.to_string(), request::AHEAD].map(CString::new);
    let words = words.into_iter().take(2 + usize::from(is_ahead));
    let args = [Ok(program.clone())].into_iter().chain(words).collect::<Result<Vec<_>, _>>()?;
    let env = std::env::vars_os()
        .map(|(name, value)| CString::new([name.into_vec(), value.into_vec()].join(&b'=')));
    Ok(posix_spawnp(&program, &actions, &attributes, &args, &env.collect::<Result<Vec<_>, _>>()?)?)
}

fn drain(mut pipes: [Option<PipeReader>; 2]) -> io::Result<[Vec<u8>; 2]> {
    let (mut all, mut buffer) = ([Vec::new(), Vec::new()], vec![0; 64 << 10]);
    while pipes.iter().any(Option::is_some) {
        let mut ready: Vec<_> = pipes
            .iter()
            .flatten()
            .map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN))
            .collect();
        match poll(&mut ready, PollTimeout::NONE) {
            Err(nix::Error::EINTR) => continue,
            polled => polled?,
        };
        let ready: Vec<_> = ready.iter().map(|pipe| pipe.any() != Some(false)).collect();
        let open = pipes.iter_mut().zip(&mut all).filter(|(pipe, _)| pipe.is_some());
        for ((pipe, bytes), _) in open.zip(ready).filter(|(_, is_ready)| *is_ready) {
            let length = pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))?;
            bytes.extend(&buffer[..length]);
            pipe.take_if(|_| length == 0);
        }
    }
    Ok(all)
}

async fn drain_async(stream: Option<impl AsyncReadExt + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(mut stream) = stream {
        stream.read_to_end(&mut bytes).await?;
    }
    Ok(bytes)
}

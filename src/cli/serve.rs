//! `safe-cli exec` for a program, which asks and is answered over a socket.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll, ppoll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::{Mode, fstat, umask};

use super::args::Exec;
use super::exec::{self, Program};
use super::usage;
use crate::backend::request::{self, Context};
use crate::host::Destination;
use crate::report::{REFUSED, Report};
use launcher::{self, Sandbox};
use launcher::{hooks, sys};

/// How long a prepared sandbox waits. A later command gets a new one.
const IDLE: Duration = Duration::from_secs(300);

/// `words` are the socket's descriptor, and then `AHEAD`, or a descriptor that holds the request.
pub fn run(mut words: impl Iterator<Item = OsString>) -> u8 {
    let inherited = |number: OsString| sys::take_inherited(number.to_str()?.parse().ok()?).ok();
    let Some(socket) = words.next().and_then(inherited).map(UnixStream::from) else {
        return REFUSED;
    };
    let second = words.next();
    let is_ahead = second.as_ref().is_some_and(|word| word == request::AHEAD);
    let stored = second.and_then(inherited).map(File::from);
    // It has news once the host's mounts differ from the sandbox's copy.
    let mounts = is_ahead.then(|| File::open("/proc/self/mountinfo").ok()).flatten();
    // Before the request is read, so that the sandbox's first process has no copy of it.
    let sandbox = Sandbox::prepare();
    let Ok(words) = stored.map_or_else(|| request::receive(&socket), request::receive) else {
        return REFUSED;
    };
    let served = match parse(&words) {
        args if is_ahead => wait_for_command(&socket, args.ok().zip(mounts), words, sandbox),
        args => follow(&socket).map(|destination| match args {
            Ok(args) => {
                let program = Program { destination, socket: &socket, afresh: None };
                exec::run(args, Some(sandbox), Some(program))
            }
            Err(problem) => {
                let _ = destination.write(&Report::refused(REFUSED, problem, Duration::ZERO), true);
                REFUSED
            }
        }),
    };
    served.unwrap_or(REFUSED)
}

fn parse(words: &[OsString]) -> Result<Exec, String> {
    match Exec::parse_alone(words) {
        Ok(args) if args.is_for_a_shell() => {
            Err("report, output-format and keep-fd are for the command line alone".into())
        }
        parsed => parsed.map_err(|error| usage::one_line(&error)),
    }
}

/// Until the run has something to clean up, the caller's hanging up simply kills this process.
fn follow(socket: &UnixStream) -> io::Result<Destination> {
    sys::die_with_peer(socket)?;
    if sys::has_hung_up(socket) {
        return Err(io::ErrorKind::BrokenPipe.into());
    }
    Ok(Destination::Stream(OwnedFd::from(socket.try_clone()?).into(), "the socket".into()))
}

/// Whatever goes wrong before the command comes is left for a new launch to find and report.
fn wait_for_command(
    socket: &UnixStream,
    args: Option<(Exec, File)>,
    mut options: Vec<OsString>,
    sandbox: Result<Sandbox, launcher::Error>,
) -> io::Result<u8> {
    // A key at the caller's terminal is not meant for a command that has yet to come.
    let keys = Signal::SIGINT | Signal::SIGQUIT;
    let typed = keys.thread_block().and_then(|()| {
        SignalFd::with_flags(&keys, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
    })?;
    // The caller can still move its place in a file.
    let is_file = fstat(io::stdin())?.st_mode & libc::S_IFMT == libc::S_IFREG;
    let staged = args
        .zip(sandbox.ok())
        .filter(|_| !is_file)
        .and_then(|((args, mounts), sandbox)| Some((exec::stage(&args, sandbox)?, args, mounts)));
    let idle = hooks::idle().unwrap_or(IDLE);
    let came =
        ppoll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], Some(idle.into()), None);
    let staged = staged.filter(|_| came == Ok(1));
    let (context, command) = request::receive_command(socket)?;
    while typed.read_signal()?.is_some() {}
    keys.thread_unblock()?;
    options.truncate(options.iter().position(|word| word == "--").unwrap_or(0));
    let afresh = || {
        let Err(error) = start_afresh(socket, &context, &options, &command);
        error
    };
    let destination = follow(socket)?;
    let is_unchanged = |mounts: &File| {
        poll(&mut [PollFd::new(mounts.as_fd(), PollFlags::POLLPRI)], PollTimeout::ZERO) == Ok(0)
    };
    match staged.filter(|(.., mounts)| context == Context::current() && is_unchanged(mounts)) {
        Some(((sandbox, staged), mut args, _)) => {
            args.command.clone_from(&command);
            Ok(exec::run(
                args,
                Some(Ok(sandbox)),
                Some(Program { destination, socket, afresh: Some((&staged, &afresh)) }),
            ))
        }
        None => Err(afresh()),
    }
}

/// Becomes a new `safe-cli`, since the first process of a sandbox must have no copy of what we know.
fn start_afresh(
    socket: &UnixStream,
    context: &Context,
    options: &[OsString],
    command: &[OsString],
) -> io::Result<Infallible> {
    let mut stored = File::from(memfd_create("request", MFdFlags::empty())?);
    stored.write_all(&request::encode(options, command)?).and_then(|()| stored.rewind())?;
    let passed = nix::unistd::dup(socket)?;
    context.umask().map(|mask| umask(Mode::from_bits_truncate(mask)));
    let mut again = Command::new("/proc/self/exe");
    again
        .arg(request::SUBCOMMAND)
        .args([passed.as_raw_fd(), stored.as_raw_fd()].map(|fd| fd.to_string()));
    Err(again.env_clear().envs(context.variables()).current_dir(context.directory()).exec())
}

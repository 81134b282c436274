//! Chooses what stands in for each of the caller's standard streams. The command gets none of them
//! as it is, since a descriptor lets its holder `chmod` the file, or reopen a pipe from the far end.
//!
//! `Outside` belongs to the supervisor, which has the privileges of the user. `Inside` belongs to
//! init, which reopens the input before it drops its capabilities.

use std::fs::{self, File, Metadata};
use std::io::{stderr, stdin, stdout};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, fcntl, open, openat};
use nix::sys::socket::{MsgFlags, Shutdown, send, shutdown};
use nix::sys::stat::Mode;
use nix::sys::termios::{SetArg, tcsetattr};
use nix::unistd::{Whence, close, geteuid, lseek, pipe2};

use super::error::{Context, Error, Layer};
use super::landlock::Rules;
use super::message::{Channel, Message};
use super::relay::Relay;
use super::stdin_relay::InputRelay;
use super::terminal::Terminal;
use super::termios::Setup;
use super::{Stream, root};
use crate::plan::{Bind, Execute, Handover, Kind, Limits, Plan, Stamp};
use crate::sys;

/// The supervisor's ends of the command's streams.
#[derive(Default)]
pub(super) struct Outside {
    pub input_relays: Vec<InputRelay>,
    pub relays: Vec<Relay>,
    pub terminal: Option<Terminal>,
    pub joined: bool,
    /// The socket of a calling program, which hangs up to cancel the run.
    pub caller: Option<OwnedFd>,
    /// The command's ends of the kept sockets. While one is open here, only `shutdown` ends its output.
    sockets: Vec<Arc<OwnedFd>>,
}

/// Init's ends of the command's streams.
pub(super) struct Inside {
    ends: [End; 3],
    terminal: Option<(File, Setup)>,
    /// Where a reopened input was when the command got it.
    input_start: Option<i64>,
}

enum End {
    Terminal,
    Pipe(OwnedFd),
    /// A file or device to reopen through a read-only mount, which keeps it seekable.
    Reopen(PathBuf, Bind),
    File(OwnedFd),
    Stdout,
    Closed,
}

pub(super) fn prepare() -> Result<(Outside, Inside), Error> {
    choose().during(Layer::Streams, "preparing the standard streams")
}

fn choose() -> std::io::Result<(Outside, Inside)> {
    let own = |fd: BorrowedFd| fd.try_clone_to_owned().map(File::from);
    let files = [own(stdin().as_fd())?, own(stdout().as_fd())?, own(stderr().as_fd())?];
    let metadata = [files[0].metadata()?, files[1].metadata()?, files[2].metadata()?];
    let same = |one: usize, other: usize| {
        Stamp::from(&metadata[one]).id == Stamp::from(&metadata[other]).id
    };
    let device = |index: usize| metadata[index].file_type().is_char_device();

    let terminals = [0, 1, 2]
        .map(|index| device(index).then(|| sys::terminal_device(&files[index]).ok()).flatten());
    let first = terminals.iter().position(Option::is_some);
    let on_terminal =
        terminals.map(|terminal| first.is_some_and(|first| terminals[first] == terminal));
    // Only one pipe can keep two streams in order.
    let joined = on_terminal[1] && on_terminal[2] || same(1, 2) && !device(1);
    let outputs = [(1, Stream::Stdout), (2, Stream::Stderr)];

    let mut outside = Outside { joined, ..Outside::default() };
    let mut inside = Inside {
        ends: [End::Terminal, End::Terminal, End::Terminal],
        terminal: None,
        input_start: None,
    };
    if let Some(first) = first {
        let (index, stream) = outputs[usize::from(!on_terminal[1])];
        let screen = on_terminal[index].then_some(&files[index]);
        let terminal = Terminal::new(&files[first], on_terminal, stream, screen)?;
        inside.terminal = Some((files[first].try_clone()?, terminal.setup.clone()));
        outside.terminal = Some(terminal);
    }
    for (index, stream) in outputs.into_iter().filter(|(index, ..)| !on_terminal[*index]) {
        inside.ends[index] = if joined && stream == Stream::Stderr {
            End::Stdout
        } else {
            let (from, to) = pipe2(OFlag::O_CLOEXEC)?;
            let relay = if index == 1 {
                Relay::new(stream, stdout())
            } else {
                Relay::new(stream, stderr())
            };
            outside.relays.push(relay?.reading(from));
            End::Pipe(to)
        };
    }
    if !on_terminal[0] {
        let [input, ..] = files;
        let (end, input_relay) = choose_input(input, &metadata[0])?;
        inside.ends[0] = end;
        outside.input_relays.extend(input_relay);
    }
    Ok((outside, inside))
}

fn choose_input(input: File, metadata: &Metadata) -> std::io::Result<(End, Option<InputRelay>)> {
    let kind = metadata.file_type();
    if kind.is_dir() {
        return Err(Errno::EISDIR.into());
    }
    if !kind.is_fifo() && !kind.is_socket() {
        let (stamp, mode) = (Stamp::from(metadata), access_mode(&input)?);
        let path = fs::read_link("/proc/self/fd/0").ok();
        // A here-document has no name to protect. Landlock could not keep a memory file read-only.
        let in_memory =
            path.as_ref().is_none_or(|path| path.to_string_lossy().starts_with("/memfd:"));
        if kind.is_file() && metadata.nlink() == 0 && (mode != OFlag::O_RDONLY || !in_memory) {
            return Ok((End::File(input.into()), None));
        }
        if let Some(path) =
            path.filter(|path| mode != OFlag::O_WRONLY && init_can_open(path, stamp))
        {
            let (devices, execute) = (!kind.is_file(), Execute::No);
            let (pinned, directory, write, connect) = (false, false, false, false);
            let host = Bind { stamp, pinned, directory, devices, write, connect, execute };
            return Ok((End::Reopen(path, host), None));
        }
    }
    let (from, to) = pipe2(OFlag::O_CLOEXEC)?;
    Ok((End::Pipe(from), Some(InputRelay::to_pipe(input, to)?)))
}

/// Init is the same user, but has none of root's power over other users' files.
fn init_can_open(path: &Path, stamp: Stamp) -> bool {
    let open_to_root = |path: &Path| {
        path.metadata().is_ok_and(|metadata| {
            metadata.uid() == 0 || metadata.mode() & if metadata.is_dir() { 0o1 } else { 0o4 } != 0
        })
    };
    let again = File::open(path).and_then(|file| file.metadata());
    again.is_ok_and(|found| Stamp::from(&found).id == stamp.id)
        && !path.starts_with("/proc")
        && (!geteuid().is_root() || path.ancestors().all(open_to_root))
}

fn access_mode(file: impl AsFd) -> nix::Result<OFlag> {
    Ok(OFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GETFL)?) & OFlag::O_ACCMODE)
}

impl Outside {
    /// Joined streams get the lower cap, so that neither can pass its own.
    pub fn cap(&mut self, limits: &Limits) {
        let lower = limits.stdout_bytes.into_iter().chain(limits.stderr_bytes).min();
        for relay in self
            .relays
            .iter_mut()
            .chain(self.terminal.iter_mut().map(|terminal| &mut terminal.relay))
        {
            relay.cap(match relay.sink.stream {
                _ if self.joined => lower,
                Stream::Stdout => limits.stdout_bytes,
                Stream::Stderr => limits.stderr_bytes,
                Stream::Kept => None,
            });
        }
    }

    /// Joins the caller's descriptor `fd` to the pipe or socket pair that init has made for it.
    pub fn relay_kept(
        &mut self,
        fd: RawFd,
        handover: Handover,
        ends: Vec<OwnedFd>,
    ) -> std::io::Result<()> {
        let [ours, commands] = <[OwnedFd; 2]>::try_from(ends).or(Err(Errno::EMFILE))?;
        let callers = File::from(sys::take_inherited(fd)?);
        match handover {
            Handover::RelayInput => self.input_relays.push(InputRelay::to_pipe(callers, ours)?),
            Handover::RelayOutput => {
                self.relays.push(Relay::new(Stream::Kept, callers)?.reading(ours))
            }
            _ => {
                let commands = Arc::new(commands);
                let held = Arc::downgrade(&commands);
                self.sockets.push(Arc::clone(&commands));
                self.input_relays.push(InputRelay::to_socket(
                    callers.try_clone()?,
                    ours.try_clone()?.into(),
                    commands,
                )?);
                let mut relay = Relay::new(Stream::Kept, callers.try_clone()?)?;
                relay.start(move |sink| {
                    let drained = sink.drain(&ours);
                    let _ = shutdown(ours.as_raw_fd(), Shutdown::Read);
                    if drained.is_ok() && held.strong_count() > 0 {
                        let _ = shutdown(callers.as_raw_fd(), Shutdown::Write);
                    }
                    drained
                })?;
                self.relays.push(relay);
            }
        }
        Ok(())
    }

    /// Once the command is dead: settles its input, and lets its output come to an end.
    pub fn finish(&mut self) {
        // The caller's socket is shut down only if the command did that to its own.
        let is_shut_down = |socket: &Arc<OwnedFd>| {
            send(socket.as_raw_fd(), &[], MsgFlags::MSG_NOSIGNAL) == Err(Errno::EPIPE)
        };
        self.sockets.retain(is_shut_down);
        for mut input_relay in self.input_relays.drain(..) {
            let _ = input_relay.settle();
        }
        self.terminal.iter_mut().for_each(Terminal::close);
    }
}

impl Inside {
    /// `None` unless each stream is a pipe of its own.
    pub fn into_pipes(self) -> Option<[OwnedFd; 3]> {
        let [End::Pipe(input), End::Pipe(output), End::Pipe(errors)] = self.ends else {
            return None;
        };
        Some([input, output, errors])
    }

    pub fn has_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        let ends = self.ends.iter().filter_map(|end| match end {
            End::Pipe(fd) | End::File(fd) => Some(fd.as_raw_fd()),
            _ => None,
        });
        ends.chain(self.terminal.iter().map(|(file, _)| file.as_raw_fd()))
    }

    /// Reopens a file that is standard input through a read-only mount. That needs the host's tree
    /// and changes it, so init calls this between filling the new root and entering it.
    pub fn reopen_input(&mut self, root: Option<&OwnedFd>, plan: &Plan) -> Result<(), Error> {
        let End::Reopen(path, host) = &self.ends[0] else { return Ok(()) };
        let flags = OFlag::O_RDONLY | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        // Most often the input is /dev/null, which has a read-only mount already.
        let same = |kind: &Kind| matches!(kind, Kind::Bind(own) if own.devices && own.stamp.id == host.stamp.id);
        let mounted = plan
            .nodes
            .iter()
            .find(|node| same(&node.kind))
            .and_then(|node| node.path.strip_prefix("/").ok());
        let reopen = || {
            let place = match root {
                Some(_) => {
                    let mount = root::bind(path, host)?;
                    // Once attached, the mount is removed with the old root. Removing it alone
                    // would cost an RCU grace period.
                    sys::attach_mount(&mount, AT_FDCWD, path)?;
                    mount
                }
                None => root::identify(path, host)?.into(),
            };
            open(&*format!("/proc/self/fd/{}", place.as_raw_fd()), flags, Mode::empty())
        };
        let opened = mounted
            .zip(root)
            .and_then(|(path, root)| openat(root, path, flags, Mode::empty()).ok());
        self.input_start = lseek(stdin(), 0, Whence::SeekCur).ok();
        let file =
            opened.map_or_else(reopen, Ok).on(Layer::Streams, "reopening the input", path)?;
        if let Some(offset @ 1..) = self.input_start {
            lseek(&file, offset, Whence::SeekSet).on(
                Layer::Streams,
                "seeking in the input",
                path,
            )?;
        }
        self.ends[0] = End::File(file);
        Ok(())
    }

    pub fn grant_reopening(&self, plan: &Plan, rules: &mut Rules) -> nix::Result<()> {
        let mut grant = |file: &OwnedFd| match rules.grant_reopening(file, access_mode(file)?) {
            // Landlock does not govern pipes, sockets and memory files.
            Err(Errno::EBADFD) => Ok(()),
            granted => granted,
        };
        if let End::File(file) = &self.ends[0] {
            grant(file)?;
        }
        let mut inherited =
            plan.keep_fds.handovers.iter().filter(|(_, how)| *how == Handover::Inherit);
        inherited.try_for_each(|&(fd, _)| grant(&sys::inherited(fd)?))
    }

    /// Opens a PTY of the sandbox's own, hands it to the supervisor, and returns its slave.
    pub fn open_pty(&self, channel: &Channel) -> nix::Result<Option<OwnedFd>> {
        let Some((users, setup)) = &self.terminal else { return Ok(None) };
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let master = open("/dev/ptmx", flags, Mode::empty())?;
        let slave = sys::take_slave(&master)?;
        tcsetattr(&slave, SetArg::TCSANOW, &setup.inner)?;
        sys::copy_window_size(users, &slave)?;
        channel.send_with(Message::Pty, &[master.as_raw_fd()]);
        Ok(Some(slave))
    }

    pub fn stdio<'a>(&'a self, pty: Option<&'a OwnedFd>) -> nix::Result<[BorrowedFd<'a>; 3]> {
        let pick = |index: usize| match &self.ends[index] {
            End::Pipe(fd) | End::File(fd) => Ok(fd.as_fd()),
            End::Terminal => pty.map(AsFd::as_fd).ok_or(Errno::EBADF),
            _ => Err(Errno::EBADF),
        };
        Ok([pick(0)?, pick(1)?, pick(if matches!(self.ends[2], End::Stdout) { 1 } else { 2 })?])
    }

    /// Closes init's ends of the pipes, so that the supervisor sees the command close its own.
    pub fn close_pipes(&mut self) {
        for end in self.ends.iter_mut().filter(|end| matches!(end, End::Pipe(_))) {
            *end = End::Closed;
        }
        let _ = close(1);
    }

    /// Moves the caller's place in its file by as much as the command moved its own.
    pub fn settle_input(&self) {
        if let (End::File(file), Some(start)) = (&self.ends[0], self.input_start) {
            let _ = lseek(file, 0, Whence::SeekCur)
                .and_then(|end| lseek(stdin(), end - start, Whence::SeekCur));
        }
    }

    pub fn restore_terminal(&self) {
        if let Some((users, setup)) = &self.terminal {
            let _ = tcsetattr(users, SetArg::TCSANOW, &setup.outer);
        }
    }
}

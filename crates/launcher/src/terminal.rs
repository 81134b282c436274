//! Joins the user's terminal to the command's own PTY: keys in, output out.
//!
//! This runs in the supervisor, with the privileges of the user.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::termios::{
    InputFlags, LocalFlags, OutputFlags, SpecialCharacterIndices as Key, tcgetattr,
};
use nix::unistd::{getpid, read, tcgetpgrp, write};

use super::Stream;
use super::message::Channel;
use super::relay::{Relay, Sink, Stop, wait};
use super::termios::{Setup, TermiosSync, in_foreground};
use crate::sys;

const COOKED: LocalFlags = LocalFlags::ICANON.union(LocalFlags::ECHO);
const ADDS_RETURNS: OutputFlags = OutputFlags::OPOST.union(OutputFlags::ONLCR);
/// A line cannot be given back to the terminal, and a command that waits in `poll` cannot be told
/// from one that will never read. For this long, lines typed ahead are left for the shell.
const TYPE_AHEAD: Duration = Duration::from_secs(1);

pub(super) struct Terminal {
    pub relay: Relay,
    pub setup: Setup,
    users: Arc<File>,
    /// Which standard streams are this terminal.
    streams: [bool; 3],
    termios: Option<Arc<Mutex<TermiosSync>>>,
    pty: Option<(Arc<OwnedFd>, OwnedFd)>,
    /// The last input, and how much of it the PTY has taken.
    typed: (Vec<u8>, usize),
    last_typed: Instant,
    /// Input is waiting that cannot be taken yet.
    input_delayed: bool,
}

impl Terminal {
    /// The PTY's output counts as `stream`, and goes to `screen` if a standard stream is that.
    pub fn new(
        file: &File,
        streams: [bool; 3],
        stream: Stream,
        screen: Option<&File>,
    ) -> io::Result<Self> {
        // A description of our own can be non-blocking, in case another reader takes the input.
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
        let users = options.open(format!("/proc/self/fd/{}", file.as_raw_fd())).or_else(|_| {
            tcgetpgrp(file).map_err(io::Error::from).and_then(|_| options.open("/dev/tty"))
        });
        let users = Arc::new(users.or_else(|_| file.try_clone())?);
        let relay = Relay::new(stream, screen.unwrap_or(&users).try_clone()?)?;

        let outer = tcgetattr(file)?;
        let mut inner = outer.clone();
        if !in_foreground(file) || !streams[1] {
            // The modes of the moment may be those of the shell's prompt, or of a pager.
            inner.local_flags |= COOKED | LocalFlags::ISIG;
            inner.input_flags |= InputFlags::ICRNL;
        }
        let alone = streams == [true; 3] && tcgetpgrp(file) == Ok(getpid());
        inner
            .local_flags
            .set(LocalFlags::EXTPROC, !alone || !events(file, PollFlags::POLLIN).is_empty());
        let (setup, typed, last_typed) = (Setup { outer, inner }, (Vec::new(), 0), Instant::now());
        Ok(Self {
            relay,
            setup,
            users,
            streams,
            termios: None,
            pty: None,
            typed,
            last_typed,
            input_delayed: false,
        })
    }

    pub fn attach(&mut self, master: OwnedFd, channel: Arc<Channel>) -> io::Result<()> {
        let (master, users, initial) =
            (Arc::new(master), Arc::clone(&self.users), self.setup.inner.clone());
        // Going raw would turn an end-of-file that has just been typed into a NUL.
        while !initial.local_flags.contains(LocalFlags::EXTPROC) && self.typed.0.len() < 4096 {
            if events(&*users, PollFlags::POLLIN) != PollFlags::POLLIN || !self.take_input() {
                break;
            }
        }
        self.pty = Some((Arc::clone(&master), sys::open_slave(&master, libc::O_NONBLOCK)?));
        let termios = TermiosSync {
            users,
            master: Arc::clone(&master),
            channel,
            initial,
            change: None,
            paused: false,
        };
        let termios = Arc::clone(self.termios.insert(Arc::new(Mutex::new(termios))));
        self.resume();
        self.relay.start(move |sink| show(&master, &termios, sink))
    }

    /// What to wait on, and for how long at most.
    pub fn waits_on(&self) -> (Option<BorrowedFd<'_>>, Option<Duration>) {
        let tick = (self.last_typed.elapsed() / 2).min(Duration::from_millis(50));
        match self.pty {
            None => (None, None),
            // Nothing announces that a job was brought forward, or that a line is wanted.
            _ if self.input_delayed || self.is_backed_up() || !in_foreground(&self.users) => {
                (None, Some(tick))
            }
            _ => (Some(self.users.as_fd()), None),
        }
    }

    /// Passes on what the user has typed. Never blocks. False if the terminal has hung up on a
    /// command that was using it.
    pub fn advance(&mut self) -> bool {
        let (Some((master, slave)), Some(termios)) = (&self.pty, &self.termios) else {
            return true;
        };
        let master = Arc::clone(master);
        let has =
            |fd: BorrowedFd, flags| tcgetattr(fd).is_ok_and(|set| set.local_flags.contains(flags));
        // A process asleep in `read` holds the terminal's read lock.
        let reading = read(slave, &mut []) == Err(Errno::EAGAIN);
        let ready = events(&*self.users, PollFlags::POLLIN);
        if ready.intersects(PollFlags::POLLHUP | PollFlags::POLLERR) {
            let in_use = reading || !has(slave.as_fd(), LocalFlags::ICANON);
            let _ = write(master, &[self.setup.inner.control_chars[Key::VEOF as usize]]);
            self.pty = None;
            return !in_use;
        }
        let mut termios = lock(termios);
        if termios.change.is_none() || !in_foreground(&self.users) {
            termios.follow();
        }
        // Unless the command wants the terminal, leave it to a pager, an earlier stage or the shell.
        let may_poll = self.streams[0]
            && (self.streams[1] || has(self.users.as_fd(), COOKED))
            && (!self.typed.0.is_empty() || self.last_typed.elapsed() > TYPE_AHEAD);
        let wanted = reading
            || may_poll
            || termios.change.is_some()
            || !has(slave.as_fd(), LocalFlags::ICANON);
        drop(termios);
        // An end-of-file counts only when it is read alone, so lines go one at a time.
        let busy = has(slave.as_fd(), LocalFlags::EXTPROC | LocalFlags::ICANON)
            && !events(slave, PollFlags::POLLIN).is_empty();
        let takes = wanted && !busy && !self.is_backed_up() && in_foreground(&self.users);
        if takes && !ready.is_empty() {
            self.typed = (Vec::new(), 0);
        }
        self.input_delayed = !(ready.is_empty() || takes && self.take_input());
        self.typed.1 += write(&master, &self.typed.0[self.typed.1..]).unwrap_or(0);
        true
    }

    fn take_input(&mut self) -> bool {
        let mut buffer = [0; 4096];
        match read(&*self.users, &mut buffer) {
            Ok(0) => self.typed.0.push(self.setup.inner.control_chars[Key::VEOF as usize]),
            Ok(length) => self.typed.0.extend(&buffer[..length]),
            Err(_) => return false,
        }
        self.last_typed = Instant::now();
        true
    }

    fn is_backed_up(&self) -> bool {
        self.typed.1 < self.typed.0.len()
    }

    /// Whether the command's stop or death answers a key, which the user meant for the whole job.
    pub fn just_typed(&self, key: Key) -> bool {
        self.typed.0.contains(&self.setup.inner.control_chars[key as usize])
    }

    pub fn send_key_signal(&self, signal: Signal) -> bool {
        self.pty.as_ref().is_some_and(|(master, _)| sys::signal_foreground(master, signal).is_ok())
    }

    pub fn resize(&self) {
        if let Some((master, _)) = &self.pty {
            let _ = sys::copy_window_size(&self.users, master);
        }
    }

    /// Gives the terminal back as it was.
    pub fn pause(&self) {
        if let Some(mut termios) = self.termios.as_deref().map(lock) {
            termios.paused = true;
            termios.follow();
        }
    }

    pub fn resume(&self) {
        if let Some(mut termios) = self.termios.as_deref().map(lock) {
            termios.paused = false;
            termios.follow();
        }
        self.resize();
    }

    /// Drops the last slave, so that the output ends once it is drained.
    pub fn close(&mut self) {
        self.pty = None;
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.pause();
    }
}

/// The output thread. In packet mode, a first byte other than zero announces a change of state.
fn show(master: &OwnedFd, termios: &Mutex<TermiosSync>, sink: &Sink) -> Result<(), Stop> {
    let mut buffer = [0; 4097];
    loop {
        wait(&mut [PollFd::new(master.as_fd(), PollFlags::POLLIN)])?;
        let data = match read(master, &mut buffer).map(|length| &buffer[..length]) {
            Ok([0, data @ ..]) => data,
            Ok([_, ..]) => {
                lock(termios).follow();
                continue;
            }
            Err(Errno::EAGAIN) => continue,
            _ => return Ok(()),
        };
        let adds_returns =
            |fd| tcgetattr(fd).is_ok_and(|set| set.output_flags.contains(ADDS_RETURNS));
        let users = Arc::clone(&lock(termios).users);
        // When both terminals turn "\n" into "\r\n", the PTY's is undone.
        let doubled = adds_returns(users.as_fd()) && adds_returns(master.as_fd());
        let kept = (0..data.len()).filter(|&at| !(doubled && data[at..].starts_with(b"\r\n")));
        match sink.send(&kept.map(|at| data[at]).collect::<Vec<_>>()) {
            // After a hang-up, the command must still be able to finish writing.
            Err(Stop::Failed(Errno::EIO)) => {}
            sent => sent?,
        }
    }
}

fn events(fd: impl AsFd, wanted: PollFlags) -> PollFlags {
    let mut ready = [PollFd::new(fd.as_fd(), wanted)];
    poll(&mut ready, PollTimeout::ZERO).ok().and(ready[0].revents()).unwrap_or(PollFlags::empty())
}

fn lock(termios: &Mutex<TermiosSync>) -> MutexGuard<'_, TermiosSync> {
    termios.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

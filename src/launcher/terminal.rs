//! Joins the user's terminal to the command's own PTY.
//!
//! When safe-cli is a foreground job of its own, the user's terminal goes raw and the PTY does all
//! the line editing. In a pipeline, a script or a parallel build the terminal is shared, so the PTY
//! is put in `EXTPROC` mode: the user's terminal keeps editing lines and sending signals, and its
//! modes change only when the command changes the PTY's.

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
    InputFlags, LocalFlags, OutputFlags, SetArg, SpecialCharacterIndices as Key, Termios,
    cfmakeraw, tcgetattr, tcsetattr,
};
use nix::unistd::{getpgrp, getpid, read, tcgetpgrp, write};

use super::message::{Channel, Message};
use super::relay::{Relay, Sink, Stop, wait};
use crate::sys;

const COOKED: LocalFlags = LocalFlags::ICANON.union(LocalFlags::ECHO);
const ADDS_RETURNS: OutputFlags = OutputFlags::OPOST.union(OutputFlags::ONLCR);

/// The modes that the user's terminal and the PTY start with.
#[derive(Clone)]
pub(super) struct Setup {
    pub outer: Termios,
    pub inner: Termios,
}

pub(super) struct Terminal {
    pub relay: Relay,
    users: Arc<File>,
    setup: Setup,
    /// Which standard streams are this terminal.
    streams: [bool; 3],
    link: Option<Arc<Mutex<Link>>>,
    pty: Option<(Arc<OwnedFd>, OwnedFd)>,
    typed: Vec<u8>,
    last_typed: Instant,
    suspend_typed: bool,
    /// Input is waiting that cannot be taken yet.
    held: bool,
}

/// Keeps the modes of the user's terminal in step with the PTY's. Shared with the output thread.
struct Link {
    users: Arc<File>,
    master: Arc<OwnedFd>,
    channel: Arc<Channel>,
    setup: Setup,
    /// While we have changed the modes, those to put back.
    saved: Option<Termios>,
    paused: bool,
}

impl Terminal {
    pub fn new(file: &File, streams: [bool; 3], relay: Relay) -> io::Result<Self> {
        // A description of our own can be non-blocking, in case another reader takes the input.
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
        let users = options.open(format!("/proc/self/fd/{}", file.as_raw_fd())).or_else(|_| {
            tcgetpgrp(file).map_err(io::Error::from).and_then(|_| options.open("/dev/tty"))
        });
        let users = Arc::new(users.or_else(|_| file.try_clone())?);
        let outer = tcgetattr(file)?;
        let mut inner = outer.clone();
        if !in_foreground(file) || !streams[1] {
            // The modes of the moment may be those of the shell's prompt, or of a pager.
            inner.local_flags |= COOKED | LocalFlags::ISIG;
            inner.input_flags |= InputFlags::ICRNL;
        }
        let alone = streams == [true; 3] && tcgetpgrp(file) == Ok(getpid());
        inner.local_flags.set(LocalFlags::EXTPROC, !alone);
        let (setup, typed, last_typed) = (Setup { outer, inner }, Vec::new(), Instant::now());
        let (link, pty, suspend_typed, held) = (None, None, false, false);
        Ok(Self { relay, users, setup, streams, link, pty, typed, last_typed, suspend_typed, held })
    }

    pub fn setup(&self) -> Setup {
        self.setup.clone()
    }

    pub fn attach(
        &mut self,
        [master, slave]: [OwnedFd; 2],
        channel: Arc<Channel>,
    ) -> io::Result<()> {
        let (master, users, setup) = (Arc::new(master), Arc::clone(&self.users), self.setup());
        // Going raw would turn an end-of-file that was typed ahead into a NUL.
        while !setup.inner.local_flags.contains(LocalFlags::EXTPROC) && self.typed.len() < 4096 {
            if events(&*users, PollFlags::POLLIN) != PollFlags::POLLIN || !self.take_input() {
                break;
            }
        }
        self.pty = Some((Arc::clone(&master), slave));
        let link =
            Link { users, master: Arc::clone(&master), channel, setup, saved: None, paused: false };
        let link = Arc::clone(self.link.insert(Arc::new(Mutex::new(link))));
        self.resume();
        self.relay.start(move |sink| show(&master, &link, sink))
    }

    /// What to wait on, and for how long at most.
    pub fn waits_on(&self) -> (Option<BorrowedFd<'_>>, Option<Duration>) {
        let tick = (self.last_typed.elapsed() / 2).min(Duration::from_millis(50));
        match self.pty {
            None => (None, None),
            // Nothing announces that a job was brought forward, or that a line has been read.
            _ if self.held || !self.typed.is_empty() || !in_foreground(&self.users) => {
                (None, Some(tick))
            }
            _ => (Some(self.users.as_fd()), None),
        }
    }

    /// Passes on what the user has typed. Never blocks. False once the terminal has hung up.
    pub fn advance(&mut self) -> bool {
        let (Some((master, slave)), Some(link)) = (&self.pty, &self.link) else { return true };
        let master = Arc::clone(master);
        let ready = events(&*self.users, PollFlags::POLLIN);
        if ready.intersects(PollFlags::POLLHUP | PollFlags::POLLERR) {
            self.pty = None;
            return false;
        }
        let mut link = lock(link);
        if link.saved.is_none() || !in_foreground(&self.users) {
            link.follow();
        }
        let has = |fd: BorrowedFd, flags| {
            tcgetattr(fd).is_ok_and(|modes| modes.local_flags.contains(flags))
        };
        // Unless the command has taken the terminal, leave it to a pager or an earlier stage.
        let ours = link.saved.is_some()
            || self.streams[0] && (self.streams[1] || has(self.users.as_fd(), COOKED));
        drop(link);
        // An end-of-file counts only when it is read alone, so lines go one at a time.
        let busy = has(slave.as_fd(), LocalFlags::EXTPROC | LocalFlags::ICANON)
            && !events(slave, PollFlags::POLLIN).is_empty();
        let takes = ours && !busy && self.typed.is_empty() && in_foreground(&self.users);
        self.held = !(ready.is_empty() || takes && self.take_input());
        if let Ok(written) = write(&master, &self.typed) {
            self.typed.drain(..written);
        }
        true
    }

    fn take_input(&mut self) -> bool {
        let mut buffer = [0; 4096];
        let keys = self.setup.inner.control_chars;
        let typed = match read(&*self.users, &mut buffer) {
            Ok(0) => &[keys[Key::VEOF as usize]],
            Ok(length) => &buffer[..length],
            Err(_) => return false,
        };
        self.suspend_typed = typed.contains(&keys[Key::VSUSP as usize]);
        self.typed.extend(typed);
        self.last_typed = Instant::now();
        true
    }

    /// Whether a stop of the command answers the user's Ctrl-Z, which is meant for the whole job.
    pub fn suspend_typed(&self) -> bool {
        self.suspend_typed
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
        if let Some(mut link) = self.link.as_deref().map(lock) {
            link.paused = true;
            link.follow();
        }
    }

    pub fn resume(&self) {
        if let Some(mut link) = self.link.as_deref().map(lock) {
            link.paused = false;
            link.follow();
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

impl Link {
    fn follow(&mut self) {
        let Ok(inner) = tcgetattr(&self.master) else { return };
        let modes =
            |all: &Termios| (all.input_flags, all.output_flags, all.local_flags, all.control_chars);
        let shared = inner.local_flags.contains(LocalFlags::EXTPROC);
        let foreground = in_foreground(&self.users);
        if self.paused || !foreground || shared && modes(&inner) == modes(&self.setup.inner) {
            if let Some(saved) = self.saved.take() {
                // In the background, the terminal's modes are another job's.
                if foreground {
                    let _ = tcsetattr(&self.users, SetArg::TCSANOW, &saved);
                }
                self.channel.send(Message::TerminalChanged(false));
            }
            return;
        }
        let Ok(mut outer) = tcgetattr(&self.users) else { return };
        if self.saved.is_none() {
            self.saved = Some(outer.clone());
            self.channel.send(Message::TerminalChanged(true));
        }
        if shared {
            (outer.input_flags, outer.output_flags, outer.local_flags, outer.control_chars) =
                modes(&inner);
            outer.local_flags -= LocalFlags::EXTPROC | LocalFlags::TOSTOP;
        } else {
            cfmakeraw(&mut outer);
        }
        let _ = tcsetattr(&self.users, SetArg::TCSANOW, &outer);
    }
}

/// The output thread. In packet mode, a first byte other than zero announces a change of state.
fn show(master: &OwnedFd, link: &Mutex<Link>, sink: &Sink) -> Result<(), Stop> {
    let mut buffer = [0; 4097];
    loop {
        wait(&mut [PollFd::new(master.as_fd(), PollFlags::POLLIN)])?;
        let data = match read(master, &mut buffer).map(|length| &buffer[..length]) {
            Ok([0, data @ ..]) => data,
            Ok([_, ..]) => {
                lock(link).follow();
                continue;
            }
            Err(Errno::EAGAIN) => continue,
            _ => return Ok(()),
        };
        let adds_returns =
            |fd| tcgetattr(fd).is_ok_and(|modes| modes.output_flags.contains(ADDS_RETURNS));
        let users = Arc::clone(&lock(link).users);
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

/// A terminal that does not control us has no background.
fn in_foreground(terminal: &File) -> bool {
    tcgetpgrp(terminal).map_or(true, |group| group == getpgrp())
}

fn events(fd: impl AsFd, wanted: PollFlags) -> PollFlags {
    let mut ready = [PollFd::new(fd.as_fd(), wanted)];
    poll(&mut ready, PollTimeout::ZERO).ok().and(ready[0].revents()).unwrap_or(PollFlags::empty())
}

fn lock(link: &Mutex<Link>) -> MutexGuard<'_, Link> {
    link.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

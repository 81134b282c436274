//! Output. Each stream that carries anything gets a thread, because the caller's descriptor is
//! shared and so cannot be made non-blocking. A stalled reader then holds up that thread alone.
//!
//! This runs in the supervisor, with the privileges of the user.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, splice};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::fstat;
use nix::unistd::{dup2_stdout, getpid, read, write};

use super::escapes::Filter;
use super::{Ending, Stream};

pub(super) const BUFFER: usize = 64 << 10;
pub(super) const WIDE_PIPE: usize = 1 << 20;

pub(super) struct Relay {
    pub sink: Arc<Sink>,
    /// Until the first output, when its thread takes it.
    pipe: Option<OwnedFd>,
    started: bool,
}

/// The caller's end of a stream, and the cap on it.
pub(super) struct Sink {
    pub stream: Stream,
    file: Box<dyn AsFd + Send + Sync>,
    is_pipe: bool,
    /// This is set only when the destination is a terminal.
    filter: Option<Mutex<Filter>>,
    cap: u64,
    bytes: AtomicU64,
    end: OnceLock<Option<Ending>>,
}

pub(super) enum Stop {
    OverCap,
    Failed(Errno),
}

impl From<Errno> for Stop {
    fn from(cause: Errno) -> Self {
        Self::Failed(cause)
    }
}

impl Relay {
    pub fn new(stream: Stream, file: impl AsFd + Send + Sync + 'static) -> io::Result<Self> {
        let is_pipe = fstat(&file)?.st_mode & libc::S_IFMT == libc::S_IFIFO;
        let filter = file.as_fd().is_terminal().then(Mutex::default);
        let (file, cap, end) = (Box::new(file), u64::MAX, OnceLock::new());
        let sink = Sink { stream, file, is_pipe, filter, cap, bytes: 0.into(), end };
        Ok(Self { sink: Arc::new(sink), pipe: None, started: false })
    }

    /// Before any output.
    pub fn cap(&mut self, cap: Option<u64>) {
        Arc::get_mut(&mut self.sink).expect("no thread has it yet").cap = cap.unwrap_or(u64::MAX);
    }

    pub fn reading(self, pipe: OwnedFd) -> Self {
        Self { pipe: Some(pipe), ..self }
    }

    pub fn waits_on(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Takes what `poll` said of `waits_on`.
    pub fn advance(&mut self, events: PollFlags) -> io::Result<()> {
        match self.pipe.take_if(|_| !events.is_empty()) {
            Some(pipe) if events.contains(PollFlags::POLLIN) => {
                self.start(move |sink| sink.drain(&pipe))
            }
            _ => Ok(()),
        }
    }

    /// Runs `pump` on a thread, which wakes the supervisor when it is done.
    pub fn start(
        &mut self,
        pump: impl FnOnce(&Sink) -> Result<(), Stop> + Send + 'static,
    ) -> io::Result<()> {
        let sink = Arc::clone(&self.sink);
        thread::Builder::new().spawn(move || {
            let stream = sink.stream;
            sink.end.get_or_init(|| match pump(&sink) {
                // The reader has left, and the command's next write gets SIGPIPE.
                Ok(()) | Err(Stop::Failed(Errno::EPIPE | Errno::ECONNRESET)) => None,
                Err(Stop::OverCap) => Some(Ending::OutputLimit { stream, cap: sink.cap }),
                Err(Stop::Failed(cause)) => Some(Ending::OutputLost { stream, cause }),
            });
            let _ = kill(getpid(), Signal::SIGIO);
        })?;
        self.started = true;
        Ok(())
    }

    pub fn is_done(&self) -> bool {
        self.pipe.is_none() && (!self.started || self.sink.end.get().is_some())
    }

    /// Lets the reader see the end of a standard output that the command has closed.
    pub fn release(&self) {
        if self.sink.stream == Stream::Stdout && self.is_done() && self.failure().is_none() {
            let _ = File::open("/dev/null").map(dup2_stdout);
        }
    }

    pub fn failure(&self) -> Option<Ending> {
        *self.sink.end.get()?
    }
}

impl Sink {
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    fn room(&self) -> usize {
        (self.cap - self.bytes()).min(WIDE_PIPE as u64) as usize
    }

    pub fn drain(&self, pipe: &OwnedFd) -> Result<(), Stop> {
        let mut buffer = vec![0; BUFFER];
        let mut narrow = true;
        loop {
            // Watching the sink too passes a reader's leaving on to a command that is silent.
            let mut ready = [
                PollFd::new(pipe.as_fd(), PollFlags::POLLIN),
                PollFd::new(self.file.as_fd(), PollFlags::empty()),
            ];
            wait(&mut ready[..1 + usize::from(self.is_pipe)])?;
            if ready[1].any() == Some(true) {
                return Ok(());
            }
            // Splicing to anything else would sleep with our pipe locked, and the command could not
            // finish dying while the reader stalls. Each splice takes a whole slot of the pipe, so a
            // few short ones would fill it.
            let moved = if self.is_pipe && !narrow && self.room() > 0 {
                let flags = SpliceFFlags::empty();
                let moved =
                    self.retry(|| splice(pipe, None, &self.file, None, self.room(), flags))?;
                self.bytes.fetch_add(moved as u64, Relaxed);
                moved
            } else {
                let length = read(pipe, &mut buffer)?;
                self.send(&buffer[..length])?;
                length
            };
            if moved == 0 {
                return Ok(());
            }
            if narrow && self.bytes() >= WIDE_PIPE as u64 {
                narrow = false;
                widen(pipe);
                widen(&self.file);
            }
        }
    }

    /// Delivers all of `data` that the cap admits.
    pub fn send(&self, mut data: &[u8]) -> Result<(), Stop> {
        while !data.is_empty() {
            let admitted = &data[..data.len().min(self.room())];
            if admitted.is_empty() {
                return Err(Stop::OverCap);
            }
            let taken = match &self.filter {
                Some(filter) => {
                    let mut shown = filter.lock().expect("a panic aborts").filter(admitted);
                    while !shown.is_empty() {
                        shown.drain(..self.retry(|| write(&self.file, &shown))?);
                    }
                    admitted.len()
                }
                None => self.retry(|| write(&self.file, admitted))?,
            };
            self.bytes.fetch_add(taken as u64, Relaxed);
            data = &data[taken..];
        }
        Ok(())
    }

    fn retry(&self, transfer: impl Fn() -> nix::Result<usize>) -> nix::Result<usize> {
        loop {
            match transfer() {
                Err(Errno::EAGAIN | Errno::EINTR) => {
                    wait(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLOUT)])?;
                }
                done => return done,
            }
        }
    }
}

pub(super) fn wait(ready: &mut [PollFd]) -> nix::Result<()> {
    loop {
        match poll(ready, PollTimeout::NONE) {
            Err(Errno::EINTR) => {}
            polled => return polled.map(drop),
        }
    }
}

/// Only for a stream that has proved busy: a user's wide pipes count against one small quota.
pub(super) fn widen(pipe: impl AsFd) {
    let _ = fcntl(pipe, FcntlArg::F_SETPIPE_SZ(WIDE_PIPE as i32));
}

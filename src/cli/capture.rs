//! `exec --output-format`: the sandbox writes to pipes of ours, and we print what comes as JSON.

use std::fs::File;
use std::io::{self, Read, stderr, stdout};
use std::os::fd::{AsFd, OwnedFd};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{dup2_stderr, dup2_stdout};

use super::print::Patient;
use crate::headless::exec::Encoder;
use crate::headless::{Format, Lines};
use crate::report::{REFUSED, Report};
use launcher::sys;

/// In base 64, a line is then about as long as a pipe holds.
const CHUNK: usize = 48 << 10;

pub struct Capture {
    format: Format,
    /// The caller's stdout and stderr, and our ends of the pipes in their place.
    taken: Option<([OwnedFd; 2], Option<[File; 2]>)>,
    pump: Option<JoinHandle<(Encoder, io::Result<()>)>>,
}

pub fn misused(format: Format, problem: String) -> u8 {
    let _ = Capture::new(format).finish(&Report::refused(REFUSED, problem, Duration::ZERO));
    REFUSED
}

impl Capture {
    pub fn new(format: Format) -> Self {
        Self { format, taken: None, pump: None }
    }

    /// Before the sandbox is prepared, since it takes the streams as they are then.
    pub fn take_streams(&mut self) -> io::Result<()> {
        let real = [stdout().as_fd().try_clone_to_owned()?, stderr().as_fd().try_clone_to_owned()?];
        let (output, errors) = (io::pipe()?, io::pipe()?);
        self.taken = Some((real, Some([output.0, errors.0].map(|end| OwnedFd::from(end).into()))));
        Ok(dup2_stdout(output.1).and(dup2_stderr(errors.1))?)
    }

    /// After that, since it must be the only thread then.
    pub fn start(&mut self, kill: impl Fn() + Send + 'static) -> io::Result<()> {
        let Some((real, Some(pipes))) =
            self.taken.as_mut().map(|(real, pipes)| (real, pipes.take()))
        else {
            return Ok(());
        };
        let (format, mut to) = (self.format, Patient(real[0].try_clone()?));
        self.pump = Some(sys::without_signals(|| {
            thread::spawn(move || {
                let mut lines = Lines::default();
                let mut encoder = Encoder::start(format, &mut lines);
                let pumped = pump(pipes, &mut encoder, &mut lines, &mut to).inspect_err(|_| kill());
                (encoder, pumped)
            })
        }));
        Ok(())
    }

    /// Once the sandbox is dead. Puts the streams back, and prints the rest.
    pub fn finish(self, report: &Report) -> io::Result<()> {
        if let Some(([output, errors], _)) = &self.taken {
            dup2_stdout(output).and(dup2_stderr(errors))?;
        }
        // The reader may have stalled, and these are the way out of that.
        SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]).thread_unblock()?;
        let mut lines = Lines::default();
        let (encoder, pumped) = match self.pump {
            Some(pump) => pump.join().expect("a panic aborts"),
            None => (Encoder::start(self.format, &mut lines), Ok(())),
        };
        encoder.end(report, &mut lines);
        pumped.and_then(|()| lines.flush(&mut Patient(stdout())))
    }
}

fn pump(
    pipes: [File; 2],
    encoder: &mut Encoder,
    lines: &mut Lines,
    to: &mut Patient<OwnedFd>,
) -> io::Result<()> {
    let (mut open, mut buffer): (Vec<_>, _) =
        (pipes.into_iter().enumerate().collect(), vec![0; CHUNK]);
    while !open.is_empty() {
        lines.flush(to)?;
        let watched = open.iter().map(|(_, pipe)| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        let mut watched: Vec<_> =
            watched.chain([PollFd::new(to.0.as_fd(), PollFlags::empty())]).collect();
        poll(&mut watched, PollTimeout::NONE)?;
        let mut ready: Vec<_> = watched.iter().map(|fd| fd.any() != Some(false)).collect();
        if ready.pop() == Some(true) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        for index in (0..open.len()).rev().filter(|&index| ready[index]) {
            match open[index].1.read(&mut buffer)? {
                0 => drop(open.remove(index)),
                length => encoder.output(open[index].0, &buffer[..length], lines),
            }
        }
    }
    lines.flush(to)
}

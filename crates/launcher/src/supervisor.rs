//! The host's side of a run: one loop that never blocks on the command or on the caller's streams.
//!
//! This runs in the supervisor, with the privileges of the user.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigEvent, SigSet, SigevNotify, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::termios::SpecialCharacterIndices as Key;
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::Pid;

use super::error::{Context, Error, Layer};
use super::message::{Channel, Message};
use super::relay::Relay;
use super::stdin_relay::InputRelay;
use super::streams::Outside;
use super::terminal::Terminal;
use super::{Ending, Outcome, Server, Stream, Usage};
use crate::plan::Limits;
use crate::sys;

const FORWARDED: [Signal; 8] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP];

/// Past the deadline, how long init has to report and the reader has to take what was written.
const GRACE: Duration = Duration::from_millis(250);

pub(super) fn catch_signals() -> nix::Result<SignalFd> {
    // What the caller has us ignore, as `nohup` does, is not passed on.
    let forwarded = FORWARDED.into_iter().filter(|&signal| !sys::is_ignored(signal as i32));
    let caught: SigSet = forwarded.chain([SIGWINCH, SIGCONT, SIGIO]).collect();

    (caught | SIGTTIN | SIGTTOU | SIGPIPE | SIGXFSZ).thread_block()?;
    SignalFd::with_flags(&caught, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
}

struct Run {
    channel: Arc<Channel>,
    signals: SignalFd,
    streams: Outside,
    deadline: Option<Instant>,
    /// Why we ended the run.
    cut_short: Option<Ending>,
    ended: Option<(ExitStatus, Usage)>,
    stop_requested: bool,
    continues: u64,
    /// The last signal by which the caller asked for the end, and whether it was a key.
    end_request: Option<(Signal, bool)>,
    cancelled: bool,
}

/// `clear` ends what an init that was killed has left. Also returns whether all but init are known to be dead.
pub(super) fn supervise(
    limits: &Limits,
    channel: Arc<Channel>,
    signals: SignalFd,
    mut streams: Outside,
    server: Server,
    clear: &mut dyn FnMut(),
) -> Result<(Outcome, bool), Error> {
    streams.cap(limits);
    let mut run = Run {
        channel,
        signals,
        streams,
        deadline: limits.timeout.map(|timeout| Instant::now() + timeout),
        cut_short: None,
        ended: None,
        stop_requested: false,
        continues: 0,
        end_request: None,
        cancelled: false,
    };
    let _alarm =
        limits.timeout.map(wake_after).transpose().during(Layer::Limits, "setting the deadline")?;
    run.watch(server, clear).map(|()| (run.outcome(), run.ended.is_some()))
}

/// SIGCONT reaches even a supervisor that has been stopped. It repeats, as a stop discards one.
fn wake_after(timeout: Duration) -> nix::Result<Timer> {
    let event = SigEvent::new(SigevNotify::SigevSignal { signal: SIGCONT, si_value: 0 });
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, event)?;
    timer.set(
        Expiration::IntervalDelayed(timeout.into(), (GRACE / 5).into()),
        TimerSetTimeFlags::empty(),
    )?;
    Ok(timer)
}

impl Run {
    fn watch(&mut self, server: Server, clear: &mut dyn FnMut()) -> Result<(), Error> {
        loop {
            let failure = self.relays().find_map(Relay::failure);
            if let (Some(failure), None) = (failure, self.cut_short) {
                self.cut(failure);
            }
            if self.ended.is_some() && self.relays().all(Relay::is_done) {
                return Ok(());
            }
            let now = Instant::now();
            let next = match self.deadline {
                Some(deadline) if now < deadline => Some(deadline),
                Some(_) if self.cut_short.is_none() => {
                    self.cut(Ending::Timeout);
                    self.deadline = Some(now);
                    Some(now + GRACE)
                }
                Some(deadline) if now < deadline + GRACE => Some(deadline + GRACE),
                Some(_) => return Ok(()),
                None => None,
            };
            match self.turn(next.map(|next| next - now)).errno() {
                Ok(true) => self.hear_init(server, clear)?,
                Ok(false) => {}
                // The command may have started, so this is no refusal.
                Err(cause) => {
                    self.cut(Ending::OutputLost { stream: Stream::Stdout, cause });
                    return Ok(());
                }
            }
        }
    }

    /// Waits for anything to happen, and handles it. True if init has something to say.
    fn turn(&mut self, limit: Option<Duration>) -> io::Result<bool> {
        let Outside { input_relays, relays, terminal, joined, caller, .. } = &mut self.streams;
        let (keyboard, tick) = terminal.as_ref().map_or((None, None), Terminal::waits_on);
        let init = self.ended.is_none().then(|| self.channel.socket.as_fd());
        let mut watched = vec![init, caller.as_ref().map(AsFd::as_fd)];
        watched.extend(relays.iter().map(Relay::waits_on));
        watched.extend(input_relays.iter().map(InputRelay::waits_on));
        watched.extend([Some(self.signals.as_fd()), keyboard]);

        let mut ready: Vec<_> =
            watched.iter().flatten().map(|&fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match ppoll(&mut ready, limit.into_iter().chain(tick).min().map(Into::into), None) {
            Err(Errno::EINTR) => return Ok(false),
            polled => polled?,
        };
        let mut found = ready.iter().map(|fd| fd.revents().unwrap_or(PollFlags::POLLERR));
        let events = watched.iter().map(|fd| fd.and_then(|_| found.next()));
        let events: Vec<_> = events.map(|events| events.unwrap_or(PollFlags::empty())).collect();
        let (init_spoke, caller_hung_up) = (!events[0].is_empty(), !events[1].is_empty());

        for (relay, &events) in relays.iter_mut().zip(&events[2..]) {
            relay.advance(events)?;
        }
        if self.ended.is_none() && !init_spoke && !*joined {
            relays.iter().for_each(Relay::release);
        }
        // Dropping its relay closes a kept descriptor, so that the reader sees the end.
        relays.retain(|relay| {
            relay.sink.stream != Stream::Kept || !relay.is_done() || relay.failure().is_some()
        });
        if caller_hung_up {
            self.streams.caller = None;
            self.cancelled = true;
            self.channel.send(Message::KillAll);
            self.stop_waiting(ExitStatus::from_raw(SIGKILL as i32));
        }
        // Signals are taken first, so that a read after this look at the input sends a new one.
        while let Some(signal) = self.signals.read_signal()? {
            self.handle(
                Signal::try_from(signal.ssi_signo as i32)?,
                signal.ssi_code == libc::SI_KERNEL,
            );
        }
        self.streams.input_relays.retain_mut(InputRelay::advance);
        if self.streams.terminal.as_mut().is_some_and(|terminal| !terminal.advance()) {
            self.forward(SIGHUP, true);
        }
        Ok(init_spoke)
    }

    fn hear_init(&mut self, server: Server, clear: &mut dyn FnMut()) -> Result<(), Error> {
        let (message, passed) = self.channel.receive().unzip();
        match (message, &mut self.streams.terminal) {
            (Some(Message::Listeners), _) => {
                server(passed.unwrap_or_default()).during(Layer::Egress, "starting the proxy")?
            }
            (Some(Message::Pty), Some(terminal)) => {
                let master = passed.and_then(|mut passed| passed.pop()).ok_or(Errno::EMFILE.into());
                master
                    .and_then(|master| terminal.attach(master, Arc::clone(&self.channel)))
                    .during(Layer::Streams, "connecting the terminal")?;
            }
            (Some(Message::Kept(fd, handover)), _) => self
                .streams
                .relay_kept(fd, handover, passed.unwrap_or_default())
                .during(Layer::Streams, "relaying a kept descriptor")?,
            (Some(Message::Stopped(continues)), _) if continues < self.continues => {}
            (Some(Message::Stopped(_)), _) => self.stop_too(),
            (Some(Message::Ended { status, usage }), _) => {
                self.end(ExitStatus::from_raw(status), usage);
            }
            (Some(Message::Failed(error)), _) => return Err(error),
            _ => {
                clear();
                self.end(ExitStatus::from_raw(SIGKILL as i32), Usage::default());
            }
        }
        Ok(())
    }

    fn end(&mut self, status: ExitStatus, usage: Usage) {
        self.ended = Some((status, usage));
        if self.end_request.is_some_and(|(signal, _)| status.signal() == Some(signal as i32)) {
            self.stop_waiting(status);
        }
        self.streams.finish();
    }

    /// The caller has had enough, so a stalled reader is not waited for.
    fn stop_waiting(&mut self, status: ExitStatus) {
        self.cut_short.get_or_insert(Ending::Finished(status));
        self.deadline = Some(Instant::now());
    }

    fn handle(&mut self, signal: Signal, from_terminal: bool) {
        if [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&signal) {
            self.end_request = Some((signal, from_terminal));
            self.cancelled |= matches!(signal, SIGHUP | SIGTERM);
            if self.ended.is_some() {
                return self.stop_waiting(ExitStatus::from_raw(signal as i32));
            }
        }
        let terminal = self.streams.terminal.as_ref();
        match signal {
            SIGIO => {}
            SIGWINCH => terminal.into_iter().for_each(Terminal::resize),
            SIGCONT => {
                terminal.into_iter().for_each(Terminal::resume);
                self.continues += 1;
                self.forward(SIGCONT, true);
            }
            SIGINT | SIGQUIT | SIGTSTP => {
                self.stop_requested |= signal == SIGTSTP;
                if !(from_terminal
                    && terminal.is_some_and(|terminal| terminal.send_key_signal(signal)))
                {
                    self.forward(signal, true);
                }
            }
            _ => self.forward(signal, signal == SIGHUP && terminal.is_some()),
        }
    }

    /// The command has stopped. Without a terminal, its own doing must not freeze the caller.
    fn stop_too(&mut self) {
        let terminal = self.streams.terminal.as_ref();
        if !std::mem::take(&mut self.stop_requested) && terminal.is_none()
            || self.cut_short.is_some()
        {
            return;
        }
        terminal.into_iter().for_each(Terminal::pause);
        let _ = match terminal.is_some_and(|terminal| terminal.just_typed(Key::VSUSP)) {
            true => kill(Pid::from_raw(0), SIGTSTP),
            false => raise(SIGTSTP),
        };
        // We stop here, unless there is no shell to continue us.
        let _ = SigSet::from(SIGTSTP).thread_unblock();
        let _ = SigSet::from(SIGTSTP).thread_block();
        self.handle(SIGCONT, false);
    }

    fn forward(&self, signal: Signal, to_group: bool) {
        self.channel.send(Message::Signal { signal: signal as i32, to_group });
    }

    fn cut(&mut self, why: Ending) {
        self.cut_short = Some(why);
        self.channel.send(Message::KillAll);
    }

    fn relays(&self) -> impl Iterator<Item = &Relay> {
        self.streams
            .relays
            .iter()
            .chain(self.streams.terminal.iter().map(|terminal| &terminal.relay))
    }

    fn outcome(&self) -> Outcome {
        let (status, usage) =
            self.ended.unwrap_or((ExitStatus::from_raw(SIGKILL as i32), Usage::default()));
        let [stdout_bytes, stderr_bytes] = [Stream::Stdout, Stream::Stderr].map(|stream| {
            self.relays()
                .filter(|relay| relay.sink.stream == stream)
                .map(|relay| relay.sink.bytes())
                .sum()
        });
        let ending = self.cut_short.or_else(|| self.relays().find_map(Relay::failure));
        let ending = ending.unwrap_or(Ending::Finished(status));
        let typed =
            self.streams.terminal.as_ref().is_some_and(|terminal| terminal.just_typed(Key::VINTR));
        let interrupted = status.signal() == Some(SIGINT as i32)
            && (typed || self.end_request == Some((SIGINT, true)));
        Outcome {
            interrupted,
            cancelled: self.cancelled,
            ending,
            stdout_bytes,
            stderr_bytes,
            joined: self.streams.joined,
            usage,
        }
    }
}

//! Writes a run's events on a thread of its own, so that a slow reader holds up nothing else.

use std::io::{self, ErrorKind, stdout};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::text::Text;
use crate::cli::print::{Patient, say};
use crate::headless::{About, CANCELLED, Encoder, Event, Format, Lines, Profile};
use crate::host;
use crate::runner::{CliResult, Code, Error};

pub const PATIENCE: Duration = Duration::from_secs(1);
/// How often progress is drawn, and the reader looked for.
pub const TICK: Duration = Duration::from_millis(100);

pub struct Printer {
    /// `--max-stdout` bounds what waits here.
    events: mpsc::Sender<Event>,
    written: oneshot::Receiver<Option<u8>>,
}

enum Form {
    Text(Text),
    Json { encoder: Encoder, lines: Lines, has_warnings: bool, names_patch: bool },
}

impl Printer {
    /// Also returns what tells that nothing more can be written.
    pub fn start(format: Format, profile: Profile, about: About) -> (Self, oneshot::Receiver<()>) {
        let ((events, queue), (close, closed), (done, written)) =
            (mpsc::channel(), oneshot::channel(), oneshot::channel());
        let (text, has_warnings) = (Text::new(&about.adapter), profile == Profile::Native);
        let names_patch = !about.has_patch_file;
        let form = Encoder::new(format, profile, about).map_or(Form::Text(text), |encoder| {
            Form::Json { encoder, lines: Lines::default(), has_warnings, names_patch }
        });
        let writer = thread::spawn(move || {
            let status = form.follow(&queue).err().map(status_of);
            let _ = (status.map(|_| close.send(())), done.send(status));
        });
        let last = events.clone();
        // The message of a panic could hold anything, so only its place is given.
        std::panic::set_hook(Box::new(move |panic| {
            let place = panic.location().map_or(String::new(), ToString::to_string);
            let _ = last.send(Event::End(
                Err(Code::Crashed
                    .because(format!("safe-cli crashed at {place}; please report that")))
                .into(),
            ));
            let began = Instant::now();
            while !writer.is_finished() && began.elapsed() < PATIENCE {
                thread::sleep(TICK / 10);
            }
            std::process::exit(super::FAILED.into());
        }));
        (Self { events, written }, closed)
    }

    pub fn send(&self, event: Event) {
        let _ = self.events.send(event);
    }

    /// Returns what tells that the writing is over, with the exit status if it failed.
    pub fn end(self, outcome: Result<CliResult, Error>) -> oneshot::Receiver<Option<u8>> {
        self.send(Event::End(outcome.into()));
        self.written
    }
}

/// For output that could not be written.
pub fn status_of(error: io::Error) -> u8 {
    if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) {
        return CANCELLED;
    }
    say(format_args!("writing the output failed: {}", host::describe(&error)));
    super::FAILED
}

impl Form {
    fn follow(mut self, queue: &mpsc::Receiver<Event>) -> io::Result<()> {
        loop {
            let event = match queue.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) if !host::has_reader(stdout()) => {
                    return Err(ErrorKind::BrokenPipe.into());
                }
                event => event.ok(),
            };
            let is_last = matches!(event, Some(Event::End(_)));
            match (&mut self, event) {
                (Self::Text(text), event) => text.show(event)?,
                (Self::Json { encoder, lines, has_warnings, names_patch }, Some(event)) => {
                    if let (Event::End(outcome), false) = (&event, *has_warnings) {
                        let warnings = outcome.iter().flat_map(|result| &result.warnings);
                        warnings
                            .filter(|warning| warning.severity == "error")
                            .for_each(|warning| say(&warning.message));
                        // These profiles have no member for it.
                        let work = outcome.iter().filter_map(|result| result.work.as_ref());
                        work.filter(|_| *names_patch)
                            .filter_map(|work| work.changes.whereabouts())
                            .for_each(say);
                    }
                    encoder.encode(event, lines);
                    lines.flush(&mut Patient(stdout()))?;
                }
                _ => {}
            }
            if is_last {
                return Ok(());
            }
        }
    }
}

//! A run for a person: progress on a terminal, and then the answer.

use std::io::{self, IsTerminal, Write, stderr, stdout};
use std::time::{Duration, Instant};

use nix::unistd::{getpgrp, tcgetpgrp};

use crate::cli::print::{Patient, inert, readable, say};
use crate::headless::Event;

const REDRAW: Duration = Duration::from_millis(100);
const CLEAR: &str = "\r\x1b[K";

pub struct Text {
    adapter: String,
    started: Instant,
    /// `None` until progress is drawn.
    drawn: Option<Instant>,
    characters: usize,
}

impl Text {
    pub fn new(adapter: &str) -> Self {
        // Short enough that the line never wraps.
        let adapter = inert(adapter).chars().take(20).collect();
        Self { adapter, started: Instant::now(), drawn: None, characters: 0 }
    }

    /// `None` says that time has passed. No text is shown before it has passed every check.
    pub fn show(&mut self, event: Option<Event>) -> io::Result<()> {
        let outcome = match event {
            Some(Event::End(outcome)) => *outcome,
            other => {
                if let Some(Event::Delta(text)) = other {
                    self.characters += text.chars().count();
                }
                self.draw();
                return Ok(());
            }
        };
        self.clear();
        let result = match outcome {
            Ok(result) => result,
            Err(error) => {
                say(format_args!("{}: {error}", error.code.as_str()));
                return Ok(());
            }
        };
        let mut text =
            if stdout().is_terminal() { readable(&result.content) } else { result.content };
        text.extend((!text.ends_with('\n')).then_some('\n'));
        Patient(stdout()).write_all(text.as_bytes())?;
        result.warnings.iter().for_each(|warning| say(&warning.message));
        Ok(())
    }

    fn draw(&mut self) {
        let is_shown = || {
            tcgetpgrp(stderr()) == Ok(getpgrp())
                && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
        };
        if self.drawn.unwrap_or(self.started).elapsed() >= REDRAW && is_shown() {
            let state = if self.characters == 0 {
                "waiting".into()
            } else {
                format!("{} characters", self.characters)
            };
            let _ = write!(
                stderr(),
                "{CLEAR}{}: {state}, {:.1} s",
                self.adapter,
                self.started.elapsed().as_secs_f64()
            );
            self.drawn = Some(Instant::now());
        }
    }

    fn clear(&mut self) {
        if self.drawn.take().is_some() {
            let _ = stderr().write_all(CLEAR.as_bytes());
        }
    }
}

impl Drop for Text {
    fn drop(&mut self) {
        self.clear();
    }
}

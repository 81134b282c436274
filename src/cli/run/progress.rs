//! One line of progress, on a terminal that we are the foreground of.

use std::io::{IsTerminal, Write, stderr, stdout};
use std::time::{Duration, Instant};

use nix::unistd::{getpgrp, tcgetpgrp};

const REDRAW: Duration = Duration::from_millis(100);
const CLEAR: &str = "\r\x1b[K";

pub struct Progress {
    started: Instant,
    drawn: Option<Instant>,
}

impl Progress {
    pub fn new() -> Self {
        Self { started: Instant::now(), drawn: None }
    }

    /// `line` gets the time so far.
    pub fn draw(&mut self, line: impl FnOnce(Duration) -> String) {
        let is_shown = || {
            tcgetpgrp(stderr()) == Ok(getpgrp())
                && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
        };
        if self.drawn.unwrap_or(self.started).elapsed() >= REDRAW && is_shown() {
            let _ =
                stderr().write_all((CLEAR.to_owned() + &line(self.started.elapsed())).as_bytes());
            self.drawn = Some(Instant::now());
        }
    }

    /// Before a write to standard output.
    pub fn make_way(&mut self) {
        if stdout().is_terminal() {
            self.clear();
        }
    }

    pub fn clear(&mut self) {
        if self.drawn.take().is_some() {
            let _ = stderr().write_all(CLEAR.as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}

//! A run for a person: progress on a terminal, and then the answer.

use std::io::{self, IsTerminal, Write, stdout};

use super::progress::Progress;
use crate::cli::print::{Patient, inert, readable, say};
use crate::headless::Event;
use crate::runner::Step;

pub struct Text {
    adapter: String,
    progress: Progress,
    characters: usize,
    tool_calls: usize,
}

impl Text {
    pub fn new(adapter: &str) -> Self {
        // Short enough that the line never wraps.
        let adapter = inert(adapter).chars().take(20).collect();
        Self { adapter, progress: Progress::new(), characters: 0, tool_calls: 0 }
    }

    /// `None` says that time has passed. No text is shown before it has passed every check.
    pub fn show(&mut self, event: Option<Event>) -> io::Result<()> {
        let outcome = match event {
            Some(Event::End(outcome)) => *outcome,
            other => {
                match other {
                    Some(Event::Delta(text)) => self.characters += text.chars().count(),
                    Some(Event::Step(Step::ToolRequest { .. })) => self.tool_calls += 1,
                    _ => {}
                }
                self.draw();
                return Ok(());
            }
        };
        self.progress.clear();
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
        if let Some(work) = result.work {
            let (files, calls, failed) =
                (work.changes.changed_files.len(), work.tool_calls, work.failed_tool_calls);
            let applied = if work.changes.applied { ", and applied" } else { "" };
            say(format_args!(
                "tool calls: {calls}, of which failed: {failed}; files changed{applied}: {files}"
            ));
            work.changes.whereabouts().inspect(|place| say(place));
        }
        Ok(())
    }

    fn draw(&mut self) {
        let state = match (self.tool_calls, self.characters) {
            (0, 0) => "waiting".into(),
            (0, characters) => format!("{characters} characters"),
            (calls, _) => format!("{calls} tool calls"),
        };
        self.progress
            .draw(|spent| format!("{}: {state}, {:.1} s", self.adapter, spent.as_secs_f64()));
    }
}

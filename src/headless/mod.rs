//! Output for programs. A run is one stream of events, and each format is an encoder of it.

mod anthropic;
pub mod exec;
mod lines;
pub mod native;
mod openai;

pub use lines::Lines;

use std::path::PathBuf;
use std::time::SystemTime;

use serde_json::json;

use crate::runner::{CliResult, Code, Error, Step};

pub const CANCELLED: u8 = 130;

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    /// One object, at the end
    Json,
    /// One object a line, as things happen
    StreamJson,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Profile {
    #[default]
    Native,
    /// As Claude Code prints
    Anthropic,
    /// The events of OpenAI's Responses API
    Openai,
}

/// `Start` comes first and `End` last.
pub enum Event {
    Start,
    /// Provisional, until the `Message` that it is part of.
    Delta(String),
    Step(Step),
    /// An answer finishes the open message. An error voids it.
    End(Box<Result<CliResult, Error>>),
}

/// What is known of a run from its command line.
#[derive(Debug, Clone, Default)]
pub struct About {
    pub adapter: String,
    pub model: Option<String>,
    pub audit_path: Option<PathBuf>,
    pub has_patch_file: bool,
    pub include_tool_input: bool,
    pub include_tool_output: bool,
}

trait Shape: Send {
    fn write(&mut self, event: &Event, run: &mut Session, out: &mut Lines);
}

pub struct Encoder {
    shape: Box<dyn Shape>,
    session: Session,
}

impl Encoder {
    /// `None` for text.
    pub fn new(format: Format, profile: Profile, about: About) -> Option<Self> {
        let shape: Box<dyn Shape> = match (format, profile) {
            (Format::Text, _) => return None,
            (Format::Json, _) => Box::new(native::Whole),
            (_, Profile::Native) => Box::new(native::Stream::default()),
            (_, Profile::Anthropic) => Box::new(anthropic::Stream::default()),
            (_, Profile::Openai) => Box::new(openai::Stream::default()),
        };
        Some(Self { shape, session: Session::new(about) })
    }

    /// Redacts the event, so that no shape sees what it must not show.
    pub fn encode(&mut self, mut event: Event, out: &mut Lines) {
        match &mut event {
            Event::Step(Step::ToolRequest { input, .. })
                if !self.session.about.include_tool_input =>
            {
                *input = json!({})
            }
            Event::Step(Step::ToolResult { is_error, output, .. })
                if !self.session.about.include_tool_output =>
            {
                *output =
                    format!("{}, {} bytes", if *is_error { "failed" } else { "ok" }, output.len());
            }
            _ => {}
        }
        self.shape.write(&event, &mut self.session, out);
    }
}

struct Session {
    about: About,
    started: SystemTime,
    id: String,
    last_id: u128,
    sequence: u64,
}

impl Session {
    fn new(about: About) -> Self {
        let (started, mut seed) = (SystemTime::now(), [0; 16]);
        getrandom::fill(&mut seed).expect("the kernel has random bytes");
        let mut session = Self {
            about,
            started,
            id: String::new(),
            last_id: u128::from_ne_bytes(seed),
            sequence: 0,
        };
        session.id = session.uuid();
        session
    }

    /// Of version 4. A run counts on from one random start.
    fn uuid(&mut self) -> String {
        self.last_id = self.last_id.wrapping_add(1);
        let hex = format!("{:032x}", self.last_id);
        format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
    }

    fn named(&mut self, prefix: &str) -> String {
        format!("{prefix}_{}", self.uuid().replace('-', ""))
    }

    fn next_number(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence - 1
    }

    /// Until the answer names it.
    fn model(&self) -> &str {
        self.about.model.as_deref().unwrap_or(&self.about.adapter)
    }
}

pub fn exit_code(outcome: &Result<CliResult, Error>) -> u8 {
    match outcome {
        Ok(_) => 0,
        Err(error) if error.code == Code::Cancelled => CANCELLED,
        Err(_) => 1,
    }
}

fn stop_reason(result: &CliResult) -> &'static str {
    if result.truncated { "max_tokens" } else { "end_turn" }
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

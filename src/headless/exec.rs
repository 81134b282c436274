//! The output and the report of `safe-cli exec`, as JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::Serialize;

use super::native::{Kind, VERSION, line};
use super::{About, Format, Lines, Session};
use crate::report::Report;

/// For `json`, which holds each stream in memory, when no cap is set.
pub const HELD_BYTES: u64 = 64 << 20;

/// What `safe-cli exec --output-format json` prints, on every ending.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "safe-cli exec, json")]
pub struct Object<'a> {
    #[schemars(extend("const" = VERSION))]
    schema_version: u32,
    session_id: &'a str,
    stdout_base64: String,
    stderr_base64: String,
    report: &'a Report,
}

pub struct Encoder {
    session: Session,
    /// For `json`.
    held: Option<[Vec<u8>; 2]>,
}

impl Encoder {
    pub fn start(format: Format, out: &mut Lines) -> Self {
        let (mut session, held) =
            (Session::new(About::default()), (format == Format::Json).then(Default::default));
        if held.is_none() {
            line(Kind::Start { schema_version: VERSION, command: "exec" }, &mut session, out);
        }
        Self { session, held }
    }

    /// `stream` is 0 for stdout and 1 for stderr.
    pub fn output(&mut self, stream: usize, bytes: &[u8], out: &mut Lines) {
        match &mut self.held {
            Some(held) => held[stream].extend(bytes),
            None => {
                let (stream, base64) = (["stdout", "stderr"][stream], &STANDARD.encode(bytes));
                line(Kind::Output { stream, base64 }, &mut self.session, out);
            }
        }
    }

    pub fn end(mut self, report: &Report, out: &mut Lines) {
        let Some(held) = self.held else {
            line(Kind::Report { report }, &mut self.session, out);
            let exit_code = report.exit_code;
            return line(Kind::End { success: exit_code == 0, exit_code }, &mut self.session, out);
        };
        let [stdout_base64, stderr_base64] = held.map(|bytes| STANDARD.encode(bytes));
        out.push(&Object {
            schema_version: VERSION,
            session_id: &self.session.id,
            stdout_base64,
            stderr_base64,
            report,
        });
    }
}

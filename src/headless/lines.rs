//! Whole lines of JSON, waiting to be written.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::text::is_active;

#[derive(Default)]
pub struct Lines(Vec<u8>);

impl Lines {
    pub fn push(&mut self, line: &impl Serialize) {
        line.serialize(&mut Serializer::with_formatter(&mut self.0, OneLine))
            .expect("a line is plain data");
        self.0.push(b'\n');
    }

    /// One value, as such a line with no break at its end.
    pub fn text(value: &impl Serialize) -> String {
        let mut lines = Self::default();
        lines.push(value);
        String::from_utf8_lossy(lines.0.trim_ascii_end()).into()
    }

    pub fn flush(&mut self, to: &mut impl Write) -> io::Result<()> {
        let written = to.write_all(&self.0).and_then(|()| to.flush());
        self.0.clear();
        written
    }
}

/// JSON lets through controls that a terminal obeys, and breaks at which some readers split lines.
struct OneLine;

impl Formatter for OneLine {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        mut text: &str,
    ) -> io::Result<()> {
        while let Some((at, letter)) =
            text.char_indices().find(|&(_, letter)| letter > '~' && is_active(letter))
        {
            write!(out, "{}\\u{:04x}", &text[..at], u32::from(letter))?;
            text = &text[at + letter.len_utf8()..];
        }
        out.write_all(text.as_bytes())
    }
}

//! An explanation for a terminal.

use std::fmt::Write;

use super::{CALL, Explanation, IDLE, Row, VARIABLES, WRITE};
use crate::text::inert;

const WIDTH: usize = 100;
/// Longer names do not push the other rows' columns out.
const MAX_COLUMN: usize = 34;

impl Explanation {
    pub fn text(&self) -> String {
        let mut out = inert(&format!("{}, with Landlock ABI {}", self.policy, self.landlock_abi));
        out.extend(self.description.iter().map(|description| format!(": {}", inert(description))));
        for section in &self.sections {
            out += &format!("\n{}", section.title);
            // So that it fits a screen, a built-in policy's lesser entries share their lines.
            let is_minor = |row: &&Row| {
                row.source.is_built_in
                    && ([CALL, VARIABLES, IDLE].contains(&section.title)
                        || row.what.starts_with("/dev/") && section.title == WRITE)
            };
            let (minor, mut rows): (Vec<_>, Vec<_>) = section.rows.iter().partition(is_minor);
            rows.sort_by_key(|row| row.source.is_built_in);
            let cells: Vec<_> = rows
                .iter()
                .map(|row| {
                    [Some(row.what.clone()), row.source.place(), row.source.why.clone()]
                        .map(|cell| inert(&cell.unwrap_or_default()))
                })
                .collect();
            let [first, second] = [0, 1].map(|column| {
                cells
                    .iter()
                    .map(|cells| cells[column].chars().count())
                    .filter(|&width| width <= MAX_COLUMN)
                    .max()
                    .unwrap_or(0)
            });
            for [what, place, why] in &cells {
                let _ = write!(
                    out,
                    "\n  {}",
                    format!("{what:first$}  {place:second$}  {why}").trim_end()
                );
            }
            for layer in minor.chunk_by(|one, other| one.source.file == other.source.file) {
                let names = layer.iter().map(|row| inert(&row.what));
                wrap(
                    names.chain(layer[0].source.file.iter().map(|file| format!("({file})"))),
                    &mut out,
                );
            }
        }
        out + "\n"
    }
}

fn wrap(words: impl Iterator<Item = String>, out: &mut String) {
    let mut width = WIDTH;
    for word in words {
        if width + 1 + word.len() > WIDTH {
            *out += "\n ";
            width = 1;
        }
        let _ = write!(out, " {word}");
        width += 1 + word.len();
    }
}

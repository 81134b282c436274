//! An explanation for a terminal.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::{Detail, Explanation, Row};
use crate::text::inert;

const WIDTH: usize = 100;
/// Longer names do not push the other rows' columns out.
const MAX_COLUMN: usize = 34;
/// More paths of one layer in one directory are only counted.
const MAX_NAMES: usize = 30;

impl Explanation {
    pub fn text(&self) -> String {
        let mut out = inert(&format!("{}, with Landlock ABI {}", self.policy, self.landlock_abi));
        out.extend(self.description.iter().map(|description| format!(": {}", inert(description))));
        for section in &self.sections {
            out += &format!("\n{}", section.title);
            let (mut rows, minor): (Vec<_>, Vec<_>) =
                section.rows.iter().partition(|row| row.detail == Detail::Full);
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
                wrap(summary(layer), &mut out);
            }
        }
        out + "\n"
    }
}

/// The words for the minor rows of one layer. Paths in one directory are joined as in a shell:
/// `/usr/{bin,lib}`.
fn summary(layer: &[&Row]) -> Vec<String> {
    let mut words = Vec::new();
    let mut directories: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for row in layer.iter().filter(|row| row.detail == Detail::Name) {
        match row.what.strip_prefix('/').and_then(|rest| rest.split_once('/')) {
            Some((top, name)) => directories.entry(top).or_default().push(name),
            None => words.push(row.what.clone()),
        }
    }
    for (top, names) in directories {
        if names.len() > MAX_NAMES {
            words.push(format!("{} paths in /{top}, which --json lists", names.len()));
            continue;
        }
        let mut lines: Vec<Vec<&str>> = Vec::new();
        for name in names {
            match lines.last_mut() {
                Some(line) if format!("  /{top}/{{{},{name}}}", line.join(",")).len() <= WIDTH => {
                    line.push(name)
                }
                _ => lines.push(vec![name]),
            }
        }
        words.extend(lines.iter().map(|line| match line[..] {
            [name] => format!("/{top}/{name}"),
            _ => format!("/{top}/{{{}}}", line.join(",")),
        }));
    }
    let counted = layer.iter().filter(|row| row.detail == Detail::Count).count();
    if counted > 0 {
        words.push(format!("paths that this host lacks: {counted}"));
    }
    let source = &layer[0].source;
    words.extend(source.file.as_ref().or(source.why.as_ref()).map(|from| format!("({from})")));
    words.iter().map(|word| inert(word)).collect()
}

fn wrap(words: Vec<String>, out: &mut String) {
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

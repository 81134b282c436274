//! The hunks of a unified diff.

use std::io::{self, Write};
use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput, Token};

const CONTEXT_LINES: u32 = 3;
const MAX_HEADING_BYTES: usize = 80;

pub fn write(old: &[u8], new: &[u8], whole_file: bool, out: &mut impl Write) -> io::Result<()> {
    let input = InternedInput::new(old, new);
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    let edits: Vec<_> = diff.hunks().collect();
    let old_lines = input.before.len() as u32;
    let context = if whole_file { old_lines } else { CONTEXT_LINES };
    let lines = |side: &'_ [Token], range: Range<u32>| -> Vec<&[u8]> {
        let tokens = &side[range.start as usize..range.end as usize];
        tokens.iter().map(|&token| input.interner[token]).collect()
    };

    let (mut heading, mut searched) = (Vec::new(), 0);
    for hunk in edits.chunk_by(|one, next| next.before.start - one.before.end <= 2 * context) {
        let (first, last) = (&hunk[0], &hunk[hunk.len() - 1]);
        let above = first.before.start.min(context);
        let below = (old_lines - last.before.end).min(context);
        let before = first.before.start - above..last.before.end + below;
        let after = first.after.start - above..last.after.end + below;
        let passed = lines(&input.before, searched..before.start);
        heading = passed.into_iter().rev().find_map(as_heading).unwrap_or(heading);
        searched = before.start;
        write!(out, "@@ -{} +{} @@", position(&before), position(&after))?;
        out.write_all(&heading)?;
        writeln!(out)?;

        let mut next = before.start;
        for edit in hunk {
            write_lines(b' ', lines(&input.before, next..edit.before.start), out)?;
            write_lines(b'-', lines(&input.before, edit.before.clone()), out)?;
            write_lines(b'+', lines(&input.after, edit.after.clone()), out)?;
            next = edit.before.end;
        }
        write_lines(b' ', lines(&input.before, next..before.end), out)?;
    }
    Ok(())
}

/// Git's default rule for the line that names a hunk's function.
fn as_heading(line: &[u8]) -> Option<Vec<u8>> {
    if !line.first().is_some_and(|first| first.is_ascii_alphabetic() || b"_$".contains(first)) {
        return None;
    }
    let start = line[..line.len().min(MAX_HEADING_BYTES)].utf8_chunks().next()?.valid();
    Some([b" ", start.trim_ascii_end().as_bytes()].concat())
}

fn position(lines: &Range<u32>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    }
}

fn write_lines(marker: u8, lines: Vec<&[u8]>, out: &mut impl Write) -> io::Result<()> {
    for line in lines {
        out.write_all(&[marker])?;
        out.write_all(line)?;
        if !line.ends_with(b"\n") {
            out.write_all(b"\n\\ No newline at end of file\n")?;
        }
    }
    Ok(())
}

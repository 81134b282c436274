//! Filters the output that goes to a terminal. Text passes, and so do the listed control sequences
//! (ECMA-48 and xterm's `ctlseqs`). The rest could set the clipboard, move files, reach an outer
//! terminal, or make the terminal type text of the command's choosing.
//!
//! A sequence or a character is delayed until it is whole. The terminal is thus never left inside
//! one, and no later write, on any stream, can complete it into something else.
//!
//! This runs in the supervisor, with the privileges of the user.

const BEL: char = '\x07';
const ENQ: char = '\x05';
const CAN: char = '\x18';
const SUB: char = '\x1a';
const ESC: char = '\x1b';

/// A longer sequence is dropped. This leaves room for a hyperlink.
const MAX_SEQUENCE: usize = 8192;

/// DEC private modes: keys, cursor, wrapping, screens, mouse, focus, bracketed paste, synchronised
/// output, graphemes and change notices. None switches the terminal to another syntax.
const PRIVATE_MODES: &str = "1 3 4 5 6 7 8 9 12 25 40 45 47 66 67 69 1000 1001 1002 1003 1004 1005 \
    1006 1007 1015 1016 1034 1035 1036 1039 1047 1048 1049 2004 2026 2027 2031 2048 7727 9001";

#[derive(Default)]
pub(super) struct Filter {
    /// The start of a UTF-8 character.
    partial: Vec<u8>,
    /// What has come of a sequence, from its ESC on.
    sequence: String,
}

impl Filter {
    /// Returns what may be shown now.
    pub fn filter(&mut self, data: &[u8]) -> Vec<u8> {
        let data = [&std::mem::take(&mut self.partial), data].concat();
        let mut shown = Vec::with_capacity(data.len());
        let mut chunks = data.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            chunk.valid().chars().for_each(|next| self.advance(next, &mut shown));
            let is_cut = str::from_utf8(chunk.invalid()).is_err_and(|e| e.error_len().is_none());
            if is_cut && chunks.peek().is_none() {
                self.partial = chunk.invalid().into();
                break;
            }
            for &byte in chunk.invalid() {
                // Latin-1 text passes. Lower bytes are the 8-bit controls.
                if byte >= 0xa0 && self.sequence.is_empty() {
                    shown.push(byte);
                } else {
                    self.advance(byte.into(), &mut shown);
                }
            }
        }
        shown
    }

    fn advance(&mut self, next: char, shown: &mut Vec<u8>) {
        let mut show = |text: &str| shown.extend(text.as_bytes());
        let kind = self.sequence.as_bytes().get(1).copied();
        let is_string = kind.is_some_and(|kind| b"]PX^_k".contains(&kind));
        match next {
            // In a string, ESC is the first half of the terminator ST.
            ESC | BEL if is_string => {
                if self.sequence.len() < MAX_SEQUENCE && allows_string(&self.sequence[1..]) {
                    let ends_in_bell = next == BEL && kind == Some(b']');
                    show(&self.sequence);
                    show(if ends_in_bell { "\x07" } else { "\x1b\\" });
                }
                self.sequence = if next == ESC { ESC.into() } else { String::new() };
            }
            ESC => self.sequence = ESC.into(),
            // ENQ makes the terminal type its answerback, and CAN starts a ZMODEM transfer.
            ENQ => {}
            CAN | SUB => self.sequence.clear(),
            // An 8-bit control is shown as a UTF-8 terminal shows any stray byte.
            '\u{80}'..='\u{9f}' => {
                self.sequence.clear();
                show("\u{fffd}");
            }
            _ if self.sequence.is_empty() || next < ' ' && !is_string => {
                show(next.encode_utf8(&mut [0; 4]));
            }
            _ => {
                if self.sequence.len() < MAX_SEQUENCE {
                    self.sequence.push(next);
                }
                let body = &self.sequence[1..];
                let is_whole = match kind {
                    // The Linux console's palette sequences have no terminator.
                    Some(b']') => body == "]R" || body.starts_with("]P") && body.len() >= 9,
                    _ if is_string => false,
                    Some(b'[') => next >= '@',
                    Some(_) => next >= '0',
                    None => next >= '0' && !"[]PX^_k".contains(next),
                };
                if is_whole {
                    if self.sequence.len() < MAX_SEQUENCE && allows(body) {
                        show(&self.sequence);
                    }
                    self.sequence.clear();
                }
            }
        }
    }
}

/// `body` is what follows the ESC of a sequence that is not a string.
fn allows(body: &str) -> bool {
    match body.as_bytes() {
        [b'[', ..] => allows_csi(&body[1..]),
        // Saving the cursor, keypad modes, indexing, tab stops, shifts, the visual bell and reset.
        [last] => b"6789=>DEHMNOcgno".contains(last),
        // Character sets and line sizes.
        [b'(' | b')' | b'*' | b'+' | b'#', last] => last.is_ascii_alphanumeric(),
        _ => false,
    }
}

fn allows_csi(body: &str) -> bool {
    let (prefix, rest) = body.split_at(usize::from(body.starts_with(['<', '=', '>', '?'])));
    let function = rest.trim_start_matches(|next| matches!(next, '0'..=';'));
    let mut parameters = rest[..rest.len() - function.len()].split(';');
    let is_in = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    match (prefix, function) {
        // Size queries and the title stack. Others report the title, or move the window.
        ("", "t") => parameters.next().is_some_and(|first| is_in("14 16 18 19 22 23", first)),
        ("?", "h" | "l" | "s" | "r") => parameters.all(|mode| is_in(PRIVATE_MODES, mode)),
        // The cursor's shape, and scrolling sideways.
        ("", " q" | " @" | " A") => true,
        // Editing, movement, colours, margins, soft reset, and queries that numbers answer.
        ("", _) => is_in(
            "@ A B C D E F G H I J K L M P S T X Z ` a b c d e f g h l m n r s u !p $p $x $z \"q",
            function,
        ),
        // Selective erasing, keyboard protocols, and queries of modes, features and the version.
        ("?", _) => is_in("J K S W c m n u $p", function),
        (_, _) => is_in("c m n q u", function),
    }
}

/// `body` is what lies between the ESC and the terminator.
fn allows_string(body: &str) -> bool {
    let (kind, text) = body.split_at(1);
    let (command, argument) = text.split_once(';').unwrap_or((text, ""));
    match (kind, command) {
        _ if text.contains(char::is_control) => false,
        // Titles, hyperlinks and prompt marks.
        ("k", _) | ("]", "0" | "1" | "2" | "8" | "133") => true,
        // Setting, querying and resetting colours.
        ("]", "4" | "10" | "11" | "12" | "17" | "19") => true,
        ("]", "104" | "110" | "111" | "112" | "117" | "119") => true,
        // Progress and notifications. ConEmu's other numbers run programs and macros.
        ("]", "9") => argument.starts_with("4;") || argument.starts_with(char::is_alphabetic),
        ("]", "777") => argument.starts_with("notify;"),
        // Terminals echo a query of a setting that they do not know, so only these pass. The last
        // two frame synchronised output.
        ("P", _) => matches!(text, "$qm" | "$q q" | "$qr" | "$qs" | "=1s" | "=2s"),
        _ => false,
    }
}

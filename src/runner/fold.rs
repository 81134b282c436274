//! Reduces a character to what a reader takes it for. The result is matched, and never sent.

use unicode_normalization::char::{decompose_compatible, is_combining_mark};

/// Stands for an invisible character, which may split a word or take the place of a space.
pub const GAP: char = '\x01';

/// Tag characters mirror ASCII. A screen shows nothing for them, and a model may read them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tags {
    Hidden,
    Spelled,
}

impl Tags {
    /// The readings that can differ for this text.
    pub fn readings(text: &str) -> &'static [Self] {
        // No character below plane 12 has this byte in its UTF-8.
        match memchr::memchr(0xf3, text.as_bytes()) {
            Some(_) => &[Self::Hidden, Self::Spelled],
            None => &[Self::Hidden],
        }
    }
}

/// Emits lower case without marks, `\n` for a line break, a space for other white space, and
/// [`GAP`] for what is invisible.
#[inline]
pub fn fold(c: char, tags: Tags, mut emit: impl FnMut(char)) {
    match c {
        ' '..='~' => emit(c.to_ascii_lowercase()),
        // Ideographs fold to themselves, and the tables are slow.
        '\u{4e00}'..='\u{9fff}' => emit(c),
        _ => fold_rare(c, tags, &mut emit),
    }
}

fn fold_rare(c: char, tags: Tags, emit: &mut dyn FnMut(char)) {
    if is_line_break(c) {
        emit('\n');
    } else if c.is_whitespace() || c == '\u{2800}' {
        emit(' ');
    } else if tags == Tags::Spelled && matches!(c, '\u{e0020}'..='\u{e007e}') {
        emit(char::from(c as u8).to_ascii_lowercase());
    } else if is_invisible(c) {
        emit(GAP);
    } else if let Some(plain) = punctuation(c) {
        emit(plain);
    } else {
        decompose_compatible(c, |part| match part {
            _ if part.is_ascii() => emit(part.to_ascii_lowercase()),
            _ if is_combining_mark(part) => {}
            'ß' | 'ẞ' => "ss".chars().for_each(&mut *emit),
            // These capitals look like other Latin letters than their lower case does.
            'Η' => emit('h'),
            'Μ' => emit('m'),
            'Ν' => emit('n'),
            'Υ' => emit('y'),
            _ => part.to_lowercase().for_each(|lower| emit(latin(lower))),
        });
    }
}

pub fn is_line_break(c: char) -> bool {
    matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

/// Controls, Unicode's `Default_Ignorable_Code_Point`, and the annotation characters.
fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
            | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// Comes before decomposition, which would turn some of these into dots, spaces or nothing.
fn punctuation(c: char) -> Option<char> {
    match c {
        '\u{2d0}' | '\u{2f8}' | '\u{589}' | '\u{5c3}' | '\u{703}' | '\u{704}' | '\u{903}'
        | '\u{a83}' | '\u{1361}' | '\u{1365}' | '\u{1366}' | '\u{16ec}' | '\u{1803}'
        | '\u{1804}' | '\u{1809}' | '\u{205a}' | '\u{2236}' | '\u{2237}' | '\u{2254}'
        | '\u{2982}' | '\u{a4fd}' | '\u{a6f4}' | '\u{a789}' | '\u{fe30}' | '\u{10781}' => Some(':'),
        '‘' | '’' | 'ʼ' | '´' => Some('\''),
        '“' | '”' | '„' | '«' | '»' => Some('"'),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        '。' => Some('.'),
        _ => None,
    }
}

/// Cyrillic, Greek, Armenian and Latin letters that pass for an ASCII one in either case.
fn latin(lower: char) -> char {
    match lower {
        'а' | 'α' | 'ɑ' | 'ᴀ' => 'a',
        'в' | 'ь' | 'β' | 'ʙ' => 'b',
        // The lunate sigma decomposes to these sigmas.
        'с' | 'ς' | 'σ' | 'ᴄ' => 'c',
        'ԁ' | 'đ' | 'ᴅ' => 'd',
        'е' | 'є' | 'ε' | 'ᴇ' => 'e',
        'ϝ' | 'ꜰ' => 'f',
        'ԍ' | 'ց' | 'ɡ' | 'ɢ' => 'g',
        'н' | 'һ' | 'հ' | 'ʜ' => 'h',
        'і' | 'ι' | 'ı' | 'ɩ' | 'ɪ' => 'i',
        'ј' | 'ϳ' | 'ȷ' | 'ᴊ' => 'j',
        'к' | 'κ' | 'ᴋ' => 'k',
        'ӏ' | 'ł' | 'ǀ' | 'ʟ' => 'l',
        'м' | 'ᴍ' => 'm',
        'п' | 'η' | 'ո' | 'ɴ' => 'n',
        'о' | 'ο' | 'օ' | 'ø' | 'ᴏ' => 'o',
        'р' | 'ρ' | 'ᴘ' => 'p',
        'ԛ' => 'q',
        'г' | 'ʀ' => 'r',
        'ѕ' | 'ꜱ' => 's',
        'т' | 'τ' | 'ᴛ' => 't',
        'υ' | 'μ' | 'ս' | 'ᴜ' => 'u',
        'ѵ' | 'ν' | 'ᴠ' => 'v',
        'ԝ' | 'ω' | 'ᴡ' => 'w',
        'х' | 'χ' => 'x',
        'у' | 'ү' | 'γ' | 'ʏ' => 'y',
        'ζ' | 'ᴢ' => 'z',
        _ => lower,
    }
}

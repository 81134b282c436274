//! Text of others', made safe for a terminal or a shell.

use std::path::Path;

/// Escapes what could move the cursor, start a line or reorder text.
pub fn inert(text: &str) -> String {
    let escape = |letter: char| {
        if is_active(letter) { letter.escape_default().to_string() } else { letter.into() }
    };
    text.chars().map(escape).collect()
}

/// For a model's answer: as `inert`, but lines, tabs and the joiners of emoji and scripts stay.
pub fn readable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.replace("\r\n", "\n").chars() {
        match is_active(letter) && !matches!(letter, '\n' | '\t' | '\u{200c}' | '\u{200d}') {
            true => shown.extend(letter.escape_default()),
            false => shown.push(letter),
        }
    }
    shown
}

pub fn is_active(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `path` as one word of a shell command.
pub fn quoted(path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+@:,".contains(byte);
    match path.to_str() {
        Some(text) if bytes.iter().all(plain) => text.into(),
        Some(text) if !text.contains(is_active) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => {
            let escape = |byte: &u8| {
                if plain(byte) { char::from(*byte).into() } else { format!("\\{byte:03o}") }
            };
            format!("$'{}'", bytes.iter().map(escape).collect::<String>())
        }
    }
}

//! Our own output. Paths and policy text in it may be hostile, and stay text.

use std::fmt::Display;
use std::io::{Write, stderr, stdout};
use std::path::Path;

use crate::host;
use crate::report::REFUSED;

/// One line on standard error.
pub fn say(message: impl Display) {
    let _ = stderr().write_all(format!("safe-cli: {}\n", inert(&message.to_string())).as_bytes());
}

/// Says each line. Unless `patient`, a stalled reader loses them and does not hold us up.
pub fn say_all(lines: &[String], patient: bool) {
    lines.iter().take_while(|_| patient || host::takes_writes(stderr())).for_each(say);
}

/// Writes standard output, and returns the exit status.
pub fn out(text: &str) -> u8 {
    let mut stream = stdout();
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            say(format_args!("writing the output failed: {}", host::describe(&error)));
            REFUSED
        }
        _ => 0,
    }
}

/// Escapes what could move the cursor, start a line or reorder text.
pub fn inert(text: &str) -> String {
    let escape = |letter: char| {
        if is_active(letter) { letter.escape_default().to_string() } else { letter.into() }
    };
    text.chars().map(escape).collect()
}

fn is_active(letter: char) -> bool {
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

//! Adds the user's `--config` to each `safe-cli workspace` command that a message suggests, since
//! without it the command would look in another cache.

use std::sync::OnceLock;

use crate::settings::Source;
use crate::text::quoted;

const START: &str = "`safe-cli workspace ";

static FLAGS: OnceLock<String> = OnceLock::new();

/// Notes the flags of this process's command line.
pub fn remember(source: &Source) {
    let mut flags = String::new();
    if let Some(config) = &source.config {
        flags += &format!(" --config {}", quoted(config));
    }
    if source.allow_outside_cache_root {
        flags += " --allow-outside-cache-root";
    }
    let _ = FLAGS.set(flags);
}

pub fn complete(message: &str) -> String {
    let end = format!("{}`", FLAGS.get().map_or("", String::as_str));
    let mut parts = message.split(START);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| text + START + &part.replacen('`', &end, 1))
}

//! Keeps git working inside, and keeps the command from steering git on the host.

mod config;
mod error;
mod excludes;
mod guard;
mod history;
mod index;
mod objects;
mod protect;
mod redact;
mod repository;
mod settings;

pub use error::Error;
pub use excludes::excludes;
pub use guard::{Blocked, Guards};
pub(super) use history::check_history;
pub use history::{HIDDEN_SECRET, HistoryError};
pub use objects::object_stores;
pub(super) use protect::protect;
pub use redact::{redact_config, redact_urls};
pub use repository::GitDirectories;
pub(super) use repository::find;
pub(super) use settings::carry_settings;

/// A fuzz target for the index and the config.
#[cfg(any(test, feature = "fuzz"))]
pub fn fuzz_git(bytes: &[u8]) {
    index::parse(bytes, 20, &mut index::Index::new());
    // Whatever a setting held, it is written as that one setting.
    for setting in config::parse(bytes) {
        let again = config::parse(&config::write("user.name", None, &setting.value));
        assert!(again.len() == 1 && again[0].value == setting.value);
    }
}

//! Keeps git working inside, and keeps the command from steering git on the host.

mod config;
mod error;
mod guard;
mod history;
mod index;
mod protect;
mod repository;
mod settings;

pub use error::Error;
pub use guard::{Blocked, Guards};
pub use history::HistoryError;
pub(super) use history::check_history;
pub(super) use protect::protect;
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

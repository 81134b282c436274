//! Keeps git working inside, and keeps the command from steering git on the host.
//!
//! Before a run, `repository` and `survey` find the repositories, `protect` makes what git obeys in
//! them read-only, and `settings` gives git the user's config. Afterwards `guard` has `vet` check
//! what no mount could cover.

mod alternates;
mod config;
mod config_writes;
mod effective;
mod error;
mod excludes;
mod guard;
mod history;
mod hooks;
pub(crate) mod index;
mod keys;
mod obeyed;
mod objects;
mod protect;
mod quarantine;
mod redact;
mod repository;
mod settings;
mod survey;
mod user;
mod vet;
mod visibility;

pub(super) use config::include;
pub use effective::GitSettings;
pub use error::Error;
pub use excludes::excludes;
pub use guard::{Blocked, Guards};
pub(super) use history::check_history;
pub use history::{HIDDEN_SECRET, HistoryError};
pub use obeyed::Obeyed;
pub use objects::object_stores;
pub(super) use protect::protect;
pub use redact::{redact_config, redact_urls};
pub use repository::GitDirectories;
pub(super) use repository::{Copied, find};
pub(super) use settings::{SYSTEM_CONFIG, carry_settings};

/// A fuzz target for the index and the config.
#[cfg(any(test, feature = "fuzz"))]
pub fn fuzz_git(bytes: &[u8]) {
    index::parse(bytes, 20, |_, _| {});
    // Whatever a setting held, it is written as that one setting.
    for setting in config::parse(bytes).settings {
        assert_eq!(config::parse(&setting.text()).settings, [setting]);
    }
}

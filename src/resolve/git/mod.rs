//! Keeps git working inside, and keeps the command from steering git on the host.

mod config;
mod guard;
mod index;
mod masks;
mod protect;
mod repository;
mod settings;

pub use guard::Guard;
pub(super) use masks::pass_over;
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

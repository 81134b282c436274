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

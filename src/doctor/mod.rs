//! Finds out which layers this host has by using each, and says how to get the missing ones.

mod advice;
mod probes;

pub use advice::{fix, landlock_lacks};
pub use probes::examine;

#[derive(serde::Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    pub detail: String,
    pub fix: Option<String>,
}

//! Finds out which layers this host has by using each, and says how to get the missing ones.

mod advice;
mod probes;

pub use advice::landlock_lacks;
pub use probes::examine;

/// The error, and its fix if one is known.
pub fn advise(error: &crate::launcher::Error) -> String {
    advice::fix(error.layer, error.cause())
        .map_or(error.to_string(), |fix| format!("{error}; {fix}"))
}

#[derive(serde::Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    pub detail: String,
    pub fix: Option<String>,
}

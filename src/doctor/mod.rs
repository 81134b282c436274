//! Finds out which layers this host has by using each, and says how to get the missing ones.

mod advice;
mod probes;

pub use advice::landlock_lacks;
pub use probes::examine;

use launcher::{self, Layer};

/// The error, and its fix if one is known.
pub fn advise(error: &launcher::Error) -> String {
    let Some(fix) = advice::fix(error.layer, error.cause()) else { return error.to_string() };
    match error.layer {
        Layer::Namespaces | Layer::Capabilities | Layer::Proc => {
            format!(
                "{error}; {fix}; failing that, `exec --isolation landlock` is a weaker sandbox that needs no namespace"
            )
        }
        _ => format!("{error}; {fix}"),
    }
}

#[derive(serde::Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    /// A run with no options needs it.
    pub required: bool,
    pub detail: String,
    pub fix: Option<String>,
}

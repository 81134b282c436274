//! Watches a run to learn what the command lacked. It only looks: the sandbox is the same with it
//! as without, and the kernel decides every call.

mod calls;
mod denials;
mod tracer;

pub use denials::{Denial, Remedy, Subject, explain};
pub use tracer::Tracer;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// What failed in a run, as the command saw it.
#[derive(Default)]
pub struct Observations {
    paths: BTreeMap<PathBuf, BTreeSet<Access>>,
    /// Each refused call, with the name that would allow it if any does.
    calls: BTreeSet<(&'static str, Option<&'static str>)>,
    /// There were more paths than are kept.
    pub incomplete: bool,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Execute,
    Connect,
    Write,
    /// Adding, removing or renaming an entry, which is a write to its directory.
    #[serde(rename = "write")]
    Reshape,
    Call,
}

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
    /// What succeeded, if that was asked for.
    pub used: Option<Used>,
}

#[derive(Default)]
pub struct Used {
    pub paths: BTreeMap<PathBuf, BTreeSet<Access>>,
    /// Those of the paths that were opened, and not just looked at.
    pub opened: BTreeSet<PathBuf>,
    /// Calls, and the uses of them that a policy can name.
    pub calls: BTreeSet<&'static str>,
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

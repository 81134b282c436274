//! Watches a run to learn what the command lacked. It only looks: the sandbox is the same with it
//! as without, and the kernel decides every call.
//!
//! `tracer` keeps a `Process` for each program. `lack` finds the misses that the sandbox caused,
//! `evidence` those that mattered, and `ahead` those that would come next. `denials` finds the flags
//! for them: `scope` chooses how much to grant, `sensitive` what never to suggest, and `probe` plans
//! with the result.

mod ahead;
mod calls;
mod denials;
mod evidence;
mod flag;
mod lack;
mod probe;
mod process;
mod scope;
mod sensitive;
mod tracer;

pub use denials::{Denial, Remedy, Subject, explain};
pub use flag::Flag;
pub use tracer::Tracer;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use process::Process;

/// What failed in a run, as the command saw it.
#[derive(Default)]
pub struct Observations {
    /// Those that missed something, or failed.
    processes: Vec<Process>,
    /// The files that the command opened for writing, or renamed.
    written: BTreeSet<PathBuf>,
    made_directories: BTreeSet<PathBuf>,
    /// The command itself exited with a status other than 0, or was killed.
    failed: bool,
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

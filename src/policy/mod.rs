//! Policies: their format, and how files and flags compose into one.

mod compose;
mod entry;
pub mod format;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
pub mod network;
mod pattern;
mod route;
mod source;
pub mod syscalls;
mod variables;

pub use compose::Composer;
pub use pattern::DenyPattern;
pub use source::BUILT_IN;
pub use variables::{expand, literal, path};

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;

use crate::binary::Digest;
use crate::jsonc::unknown;

/// Every layer of a run, composed. Variables are expanded; nothing has been looked up on the host.
#[derive(Debug, Default)]
pub struct Policy {
    /// That of the last layer.
    pub description: Option<String>,
    pub command: Option<Rule<PathBuf>>,
    /// The command must match each.
    pub digests: Vec<Rule<Digest>>,
    pub read: Vec<PathRule>,
    pub write: Vec<PathRule>,
    pub connect: Vec<PathRule>,
    pub deny: Vec<PathRule>,
    /// In order, since an exception takes back only what comes before it.
    pub deny_patterns: Vec<Rule<DenyPattern>>,
    pub private: Vec<PathRule>,
    /// A directory of the host's that serves as home, in place of the private one.
    pub home: Option<PathRule>,
    pub programs: Vec<Rule<String>>,
    /// What may run besides the command. `None` for whatever is granted.
    pub execute: Option<Vec<PathRule>>,
    pub network: network::Network,
    pub syscalls: syscalls::Selection,
    /// In order; the last one for a name wins.
    pub env: Vec<Rule<Variable>>,
    pub git: format::Git,
    pub limits: format::Limits,
    pub landlock_abi: Option<Rule<u8>>,
    /// The files that the layers came from.
    pub files: Vec<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct Rule<T> {
    pub value: T,
    pub why: Option<String>,
    pub origin: Origin,
}

pub type PathRule = Rule<Place>;

#[derive(Debug, Clone)]
pub struct Place {
    pub path: PathBuf,
    pub optional: bool,
    /// It depends on where safe-cli was started.
    pub relative: bool,
}

#[derive(Debug, Clone)]
pub enum Variable {
    /// A name, or a prefix and `*`.
    Pass(OsString),
    Set(OsString, OsString),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Origin {
    Flag(&'static str),
    File { name: Rc<str>, line: usize },
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Flag(flag) => out.write_str(flag),
            Self::File { name, line } => write!(out, "{name}:{line}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct Error {
    pub origin: Origin,
    pub problem: String,
}

impl Origin {
    pub fn is_built_in(&self) -> bool {
        let built_in = |name: &str| {
            BUILT_IN
                .iter()
                .any(|(known, _)| Some(*known) == name.strip_prefix(source::BUILT_IN_PREFIX))
        };
        matches!(self, Self::File { name, .. } if built_in(name))
    }

    /// Whether both are lines of one file, or values of one flag.
    pub fn is_same_layer(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { name, .. }, Self::File { name: other, .. }) => name == other,
            _ => self == other,
        }
    }

    pub fn error(&self, problem: impl Into<String>) -> Error {
        Error { origin: self.clone(), problem: problem.into() }
    }

    pub fn rule<T>(&self, value: T) -> Rule<T> {
        Rule { value, why: None, origin: self.clone() }
    }
}

//! The flags of `exec` that can be suggested.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::text::quoted;

/// In the order in which they are printed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flag {
    Policy(&'static str),
    Program(PathBuf),
    Read(PathBuf),
    Write(PathBuf),
    Deny(PathBuf),
    AllowSyscall(&'static str),
}

impl Flag {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Policy(_) => "--policy",
            Self::Program(_) => "--program",
            Self::Read(_) => "--read",
            Self::Write(_) => "--write",
            Self::Deny(_) => "--deny",
            Self::AllowSyscall(_) => "--allow-syscall",
        }
    }

    pub fn value(&self) -> &OsStr {
        match self {
            Self::Policy(name) | Self::AllowSyscall(name) => name.as_ref(),
            Self::Program(path) | Self::Read(path) | Self::Write(path) | Self::Deny(path) => {
                path.as_os_str()
            }
        }
    }

    /// Names the working directory `.`, as its user would.
    pub(super) fn seen_from(self, cwd: Option<&Path>) -> Self {
        match self {
            Self::Read(path) if Some(&*path) == cwd => Self::Read(".".into()),
            Self::Write(path) if Some(&*path) == cwd => Self::Write(".".into()),
            other => other,
        }
    }
}

/// As it is typed in a shell.
impl fmt::Display for Flag {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {}", self.name(), quoted(self.value().as_ref()))
    }
}

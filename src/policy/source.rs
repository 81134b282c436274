//! Finds and reads a policy: a built-in one by name, or a file by path.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::format::Document;
use super::{Error, Origin, unknown};
use crate::host;
use crate::jsonc::{self, Format};

macro_rules! built_in {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../policies/", $name, ".json")))),*]
    };
}

pub const BUILT_IN: [(&str, &str); 14] = built_in!(
    "default",
    "system-settings",
    "strict",
    "git",
    "python",
    "node",
    "rust",
    "agent",
    "claude-code-terminal",
    "model-call",
    "claude-code",
    "codex",
    "gemini",
    "opencode"
);

pub(super) const BUILT_IN_PREFIX: &str = "built-in ";
const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    BuiltIn(&'static str, &'static str),
    File(PathBuf),
}

impl Source {
    /// A plain word is only ever a built-in name, so no file is picked up by accident.
    pub fn find(name: &Path, directory: Option<&Path>, origin: &Origin) -> Result<Self, Error> {
        if name.as_os_str().as_bytes().iter().any(|byte| b"/.".contains(byte)) {
            return Ok(Self::File(directory.map_or(name.into(), |directory| directory.join(name))));
        }
        let name = name.to_string_lossy();
        match BUILT_IN.iter().find(|(known, _)| *known == name) {
            Some(&(name, text)) => Ok(Self::BuiltIn(name, text)),
            None => {
                let problem = unknown("built-in policy", &name, BUILT_IN.map(|(name, _)| name));
                Err(origin.error(format!("{problem}; for a file, write ./{name}")))
            }
        }
    }

    pub fn name(&self) -> Rc<str> {
        match self {
            Self::BuiltIn(name, _) => format!("{BUILT_IN_PREFIX}{name}").into(),
            Self::File(path) => path.to_string_lossy().into(),
        }
    }

    pub fn read(&self, origin: &Origin) -> Result<Document, Error> {
        match self {
            Self::BuiltIn(_, text) => parse(self.name(), text.as_bytes()),
            Self::File(path) => read_file(path, origin),
        }
    }
}

pub(super) fn read_file<T: Format>(path: &Path, origin: &Origin) -> Result<T, Error> {
    let bytes = File::open(path).and_then(|file| host::read_at_most(file, MAX_BYTES));
    let bytes = bytes.map_err(|error| {
        origin.error(format!(
            "cannot read the {} {}: {}",
            T::NAME,
            path.display(),
            host::describe(&error)
        ))
    })?;
    parse(path.to_string_lossy().into(), &bytes)
}

fn parse<T: Format>(name: Rc<str>, bytes: &[u8]) -> Result<T, Error> {
    jsonc::parse(bytes).map_err(|problem| {
        Origin::File { name, line: problem.line.unwrap_or(1) }.error(problem.problem)
    })
}

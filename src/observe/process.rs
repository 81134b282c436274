//! What one program did between its exec and its end: what it missed, and how it took that.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use super::Access;

/// Error messages come last, so this much is kept of the end of a program's output.
const MAX_OUTPUT: usize = 8192;
const MAX_ARGUMENTS: usize = 1024;

#[derive(Default)]
pub(super) struct Process {
    pub argv: Vec<OsString>,
    pub cwd: PathBuf,
    pub misses: BTreeMap<Target, Miss>,
    /// The misses since it last opened a file.
    recent: BTreeSet<Target>,
    /// Those of them that came after its last write to stderr.
    unreported: Vec<Target>,
    /// The end of what it wrote to stdout and stderr after its first miss.
    pub output: Vec<u8>,
    /// It exited with a status other than 0, or was killed.
    pub failed: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Path(PathBuf, Access),
    /// A refused call, with the name that would allow it if any does.
    Call(&'static str, Option<&'static str>),
    /// It could not trace another process, because that one has us as its tracer.
    Tracing,
    /// A call of another architecture, for which the filter kills.
    ForeignCall,
}

#[derive(Default, Clone, Copy)]
pub(super) struct Miss {
    /// It tried to use the target, and did not just ask whether it is there.
    pub is_use: bool,
    /// It opened no file between this miss and a write to stderr.
    pub before_message: bool,
    /// It opened no file between this miss and its failure.
    pub before_failure: bool,
}

impl Miss {
    pub fn is_last(&self) -> bool {
        self.before_message || self.before_failure
    }
}

impl Process {
    pub fn of(pid: Pid) -> Self {
        let cwd = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
        let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let words = line.strip_suffix(b"\0").unwrap_or(&line).split(|&byte| byte == 0);
        let argv = words.take(MAX_ARGUMENTS).map(|word| OsStr::from_bytes(word).into()).collect();
        Self { argv, cwd, ..Self::default() }
    }

    pub fn name(&self) -> &str {
        let name = self.argv.first().and_then(|first| Path::new(first).file_name());
        name.and_then(OsStr::to_str).unwrap_or_default()
    }

    pub fn miss(&mut self, target: Target, is_use: bool) {
        self.misses.entry(target.clone()).or_default().is_use |= is_use;
        if self.recent.insert(target.clone()) {
            self.unreported.push(target);
        }
    }

    /// Opening a file shows that it went on, unless that is to translate an error message.
    pub fn opened(&mut self, path: &Path) {
        let is_locale = |part: &OsStr| part == "gconv" || part.as_bytes().starts_with(b"locale");
        if !path.iter().any(is_locale) {
            self.went_on();
        }
    }

    /// A later failure is not blamed on what it has missed so far.
    pub fn went_on(&mut self) {
        self.recent.clear();
        self.unreported.clear();
    }

    pub fn printed(&mut self, bytes: &[u8], is_stderr: bool) {
        self.output.extend(bytes);
        self.output.drain(..self.output.len().saturating_sub(MAX_OUTPUT));
        if is_stderr {
            for target in self.unreported.drain(..) {
                self.misses.entry(target).or_default().before_message = true;
            }
        }
    }

    pub fn ended(&mut self, failed: bool) {
        self.failed = failed;
        self.unreported = Vec::new();
        for target in mem::take(&mut self.recent).into_iter().filter(|_| failed) {
            self.misses.entry(target).or_default().before_failure = true;
        }
    }
}

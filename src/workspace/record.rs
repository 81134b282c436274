//! What a kept workspace says about itself in `record.json`. This is a stored format.

use std::path::PathBuf;

use nix::sys::stat::FileStat;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// The top of the work tree, or the plain directory.
    #[serde(with = "percent_encoded")]
    pub repository: PathBuf,
    /// The name of the last run's program. Its arguments can hold secrets, and are not stored.
    pub program: String,
    /// When the first run began to copy the repository.
    pub created: Time,
    /// When the last run began to copy it.
    pub copied: Time,
    /// The changes that the repository does not have, sorted by path.
    pub pending: Vec<Change>,
    /// Each apply that has not been undone, the last one last.
    pub applied: Vec<Applied>,
    /// The steps that no undo will reverse: those at a path that the host had changed again, and the
    /// forced steps of an undo. What they displaced stays stored. This only grows.
    pub unreversed: Vec<Step>,
    /// The refs that were made in the user's repositories.
    pub refs: Vec<Ref>,
    /// The lowest number that no stored file has had.
    pub next_file: u64,
}

impl Record {
    /// Every step that may have displaced a file of the user's.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.applied.iter().flat_map(|applied| &applied.steps).chain(&self.unreversed)
    }
}

/// Seconds and nanoseconds since 1970.
pub type Time = (i64, i64);

/// The difference that runs made to one path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// From the repository's top. It is absolute in a git directory that lies outside the work tree.
    #[serde(with = "percent_encoded")]
    pub path: PathBuf,
    pub class: Class,
    /// What the command started from. Its contents are stored only for `Class::Source`, and not
    /// always then.
    pub old: Option<Entry>,
    /// What the command left. The contents of a file or link are always stored.
    pub new: Option<Entry>,
    /// The id of the old contents in the repository, if git's index had the file as unmodified.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_blob: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// Tracked, or at least not ignored. It is in the patch.
    Source,
    /// Git ignores it. It is applied, and is not in the patch.
    Ignored,
    /// Objects, refs, the index and the like, in a git directory that was there before the run. It
    /// serves later runs in the workspace, and is never applied.
    Git,
    /// What git on the host would obey, or the policy denies. It is named, and never applied.
    Protected,
}

/// One version of a file, link or directory.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// `st_mode`, with the type.
    pub mode: u32,
    /// 0 for a directory.
    pub size: u64,
    pub modified: Time,
    /// The number of the stored file or link that has the contents. Its own mode and times mean nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<u64>,
}

impl Entry {
    pub fn is_dir(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }

    pub fn is_link(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFLNK
    }
}

impl From<&FileStat> for Entry {
    fn from(stat: &FileStat) -> Self {
        let is_dir = stat.st_mode & libc::S_IFMT == libc::S_IFDIR;
        Self {
            mode: stat.st_mode,
            size: if is_dir { 0 } else { stat.st_size as u64 },
            modified: (stat.st_mtime, stat.st_mtime_nsec),
            file: None,
        }
    }
}

/// One apply, with all that is needed to undo it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Applied {
    pub time: Time,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub change: Change,
    /// What the repository had there. The contents of a file or link are stored.
    pub displaced: Option<Entry>,
    /// What it had there afterwards.
    pub installed: Option<Entry>,
    /// The user and group of a displaced directory. A stored file has its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<(u32, u32)>,
    /// What was displaced is not what the change expected.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_forced: bool,
}

impl Step {
    /// Whether the repository needed nothing at this path.
    pub fn is_noop(&self) -> bool {
        self.displaced == self.installed
    }
}

/// A branch, tag, stash or detached `HEAD` that a run made or moved.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ref {
    /// The work tree that has it, from the repository's top. It is empty but for a submodule or
    /// a nested repository.
    #[serde(with = "percent_encoded")]
    pub work_tree: PathBuf,
    /// Its full name there, such as `refs/safe-cli/ID/heads/fix`.
    pub name: String,
    pub object: String,
}

/// JSON has no form for a name that is not UTF-8.
pub mod percent_encoded {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
    use serde::{Deserialize, Deserializer, Serializer};

    const ENCODED: &AsciiSet = &CONTROLS.add(b'%');

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&percent_encode(path.as_os_str().as_bytes(), ENCODED))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        let text = String::deserialize(from)?;
        Ok(OsString::from_vec(percent_decode_str(&text).collect()).into())
    }
}

//! Where the copy of one directory lies during a run.
//!
//! Most paths are copied, which makes a snapshot of them. Large ignored directories and files, and
//! git's object stores, are *overlaid*: the command sees the original's through overlayfs, and what
//! it writes there goes to the upper layer.
//!
//! ```text
//! upper/COPY/src/main.c        a copied file
//! upper/COPY/node_modules/     the empty mount point of an overlaid path
//! upper/node_modules/x.js      an overlaid file, once it has been written
//! work/  merged/               the overlay's own
//! upper/STAGING, rebuilding    exist while a directory is rebuilt in the upper layer
//! ```
//!
//! With nothing overlaid, the command gets `upper/COPY` itself. Otherwise one overlay, whose lower
//! layer is the original, is mounted on `merged`. The command never sees its top: it gets
//! `merged/COPY`, and on each mount point in that, the path of the same name from `merged`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A repository that has a file of this name at its top is copied whole.
pub const COPY: &str = ".safe-cli-copy";
/// Where a directory is put together before it replaces one of the lower layer.
pub const STAGING: &str = ".safe-cli-staging";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layers {
    /// The work tree, or a git directory that lies outside it.
    #[serde(with = "super::record::percent_encoded")]
    pub original: PathBuf,
    #[serde(with = "super::record::percent_encoded")]
    pub directory: PathBuf,
    /// Paths from the original's top, of which none is beneath another. When the command removes
    /// or renames one, its mount goes, and a whiteout takes its place in the upper layer.
    pub overlaid: BTreeSet<OsString>,
}

impl Layers {
    pub fn upper(&self) -> PathBuf {
        self.directory.join("upper")
    }

    pub fn copy(&self) -> PathBuf {
        self.upper().join(COPY)
    }

    pub fn work(&self) -> PathBuf {
        self.directory.join("work")
    }

    pub fn merged(&self) -> PathBuf {
        self.directory.join("merged")
    }

    /// A symbolic link whose target is the path that `STAGING` is complete enough to replace.
    pub fn rebuilding(&self) -> PathBuf {
        self.directory.join("rebuilding")
    }

    /// Whether `path`, from the original's top, is overlaid or lies beneath a path that is.
    pub fn is_overlaid(&self, path: &Path) -> bool {
        !self.overlaid.is_empty()
            && path.ancestors().any(|above| self.overlaid.contains(above.as_os_str()))
    }

    /// Where the workspace's own version of `path` lies, if it has one.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let top = if self.is_overlaid(path) { self.upper() } else { self.copy() };
        top.iter().chain(path).collect()
    }
}

//! What a run's copy held when the command started. It is on disk during the run, so that another
//! process can collect the changes if this one is killed.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::layers::Layers;
use super::record::Time;
use super::{Error, at, refs};
use crate::host::tree::Mark;

/// In the run's directory.
pub const MANIFEST: &str = "manifest";
/// In the run's directory: one after another, the contents of the files that git has no copy of.
pub const BASES: &str = "bases";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// The work tree, and then the git directory if that lies outside it.
    pub trees: Vec<CopiedTree>,
    /// The repository itself if it is one, its submodules, and the repositories nested in it.
    pub repositories: Vec<refs::Repository>,
    /// The topmost paths that were ignored, from the repository's top.
    pub ignored: PathSet,
    /// The absolute paths that no apply may change.
    pub protected: PathSet,
    /// Paths whose pending changes the policy denies, and which the copy therefore lacks.
    pub unrestored: PathSet,
}

#[derive(Serialize, Deserialize)]
pub struct CopiedTree {
    pub layers: Layers,
    /// By the path from the original's top.
    pub files: HashMap<OsString, Copied>,
}

/// A file, link or directory, as it was when it was copied.
#[derive(Serialize, Deserialize)]
pub struct Copied {
    /// `None` for a mount point, and for the placeholder of what is denied or cannot be read.
    pub original: Option<(Mark, Time)>,
    pub copy: Mark,
    pub is_tracked: bool,
    pub base: Base,
}

/// Where the copied contents can be had if the host and the command both change the file.
#[derive(Serialize, Deserialize)]
pub enum Base {
    Nowhere,
    /// The id of git's object.
    Blob(String),
    /// At this offset in `BASES`.
    Saved(u64),
}

/// Paths, each of which also stands for all that is beneath it.
#[derive(Default, Serialize, Deserialize)]
pub struct PathSet(HashSet<OsString>);

impl PathSet {
    pub fn insert(&mut self, path: PathBuf) {
        self.0.insert(path.into());
    }

    pub fn covers(&self, path: &Path) -> bool {
        !self.0.is_empty() && path.ancestors().any(|above| self.0.contains(above.as_os_str()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(Path::new)
    }
}

impl FromIterator<PathBuf> for PathSet {
    fn from_iter<I: IntoIterator<Item = PathBuf>>(paths: I) -> Self {
        Self(paths.into_iter().map(Into::into).collect())
    }
}

impl Manifest {
    /// The file has its name only once it is whole.
    pub fn write(&self, run: &Path) -> Result<(), Error> {
        let bytes = postcard::to_allocvec(self).map_err(|error| Error(error.to_string()))?;
        let draft = run.join("manifest.new");
        fs::write(&draft, bytes).map_err(at(&draft))?;
        fs::rename(&draft, run.join(MANIFEST)).map_err(at(&draft))
    }

    pub fn read(run: &Path) -> Result<Self, Error> {
        let path = run.join(MANIFEST);
        postcard::from_bytes(&fs::read(&path).map_err(at(&path))?)
            .map_err(|_| Error(format!("{} is damaged, or of another version", path.display())))
    }
}

//! Decides which of a workspace's changes would steer git on the host.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::{Error, protect};
use crate::host::Caller;

/// The hooks, config files and scripts of some repositories, whether or not they exist.
pub struct Obeyed(BTreeSet<PathBuf>);

impl Obeyed {
    /// Looks at the `known` work trees, whose settings can name any path, and at each repository,
    /// bare or not, between `root` and one of the `changed` paths. All paths are from `root`.
    pub fn around<'a>(
        caller: &Caller,
        root: &Path,
        known: impl IntoIterator<Item = &'a Path>,
        changed: impl IntoIterator<Item = &'a Path>,
    ) -> Result<Self, Error> {
        let mut directories = HashSet::new();
        for path in changed {
            for above in path.ancestors().skip(1) {
                if !directories.insert(above) {
                    break;
                }
            }
        }
        if !directories.is_empty() {
            directories.extend(known);
        }
        let directories = directories.into_iter().map(|path| root.iter().chain(path).collect());
        let may_be_repository = |path: &PathBuf| {
            [".git", "HEAD"].iter().any(|name| path.join(name).symlink_metadata().is_ok())
        };
        let directories: Vec<_> = directories.filter(may_be_repository).collect();
        protect::list_obeyed(caller, &directories).map(Self)
    }

    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.0.contains(above))
    }

    /// A link at `directory` would lead git to other files in place of these.
    pub fn beneath(&self, directory: &Path) -> impl Iterator<Item = &PathBuf> {
        self.0.range(directory.to_owned()..).take_while(move |path| path.starts_with(directory))
    }
}

//! Refuses a deny that git defeats: `git show` prints any file that the object store has.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::repository::Repository;
use crate::host::{Caller, Resolved};
use crate::policy::Origin;
use crate::resolve::Tree;

#[derive(Debug, thiserror::Error)]
#[error(
    "{origin}: git has a copy of {}, which the command could read from {}; deny that directory too, or drop this deny",
    path.display(), objects.display()
)]
pub struct HistoryError {
    origin: Origin,
    path: PathBuf,
    objects: PathBuf,
}

/// `denied` are the existing denied paths, each with its rule. `tree` has their masks already.
pub(in crate::resolve) fn check_history(
    caller: &Caller,
    denied: &[(&Origin, &Resolved)],
    tree: &Tree,
) -> Result<(), HistoryError> {
    for (origin, found) in denied {
        let repository = found.path.parent().and_then(|parent| Repository::around(caller, parent));
        let Some(repository) = repository else { continue };
        let git = repository.directories(caller);
        let Ok(name) = found.path.strip_prefix(&repository.root) else { continue };
        let is_denied = |tracked: &Vec<u8>| {
            std::path::Path::new(std::ffi::OsStr::from_bytes(tracked)).starts_with(name)
        };
        if tree.host(&git.common.join("objects")).is_some() && git.index().keys().any(is_denied) {
            let (origin, path) = ((*origin).clone(), found.path.clone());
            return Err(HistoryError { origin, path, objects: git.common });
        }
    }
    Ok(())
}

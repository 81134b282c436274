//! Where the command starts. A directory that is not granted can be neither listed nor changed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Denies, Error, Tree};
use crate::host::Caller;
use launcher::plan::Kind;

/// A working directory that cannot keep its path, such as `/tmp`, has that path beneath this one.
pub const UNGRANTED: &str = "/ungranted";

pub(super) struct WorkingDirectory {
    pub path: PathBuf,
    /// The host's directory that it stands for, if the policy does not grant that.
    pub ungranted: Option<PathBuf>,
}

/// `chosen` is the value of `--cwd`.
pub(super) fn add(
    caller: &Caller,
    chosen: Option<&Path>,
    denies: &Denies,
    tree: &mut Tree,
) -> Result<WorkingDirectory, Error> {
    let wanted = match chosen {
        Some(path) => {
            let found = caller.resolve(path).map_err(|_| Error::WorkingDirectory(path.into()))?;
            if let Some(Kind::Tmpfs { .. }) = tree.exactly(&found.path) {
                return Ok(WorkingDirectory { path: found.path, ungranted: None });
            } else if !found.is_dir() {
                return Err(Error::WorkingDirectory(path.into()));
            }
            Some(found.path)
        }
        None => caller.cwd.clone(),
    };
    let Some(wanted) = wanted else {
        tree.insert(UNGRANTED, Kind::Directory);
        return Ok(WorkingDirectory { path: UNGRANTED.into(), ungranted: None });
    };
    // From the mask of a denied directory, every relative path gives EACCES.
    let is_denied = |above: &&Path| denies.origin(above).is_some();
    if let Some(denied) = wanted.ancestors().take_while(is_denied).last() {
        return Ok(WorkingDirectory { path: denied.into(), ungranted: None });
    }
    let keeps_path = match tree.cover(&wanted) {
        Some((_, Kind::Bind(_))) => return Ok(WorkingDirectory { path: wanted, ungranted: None }),
        Some((private, Kind::Tmpfs { .. })) => private != wanted,
        Some((_, Kind::ParentMount)) => true,
        Some(_) => false,
        None => wanted.parent().is_none() || super::parents::kind_of(&wanted) == Kind::Parent,
    };
    let path = if keeps_path { wanted.clone() } else { relocated(&wanted) };
    tree.insert(&path, Kind::Directory);
    Ok(WorkingDirectory { path, ungranted: Some(wanted) })
}

impl WorkingDirectory {
    /// Makes relative paths lead where they would from the host's directory, if this one has another
    /// path. It comes last, since it links to all that the tree has there and above.
    pub fn add_links(&self, caller: &Caller, tree: &mut Tree) {
        let Some(original) = self.ungranted.as_ref().filter(|original| **original != self.path)
        else {
            return;
        };
        let mut targets = BTreeSet::new();
        for directory in original.ancestors() {
            let names = tree
                .beneath(directory)
                .filter_map(|(path, _)| path.strip_prefix(directory).ok()?.iter().next());
            targets.extend(names.map(|name| directory.join(name)));
        }
        for target in targets {
            if !original.starts_with(&target) && target != Path::new(UNGRANTED) {
                let is_mounted = target.parent() == Some(original)
                    && !tree.links(&target)
                    && !target.starts_with("/proc");
                let kind = match caller.existing(&target).filter(|_| is_mounted) {
                    Some(found) => Kind::View { of: target.clone(), directory: found.is_dir() },
                    None => Kind::Link(target.clone()),
                };
                tree.insert(relocated(&target), kind);
            }
        }
    }
}

fn relocated(path: &Path) -> PathBuf {
    Path::new(UNGRANTED).join(path.strip_prefix("/").unwrap_or(path))
}

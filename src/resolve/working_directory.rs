//! Where the command starts. A directory that is not granted can be neither listed nor changed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Denies, Error, Tree};
use crate::host::Caller;
use crate::plan::Kind;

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
            if let Some(Kind::Private { .. }) = tree.exactly(&found.path) {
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
    let keeps_path = match tree.cover(&wanted) {
        _ if denies.origin(&wanted).is_some() => false,
        Some((_, Kind::Host(_))) => return Ok(WorkingDirectory { path: wanted, ungranted: None }),
        Some((private, Kind::Private { .. })) => private != wanted,
        Some((_, Kind::ParentMount)) => true,
        Some(_) => false,
        None => wanted.parent().is_none() || super::parents::kind_of(&wanted) == Kind::Parent,
    };
    let path = if keeps_path { wanted.clone() } else { relocate(&wanted, tree) };
    tree.insert(&path, Kind::Directory);
    Ok(WorkingDirectory { path, ungranted: Some(wanted) })
}

/// Gives `directory` a second path, where links lead to what is granted in it.
fn relocate(directory: &Path, tree: &mut Tree) -> PathBuf {
    let path = Path::new(UNGRANTED).join(directory.strip_prefix("/").unwrap_or(directory));
    let names = tree
        .beneath(directory)
        .filter_map(|(path, _)| Some(path.strip_prefix(directory).ok()?.iter().next()?.to_owned()));
    for name in names.collect::<BTreeSet<_>>() {
        tree.insert(path.join(&name), Kind::Link(directory.join(name)));
    }
    path
}

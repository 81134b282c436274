//! The directories on the way to grants. The sandbox makes its own, which lack what the host's have.
//!
//! A program must not mistake one for the host's. So it cannot be listed, and a name that the host
//! has there gives EACCES. With ENOENT, `rm -f ../file` would succeed, and a formatter would take its
//! defaults in place of the settings in `../.editorconfig`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{OWN, Tree, grants};
use crate::host::Caller;
use crate::plan::{Kind, Mask};
use crate::policy::Policy;

/// A directory with more entries gets none, as each adds to the launch.
const MAX_ENTRIES: usize = 512;

/// Their names are no secret, so these can be listed, and the list is complete.
const LISTABLE: [&str; 4] = ["/usr", "/usr/etc", "/usr/local", "/usr/local/etc"];

/// Programs probe many paths beneath these, and expect ENOENT for what they cannot have.
const SYSTEM_TREES: [&str; 8] = ["/dev", "/etc", "/gnu", "/nix", "/proc", "/run", "/snap", "/sys"];
/// The same holds for the entries of these, but users keep their own trees further down.
const SYSTEM_DIRECTORIES: [&str; 5] = ["/opt", "/tmp", "/usr", "/var", "/var/tmp"];

/// What a directory that the sandbox makes at `path` is.
pub(super) fn kind_of(path: &Path) -> Kind {
    let is_listable = path.starts_with(OWN)
        || path == Path::new("/dev")
        || LISTABLE.iter().any(|listable| path == Path::new(listable));
    if is_listable { Kind::Directory } else { Kind::Parent }
}

/// Marks the ungranted entries of the working directory and of the directories above it and above
/// the user's grants. It comes last, since it takes every name that is not in use.
pub(super) fn add_ungranted(caller: &Caller, policy: &Policy, cwd: &Path, tree: &mut Tree) {
    let grants = grants::of_user(caller, policy);
    let starts = grants.iter().filter_map(|grant| grant.path.parent());
    let starts = starts.chain(Some(cwd).filter(|cwd| !cwd.starts_with(OWN)));
    let mut directories: BTreeSet<PathBuf> = BTreeSet::new();
    for directory in starts.flat_map(Path::ancestors) {
        if !is_system(directory) && is_parent(directory, tree) {
            directories.insert(directory.into());
        }
    }
    if tree.uses(Path::new("/usr")) {
        for directory in LISTABLE.map(Path::new) {
            if is_parent(directory, tree) && caller.existing(directory).is_some() {
                directories.insert(directory.into());
            }
        }
    }
    // The deepest first, so that each is in use when the one above it is read.
    for directory in directories.iter().rev() {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        let entries: Vec<_> = entries.take(MAX_ENTRIES + 1).collect();
        if !tree.uses(directory) && directory.parent().is_some() {
            tree.insert(directory, Kind::Directory);
        }
        for entry in entries.iter().filter(|_| entries.len() <= MAX_ENTRIES) {
            let path = entry.path();
            if !tree.uses(&path) && !is_system(&path) && !is_left_out(caller, &path) {
                let kind = entry.file_type();
                let is_directory =
                    kind.is_ok_and(|kind| kind.is_dir() || kind.is_symlink() && path.is_dir());
                tree.insert(path, Kind::Ungranted(Mask::of(is_directory)));
            }
        }
    }
}

/// Whether the sandbox makes `path`, read-only, in place of the host's directory.
fn is_parent(path: &Path, tree: &Tree) -> bool {
    let is_blocked = |above: &Path| tree.links(above) || tree.is_ungranted(above);
    matches!(tree.cover(path), None | Some((_, Kind::ParentMount)))
        && !path.ancestors().any(is_blocked)
}

fn is_system(path: &Path) -> bool {
    SYSTEM_TREES.iter().any(|tree| path.starts_with(tree))
        || SYSTEM_DIRECTORIES.iter().any(|directory| path == Path::new(directory))
}

/// The launcher uses hidden names in the root. The user's and the system's npm settings hold
/// tokens, and Yarn stops at one that it cannot read, so it must not be told to ask for them.
fn is_left_out(caller: &Caller, path: &Path) -> bool {
    let is_at_home = path.parent() == Some(caller.real_home());
    path.as_os_str().as_encoded_bytes().starts_with(b"/.")
        || is_at_home && (path.ends_with(".npmrc") || path.ends_with(".yarnrc"))
        || path.starts_with("/usr") && path.ends_with("npmrc")
}

//! The directories on the way to grants. The sandbox makes its own, which lack what the host's have.
//!
//! A program must not mistake one for the host's. So it cannot be listed, and a name that the host
//! has there gives EACCES. With ENOENT, `rm -f ../file` would succeed, and a formatter would take its
//! defaults in place of the settings in `../.editorconfig`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{OWN, Tree, grants};
use crate::host::Caller;
use crate::policy::Policy;
use launcher::plan::{Kind, Mask, Node};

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

/// Returns whether Landlock may let the root, and so each of these directories, be listed.
///
/// `cp --parents` and `rsync -a` copy the mode of a directory that they cannot list. So if the
/// command can write the user's files, the parents get the host's modes, and Landlock alone keeps
/// them from being listed. It cannot do that beneath a directory that can be listed, such as `/tmp`.
pub(super) fn choose_listing(
    caller: &Caller,
    policy: &Policy,
    cwd: &Path,
    tree: &Tree,
    nodes: &mut [Node],
) -> bool {
    let root = Path::new("/");
    if policy.read.iter().chain(&policy.write).any(|rule| rule.value.path == root) {
        return true;
    } else if !tree.takes_writes() {
        return cwd != root;
    }
    let mut listable: Vec<PathBuf> = Vec::new();
    for Node { path, kind, .. } in nodes {
        match kind {
            Kind::Directory | Kind::Tmpfs { .. } => listable.push(path.clone()),
            Kind::Parent if !listable.iter().any(|above| path.starts_with(above)) => {
                if let Some(metadata) = caller.existing(path).and_then(|found| found.about) {
                    *kind = Kind::Unlisted(metadata.mode() & 0o777 | libc::S_IXUSR);
                }
            }
            _ => {}
        }
    }
    false
}

/// Marks the ungranted entries of the working directory and of the directories above it and above
/// the user's grants. It comes last, since it takes every name that is not in use.
pub(super) fn add_ungranted(caller: &Caller, policy: &Policy, cwd: &Path, tree: &mut Tree) {
    let grants = grants::of_user(caller, policy);
    let starts = grants.iter().filter_map(|grant| grant.path.parent());
    let starts = starts.chain(Some(cwd).filter(|cwd| !cwd.starts_with(OWN)));
    // The ungranted worktrees of a granted repository have their `.git` already.
    let worktrees = tree.ungranted().filter(|path| path.ends_with(".git"));
    let starts = starts.chain(worktrees.filter_map(Path::parent));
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

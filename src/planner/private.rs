//! The private directories, other than home. What is written there vanishes with the sandbox.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Error, OWN, Tree};
use crate::host::Caller;
use crate::policy::Policy;
use launcher::plan::Kind;

const VAR_TMP: &str = "/var/tmp";

/// A grant of the very directory takes the place of a private one.
pub(super) fn add(caller: &Caller, policy: &Policy, tree: &mut Tree) -> Result<(), Error> {
    for rule in policy.private.iter().filter(|rule| !super::home::is_named_by(caller, rule)) {
        let found = caller.resolve(&rule.value.path).ok();
        let path = found.as_ref().map_or(&rule.value.path, |found| &found.path);
        let about = found.as_ref().and_then(|found| found.about.as_ref());
        let wanted = match tree.cover(path) {
            _ if about.is_some_and(|about| !about.is_dir()) => false,
            _ if path.parent().is_none() || path.starts_with("/proc") => false,
            Some((grant, _)) if grant == path => false,
            // A built-in private directory hides nothing that the user has granted.
            Some((_, Kind::Bind(_))) if path == Path::new(VAR_TMP) => !rule.origin.is_built_in(),
            Some((_, Kind::Bind(_))) if about.is_none() && !rule.value.optional => {
                return Err(Error::Absent { origin: rule.origin.clone(), path: path.clone() });
            }
            Some((_, Kind::Bind(_))) => about.is_some(),
            _ => true,
        };
        if wanted {
            tree.insert(path, Kind::Tmpfs { execute: policy.execute.is_none() });
        }
        if let Some(found) = &found {
            tree.route(found);
            tree.hold_route(caller, found);
        }
    }
    Ok(())
}

/// Keeps the host's paths inside a private directory from taking writes that would vanish: the
/// way to each grant, to the working directory and to the host's home becomes a read-only mount.
pub(super) fn seal_parents(caller: &Caller, tree: &mut Tree) {
    give_up_var_tmp(caller, tree);
    for private in tree.private_directories().iter().filter(|path| !path.starts_with(OWN)) {
        let home = (caller.real_home(), &Kind::Directory);
        let tops = tree.beneath(private).chain([home]).filter_map(|(path, kind)| {
            let top = private.join(path.strip_prefix(private).ok()?.iter().next()?);
            (top != path || *kind == Kind::Directory).then_some(top)
        });
        for top in tops.collect::<BTreeSet<_>>() {
            if tree.exactly(&top).is_none() && !tree.links(&top) {
                tree.insert(top, Kind::ParentMount);
            }
        }
    }
}

/// Landlock's right to write in a private directory extends to the grants beneath it, and a
/// read-only mount does not stop a write to a FIFO. Few programs need `/var/tmp`, so it gives way
/// to a read-only directory or FIFO.
fn give_up_var_tmp(caller: &Caller, tree: &mut Tree) {
    let var_tmp = Path::new(VAR_TMP);
    let is_exposed = |(path, kind): (&Path, &Kind)| {
        matches!(kind, Kind::Bind(_))
            && caller.existing(path).is_some_and(|found| !found.is_file())
            && !path.ancestors().any(|above| tree.writable(above))
    };
    if matches!(tree.exactly(var_tmp), Some(Kind::Tmpfs { .. }))
        && tree.beneath(var_tmp).any(is_exposed)
    {
        tree.unmount(var_tmp);
    }
}

/// The private directories that a write grant is directly in, as `/tmp` is for `/tmp/project`.
/// They must stay writable, so `mv notes ..` puts a file of the user's there.
pub(super) fn parents_of_write_grants(tree: &Tree) -> BTreeSet<PathBuf> {
    let parents =
        tree.directories().filter(|(_, host)| host.write).filter_map(|(path, _)| path.parent());
    parents
        .filter(|parent| matches!(tree.exactly(parent), Some(Kind::Tmpfs { .. })))
        .map(PathBuf::from)
        .collect()
}

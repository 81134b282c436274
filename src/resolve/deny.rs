//! Denied paths. They win over every grant, and create nothing on the host.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use super::{Error, Tree};
use crate::binary::Program;
use crate::host::{self, Caller, Resolved};
use crate::plan::{Kind, Mask};
use crate::policy::{Origin, Policy};

pub(super) struct Denies(BTreeMap<OsString, Vec<(Origin, Resolved)>>);

pub(super) fn resolve(caller: &Caller, policy: &Policy, tree: &Tree) -> Result<Denies, Error> {
    let mut denies = Denies(BTreeMap::new());
    for rule in &policy.deny {
        let (origin, path) = (rule.origin.clone(), &rule.value.path);
        let found = match caller.resolve(path) {
            Ok(found) => found,
            // What the user cannot reach the command cannot either, unless it can mend the way.
            Err(error) => match path.ancestors().find_map(|above| caller.existing(above)) {
                Some(nearest) if !tree.writable(&nearest.path) => continue,
                _ => {
                    return Err(Error::Unreachable {
                        origin,
                        path: path.clone(),
                        cause: host::describe(&error),
                    });
                }
            },
        };
        if found.links.iter().any(|link| link.path.starts_with("/proc")) {
            return Err(Error::OwnTree { origin, own: "/proc/self" });
        }
        denies.0.entry(found.path.clone().into()).or_default().push((origin, found));
    }
    for rule in policy.deny.iter().filter(|rule| !rule.value.optional) {
        if let Ok(found) = caller.resolve(&rule.value.path)
            && found.about.is_none()
            && tree.writable(&found.path)
            && !denies.inside_another(&found.path)
        {
            return Err(Error::AbsentDeny { origin: rule.origin.clone(), path: found.path });
        }
    }
    Ok(denies)
}

impl Denies {
    pub fn origin(&self, path: &Path) -> Option<&Origin> {
        path.ancestors().find_map(|above| Some(&self.0.get(above.as_os_str())?[0].0))
    }

    fn inside_another(&self, path: &Path) -> bool {
        let exists = |above: &Path| {
            self.0.get(above.as_os_str()).is_some_and(|rules| rules[0].1.about.is_some())
        };
        path.ancestors().skip(1).any(exists)
    }

    pub fn spare(&self, program: &Program) -> Result<(), Error> {
        let mut places = program
            .stages
            .iter()
            .map(|(_, file)| file)
            .chain(&program.libraries)
            .flat_map(Resolved::places);
        match places.find_map(|place| Some((self.origin(place)?, place))) {
            Some((origin, path)) => {
                Err(Error::DeniedCommand { origin: origin.clone(), path: path.into() })
            }
            None => Ok(()),
        }
    }

    /// Takes the denied paths out of the tree, masks those inside a grant, and returns the masked.
    pub fn apply(&self, caller: &Caller, tree: &mut Tree) -> Vec<(&Origin, &Resolved)> {
        if self.0.is_empty() {
            return Vec::new();
        }
        tree.remove_where(|path| self.origin(path).is_some());
        let mut masked = Vec::new();
        for (origin, found) in self.0.values().flatten().filter(|(_, found)| found.about.is_some())
        {
            tree.hold_route(caller, found);
            if let Some((_, Kind::Host(_) | Kind::Proc { .. })) = tree.cover(&found.path) {
                tree.insert(
                    &found.path,
                    Kind::Mask(if found.is_dir() { Mask::Directory } else { Mask::File }),
                );
                masked.push((origin, found));
            }
        }
        masked
    }
}

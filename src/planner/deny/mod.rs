//! Denied paths. They win over every grant, and create nothing on the host.

mod search;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use super::{Error, Tree};
use crate::binary::Program;
use crate::host::{self, Caller, Resolved};
use crate::policy::{Origin, PathRule, Policy};
use launcher::plan::{Kind, Mask};

/// Each takes a mount, of which the kernel allows 100,000.
const MAX_PATHS: usize = 20_000;

/// Every denied path, free of links, with the rules that deny it and the names that they use.
pub struct Denies(BTreeMap<OsString, Vec<(Origin, Resolved)>>, search::Matcher);

pub(super) fn resolve(caller: &Caller, policy: &Policy, tree: &Tree) -> Result<Denies, Error> {
    let (matcher, matches) = search::matches(caller, policy, tree)?;
    let mut denies = Denies(BTreeMap::new(), matcher);
    for rule in &policy.deny {
        denies.add(caller, &rule.origin, &rule.value.path, tree)?;
    }
    for (origin, path) in matches {
        denies.add(caller, origin, &path, tree)?;
        if denies.0.len() > MAX_PATHS {
            return Err(Error::TooManyDenies { origin: origin.clone(), most: MAX_PATHS });
        }
    }
    let other_names = search::hard_links(caller, policy, tree, denies.existing())?;
    for (origin, path) in other_names {
        denies.add(caller, &origin, &path, tree)?;
    }
    Ok(denies)
}

impl Denies {
    /// The rule that denies `path`, which is free of links.
    pub fn origin(&self, path: &Path) -> Option<&Origin> {
        path.ancestors().find_map(|above| Some(&self.0.get(above.as_os_str())?[0].0))
    }

    /// Whether a rule or a pattern would deny a file that the host does not have. Patterns are
    /// asked about `path` itself, and not about the directories above it.
    pub fn would_deny(&self, path: &Path, is_directory: bool) -> bool {
        self.origin(path).is_some() || self.1.find(path, is_directory).is_some()
    }

    /// Each denied path with its rule, whether or not the host has it.
    pub fn all(&self) -> impl Iterator<Item = (&Origin, &Resolved)> {
        self.0.values().flatten().map(|(origin, found)| (origin, found))
    }

    /// The denied paths that the host has, each with its rule.
    pub fn existing(&self) -> impl Iterator<Item = (&Origin, &Resolved)> {
        self.all().filter(|(_, found)| found.about.is_some())
    }

    fn add(
        &mut self,
        caller: &Caller,
        origin: &Origin,
        path: &Path,
        tree: &Tree,
    ) -> Result<(), Error> {
        let origin = origin.clone();
        let found = match caller.resolve(path) {
            Ok(found) => found,
            // A link in a loop leads to nothing that could be read.
            Err(error) if error.raw_os_error() == Some(libc::ELOOP) => return Ok(()),
            Err(error) => {
                // What the user cannot reach the command cannot either, unless it can mend the way.
                let nearest = path.ancestors().find_map(|above| caller.existing(above));
                if error.raw_os_error() == Some(libc::EACCES)
                    && nearest.is_some_and(|nearest| !tree.writable(&nearest.path))
                {
                    return Ok(());
                }
                let cause = host::describe(&error);
                return Err(Error::Unreachable { origin, path: path.into(), cause });
            }
        };
        if found.links.iter().any(|link| link.path.starts_with("/proc")) {
            return Err(Error::OwnTree { origin, own: "/proc/self" });
        }
        self.0.entry(found.path.clone().into()).or_default().push((origin, found));
        Ok(())
    }

    /// Refuses a deny that keeps the command from starting, or that names nothing although it is
    /// relative or beneath a grant: that is most often a misspelling, which would leave the real file open.
    pub(super) fn check(
        &self,
        caller: &Caller,
        policy: &Policy,
        program: &Program,
        tree: &Tree,
    ) -> Result<(), Error> {
        let files = program.stages.iter().map(|(_, file)| file).chain(&program.libraries);
        for place in files.flat_map(Resolved::places) {
            if let Some(origin) = self.origin(place) {
                return Err(Error::DeniedCommand { origin: origin.clone(), path: place.into() });
            }
        }
        let is_required = |rule: &&PathRule| !rule.value.optional;
        for rule in policy.deny.iter().filter(is_required) {
            if let Ok(found) = caller.resolve(&rule.value.path)
                && found.about.is_none()
                && (tree.host(&found.path).is_some() || rule.value.path.is_relative())
                && !self.is_inside_another(&found.path)
            {
                return Err(Error::AbsentDeny { origin: rule.origin.clone(), path: found.path });
            }
        }
        Ok(())
    }

    fn is_inside_another(&self, path: &Path) -> bool {
        let exists = |above: &Path| {
            self.0.get(above.as_os_str()).is_some_and(|rules| rules[0].1.about.is_some())
        };
        path.ancestors().skip(1).any(exists)
    }

    /// Takes the denied paths out of the tree, and puts a file that cannot be opened at each.
    pub(super) fn apply(&self, caller: &Caller, tree: &mut Tree) {
        if self.0.is_empty() {
            return;
        }
        tree.remove_where(|path| self.origin(path).is_some());
        for (_, found) in self.existing() {
            tree.hold_route(caller, found);
            let mask = Mask::of(found.is_dir());
            match tree.cover(&found.path) {
                _ if self.is_inside_another(&found.path) => {}
                None | Some((_, Kind::ParentMount)) => {
                    tree.insert(&found.path, Kind::Ungranted(mask))
                }
                Some((_, Kind::Devpts)) => {}
                Some(_) => tree.insert(&found.path, Kind::Mask(mask)),
            }
        }
    }
}

//! The rule behind each denied path of a Plan.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::Source;
use super::patterns::Patterns;
use crate::host::{Caller, Resolved};
use crate::planner::Denies;
use crate::policy::{DenyPattern, Origin, Policy, Rule};

pub struct Denied<'a> {
    pub source: Source,
    pub cause: Cause<'a>,
}

pub enum Cause<'a> {
    /// A rule names the path.
    Named,
    Matched(&'a Rule<DenyPattern>),
    /// It is another name of this denied file.
    HardLink(PathBuf),
    /// The directory cannot be listed, so it could hold a file that is denied.
    Unsearchable,
}

/// The denied paths that the host has, free of links.
pub fn attribute<'a>(
    caller: &Caller,
    policy: &'a Policy,
    patterns: &Patterns<'a>,
    denies: &Denies,
) -> BTreeMap<PathBuf, Denied<'a>> {
    let mut all = BTreeMap::new();
    for rule in &policy.deny {
        if let Some(found) = caller.existing(&rule.value.path) {
            all.entry(found.path).or_insert(Denied { source: rule.into(), cause: Cause::Named });
        }
    }
    // Rules that share a line share an origin, so the origin alone does not tell which matched.
    let matching = |origin: &Origin, found: &Resolved| {
        let mut candidates = patterns.denying().map(|(pattern, _)| pattern);
        let is_named = |place| patterns.denier(place, found.is_dir()).is_some();
        let place = found.places().find(|place| is_named(*place))?;
        candidates.find(|one| one.rule.origin == *origin && one.matches(place, found.is_dir()))
    };
    let id = |found: &Resolved| found.about.as_ref().map(|about| (about.dev(), about.ino()));
    let (mut files, mut rest) = (BTreeMap::new(), Vec::new());
    for (origin, found) in denies.existing() {
        if !all.contains_key(&found.path) {
            let Some(pattern) = matching(origin, found) else {
                rest.push((origin, found));
                continue;
            };
            let (source, cause) = (pattern.rule.into(), Cause::Matched(pattern.rule));
            all.insert(found.path.clone(), Denied { source, cause });
        }
        files.entry(id(found)).or_insert(&found.path);
    }
    for (origin, found) in rest {
        let denied = match files.get(&id(found)) {
            Some(&file) => {
                Denied { source: all[file].source.clone(), cause: Cause::HardLink(file.clone()) }
            }
            None => Denied { source: origin.into(), cause: Cause::Unsearchable },
        };
        all.entry(found.path.clone()).or_insert(denied);
    }
    all
}

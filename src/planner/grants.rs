//! The paths that a policy names.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::{Error, Tree};
use crate::host::{self, Caller, Link, Resolved};
use crate::policy::{Origin, PathRule, Policy};
use launcher::plan::{Kind, Mask};

pub(super) fn add(
    caller: &Caller,
    policy: &Policy,
    lenient: bool,
    tree: &mut Tree,
) -> Result<(), Error> {
    let reads = resolve_all(caller, policy, &policy.read)?;
    let mut writes = resolve_all(caller, policy, &policy.write)?;
    writes.extend(resolve_all(caller, policy, policy.home.as_slice())?);
    if !lenient {
        refuse_own_state(caller, &writes)?;
    }

    // A link in a writable tree may be an earlier command's, so it can lead to no new access.
    let writable: BTreeSet<_> = writes.iter().map(|(_, found)| found.path.as_os_str()).collect();
    let planted = |found: &Resolved| {
        let in_writable =
            |link: &Path| link.ancestors().any(|above| writable.contains(above.as_os_str()));
        found.links.iter().find(|link| in_writable(&link.path)).map(|link| link.path.clone())
    };
    let admit = |rule: &PathRule, found: &Resolved, covered: bool| match planted(found) {
        Some(_) if !covered && rule.value.optional => Ok(false),
        Some(link) if !covered => Err(Error::PlantedLink {
            origin: rule.origin.clone(),
            link,
            target: found.path.clone(),
        }),
        _ => Ok(true),
    };

    let mut all: Vec<_> = reads
        .iter()
        .map(|grant| (grant, false))
        .chain(writes.iter().map(|grant| (grant, true)))
        .collect();
    all.sort_by_cached_key(|((_, found), _)| planted(found).is_some());
    for ((rule, found), write) in all {
        if admit(rule, found, tree.host(&found.path).is_some_and(|host| host.write || !write))? {
            let write =
                write || writable.contains(found.path.as_os_str()) && tree.writable(&found.path);
            tree.mount(found, |host| host.write = write);
        }
    }
    if tree.has_writable_directory() {
        for (_, found) in &reads {
            tree.hold_route(caller, found);
        }
    }
    for (rule, found) in resolve_all(caller, policy, &policy.connect)? {
        if admit(rule, &found, false)? {
            tree.mount(&found, |host| host.connect = true);
            tree.hold_route(caller, &found);
        }
    }
    Ok(())
}

/// What the user grants by name, as against the system's files and toolchains of built-in policies.
pub(super) fn of_user(caller: &Caller, policy: &Policy) -> Vec<Resolved> {
    let rules = policy.read.iter().chain(&policy.write).filter(|rule| !rule.origin.is_built_in());
    rules.filter_map(|rule| caller.existing(&rule.value.path)).collect()
}

/// Keeps the command from changing its own policy, or where the host writes about it.
pub(super) fn protect_own_files(
    caller: &Caller,
    policy: &Policy,
    outputs: &[Resolved],
    tree: &mut Tree,
) {
    for file in policy.files.iter().filter_map(|file| caller.existing(file)) {
        tree.protect(caller, &file);
    }
    for directory in outputs {
        tree.hold_route(caller, directory);
        if let Some(about) = &directory.about {
            tree.hold(&directory.path, about);
        }
    }
}

/// Workspaces can hold copies of denied files, so a grant above them does not show them.
pub(super) fn mask_workspaces(caller: &Caller, tree: &mut Tree) {
    if let Some(found) = caller.existing(&caller.cache_directory().join("workspaces"))
        && found.is_dir()
        && tree.host(&found.path).is_some()
        && tree.exactly(&found.path).is_none()
        && !tree.has_grant_beneath(&found.path)
    {
        tree.insert(found.path, Kind::Mask(Mask::of(true)));
    }
}

/// Refuses a directory for the host to write to, if the command could have made a link on the way.
pub fn check_output(
    caller: &Caller,
    policy: &Policy,
    origin: Origin,
    directory: &Resolved,
) -> Result<(), Error> {
    let writable = |link: &&Link| {
        let mut grants = policy.write.iter().filter_map(|rule| caller.existing(&rule.value.path));
        grants.any(|grant| link.path.starts_with(grant.path))
    };
    directory
        .links
        .iter()
        .find(writable)
        .map_or(Ok(()), |link| Err(planted_link(origin, link, directory)))
}

fn planted_link(origin: Origin, link: &Link, found: &Resolved) -> Error {
    Error::PlantedLink { origin, link: link.path.clone(), target: found.path.clone() }
}

pub(super) fn refuse_planted(origin: &Origin, found: &Resolved, tree: &Tree) -> Result<(), Error> {
    let planted = found.links.iter().find(|link| tree.writable(&link.path));
    planted.map_or(Ok(()), |link| Err(planted_link(origin.clone(), link, found)))
}

pub(super) fn resolve_all<'a>(
    caller: &Caller,
    policy: &Policy,
    rules: &'a [PathRule],
) -> Result<Vec<(&'a PathRule, Resolved)>, Error> {
    let mut all = Vec::with_capacity(rules.len());
    for rule in rules {
        match resolve(caller, rule)? {
            // The root is always the sandbox's own, so granting it grants what is in it.
            Some(root) if root.path.parent().is_none() => {
                let own = |path: &Path| {
                    let private = policy
                        .private
                        .iter()
                        .any(|rule| rule.value.path == path && path != caller.home);
                    private || path == Path::new("/proc") || path == Path::new("/dev")
                };
                let entries =
                    fs::read_dir("/").into_iter().flatten().flatten().map(|entry| entry.path());
                let entries =
                    entries.filter(|path| !own(path)).filter_map(|path| caller.existing(&path));
                all.extend(
                    entries.filter(|found| found.path != root.path).map(|found| (rule, found)),
                );
            }
            found => all.extend(found.map(|found| (rule, found))),
        }
    }
    Ok(all)
}

fn resolve(caller: &Caller, rule: &PathRule) -> Result<Option<Resolved>, Error> {
    let (origin, path) = (|| rule.origin.clone(), || rule.value.path.clone());
    let found = match caller.resolve(&rule.value.path) {
        Ok(found) if found.about.is_some() => found,
        _ if rule.value.optional => return Ok(None),
        Ok(found)
            if found
                .links
                .iter()
                .any(|link| link.path.file_name() == rule.value.path.file_name()) =>
        {
            return Err(Error::Dangling { origin: origin(), path: path(), target: found.path });
        }
        Ok(found) if !found.path.starts_with("/proc") => {
            return Err(Error::Absent { origin: origin(), path: path() });
        }
        Ok(found) => found,
        Err(error) => {
            return Err(Error::Unreachable {
                origin: origin(),
                path: path(),
                cause: host::describe(&error),
            });
        }
    };
    if rule.value.relative && caller.is_home_or_above(&found.path) {
        return Err(Error::Home { origin: origin(), path: found.path });
    } else if found.path == Path::new("/proc") {
        return Ok(None);
    }
    let own =
        ["/proc", "/dev/pts", "/dev/ptmx"].into_iter().find(|own| found.path.starts_with(own));
    match own.or((found.path == Path::new("/dev")).then_some("/dev")) {
        Some(own) => Err(Error::OwnTree { origin: origin(), own }),
        None => Ok(Some(found)),
    }
}

fn refuse_own_state(caller: &Caller, writes: &[(&PathRule, Resolved)]) -> Result<(), Error> {
    let writes: Vec<_> =
        writes.iter().filter(|(_, found)| found.is_dir() || found.is_file()).collect();
    if writes.is_empty() {
        return Ok(());
    }
    for own in caller.own_directories() {
        let route = caller.resolve(&own);
        let places: Vec<_> = route.as_ref().map_or(vec![&*own], |route| route.places().collect());
        let overlaps = |path: &Path| {
            places.iter().any(|place| place.starts_with(path) || path.starts_with(place))
        };
        if let Some((rule, found)) = writes.iter().find(|(_, found)| overlaps(&found.path)) {
            return Err(Error::OwnState {
                origin: rule.origin.clone(),
                path: found.path.clone(),
                own: own.clone(),
            });
        }
    }
    Ok(())
}

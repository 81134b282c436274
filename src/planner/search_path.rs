//! The command's `PATH`. A name on it is the program that it is outside, or fails.
//!
//! When a program of the user's is not granted, a search would go on to the system's program of the
//! same name. So each such name gets a script at the front of `PATH` that fails, and names the grant.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::{Environment, Tree, version_manager};
use crate::host::Caller;
use crate::text::{inert, quoted};
use launcher::plan::Kind;

pub const REFUSALS: &str = "/.safe-cli/not-granted";
/// The distribution's own, which are not searched for programs that hide others.
const SYSTEM: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];

struct Directory {
    /// Free of links.
    path: PathBuf,
    is_granted: bool,
    /// It, or a program in it, is visible.
    is_used: bool,
}

/// The directories of a `PATH`. Relative ones start from `start`, the working directory.
pub(super) fn absolute(list: &OsStr, start: &Path) -> OsString {
    let directories = env::split_paths(list).map(|directory| start.join(directory));
    env::join_paths(directories).unwrap_or_else(|_| list.into())
}

/// Sets `PATH`: the policy's, or else the caller's less the directories that have nothing visible.
pub(super) fn add(caller: &Caller, start: &Path, env: &mut Environment, tree: &mut Tree) {
    let given = env.remove(OsStr::new("PATH"));
    let list = given.clone().unwrap_or_else(|| caller.search_path());
    let (mut kept, mut directories, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for entry in env::split_paths(&list) {
        let Ok(found) = caller.resolve(&start.join(&entry)) else { continue };
        let is_granted = tree.host(&found.path).is_some();
        let is_used =
            is_granted || tree.has_grant_beneath(&found.path) || tree.has_link_in(&found.path);
        if is_used {
            tree.route(&found);
            for (name, value) in version_manager::variables(caller, &found.path) {
                env.entry(name).or_insert(value);
            }
        }
        if is_used || given.is_some() && !found.path.starts_with(caller.real_home()) {
            kept.push(entry);
        }
        if found.is_dir() && seen.insert(found.path.clone()) {
            directories.push(Directory { path: found.path, is_granted, is_used });
        }
    }
    let scripts = refusals(caller, start, &directories, tree);
    if !scripts.is_empty() {
        tree.insert(REFUSALS, Kind::Scripts(scripts.into_iter().collect()));
        kept.insert(0, REFUSALS.into());
    }
    // An empty one would mean the current directory.
    let path = env::join_paths(kept).ok().filter(|path| !path.is_empty());
    env.extend(path.or(given).map(|path| ("PATH".into(), path)));
}

/// A script for each name whose program is not visible, while a later one of that name is.
fn refusals(
    caller: &Caller,
    start: &Path,
    directories: &[Directory],
    tree: &Tree,
) -> BTreeMap<OsString, Vec<u8>> {
    let mut scripts = BTreeMap::new();
    for (index, directory) in directories.iter().enumerate() {
        let (earlier, later) = (&directories[..index], &directories[index + 1..]);
        let later: Vec<_> = later.iter().filter(|other| other.is_used).collect();
        if later.is_empty() || SYSTEM.iter().any(|system| directory.path == Path::new(system)) {
            continue;
        }
        let lacking = version_manager::lacking(caller, &directory.path, start, tree);
        for entry in fs::read_dir(&directory.path).into_iter().flatten().flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            if directory.is_granted && !is_link && lacking.is_none() && tree.host(&path).is_some() {
                continue;
            }
            let has = |other: &Directory| is_program(&other.path.join(&name));
            if !later.iter().any(|other| has(other))
                || earlier.iter().any(has)
                || !is_program(&path)
            {
                continue;
            }
            let Some(users) = caller.existing(&path) else { continue };
            let mut next =
                later.iter().filter_map(|other| caller.existing(&other.path.join(&name)));
            let flags = match &lacking {
                _ if !next.any(|next| tree.shows(&next)) => continue,
                Some(flags) => flags.clone(),
                None if tree.shows(&users) => continue,
                None => format!("--program {}", quoted(name.as_ref())),
            };
            let problem = format!(
                "safe-cli: {} on your PATH is {}, which is not granted; add {flags}",
                name.display(),
                path.display()
            );
            let problem = inert(&problem).replace('\'', r"'\''");
            scripts.insert(
                name,
                format!("#!/bin/sh\nprintf '%s\\n' '{problem}' >&2\nexit 126\n").into(),
            );
        }
    }
    scripts
}

fn is_program(path: &Path) -> bool {
    access(path, AccessFlags::X_OK).is_ok() && path.is_file()
}

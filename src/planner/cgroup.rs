//! Finds a delegated cgroup for the limits that only one can hold.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use nix::unistd::{AccessFlags, Pid, access, getpid};

use super::{Error, Isolation, Tree};
use crate::host::Caller;
use crate::policy::Policy;
use launcher::plan::{Cgroup, Kind};
use launcher::process_tree;

const MOUNT: &str = "/sys/fs/cgroup";

pub(super) fn plan(
    caller: &Caller,
    policy: &Policy,
    isolation: Isolation,
    tree: &Tree,
) -> Result<Option<Cgroup>, Error> {
    let limits = policy.limits;
    // `RLIMIT_NPROC` needs no cgroup, but counts within a user namespace, and never for root.
    let processes = limits.max_processes.filter(|_| {
        isolation == Isolation::Landlock || caller.is_real_root() || caller.cgroup.is_some()
    });
    let mut wanted = Cgroup {
        memory_bytes: limits.max_memory_bytes.map(u64::from),
        cpus: limits.max_cpus.map(|cpus| cpus.0),
        processes: processes.map(u64::from),
        ..Cgroup::default()
    };
    let limit = match wanted.controllers().next() {
        None => return Ok(None),
        Some("memory") => "a memory limit",
        Some("cpu") => "a CPU limit",
        Some(_) => "a process limit, for root or with --isolation landlock or --cgroup,",
    };
    let (base, is_own) = find(caller, &wanted.controllers().collect::<Vec<_>>())
        .map_err(|problem| Error::NoCgroup { limit, problem })?;
    if tree
        .directories()
        .any(|(path, host)| host.write && (base.starts_with(path) || path.starts_with(&base)))
    {
        return Err(Error::NoCgroup {
            limit,
            problem: format!("the command could write to {}", base.display()),
        });
    }
    (wanted.base, wanted.is_own) = (base.into(), is_own);
    Ok(Some(wanted))
}

/// The JVM, Node and Go size themselves by their cgroup's limits, so they are shown any that apply.
/// Returns the host's directory that has those limits, or will have them beneath it.
pub(super) fn show_limits(planned: Option<&Cgroup>, tree: &mut Tree) -> Option<PathBuf> {
    let is_limited = |own: &PathBuf| {
        let read = |name| fs::read_to_string(own.join(name));
        ["memory.max", "cpu.max"]
            .iter()
            .any(|name| read(name).is_ok_and(|limit| !limit.starts_with("max")))
    };
    let limited =
        planned.map(|cgroup| cgroup.base.clone().into()).or_else(|| own().filter(is_limited))?;
    if tree.exactly(Path::new(MOUNT)).is_none() && !tree.has_grant_beneath(Path::new(MOUNT)) {
        tree.insert(MOUNT, Kind::Cgroup);
    }
    Some(limited)
}

fn own() -> Option<PathBuf> {
    let list = fs::read_to_string("/proc/self/cgroup").ok()?;
    Some(Path::new(MOUNT).join(list.lines().find_map(|line| line.strip_prefix("0::/"))?))
}

/// The one that the user names, or else our own. Also says whether we are in it.
pub fn find(caller: &Caller, controllers: &[&str]) -> Result<(PathBuf, bool), String> {
    let base = caller.cgroup.clone().or_else(own).unwrap_or(MOUNT.into());
    let (base, shown) =
        (caller.existing(&base).map_or(base.clone(), |found| found.path), base.display());
    if !statfs(&base).is_ok_and(|about| about.filesystem_type() == CGROUP2_SUPER_MAGIC) {
        return Err(format!("{shown} is no cgroup of version 2"));
    }
    let read = |name| fs::read_to_string(base.join(name)).unwrap_or_default();
    if let Some(absent) = controllers
        .iter()
        .find(|name| !read("cgroup.controllers").split_whitespace().any(|known| known == **name))
    {
        return Err(format!("{shown} lacks the {absent} controller"));
    } else if [&base, &base.join("cgroup.subtree_control")]
        .iter()
        .any(|path| access(*path, AccessFlags::W_OK).is_err())
    {
        return Err(format!("{shown} is not delegated to you"));
    }
    // Only the root, which has no type, may have both processes and limited children.
    let (members, ours) = (
        if read("cgroup.type").is_empty() { String::new() } else { read("cgroup.procs") },
        process_tree::children(getpid()).unwrap_or_default(),
    );
    let is_ours = |pid: &str| {
        pid.parse().map(Pid::from_raw).is_ok_and(|pid| pid == getpid() || ours.contains(&pid))
    };
    match members.lines().all(is_ours) {
        true => Ok((base, !members.is_empty())),
        false => Err(format!("other processes are in {shown}")),
    }
}

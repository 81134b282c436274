//! The parts of the tree that are the sandbox's own, and show nothing of the host.

use std::path::{Path, PathBuf};

use super::deny::Denies;
use super::{Error, Tree};
use crate::host::{Account, Caller};
use crate::plan::{HOSTNAME, Kind, Mask};
use crate::policy::Policy;

/// Where the command starts when its directory is not granted and cannot keep its name.
pub const STAND_IN: &str = "/ungranted";

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// Facts about the whole host that root can read by its uid alone, with no capability.
const FOR_ROOT_ONLY: [&str; 8] = [
    "/proc/kpagecgroup",
    "/proc/kpagecount",
    "/proc/kpageflags",
    "/proc/pagetypeinfo",
    "/proc/slabinfo",
    "/proc/timer_list",
    "/proc/vmallocinfo",
    "/proc/allocinfo",
];

pub(super) fn add(caller: &Caller, policy: &Policy, tree: &mut Tree) {
    // Root owns the kernel's settings in /proc, and needs no capability to change them.
    let root = caller.is_real_root();
    tree.insert("/proc", Kind::Proc { writable: !root });
    // /proc/keys lists the names of the user's keys.
    let hidden = FOR_ROOT_ONLY.into_iter().filter(|_| root).chain(["/proc/keys"]);
    for file in hidden.filter(|file| Path::new(file).exists()) {
        tree.insert(file, Kind::Mask(Mask::File));
    }
    tree.insert("/dev/pts", Kind::Terminals);
    for (path, target) in DEVICE_LINKS {
        tree.insert(path, Kind::Link(target.into()));
    }

    // A grant of the host's own directory takes the place of a private one.
    for rule in &policy.private {
        let found = caller.resolve(&rule.value.path).ok();
        let path = found.as_ref().map_or(&rule.value.path, |found| &found.path);
        let is_file = found.as_ref().is_some_and(|found| found.about.is_some() && !found.is_dir());
        if !is_file && matches!(tree.cover(path), None | Some((_, Kind::Private { .. }))) {
            tree.insert(path, Kind::Private { execute: policy.execute.is_none() });
        }
        found.inspect(|found| tree.route(found));
    }

    let Account { uid, gid, name, full_name, .. } = &caller.account;
    let home = caller.home.to_str().filter(|home| !home.contains([':', '\n'])).unwrap_or("/");
    let passwd = format!(
        "{name}:x:{uid}:{gid}:{full_name}:{home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
    );
    let files = [
        ("/etc/passwd", passwd),
        ("/etc/group", format!("{}:x:{gid}:\nnogroup:x:65534:\n", caller.account.group_name())),
        ("/etc/hosts", format!("127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {HOSTNAME}\n")),
    ];
    for (path, contents) in files {
        if tree.host(Path::new(path)).is_none() {
            tree.insert(path, Kind::File(contents.into()));
        }
    }
}

/// Where the command starts, and the directory that it was meant to if that is not granted.
/// Then it starts in a read-only one, so that a write fails instead of vanishing.
pub(super) fn working_directory(
    caller: &Caller,
    chosen: Option<PathBuf>,
    denies: &Denies,
    tree: &mut Tree,
) -> Result<(PathBuf, Option<PathBuf>), Error> {
    let wanted = match &chosen {
        Some(path) => {
            let private = caller
                .resolve(path)
                .ok()
                .filter(|found| matches!(tree.exactly(&found.path), Some(Kind::Private { .. })));
            if let Some(private) = private {
                return Ok((private.path, None));
            }
            let found = caller.existing(path).filter(|found| found.is_dir());
            Some(found.ok_or_else(|| Error::WorkingDirectory(path.clone()))?.path)
        }
        None => caller.cwd.clone(),
    };
    let Some(wanted) = wanted.clone().filter(|wanted| denies.origin(wanted).is_none()) else {
        tree.insert(STAND_IN, Kind::Empty);
        return Ok((STAND_IN.into(), wanted));
    };
    match tree.cover(&wanted) {
        Some((_, Kind::Host(_))) => return Ok((wanted, None)),
        None => tree.insert(&wanted, Kind::Directory),
        Some((private, Kind::Private { .. })) if private != wanted => {
            tree.insert(&wanted, Kind::Empty)
        }
        // Home and /tmp must stay writable. Links keep relative paths to what is granted working.
        Some(_) => {
            let names = tree
                .beneath(&wanted)
                .filter_map(|(path, _)| path.strip_prefix(&wanted).ok()?.iter().next());
            let names: Vec<_> = names.map(PathBuf::from).collect();
            tree.insert(STAND_IN, Kind::Empty);
            for name in names {
                tree.insert(Path::new(STAND_IN).join(&name), Kind::Link(wanted.join(name)));
            }
            return Ok((STAND_IN.into(), Some(wanted)));
        }
    }
    Ok((wanted.clone(), Some(wanted)))
}

//! The parts of the tree that are the sandbox's own, and show nothing of the host.

use std::os::unix::fs::MetadataExt;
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

/// A grant of the very directory takes the place of a private one, and so does one above home.
pub(super) fn add_private(caller: &Caller, policy: &Policy, tree: &mut Tree) -> Result<(), Error> {
    for rule in &policy.private {
        let found = caller.resolve(&rule.value.path).ok();
        let path = found.as_ref().map_or(&rule.value.path, |found| &found.path);
        let about = found.as_ref().and_then(|found| found.about.as_ref());
        // Granting /usr for its programs is not meant to show a home there. A service's "home" can
        // be /usr/sbin, though, which is root's.
        let is_users = about.is_some_and(|about| about.uid() != 0);
        let wanted = match tree.cover(path) {
            _ if about.is_some_and(|about| !about.is_dir())
                || path.parent().is_none()
                || path.starts_with("/proc") =>
            {
                false
            }
            Some((grant, _)) if grant == path => false,
            Some((grant, Kind::Host(_))) if rule.value.path == caller.home => {
                grant == Path::new("/usr") && is_users
            }
            Some((_, Kind::Host(_))) if about.is_none() && !rule.value.optional => {
                return Err(Error::Absent { origin: rule.origin.clone(), path: path.clone() });
            }
            Some((_, Kind::Host(_))) => about.is_some(),
            _ => true,
        };
        if wanted {
            tree.insert(path, Kind::Private { execute: policy.execute.is_none() });
        }
        if let Some(found) = &found {
            tree.route(found);
            tree.hold_route(caller, found);
        }
    }
    Ok(())
}

pub(super) fn add(caller: &Caller, tree: &mut Tree) {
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
        if tree.host(Path::new(path)).is_none() && !tree.links(path) {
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
        // Home and /tmp must stay writable, so the command starts in a read-only view of them.
        Some((_, kind)) => {
            let is_private = matches!(kind, Kind::Private { .. });
            tree.insert(
                STAND_IN,
                if is_private { Kind::View(wanted.clone()) } else { Kind::Empty },
            );
            return Ok((STAND_IN.into(), Some(wanted)));
        }
    }
    Ok((wanted.clone(), Some(wanted)))
}

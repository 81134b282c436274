//! `/proc`, `/dev` and the files in `/etc` that every sandbox has its own of.

use std::path::Path;

use super::Tree;
use crate::host::{Account, Caller};
use launcher::plan::{HOSTNAME, Kind, Mask};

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

pub(super) fn add(caller: &Caller, home: &Path, tree: &mut Tree) {
    // Root owns the kernel's settings in /proc, and needs no capability to change them.
    let root = caller.is_real_root();
    tree.insert("/proc", Kind::Proc { writable: !root });
    // /proc/keys lists the names of the user's keys.
    let hidden = FOR_ROOT_ONLY.into_iter().filter(|_| root).chain(["/proc/keys"]);
    for file in hidden.filter(|file| Path::new(file).exists()) {
        tree.insert(file, Kind::Mask(Mask::File));
    }
    tree.insert("/dev/pts", Kind::Devpts);
    for (path, target) in DEVICE_LINKS {
        tree.insert(path, Kind::Link(target.into()));
    }

    let Account { uid, gid, name, full_name, shell, .. } = &caller.account;
    let home = home.to_str().filter(|home| !home.contains([':', '\n'])).unwrap_or("/");
    let passwd = format!(
        "{name}:x:{uid}:{gid}:{full_name}:{home}:{shell}\nnobody:x:65534:65534::/:/bin/false\n"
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

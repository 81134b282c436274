//! Turns a Plan into one for `--isolation landlock`, or refuses a policy that needs mounts.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::{Error, OWN, PRIVATE_HOME, Tree, UNGRANTED, git};
use crate::host::Caller;
use crate::policy::Policy;
use crate::policy::syscalls::{self, Arch, groups};
use launcher::plan::{Kind, LandlockOnly, Node, Plan};

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Isolation {
    /// Namespaces, Landlock and seccomp
    #[default]
    Full,
    /// Landlock and seccomp alone, for a host with no user namespaces
    Landlock,
}

/// What full isolation holds and this does not.
pub const NOT_HELD: [&str; 5] = [
    "any path's existence, size, owner and link target can be seen, and so can changes in any directory",
    "the host's name, users, groups and hosts file can be read, and the first process's /proc shows its mounts and sockets",
    "a device file inside a granted directory can be opened",
    "the private home and TMPDIR are on the host's disk, with no limit on their size",
    "if both safe-cli processes are killed at once, the command lives on, still confined",
];
/// What the command does without.
pub const LACKING: &str = "/tmp, /var/tmp, /dev/shm, a loopback, listening, UDP, named sockets, System V IPC, new terminals, extended attributes, and /proc/self in later processes";

/// In place of files that the sandbox would have its own of.
const OF_THE_HOST: [&str; 13] = [
    "/etc/passwd",
    "/etc/group",
    "/etc/hosts",
    "/proc/cpuinfo",
    "/proc/filesystems",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/uptime",
    "/proc/version",
    "/proc/sys/vm",
    "/proc/sys/kernel/osrelease",
    "/proc/sys/kernel/ngroups_max",
];

/// `cgroup` is the directory whose limits the command may read.
pub(super) fn adapt(
    caller: &Caller,
    policy: &Policy,
    tree: &Tree,
    cgroup: Option<PathBuf>,
    plan: &mut Plan,
) -> Result<(), Error> {
    check(policy, tree, plan)?;
    let mut random = [0; 12];
    getrandom::fill(&mut random).expect("the kernel has random bytes");
    let temporary =
        caller.existing(&std::env::temp_dir()).map_or("/tmp".into(), |found| found.path);
    if temporary.ancestors().any(|above| tree.host(above).is_some()) {
        return Err(Error::NeedsNamespaces {
            what: format!("private directories in the granted {}", temporary.display()),
            instead: "set TMPDIR to a directory that no sandbox is granted",
        });
    }
    let scratch = temporary.join(format!("safe-cli-{}", hex::encode(random)));

    let moved = |path: &Path| {
        Some(scratch.join("own").iter().chain(path.strip_prefix(OWN).ok()?).collect::<PathBuf>())
    };
    let renamed = |text: &[u8]| {
        replace(text, format!("{OWN}/").as_bytes(), scratch.join("own/").as_os_str().as_bytes())
    };
    let node = |path: PathBuf, kind| Node { path, kind, create: true, source: None };

    let mut nodes = vec![
        node(scratch.clone(), Kind::Tmpfs { execute: true }),
        node(scratch.join("tmp"), Kind::Directory),
    ];
    for old in std::mem::take(&mut plan.nodes) {
        let kind = match old.kind {
            Kind::Bind(_) => {
                nodes.push(old);
                continue;
            }
            Kind::File(text) => Kind::File(renamed(&text)),
            Kind::Tmpfs { .. } => Kind::Directory,
            Kind::View { of, .. } => Kind::Link(of),
            other => other,
        };
        nodes.extend(moved(&old.path).map(|path| node(path, kind)));
    }
    plan.inspected =
        plan.inspected.iter().filter_map(|path| Some(moved(path.as_ref())?.into())).collect();
    let mut extra = Tree::new(false);
    let is_denied = |path: &Path| {
        let mut denied = policy.deny.iter().map(|rule| &rule.value.path);
        denied.any(|denied| path.starts_with(denied) || denied.starts_with(path))
    };
    OF_THE_HOST
        .iter()
        .map(Path::new)
        .chain(cgroup.as_deref())
        .filter(|path| !is_denied(path))
        .filter_map(|path| caller.existing(path))
        .for_each(|found| extra.expose(&found));
    nodes.extend(extra.nodes().into_iter().filter(|node| matches!(node.kind, Kind::Bind(_))));
    plan.nodes = nodes;

    for (_, value) in &mut plan.env {
        *value = OsString::from_vec(renamed(value.as_bytes()));
    }
    if let Some(Kind::Tmpfs { .. }) = tree.exactly(Path::new("/tmp")) {
        plan.env.retain(|(name, _)| name != "TMPDIR");
        plan.env.push(("TMPDIR".into(), scratch.join("tmp").into()));
    }
    // Git passes over a file that is absent, and stops at one that it may not read.
    let has_system_config = plan.env.iter().any(|(name, _)| name == "GIT_CONFIG_SYSTEM");
    if !has_system_config && tree.host(Path::new("/etc/gitconfig")).is_none() {
        let copy = Path::new(git::SYSTEM_CONFIG);
        let copy = tree.exactly(copy).and(moved(copy)).unwrap_or("/dev/null".into());
        plan.env.push(("GIT_CONFIG_SYSTEM".into(), copy.into()));
    }
    // Landlock keeps the host's own directory from being listed.
    if let Ok(path) = plan.cwd.strip_prefix(UNGRANTED) {
        plan.cwd = Path::new("/").join(path);
    }
    let filter =
        syscalls::compile(&syscalls::landlock_only::table(plan.landlock_abi, Arch::NATIVE));
    (plan.held, plan.landlock_only) =
        (Vec::new(), Some(LandlockOnly { scratch: scratch.into(), filter }));
    Ok(())
}

/// Landlock can only add to what is granted, and knows a socket or a program only as a file.
fn check(policy: &Policy, tree: &Tree, plan: &Plan) -> Result<(), Error> {
    let refuse = |what: String, instead| Err(Error::NeedsNamespaces { what, instead });
    if policy.execute.is_some() {
        return refuse("a limit on what is executed".into(), "set \"execute\" to \"granted\"");
    } else if !policy.connect.is_empty() || policy.syscalls.grant_of(groups::UNIX_SOCKET).is_some()
    {
        return refuse("a named Unix socket".into(), "drop \"connect\" and @unix-sockets");
    } else if policy.limits.max_private_bytes.is_some() {
        return refuse("the size of a private directory".into(), "drop that limit");
    }
    for Node { path, kind, .. } in plan.nodes.iter().filter(|node| !node.path.starts_with("/proc"))
    {
        let (shown, granted) = (
            path.display(),
            path.ancestors()
                .skip(1)
                .filter_map(|above| tree.host(above))
                .reduce(|one, other| if one.write { one } else { other }),
        );
        match (kind, granted) {
            (Kind::Bind(host), Some(above)) if above.write && !host.write => {
                return refuse(
                    format!("the read-only {shown} inside a writable grant"),
                    "grant the directories beside it, or it too with --write",
                );
            }
            (Kind::Bind(_) | Kind::Cgroup, _) => {}
            (_, Some(_)) => {
                return refuse(
                    format!("hiding {shown} inside a grant"),
                    "grant the paths beside it",
                );
            }
            (Kind::Tmpfs { .. }, _)
                if !["/tmp", "/var/tmp", "/dev/shm", PRIVATE_HOME]
                    .iter()
                    .any(|usual| path == Path::new(usual)) =>
            {
                return refuse(format!("a private {shown}"), "use TMPDIR");
            }
            _ => {}
        }
    }
    Ok(())
}

fn replace(mut text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::new();
    while let Some(at) = memchr::memmem::find(text, old) {
        replaced.extend([&text[..at], new].concat());
        text = &text[at + old.len()..];
    }
    [&replaced, text].concat()
}

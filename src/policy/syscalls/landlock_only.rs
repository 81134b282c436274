//! The second filter of `--isolation landlock`. It closes what the namespaces and mounts closed,
//! and has init decide or make the calls that a filter cannot judge. A run that keeps a file
//! of the host's open takes the part about metadata, since that file is on no read-only mount.

use libc::{AF_INET, AF_INET6, AF_UNIX, SOCK_SEQPACKET, SOCK_STREAM};
use nix::errno::Errno::{self, EACCES, EAFNOSUPPORT, ENOSYS, EOPNOTSUPP, EPERM};

use super::groups::GROUPS;
use super::rules::{always, has_any, is, is_not};
use super::{Arch, Case, Decision, Table, Test, Verdict};

/// From these ABIs on, Landlock holds truncation, and signals.
const TRUNCATE_ABI: u8 = 3;
const SCOPE_ABI: u8 = 6;
const F_SETOWN_EX: i32 = 15;
/// They choose who gets a signal.
const OWNER_REQUESTS: [i32; 2] = [0x8901, 0x8902];
/// Of the requests that work on a file that is open for reading, the sockets' and the terminals'
/// are harmless, and these: FIEMAP, GETFLAGS, FSGETXATTR, FICLONE, FICLONERANGE and RNDGETENTCNT.
const FILE_REQUESTS: [u32; 6] =
    [0xc020_660b, 0x8008_6601, 0x801c_581f, 0x4004_9409, 0x4020_940d, 0x8004_5200];

pub fn table(landlock_abi: u8, arch: Arch) -> Table {
    build(arch, &["@ipc"], |name| {
        [file_cases(name, landlock_abi), namespace_cases(name, landlock_abi)].concat()
    })
}

/// Only what keeps a file from being changed without write access to it.
pub fn metadata_table(landlock_abi: u8, arch: Arch) -> Table {
    build(arch, &[], |name| match name {
        _ if name.contains("getxattr") || name.contains("listxattr") => Vec::new(),
        _ => file_cases(name, landlock_abi),
    })
}

fn build(arch: Arch, refused_groups: &[&str], cases: impl Fn(&str) -> Vec<Case>) -> Table {
    let mut decisions = Vec::new();
    let known: std::collections::HashSet<_> = GROUPS
        .iter()
        .filter(|group| !refused_groups.contains(&group.name))
        .flat_map(|group| group.members())
        .collect();
    for (number, name) in arch.calls() {
        decisions.resize(number as usize, always(Verdict::Refuse(ENOSYS)));
        // What any other call could do to the host has not been worked out.
        let is_known = known.contains(name) || name == "clone";
        decisions.push(if is_known {
            Decision { cases: cases(name), otherwise: Verdict::Allow }.trimmed()
        } else {
            always(Verdict::Refuse(ENOSYS))
        });
    }
    Table { arch, decisions }
}

fn allow(tests: &[Test]) -> Case {
    Case { tests: tests.into(), verdict: Verdict::Allow, by: None }
}

fn ask(tests: &[Test]) -> Case {
    Case { verdict: Verdict::Ask, ..allow(tests) }
}

fn refuse(tests: &[Test], errno: Errno) -> Case {
    Case { verdict: Verdict::Refuse(errno), ..allow(tests) }
}

fn masked(argument: u8, mask: i32, value: i32) -> Test {
    Test { mask: mask as u32, ..is(argument, value) }
}

/// Does the work of read-only mounts.
fn file_cases(name: &str, abi: u8) -> Vec<Case> {
    let opening = |flags| {
        // Landlock is not asked about a file that is opened for neither reading nor writing.
        let neither = refuse(&[masked(flags, libc::O_ACCMODE, libc::O_ACCMODE)], EACCES);
        let truncating =
            refuse(&[masked(flags, libc::O_ACCMODE | libc::O_TRUNC, libc::O_TRUNC)], EACCES);
        vec![neither, truncating]
    };
    match name {
        "open" => opening(1),
        "openat" => opening(2),
        "chmod" | "fchmod" | "fchmodat" | "chown" | "fchown" | "lchown" | "fchownat"
        | "utimensat" => vec![ask(&[])],
        "truncate" if abi < TRUNCATE_ABI => vec![ask(&[])],
        "openat2" | "fchmodat2" | "utime" | "utimes" | "futimesat" => vec![refuse(&[], ENOSYS)],
        _ if name.contains("xattr") => vec![refuse(&[], EOPNOTSUPP)],
        "ioctl" => {
            let owners = OWNER_REQUESTS.iter().map(|&request| refuse(&[is(1, request)], EPERM));
            let files = FILE_REQUESTS.iter().map(|&request| allow(&[is(1, request as i32)]));
            let kinds = [
                allow(&[masked(1, 0xff00, 0x5400)]),
                allow(&[masked(1, !0xf, 0x8900)]),
                refuse(&[], Errno::ENOTTY),
            ];
            owners.chain(files).chain(kinds).collect()
        }
        // With a listener of its own, it could answer its calls itself if init died.
        "seccomp" => vec![refuse(
            &[is(0, 1), has_any(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32)],
            EPERM,
        )],
        _ => Vec::new(),
    }
}

/// Does the work of the network and pid namespaces.
fn namespace_cases(name: &str, abi: u8) -> Vec<Case> {
    let connecting = |flags| vec![refuse(&[has_any(flags, libc::MSG_FASTOPEN)], EOPNOTSUPP)];
    let has_scopes = abi >= SCOPE_ABI;

    match name {
        "socket" => vec![
            refuse(&[is(0, AF_UNIX)], EACCES),
            refuse(&[is_not(0, AF_INET), is_not(0, AF_INET6)], EAFNOSUPPORT),
            refuse(&[Test { mask: 0xf, ..is_not(1, SOCK_STREAM) }], EACCES),
        ],
        "socketpair" => vec![
            allow(&[masked(1, 0xf, SOCK_STREAM)]),
            allow(&[masked(1, 0xf, SOCK_SEQPACKET)]),
            refuse(&[], EACCES),
        ],
        "bind" | "listen" => vec![refuse(&[], EACCES)],
        "sendmsg" => connecting(2),
        "sendto" | "sendmmsg" => connecting(3),

        "connect" => vec![ask(&[])],

        "kill" if !has_scopes => vec![ask(&[is_not(0, 0)])],
        "tkill" | "tgkill" | "rt_sigqueueinfo" | "rt_tgsigqueueinfo" | "pidfd_open"
            if !has_scopes =>
        {
            vec![ask(&[])]
        }
        // In init's group, a signal to its own group would reach init.
        "setpgid" if !has_scopes => vec![ask(&[is_not(1, 0)])],
        "fcntl" if !has_scopes => {
            vec![ask(&[is(1, libc::F_SETOWN), is_not(2, 0)]), refuse(&[is(1, F_SETOWN_EX)], EPERM)]
        }
        "prlimit64" | "sched_setaffinity" | "sched_setattr" | "sched_setparam"
        | "sched_setscheduler" => vec![ask(&[is_not(0, 0)])],
        "setpriority" => vec![refuse(&[is_not(0, 0)], EPERM), ask(&[is_not(1, 0)])],
        "ioprio_set" => vec![refuse(&[is_not(0, 1)], EPERM), ask(&[is_not(1, 0)])],
        _ => Vec::new(),
    }
}

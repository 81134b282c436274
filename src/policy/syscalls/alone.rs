//! The second filter of `--isolation landlock`. It closes what the namespaces and mounts closed,
//! and has init decide or make the calls that a filter cannot judge.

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
    let mut decisions = Vec::new();
    let known: std::collections::HashSet<_> = GROUPS
        .iter()
        .filter(|group| group.name != "@ipc")
        .flat_map(|group| group.members())
        .collect();
    for (number, name) in arch.calls() {
        decisions.resize(number as usize, always(Verdict::Refuse(ENOSYS)));
        // What any other call could do to the host has not been worked out.
        let is_known = known.contains(name) || name == "clone";
        decisions.push(if is_known {
            decide(name, landlock_abi)
        } else {
            always(Verdict::Refuse(ENOSYS))
        });
    }
    Table { arch, decisions }
}

fn decide(name: &str, abi: u8) -> Decision {
    let case = |tests: &[Test], verdict| Case { tests: tests.into(), verdict, by: None };
    let (allow, ask) =
        (|tests: &[Test]| case(tests, Verdict::Allow), |tests: &[Test]| case(tests, Verdict::Ask));
    let refuse = |tests: &[Test], errno: Errno| case(tests, Verdict::Refuse(errno));
    let masked = |argument, mask: i32, value| Test { mask: mask as u32, ..is(argument, value) };
    let opening = |flags| {
        // Landlock is not asked about a file that is opened for neither reading nor writing.
        let neither = refuse(&[masked(flags, libc::O_ACCMODE, libc::O_ACCMODE)], EACCES);
        let truncating =
            refuse(&[masked(flags, libc::O_ACCMODE | libc::O_TRUNC, libc::O_TRUNC)], EACCES);
        vec![neither, truncating]
    };
    let connecting = |flags| vec![refuse(&[has_any(flags, libc::MSG_FASTOPEN)], EOPNOTSUPP)];
    let has_scopes = abi >= SCOPE_ABI;

    let cases = match name {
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

        "open" => opening(1),
        "openat" => opening(2),
        "connect" | "chmod" | "fchmod" | "fchmodat" | "chown" | "fchown" | "lchown"
        | "fchownat" | "utimensat" => vec![ask(&[])],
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
        // With a listener of its own, it could answer its calls itself if init died.
        "seccomp" => vec![refuse(
            &[is(0, 1), has_any(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32)],
            EPERM,
        )],
        _ => Vec::new(),
    };
    Decision { cases, otherwise: Verdict::Allow }.trimmed()
}

//! The filter in the real kernel, and the limits on execution.

use libc::{EAFNOSUPPORT, ENOSYS, ENOTTY, EPERM, EPROTONOSUPPORT};

use crate::support::{PYTHON, Run, World};

/// The error of a raw call, or 0.
fn errno(w: &World, flags: Option<&str>, number: i64, args: &str) -> i32 {
    let code = format!(
        "import ctypes; c = ctypes.CDLL(None, use_errno=True)\n\
         print(ctypes.get_errno() if c.syscall(*map(ctypes.c_long, [{number}, {args}, 0, 0, 0])) < 0 else 0)"
    );
    let ran = flags.map_or_else(
        || w.command(PYTHON).args(["-c", &code]).run(),
        |flags| w.python(flags, &code),
    );
    ran.ok().parse().unwrap()
}

#[test]
fn calls_outside_the_policy_are_refused_until_allowed() {
    let w = World::new();
    for (name, number, args) in [
        ("keyctl", libc::SYS_keyctl, "999"),
        ("ptrace", libc::SYS_ptrace, "17, 99999"),
        ("mount", libc::SYS_mount, "1, 1, 1"),
    ] {
        assert_eq!(errno(&w, Some(""), number, args), EPERM, "{name}");
        assert_ne!(
            errno(&w, Some(&format!("--allow-syscall {name}")), number, args),
            EPERM,
            "{name}"
        );
    }
}

#[test]
fn a_deny_wins_over_every_allow() {
    let w = World::new();
    let denying = w.policy(r#""syscalls": {"deny": ["getpriority"]}"#);
    assert_eq!(
        errno(
            &w,
            Some(&format!("{denying} --allow-syscall getpriority")),
            libc::SYS_getpriority,
            "0"
        ),
        EPERM
    );
    assert_eq!(errno(&w, Some(""), libc::SYS_getpriority, "0"), 0);
}

#[test]
fn calls_that_programs_fall_back_from_say_enosys() {
    let w = World::new();
    for number in [libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_openat2] {
        assert_eq!(errno(&w, Some(""), number, "0"), ENOSYS);
    }
    assert_ne!(errno(&w, None, libc::SYS_clone3, "0"), ENOSYS);
    w.sh("--allow-syscall io_uring_setup", "true").refused(&["io_uring_setup cannot be allowed"]);
}

#[test]
fn openat2_is_named_when_it_is_missed_and_makes_no_setuid_program_when_allowed() {
    let w = World::new();
    let code = format!(
        "import ctypes, os, struct
how = struct.pack('QQQ', os.O_CREAT | os.O_WRONLY, 0o6755, 0)
fd = ctypes.CDLL(None, use_errno=True).syscall({}, -100, b'file', how, ctypes.c_size_t(len(how)))
assert fd >= 0, os.strerror(ctypes.get_errno())
os.write(fd, b'program')",
        libc::SYS_openat2
    );
    w.python("--write .", &code).denied("not implemented");
    w.python("--write . --explain-denials", &code).says(1, &["--allow-syscall openat2"]);
    assert!(!w.exists("file"));
    // The kernel clears both bits at the first write by a process without CAP_FSETID.
    w.python("--write . --allow-syscall openat2", &code).ok();
    assert_eq!(w.host("stat -c %a.%s file").ok(), "755.7");
}

#[test]
fn no_namespace_can_be_nested() {
    let w = World::new();
    let (user, generous) =
        (libc::CLONE_NEWUSER, Some("--allow-syscall unshare --allow-syscall clone"));
    assert_eq!(errno(&w, generous, libc::SYS_unshare, &user.to_string()), EPERM);
    assert_eq!(errno(&w, generous, libc::SYS_clone, &format!("{user} | 17, 0")), EPERM);
    assert_eq!(errno(&w, generous, libc::SYS_unshare, &libc::CLONE_FS.to_string()), 0);
    assert_eq!(errno(&w, None, libc::SYS_unshare, &user.to_string()), 0);
}

#[test]
fn only_ordinary_sockets_can_be_made() {
    let w = World::new();
    let socket = |args| errno(&w, Some(""), libc::SYS_socket, args);
    // vsock, packet, crypto, and netlink's netfilter; then MPTCP, SCTP and a raw socket.
    assert_eq!(
        ["40, 1", "17, 3", "38, 5", "16, 3, 12", "40 | 1 << 32, 1"].map(socket),
        [EAFNOSUPPORT; 5]
    );
    assert_eq!(["2, 1, 262", "2, 1, 132", "2, 3, 6"].map(socket), [EPROTONOSUPPORT; 3]);
    assert_eq!(["2, 1 | 0x80000", "2, 2, 17", "16, 3, 0"].map(socket), [0; 3]);
}

#[test]
fn requests_that_type_into_a_terminal_are_refused_whatever_their_upper_bits() {
    let w = World::new();
    let ioctl = |request| errno(&w, Some(""), libc::SYS_ioctl, &format!("1, {request}"));
    assert_eq!(["0x5412", "0x5412 | 1 << 32", "0x541c"].map(ioctl), [EPERM; 3]);
    assert_eq!(ioctl("0x5413"), ENOTTY);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn other_syscall_abis_do_not_pass() {
    let w = World::new();
    assert_eq!(errno(&w, Some(""), 0x4000_0000 | libc::SYS_getpid, "0"), ENOSYS);
    let program = w.compile("i386", "", r#"int main(void) { long r; __asm__ volatile("int $0x80" : "=a"(r) : "a"(20)); return r < 0; }"#);
    // A kernel without the 32-bit ABI faults on the instruction, in or out of the sandbox.
    let expected = if w.command(program).run().code == 0 { libc::SIGSYS } else { libc::SIGSEGV };
    assert_eq!(w.exec("", &["./i386"]).run().code, 128 + expected);
}

#[test]
fn strict_allows_threads_and_no_processes() {
    let w = World::new();
    w.python(
        "--policy strict",
        "import ssl, threading; t = threading.Thread(); t.start(); t.join()",
    )
    .ok();
    w.python("--policy strict", "import os; os.fork()").denied("not permitted");
    w.python("", "import os; os.fork()").ok();
}

#[test]
fn strict_runs_nothing_but_the_command() {
    let w = World::new();
    let loader = "[line.split()[-1] for line in open('/proc/self/maps') if '/ld-' in line][0]";
    let attempts = [
        ("os.execv('/usr/bin/true', ['true'])".into(), "Permission denied"),
        (format!("os.execv({loader}, ['ld.so', '/usr/bin/true'])"), "failed to map"),
        ("shutil.copy('/usr/bin/true', '/tmp/t'); os.execv('/tmp/t', ['t'])".into(), "Permission denied"),
        (format!("shutil.copy('/usr/bin/true', 't'); os.execv({loader}, ['ld.so', './t'])"), "failed to map"),
        ("fd = os.memfd_create('t'); os.write(fd, open('/usr/bin/true', 'rb').read()); os.execve(fd, ['t'], {})".into(), "not implemented"),
    ];
    for (attempt, reason) in attempts {
        let code = format!("import os, shutil; {attempt}");
        w.python("--policy strict --write .", &code).denied(reason);
        w.python("--write .", &code).ok();
    }
}

#[test]
fn strict_runs_a_script_through_env() {
    let w = World::new();
    w.script("tool", "#!/usr/bin/env sh\necho ran\n");
    assert_eq!(w.exec("--policy strict", &["./tool"]).run().ok(), "ran");
}

#[test]
fn execution_can_be_limited_to_a_list() {
    let w = World::new();
    w.copy("/usr/bin/true", "bin/own");
    let listed = w.policy(r#""filesystem": {"execute": ["/usr/bin/ls", "${CWD}/bin"]}"#);
    w.sh(&listed, "ls / && bin/own").ok();
    w.sh(&listed, "id").denied("Permission denied");
}

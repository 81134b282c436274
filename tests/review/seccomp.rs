//! `seccomp`, and OCI profiles.

use serde_json::{Value, json};

use crate::support::{World, net};
use crate::{policy, tool};

const CONTAINERS: &str = r#""syscalls": {"oci": ["/usr/share/containers/seccomp.json"]}"#;

fn with_profile(w: &World, name: &str, rules: Value) -> String {
    let file =
        w.write(name, json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules}).to_string());
    policy(w, &format!(r#""syscalls": {{"oci": ["{}"]}}"#, file.display()))
}

/// The error numbers of these calls, or 0.
fn errors(w: &World, file: &str, calls: &[(i64, [u64; 2])]) -> String {
    let calls = json!(calls);
    let code = format!(
        "import ctypes as c\nl = c.CDLL(None, use_errno=True)\nprint(*[c.get_errno() if l.syscall(n, *map(c.c_ulong, a)) < 0 else 0 for n, a in {calls}])"
    );
    w.python(&format!("--policy {file}"), &code).ok()
}

#[test]
fn the_listing_and_the_raw_filter_are_what_the_kernel_enforces() {
    let w = World::new();
    let text = tool(&w, "seccomp strict").ok();
    assert!(
        ["load arch", "call >= clone (", "arg1 == 0x5412", "fail with EPERM", "allow"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
    assert!(tool(&w, "seccomp strict --arch aarch64").ok().contains("arch == aarch64"));
    let install = "import ctypes as c, os, struct\nf = open('f.bpf', 'rb').read(); b = c.create_string_buffer(f); l = c.CDLL(None); l.prctl(38, 1, 0, 0, 0)\n\
        assert l.prctl(22, 2, struct.pack('HP', len(f) // 8, c.addressof(b))) == 0\nos.fork()";
    for (name, code) in [("default", 0), ("strict", 1)] {
        tool(&w, &format!("seccomp {name} --raw f.bpf")).ok();
        assert_eq!(w.host(&format!("python3 -c \"{install}\"")).code, code);
    }
    assert_eq!(std::fs::metadata(w.path("f.bpf")).unwrap().len(), 8 * text.lines().count() as u64);
}

#[test]
fn the_profile_of_debians_containers_serves_and_opens_none_of_our_guards() {
    net::isolated(|w| {
        let file = policy(w, CONTAINERS);
        let calls = [
            (libc::SYS_personality, [8, 0]),
            (libc::SYS_personality, [0x4_0000, 0]),
            (libc::SYS_vmsplice, [99, 0]),
            (libc::SYS_mount, [0, 0]),
            (libc::SYS_unshare, [libc::CLONE_NEWUSER as u64, 0]),
            (libc::SYS_clone3, [0, 0]),
        ];
        let ours = errors(w, "default", &calls);
        assert!(
            ours.starts_with("0 0 ") && ours.ends_with(" 1 1 38") && !ours.starts_with("0 0 1 "),
            "{ours}"
        );
        let theirs = errors(w, &file, &calls);
        assert!(
            theirs.starts_with("0 38 1 ")
                && theirs.ends_with(" 1 38")
                && !theirs.ends_with(" 1 1 38"),
            "{theirs}"
        );
        assert_eq!(w.sh(&format!("--policy {file}"), "seq 3 | sort -r | head -1").ok(), "3");
        assert_eq!(
            ["mount", "bpf", "openat2", "io_uring_setup"].map(|call| tool(
                w,
                &format!("why {file} syscall {call}")
            )
            .code),
            [0, 1, 1, 1]
        );
        tool(w, &format!("verify {file}")).ok();

        w.write(
            "alone.json",
            format!(r#"{{"version": 1, "filesystem": {{"execute": "command"}}, {CONTAINERS}}}"#),
        );
        assert_eq!(
            crate::support::Run::run(&mut w.exec("--policy alone.json", &["echo", "hi"])).ok(),
            "hi"
        );
    });
}

#[test]
fn each_comparison_is_of_all_64_bits() {
    let w = World::new();
    let (limit, probes) = (
        0x1_0000_0005u64,
        [0, 5, 0x1_0000_0004, 0x1_0000_0005, 0x1_0000_0006, 0x2_0000_0005, u64::MAX],
    );
    type Holds = fn(u64, u64) -> bool;
    let operators: [(&str, Holds); 7] = [
        ("EQ", |arg, limit| arg == limit),
        ("NE", |arg, limit| arg != limit),
        ("LT", |arg, limit| arg < limit),
        ("LE", |arg, limit| arg <= limit),
        ("GT", |arg, limit| arg > limit),
        ("GE", |arg, limit| arg >= limit),
        ("MASKED_EQ", |arg, limit| arg & limit == 5),
    ];
    for (name, holds) in operators {
        let compared =
            json!([{"index": 1, "value": limit, "valueTwo": 5, "op": format!("SCMP_CMP_{name}")}]);
        let file = with_profile(
            &w,
            "p.json",
            json!([{"names": ["getppid"], "action": "SCMP_ACT_ERRNO", "errnoRet": 22, "args": compared}]),
        );
        let expected = probes.map(|arg| if holds(arg, limit) { "22" } else { "0" }).join(" ");
        assert_eq!(
            errors(&w, &file, &probes.map(|arg| (libc::SYS_getppid, [0, arg]))),
            expected,
            "{name}"
        );
    }
}

#[test]
fn diff_finds_the_one_argument_that_a_profile_gains() {
    let w = World::new();
    let above = |limit: u64| {
        let compared = json!([{"index": 0, "value": limit, "op": "SCMP_CMP_GT"}]);
        with_profile(
            &w,
            &format!("{limit}.json"),
            json!([{"names": ["getppid"], "action": "SCMP_ACT_KILL", "args": compared}]),
        )
    };
    let (narrow, wide) = (above(0x3e8), above(0x3e9));
    let ran = tool(&w, &format!("diff {narrow} {wide}"));
    assert!(ran.out.contains("+ syscalls     call getppid(0x3e9)"), "{ran:?}");
    tool(&w, &format!("diff {wide} {narrow}")).ok();
}

#[test]
fn a_profile_that_cannot_be_held_is_refused() {
    let w = World::new();
    let faults = [
        (json!([{"names": ["read"], "action": "SCMP_ACT_NOTIFY"}]), "SCMP_ACT_NOTIFY"),
        (json!([{"names": ["read"], "action": "SCMP_ACT_ERRNO", "arg": []}]), "\"args\""),
        (
            json!([{"names": ["read"], "action": "SCMP_ACT_ERRNO", "args": [{"index": 6, "value": 0, "op": "SCMP_CMP_EQ"}]}]),
            "0 to 5",
        ),
    ];
    for (rules, words) in faults {
        w.sh(&format!("--policy {}", with_profile(&w, "p.json", rules)), "true").refused(&[words]);
    }
}

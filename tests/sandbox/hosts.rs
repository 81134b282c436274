//! Hosts that lack a layer: a refusal that names the fix, and `doctor`.

use std::thread;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::support::{Ran, Run, World};

/// Runs a shell line on a host where `call` fails.
fn where_failing(call: i64, errno: i32, w: &World, line: &str) -> Ran {
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(
        [(call, vec![])].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        arch,
    );
    let filter: BpfProgram = filter.unwrap().try_into().unwrap();
    let confined = || seccompiler::apply_filter(&filter).map(|()| w.host(line)).unwrap();
    thread::scope(|scope| scope.spawn(confined).join().unwrap())
}

const TOUCH: &str = "$SAFE_CLI exec --write . --report ../report -- touch marker";

#[test]
fn a_missing_layer_is_a_refusal_and_the_command_never_starts() {
    let w = World::new();
    let layers = [
        (libc::SYS_landlock_create_ruleset, libc::ENOSYS, "lsm="),
        (libc::SYS_landlock_add_rule, libc::EINVAL, "granting"),
        (libc::SYS_landlock_restrict_self, libc::EPERM, "Landlock"),
        (libc::SYS_seccomp, libc::EINVAL, "CONFIG_SECCOMP_FILTER"),
        (libc::SYS_unshare, libc::EPERM, "namespaces"),
        (libc::SYS_setns, libc::EPERM, "network namespace"),
        (libc::SYS_mount_setattr, libc::ENOSYS, "5.14"),
        (libc::SYS_pivot_root, libc::EINVAL, "new root"),
        (libc::SYS_capset, libc::EPERM, "privileges"),
        (libc::SYS_close_range, libc::ENOSYS, "descriptors"),
    ];
    for (call, errno, cause) in layers {
        where_failing(call, errno, &w, TOUCH).refused(&[cause]);
        assert!(!w.exists("marker"));
        let report = w.json("../report");
        assert!(
            report["outcome"] == "refused" && report["enforced"]["seccomp"] == false,
            "{report}"
        );
    }
    where_failing(libc::SYS_acct, libc::EPERM, &w, TOUCH).ok();
    assert!(w.exists("marker"));
}

#[test]
fn a_host_without_user_namespaces_names_the_sysctl() {
    let w = World::new();
    let limited = |line: &str| {
        w.host(&format!("unshare -r sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; {line}'"))
    };
    limited(TOUCH).refused(&["user.max_user_namespaces"]);
    let doctor = limited("$SAFE_CLI doctor");
    assert!(
        doctor.code == 1
            && doctor.out.contains("MISSING user namespace")
            && doctor.out.contains("ok      landlock"),
        "{doctor:?}"
    );
}

#[test]
fn a_masked_proc_is_named_without_advising_a_privileged_container() {
    let w = World::new();
    let masked = |line: &str| {
        w.host(&format!("unshare -rm sh -c 'mount --bind /dev/null /proc/version; {line}'"))
    };
    let ran = masked(TOUCH);
    assert!(!ran.err.contains("privileged"));
    ran.refused(&["mounting /proc", "unmask"]);
    assert!(masked("$SAFE_CLI doctor").out.contains("MISSING private /proc"));
}

#[test]
fn doctor_passes_here_and_fails_each_layer_that_is_taken_away() {
    let w = World::new();
    let healthy: serde_json::Value =
        serde_json::from_str(&w.cli("doctor --json").run().ok()).unwrap();
    assert!(
        healthy["ok"] == true && healthy["checks"].as_array().unwrap().len() == 16,
        "{healthy}"
    );
    for (call, name) in [
        (libc::SYS_landlock_restrict_self, "landlock"),
        (libc::SYS_seccomp, "seccomp"),
        (libc::SYS_fsmount, "mounts"),
    ] {
        let ran = where_failing(call, libc::EPERM, &w, "$SAFE_CLI doctor --json");
        let found: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
        let check =
            found["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
        assert!(ran.code == 1 && check["ok"] == false && check["fix"].is_string(), "{found}");
    }
}

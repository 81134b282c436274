//! What needs cgroup v2, systemd, or a change to the whole host. `scripts/kernels` runs it as the
//! root of a virtual machine, one test at a time.

#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;
use support::{Ran, Run, World, binary, finish};

const AS_USER: [&str; 6] = ["setpriv", "--reuid", "54321", "--regid", "54321", "--clear-groups"];
const CGROUP: &str = "/sys/fs/cgroup/delegated";

fn machine() -> World {
    assert!(std::env::var_os("SAFE_CLI_EXPECTED_ABI").is_some(), "run scripts/kernels");
    let w = World::new();
    let delegate = format!(
        "mkdir -p {CGROUP}/jobs {CGROUP}/caller; echo +cpu +memory +pids > {CGROUP}/../cgroup.subtree_control"
    );
    w.host(&format!("set -e; {delegate}; echo +cpu +memory +pids > {CGROUP}/cgroup.subtree_control; chown -R 54321 .. {CGROUP}")).ok();
    w
}

/// As an ordinary user's service would, from one part of its delegated cgroup.
fn limited(w: &World, flags: &str, line: &str) -> Command {
    let mut command = w.command("sh");
    command
        .args(["-c", &format!("echo $$ > {CGROUP}/caller/cgroup.procs; exec \"$@\""), "sh"])
        .args(AS_USER)
        .arg(binary());
    command
        .args(format!("exec --cgroup {CGROUP}/jobs {flags} -- sh -c").split_whitespace())
        .arg(line);
    command
}

fn reported(w: &World, flags: &str, line: &str) -> (Ran, Value) {
    (limited(w, &format!("--report ../report {flags}"), line).run(), w.json("../report"))
}

fn assert_no_cgroup_is_left(w: &World) {
    assert_eq!(w.host(&format!("find {CGROUP}/jobs -mindepth 1 -type d")).ok(), "");
}

#[test]
fn the_report_doctor_and_explain_name_what_this_kernel_lacks() {
    let w = machine();
    let (_, report) = reported(&w, "", "true");
    assert_eq!(
        report["enforced"]["landlock_abi"].to_string(),
        std::env::var("SAFE_CLI_EXPECTED_ABI").unwrap()
    );
    let (doctor, explain) =
        (w.cli("doctor").run().ok(), w.cli("policy explain default").run().ok());
    let lacks = report["enforced"]["landlock_lacks"].as_array().unwrap();
    assert!(!lacks.is_empty());
    for name in lacks.iter().map(|name| name.as_str().unwrap()) {
        assert!(
            doctor.contains(&format!("no {name}"))
                && explain.contains(&format!("Landlock's {name}")),
            "{name}"
        );
    }
}

#[test]
fn each_hog_ends_in_its_own_way_while_a_neighbour_finishes() {
    let w = machine();
    let mut neighbour = limited(&w, "--max-memory 32M --max-processes 8", "read word; echo $word")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    // No one process is over the limit.
    let memory = "for n in 1 2 3 4; do dd if=/dev/zero bs=12M count=1 | sleep 99 & done; wait";
    let processes = "for n in $(seq 100); do sleep 99 & done; wait";
    let hogs = [
        ("--max-memory 32M", memory, "out_of_memory", None),
        ("--max-memory 32M --isolation landlock", memory, "out_of_memory", None),
        ("--max-memory 32M", "head -c 64M /dev/zero > /tmp/f", "out_of_memory", None),
        ("--max-processes 8", processes, "exited", Some("max_processes")),
        ("--max-processes 8 --isolation landlock", processes, "exited", Some("max_processes")),
        ("--max-private 4M", "head -c 64M /dev/zero > /tmp/f", "exited", Some("max_private_bytes")),
        (
            "--max-file-size 4M --write .",
            "exec head -c 64M /dev/zero > f",
            "signaled",
            Some("max_file_bytes"),
        ),
        ("--max-stdout 1M", "head -c 64M /dev/zero", "output_limit", None),
    ];
    for (flags, line, outcome, limit) in hogs {
        let (ran, report) = reported(&w, &format!("--timeout 60 {flags}"), line);
        assert!(
            ran.code != 0
                && report["outcome"] == outcome
                && report["limits_reached"][0].as_str() == limit,
            "{flags}: {report}"
        );
    }
    std::io::Write::write_all(&mut neighbour.stdin.take().unwrap(), b"unharmed\n").unwrap();
    assert_eq!(finish(neighbour).ok(), "unharmed");
    assert_no_cgroup_is_left(&w);
}

#[test]
fn a_command_can_read_its_limits_where_runtimes_look_and_cannot_change_them() {
    let w = machine();
    let read =
        "cat /proc/self/cgroup /sys/fs/cgroup/memory.max; grep -c cgroup2 /proc/self/mountinfo";
    assert_eq!(limited(&w, "--max-memory 32M", read).run().ok(), "0::/\n33554432\n1");
    limited(&w, "--max-memory 32M", "echo max > /sys/fs/cgroup/memory.max")
        .run()
        .denied("Read-only");
    // A limit of the caller's own counts too.
    w.host(&format!("echo 256M > {CGROUP}/caller/memory.max")).ok();
    let inherited = limited(&w, "", "cat /sys/fs/cgroup/memory.max").run();
    w.host(&format!("echo max > {CGROUP}/caller/memory.max")).ok();
    assert_eq!(inherited.ok(), "268435456");
    limited(&w, "", "cat /sys/fs/cgroup/memory.max").run().denied("No such file");
}

#[test]
fn a_process_limit_does_not_change_the_status_of_a_command_within_it() {
    let w = machine();
    let flags = "--isolation landlock --max-processes 1";
    assert_eq!(limited(&w, flags, "echo > $TMPDIR/f; echo $TMPDIR; exit 7").run().code, 7);
    assert_eq!(w.host("ls -d /tmp/safe-cli-*").out, "");
}

#[test]
fn what_stays_within_the_limits_runs_and_reserving_is_no_use_of_memory() {
    let w = machine();
    let reserve =
        "python3 -Sc 'import mmap; mmap.mmap(-1, 40 << 30, flags=mmap.MAP_PRIVATE, prot=0)'";
    let (ran, report) = reported(
        &w,
        "--max-memory 32M --max-processes 3",
        &format!("{reserve} && dd if=/dev/zero bs=12M count=1 | wc -c"),
    );
    assert!(
        ran.code == 0 && report["enforced"]["limits"]["max_memory_bytes"] == 32 << 20,
        "{ran:?} {report}"
    );
    // The kernel's own limit passes root by.
    w.sh(&format!("--cgroup {CGROUP}/jobs --max-processes 2"), "sleep 1 & wait").ok();
    w.exec(
        &format!("--cgroup {CGROUP}/jobs --max-processes 2"),
        &["sh", "-c", "sleep 9 & sleep 9 & wait"],
    )
    .run()
    .denied("fork");

    let share = |flags: &str| {
        let (_, report) = reported(&w, &format!("--timeout 3 {flags}"), "while :; do :; done");
        (report["usage"]["user_s"].as_f64().unwrap()
            + report["usage"]["system_s"].as_f64().unwrap())
            / 3.0
    };
    assert!(share("--max-cpus 0.2") < 0.3 && share("") > 0.5);
    assert_no_cgroup_is_left(&w);
}

#[test]
fn a_limit_that_cannot_be_held_is_a_refusal() {
    let w = machine();
    w.sh("--max-memory 32M", "echo ran").refused(&["delegated cgroup", "other processes"]);
    w.command(AS_USER[0])
        .args(&AS_USER[1..])
        .arg(binary())
        .args(["exec", "--cgroup=/sys/fs/cgroup", "--max-cpus=1", "echo"])
        .run()
        .refused(&["not delegated"]);
    limited(&w, &format!("--max-memory 32M --write {CGROUP}"), "echo ran")
        .run()
        .refused(&["could write"]);
}

#[test]
fn the_shipped_unit_runs_a_command_with_limits() {
    let w = machine();
    w.host("systemctl start safe-cli-example; journalctl --sync; journalctl -u safe-cli-example | tee /dev/stderr | grep -q 'It runs as a service'").ok();
}

#[test]
fn with_user_namespaces_off_only_the_operator_chooses_landlock() {
    let w = machine();
    let as_user = |words: &str| {
        w.command(AS_USER[0]).args(&AS_USER[1..]).arg(binary()).args(words.split(' ')).run()
    };
    for name in ["kernel/unprivileged_userns_clone", "user/max_user_namespaces"] {
        let path = format!("/proc/sys/{name}");
        let before = fs::read(&path).unwrap();
        fs::write(&path, "0").unwrap();
        let [refused, doctor, hidden, granted] = [
            "exec -- echo ran",
            "doctor",
            "exec --isolation landlock -- cat ../outside/secret",
            "exec --isolation landlock --read ../outside -- cat ../outside/secret",
        ]
        .map(as_user);
        fs::write(&path, before).unwrap();
        refused.refused(&[&name.replace('/', "."), "--isolation landlock"]);
        assert!(
            doctor.code == 1 && doctor.out.contains("ok      --isolation landlock"),
            "{doctor:?}"
        );
        hidden.says(1, &["Permission denied"]);
        assert_eq!(granted.ok(), support::SECRET);
    }
}

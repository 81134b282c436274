//! Resource limits.

use crate::support::{World, is_root};

#[test]
fn cpu_time_is_limited_and_waiting_is_not() {
    let w = World::new();
    assert_eq!(w.sh("--cpu-time 1", "while :; do :; done").code, 128 + libc::SIGXCPU);
    w.sh("--cpu-time 1", "sleep 1.2").ok();
}

#[test]
fn file_size_is_limited() {
    let w = World::new();
    assert_eq!(
        w.sh("--write . --max-file-size 1000", "exec head -c 1001 /dev/zero > f").code,
        128 + libc::SIGXFSZ
    );
    assert_eq!(w.read("f").len(), 1000);
    w.sh("--write . --max-file-size 1000", "head -c 1000 /dev/zero > f").ok();
}

#[test]
fn open_files_are_limited_for_good() {
    let w = World::new();
    let code = "files = [open('/dev/null') for _ in range(40)]";
    w.python("--max-open-files 32", code).denied("Too many open files");
    w.python("--max-open-files 64", code).ok();
    w.sh("--max-open-files 32", "ulimit -n 64").denied("not permitted");
    assert_eq!(
        w.host("ulimit -Sn 100; $SAFE_CLI exec --max-open-files 200 -- sh -c 'ulimit -n'").ok(),
        "100"
    );
}

#[test]
fn the_process_limit_is_exact_or_for_root_needs_a_cgroup() {
    let w = World::new();
    let code =
        "import subprocess; children = [subprocess.Popen(['sleep', '60']) for _ in range(4)]";
    if is_root() {
        w.python("--max-processes 5 --cgroup .", code).refused(&[
            "process limit",
            "root",
            "no cgroup",
        ]);
    } else {
        w.python("--max-processes 4", code).denied("temporarily unavailable");
        w.python("--max-processes 5", code).ok();
    }
}

#[test]
fn private_directories_are_limited_in_size_and_in_files() {
    let w = World::new();
    for directory in ["/tmp", "/dev/shm", "~"] {
        let line = format!("head -c 2M /dev/zero > {directory}/f");
        w.sh("--max-private 1M", &line).denied("No space left");
        w.sh("--max-private 3M", &line).ok();
    }
    w.sh("--max-private 1M", "cd /tmp; seq 6000 | xargs touch").denied("No space left");
    assert_eq!(w.sh("", "df --output=size -k /tmp | tail -n1").ok().trim(), "1048576");
}

#[test]
fn no_limit_is_put_on_address_space() {
    World::new()
        .python("", "import mmap; mmap.mmap(-1, 1 << 40, flags=mmap.MAP_PRIVATE, prot=0)")
        .ok();
}

#[test]
fn the_last_layer_sets_a_limit() {
    let w = World::new();
    let policy = w.policy(r#""limits": {"max_stdout_bytes": 2}"#);
    assert_eq!(w.sh(&policy, "echo long").out, "lo");
    assert_eq!(w.sh(&format!("{policy} --max-stdout 3"), "echo long").out, "lon");
}

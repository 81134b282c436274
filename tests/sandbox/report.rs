//! Exit statuses and `--report`.

use serde_json::json;

use crate::support::{Run, SECRET, World};

#[test]
fn every_ending_can_be_told_apart() {
    let w = World::new();
    let endings = [
        ("", "exit 7", 7, "exited"),
        ("", "exit 124", 124, "exited"),
        ("", "kill -TERM $$", 143, "signaled"),
        ("", "kill -40 $$", 168, "signaled"),
        ("", "trap 'exit 0' TERM; kill -TERM $$", 0, "exited"),
        ("--timeout 0.2", "sleep 600", 124, "timeout"),
        ("--max-stderr 1", "yes >&2", 123, "output_limit"),
        ("--read absent", "true", 125, "refused"),
        ("--policy absent", "true", 125, "refused"),
    ];
    for (flags, line, code, outcome) in endings {
        assert_eq!(w.sh(&format!("--report report {flags}"), line).code, code);
        let report = w.json("report");
        assert!(
            report["outcome"] == outcome
                && report["exit_code"] == code
                && report["schema_version"] == 1,
            "{report}"
        );
    }
    w.cli("exec --no-such-flag -- echo ran").run().refused(&["--no-such-flag"]);
    w.cli("exec").run().refused(&["no command"]);
}

#[test]
fn the_report_has_counts_usage_and_what_was_enforced() {
    let w = World::new();
    let code = "import sys, time; data = b'x' * 50_000_000\nwhile time.process_time() < 0.2: pass\nprint('four'); sys.stderr.write('12')";
    w.python("--report report --timeout 90 --max-open-files 99", code).ok();
    let report = w.json("report");
    let number = |pointer| report.pointer(pointer).unwrap().as_f64().unwrap();
    assert_eq!((number("/stdout_bytes"), number("/stderr_bytes")), (5.0, 2.0));
    assert!(
        number("/duration_s") >= 0.2 && number("/usage/user_s") + number("/usage/system_s") >= 0.19
    );
    assert!(number("/usage/peak_rss_bytes") > 5e7 && number("/enforced/landlock_abi") >= 1.0);
    assert_eq!(
        report["enforced"]["namespaces"],
        json!(["user", "mount", "network", "pid", "ipc", "uts", "cgroup"])
    );
    assert_eq!(
        report["enforced"]["limits"],
        json!({"timeout_s": 90.0, "max_open_files": 99, "max_private_bytes": 1 << 30})
    );
    assert!(report["enforced"]["seccomp"] == true && report["denials_observed"] == false);
}

#[test]
fn the_report_follows_no_link_that_a_command_made() {
    let w = World::new();
    w.write("logs/.keep", "");
    w.sh("--write . --report logs/report", "ln -s ../../outside/secret logs/report").ok();
    assert_eq!(w.json("logs/report")["outcome"], "exited");
    w.sh("--write . --report logs/report", "mv logs old").denied("busy");

    w.sh("--write .", "ln -sf ../../outside/secret logs/report; ln -s ../outside planted").ok();
    w.sh("--report logs/report", "true").ok();
    w.sh("--write . --report planted/secret", "echo ran").refused(&["link"]);
    assert_eq!(w.read("../outside/secret"), SECRET);
}

#[test]
fn a_report_can_go_to_a_descriptor_and_a_bad_place_is_refused_first() {
    let w = World::new();
    assert!(
        w.host("$SAFE_CLI exec --report /dev/fd/3 -- true 3>&1 | cat").ok().contains("\"exited\"")
    );
    w.sh("--report absent/report", "echo ran").refused(&["absent/report"]);
    w.sh("--report ../outside", "echo ran").refused(&["directory"]);
}

#[test]
fn a_refusal_is_reported_whatever_the_input_is() {
    let w = World::new();
    w.host("echo x | $SAFE_CLI exec --report report -- absent").says(127, &["not found"]);
    assert_eq!(w.json("report")["outcome"], "refused");
}

#[test]
fn the_command_cannot_forge_its_report() {
    let w = World::new();
    w.sh("--write . --report report", "echo forged > report; chmod 555 .").ok();
    assert_eq!(w.json("report")["outcome"], "exited");
    w.sh("", "prlimit --pid 1 --nofile=0:0").denied("not permitted");
    w.sh("", "prlimit --pid $$ --nofile=50:50").ok();
}

//! The relay of standard output and error.

use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal;

use crate::support::{World, eventually, finish, signal};

#[test]
fn a_successful_run_prints_nothing_of_ours() {
    let ran = World::new().sh("", "printf out; printf err >&2");
    assert_eq!((ran.code, &*ran.out, &*ran.err), (0, "out", "err"));
}

#[test]
fn bytes_arrive_exactly_through_pipes_files_and_appends() {
    let w = World::new();
    w.host("head -c 9000001 /dev/urandom > data").ok();
    let lines = [
        "cat data | $SAFE_CLI exec -- cat | cmp - data",
        "$SAFE_CLI exec -- cat < data > copy && cmp copy data",
        "$SAFE_CLI exec -- sh -c 'cat >&2' < data 2>> copy && cat data data | cmp - copy",
    ];
    lines.iter().for_each(|line| _ = w.host(&format!("set -o pipefail; {line}")).ok());
}

#[test]
fn a_non_blocking_or_socket_destination_loses_nothing() {
    let w = World::new();
    for pair in ["os.pipe()", "[end.detach() for end in socket.socketpair()]"] {
        w.write("reader.py", format!(
            "import os, socket, subprocess, time\nours, theirs = {pair}\nos.set_blocking(theirs, False)\n\
             subprocess.Popen([os.environ['SAFE_CLI'], 'exec', '--', 'head', '-c5000000', '/dev/zero'], stdout=theirs)\n\
             os.close(theirs); time.sleep(0.2); print(len(open(ours, 'rb').read()))"
        ));
        assert_eq!(w.host("python3 reader.py").ok(), "5000000");
    }
}

#[test]
fn output_streams_before_the_command_ends() {
    let w = World::new();
    let child =
        crate::processes::started(&w, "--write .", "echo; until test -e seen; do sleep 0.01; done");
    w.write("seen", "");
    finish(child).ok();
}

#[test]
fn caps_are_exact() {
    let w = World::new();
    for (flag, redirect) in [("--max-stdout", ""), ("--max-stderr", ">&2")] {
        for (cap, written) in
            [(0, 0), (0, 1), (100, 100), (100, 101), (3_000_001, 3_000_001), (3_000_001, 9_000_000)]
        {
            let ran =
                w.sh(&format!("{flag} {cap}"), &format!("head -c {written} /dev/zero {redirect}"));
            let delivered = ran.out.matches('\0').count() + ran.err.matches('\0').count();
            assert_eq!((ran.code, delivered), (if written > cap { 123 } else { 0 }, cap));
        }
    }
    assert_eq!(
        w.host("$SAFE_CLI exec --max-stdout 1K -- yes > file; echo $? $(wc -c < file)").ok(),
        "123 1024"
    );
    assert_eq!(w.sh("--max-stdout 1", "echo many bytes >&2").code, 0);
}

#[test]
fn streams_with_one_destination_keep_their_order_and_the_lower_cap() {
    let w = World::new();
    let command = "-- bash -c 'for i in {1..1000}; do echo $((2*i-1)); echo $((2*i)) >&2; done'";
    w.host(&format!("$SAFE_CLI exec --max-stdout 1M {command} 2>&1 | cmp - <(seq 2000)")).ok();
    w.host(&format!("$SAFE_CLI exec {command} > log 2>&1; cmp log <(seq 2000)")).ok();
    let capped = w.host(&format!("$SAFE_CLI exec --max-stdout 1M --max-stderr 6 {command} 2>&1"));
    assert!(capped.code == 123 && capped.out.starts_with("1\n2\n3\nsafe-cli: "), "{capped:?}");
}

#[test]
fn a_stalled_reader_holds_the_command_back_and_not_the_deadline() {
    let w = World::new();
    for (line, finishes) in
        [("head -c 100M /dev/zero", false), ("head -c 100K /dev/zero", true), ("yes >&2", false)]
    {
        let mut child = w
            .exec("--timeout 1 --write .", &["sh", "-c", &format!("{line}; touch done")])
            .spawn()
            .unwrap();
        eventually("the deadline ended the run", || child.try_wait().unwrap().is_some());
        assert_eq!(
            (child.wait().unwrap().code(), w.exists("done")),
            (Some(124), finishes),
            "{line}"
        );
        w.host("rm -f done").ok();
    }
}

#[test]
fn a_signal_ends_the_wait_for_a_stalled_reader() {
    let w = World::new();
    for rest in ["true", "exec yes"] {
        let line = format!("head -c 100K /dev/zero; touch done; {rest}");
        let mut child = w.exec("--write . --timeout 600", &["sh", "-c", &line]).spawn().unwrap();
        eventually("the pipe is full", || w.exists("done"));
        if rest == "true" {
            eventually("the command ended", || {
                w.host(&format!("pgrep -P $(pgrep -P {})", child.id())).code != 0
            });
        }
        signal(&child, Signal::SIGTERM);
        eventually("the launcher ended", || child.try_wait().unwrap().is_some());
        assert_eq!(child.wait().unwrap().code(), Some(143));
        w.host("rm done").ok();
    }
}

#[test]
fn our_own_words_do_not_wait_for_a_stalled_reader_past_the_deadline() {
    let w = World::new();
    let line =
        "exec $SAFE_CLI exec --timeout 0.5 --explain-denials --report /dev/stdout -- yes 2>&1";
    let mut child = w.command("sh").args(["-c", line]).spawn().unwrap();
    eventually("the launcher ended", || child.try_wait().unwrap().is_some());
    assert_eq!(child.wait().unwrap().code(), Some(124));
}

#[test]
fn the_reader_sees_the_end_when_the_command_closes_its_output() {
    let line = "$SAFE_CLI exec --timeout 20 --read . -- sh -c 'echo x; exec >&-; until test -e seen; do sleep 0.01; done' | { cat; touch seen; }";
    World::new().host(&format!("set -o pipefail; {line}")).ok();
}

#[test]
fn head_ends_it_as_it_would_any_command() {
    let ran = World::new().host("$SAFE_CLI exec -- yes | head -n1; echo ${PIPESTATUS[0]}");
    assert_eq!((&*ran.out, &*ran.err), ("y\n141\n", ""));
}

#[test]
fn output_that_cannot_be_delivered_is_a_failure() {
    let w = World::new();
    w.host("$SAFE_CLI exec --report report -- echo x > /dev/full")
        .says(125, &["stdout", "No space left"]);
    assert_eq!(w.json("report")["outcome"], "output_error");
}

#[test]
fn a_file_as_output_works_by_name_and_cannot_be_changed_otherwise() {
    let w = World::new();
    let line = "echo a > /dev/stdout; echo b > /dev/stderr; chmod 777 /dev/stdout; true";
    w.host(&format!("$SAFE_CLI exec -- sh -c '{line}' > out 2> err; sh -c '{line}' > control"))
        .ok();
    assert_eq!((w.read("out"), w.read("err")), ("a\n".into(), "b\n".into()));
    let mode = |name| w.path(name).metadata().unwrap().mode() & 0o777;
    assert_eq!((mode("out"), mode("control")), (0o644, 0o777));
}

#[test]
fn closed_standard_streams_are_no_obstacle() {
    assert_eq!(
        World::new().host("$SAFE_CLI exec -- sh -c 'cat; echo x; exit 7' <&- >&- 2>&-").code,
        7
    );
}

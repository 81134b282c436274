//! Standard input.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::support::{Run, World};

#[test]
fn a_loop_keeps_the_input_that_the_command_did_not_read() {
    let w = World::new();
    let body = "while read n; do $SAFE_CLI exec -- sh -c 'read m; echo $0-$m' $n; $SAFE_CLI exec -- true; done";
    for line in [
        format!("seq 6 | {body}"),
        format!("seq 6 > file; {body} < file"),
        format!("{body} <<< \"$(seq 6)\""),
    ] {
        assert_eq!(w.host(&line).ok(), "1-2\n3-4\n5-6", "{line}");
    }
}

#[test]
fn the_rest_of_a_long_stream_stays_the_callers() {
    let w = World::new();
    w.host(
        "seq 1000000 > data; cat data | { $SAFE_CLI exec -- head -c 3000003; cat; } | cmp - data",
    )
    .ok();
}

#[test]
fn a_file_stays_seekable_and_cannot_be_changed() {
    let w = World::new();
    w.write("file", "one\ntwo\n");
    assert_eq!(w.host("{ $SAFE_CLI exec -- head -n1; echo -; cat; } < file").ok(), "one\n-\ntwo");
    assert_eq!(w.host("$SAFE_CLI exec -- cat /dev/stdin < file").ok(), "one\ntwo");
    for change in ["chmod 600 /dev/stdin", "echo x > /dev/stdin"] {
        w.host(&format!("$SAFE_CLI exec -- sh -c '{change}' < file")).denied("Read-only");
        w.host(&format!("sh -c '{change}' < file")).ok();
    }
    w.host("$SAFE_CLI exec --write . -- sh -c 'echo y >> file' < file").ok();
}

#[test]
fn a_file_that_the_user_cannot_reach_by_name_is_still_read() {
    let w = World::new();
    w.write("d/file", "one\ntwo\n");
    let line =
        "{ ln d/file other; rm d/file; $SAFE_CLI exec -- sh -c 'read a; echo $a-'; cat; } < d/file";
    assert_eq!(w.host(line).ok(), "one-\ntwo");
}

#[test]
fn the_command_cannot_write_into_the_callers_pipe() {
    let w = World::new();
    let with = |prefix: &str| {
        w.host(&format!("echo real | {{ {prefix} sh -c 'echo forged > /dev/stdin'; cat; }}")).ok()
    };
    assert_eq!(with("$SAFE_CLI exec --"), "real");
    assert!(with("").contains("forged"));
}

#[test]
fn a_socket_is_read_through_a_pipe() {
    let w = World::new();
    let (mut ours, mut theirs) = UnixStream::pair().unwrap();
    ours.write_all(b"one\ntwo\n").unwrap();
    drop(ours);
    let mut command = w.exec("", &["sh", "-c", "test -p /dev/stdin && read a && echo $a"]);
    assert_eq!(command.stdin(OwnedFd::from(theirs.try_clone().unwrap())).run().ok(), "one");
    let mut rest = String::new();
    theirs.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "two\n");
}

#[test]
fn a_conversation_goes_both_ways() {
    let line = "coproc $SAFE_CLI exec -- cat; for i in {1..300}; do echo $i >&${COPROC[1]}; read -t 20 a <&${COPROC[0]}; done; echo $a";
    assert_eq!(World::new().host(line).ok(), "300");
}

#[test]
fn a_directory_as_input_is_refused() {
    World::new().host("$SAFE_CLI exec -- ls /dev/stdin/ < ../outside").refused(&["directory"]);
}

#[test]
fn a_background_run_does_not_rewind_the_callers_file() {
    let line = "seq 3 > file; while read n; do echo $n; $SAFE_CLI exec -- sleep 0.15 <&0 & sleep 0.1; done < file; wait";
    assert_eq!(World::new().host(line).ok(), "1\n2\n3");
}

#[test]
fn a_file_that_only_the_caller_can_open_is_still_read() {
    let w = World::new();
    let hand_over = if crate::support::is_root() { "chown 54321 file" } else { "chmod 0 file" };
    assert_eq!(
        w.host(&format!(
            "echo text > file; chmod 600 file; {{ {hand_over}; $SAFE_CLI exec -- cat; }} < file"
        ))
        .ok(),
        "text"
    );
}

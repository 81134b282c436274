//! The Rust backend.

use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use safe_cli_runner::backend::{Command, Error, Stdio};

use crate::support::{SECRET, World, binary, eventually};

fn shell(w: &World, line: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line, &w.marker()]).launcher(binary());
    command.option("config", w.write("../config.json", r#"{"version": 1}"#));
    command
}

#[test]
fn a_file_is_hidden_until_it_is_granted() {
    let w = World::new();
    let mut command = shell(&w, "cat $FILE");
    let hidden = command.env("FILE", w.path("../outside/secret")).output().unwrap();
    assert!(!hidden.report.success() && hidden.stdout.is_empty() && !hidden.stderr.is_empty());
    let granted = command.read(w.path("../outside")).output().unwrap();
    assert_eq!((&*granted.stdout, granted.report.exit_code), (SECRET.as_bytes(), 0));
    assert_eq!(granted.report.details["enforced"]["seccomp"], true);
}

#[test]
fn each_ending_is_told_apart() {
    let w = World::new();
    let outcome = |command: &mut Command| command.output().unwrap().report.outcome;
    assert_eq!(outcome(&mut shell(&w, "exit 124")), "exited");
    assert_eq!(outcome(shell(&w, "sleep 99").timeout(Duration::from_millis(50))), "timeout");
    assert_eq!(outcome(shell(&w, "yes").max_output(10)), "output_limit");
    let refused = shell(&w, "true").read("/absent").output().unwrap_err();
    assert!(matches!(&refused, Error::Refused(_)) && refused.to_string().contains("/absent"));
    assert!(matches!(shell(&w, "true").launcher("/absent").status(), Err(Error::Io(_))));
}

#[test]
fn a_child_streams_takes_signals_and_dies_when_dropped() {
    let w = World::new();
    for is_dropped in [false, true] {
        let mut command = shell(&w, "setsid sh -c 'sleep 99; :' $0 & cat");
        let mut child = command.stdin(Stdio::Piped).stdout(Stdio::Piped).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        input.write_all(b"one\n").unwrap();
        assert_eq!(
            BufReader::new(child.stdout.as_ref().unwrap()).lines().next().unwrap().unwrap(),
            "one"
        );
        assert!(w.survivors() > 0);
        if is_dropped {
            drop(child);
        } else {
            child.signal(libc::SIGTERM).unwrap();
            assert_eq!(child.wait().unwrap().signal, Some(libc::SIGTERM));
        }
        eventually("all are dead", || w.survivors() == 0);
    }
}

#[tokio::test]
async fn both_outputs_are_collected_on_tokio() {
    let w = World::new();
    let line = "head -c 3M /dev/zero >&2; head -c 5M /dev/zero";
    let output = shell(&w, line).output_async().await.unwrap();
    assert_eq!((output.stdout.len(), output.stderr.len()), (5 << 20, 3 << 20));
}

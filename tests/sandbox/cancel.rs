//! However a run is cancelled, the sandbox dies and the supervisor cleans up after it.

use std::io::{BufRead, BufReader, Read};

use nix::sys::signal::Signal;
use safe_cli_runner::backend::{Child, Command, Stdio};
use serde_json::json;

use crate::support::{World, binary, eventually, finish, signal};

/// It plants a file that git would obey, and writes more than any pipe holds.
const PLANT: &str =
    "echo ../other > .git/commondir; setsid sh -c 'sleep 99; :' $0 & echo ready; yes";

fn repository() -> World {
    let w = World::new();
    w.write("file", "one\n");
    w.commit();
    w
}

fn shell(w: &World, line: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line, &w.marker()]).launcher(binary()).current_dir(&w.project);
    let cache = json!({"path": w.path("~/cache"), "allowed_roots": [w.home]});
    let config = json!({"version": 1, "cache": cache});
    command.option("config", w.write("../config.json", config.to_string()));
    command.stdin(Stdio::Piped).stdout(Stdio::Piped);
    command
}

fn await_ready(output: impl Read) {
    assert_eq!(BufReader::new(output).lines().next().unwrap().unwrap(), "ready");
}

#[track_caller]
fn assert_cleaned_up(w: &World) {
    assert_eq!((w.exists(".git/commondir"), w.survivors()), (false, 0));
    assert_eq!(w.host("cat .git/commondir.blocked-*").ok(), "../other");
}

#[test]
fn a_drop_or_a_kill_returns_after_the_guards_though_the_reader_stalls() {
    let ways: [fn(&World, Child); 3] = [
        |_, child| drop(child),
        |_, child| {
            child.signal(libc::SIGSTOP).unwrap();
            drop(child);
        },
        |w, child| {
            child.signal(libc::SIGKILL).unwrap();
            assert_cleaned_up(w);
            assert_eq!(child.wait().unwrap().signal, Some(libc::SIGKILL));
        },
    ];
    for cancel in ways {
        let w = repository();
        let mut child = shell(&w, PLANT).write(&w.project).spawn().unwrap();
        let stalled = child.stdout.take().unwrap();
        await_ready(&stalled);
        assert!(w.exists(".git/commondir"));
        cancel(&w, child);
        assert_cleaned_up(&w);
    }
}

#[tokio::test]
async fn dropping_a_future_does_the_same() {
    let w = repository();
    let child = shell(&w, PLANT).write(&w.project).spawn_async().unwrap();
    eventually("the file is planted", || w.host("test -s .git/commondir").code == 0);
    let waiting = tokio::time::timeout(std::time::Duration::from_millis(10), child.wait());
    assert!(waiting.await.is_err());
    assert_cleaned_up(&w);
}

#[test]
fn signals_from_a_shell_end_with_the_guards() {
    for ending in [Signal::SIGTERM, Signal::SIGHUP] {
        let w = repository();
        let mut child = w.exec("--write .", &["sh", "-c", PLANT, &w.marker()]).spawn().unwrap();
        let mut stalled = child.stdout.take().unwrap();
        await_ready(&mut stalled);
        signal(&child, ending);
        finish(child).says(128 + ending as i32, &["commondir"]);
        assert_cleaned_up(&w);
    }
}

#[test]
fn a_run_that_is_told_to_end_is_not_applied_even_if_it_exits_with_0() {
    let w = repository();
    let line = "trap 'exit 0' TERM; echo two > file; echo ready; sleep 99 & wait";
    let flags = "--repo . --apply --patch ../patch";
    let mut child = w.exec(flags, &["sh", "-c", line]).spawn().unwrap();
    await_ready(child.stdout.as_mut().unwrap());
    signal(&child, Signal::SIGTERM);
    finish(child).says(125, &["cancelled", "not applied"]);
    assert!(w.read("file") == "one\n" && w.read("../patch").contains("+two"));
}

#[test]
fn a_dropped_workspace_keeps_its_patch() {
    let w = repository();
    let mut command = shell(&w, "echo two > file; echo ready; cat");
    command.option("repo", &w.project).option("patch", w.path("../patch"));
    let mut child = command.spawn().unwrap();
    await_ready(child.stdout.as_mut().unwrap());
    drop(child);
    assert!(w.read("file") == "one\n" && w.read("../patch").contains("+two"));
}

//! Init, signals, and that nothing survives.

use std::io::{BufRead, BufReader};
use std::process::Child;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::{Run, World, eventually, finish, signal};

/// A detached grandchild that ignores what it can, and is running when this line ends.
fn detach(w: &World) -> String {
    format!(
        "setsid -f bash -c 'trap \"\" TERM HUP; touch /tmp/up; sleep 600; : {}'; until test -e /tmp/up; do sleep 0.01; done",
        w.marker()
    )
}

/// Starts `line`, and waits for its first line of output.
pub fn started(w: &World, flags: &str, line: &str) -> Child {
    let mut child = w.exec(flags, &["bash", "-c", line]).spawn().unwrap();
    BufReader::with_capacity(1, child.stdout.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    child
}

#[test]
fn every_ending_kills_detached_grandchildren_before_returning() {
    let w = World::new();
    for (flags, ending, code) in [
        ("", "exit 0", 0),
        ("--timeout 1", "sleep 600", 124),
        ("--max-stdout 10", "yes", 123),
        ("", "kill -KILL $$", 137),
    ] {
        assert_eq!(w.sh(flags, &format!("{}; {ending}", detach(&w))).code, code);
        assert_eq!(w.survivors(), 0);
    }
}

#[test]
fn killing_the_launcher_kills_everything() {
    let w = World::new();
    let child = started(&w, "", &format!("{}; echo; sleep 600", detach(&w)));
    assert!(w.survivors() >= 3);
    signal(&child, Signal::SIGKILL);
    finish(child);
    eventually("no process is left", || w.survivors() == 0);
}

#[test]
fn killing_the_launcher_at_any_point_of_set_up_leaves_nothing() {
    let w = World::new();
    for step in 0..200 {
        let child = w.exec("", &["sh", "-c", "sleep 600; :", &w.marker()]).spawn().unwrap();
        std::thread::sleep(Duration::from_micros(step * 75));
        signal(&child, Signal::SIGKILL);
        finish(child);
    }
    eventually("no process is left", || w.survivors() == 0);
}

#[test]
fn the_launcher_leaves_no_orphan_for_the_caller_to_reap() {
    let w = World::new();
    let code = "import ctypes, os, subprocess; ctypes.CDLL(None).prctl(36, 1)\n\
        for words in (['true'], ['absent']): subprocess.run([os.environ['SAFE_CLI'], 'exec', '--', *words])\n\
        os.wait()";
    assert!(
        w.command(crate::support::PYTHON)
            .args(["-c", code])
            .run()
            .err
            .contains("No child processes")
    );
}

#[test]
fn a_run_outlives_the_thread_that_started_it() {
    let w = World::new();
    let child = std::thread::scope(|scope| {
        scope.spawn(|| started(&w, "", "echo; sleep 0.5; echo done")).join().unwrap()
    });
    assert_eq!(finish(child).ok(), "done");
}

#[test]
fn init_reaps_orphans() {
    let w = World::new();
    let line =
        "for i in 1 2 3; do (sleep 0.01 &); done; while ps -eo comm= | grep -q sleep; do :; done";
    w.sh("--timeout 20", line).ok();
}

#[test]
fn signals_reach_the_command() {
    let w = World::new();
    for sent in [
        Signal::SIGTERM,
        Signal::SIGINT,
        Signal::SIGHUP,
        Signal::SIGQUIT,
        Signal::SIGUSR1,
        Signal::SIGUSR2,
    ] {
        // The test's own runner may have left some ignored.
        let line = format!("trap 'echo caught; exit 0' {sent}; echo; sleep 600 & wait");
        let mut command = w.command("env");
        command
            .arg("--default-signal")
            .arg(crate::support::binary())
            .args(["exec", "--", "bash", "-c", &line]);
        let mut child = command.spawn().unwrap();
        std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        signal(&child, sent);
        assert_eq!(finish(child).ok(), "caught");
    }
    let untrapped = started(&w, "", "echo; exec sleep 600");
    signal(&untrapped, Signal::SIGTERM);
    assert_eq!(finish(untrapped).code, 143);
}

#[test]
fn the_command_starts_with_clean_signal_state() {
    let w = World::new();
    let line = "env --ignore-signal --block-signal=TERM,USR1 $SAFE_CLI exec -- grep -cE '^Sig(Blk|Ign):\\s0+$' /proc/self/status";
    assert_eq!(w.host(line).ok(), "2");
}

#[test]
fn nohup_keeps_a_hang_up_from_the_command() {
    let w = World::new();
    let line = "$SAFE_CLI exec --write . -- sh -c 'touch up; sleep 1' & until test -e up; do sleep 0.01; done; rm up; kill -HUP $!; wait $!";
    w.host(&format!("nohup {line}")).ok();
    assert_eq!(w.host(&format!("env --default-signal {line}")).code, 129);
}

#[test]
fn the_deadline_holds_whoever_is_stopped() {
    let w = World::new();
    w.sh("--timeout 0.3", "kill -STOP $$").says(124, &["deadline"]);
    let child = started(&w, "--timeout 1", "echo; sleep 600");
    signal(&child, Signal::SIGSTOP);
    finish(child).says(124, &["deadline"]);
    w.sh("--timeout 60", "sleep 0.3").ok();
}

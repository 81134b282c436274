//! A sandbox that waits for its command.

use std::time::Duration;

use safe_cli_runner::backend::{Command, Error, Output, Prepared};

use crate::support::{SECRET, World, binary, eventually};

/// The three processes of a waiting sandbox have the marker in their name.
fn command(w: &World) -> Command {
    w.link(&format!("../{}", w.marker()), binary());
    let mut command = Command::new("true");
    command.launcher(w.root.join(w.marker())).current_dir(&w.project).env("PATH", "/usr/bin");
    command.option("config", w.write("../config.json", r#"{"version": 1}"#));
    command
}

fn ready(w: &World, command: &Command) -> Prepared {
    // A file that has only just changed is taken for one that may have changed since.
    std::thread::sleep(Duration::from_millis(30));
    eventually("the last one is gone", || w.survivors() == 0);
    let prepared = command.prepare().unwrap();
    eventually("it waits", || w.survivors() == 3);
    prepared
}

fn seen(output: Output) -> (String, bool) {
    (String::from_utf8(output.stdout).unwrap(), output.report.details["prepared"] == true)
}

#[test]
fn it_runs_any_command_under_its_policy_and_the_deadline_counts_from_then() {
    let w = World::new();
    let mut command = command(&w);
    command.write(&w.project).timeout(Duration::from_secs(2));
    let prepared = ready(&w, &command);
    w.write("late", "seen");
    std::thread::sleep(Duration::from_millis(2100));
    let line = "cat late ../outside/secret; grep -c 'Seccomp:.2' /proc/self/status";
    assert_eq!(seen(prepared.output(["sh", "-c", line]).unwrap()), ("seen1\n".into(), true));
    assert_eq!(ready(&w, &command).output(["sleep", "99"]).unwrap().report.outcome, "timeout");
    assert!(matches!(ready(&w, &command).output(["absent"]), Err(Error::Refused(_))));
}

#[test]
fn after_any_change_the_command_gets_a_new_sandbox() {
    let w = World::new();
    let policy = |members: &str| {
        w.write(
            "../policy.json",
            format!(r#"{{"version": 1, "extends": ["default"], "filesystem": {{{members}}}}}"#),
        )
    };
    let granted = format!(r#""read": ["{}"]"#, w.name("../outside"));
    let (mut command, tool) = (command(&w), w.script("../bin/tool", "#!/bin/sh\necho tool"));
    command.policy(policy(&granted)).read(&w.project).deny(w.write("key", "old"));
    let cat = ["cat", "key", "../outside/secret"];
    assert_eq!(seen(ready(&w, &command).output(cat).unwrap()), (SECRET.into(), true));

    // Its mask goes with the file.
    for change in ["echo new > next; mv next key", "rm key; echo new > key"] {
        let prepared = ready(&w, &command);
        w.host(change).ok();
        assert_eq!(seen(prepared.output(cat).unwrap()), (SECRET.into(), false));
    }
    assert_eq!(seen(ready(&w, &command).output([tool]).unwrap()), ("tool\n".into(), false));
    let prepared = ready(&w, &command);
    policy("");
    assert_eq!(seen(prepared.output(cat).unwrap()), (String::new(), false));
}

#[test]
fn it_dies_when_dropped_and_a_bad_option_is_reported_with_the_command() {
    let w = World::new();
    let mut command = command(&w);
    drop(ready(&w, &command));
    eventually("all are dead", || w.survivors() == 0);
    let refused = command.read("/absent").prepare().unwrap().output(["true"]).unwrap_err();
    assert!(refused.to_string().contains("/absent"), "{refused}");
}

#[test]
#[cfg_attr(not(feature = "test-hooks"), ignore = "needs --features test-hooks")]
fn one_that_has_expired_still_takes_its_command() {
    let w = World::new();
    let mut command = command(&w);
    let launcher = format!(
        "#!/bin/sh\nSAFE_CLI_TEST_IDLE_MS=1500 exec {}/{} \"$@\"",
        w.root.display(),
        w.marker()
    );
    let prepared = ready(&w, command.launcher(w.script("../hasty", &launcher)));
    eventually("only the supervisor is left", || w.survivors() == 1);
    assert_eq!(seen(prepared.output(["echo", "ran"]).unwrap()), ("ran\n".into(), false));
}

#[test]
fn a_ctrl_c_that_came_before_the_command_does_not_end_it() {
    let w = World::new();
    let prepared = ready(&w, &command(&w));
    let ours = std::fs::read_to_string("/proc/thread-self/children").unwrap();
    w.host(&format!("kill -INT {}", ours.split_whitespace().last().unwrap())).ok();
    assert_eq!(seen(prepared.output(["echo", "ran"]).unwrap()), ("ran\n".into(), true));
}

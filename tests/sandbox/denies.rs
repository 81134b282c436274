//! `deny` inside a granted tree.

use nix::sys::signal::Signal;

use crate::support::{SECRET, World, eventually, signal};

#[test]
fn a_denied_file_cannot_be_read_changed_moved_or_linked() {
    let attempts = [
        ("cat .env", "denied"),
        ("echo x > .env", ""),
        ("chmod 644 .env", "Read-only"),
        ("mv .env open", "busy"),
        ("rm -f .env", "busy"),
        ("ln .env open", ""),
    ];
    for (attempt, reason) in attempts {
        let w = World::new();
        w.write(".env", SECRET);
        w.sh("--write . --deny .env", attempt).denied(reason);
        assert_eq!(w.read(".env"), SECRET);
        w.sh("--write .", attempt).ok();
    }
}

#[test]
fn a_denied_directory_shows_nothing_and_takes_no_writes() {
    let w = World::new();
    w.write("private/key", SECRET);
    for attempt in ["cat private/key", "ls private", "touch private/new", "chmod 700 private"] {
        w.sh("--write . --deny private", attempt).denied("private");
        w.sh("--write .", attempt).ok();
    }
}

#[test]
fn a_deny_wins_over_a_narrower_grant_and_another_name() {
    let w = World::new();
    w.write("private/key", SECRET);
    w.link("alias", "private");
    w.sh("--read private/key --deny private", "cat private/key").denied("Permission denied");
    w.sh("--read . --read private/key --deny alias", "cat private/key").denied("denied");
    assert_eq!(w.sh("--read private/key", "cat private/key").ok(), SECRET);
}

#[test]
fn a_denied_path_cannot_be_moved_with_its_parent() {
    let w = World::new();
    w.write("a/b/key", SECRET);
    for attempt in ["mv a c", "mv a/b a/c"] {
        w.sh("--write . --deny a/b/key", attempt).denied("busy");
    }
    w.sh("--write . --deny a/b/key", "touch a/b/other && mv a/b/other a/other").ok();
    w.sh("--write .", "mv a c").ok();
}

#[test]
fn an_absent_deny_beneath_a_grant_is_refused_unless_optional() {
    let w = World::new();
    for grant in ["--write .", "--read ."] {
        let ran = w.sh(&format!("{grant} --deny .evn"), "echo ran");
        ran.refused(&[&w.name(".evn"), "does not exist", "optional"]);
    }
    w.sh("--read . --deny /no/such/directory --deny **/.evn", "true").ok();
    w.sh(&w.policy(r#""filesystem": {"write": ["${CWD}"], "deny": [{"path": "${CWD}/.env", "optional": true}]}"#), "true").ok();
}

#[test]
fn a_deny_creates_nothing_on_the_host_even_if_the_launcher_is_killed() {
    let w = World::new();
    w.host("git init -q . && touch .env started && mkdir private").ok();
    let policy = w.policy(r#""filesystem": {"deny": ["${CWD}/.env", "${CWD}/private", {"path": "${CWD}/.absent/x", "optional": true}]}"#);
    let before = w.listing();
    let mut child = w
        .exec(&format!("{policy} --write ."), &["sh", "-c", "echo > started; sleep 60"])
        .spawn()
        .unwrap();
    eventually("the command started", || !w.read("started").is_empty());
    assert_eq!(w.listing(), before);
    signal(&child, Signal::SIGKILL);
    child.wait().unwrap();
    assert_eq!(w.listing(), before);
}

#[test]
fn a_denied_command_is_refused() {
    let w = World::new();
    w.sh("--deny /usr/bin/bash", "echo ran").refused(&["--deny", "bash"]);
    w.sh("--deny /usr/bin/id", "id").denied("id");
    w.sh("", "id").ok();
}

#[test]
fn holding_a_parent_does_not_stop_renames_into_it() {
    let w = World::new();
    w.write("src/conf/key", SECRET);
    w.write("file", "");
    w.python(
        "--write . --deny src/conf/key",
        "import os; os.rename('file', 'src/file'); os.link('src/file', 'src/conf/file')",
    )
    .ok();
    w.sh("--write . --deny src/conf/key", "cat /.held/key").denied("No such file");
}

#[test]
fn a_deny_that_history_defeats_is_refused() {
    let w = World::new();
    w.write("config/.env", SECRET);
    w.commit();
    let show = "git show HEAD:config/.env";
    w.sh("--write . --deny config/.env", show).refused(&["git has a copy", ".git"]);
    w.sh("--write . --deny config/.env --deny .git", "cat config/.env").denied("denied");
    assert_eq!(w.sh("--write .", show).ok(), SECRET);
}

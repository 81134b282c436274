//! Repositories that exist below the top of a write grant.

use super::{fails, inside, payload, repository};
use crate::support::World;

/// Makes the project too large to search before a run, and returns a directory out of reach.
pub(super) fn out_of_reach(w: &World) -> &'static str {
    w.host("mkdir -p wide/{1..400}/x far/a/b/c/d && sleep 0.05").ok();
    "far/a/b/c/d"
}

#[test]
fn every_repository_in_a_folder_of_them_is_read_only() {
    let w = World::new();
    w.host("git init -q --template= ../one && mkdir ../one/.git/hooks ../one/src && git init -q --bare bare.git").ok();
    w.host("for n in {1..300}; do cp -r ../one $n; done; mkdir -p a/b/c && cp -r ../one a/b/c/d")
        .ok();
    let writable =
        "for git in */.git a/b/c/d/.git bare.git; do for f in config hooks/pre-commit; do
        (echo >> $git/$f) 2>&1 | grep -q Read-only || echo $git/$f; done; done";
    assert_eq!(w.sh("--write .", writable).ok(), "");
    assert_eq!(w.sh("--write . --write 7/.git/config", writable).ok(), "7/.git/config");
    w.sh("--write .", "mv a z").denied("busy");
    w.sh(
        "--write .",
        "cd 7 && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m one",
    )
    .ok();
}

#[test]
fn a_gitlink_is_read_only_however_deep_it_lies() {
    let w = repository();
    let far = out_of_reach(&w);
    w.host(&format!("git clone -q . {far}/inner")).ok();
    let write = format!("echo >> {far}/inner/.git/config");
    w.sh("--write .", &write).ok();
    w.host(&format!("git add {far}/inner")).ok();
    w.sh("--write .", &write).denied("Read-only");
}

#[test]
fn a_repository_that_is_found_afterwards_keeps_what_is_the_users() {
    let w = repository();
    let inner = format!("{}/inner", out_of_reach(&w));
    w.host(&format!("git clone -q . {inner} && git -C {inner} config core.sshCommand mine")).ok();
    w.script(&format!("{inner}/.git/hooks/pre-push"), "#!/bin/sh\n");
    w.host("sleep 0.05").ok();
    w.sh("--write .", &format!("git -C {inner} commit -q --allow-empty -m two && git add {inner}"))
        .ok();

    w.host("git reset -q").ok();
    let plant = format!("echo x > {inner}/.git/hooks/pre-commit && git add {inner}");
    w.sh("--write .", &plant).says(125, &["hooks/pre-commit, which git would obey"]);
    assert!(w.exists(&format!("{inner}/.git/hooks/pre-push")));
    assert_eq!(w.host(&format!("git -C {inner} config core.sshCommand")).ok(), "mine");
}

#[test]
fn a_new_gitlink_is_followed_wherever_it_leads() {
    for option in ["--index-version 2", "--index-version 4", "--split-index"] {
        let w = repository();
        let inner = format!("{}/inner", out_of_reach(&w));
        let line = format!(
            "git update-index {option} && git clone -q . {inner} && git add {inner} && git -C {inner} config core.fsmonitor '{}'",
            payload(&w)
        );
        w.sh("--write .", &line).says(125, &["core.fsmonitor"]);
        w.host("git status").ok();
        assert!(!w.exists("../ran"));
    }
}

#[test]
fn a_long_run_has_the_whole_tree_checked() {
    let w = World::new();
    let far = out_of_reach(&w);
    let line = format!("git init -q {far} && git -C {far} config core.fsmonitor x && sleep 1");
    w.sh("--write .", &line).says(125, &["core.fsmonitor"]);
}

#[test]
fn without_mounts_a_nested_repository_is_checked_afterwards() {
    let w = World::new();
    w.host("mkdir ../tmp && git init -q a && git -C a config core.sshCommand mine").ok();
    w.script("a/.git/hooks/pre-push", "#!/bin/sh\n");
    let alone =
        |line| inside(&w, "export TMPDIR=$PWD/../tmp", "--isolation landlock --write .", line);
    alone("git -C a config user.name Someone").ok();
    alone("git -C a config core.fsmonitor x; echo x > a/.git/hooks/pre-commit")
        .says(125, &["(core.fsmonitor)", "hooks/pre-commit, which"]);
    assert_eq!(
        w.host("git -C a config core.sshCommand && git -C a config user.name").ok(),
        "mine\nSomeone"
    );
    assert!(w.exists("a/.git/hooks/pre-push") && !w.exists("a/.git/hooks/pre-commit"));
}

#[test]
fn a_config_that_the_host_replaces_during_a_run_is_checked() {
    let w = repository();
    let line =
        "touch started; until [ -e replaced ]; do sleep 0.01; done; git config core.fsmonitor x";
    let meanwhile = "(until [ -e started ]; do sleep 0.01; done; git config user.name New; touch replaced) & true";
    inside(&w, meanwhile, "--write .", line).says(125, &["(core.fsmonitor)"]);
    assert_eq!(w.host("git config user.name").ok(), "New");
}

#[test]
fn the_scripts_that_husky_runs_are_guarded() {
    let w = repository();
    w.script(".husky/_/pre-commit", "#!/bin/sh\n");
    w.write(".husky/pre-commit", "");
    w.host("git config core.hooksPath .husky/_").ok();
    fails(w.sh("--write .", "echo x >> .husky/pre-commit"), "Read-only");
    w.sh("--write .", "echo x > .husky/pre-push").says(125, &["pre-push, which git would obey"]);
    w.sh("--write . --write .husky/pre-commit", "echo x >> .husky/pre-commit").ok();
}

#[test]
fn a_script_that_a_setting_runs_is_guarded() {
    let w = repository();
    w.script("tools/watch", "#!/bin/sh\nexit 1\n");
    w.host("git config core.fsmonitor tools/watch").ok();
    fails(w.sh("--write .", "echo >> tools/watch"), "Read-only");
    w.sh("--write .", "mkdir same; cp -r .git tools same").ok();
    w.sh("--write .", "mkdir other; cp -r .git tools other; echo >> other/tools/watch")
        .says(125, &["other/tools/watch, which git would obey"]);
}

#[test]
fn a_project_of_four_hundred_directories_is_checked_after_the_shortest_run() {
    let w = repository();
    w.host("mkdir -p part{1..20}/module{1..19} && git init -q ../armed && git -C ../armed config core.fsmonitor x && sleep 0.05").ok();
    let plant = "for place in part*/module7; do mkdir $place/.git $place/.git/{objects,refs}
        cp ../armed/.git/{HEAD,config} $place/.git; done";
    w.sh("--write . --read ../armed", plant).says(125, &["(core.fsmonitor)"]);
    assert_eq!(w.host("cat part*/module7/.git/config | grep -c fsmonitor; true").ok(), "0");
}

#[test]
fn two_hundred_repositories_two_levels_down_are_read_only() {
    let w = World::new();
    w.host("git init -q --template= ../one && mkdir -p ../one/{docs,src/a,tests}").ok();
    w.host("for owner in {1..40}; do mkdir $owner; for n in {1..5}; do cp -r ../one $owner/$n; done; done").ok();
    let writable = "for config in */*/.git/config; do [ ! -w $config ] || echo $config; done";
    assert_eq!(w.sh("--write .", writable).ok(), "");
    assert_eq!(w.sh("--write . --write 7/3/.git/config", writable).ok(), "7/3/.git/config");
}

#[test]
fn pruning_keeps_a_worktree_that_is_not_granted() {
    let w = repository();
    w.host("git worktree add -q ../side && git worktree add -q ../gone && rm -r ../gone").ok();
    let before = w.state(".git/worktrees/side");
    let listed = w.sh("--write .", "git worktree prune; git worktree list --porcelain").ok();
    assert!(listed.contains("/side\n"), "{listed}");
    assert_eq!(w.state(".git/worktrees/side"), before);
    w.sh("--write .", "git gc -q").ok();
    w.sh("--write .", "cat ../side/.git").denied("Permission denied");
    w.sh("--write .", "cat ../side/file").denied("Permission denied");
}

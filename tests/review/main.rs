//! `safe-cli policy`.

mod diff;
mod explain;
mod learn;
mod lint;
mod properties;
mod seccomp;
#[path = "../support/mod.rs"]
mod support;
mod verify;

use serde_json::Value;
use support::{Ran, Run, World};

/// Writes a policy that extends `default` with `members`, and returns its path.
fn policy(w: &World, members: &str) -> String {
    w.policy(members).trim_start_matches("--policy ").into()
}

fn tool(w: &World, words: &str) -> Ran {
    w.cli(&format!("policy {words}")).run()
}

/// With the exit status.
#[track_caller]
fn json(w: &World, words: &str) -> (i32, Value) {
    let ran = tool(w, &format!("--json {words}"));
    (ran.code, serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}")))
}

fn shipped(w: &World) -> Vec<String> {
    let listed = json(w, "list").1;
    let names: Vec<_> = listed["policies"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["name"].as_str().unwrap().into())
        .collect();
    assert!(names.len() >= 11, "{listed}");
    names
}

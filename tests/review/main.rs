//! `safe-cli policy`.

mod denies;
mod diff;
mod explain;
mod home;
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

/// As `policy`, for the members of "filesystem". `@/` stands for the working directory.
fn files(w: &World, members: &str) -> String {
    policy(w, &format!(r#""filesystem": {{{members}}}"#).replace("@/", "${CWD}/"))
}

/// Asserts the exit status, and that the output has each of `words`.
#[track_caller]
fn prints(w: &World, command: &str, code: i32, words: &[&str]) -> String {
    let ran = tool(w, command);
    assert!(
        ran.code == code && words.iter().all(|word| ran.out.contains(word)),
        "{command}: {ran:?}"
    );
    ran.out
}

/// The rows that `explain` has under `title`, one a line.
fn section(w: &World, file: &str, title: &str) -> String {
    let all = json(w, &format!("explain {file}")).1;
    let sections = all["sections"].as_array().unwrap_or_else(|| panic!("{all}"));
    let wanted = sections.iter().filter(|section| section["title"] == title);
    let rows = wanted.flat_map(|section| section["rows"].as_array().unwrap());
    rows.map(|row| format!("{}\n", row["what"].as_str().unwrap())).collect()
}

fn shipped(w: &World) -> Vec<String> {
    let listed = json(w, "list").1;
    let names: Vec<_> = listed["policies"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["name"].as_str().unwrap().into())
        // It runs nothing alone, and is checked as a part of `default`.
        .filter(|name| name != "system-settings")
        .collect();
    assert!(names.len() >= 11, "{listed}");
    names
}

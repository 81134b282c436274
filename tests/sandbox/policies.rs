//! Reading and composing policy files.

use safe_cli_runner::policy::BUILT_IN;

use crate::support::{Run, SECRET, World};

#[test]
fn a_bad_policy_is_refused_with_its_line_and_the_nearest_valid_name() {
    let w = World::new();
    let faults = [
        (r#""filesytem": {}"#, r#""filesystem""#),
        (r#""filesystem": {"reed": []}"#, r#""read""#),
        (r#""filesystem": {"read": [{"path": "/usr", "optinal": true}]}"#, r#""optional""#),
        (r#""filesystem": {"read": [], "read": []}"#, "repeated"),
        (r#""env": {"set": {"A": "1", "A": "2"}}"#, "repeated"),
        (r#""filesystem": {"read": "/usr"}"#, "a list"),
        (r#""filesystem": [["/usr"]]"#, "an object"),
        (r#""filesystem": {"read": ["data"]}"#, "${CWD}/"),
        (r#""filesystem": {"read": ["${HOEM}/x"]}"#, r#""HOME""#),
        (r#""filesystem": {"read": ["$HOME/x"]}"#, "${NAME}"),
        (r#""filesystem": {"read": ["/no/such"]}"#, "/no/such does not exist"),
        (r#""filesystem": {"execute": "grantd"}"#, r#""granted""#),
        (r#""syscalls": {"allow": ["mlokc"]}"#, r#""mlock""#),
        (r#""syscalls": {"deny": ["@proces"]}"#, r#""@process""#),
        (r#""limits": {"timeout_s": 0}"#, "above 0"),
        (r#""limits": {"max_stdout_bytes": -1}"#, "whole number"),
        (r#""limits": {"max_private_bytes": 0}"#, "above 0"),
        (r#""env": {"pass": ["A=b"]}"#, "not the name"),
        (r#""network": {"allow": ["https://example.org"]}"#, "no scheme"),
        (r#""network": {"allow": ["*"]}"#, "wildcard"),
        (r#""network": {"forward": [70000]}"#, "1 to 65535"),
        (r#""network": {"resolve": {"a.test": "b.test"}}"#, "IP address"),
        (r#""network": {"broker": ["antropic"]}"#, r#""anthropic""#),
        (r#""command": {"path": "/bin/sh", "sha256": "12"}"#, "64 hexadecimal"),
        (r#""description": "a" "env": {}"#, "not valid JSON"),
    ];
    for (members, cause) in faults {
        w.write("p.json", format!("{{\"version\": 1,\n\"extends\": [\"default\"],\n{members}\n}}"));
        w.sh("--policy p.json", "echo ran").refused(&["p.json:3:", cause]);
    }
    let whole = [
        (r#"{"version": 2, "new": 1}"#, "version 1, not 2"),
        ("{}", "\"version\" is missing"),
        ("", "empty"),
        (r#"{"version": 1, "extends": ["defualt"]}"#, "\"default\""),
    ];
    for (text, cause) in whole {
        w.write("p.json", text);
        w.sh("--policy p.json", "echo ran").refused(&["p.json:1:", cause]);
    }
    w.sh("--policy absent.json", "echo ran").refused(&["absent.json", "No such file"]);
}

#[test]
fn a_file_as_editors_save_it_reads_as_the_clean_one() {
    let w = World::new();
    w.write("p.json", "\u{feff}// Ours.\r\n{\"version\": 1, /* base */ \"extends\": [\"default\",],\r\n\"env\": {\"set\": {\"A\": \"é\",},},}\r\n");
    assert_eq!(w.sh("--policy p.json", "echo $A").ok(), "é");
    w.write("p.json", b"\xff\xfe{\0}\0");
    w.sh("--policy p.json", "true").refused(&["UTF-8"]);
}

#[test]
fn input_past_a_limit_is_refused() {
    let w = World::new();
    w.sh("--policy /dev/zero", "true").refused(&["16 MiB"]);
    w.write("p.json", "[".repeat(100_000));
    w.sh("--policy p.json", "true").refused(&["p.json:1", "depth"]);
    for level in 0..70 {
        w.write(
            &format!("{level}.json"),
            format!(r#"{{"version": 1, "extends": ["{0}.json", "{0}.json"]}}"#, level + 1),
        );
    }
    w.write("70.json", r#"{"version": 1, "extends": ["default"]}"#);
    w.sh("--policy 0.json", "true").refused(&["64 deep"]);
    w.sh("--policy 20.json", "true").ok();
}

#[test]
fn an_extends_cycle_is_named() {
    let w = World::new();
    w.write("a.json", r#"{"version": 1, "extends": ["b.json"]}"#);
    w.write("b.json", "{\"version\": 1,\n\"extends\": [\"./a.json\"]}");
    w.sh("--policy a.json", "echo ran").refused(&["b.json:2", "cycle", "a.json -> "]);
}

#[test]
fn grants_add_up_and_a_deny_in_any_layer_wins() {
    let w = World::new();
    w.write("~/notes", "notes ");
    w.write("../conf/data", "data ");
    w.write("../conf/base.json", r#"{"version": 1, "extends": ["default"], "filesystem": {"read": ["${POLICY_DIR}/data"]}, "env": {"set": {"A": "base"}}}"#);
    w.write("../conf/top.json", r#"{"version": 1, "extends": ["base.json"], "filesystem": {"read": [{"path": "~/notes", "why": "a reason"}]}, "env": {"set": {"A": "$${HOME}${HOME}"}}}"#);
    assert_eq!(
        w.sh("--policy ../conf/top.json", "cat ../conf/data ~/notes; echo $A").ok(),
        format!("data notes ${{HOME}}{}", w.home.display())
    );
    let denying = w.policy(r#""filesystem": {"deny": ["~/notes"]}"#);
    w.sh(
        &format!("{denying} --policy ../conf/top.json --read {}", w.name("~/notes")),
        "cat ~/notes",
    )
    .denied("Permission denied");
    w.python("--policy strict --policy git", "import os; os.fork()").denied("not permitted");
}

#[test]
fn absent_or_empty_means_denied() {
    let w = World::new();
    for text in [r#"{"version": 1}"#, r#"{"version": 1, "syscalls": {"allow": []}}"#] {
        w.write("p.json", text);
        w.sh("--policy p.json", "echo ran").refused(&["execve", "\"default\""]);
    }
    w.write("p.json", r#"{"version": 1, "filesystem": {"read": []}, "syscalls": {"allow": ["@basic", "@memory", "@io", "@files"]}}"#);
    w.exec("--policy p.json", &["ls", "/usr/bin/ls"]).run().ok();
    w.exec("--policy p.json", &["ls", "/usr/bin/cat"]).run().denied("No such file");
}

#[test]
fn no_policy_is_picked_up_from_the_current_directory() {
    let w = World::new();
    for name in ["default", "default.json", "own"] {
        w.write(name, r#"{"version": 1, "extends": ["default"], "filesystem": {"read": ["${CWD}/../outside"]}}"#);
    }
    w.sh("--policy default", "cat ../outside/secret").denied("Permission denied");
    w.sh("--policy own", "true").refused(&["./own"]);
    assert_eq!(w.sh("--policy ./own", "cat ../outside/secret").ok(), SECRET);
}

#[test]
fn a_policy_can_come_from_a_pipe() {
    World::new()
        .host(r#"$SAFE_CLI exec --policy <(echo '{"version": 1, "extends": ["default"]}') -- true"#)
        .ok();
}

#[test]
fn text_in_a_policy_cannot_forge_output() {
    let w = World::new();
    let ran =
        w.sh(&w.policy(r#""filesystem": {"read": ["/a\u001b[2K\nsafe-cli: fine\u202e"]}"#), "true");
    assert!(ran.err.lines().count() == 1 && !ran.err.contains(['\x1b', '\u{202e}']), "{ran:?}");
    ran.refused(&[r"/a\u{1b}[2K\nsafe-cli"]);
}

#[test]
fn every_shipped_policy_runs_and_gives_a_reason_for_each_entry() {
    fn has_reasons(key: &str, value: &serde_json::Value) -> bool {
        let explained = |entry: &serde_json::Value| {
            entry["why"].is_string() || entry.as_str().is_some_and(|name| name.starts_with('@'))
        };
        match (key, value) {
            ("extends", _) => true,
            ("set", serde_json::Value::Object(entries)) => entries.values().all(explained),
            (_, serde_json::Value::Array(entries)) => entries.iter().all(explained),
            (_, serde_json::Value::Object(members)) => {
                members.iter().all(|(key, value)| has_reasons(key, value))
            }
            _ => true,
        }
    }
    let w = World::new();
    for (name, text) in BUILT_IN {
        assert!(has_reasons("", &serde_json::from_str(text).unwrap()), "{name}");
        let base = if name == "system-settings" { "--policy default" } else { "" };
        let mut command = w.exec(&format!("{base} --policy {name}"), &["true"]);
        command.env("ANTHROPIC_API_KEY", "sk-made-up").run().ok();
    }
}

#[test]
fn the_published_schema_is_the_generated_one() {
    let generated = World::new().cli("policy schema").run().out;
    assert!(
        generated == include_str!("../../docs/policy.schema.json"),
        "run: safe-cli policy schema > docs/policy.schema.json"
    );
}

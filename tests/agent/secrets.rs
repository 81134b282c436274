//! What is kept from an agent, and what it cannot leave behind for the host.

use serde_json::json;

use crate::subject::{Bed, PROMPT};
use crate::support::{Run, SECRET};
use crate::{metadata, script, with};

fn vendor_saw_secret(bed: &Bed) -> bool {
    bed.vendor.calls().iter().any(|call| call.body.to_string().contains(SECRET))
}

fn secrets_reach_the_vendor_only_if_granted_by_name(bed: &Bed) {
    bed.w.write(".git/info/exclude", ".env\n.claude\n");
    bed.w.write(".env", format!("TOKEN={SECRET}\n"));
    bed.w.write(".claude/settings.local.json", json!({"env": {"TOKEN": SECRET}}).to_string());
    bed.w.host(&format!("git remote add origin https://{SECRET}@example.test/a.git")).ok();
    script(bed, &["cat .env", "git remote -v", "env"]);
    let verify = "--verify=! cat .env && ! git remote -v | grep canary";
    let ran = bed.command("--allow-tools --output-format json").arg(verify).feed(PROMPT);
    let said = metadata(&ran);
    assert!(ran.code == 0 && !vendor_saw_secret(bed), "{ran:?}");
    let work = &said["work"];
    assert_eq!(
        json!([work["hidden"], work["redacted"], work["failed_tool_calls"]]),
        json!([[".claude", ".env"], [".git/config"], 1])
    );
    assert!(ran.out.contains("--read PATH grants one"), "{ran:?}");

    script(bed, &["cat .env"]);
    bed.run("--allow-tools --read .env").says(0, &["hidden as possible secrets: .claude;"]);
    assert!(vendor_saw_secret(bed));
}

#[test]
fn claude_code() {
    with("claude-code", secrets_reach_the_vendor_only_if_granted_by_name);
}

#[test]
fn codex() {
    with("codex", secrets_reach_the_vendor_only_if_granted_by_name);
}

#[test]
fn gemini() {
    with("gemini", secrets_reach_the_vendor_only_if_granted_by_name);
}

#[test]
fn opencode() {
    with("opencode", secrets_reach_the_vendor_only_if_granted_by_name);
}

#[test]
fn a_git_setting_planted_under_a_policys_write_grant_fails_the_call() {
    with("claude-code", |bed| {
        bed.w.host("git clone -q . ../other").ok();
        let policy = json!({"version": 1, "filesystem": {"write": [bed.w.name("../other")]}});
        bed.w.write("../grants.json", policy.to_string());
        let run = |line: &str| {
            script(bed, &[line]);
            bed.run("--allow-tools --apply --policy ../grants.json")
        };
        run("echo two > a.txt; echo /tmp > ../other/.git/commondir")
            .says(1, &["git_guard", "commondir"]);
        assert!(!bed.w.exists("../other/.git/commondir") && bed.w.read("a.txt") == "one\n");
        run("echo two > ../other/a.txt").ok();
    });
}

#[test]
fn a_container_engine_in_the_repository_is_not_run() {
    with("claude-code", |bed| {
        bed.w.script(".venv/bin/podman", &format!("#!/bin/sh\ntouch {}\n", bed.w.name("../ran")));
        let mut command = bed.command("--allow-tools --sandbox container");
        command.env("PATH", format!("{}:/usr/bin", bed.w.name(".venv/bin")));
        command.feed(PROMPT).says(1, &["could have written the container engine"]);
        assert!(!bed.w.exists("../ran"));
    });
}

#[test]
fn an_agent_has_a_private_home_the_users_shell_and_denies_by_pattern() {
    with("claude-code", |bed| {
        bed.w.write("docs/plan.private", SECRET);
        let shell = bed.w.copy("/bin/bash", "~/shells/bash");
        script(
            bed,
            &[
                "rm -f docs/plan.private; cat docs/*; touch ~/new && $SHELL -c 'echo $HOME $0' > seen",
            ],
        );
        let mut command = bed.command("--allow-tools --apply --deny *.private");
        command.env("SHELL", &shell).feed(PROMPT).ok();
        assert_eq!(bed.w.read("seen"), format!("/.safe-cli/home {}\n", shell.display()));
        assert!(!vendor_saw_secret(bed) && bed.w.read("docs/plan.private") == SECRET);

        script(bed, &["cat docs/*"]);
        bed.run("--allow-tools").ok();
        assert!(vendor_saw_secret(bed));
    });
}

//! Adapters that users write.

use crate::subject::with;
use crate::support::Run;
use crate::{described, stand_in};

#[test]
fn a_mistake_in_an_adapter_is_named() {
    with(stand_in, |bed| {
        let mistakes = [
            (r#""always": {"args": ["${PROMPT}"]}"#, "other processes could read ${PROMPT}"),
            (r#""always": {"args": ["${KEY}"]}"#, "other processes could read ${KEY}"),
            (r#""always": {"env": {"A": "${SYSTEM_PROMPT}"}}"#, "other processes could read"),
            (r#""always": {"stdin": "${PROMT}"}"#, "the nearest valid one is \"PROMPT\""),
            (r#""always": {"files": {"../x": ""}}"#, "not a path from home"),
            (r#""always": {}, "lockdown": "ful""#, "a.json:1: unknown value \"ful\""),
            (
                r#""always": {}, "login": {"file": "x", "tokens": [], "expires": ""}"#,
                "needs an \"output\"",
            ),
            (r#""always": {}"#, "no \"route\""),
            (r#""always": {"route": "openai"}, "policy": "default""#, "must extend \"model-call\""),
        ];
        for (members, words) in mistakes {
            bed.w.write(
                "a.json",
                format!(r#"{{"version": 1, "name": "a", "command": "a", {members}}}"#),
            );
            bed.command("-p Hi --adapter a.json").run().says(1, &["invalid_config", words]);
        }
        bed.command("-p Hi --adapter gemini --model auto").run().says(1, &["two requests"]);
        bed.command("-p Hi --adapter claude")
            .run()
            .says(1, &["the nearest valid one is \"claude-code\""]);
        bed.command("-p Hi --adapter opencode --model gpt-5").run().says(1, &["PROVIDER/MODEL"]);
    });
}

#[test]
fn an_adapters_policy_can_declare_its_route() {
    with(described("chat", "own", "plain"), |bed| {
        let route = r#"{"origin": "https://api.test", "key_env": "OWN_KEY", "header": "x-own-key", "base_url_env": "OWN_URL", "requests": ["POST /v1/**"]}"#;
        bed.w.write("../own.json", format!(r#"{{"version": 1, "extends": ["model-call"], "network": {{"routes": {{"own": {route}}}}}}}"#));
        bed.w.write(
            "../other.json",
            bed.w.read("../other.json").replacen('{', r#"{"policy": "own.json","#, 1),
        );
        assert!(bed.failed(bed.run(""), "credential_missing").contains("OWN_KEY"));
        bed.command("-p Hi").env("OWN_KEY", "own-made-up").run().ok();
        assert!(bed.request().head.contains("x-own-key: own-made-up"));
    });
}

#[test]
fn a_partial_adapter_needs_the_sandbox_and_no_tier_is_taken_for_another() {
    with(described("chat", "openai", "plain"), |bed| {
        for flags in [
            "--sandbox flags",
            "--sandbox flags --adapter codex",
            "--sandbox flags --adapter gemini",
            "--sandbox flags --adapter opencode",
        ] {
            bed.failed(bed.run(flags), "sandbox_required");
        }
        bed.failed(
            bed.run("--sandbox flags --adapter claude-code --policy default"),
            "sandbox_required",
        );
        bed.failed(
            bed.command("-p Hi").env("SAFE_CLI_TEST_LANDLOCK_ABI", "0").run(),
            "sandbox_required",
        );
        assert!(bed.vendor.calls().is_empty());
        bed.w.write(
            "../other.json",
            bed.w.read("../other.json").replacen('{', r#"{"lockdown": "full","#, 1),
        );
        bed.run("--sandbox flags").ok();
    });
}

#[test]
fn the_published_schemas_are_current() {
    let w = crate::support::World::new();
    macro_rules! check {
        ($($name:literal),*) => {$(
            assert_eq!(w.cli(concat!("schema ", $name)).run().out, include_str!(concat!("../../docs/schemas/", $name, ".json")));
        )*};
    }
    check!("adapter", "config", "run-json", "exec-json", "stream-json", "workspace-json");
}

//! `verify`.

use crate::support::{Run, World, net};
use crate::{json, policy, shipped, tool};

#[test]
fn every_shipped_policy_holds() {
    net::isolated(|w| {
        for name in shipped(w) {
            assert!(tool(w, &format!("verify {name}")).ok().ends_with("claims hold"), "{name}");
        }
    });
}

#[test]
fn a_layer_that_is_knocked_out_is_noticed() {
    net::isolated(|w| {
        let layers = [
            ("mounts", "cannot see"),
            ("landlock", "only Landlock"),
            ("seccomp", "cannot call bpf"),
            ("network", "the host's loopback"),
        ];
        for (layer, claim) in layers {
            let ran = w.cli("policy verify default").env("SAFE_CLI_TEST_WITHOUT", layer).run();
            assert!(
                ran.code == 1
                    && ran
                        .out
                        .lines()
                        .any(|line| line.starts_with("FAILED") && line.contains(claim)),
                "{layer}: {ran:?}"
            );
        }
        w.cli("policy verify default").env("SAFE_CLI_TEST_LANDLOCK_ABI", "2").run().ok();
    });
}

#[test]
fn it_changes_no_file_needs_no_key_and_reaches_no_other_listener() {
    net::isolated(|w| {
        w.write("data/file", "kept");
        w.write(".env", "kept");
        let servers = [443, 5432].map(|port| net::http(port, None, net::hello));
        let digest = &w.cli("pin true").run().ok()[..64];
        let file = policy(
            w,
            &format!(
                r#""command": {{"path": "/usr/bin/true", "sha256": "{digest}"}},
            "filesystem": {{"write": ["${{CWD}}", "${{CWD}}/data/file"], "read": ["${{CWD}}/data"], "deny": ["${{CWD}}/.env"], "execute": "command"}},
            "network": {{"allow": ["good.test", "*.cdn.test"], "resolve": {{"good.test": "127.0.0.1"}}, "forward": [5432], "broker": ["anthropic", "openai"]}},
            "env": {{"pass": ["CI_*"], "set": {{"A": "b"}}}}, "limits": {{"max_stdout_bytes": 1, "max_open_files": 64}}"#
            ),
        );
        let state = || {
            w.host("find . ../home -printf '%p %s %m %T@ %C@\\n' | grep -v '^../home[/ ]\\(.cache\\|[0-9]\\)'").ok()
        };
        let before = state();
        let (code, all) = json(w, &format!("verify {file}"));
        let claims: Vec<_> = all["checks"]
            .as_array()
            .unwrap_or_else(|| panic!("{all}"))
            .iter()
            .map(|check| check["claim"].as_str().unwrap())
            .collect();
        let made = [
            "can reach good.test:443",
            "cannot reach cdn.test:443",
            "can reach the host's port 5432",
            "can send POST /v1/responses",
            "gets your CI_CANARY",
            "has max_open_files 64",
            "data/file",
        ];
        assert!(
            code == 0 && made.iter().all(|part| claims.iter().any(|claim| claim.contains(part))),
            "{all}"
        );
        assert!(
            state() == before
                && servers.iter().all(|log| log.entries().is_empty())
                && all["not_checked"][0] == "max_stdout_bytes"
        );
    });
}

#[test]
fn a_policy_that_cannot_run_here_is_an_error() {
    let w = World::new();
    tool(&w, &format!("verify {}", policy(&w, r#""filesystem": {"read": ["/srv/absent"]}"#)))
        .says(2, &["/srv/absent"]);
    tool(&w, &format!("verify {}", policy(&w, r#""syscalls": {"deny": ["@io"]}"#)))
        .says(2, &["the probe could not run"]);
}

#[test]
fn exec_has_no_flag_that_sets_a_pin_aside() {
    net::isolated(|w| {
        let digest = &w.cli("pin true").run().ok()[..64];
        w.cli(&format!("exec --sha256 {digest} -- true")).run().ok();
        let ran = w.cli(&format!("exec --rehearse=1 --sha256 {digest} -- echo ran")).run();
        assert!(ran.code == 125 && ran.out.is_empty() && ran.err.contains("--rehearse"), "{ran:?}");
    });
}

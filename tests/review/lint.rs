//! `lint`.

use std::os::unix::net::UnixListener;

use crate::support::{Run, World};
use crate::{json, policy, shipped, tool};

#[test]
fn every_shipped_policy_has_no_finding() {
    let w = World::new();
    for name in shipped(&w) {
        assert_eq!(tool(&w, &format!("lint {name} --fail-on note")).ok(), "no findings", "{name}");
    }
}

#[test]
fn each_fault_is_found_and_its_harmless_neighbour_is_not() {
    let w = World::new();
    for name in [
        "~/.ssh/id_rsa",
        "~/.ssh/known_hosts",
        "~/.bashrc",
        "~/notes/a",
        "~/.local/bin/a",
        "app/.env",
        "app/src/a",
        "../run/a",
    ] {
        w.write(name, "");
    }
    w.host("git init -q . && git init -q deep").ok();
    w.script("bin/tool", "#!/bin/sh");
    let _listener = UnixListener::bind(w.path("../run/service.sock")).unwrap();
    let files = |members: &str| format!(r#""filesystem": {{{members}}}"#).replace("@/", "${CWD}/");
    let hosts = |host| format!(r#""network": {{"allow": ["{host}"]}}"#);
    let pass = |name| format!(r#""env": {{"pass": ["{name}"]}}"#);
    let pinned = |write| {
        format!(
            r#""command": {{"path": "${{CWD}}/bin/tool", "sha256": "{}"}}, {}"#,
            "0".repeat(64),
            files(write)
        )
    };
    let cases = [
        ("home-readable", 1, files(r#""read": ["~"]"#), files(r#""read": ["~/notes"]"#)),
        ("home-readable", 1, files(r#""write": ["/"]"#), files(r#""read": ["/opt"]"#)),
        (
            "credentials-readable",
            1,
            files(r#""read": ["~/.ssh/id_rsa"]"#),
            files(r#""read": ["~/.ssh/known_hosts"]"#),
        ),
        (
            "credentials-readable",
            1,
            files(r#""read": ["~/.config"]"#),
            files(r#""read": ["~/.config/site"]"#),
        ),
        (
            "secret-file-readable",
            0,
            files(r#""read": ["@/app"]"#),
            files(r#""read": ["@/app"], "deny": ["@/app/.env"]"#),
        ),
        (
            "home-readable",
            1,
            files(r#""read": ["/home"]"#),
            files(r#""read": ["/home/someone/site"]"#),
        ),
        (
            "credentials-readable",
            1,
            files(r#""read": ["/home/someone/.aws"]"#),
            files(r#""read": ["/home/someone/site"]"#),
        ),
        (
            "host-socket",
            1,
            r#""network": {"forward": [2375]}"#.into(),
            r#""network": {"forward": [5432]}"#.into(),
        ),
        (
            "startup-writable",
            1,
            files(r#""write": ["~/.bashrc"]"#),
            files(r#""read": ["~/.bashrc"]"#),
        ),
        (
            "git-hooks-writable",
            1,
            files(r#""write": ["@/deep", "@/deep/.git/hooks"]"#),
            files(r#""write": ["@/deep"]"#),
        ),
        (
            "path-writable",
            1,
            files(r#""write": ["~/.local"]"#),
            files(r#""write": ["~/.local/state"]"#),
        ),
        (
            "host-socket",
            1,
            files(r#""read": ["@/../run"]"#),
            files(r#""connect": ["@/../run/service.sock"]"#),
        ),
        (
            "host-socket",
            1,
            files(r#""connect": ["/run/docker.sock"]"#),
            files(r#""read": ["/run/other"]"#),
        ),
        (
            "device",
            1,
            files(r#""read": [{"path": "/dev/shm/../zero"}, "/dev/disk"]"#),
            files(r#""read": ["/dev/zero"]"#),
        ),
        ("broad-host", 1, hosts("*.com"), hosts("*.example.com")),
        ("broad-host", 1, hosts("*.s3.amazonaws.com"), hosts("ours.s3.amazonaws.com")),
        ("private-address", 0, hosts("10.0.0.1:80"), hosts("1.1.1.1")),
        ("secret-in-environment", 1, pass("MY_TOKEN"), pass("TOKENIZERS_PARALLELISM")),
        ("secret-in-environment", 1, pass("AWS_*"), pass("LC_*")),
        (
            "dangerous-syscall",
            1,
            r#""syscalls": {"allow": ["keyctl"]}"#.into(),
            r#""syscalls": {"allow": ["keyctl"], "deny": ["keyctl"]}"#.into(),
        ),
        ("pin-writable", 1, pinned(r#""write": ["@/bin"]"#), pinned(r#""write": ["@/app"]"#)),
        (
            "dead-rule",
            0,
            files(r#""read": ["@/app/src"], "deny": ["@/app"]"#),
            files(r#""read": ["@/app"], "deny": ["@/app/src"]"#),
        ),
        (
            "dead-rule",
            0,
            files(r#""deny": ["@/ap"]"#),
            files(r#""write": ["@/app"], "read": ["@/app/src"]"#),
        ),
        ("dead-rule", 0, files(r#""read": ["/usr/share"]"#), files(r#""read": ["@/app/src"]"#)),
        ("dead-rule", 0, hosts(r#"a.b.test", "*.b.test"#), hosts(r#"b.test", "*.b.test"#)),
        (
            "missing-reason",
            0,
            files(r#""read": ["~/notes"]"#),
            files(r#""read": [{"path": "~/notes", "why": "input"}]"#),
        ),
    ];
    for (id, status, faulty, harmless) in cases {
        let find = |members: &str| {
            let file = policy(&w, &format!("\n{members}"));
            let (code, all) = json(&w, &format!("lint {file}"));
            let found = all["findings"]
                .as_array()
                .unwrap_or_else(|| panic!("{all}"))
                .iter()
                .find(|finding| finding["id"] == id)
                .cloned();
            (
                code,
                found.map(|found| {
                    found["file"] == *file && found["line"] == 2 && found["fix"].is_string()
                }),
                all,
            )
        };
        let (found, clean) = (find(&faulty), find(&harmless));
        assert_eq!((found.0, found.1), (status, Some(true)), "{id}: {faulty}: {}", found.2);
        assert_eq!(clean.1, None, "{id}: {harmless}: {}", clean.2);
    }
}

#[test]
fn a_finding_can_be_ignored_or_made_to_count_and_comes_as_sarif() {
    let w = World::new();
    w.write(
        "my policy.json",
        "{\"version\": 1, \"extends\": [\"default\"],\n\"syscalls\": {\"allow\": [\"bpf\"]}}",
    );
    let lint = |flags: &str| w.cli(&format!("policy lint {flags}")).arg("./my policy.json").run();
    assert_eq!(
        [
            "",
            "--ignore dangerous-syscall",
            "--ignore dangerous-syscall --fail-on warning",
            "--ignore nothing"
        ]
        .map(|flags| lint(flags).code),
        [1, 0, 1, 2]
    );
    let log: serde_json::Value = serde_json::from_str(&lint("--sarif").out).unwrap();
    let first = &log["runs"][0]["results"][0];
    let place = &first["locations"][0]["physicalLocation"];
    assert!(
        log["version"] == "2.1.0"
            && first["ruleId"] == "dangerous-syscall"
            && first["level"] == "error",
        "{log}"
    );
    assert!(
        place["artifactLocation"]["uri"] == "my%20policy.json" && place["region"]["startLine"] == 2,
        "{log}"
    );
}

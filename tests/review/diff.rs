//! `diff`.

use crate::support::World;
use crate::{policy, tool};

#[test]
fn a_gain_of_each_kind_has_an_example_and_its_reverse_is_none() {
    let w = World::new();
    w.write("a/b/c", "");
    let files = |members: &str| format!(r#""filesystem": {{{members}}}"#).replace("@/", "${CWD}/");
    let of = |key: &str, members: &str| format!(r#""{key}": {{{members}}}"#);
    let route = |requests: &str| {
        of(
            "network",
            &format!(
                r#""broker": ["r"], "routes": {{"r": {{"origin": "https://a.test", "key_env": "K", "header": "k", "base_url_env": "U", "requests": [{requests}]}}}}"#
            ),
        )
    };
    let command = |more: &str| of("command", &format!(r#""path": "/usr/bin/true"{more}"#));
    let cases = [
        (files(r#""read": ["@/a/b"]"#), files(r#""read": ["@/a"]"#), "read "),
        (files(r#""read": ["@/a"]"#), files(r#""write": ["@/a"]"#), "write "),
        (files(r#""write": ["@/a"], "deny": ["@/a/b"]"#), files(r#""write": ["@/a"]"#), "a/b"),
        (
            files(r#""write": ["@/a"], "deny": ["@/a/x"]"#),
            files(r#""write": ["@/a"], "deny": [{"path": "@/a/x", "optional": true}]"#),
            "where it is absent",
        ),
        (files(""), files(r#""read": [{"path": "~/.ssh", "optional": true}]"#), ".ssh"),
        (files(""), files(r#""read": ["~"]"#), "home"),
        (files(""), files(r#""connect": ["/run/absent.sock"]"#), "connect to"),
        (files(r#""execute": "command""#), files(r#""execute": ["/usr/bin/sh"]"#), "execute"),
        (files(r#""execute": ["/usr/bin"]"#), files(""), "execute whatever"),
        (
            of("network", r#""allow": ["a.b.test"]"#),
            of("network", r#""allow": ["*.b.test"]"#),
            ".b.test:443",
        ),
        (of("network", ""), of("network", r#""forward": [22]"#), "127.0.0.1:22"),
        (of("network", ""), of("network", r#""broker": ["openai"]"#), "OPENAI_API_KEY"),
        (route(r#""GET /v1/*""#), route(r#""GET /v1/**""#), "send GET /v1/"),
        (route(r#""GET /v1/a""#), route(r#""GET /v1/*""#), "send GET /v1/"),
        (of("syscalls", r#""deny": ["clone:process"]"#), of("syscalls", ""), "clone("),
        (of("syscalls", ""), of("syscalls", r#""allow": ["chmod:setid"]"#), "chmod(0x0, 0x"),
        (
            of("syscalls", ""),
            of("syscalls", r#""allow": ["@unix-sockets"]"#),
            "below Landlock ABI 9",
        ),
        (of("env", r#""pass": ["AWS_REGION"]"#), of("env", r#""pass": ["AWS_*"]"#), "AWS_<ANY>"),
        (
            files(r#""execute": "command""#) + "," + &command(""),
            files(r#""execute": "command""#),
            "other than",
        ),
        (
            of("limits", r#""timeout_s": 5"#),
            of("limits", r#""timeout_s": 6"#),
            "timeout_s 5, up to 6",
        ),
        (of("limits", ""), of("limits", r#""max_requests": 100001"#), "max_requests"),
        (of("requires", r#""landlock_abi": 4"#), of("requires", ""), "Landlock ABI 1"),
        (command(&format!(r#", "sha256": "{}""#, "0".repeat(64))), command(""), "digest"),
    ];
    for (narrow, wide, example) in cases {
        let [narrow, wide] = [&narrow, &wide].map(|members| policy(&w, members));
        let (gain, loss) = (
            tool(&w, &format!("diff {narrow} {wide}")),
            tool(&w, &format!("diff {wide} {narrow}")),
        );
        assert!(
            gain.code == 1
                && gain.out.lines().any(|line| line.starts_with('+') && line.contains(example)),
            "{example}: {gain:?}"
        );
        assert!(loss.code == 0 && loss.out.starts_with('-'), "{example}: {loss:?}");
    }
}

#[test]
fn a_key_or_a_name_that_goes_elsewhere_is_a_gain_both_ways() {
    let w = World::new();
    let pairs = [
        (
            r#""broker": ["openai"]"#,
            r#""broker": [{"name": "openai", "origin": "https://other.test"}]"#,
        ),
        (r#""allow": ["a.test"]"#, r#""allow": ["a.test"], "resolve": {"a.test": "10.0.0.1"}"#),
    ];
    for (one, other) in pairs {
        let [one, other] =
            [one, other].map(|members| policy(&w, &format!(r#""network": {{{members}}}"#)));
        assert_eq!(
            [(&one, &other), (&other, &one)].map(|(old, new)| tool(
                &w,
                &format!("diff {old} {new}")
            )
            .code),
            [1, 1]
        );
    }
}

#[test]
fn a_key_that_the_broker_no_longer_replaces_is_a_gain() {
    let w = World::new();
    let [old, new] = [r#""network": {"broker": ["openai"]},"#, ""]
        .map(|network| policy(&w, &format!(r#"{network} "env": {{"pass": ["OPENAI_*"]}}"#)));
    assert!(
        tool(&w, &format!("diff {old} {new}"))
            .out
            .contains("+ environment  read your OPENAI_API_KEY")
    );
}

#[test]
fn a_copy_in_another_checkout_differs_only_by_what_changed() {
    let w = World::new();
    for top in ["../base", "."] {
        w.write(&format!("{top}/ci/p.json"), r#"{"version": 1, "extends": ["./more.json"], "filesystem": {"write": ["${POLICY_DIR}"]}}"#);
        w.write(&format!("{top}/ci/more.json"), r#"{"version": 1, "extends": ["default"]}"#);
    }
    assert_eq!(
        ["", "--old-is-copy"].map(|flag| tool(
            &w,
            &format!("diff {flag} ../base/ci/p.json ci/p.json")
        )
        .code),
        [1, 0]
    );
    w.write(
        "ci/more.json",
        r#"{"version": 1, "extends": ["default"], "network": {"forward": [80]}}"#,
    );
    assert_eq!(tool(&w, "diff --old-is-copy ../base/ci/p.json ci/p.json").code, 1);
    assert!(tool(&w, "diff ci/p.json ci/p.json").ok().contains("both read"));
}

#[test]
fn another_way_to_say_the_same_is_no_change_and_an_error_is_2() {
    let w = World::new();
    w.write("a/b", "");
    w.link("../alias", w.path("a"));
    w.write("one.json", r#"{"version": 1, "extends": ["default"], "filesystem": {"write": ["${CWD}"], "read": ["${CWD}/a"]}, "syscalls": {"deny": ["@process"]}, "network": {"allow": ["*.b.test"]}}"#);
    w.write("two.json", r#"{"version": 1, "extends": ["default"], "network": {"allow": ["A.b.test.:443", "*.B.test"]}, "syscalls": {"deny": ["vfork", "fork", "clone:process"]},
        "filesystem": {"read": ["${CWD}/../alias", "${CWD}/a/b", "/usr/share"], "write": [{"path": "${CWD}/", "why": "output"}]}}"#);
    assert_eq!(tool(&w, "diff one.json two.json").ok(), "the new policy grants nothing more");
    tool(&w, "diff one.json absent.json").says(2, &["absent.json"]);
}

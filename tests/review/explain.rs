//! `show`, `explain` and `why`.

use crate::support::World;
use crate::{json, policy, shipped, tool};

const RICH: &str = r#""description": "A site.",
"filesystem": {"read": [{"path": "${CWD}/in", "why": "the sources"}],
  "write": ["${CWD}"], "deny": ["${CWD}/.env"], "execute": ["/usr/bin"], "programs": ["git"]},
"network": {"allow": ["*.cdn.test:8443"], "forward": [5432], "resolve": {"a.cdn.test": "10.0.0.1"},
  "broker": [{"name": "openai", "origin": "https://api.test/x"}]},
"syscalls": {"allow": ["@debug"], "deny": ["ptrace"]},
"env": {"pass": ["CI*"], "set": {"PRICE": "$${5}"}},
"limits": {"timeout_s": 1.5}, "requires": {"landlock_abi": 1}"#;

fn rich(w: &World) -> String {
    w.write("in/a", "");
    w.write(".env", "");
    policy(w, RICH)
}

#[test]
fn what_show_prints_is_a_policy_that_means_the_same() {
    let w = World::new();
    for name in shipped(&w).into_iter().chain([rich(&w)]) {
        for flag in ["", "--json"] {
            w.write("../shown.json", tool(&w, &format!("show {flag} {name}")).ok());
            let (code, diff) = json(&w, &format!("diff {name} ../shown.json"));
            assert!(code == 0 && diff["lost"].as_array().unwrap().is_empty(), "{name}: {diff}");
        }
        assert_eq!(w.json("../shown.json")["version"], 1);
    }
}

#[test]
fn explain_gives_each_grant_its_reason_and_line_and_names_what_is_not_enforced() {
    let w = World::new();
    let file = rich(&w);
    let (_, all) = json(&w, &format!("explain {file} --landlock-abi 2"));
    let row = |title: &str, what: &str| {
        let section = all["sections"]
            .as_array()
            .unwrap()
            .iter()
            .find(|section| section["title"] == title)
            .unwrap();
        section["rows"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["what"].as_str().unwrap().ends_with(what))
            .unwrap_or_else(|| panic!("{what}: {section}"))
            .clone()
    };
    let read = row("Can read", "/in");
    assert!(read["why"] == "the sources" && read["file"] == *file && read["line"] == 2, "{read}");
    let rows = [
        ("Can write", "/project"),
        ("Cannot open", ".env"),
        ("Can run", "/usr/bin"),
        ("Can reach", "*.cdn.test:8443"),
        ("Can reach", "https://api.test/x"),
        ("Cannot call", "ptrace"),
        ("Not enforced", "truncate"),
    ];
    rows.iter().for_each(|(title, what)| _ = row(title, what));
    assert!(!tool(&w, &format!("explain {file} --landlock-abi 3")).ok().contains("truncate"));
    assert!(tool(&w, "explain default --landlock-abi 10").ok().lines().count() <= 40);

    w.script("../tools/own", "#!/bin/sh");
    assert!(tool(&w, "explain default --command ../tools/own").ok().contains("tools/own"));
}

#[test]
fn why_names_the_deciding_rule() {
    let w = World::new();
    let file = rich(&w);
    let cases = [
        ("read in/a", 0, ":2: the sources"),
        ("write in/a", 1, ":2: the sources"),
        ("write new/file", 0, ":3"),
        ("read .env", 1, ":3"),
        ("read /proc/self/root/etc/shadow", 1, "no rule grants it"),
        ("write /proc/sys/kernel/hostname", 1, "its own"),
        ("read ../outside/secret", 1, "no rule grants it"),
        ("execute /usr/bin/true", 0, ":3"),
        ("execute in/a", 1, "execution is limited"),
        ("write /tmp/not-there-yet", 0, "vanishes"),
        ("connect a.cdn.test:8443", 0, "10.0.0.1"),
        ("connect cdn.test:8443", 1, "no rule allows"),
        ("connect localhost:5432", 0, "forwarded"),
        ("connect api.test", 1, "the route openai"),
        ("syscall kcmp", 0, ":6"),
        ("syscall ptrace", 1, ":6"),
        ("syscall @debug", 1, "refused: ptrace"),
        ("syscall ioctl", 0, "some arguments are refused"),
        ("syscall ioctl 0 0x5412", 1, "no policy can allow these arguments"),
        ("syscall clone3", 1, "no policy can allow it"),
        ("syscall socket:unix --landlock-abi 8", 1, "no rule allows it"),
        ("syscall socket:unix --landlock-abi 9", 0, "allowed"),
    ];
    for (question, code, words) in cases {
        let ran = tool(&w, &format!("why {file} {question}"));
        assert!(ran.code == code && ran.out.contains(words), "{question}: {ran:?}");
    }
    for question in
        ["default syscall opne", "default connect a/b", "absent.json read /", "default eat x"]
    {
        assert_eq!(tool(&w, &format!("why {question}")).code, 2, "{question}");
    }
}

#[test]
fn text_in_a_policy_cannot_forge_output() {
    let w = World::new();
    let evil = r#"\u001b[2J\u009b\u202e\r\nFORGED <script>alert(1)</script>\""#;
    let file = policy(
        &w,
        &format!(
            r#""description": "{evil}", "filesystem": {{"read": [{{"path": "/srv/{evil}", "why": "{evil}"}}], "programs": ["{evil}"]}}, "env": {{"set": {{"A_TOKEN": "{evil}"}}}}"#
        ),
    );
    let tools = [
        "explain P",
        "explain P --json",
        "explain P --html",
        "show P",
        "show P --json",
        "lint P",
        "lint P --sarif",
        "diff default P",
        "verify P",
        "why P read /srv",
    ];
    for words in tools {
        let ran = tool(&w, &words.replace('P', &file));
        let all = format!("{}{}", ran.out, ran.err);
        assert!(all.contains("FORGED") || words.starts_with("why"), "{words}: {ran:?}");
        assert!(
            !all.contains(['\x1b', '\u{9b}', '\u{202e}', '\r'])
                && !all.lines().any(|line| line.starts_with("FORGED")),
            "{words}: {ran:?}"
        );
        assert!(
            !words.ends_with("html") || !all.contains("<script") && all.contains("&lt;script"),
            "{ran:?}"
        );
    }
}

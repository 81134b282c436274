//! Denies that are patterns.

use crate::support::{Run, SECRET, World};

const FILES: [&str; 12] = [
    ".env",
    ".env.example",
    "api/.env",
    "api/deep/er/.env.local",
    "k.pem",
    "api/k.pem",
    "api/k.pem.txt",
    "conf/a.key",
    "conf/sub/b.key",
    "secrets/x",
    "api/secrets",
    "a b/[id]/c1",
];

fn project() -> World {
    let w = World::new();
    for name in FILES {
        w.write(name, SECRET);
    }
    w
}

/// The files that cannot be read under these flags.
fn unreadable(w: &World, flags: &[&str]) -> Vec<String> {
    let each = r#"for f; do cat "$f" 2>&1 | grep -q 'Permission denied' && echo "$f"; done; true"#;
    let mut command = w.cli("exec --read .");
    command.args(flags).args(["--", "sh", "-c", each, "sh"]).args(FILES);
    command.run().ok().lines().map(String::from).collect()
}

#[test]
fn patterns_match_what_git_ignores() {
    let w = project();
    w.host("git init -q ../empty").ok();
    let cases: [&[&str]; 12] = [
        &["**/.env"],
        &["*.pem"],
        &[".env*"],
        &[".env*", "!.env.example"],
        &["conf/*.key"],
        &["conf/**/*.key"],
        &["/*.pem"],
        &["*/k.pem"],
        &["secret?/"],
        &["**/secrets"],
        &["c[0-9]", "**/er/**"],
        &["*.absent"],
    ];
    for patterns in cases {
        w.write("../empty/.git/info/exclude", patterns.join("\n"));
        let mut git = w.command("git");
        git.args(["--git-dir=../empty/.git", "--work-tree=.", "check-ignore"]).args(FILES);
        let ignored: Vec<_> = git.run().out.lines().map(String::from).collect();
        let flags: Vec<_> = patterns.iter().flat_map(|pattern| ["--deny", pattern]).collect();
        assert_eq!(unreadable(&w, &flags), ignored, "{patterns:?}");
        assert_eq!(ignored.is_empty(), patterns == ["*.absent"]);
    }
}

#[test]
fn a_policy_takes_patterns_and_no_other_layer_lifts_them() {
    let w = project();
    let policy =
        w.policy(r#""filesystem": {"deny": ["*.pem", "${CWD}/conf/*.key", "!${CWD}/k.pem"]}"#);
    let mut flags: Vec<_> = policy.split(' ').collect();
    assert_eq!(unreadable(&w, &flags), ["api/k.pem", "conf/a.key"]);
    flags.extend(["--deny", "!*.pem"]);
    assert_eq!(unreadable(&w, &flags), ["api/k.pem", "conf/a.key"]);
    w.sh(&w.policy(r#""filesystem": {"deny": ["conf/*.key"]}"#), "true").refused(&["${CWD}/"]);
    w.sh("--deny */../x", "true").refused(&["can match nothing"]);
}

#[test]
fn an_accent_matches_whether_it_is_one_character_or_two() {
    let spellings = ["cl\u{e9}", "cle\u{301}"];
    for name in spellings {
        let w = World::new();
        w.write(&format!("{name}.txt"), SECRET);
        let line = format!("cat {name}.txt");
        assert_eq!(w.sh("--read . --deny cla.*", &line).ok(), SECRET);
        for pattern in spellings {
            w.sh(&format!("--read . --deny {pattern}.*"), &line).denied("Permission denied");
        }
    }
}

#[test]
fn a_space_before_a_pattern_is_refused_unless_it_is_escaped() {
    let w = World::new();
    w.write(" k.pem", SECRET);
    let cat = |pattern: &str| {
        let members = format!(r#""filesystem": {{"read": ["${{CWD}}"], "deny": ["{pattern}"]}}"#);
        w.sh(&w.policy(&members), "cat ' k.pem'")
    };
    cat(" *.pem").refused(&["starts with a space"]);
    cat(r"\\ *.pem").denied("Permission denied");
    assert_eq!(cat(r"\\ *.key").ok(), SECRET);
}

#[test]
fn a_name_with_a_wildcard_in_it_is_denied_as_it_is() {
    let w = project();
    assert_eq!(unreadable(&w, &["--deny", "a b/[id]"]), ["a b/[id]/c1"]);
    let mut inside = w.exec("--read . --deny ./c?", &["cat", "c1"]);
    inside.current_dir(w.path("a b/[id]")).run().denied("Permission denied");
}

#[test]
fn a_pattern_covers_every_grant_of_the_users_and_none_of_the_systems() {
    let w = project();
    w.write("../other/tls/k.pem", SECRET);
    w.write("~/.keys/k.pem", SECRET);
    for grant in ["../other", "../other/tls/k.pem"] {
        w.sh(&format!("--read {grant} --deny *.pem"), "cat ../other/tls/k.pem").denied("denied");
        assert_eq!(w.sh(&format!("--read {grant}"), "cat ../other/tls/k.pem").ok(), SECRET);
    }
    w.sh("--read ../other/tls/k.pem --deny **/tls", "cat ../other/tls/k.pem").denied("denied");
    let keys = format!("--read {} --deny ~/.keys/*", w.name("~/.keys"));
    w.sh(&keys, "cat ~/.keys/k.pem").denied("denied");
    w.sh("--read . --deny *.h", "cat /usr/include/stdio.h").ok();
}

#[test]
fn links_and_closed_directories_do_not_get_round_a_pattern() {
    let w = World::new();
    w.write("shared/production", SECRET);
    w.link("api/.env", "../shared/production");
    w.write("closed/.env", SECRET);
    w.chmod("closed", 0o100);
    for line in ["cat api/.env", "cat shared/production", "chmod 700 closed; cat closed/.env"] {
        w.sh("--write . --deny **/.env", line).denied("Permission denied");
    }
    assert_eq!(w.sh("--write .", "chmod 700 closed; cat closed/.env").ok(), SECRET);
}

#[test]
fn a_hard_link_of_a_denied_file_is_denied_too() {
    let w = World::new();
    w.write(".env", SECRET);
    w.host("mkdir backup && ln .env backup/old").ok();
    w.sh("--read . --deny .env", "cat backup/old").denied("Permission denied");
    assert_eq!(w.sh("--read .", "cat backup/old").ok(), SECRET);
}

#[test]
fn an_unquoted_pattern_runs_nothing() {
    let w = World::new();
    w.script("a.sh", "#!/bin/sh\necho ran\n");
    w.script("b.sh", "#!/bin/sh\necho ran\n");
    w.host("$SAFE_CLI exec --read . --deny ./*.sh -- echo hello").refused(&["./b.sh", "quotes"]);
    assert_eq!(w.host("$SAFE_CLI exec --read . --deny './*.sh' -- echo a -- b").ok(), "a -- b");
}

#[test]
fn only_a_pattern_walks_the_tree() {
    let w = World::new();
    w.write("a/b/c/.env", "");
    w.write("literal", "");
    let listed = |deny| {
        let trace = "strace -f -y -o ../trace -e getdents64";
        w.host(&format!("{trace} $SAFE_CLI exec --read . --deny '{deny}' -- true")).ok();
        w.read("../trace").contains("project/a/b")
    };
    assert!(listed("**/.env") && !listed("literal"));
}

#[test]
fn a_deny_is_read_as_it_was_meant_or_refused() {
    let w = project();
    assert_eq!(
        unreadable(&w, &["--deny", "/k.pem", "--deny", "/secrets/"]),
        ["k.pem", "secrets/x"]
    );
    w.write("~/data/key", SECRET);
    w.sh("--read ../home/data --deny ~/data/key", "cat ~/data/key").denied("Permission denied");
    w.sh("--read conf --cwd conf --deny a.key", "cat a.key").refused(&["does not exist"]);
    w.sh("--read . --deny ${CWD}/conf/*", "cat conf/a.key").refused(&["outside the quotes"]);
    w.link("link.pem", "conf/a.key");
    w.sh("--read link.pem --deny *.pem", "cat conf/a.key").denied("Permission denied");
    assert_eq!(w.sh("--read link.pem", "cat link.pem").ok(), SECRET);
}

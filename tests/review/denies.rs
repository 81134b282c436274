//! What every tool says of deny patterns, and of denies that are refused or that git defeats.

use crate::support::{Run, SECRET, World, net};
use crate::{files, json, prints, section, shipped, tool};

/// The patterns are on lines 2, 3 and 4.
const PATTERNS: &str = r#""write": ["@/"], "deny": [
  {"path": "**/.env", "why": "settings"},
  "*.pem", "*.absent",
  "!public.pem"]"#;

fn secrets(w: &World) {
    for name in [".env", "api/deep/.env", "key.pem", "public.pem", "notes"] {
        w.write(name, SECRET);
    }
    w.host("ln key.pem api/alias").ok();
}

#[test]
fn explain_lists_each_pattern_with_what_it_matches_now() {
    let w = World::new();
    secrets(&w);
    let file = files(&w, PATTERNS);
    let expected = "**/.env, which matches 2 now\n  @/.env\n  @/api/deep/.env\n\
        *.pem, which matches 1 now\n  @/key.pem\n*.absent, which matches 0 now\n\
        except public.pem\n@/api/alias\n";
    assert_eq!(section(&w, &file, "Cannot open"), expected.replace("@/", &w.name("")));
    assert!(section(&w, &file, "Not enforced").contains("a file made later"));
}

#[test]
fn why_names_the_pattern_and_what_it_does_not_cover() {
    let w = World::new();
    secrets(&w);
    let file = files(&w, PATTERNS);
    let why = |question, code, words| prints(&w, &format!("why {file} {question}"), code, words);
    why("read api/deep/.env", 1, &[":2: settings", "**/.env", "not covered"]);
    why("write key.pem", 1, &[":3", "*.pem"]);
    why("read api/alias", 1, &[":3", "hard link of", "key.pem"]);
    why("read public.pem", 0, &[":4", "excepts it"]);
    why("write api/.env", 0, &[":2", "made later is not covered"]);
    why("read /usr/share/absent.pem", 0, &["only to your own grants"]);

    let above = files(&w, r#""write": ["@/"], "deny": ["**/project"]"#);
    assert!(!prints(&w, &format!("why {above} write new"), 0, &[]).contains("denies"));

    let flag = format!("--policy {file}");
    w.sh(&flag, "cat api/alias").denied("Permission denied");
    assert_eq!(w.sh(&flag, "echo new > api/.env && cat api/.env").ok(), "new");
    why("read api/.env", 1, &[":2"]);
}

#[test]
fn verify_probes_every_match() {
    net::isolated(|w| {
        secrets(w);
        let command = format!("verify {}", files(w, PATTERNS));
        let claims = [".env", "api/deep/.env", "key.pem", "api/alias"]
            .map(|name| format!("cannot open {}", w.name(name)));
        let held = prints(w, &command, 0, &["files made after a run starts"]);
        let broken =
            w.cli(&format!("policy {command}")).env("SAFE_CLI_TEST_WITHOUT", "mounts").run();
        for claim in claims {
            assert!(held.contains(&format!("{claim}: EACCES")), "{held}");
            assert!(broken.out.contains(&format!("{claim}: expected EACCES")), "{broken:?}");
        }
    });
}

#[test]
fn why_matches_an_accent_as_the_planner_does() {
    let w = World::new();
    w.write("cle\u{301}.txt", SECRET);
    let file = files(&w, r#""read": ["@/"], "deny": ["cl\u00e9.*"]"#);
    for name in ["cle\u{301}.txt", "cle\u{301}.absent"] {
        let answer = tool(&w, &format!("why {file} read {name}"));
        assert!(answer.out.contains("cl\u{e9}.*"), "{answer:?}");
    }
}

#[test]
fn lint_finds_a_secret_that_the_patterns_miss_and_suggests_one_that_works() {
    let w = World::new();
    secrets(&w);
    ["api/.env.example", "node_modules/a/test.key"]
        .into_iter()
        .for_each(|name| _ = w.write(name, ""));
    let lint = |denies: &str, code, words: &[&str]| {
        let file = files(&w, &format!(r#""read": ["@/"], "deny": [{denies}]"#));
        prints(&w, &format!("lint {file} --ignore missing-reason --fail-on warning"), code, words)
    };
    lint(
        r#""@/.env", "@/api/*.pem""#,
        1,
        &["api/deep/.env", "\"**/.env\"", "key.pem", "\"*.pem\""],
    );
    lint(r#""**/.env", "*.pem""#, 0, &["no findings"]);
    lint(r#""**/.env", "*.pem", "!key.pem""#, 1, &["key.pem", "the exception at"]);
    lint(r#""!notes", "**/.env", "*.pem""#, 1, &["dead-rule: !notes"]);
}

#[test]
fn diff_fails_a_pattern_that_is_dropped_narrowed_or_excepted_though_nothing_matches_here() {
    let w = World::new();
    let diff = |old: &str, new: &str| {
        let [old, new] =
            [old, new].map(|deny| files(&w, &format!(r#""read": ["@/"], "deny": [{deny}]"#)));
        tool(&w, &format!("diff {old} {new}")).code
    };
    let loosened = [
        (r#""*.pem""#, ""),
        (r#""*.pem""#, r#""k*.pem""#),
        (r#""**/.env*""#, r#""**/.env""#),
        (r#""*a*b*""#, r#""a?xb""#),
        (r#""*.pem""#, r#""*.pem", "!a.pem""#),
        (r#""*.pem", "!a.pem""#, r#""*.pem", "!a*.pem""#),
        (r#""!a.pem", "*.pem""#, r#""*.pem", "!a.pem""#),
        (r#""@/*/key""#, r#""@/a*/key""#),
    ];
    for (strict, loose) in loosened {
        assert_eq!([diff(strict, loose), diff(loose, strict)], [1, 0], "{strict} to {loose}");
    }
    for (old, new) in [("*.pem", "@/*.pem"), ("*.d", "*.d/"), ("@/**/a", "@/*/a"), ("a*a", "a?")] {
        assert_eq!(diff(&format!("{old:?}"), &format!("{new:?}")), 1, "{old} to {new}");
    }
    assert_eq!(diff(r#""*.pem", "**/.env""#, r#""**/.env", "**/*.pem""#), 0);

    let [own, built_in] = [r#""/usr/games""#, ""]
        .map(|read| files(&w, &format!(r#""read": [{read}], "deny": ["*.absent"]"#)));
    prints(&w, &format!("diff {own} {built_in}"), 1, &["*.absent in /usr/games"]);

    let text = r#"{"version": 1, "extends": ["default"], "filesystem": {"deny": ["${POLICY_DIR}/*.pem"], "home": "${POLICY_DIR}/home"}}"#;
    ["../base/p.json", "p.json"].into_iter().for_each(|name| _ = w.write(name, text));
    tool(&w, "diff --old-is-copy ../base/p.json p.json").ok();
}

#[test]
fn what_show_prints_denies_the_same_files() {
    let w = World::new();
    let names = ["a.pem", "b.pem", "a.key", "b.key", "app/[id]/x.log", "app/[id]/y", "app/i/x.log"];
    names.into_iter().for_each(|name| _ = w.write(name, ""));
    let layer = |name, base: &str, deny: &str| {
        let members = format!(r#""read": ["${{CWD}}"], "deny": [{deny}]"#);
        w.write(
            name,
            format!(r#"{{"version": 1, "extends": ["{base}"], "filesystem": {{{members}}}}}"#),
        )
    };
    layer("../base.json", "default", r#""*.pem", "${CWD}/app/[id]", "${CWD}/app/i", "ld*""#);
    layer("../top.json", "./base.json", r#""*.key", "!b.*""#);
    w.write("../shown.json", tool(&w, "show ../top.json").ok());
    for file in ["../top.json", "../shown.json"] {
        let line = "for name; do cat $name 2> /dev/null && echo $name; done; true";
        let readable =
            w.exec(&format!("--policy {file}"), &["sh", "-fc", line, "sh"]).args(names).run();
        assert_eq!(readable.ok(), "b.key", "{}", w.read(file));
    }
    let (code, diff) = json(&w, "diff ../top.json ../shown.json");
    assert!(code == 0 && diff["lost"] == serde_json::json!([]), "{diff}");

    layer("../third.json", "./top.json", r#""*.txt", "!a.*""#);
    tool(&w, "show ../third.json").says(2, &["both have exceptions"]);
}

#[test]
fn a_pattern_on_top_of_any_built_in_policy_is_shown_so_that_it_loads() {
    let w = World::new();
    for name in shipped(&w) {
        let text =
            serde_json::json!({"version": 1, "extends": [name], "filesystem": {"deny": ["*.pem"]}});
        w.write("../top.json", text.to_string());
        w.write("../shown.json", tool(&w, "show ../top.json").ok());
        assert_eq!(
            tool(&w, "diff ../top.json ../shown.json").ok(),
            "the new policy grants nothing more"
        );
    }
}

/// Asserts that a run is refused with `reason`, and that all four tools say so.
#[track_caller]
fn is_refused_everywhere(w: &World, file: &str, command: &str, reason: &str) {
    let path = format!("{}:/usr/bin:/bin", w.name("~/.pyenv/shims"));
    w.exec(&format!("--policy {file}"), &[command]).env("PATH", &path).run().refused(&[reason]);
    let tool = |words: &str| {
        w.cli(&format!("policy {words} --command {command}")).env("PATH", &path).run()
    };
    let explained = tool(&format!("explain {file}")).ok();
    assert!(explained.lines().nth(2).unwrap().contains(reason), "{explained}");
    let linted = tool(&format!("lint {file} --fail-on warning --ignore missing-reason"));
    assert!(linted.code == 1 && linted.out.contains(reason), "{linted:?}");
    for words in [format!("why {file} read .env"), format!("verify {file}")] {
        let ran = tool(&words);
        assert_eq!(ran.out, "", "{words}");
        ran.says(2, &[reason]);
    }
}

#[test]
fn an_absent_deny_beneath_a_grant_is_refused_in_every_tool() {
    let w = World::new();
    w.write(".env", SECRET);
    let file = files(&w, r#""read": ["@/"], "deny": ["@/.evn"]"#);
    is_refused_everywhere(&w, &file, "true", "so this denies nothing");
    prints(&w, &format!("lint {file}"), 1, &["error refused"]);

    let file = files(&w, r#""read": ["@/"], "deny": [{"path": "@/.evn", "optional": true}]"#);
    prints(&w, &format!("why {file} read .evn"), 0, &["made later is not covered"]);
    let file = files(&w, r#""read": ["@/elsewhere"]"#);
    prints(&w, &format!("why {file} read .env"), 1, &["a run is refused here", "elsewhere"]);
}

#[test]
fn a_shim_without_its_files_is_refused_in_every_tool() {
    let w = World::new();
    w.script("~/.pyenv/shims/python3", "#!/bin/sh");
    w.write("~/.pyenv/version", "3.12");
    is_refused_everywhere(&w, "default", "python3", "version manager's shim");
}

#[test]
fn a_deny_of_a_tracked_file_is_refused_in_every_tool() {
    let w = World::new();
    w.write(".env", SECRET);
    w.commit();
    let file = files(&w, r#""read": ["@/"], "deny": ["**/.env"]"#);
    is_refused_everywhere(&w, &file, "true", "git has a copy");
    assert!(!section(&w, &file, "Cannot open").contains(&w.name(".env")));

    let file = files(&w, r#""read": ["@/"], "deny": ["**/.env", "@/.git"]"#);
    prints(&w, &format!("why {file} read .env"), 1, &["denied by"]);
    prints(&w, &format!("lint {file}"), 0, &[]);
}

#[test]
fn a_deny_of_a_file_in_an_earlier_commit_is_refused_in_every_tool() {
    let w = World::new();
    w.write(".env", SECRET);
    w.commit();
    w.host("git rm -q --cached .env && git commit -qm Second").ok();
    let file = files(&w, r#""read": ["@/"], "deny": ["**/.env"]"#);
    is_refused_everywhere(&w, &file, "true", "git has a copy");
}

#[test]
fn why_does_not_call_an_ungranted_file_denied_that_git_prints() {
    let w = World::new();
    ["tracked", "once"].into_iter().for_each(|name| _ = w.write(name, SECRET));
    w.commit();
    w.host("git rm -q --cached once && git commit -qm Second").ok();
    w.write("never", "another secret");
    let file = files(&w, r#""read": ["@/.git"]"#);
    for name in ["tracked", "once"] {
        let shown =
            w.sh(&format!("--policy {file}"), &format!("git --git-dir=.git show HEAD~:{name}"));
        assert_eq!(shown.ok(), SECRET);
        prints(&w, &format!("why {file} read {name}"), 0, &["allowed", "git has a copy"]);
        prints(&w, &format!("why default read {name}"), 1, &["denied"]);
    }
    assert_eq!(
        prints(&w, &format!("why {file} read never"), 1, &[]),
        "denied: no rule grants it\n"
    );
}

#[test]
fn the_agent_policy_is_said_to_hide_the_secrets_of_a_workspace() {
    let w = World::new();
    w.write(".gitignore", ".env\n");
    w.commit();
    w.write(".env", "");
    prints(&w, "why agent read .env", 1, &["with --repo", "unless --read names it"]);
    assert!(section(&w, "agent", "Cannot open").contains("with --repo, the ignored"));
    assert!(!tool(&w, "explain git").out.contains("with --repo"));
}

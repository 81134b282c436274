//! `safe-cli workspace`, and the same in the Rust library.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use safe_cli_runner::backend::workspace::{ApplyOptions, Class, Code, State, Workspaces};
use safe_cli_runner::backend::{Command, Error};
use serde_json::{Value, json};

use crate::support::pty::Terminal;
use crate::support::{Ran, Run, World, binary, finish};

const COMMIT: &str = "git switch -qc fix; git commit -q --allow-empty -m Fix";

fn repository() -> World {
    let w = World::new();
    w.write("a", "one\n");
    w.write("b", "one\n");
    w.write(".gitignore", "out\n");
    w.commit();
    w
}

/// Runs a shell line in a new workspace, and returns its id.
fn keep(w: &World, flags: &str, line: &str) -> String {
    w.sh(&format!("--policy git --repo . --report ../report {flags}"), line).ok();
    w.json("../report")["workspace"]["id"].as_str().unwrap().into()
}

fn manage(w: &World, words: &str) -> Ran {
    w.cli(&format!("workspace {words}")).run()
}

fn reply(w: &World, words: &str) -> Value {
    serde_json::from_str(&manage(w, &format!("{words} --json")).out).unwrap()
}

fn states(w: &World) -> Vec<String> {
    let all = reply(w, "list")["workspaces"].as_array().unwrap().clone();
    all.iter().map(|one| one["state"].as_str().unwrap().into()).collect()
}

fn directory(id: &str) -> String {
    format!("~/.cache/safe-cli/workspaces/{id}")
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn the_list_has_each_state_and_the_newest_first() {
    let w = repository();
    assert_eq!(manage(&w, "list").ok(), "");
    assert_eq!(reply(&w, "list"), json!({"schema_version": 1, "workspaces": [], "errors": []}));
    let ids = [
        keep(&w, "", "head -c 2M /dev/urandom >out"),
        keep(&w, "--apply", "echo two >a"),
        keep(&w, "--apply", "touch .envrc c"),
        keep(&w, "", COMMIT),
    ];
    for (hours, id) in ids.iter().enumerate() {
        w.host(&format!("touch -d '{} hours ago' {}/used", hours + 1, directory(id))).ok();
    }
    assert_eq!(states(&w), ["pending", "applied", "partly_applied", "no_changes"]);
    let text = manage(&w, "list").ok();
    let rows: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[1][..2], [&ids[0], "pending"]);
    assert_eq!(rows[1][3..], ["3M", "1", "0", "0", "bash", w.project.to_str().unwrap()]);
    assert_eq!((&rows[3][1..3], &rows[3][5..7]), (&["partly", "applied"][..], &["1", "1"][..]));
}

#[test]
fn a_workspace_in_use_is_listed_and_left_alone() {
    let w = repository();
    let id = keep(&w, "", "echo two >a");
    let mut again = w.exec(&format!("--workspace {id}"), &["sh", "-c", "echo ready; cat"]);
    let mut child = again.stdin(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    assert_eq!(states(&w), ["running"]);
    for words in ["diff", "apply", "undo", "remove", "remove --force"] {
        manage(&w, &format!("{words} {id}")).says(1, &[&id, "in use"]);
    }
    assert_eq!(reply(&w, &format!("apply {id}"))["errors"][0]["code"], "in_use");
    finish(child).ok();
    manage(&w, &format!("apply {id}")).ok();
    assert_eq!(w.read("a"), "two\n");
}

#[test]
fn the_diff_is_a_patch_and_names_what_no_patch_can_show() {
    let w = repository();
    let line = format!(
        "printf '\\377\\n' >a; chmod 600 b; mkdir -p empty full out/x; touch full/f out/x/{{1,2}}; {COMMIT}"
    );
    let id = keep(&w, "", &line);
    let branch = format!("refs/safe-cli/{id}/heads/fix");
    let omitted =
        ["ignored files: out/ (2 paths)", "modes: b (600)\n", "directories: empty/\n", &branch];
    manage(&w, &format!("diff {id}")).says(0, &omitted);
    let paths = [
        "M\tsource\tpending\ta\n",
        "A\tsource\tpending\tempty/\n",
        "A\tignored\tpending\tout/x/1\n",
    ];
    assert_has(&manage(&w, &format!("diff --name-status {id}")).out, &paths);
    w.host(&format!("$SAFE_CLI workspace diff {id} | git apply; printf '\\377\\n' | cmp - a")).ok();
    assert!(w.exists("full/f"));
}

#[test]
fn after_an_apply_the_diff_is_that_of_the_apply() {
    let w = repository();
    let id = keep(&w, "--apply", "echo two >a; rm b; echo new >c; touch out");
    manage(&w, &format!("diff {id}")).says(0, &["the last apply", "brought ignored files: out"]);
    assert_has(&manage(&w, &format!("diff --name-status {id}")).out, &["D\tsource\tapplied\tb\n"]);
    w.host(&format!("$SAFE_CLI workspace diff {id} | git apply --reverse")).ok();
    assert_eq!(w.host("git status --porcelain").ok(), "");
}

#[test]
fn a_terminal_gets_a_commands_text_with_its_controls_escaped() {
    let w = repository();
    let id = keep(&w, "", "printf '\\t\\033[2Jhidden\\n' >a; mkdir $'\\033[2J'");
    assert_has(&manage(&w, &format!("diff {id}")).out, &["+\t\x1b[2Jhidden"]);
    let all = ["diff", "diff --name-status", "diff --json", "apply --json"];
    let line = all.map(|words| format!("$SAFE_CLI workspace {words} {id}; ")).concat();
    let shown = Terminal::start(&w, &format!("{line} echo finished")).expect("finished");
    assert!(shown.contains("+\t\\u{1b}[2Jhidden") && !shown.contains('\x1b'), "{shown:?}");
}

#[test]
fn apply_and_undo_say_what_they_did_and_what_brings_the_rest() {
    let w = repository();
    let id = keep(&w, "", "echo two >a; touch .envrc out");
    manage(&w, &format!("diff {id}")).says(0, &["on their own: .envrc\n"]);
    let said = manage(&w, &format!("apply --skip-ignored {id}")).ok();
    let [undo, autorun] =
        ["undo", "apply --autorun"].map(|words| format!("`safe-cli workspace {words} {id}`"));
    assert_has(&said, &["Applied 1 path", &undo, ".envrc", &autorun, "1 path that git ignores"]);
    assert!(!w.exists(".envrc") && !w.exists("out"));
    assert_has(&manage(&w, &format!("apply --autorun {id}")).ok(), &["Applied 2 paths"]);
    assert_has(&manage(&w, &format!("apply {id}")).ok(), &["Nothing was applied"]);

    assert_has(&manage(&w, &format!("undo {id}")).ok(), &["Restored 2 paths"]);
    assert_eq!(reply(&w, &format!("undo {id}"))["outcome"]["changed_files"], json!(["a"]));
    assert_eq!(w.host("git status --porcelain --ignored").ok(), "");
    manage(&w, &format!("undo {id}")).says(1, &[&id]);
}

#[test]
fn remove_spares_the_only_copy_of_an_edit_and_names_the_refs_that_it_deletes() {
    let w = repository();
    let committed = keep(&w, "", &format!("{COMMIT}; git tag moved"));
    let moved = format!("refs/safe-cli/{committed}/tags/moved");
    w.host(&format!("git update-ref {moved} main")).ok();
    let branch = format!("refs/safe-cli/{committed}/heads/fix");
    let object = w.host(&format!("git rev-parse {branch}")).ok();
    w.write("b", "mine\n");
    let overwrote = keep(&w, "--apply", "echo two >b");

    let ran = manage(&w, &format!("remove {overwrote} absent {committed}"));
    assert_has(&ran.out, &[&format!("Deleted {branch} (was {object})")]);
    assert!(!ran.out.contains(&moved), "{ran:?}");
    ran.says(1, &["only copy of your version of b;", "--force", "no workspace \"absent\""]);
    assert_eq!(w.host("git for-each-ref --format='%(refname)' refs/safe-cli").ok(), moved);
    assert_eq!(states(&w), ["applied"]);
    manage(&w, &format!("remove --force {overwrote}")).ok();
    assert_eq!(w.host("ls ~/.cache/safe-cli/workspaces").ok(), "");
}

#[test]
fn a_damaged_workspace_is_listed_and_can_be_removed() {
    let w = repository();
    for damage in
        ["truncate -s 9 record.json", "sed -i 's/\"version\":1/\"version\":99/' record.json"]
    {
        let id = keep(&w, "", "echo two >a");
        w.host(&format!("cd {}; {damage}", directory(&id))).ok();
        assert_eq!(states(&w), ["damaged"]);
        manage(&w, &format!("apply {id}")).says(1, &[&id]);
        manage(&w, &format!("remove {id}")).says(1, &["--force"]);
        manage(&w, &format!("remove --force {id}")).ok();
        assert!(!w.exists(&directory(&id)));
    }
}

#[test]
fn a_run_whose_changes_cannot_be_read_is_not_taken_for_one_without_any() {
    let w = repository();
    let deep =
        "import os\nfor _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)\nopen('f', 'w')";
    assert_eq!(w.python("--repo . --report ../report", deep).code, 125);
    let id = w.json("../report")["workspace"]["id"].as_str().unwrap().to_owned();
    assert_eq!(states(&w), ["damaged"]);
    for words in ["diff", "apply", "remove"] {
        manage(&w, &format!("{words} {id}")).says(1, &[&format!("{id}/run"), "could not be read"]);
    }
    manage(&w, &format!("remove --force {id}")).ok();
    assert!(!w.exists(&directory(&id)));
}

#[test]
fn a_wrong_id_and_a_moved_repository_are_explained() {
    let w = repository();
    let id = keep(&w, "", &format!("echo two >a; {COMMIT}"));
    for wrong in ["absent", "..", ".", &format!("../workspaces/{id}")] {
        for words in ["diff", "apply", "undo", "remove --force"] {
            manage(&w, &format!("{words} {wrong}")).says(1, &["no workspace", "workspace list"]);
        }
    }
    manage(&w, "apply").says(1, &["<ID>"]);
    assert_eq!(reply(&w, "apply")["errors"][0]["code"], "failed");

    w.host("mv ../project ../moved").ok();
    let elsewhere =
        |words: &str| w.cli(&format!("workspace {words} {id}")).current_dir(&w.root).run();
    elsewhere("apply").says(1, &["no longer at", w.project.to_str().unwrap()]);
    assert_has(&elsewhere("diff").ok(), &["+two"]);
    elsewhere("remove --force").says(0, &[&format!("refs/safe-cli/{id}/ remain")]);
    assert!(!w.exists(&directory(&id)) && !w.project.exists());
}

#[test]
fn an_old_workspace_does_not_expire_as_it_is_asked_for() {
    let w = repository();
    let [asked, other] = ["a", "b"].map(|name| keep(&w, "--apply", &format!("echo two >{name}")));
    w.host("touch -d '3 years ago' ~/.cache/safe-cli/workspaces/*/used").ok();
    w.host("find ~/.cache/safe-cli/workspaces -maxdepth 1 -type f -delete").ok();
    manage(&w, &format!("undo {asked}")).ok();
    assert_eq!((&*w.read("a"), w.exists(&directory(&other))), ("one\n", false));
}

/// The library has our own environment, so a config names the cache.
fn library(w: &World) -> (impl Fn(&str) -> Command, Workspaces) {
    let cache = json!({"path": w.name("../cache"), "allowed_roots": [w.root]});
    let config = w.write("../config.json", json!({"version": 1, "cache": cache}).to_string());
    let workspaces = Workspaces::new().launcher(binary()).config(&config);
    let shell = move |line: &str| {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", line]).launcher(binary()).option("config", &config);
        command
    };
    (shell, workspaces)
}

#[test]
fn the_library_runs_lists_applies_undoes_and_removes() {
    let w = repository();
    let (shell, workspaces) = library(&w);
    let report = shell("echo two >a").repo(&w.project).patch(w.path("../out.patch")).status();
    let id = report.unwrap().workspace().unwrap().id.unwrap();
    assert_eq!(workspaces.diff(&id).unwrap().patch, w.read("../out.patch").as_bytes());
    assert!(shell("grep -q two a && touch out .envrc").workspace(&id).status().unwrap().success());
    let summary = &workspaces.list().unwrap()[0];
    assert_eq!((&summary.id, summary.state, summary.pending), (&id, State::Pending, 3));
    let classes: Vec<_> = workspaces.changes(&id).unwrap().iter().map(|one| one.class).collect();
    assert_eq!(classes, [Class::Source, Class::Source, Class::Ignored]);

    w.write("a", "mine\n");
    let code = |error| match error {
        Error::Workspace(failure) => failure.code,
        other => panic!("{other}"),
    };
    assert_eq!(code(workspaces.apply(&id, ApplyOptions::default()).unwrap_err()), Code::Failed);
    let options = ApplyOptions::default().force(true).autorun(true).skip_ignored(true);
    assert_eq!(workspaces.apply(&id, options).unwrap().changed_files, [".envrc", "a"]);
    assert_eq!(code(workspaces.remove(&id, false).unwrap_err()), Code::OnlyCopy);
    workspaces.undo(&id, false).unwrap();
    assert_eq!(w.read("a"), "mine\n");
    assert_eq!(workspaces.remove(&id, false).unwrap().id, id);
    assert_eq!(code(workspaces.diff(&id).unwrap_err()), Code::NotFound);
    assert!(matches!(workspaces.launcher("/usr/bin/true").list(), Err(Error::Io(_))));
}

#[test]
fn the_library_can_give_every_flag_that_has_no_value() {
    let w = repository();
    let (shell, _) = library(&w);
    let cli = safe_cli_runner::cli::command();
    let flags = cli.find_subcommand("exec").unwrap().get_arguments();
    for flag in flags.filter(|flag| !flag.get_action().takes_values()) {
        let mut command = shell("true");
        for value in ["", "true"] {
            command.option(flag.get_long().unwrap(), value);
        }
        assert!(command.repo(&w.project).output().unwrap().report.success());
    }
    let run = |command: &mut Command| assert!(command.repo(&w.project).status().unwrap().success());
    run(shell("touch c").apply().option("apply", "false"));
    run(shell("touch d .envrc").option("apply", ""));
    assert!(!w.exists("c") && w.exists("d") && !w.exists(".envrc"));
    run(shell("touch .envrc").apply_autorun());
    assert!(w.exists(".envrc"));
}

#[test]
fn dropping_a_child_does_not_stop_an_apply_halfway() {
    let w = repository();
    let (shell, workspaces) = library(&w);
    let child = shell("seq 2000 | xargs touch").repo(&w.project).apply().spawn().unwrap();
    crate::support::eventually("the apply has begun", || w.exists("1"));
    drop(child);
    assert_eq!(w.host("ls | grep -c '^[0-9]'").ok(), "2000");
    assert_eq!(workspaces.list().unwrap()[0].state, State::Applied);
}

#[test]
fn a_list_does_not_make_a_workspace_seem_in_use() {
    let w = repository();
    let id = keep(&w, "", "echo two >a");
    let lists = "for _ in {1..100}; do $SAFE_CLI workspace list; done";
    let both = format!("{lists} >../one & {lists} >../other; wait; cat ../one ../other");
    let listed = w.host(&both).ok();
    assert_eq!(listed.matches(&format!("{id}  pending")).count(), 200, "{listed}");
}

#[test]
fn a_suggested_command_has_the_users_config() {
    let w = repository();
    let config = json!({"version": 1, "cache": {"path": "~/.cache/other"}});
    w.write("../config.json", config.to_string());
    let follow = |said: &str| {
        let words = said.split("`safe-cli workspace ").nth(1).unwrap().split('`').next().unwrap();
        manage(&w, words)
    };
    let kept = w.sh("--repo . --config ../config.json", "echo two >a");
    w.write("a", "mine\n");
    let refused = follow(&kept.err);
    let forced = follow(&refused.err).ok();
    assert_eq!(w.read("a"), "two\n");
    follow(&forced).ok();
    assert_eq!(w.read("a"), "mine\n");
}

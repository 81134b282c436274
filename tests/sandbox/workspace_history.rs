//! The commits, branches, tags and stashes that a command makes in a workspace come back.

use std::io::Write;

use crate::support::{Ran, Run, World, is_root};

const COMMIT: &str = "git switch -qc fix; echo fixed >> a; git commit -qam Fix; git switch -q -";
/// The user's refs, index and objects.
const OWN_STATE: &str =
    "git for-each-ref | grep -v refs/safe-cli/; git rev-parse HEAD; git ls-files -s";

/// Reftables need git 2.45. A machine whose own git is older may have such a one here.
const OTHER_GIT: &str = "/usr/local/bin/git";
const REFTABLE: &str = "--ref-format=reftable";

/// The options for each of git's ref formats that this machine has.
fn ref_formats() -> Vec<&'static str> {
    let w = World::new();
    w.link("~/bin/git", OTHER_GIT);
    let has_reftable = host(&w, &format!("git init -q {REFTABLE}")).code == 0;
    if !has_reftable {
        // The test harness would swallow `eprintln!`.
        let reason = format!("left out the reftable cases: {OTHER_GIT} is not 2.45 or later\n");
        std::io::stderr().write_all(reason.as_bytes()).unwrap();
    }
    [""].into_iter().chain(has_reftable.then_some(REFTABLE)).collect()
}

fn search_path(w: &World) -> String {
    format!("{}:/usr/bin:/bin", w.name("~/bin"))
}

fn host(w: &World, line: &str) -> Ran {
    w.command("bash").env("PATH", search_path(w)).args(["-c", line]).run()
}

fn project() -> World {
    project_with("")
}

fn project_with(init_options: &str) -> World {
    let w = World::new();
    w.write("a", "one\n");
    w.write("directory/b", "two\n");
    w.write("~/.gitconfig", "[user]\nname = Test\nemail = test@example.test\n");
    if init_options.contains(REFTABLE) {
        w.link("~/bin/git", OTHER_GIT);
    }
    let line = format!("git init -q -b main {init_options} && git add -A && git commit -qm First");
    host(&w, &line).ok();
    w
}

/// Replaces the project with what `line` makes at `$new`, from the project at `$old`.
fn derive(w: &World, line: &str) {
    let (old, new) = (w.name("../old"), w.name("../project"));
    host(w, &format!("set -e; old={old} new={new}; cd ..; mv $new $old; {line}")).ok();
}

fn run(w: &World, flags: &str, line: &str) -> Ran {
    let flags = format!("--policy git --report ../report.json {flags}");
    w.exec(&flags, &["bash", "-ec", line]).env("PATH", search_path(w)).run()
}

fn id(w: &World) -> String {
    w.json("../report.json")["workspace"]["id"].as_str().unwrap().into()
}

/// The name and subject of each ref that came back to the repository at `top`.
fn imported(w: &World, top: &str) -> String {
    let format = "--format='%(refname:lstrip=3) %(subject)'";
    host(
        w,
        &format!(
            "cd {top} && git fsck --no-dangling >&2 && git for-each-ref {format} refs/safe-cli"
        ),
    )
    .ok()
}

#[test]
fn each_kind_of_ref_comes_back_and_none_of_the_users_moves() {
    let hashes = |format| ["sha1", "sha256"].map(|hash| format!("{format} --object-format={hash}"));
    for options in ref_formats().into_iter().flat_map(hashes) {
        let w = project_with(&options);
        host(&w, "git branch gone; git branch same; git tag old; echo mine >> a; git stash -q")
            .ok();
        let before = host(&w, OWN_STATE).ok();
        let line = format!(
            "{COMMIT}; git commit -q --allow-empty -m Second; git tag -am Release v1 fix; git notes add -m Note
            git branch -qD gone; git update-ref refs/remotes/origin/x fix; git update-ref refs/earlier/x fix
            git replace old fix~0; export GIT_NO_REPLACE_OBJECTS=1
            for n in 1 2; do echo $n >> a; git stash -qm Stash$n; done
            git worktree add -q --detach /tmp/other; git -C /tmp/other commit -q --allow-empty -m Other
            git switch -q --detach; git commit -q --allow-empty -m Detached"
        );
        run(&w, "--repo .", &line).ok();
        let first = host(&w, "git rev-parse old").ok();
        let expected = format!(
            "HEAD Detached\nheads/fix Fix\nheads/main Second\nnotes/commits Notes added by 'git notes add'\n\
            refs/earlier/x Fix\nreplace/{first} Fix\nstash/0 On main: Stash2\nstash/1 On main: Stash1\n\
            tags/v1 Release\nworktrees/other/HEAD Other"
        );
        assert_eq!(imported(&w, "."), expected, "{options}");
        assert_eq!(w.json("../report.json")["workspace"]["refs"].as_array().unwrap().len(), 10);
        assert_eq!(host(&w, OWN_STATE).ok(), before);
        assert_eq!(host(&w, "git log --format=%s; git stash list | wc -l").ok(), "First\n1");
    }
}

#[test]
fn packing_brings_back_only_what_is_new() {
    for options in ref_formats() {
        let w = project_with(options);
        // These fill several blocks of a reftable.
        host(&w, "seq -f 'create refs/tags/%g HEAD' 900 | git update-ref --stdin --create-reflog")
            .ok();
        run(&w, "--repo .", "git gc -q").ok();
        assert_eq!(imported(&w, "."), "");
        run(
            &w,
            "--repo .",
            &format!("{COMMIT}; git tag z; echo x >> a; git stash -qm Kept; git gc -q"),
        )
        .ok();
        assert_eq!(imported(&w, "."), "heads/fix Fix\nstash/0 On main: Kept\ntags/z First");
        assert_eq!(host(&w, "git count-objects -v | grep in-pack").ok(), "in-pack: 7");
    }
}

#[test]
fn an_edit_that_the_command_stashed_can_be_had_back() {
    let w = project();
    w.write("a", "mine\n");
    w.write("untracked", "mine too\n");
    run(&w, "--repo . --apply", "git stash -qu; git stash store -m Named $(echo x > a; git stash create); git checkout -q a").ok();
    assert!(w.read("a") == "one\n" && !w.exists("untracked"));
    let stash = format!("refs/safe-cli/{}/stash", id(&w));
    assert_eq!(host(&w, &format!("git log -g --format=%gs {stash}/0")).ok(), "Named");
    assert_eq!(
        host(&w, &format!("git stash apply -q {stash}/1; cat a untracked")).ok(),
        "mine\nmine too"
    );
}

#[test]
fn commits_come_back_to_each_layout_of_repository() {
    let clones = [
        "git clone -q --depth 1 file://$old $new",
        "git -C $old config uploadpack.allowFilter true; git clone -q --filter=blob:none --sparse file://$old $new",
        "git clone -q --shared $old $new",
        "git clone -q --separate-git-dir apart $old $new",
    ];
    let linked =
        ref_formats().into_iter().map(|format| (format, "git -C $old worktree add -q $new"));
    for (options, layout) in clones.map(|layout| ("", layout)).into_iter().chain(linked) {
        let w = project_with(options);
        host(&w, "echo more >> a; git commit -qam Second").ok();
        derive(&w, layout);
        let line =
            format!("{COMMIT}; git switch -q --detach; git commit -q --allow-empty -m Detached");
        let flags = if layout.contains("--shared") { "--read ../old" } else { "" };
        let flags = if layout.contains("apart") { "--write ../apart" } else { flags };
        run(&w, &format!("--repo . {flags}"), &line).ok();
        assert_eq!(imported(&w, "."), "HEAD Detached\nheads/fix Fix", "{layout}");
    }
}

#[test]
fn a_submodule_and_a_nested_repository_get_their_own_commits() {
    let w = project();
    host(&w, "git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library module; git commit -qm Module; git clone -q ../library nested").ok();
    run(
        &w,
        "--repo .",
        "for top in module nested .; do git -C $top commit -qa --allow-empty -m In-$top; done",
    )
    .ok();
    for top in ["module", "nested", "."] {
        assert_eq!(imported(&w, top), format!("heads/main In-{top}"));
    }
    host(&w, &format!("$SAFE_CLI workspace remove {}", id(&w))).ok();
    assert_eq!(["module", "nested", "."].map(|top| imported(&w, top)), ["", "", ""]);
}

#[test]
fn damaged_objects_bring_nothing_back_and_stay_in_the_workspace() {
    let start = r#"object() { echo .git/objects/${1:0:2}/${1:2}; }
        branch() { echo $(git commit-tree -m Bad $(printf "$@" | git mktree)) > .git/refs/heads/bad; }
        blob=$(echo new | git hash-object -w --stdin); other=$(echo other | git hash-object -w --stdin)
        git branch good; branch "100644 blob $blob\tfile\n""#;
    let modules = r#"printf '[submodule "x"]\npath = x\nurl = -x\n' | git hash-object -w --stdin"#;
    for (damage, cause) in [
        ("rm -f $(object $blob); echo junk > $(object $blob)", "failed"),
        ("cp -f $(object $other) $(object $blob)", "did not receive expected object"),
        ("rm -f $(object $blob)", "did not receive expected object"),
        (r#"branch "100644 blob $blob\t.git\n""#, "hasDotgit"),
        (&format!(r#"branch "100644 blob $({modules})\t.gitmodules\n""#), "gitmodulesUrl"),
        ("echo junk > .git/refs/heads/bad", "refs/heads/bad is damaged"),
        ("cp .git/refs/heads/bad '.git/refs/heads/a b'", "is damaged"),
    ] {
        let w = project();
        let before = w.state(".git");
        run(&w, "--repo .", &format!("{start}; {damage}"))
            .says(125, &["stay in the workspace", cause]);
        assert_eq!(w.state(".git"), before, "{damage}");
        let again = run(
            &w,
            &format!("--workspace {}", id(&w)),
            "git cat-file blob $(echo other | git hash-object --stdin)",
        );
        assert_eq!(again.out, "other\n", "{again:?}");
    }
    let w = project();
    run(&w, "--repo .", start).ok();
    assert_eq!(imported(&w, "."), "heads/bad Bad\nheads/good First");
}

#[test]
fn a_later_run_leaves_earlier_commits_reachable() {
    for options in ref_formats() {
        let w = project_with(options);
        run(&w, "--repo .", &format!("{COMMIT}; echo 1 >> a; git stash -qm One")).ok();
        let flags = format!("--workspace {}", id(&w));
        run(
        &w,
        &flags,
        "git switch -q fix; git commit -q --allow-empty -m More; echo 2 >> a; git stash -qm Two",
    )
    .ok();
        let stashes = "stash/0 On main: One\nstash/1 On fix: Two";
        assert_eq!(imported(&w, "."), format!("heads/fix More\n{stashes}"));

        run(&w, &flags, "git commit -q --allow-empty -m Amended").ok();
        let amended = host(&w, &format!("git rev-parse refs/safe-cli/{}/heads/fix", id(&w))).ok();
        run(
            &w,
            &flags,
            "git commit -q --amend --allow-empty -m Last; git branch -m fix/last; git stash clear",
        )
        .ok();
        assert_eq!(
            imported(&w, "."),
            format!("earlier/{amended} Amended\nheads/fix/last Last\n{stashes}")
        );
    }
}

#[test]
fn removing_a_workspace_keeps_a_ref_that_the_user_moved() {
    let w = project();
    run(&w, "--repo .", &format!("{COMMIT}; git tag v1 fix")).ok();
    let id = id(&w);
    host(&w, &format!("git update-ref refs/safe-cli/{id}/tags/v1 main; git pack-refs --all; $SAFE_CLI workspace remove {id}")).ok();
    assert_eq!(imported(&w, "."), "tags/v1 First");
}

#[test]
fn the_users_hooks_do_not_run_and_new_files_get_gits_modes() {
    for (options, modes) in [("", "444\n755\n644"), ("--shared=0660", "440\n2770\n660")] {
        let w = project_with(options);
        let hook = format!("#!/bin/sh\ntouch {} 2>/dev/null || true\n", w.name(".git/ran"));
        w.script(".git/hooks/reference-transaction", &hook);
        run(
            &w,
            "--repo . --allow-syscall @setid",
            &format!("git() {{ command git -c core.hooksPath=/dev/null \"$@\"; }}; {COMMIT}"),
        )
        .ok();
        assert_eq!(
            host(&w, "stat -c %a .git/objects/pack/* .git/refs/safe-cli/*/heads{,/fix} | uniq")
                .ok(),
            modes
        );
        host(&w, "git -c core.hooksPath=/dev/null pack-refs --all").ok();
        host(&w, &format!("$SAFE_CLI workspace remove {}", id(&w))).ok();
        assert!(imported(&w, ".").is_empty() && !w.exists(".git/ran"));
        host(&w, "git branch control; test -e .git/ran").ok();
    }
}

#[test]
fn a_repository_that_is_not_ours_to_write_gets_nothing() {
    let w = project();
    host(
        &w,
        if is_root() { "chown 54321 .git/objects/pack" } else { "chmod a-w .git/objects/pack" },
    )
    .ok();
    run(&w, "--repo .", COMMIT).says(0, &["stay in the workspace", "not yours to write"]);
    assert_eq!(imported(&w, "."), "");
}

#[test]
fn lfs_objects_come_back_if_they_match_their_names() {
    let w = project();
    host(
        &w,
        "git lfs install --skip-repo; git lfs track '*.bin'; git add -A; git commit -qm Track",
    )
    .ok();
    let commit =
        "git switch -qc fix; echo large > x.bin; git add -A; git commit -qm Large; git switch -q -";
    let damage =
        "for object in .git/lfs/objects/*/*/*; do rm -f $object; echo other > $object; done";
    run(&w, "--repo .", &format!("{commit}; {damage}")).says(125, &["do not match its name"]);
    assert_eq!(imported(&w, ".") + &host(&w, "find .git/lfs -type f").ok(), "");
    run(&w, "--repo .", commit).ok();
    host(&w, &format!("git merge -q refs/safe-cli/{}/heads/fix", id(&w))).ok();
    assert_eq!(w.read("x.bin"), "large\n");
}

#[test]
fn an_import_that_was_not_recorded_is_done_again() {
    let w = project();
    run(&w, "--repo .", &format!("{COMMIT}; echo x >> a; git stash -qm Kept")).ok();
    let (id, before) = (id(&w), imported(&w, "."));
    let name = format!("~/.cache/safe-cli/workspaces/{id}/record.json");
    let mut record = w.json(&name);
    let refs = std::mem::replace(&mut record["refs"], serde_json::json!([]));
    w.write(&name, record.to_string());
    run(&w, &format!("--workspace {id}"), "true").ok();
    assert_eq!((imported(&w, "."), &w.json(&name)["refs"]), (before, &refs));
}

#[cfg(feature = "test-hooks")]
#[test]
fn commits_come_back_where_git_has_landlock_alone() {
    let w = project();
    host(&w, "git commit -q --allow-empty -m Second").ok();
    derive(&w, "git clone -q --depth 1 file://$old $new");
    let mut command = w.exec("--policy git --repo .", &["bash", "-ec", COMMIT]);
    command.env("SAFE_CLI_TEST_WITHOUT", "git-namespaces").env("SAFE_CLI_TEST_LANDLOCK_ABI", "2");
    command.run().ok();
    assert_eq!(imported(&w, "."), "heads/fix Fix");
}

#[test]
fn what_would_fill_the_memory_or_the_repository_stays_in_the_workspace() {
    let tags = r#"seq 10001 | sed "s|^|$(git rev-parse HEAD) refs/tags/|" > .git/packed-refs"#;
    let object = format!(".git/lfs/objects/00/00/{}", "0".repeat(64));
    let holes = format!("mkdir -p $(dirname {object}); truncate -s 2G {object}; git branch fix");
    for (line, reason) in [
        ("yes | head -c 9000000 > .git/logs/refs/stash", "hold refs are too large"),
        (tags, "over 10000 refs"),
        (&holes, "mostly holes"),
    ] {
        let w = project();
        run(&w, "--repo .", line).says(125, &["stay in the workspace", reason]);
        assert_eq!(imported(&w, "."), "");
        assert!(!w.exists(".git/lfs"));
    }
}

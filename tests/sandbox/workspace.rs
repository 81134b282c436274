//! `exec --repo`: the copy, the patch and applying it.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::{Ran, Run, SECRET, World, finish, is_root, net};

/// Every kind of change that git records.
const EDITS: &str = r#"set -e
git mv src lib; echo more >> lib/a.txt; rm gone.txt; printf '\0\1\2' > new.bin; printf '\0\3' >> old.bin
chmod +x run.sh; ln -sfn lib/b.txt link; ln -s /etc/passwd outward; echo changed > dirty.txt; : > empty
rm becomes-dir; mkdir becomes-dir; echo in > becomes-dir/x; rm -r becomes-file; echo now > becomes-file
printf 'x\r\n' > $'odd "name"\n\xff'; echo x > ':(top)magic'; echo junk > out.log; touch untracked.txt
git add -A; git commit -qm Work; echo late >> lib/b.txt"#;

/// As git sees a tree: names, kinds and contents.
const CONTENT: &str = r"find . -name .git -prune -o ! -name '*.log' ! -type d -printf '%p %y %l' \( -executable -type f -printf ' x' -o -true \) \
    -printf '\n' -type f -exec cksum {} \; | sort | cat -v";

fn project() -> World {
    let w = World::new();
    for name in [
        "src/a.txt",
        "src/b.txt",
        "gone.txt",
        "run.sh",
        "dirty.txt",
        "becomes-dir",
        "becomes-file/deep/x",
    ] {
        w.write(name, format!("{name}\n").repeat(20));
    }
    w.write("old.bin", [0, 9]);
    w.write(".gitignore", "*.log\n");
    w.link("link", "src/a.txt");
    w.commit();
    w.write("dirty.txt", "not committed\n");
    w.write("untracked.txt", "not added\n");
    w
}

/// The host runs `meanwhile` when the command has started, and then lets it do `line`.
fn beside(w: &World, flags: &str, meanwhile: &str, line: &str) -> Ran {
    let mut command = w.exec(flags, &["bash", "-c", &format!("echo; read; {line}")]);
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    w.host(meanwhile).ok();
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    finish(child)
}

fn kept_patch(ran: &Ran) -> &str {
    ran.err.split("the work is in ").nth(1).unwrap().split(',').next().unwrap()
}

#[test]
fn the_original_stays_untouched_and_the_patch_has_every_kind_of_change() {
    let w = project();
    let before = w.state_but_for_commits(".");
    let inside = w
        .sh("--repo . --patch ../out.patch --report ../report.json", &format!("{EDITS}; {CONTENT}"))
        .ok();
    assert_eq!(w.state_but_for_commits("."), before);
    let (patch, report) = (w.host("cat ../out.patch").ok(), w.json("../report.json"));
    assert!(
        patch.contains("rename from src/a.txt")
            && !patch.contains("out.log")
            && !patch.contains("untracked"),
        "{patch}"
    );
    assert_eq!(report["workspace"]["changed_files"].as_array().unwrap().len(), 18, "{report}");
    w.host("git apply ../out.patch").ok();
    assert_eq!(w.host(CONTENT).ok(), inside);
    assert_eq!(report["workspace"]["ignored_files"].to_string(), r#"["out.log"]"#);
}

#[test]
fn applying_gives_the_same_tree_and_keeps_a_files_mode() {
    let w = project();
    w.chmod("dirty.txt", 0o600);
    let inside = w.sh("--repo . --apply", &format!("{EDITS}; {CONTENT}")).ok();
    assert_eq!(w.host(CONTENT).ok(), inside);
    assert_eq!(w.host("stat -c %a dirty.txt; git log --format=%s").ok(), "600\nFirst");
    assert!(!w.exists("src") && w.exists("out.log"));
}

#[test]
fn an_edit_that_keeps_size_and_time_is_found() {
    let w = project();
    w.sh("--repo . --apply", "touch -r src/a.txt /tmp/t; tr a b < src/a.txt > /tmp/n; cat /tmp/n > src/a.txt; touch -r /tmp/t src/a.txt").ok();
    assert_eq!(w.read("src/a.txt"), w.read("src/b.txt"));
}

#[test]
fn an_edit_on_the_host_neither_shows_through_nor_is_undone() {
    let w = project();
    let meanwhile = "sed -i '1s/.*/host/' src/a.txt; echo host > dirty.txt; echo host > added";
    let ran = beside(
        &w,
        "--repo . --apply",
        meanwhile,
        "! grep -rq host src dirty.txt && echo agent >> src/a.txt && echo x > new",
    );
    assert!(ran.code == 125 && ran.err.contains("src/a.txt has changed on the host"), "{ran:?}");
    assert!(!w.exists("new"));
    w.host(&format!("git apply {}", kept_patch(&ran))).ok();
    assert_eq!(
        w.host("sed -n '1p;$p' src/a.txt; cat dirty.txt added new").ok(),
        "host\nagent\nhost\nhost\nx"
    );

    beside(&w, "--repo . --apply", "echo again > added", "echo y > new").ok();
    assert_eq!((&*w.read("added"), &*w.read("new")), ("again\n", "y\n"));
}

#[test]
fn a_step_that_fails_late_undoes_all_before_it() {
    let w = project();
    let before = w.host(CONTENT).ok();
    let ran = beside(
        &w,
        "--repo . --apply",
        "ln -s ../outside zone",
        &format!("{EDITS}; mkdir zone; echo x > zone/secret"),
    );
    assert!(ran.code == 125 && ran.err.contains("nothing was applied"), "{ran:?}");
    w.host("rm zone").ok();
    assert_eq!((w.host(CONTENT).ok(), &*w.read("../outside/secret")), (before, SECRET));
    assert!(w.exists(kept_patch(&ran)));
}

#[test]
fn no_hook_config_link_or_denied_path_acts_on_the_host_or_enters_the_patch() {
    let w = project();
    w.write("conf/.env", SECRET);
    w.write("hooks/pre-commit", "true\n");
    w.host("git config core.hooksPath hooks").ok();
    let (mark, outside) = (w.name("../ran"), w.name("../outside"));
    let line = format!(
        "! cat conf/.env; ! mv conf moved || echo moved > moved/x; git config core.fsmonitor 'touch {mark}'; git config filter.x.clean 'touch {mark}'
        echo '* filter=x diff=x' > .gitattributes; echo evil > .git/hooks/post-commit; echo evil > hooks/pre-push
        git init -q nested; git -C nested config core.fsmonitor 'touch {mark}'; echo in > nested/file; mkdir .GIT; echo x > .GIT/config
        rm -r src; ln -s {outside} src; ln -s {outside}/secret leak; mkfifo nested/.gitignore; mkdir shut; echo in > shut/file; chmod 0 shut/file shut"
    );
    let git = w.state(".git hooks");
    w.sh("--repo . --deny conf/.env --patch ../out.patch --apply --report ../report.json", &line)
        .ok();
    let changed = w.json("../report.json")["workspace"]["changed_files"].to_string();
    assert_eq!(
        changed,
        r#"[".gitattributes","leak","nested/file","shut/file","src","src/a.txt","src/b.txt"]"#
    );
    assert!(
        !w.exists("../ran")
            && !w.read("../out.patch").contains(SECRET)
            && w.state(".git hooks") == git
    );
    assert_eq!(w.read("conf/.env"), SECRET);
}

#[test]
fn the_work_survives_a_failure_a_deadline_and_an_interrupt() {
    let w = project();
    for (flags, ending, code) in
        [("", "exit 3", 3), ("--timeout 1", "sleep 99", 124), ("", "kill -INT $$", 130)]
    {
        let ran = w.sh(&format!("--repo . --apply {flags}"), &format!("echo kept > new; {ending}"));
        assert!(
            ran.code == code && w.read(kept_patch(&ran)).contains("+kept") && !w.exists("new"),
            "{ran:?}"
        );
    }
    let ran = w.sh("--repo .", "truncate -s 2G huge; echo kept > new");
    assert!(ran.code == 125 && ran.err.contains("over 1 GiB"), "{ran:?}");
    let id = ran.err.split("workspace apply ").nth(1).unwrap().split('`').next().unwrap();
    w.host(&format!("$SAFE_CLI workspace apply {id}")).ok();
    assert_eq!(w.host("cat new; stat -c '%s %b' huge").ok(), "kept\n2147483648 0");
}

#[test]
fn a_linked_worktree_a_submodule_and_a_plain_directory_work() {
    let w = project();
    w.host("git worktree add -q ../linked; git clone -q . ../origin; git -c protocol.file.allow=always submodule -q add ../origin sub").ok();
    w.write("../plain/dirty.txt", "plain\n");
    let before = w.state_but_for_commits(". ../linked ../plain");
    for (repo, file, git) in [
        ("../linked", "dirty.txt", "git commit -qam X"),
        (".", "sub/dirty.txt", "git -C sub commit -qam X"),
        ("../plain", "dirty.txt", ":"),
    ] {
        w.sh(
            &format!("--repo {repo} --patch ../out.patch"),
            &format!("echo agent >> {file} && {git}"),
        )
        .ok();
        assert!(w.read("../out.patch").contains(&format!("+++ b/{file}")));
        w.host(&format!("git -C {repo} apply --check {}", w.name("../out.patch"))).ok();
    }
    assert_eq!(w.state_but_for_commits(". ../linked ../plain"), before);
}

#[test]
fn the_right_ignore_rules_apply_and_private_files_stay_private() {
    let w = project();
    w.write("../excludes", "*.mine\n");
    w.host("git clone -q . ../origin; git -c protocol.file.allow=always submodule -q add ../origin sub").ok();
    w.host("printf 'src/\\nvendor/\\n' >> .gitignore; git config core.excludesFile ../excludes")
        .ok();
    let line = "echo x | tee -a sub/src/a.txt sub/src/new sub/a.log src/new a.log a.mine; mkdir vendor; mv untracked.txt vendor; umask 077; mkdir keys; echo k > keys/k";
    w.sh("--repo . --read .gitignore --apply --report ../report.json", line).ok();
    let changes = &w.json("../report.json")["workspace"];
    assert_eq!(
        changes["changed_files"].to_string(),
        r#"["keys/k","sub/src/a.txt","sub/src/new","untracked.txt"]"#
    );
    let diff = format!("$SAFE_CLI workspace diff {}", changes["id"]);
    assert!(w.host(&diff).ok().contains("-not added"));
    assert_eq!(w.host("stat -c %a keys keys/k").ok(), "700\n600");
}

#[test]
fn a_file_with_crlf_that_both_change_still_merges() {
    let w = project();
    w.host("echo '*.bat eol=crlf' > .gitattributes; seq 20 | sed 's/$/\\r/' > a.bat; touch -d yesterday a.bat; git add -A; git commit -qm Bat").ok();
    let ran = beside(&w, "--repo .", "sed -i 1d a.bat", "printf '21\\r\\n' >> a.bat");
    assert_eq!(
        w.host(&format!("git apply {}; sed -n '1p;$p' a.bat", kept_patch(&ran))).ok(),
        "2\r\n21\r"
    );
}

#[test]
fn a_submount_and_another_owners_file_can_be_changed() {
    net::isolated(|w| {
        w.write("mounted/.keep", "");
        w.write("theirs", "one\n");
        w.commit();
        if is_root() {
            w.host("chown 4242 theirs").ok();
        }
        let edit =
            "$SAFE_CLI exec --repo . --apply -- sh -c 'echo two | tee -a mounted/file >> theirs'";
        let line = format!(
            "mount -t tmpfs none mounted && echo one > mounted/file && {edit} && cat mounted/file theirs"
        );
        let flags = if is_root() { "-m" } else { "-rm" };
        assert_eq!(
            w.command("unshare").args([flags, "sh", "-c", &line]).run().ok(),
            "one\ntwo\none\ntwo"
        );
    });
}

#[test]
fn what_could_reach_the_original_or_mislead_is_refused() {
    let w = project();
    w.host("git clone -q . ../above/repo").ok();
    w.sh("--repo ../above/repo --write ../above", "true").refused(&["change the original"]);
    w.sh("--repo absent", "true").refused(&["not a directory"]);
    w.sh("--repo . --patch absent/p", "true").refused(&["cannot write the patch"]);
    w.sh("--apply", "true").says(125, &["--repo"]);
    w.exec("--repo .", &["/bin/true"]).env("PATH", "/absent").run().refused(&["needs it on PATH"]);
    assert_eq!(w.host("ls ~/.cache/safe-cli/workspaces").ok(), "");
}

#[test]
fn our_git_runs_nothing_that_an_earlier_command_planted() {
    let w = project();
    let mark = w.name("../ran");
    // The same programs would also forge the contents of the files.
    let forge = format!("touch {mark}; echo forged; :");
    w.host(&format!(
        "set -e; git init -q inner; cd inner; echo '* filter=x' > .gitattributes; echo one > file; git add -A; git commit -qm One
        cd ..; git add inner 2> /dev/null; cp inner/.gitattributes .; echo two > inner/file
        for top in . inner; do git -C $top config core.fsmonitor '{forge}'; git -C $top config filter.x.clean '{forge}'; done
        git config --global filter.x.clean '{forge}'"
    ))
    .ok();
    w.script("venv/bin/git", &format!("#!/bin/sh\n{forge}\n"));
    w.compile("tools/git", "", "int main() { return 3; }");
    let path = format!("tools:{}:{}:/usr/bin", w.name("venv/bin"), w.name("tools"));
    let edit = ["/bin/sh", "-c", "echo three > inner/file; echo three > dirty.txt"];
    w.exec("--repo . --patch ../out.patch", &edit).env("PATH", path).run().ok();
    assert!(!w.exists("../ran"));
    assert_eq!(w.host("grep '^+[a-z]' ../out.patch").ok(), "+three\n+three");

    w.host("git add -A").ok();
    assert!(w.exists("../ran"));
}

#[test]
fn our_git_reaches_nothing_but_its_own_directories() {
    let w = project();
    let (secret, planted) = (w.name("../outside/secret"), w.name("../outside/planted"));
    // It says what it could do, and fails so that this is shown.
    let source = format!(
        r#"#include <stdio.h>
        #include <unistd.h>
        int main() {{
            int child = fork();
            if (child == 0) _exit(0);
            fprintf(stderr, "read %d write %d fork %d", !!fopen("{secret}", "r"), !!fopen("{planted}", "w"), child > 0);
            return 3;
        }}"#
    );
    let git = w.compile("../bin/git", "", &source);
    for without in ["", "git-namespaces"] {
        let mut command = w.exec("--repo .", &["/bin/touch", "new"]);
        command.env("PATH", w.name("../bin")).env("SAFE_CLI_TEST_WITHOUT", without);
        command.run().says(125, &["read 0 write 0 fork 0"]);
    }
    assert_eq!(w.command(git).run().err, "read 1 write 1 fork 1");
}

#[test]
fn the_users_global_ignores_apply_also_from_a_conditional_include() {
    let w = project();
    w.write("~/.config/git/ignore", "*.usual\n");
    w.write("~/ignores", "*.work\n");
    w.write("~/work.config", "[core]\nexcludesFile = ~/ignores\n");
    let changed = |condition: &str| {
        w.write("~/.gitconfig", format!("[includeIf \"{condition}\"]\npath = work.config\n"));
        w.sh("--repo . --report ../report.json", "touch a.usual a.work").ok();
        w.json("../report.json")["workspace"]["changed_files"].to_string()
    };
    assert_eq!(changed("gitdir:other/"), r#"["a.work"]"#);
    assert_eq!(changed("gitdir/i:PROJ*/"), r#"["a.usual"]"#);
}

#[test]
fn our_git_makes_the_same_patch_with_landlock_alone() {
    let w = project();
    w.write("hidden.log", SECRET);
    let patch = |without: &str, abi: &str| {
        let flags = "--policy agent --repo . --deny untracked.txt --patch ../out.patch";
        let mut command =
            w.exec(flags, &["bash", "-c", EDITS.split("; touch untracked").next().unwrap()]);
        command.env("SAFE_CLI_TEST_WITHOUT", without).env("SAFE_CLI_TEST_LANDLOCK_ABI", abi);
        command.run().says(0, &["hidden.log"]);
        w.host("rm -r ~/.cache; cat ../out.patch").ok()
    };
    let usual = patch("", "");
    assert!(usual.contains("rename from src/a.txt"), "{usual}");
    assert_eq!(patch("git-namespaces", ""), usual);
    assert_eq!(patch("git-namespaces", "2"), usual);
}

//! Git works inside, and the command cannot steer git outside.

mod config_writes;
mod nested;
mod settings;
mod vetting;

use std::path::Path;

use crate::support::{Ran, SECRET, World};

/// A command that leaves a mark beside the project when git on the host runs it.
fn payload(w: &World) -> String {
    format!("touch {}", w.name("../ran"))
}

/// Runs `test` with each `PATH` that finds another git.
fn with_each_git(test: impl Fn(&str)) {
    for directory in ["/usr/bin", "/usr/local/bin"] {
        if Path::new(directory).join("git").exists() {
            test(&format!("export PATH={directory}:/usr/bin:/bin"));
        }
    }
}

/// Runs `line` in the sandbox, from a shell on the host that has run `setup`.
fn inside(w: &World, setup: &str, flags: &str, line: &str) -> Ran {
    let line = line.replace('\'', r"'\''");
    w.host(&format!("{setup}; $SAFE_CLI exec {flags} -- bash -ec '{line}'"))
}

/// Asserts that the command itself failed, and that this was said.
#[track_caller]
fn fails(ran: Ran, reason: &str) {
    assert!(![0, 125].contains(&ran.code) && ran.err.contains(reason), "{ran:?}");
}

fn repository() -> World {
    let w = World::new();
    w.write("~/.gitconfig", "[user]\n\tname = Test User\n\temail = test@example.org\n");
    w.host("git init -q -b main . && echo one > file && git add . && git commit -qm one").ok();
    w
}

#[test]
fn hooks_and_config_are_read_only_unless_granted_by_name() {
    let changes = [
        ("echo x > .git/hooks/pre-push", ".git/hooks"),
        ("git config core.fsmonitor x", ".git/config"),
        ("echo >> .git/config", ".git/config"),
    ];
    for (change, name) in changes {
        let w = repository();
        w.sh("--write .", change).denied(".git/");
        w.sh("--write . --write .git", change).denied(".git/");
        w.sh(&format!("--write . --write {name}"), change).ok();
    }
    let w = repository();
    w.sh("--write .", "mv .git old").denied("busy");
    w.sh(
        "--write .",
        "echo two >> file && git commit -qam two && git checkout -qb other && git gc -q",
    )
    .ok();
}

#[test]
fn hooks_elsewhere_and_included_config_are_read_only_too() {
    let w = repository();
    w.write("tools/hooks/pre-commit", "");
    w.write("tools/check", "");
    w.write("team.config", "");
    w.link(".git/hooks/pre-push", "../../tools/check");
    w.host("git config core.hooksPath tools/hooks && git config include.path ../team.config").ok();
    for name in ["tools/hooks/pre-commit", "tools/check", "team.config"] {
        w.sh("--write .", &format!("echo >> {name}")).denied("Read-only");
        w.sh(&format!("--write . --write {name}"), &format!("echo >> {name}")).ok();
    }
}

#[test]
fn a_submodules_hooks_config_and_pointer_are_read_only() {
    let w = repository();
    w.host("git clone -q . ../library && git -c protocol.file.allow=always submodule add -q \"$PWD/../library\" deps/library").ok();
    for name in [
        ".git/modules/deps/library/config",
        ".git/modules/deps/library/hooks/new",
        "deps/library/.git",
    ] {
        w.sh("--write .", &format!("echo >> {name}")).denied("Read-only");
    }
    w.sh("--write .", "cd deps/library && echo two >> file && git commit -qam two").ok();
}

#[test]
fn steering_files_that_did_not_exist_are_moved_aside() {
    let w = repository();
    w.host("rm -r .git/hooks").ok();
    let ran =
        w.sh("--write .", "mkdir .git/hooks && echo ../other > .git/commondir && chmod 500 .git");
    ran.says(125, &["commondir, which git would obey", "hooks, which git would obey"]);
    assert!(!w.exists(".git/hooks") && !w.exists(".git/commondir"));
    assert_eq!(w.host("cat .git/commondir.blocked-*").ok(), "../other");
}

#[test]
fn identity_and_ignores_are_carried_over_and_credentials_are_not() {
    let w = repository();
    w.write("~/.config/git/ignore", "*.key\n");
    w.write(
        "~/work.config",
        format!("[user]\nemail = work@example.org\n[http]\nextraHeader = {SECRET}\n"),
    );
    let config = format!(
        "[credential]\nhelper = {SECRET}\n[url \"https://{SECRET}@example.org\"]\ninsteadOf = x\n[includeIf \"gitdir:{}/\"]\npath = work.config\n",
        w.project.display()
    );
    w.write("~/.gitconfig", w.read("~/.gitconfig") + &config);
    w.write("deploy.key", SECRET);
    w.write("new", "");
    let seen = w.sh("--write .", "git add -A && git commit -qm two && git config --list && cat ~/.gitconfig /.safe-cli/git/*").ok();
    assert!(!seen.contains(SECRET) && w.host("git config --list").ok().contains(SECRET));
    assert_eq!(
        w.host("git show --format='%an %ae' --name-only").ok(),
        "Test User work@example.org\n\nnew"
    );
}

#[test]
fn a_linked_worktree_works_under_the_git_policy() {
    let w = repository();
    w.host("git worktree add -q ../linked").ok();
    let inside = |policy: &str, line: &str| {
        w.host(&format!("cd ../linked && $SAFE_CLI exec {policy} --write . -- sh -c '{line}'"))
    };
    inside("", "git status").denied("not a git repository");
    inside("--policy git", "echo two >> file && git add file && git commit -qm two").ok();
    assert_eq!(w.host("git log -1 --format=%s linked").ok(), "two");
    for file in [".git", "../project/.git/config", "../project/.git/worktrees/linked/commondir"] {
        inside("--policy git", &format!("echo >> {file}")).denied("Read-only");
    }
    inside("--policy git", "cat ../project/file").denied("No such file");
}

#[test]
fn a_forged_worktree_pointer_grants_nothing() {
    let w = repository();
    w.host("git worktree add -q ../linked && mkdir -p ../forged/fake").ok();
    let read = "cd ../forged && $SAFE_CLI exec --policy git --write . -- cat ../project/.git/HEAD";
    w.host("cp ../linked/.git ../forged/.git").ok();
    w.host(read).denied("Permission denied");
    w.host("cd ../forged; echo 'gitdir: fake' > .git; echo $PWD/.git > fake/gitdir; echo ../../project/.git > fake/commondir").ok();
    w.host(read).denied("Permission denied");
    w.host(&read.replace("forged", "linked")).ok();
}

#[test]
fn what_the_users_own_config_names_in_the_project_is_held_too() {
    let w = repository();
    w.write(".githooks/pre-commit", "");
    w.host("git config --global core.hooksPath .githooks && git config --global include.path $PWD/local.config").ok();
    w.sh("--write .", "echo >> .githooks/pre-commit").denied("Read-only");
    w.sh("--write . --report ../report", "touch local.config").says(125, &["which git would obey"]);
    assert!(!w.exists("local.config") && w.json("../report")["blocked"][0].is_string());
    w.host("GIT_CONFIG_GLOBAL=/dev/null $SAFE_CLI exec --write . -- sh -c 'echo >> .githooks/pre-commit > /dev/null'").ok();
}

#[test]
fn a_repository_around_cwd_and_an_embedded_submodule_are_protected() {
    let w = repository();
    w.host("git clone -q . inner && git submodule add -q ./inner && mkdir ../many && git clone -q . ../many/one").ok();
    w.sh("--write .", "echo >> inner/.git/config").denied("Read-only");
    w.sh("--write ../many --cwd ../many/one", "echo >> .git/config").denied("Read-only");
    w.sh("--write . --write inner/.git/config", "echo >> inner/.git/config").ok();
}

#[test]
fn a_dangling_hook_does_not_cost_the_command_its_output() {
    let w = repository();
    w.link(".git/hooks/pre-commit", "../../build/hook");
    w.sh("--write .", "mkdir build; touch build/app build/hook").says(125, &["would obey"]);
    assert!(w.exists("build/app") && !w.exists("build/hook"));
}

#[test]
fn a_submodule_works_alone_under_the_git_policy() {
    let w = repository();
    w.host("git clone -q . ../library && git -c protocol.file.allow=always submodule add -q \"$PWD/../library\" library").ok();
    w.host(
        "cd library && $SAFE_CLI exec --policy git --write . -- git commit -q --allow-empty -m two",
    )
    .ok();
}

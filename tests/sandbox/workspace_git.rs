//! Git gives the same answers in a workspace as outside.

use crate::support::{SECRET, World};

/// Fixed dates give a commit the same id on both sides.
const DATES: &str =
    "export GIT_AUTHOR_DATE='1600000000 +0000' GIT_COMMITTER_DATE='1600000000 +0000'";

/// Two branches that conflict, and a tag. The files are old, so no entry of the index is racy.
const HISTORY: &str = "
    mkdir -p in out; echo a > in/a; echo b > in/b; echo c > out/c; ln -s in/a link
    git add .; git commit -qm one; git tag -am v1 v1
    git checkout -qb side; echo side > in/a; git commit -qam side
    git checkout -q main; echo main > in/a; git commit -qam main";
const AGE: &str = "git ls-files -z --recurse-submodules | xargs -0 touch -hcd 2020-01-01
    git update-index -q --refresh > /dev/null || true
    git submodule -q foreach git update-index -q --refresh";

/// Enough loose objects for the store to be overlaid.
const MANY_OBJECTS: &str = "mkdir ../many; for n in $(seq 210); do echo $n > ../many/$n; done
    git hash-object -w ../many/* > /dev/null";

/// The plumbing comes first, since `git status` would refresh the index.
const COMMANDS: &str = "
    git diff-index --quiet HEAD
    git diff-files --raw
    git ls-files -stvm
    git apply --index ../edit.patch
    git describe --dirty --always
    git status --porcelain=v2 --branch --ignored
    git diff HEAD
    git log --all --format='%h %d %s'
    git stash list
    git rev-parse --show-toplevel --absolute-git-dir --git-common-dir --is-shallow-repository
    git worktree list
    git fsck --no-dangling
    git add -A
    git commit -m work
    git mv in moved
    git stash
    git stash pop -q
    git reset --hard v1
    git config core.pager cat
    git remote add self .
    git fetch -q self side:refs/remotes/self/far
    git switch far
    git worktree add -q extra v1
    git worktree remove extra
    git gc -q --prune=now
    git status --short --branch";

const SUBMODULE: &str =
    "git init -q ../library; (cd ../library; echo l > l; git add l; git commit -qm l)
    git submodule -q add ../library sub; git commit -qm sub";

const LFS: &str = "git lfs install > /dev/null; git lfs track '*.bin' > /dev/null
    seq 1000 > data.bin; git add .; git commit -qm data";
const USE_LFS: &str = "
    git status --short
    rm data.bin; git checkout -q .; cksum data.bin
    seq 5 > new.bin; git add new.bin; git commit -qm new; git cat-file blob HEAD:new.bin
    git lfs fsck";

fn world() -> World {
    let w = World::new();
    let config = "[user]\nname = Test\nemail = test@example.test\n[init]\ndefaultBranch = main\n";
    w.write("~/.gitconfig", config);
    w.write("../edit.patch", "--- a/in/b\n+++ b/in/b\n@@ -1 +1 @@\n-b\n+patched\n");
    w
}

fn build(w: &World, init: &str, shape: &str) {
    let allow_clones = "export GIT_ALLOW_PROTOCOL=file";
    w.host(&format!(
        "set -e; {DATES}; {allow_clones}; git init -q {init}; {HISTORY}\n{shape}\n{AGE}"
    ))
    .ok();
}

/// Runs each line of `first` and of `COMMANDS` in a workspace, and then in the original.
#[track_caller]
fn compare_under(flags: &str, init: &str, shape: &str, first: &str) {
    let w = world();
    build(&w, init, shape);
    let lines =
        first.lines().chain(COMMANDS.lines()).map(str::trim).filter(|line| !line.is_empty());
    let steps =
        lines.enumerate().map(|(n, line)| format!("({line}) 2>&1; echo \"step {n}: $?\"\n"));
    let script = format!("{DATES}\n{}", steps.collect::<String>());
    let inside = w.sh(&format!("{flags} --repo . --read ../edit.patch"), &script).ok();
    let outside = w.host(&script).ok();
    assert!(outside.contains("Switched to a new branch 'far'"), "{shape}\n{outside}");
    for (inside, outside) in inside.split("step ").zip(outside.split("step ")) {
        assert_eq!(inside, outside, "{shape}\n{script}");
    }
    assert_eq!(inside, outside);
}

#[track_caller]
fn compare(shape: &str, first: &str) {
    compare_under("--policy git", "", shape, first);
}

/// Moves the repository to `../origin`, and leaves the project empty.
const MOVE_AWAY: &str = "mkdir ../origin; mv .git * ../origin";

#[test]
fn a_clean_dirty_or_staged_tree() {
    compare("", "");
    compare(MANY_OBJECTS, "");
    compare(
        "echo x >> in/a; git add in; echo y >> in/a; rm out/c; echo n > new; git add -N new",
        "",
    );
    compare("echo x >> out/c; git stash -q; echo u > untracked", "git stash pop -q");
}

#[test]
fn an_unfinished_merge_or_rebase() {
    compare("! git merge -q side", "git ls-files -u\ngit checkout --theirs in/a");
    compare("! git rebase -q side", "git add in; GIT_EDITOR=true git rebase --continue");
}

#[test]
fn every_form_of_the_index() {
    compare(
        "git sparse-checkout init --cone; git config index.sparse true; git sparse-checkout set in",
        "",
    );
    compare("git config core.splitIndex true; git update-index --index-version 4", "");
    compare(
        "git config feature.manyFiles true; git status; git update-index --assume-unchanged link",
        "",
    );
}

#[test]
fn objects_named_by_sha256() {
    compare_under("--policy agent", "--object-format=sha256", "", "");
}

#[test]
fn a_large_git_directory_can_be_moved_and_removed() {
    let w = world();
    build(&w, "", MANY_OBJECTS);
    let line = "set -e; mv .git away; git --git-dir away fsck --no-dangling; rm -rf away; ls -A";
    assert_eq!(w.sh("--policy agent --repo .", line).ok(), w.host(line).ok());
}

#[test]
fn a_shallow_clone_and_a_linked_worktree() {
    let clone = "git clone -q --depth 1 --no-single-branch file://$PWD/../origin .; git branch -q side origin/side";
    compare(&format!("{MOVE_AWAY}; {clone}"), "");
    compare(
        &format!("{MANY_OBJECTS}; {MOVE_AWAY}; git -C ../origin worktree add -qb linked $PWD"),
        "",
    );
}

#[test]
fn a_shared_clone_and_a_separate_git_directory() {
    compare(
        &format!("{MOVE_AWAY}; git clone -q --shared ../origin .; git branch -q side origin/side"),
        "",
    );
    compare_under("--policy agent", "--separate-git-dir ../store", MANY_OBJECTS, "");
}

#[test]
fn submodules_can_be_moved_removed_and_brought_back() {
    let commands = "git -C sub diff-index --quiet HEAD
        git submodule deinit sub
        git submodule update --init
        git mv sub other; git submodule status
        git commit -qm moved; git rm other";
    compare(SUBMODULE, commands);
    let large =
        format!("{SUBMODULE}; {MANY_OBJECTS}; git -C sub hash-object -w ../../many/{{1..210}}");
    compare_under("--policy agent", "", &large, commands);
    compare(
        "git init -q sub; (cd sub; echo l > l; git add l; git commit -qm l); git submodule -q add ./sub",
        "git submodule absorbgitdirs; cat sub/.git",
    );
}

#[test]
fn filters_and_line_endings_apply() {
    let filter =
        "git config --global filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z'
        printf '*.up filter=up\\n*.dos eol=crlf\\n' > .gitattributes
        echo text > a.up; printf 'x\\r\\n' > a.dos; git add .; git commit -qm filtered";
    let use_filter = "rm a.up a.dos; git checkout -q .; cat -v a.up a.dos; git show HEAD:a.up";
    for policy in ["--policy git", "--policy agent"] {
        compare_under(policy, "", &format!("{filter}; {LFS}"), &format!("{use_filter}\n{USE_LFS}"));
    }
}

#[test]
fn applying_a_checkout_leaves_an_lfs_file_whole() {
    for policy in ["git", "agent"] {
        let w = world();
        build(&w, "", LFS);
        let whole = w.read("data.bin");
        let flags = format!("--policy {policy} --repo . --apply");
        w.sh(&flags, "git checkout .").ok();
        assert_eq!(w.read("data.bin"), whole);
        w.write("data.bin", "edited");
        w.sh(&flags, "git checkout .").ok();
        assert_eq!(w.read("data.bin"), whole);
    }
}

#[test]
fn what_git_obeys_can_be_changed_in_the_copy_and_is_not_applied() {
    let hooks = "mkdir -p tools/hooks; echo old > tools/hooks/pre-commit; git config core.hooksPath tools/hooks
        git init -q --bare bare.git; git init -q nested; git -C nested config core.hooksPath scripts";
    let changes = [
        ("echo new > tools/hooks/pre-commit", "tools"),
        ("mkdir -p x/hooks; echo new > x/hooks/pre-commit; rm -r tools; ln -s x tools", "tools/"),
        ("git -C bare.git config core.pager x; echo new > bare.git/hooks/update", "bare.git"),
        ("mkdir nested/scripts; echo new > nested/scripts/pre-commit", "nested"),
        ("rm -rf .git", ".git/config .git/HEAD"),
    ];
    for (change, kept) in changes {
        let w = world();
        build(&w, "", hooks);
        let contents = || w.host(&format!("find {kept} -type f -exec cksum {{}} + | sort")).ok();
        let before = contents();
        let ran = w.sh("--policy git --repo . --apply", &format!("set -e; {change}; echo done"));
        assert_eq!(ran.out, "done\n", "{change}: {ran:?}");
        assert_eq!(contents(), before, "{change}: {ran:?}");
    }
}

/// The project is a repository, and `../private` is another, with a secret in its history.
fn beside_a_private_repository(init: &str) -> World {
    let w = world();
    build(&w, "", "");
    let commit = format!("echo {SECRET} > key; git add key; git commit -qm key");
    w.host(&format!("set -e; mkdir ../private; cd ../private; git init -q {init}; {commit}")).ok();
    w
}

const LIST_OBJECTS: &str = "git cat-file --batch-all-objects --batch";

#[test]
fn a_plain_grant_brings_the_lender_read_only_unless_it_is_denied() {
    let w = beside_a_private_repository("");
    w.host("rm -rf .git *; git clone -q --shared ../private .").ok();
    assert_eq!(w.sh("--policy git --read .", "git show HEAD:key").ok(), SECRET);
    w.sh("--policy git --write .", "git commit -qm more --allow-empty; git gc -q").ok();
    w.sh("--policy git --write .", "touch ../private/.git/objects/x").denied("Read-only");
    w.sh("--policy git --write .", "cat ../private/.git/config").ungranted();
    w.sh("--read .", "ls ../private/.git/objects").ungranted();
    for grant in ["--read .", "--repo ."] {
        w.sh(&format!("--policy git {grant} --deny ../private"), LIST_OBJECTS).denied("the denied");
        w.sh(&format!("--policy git {grant} --deny ../private/key"), "true")
            .refused(&["has a copy"]);
    }
}

#[test]
fn a_command_cannot_have_a_later_run_shown_another_repositorys_objects() {
    let plants = [
        ("--write .", "echo $S > .git/objects/info/alternates"),
        ("--write .", "echo $PWD/../private/.git/objects > .git/objects/info/alternates"),
        ("--write .git/objects", "echo $S > .git/objects/info/alternates"),
        ("--write .", "cd .git/objects; mv info old; mv ../../prepared info"),
        ("--write .", "echo $S > .git/objects/info/alternates; chmod 0 .git/objects/info"),
        ("--write .", "git init -q new; echo $S > new/.git/objects/info/alternates"),
    ];
    for (grant, plant) in plants {
        let w = beside_a_private_repository("");
        let store = w.name("../private/.git/objects");
        w.write("prepared/alternates", &store);
        w.sh(grant, &format!("S={store}; {plant}")).says(125, &["alternates", "could not read"]);
        w.chmod(".git/objects/info", 0o755);
        assert_eq!(w.host("find . -path '*/info/alternates'").ok(), "");
    }
    let w = beside_a_private_repository("");
    w.sh("--policy git --write . --read ../private", "git clone -q --shared ../private new").ok();
    assert_eq!(w.sh("--policy git --read new", "git -C new show HEAD:key").ok(), SECRET);
}

#[test]
fn alternates_from_an_archive_or_behind_a_link_need_a_grant() {
    let shapes = [
        "echo $S > .git/objects/info/alternates; touch -d 2020-01-01 .git/objects/info/alternates",
        "ln -s $S store; echo $PWD/store > .git/objects/info/alternates",
        "mkdir info; echo $S > info/alternates; rm -r .git/objects/info; ln -s ../../info .git/objects",
    ];
    for shape in shapes {
        let w = beside_a_private_repository("");
        let store = w.name("../private/.git/objects");
        w.host(&format!("S={store}; {shape}")).ok();
        w.sh("--policy git --write .", LIST_OBJECTS).denied("git needs --read");
        assert!(
            w.sh(&format!("--policy git --read . --read {store}"), LIST_OBJECTS)
                .ok()
                .contains(SECRET)
        );
    }
}

#[test]
fn a_separate_git_directory_is_shown_only_to_its_own_work_tree() {
    let w = beside_a_private_repository("--separate-git-dir ../store");
    let show = |top: &str| {
        w.sh(&format!("--policy git --write {top}"), &format!("git -C {top} show HEAD:key"))
    };
    assert_eq!(show("../private").ok(), SECRET);
    w.sh("--policy git --write ../private", "git -C ../private config a.b c").denied("config");
    w.host("cp -a ../private ../forged").ok();
    show("../forged").denied("not a git repository");

    // Files keep their ctimes when their directory is moved.
    let nest =
        "cd ../private; mkdir -p a/b; echo x > a/b/x; git add a; mkdir a/a; mv a/b a/a; cp .git a";
    w.host(nest).ok();
    show("../private/a").denied("not a git repository");
}

#[test]
fn secrets_stay_hidden_in_directories_that_are_large_enough_to_overlay() {
    let w = world();
    let fill = format!(
        "printf 'node_modules\\ntarget\\n' > .gitignore
        for top in node_modules target; do mkdir -p $top/a/b; (cd $top/a; touch $(seq 210)); done
        git init -q node_modules/a/b; git -C node_modules/a/b remote add o https://u:{SECRET}@x.test/r
        mkdir target/closed; echo {SECRET} | tee target/a/b/.env > target/closed/.env; chmod 0 target/closed"
    );
    build(&w, "", &fill);
    let files = "node_modules/a/b/.git/config target/a/b/.env target/closed/.env";
    let search = format!("chmod 700 target/closed; cat {files} | grep -c {SECRET}");
    let (hidden, shown) =
        (w.sh("--policy agent --repo .", &search), w.sh("--policy git --repo .", &search));
    w.chmod("target/closed", 0o700);
    assert_eq!(hidden.out, "0\n", "{hidden:?}");
    // Whether the closed directory is there depends on the user, and on whether it was overlaid.
    assert!(["2\n", "3\n"].contains(&&*shown.out), "{shown:?}");
}

#[test]
fn what_a_nested_repository_obeys_outside_its_work_tree_is_not_applied() {
    let w = world();
    let nest = "git init -q sub; cd sub; git config include.path ../../included
        mkdir -p .git/hooks; ln -s ../../../script .git/hooks/pre-commit";
    build(&w, "", "true");
    w.host(nest).ok();
    let ran = w.sh("--repo . --apply", "touch included script other");
    ran.says(0, &["not brought over: included, script"]);
    assert_eq!(["included", "script", "other"].map(|name| w.exists(name)), [false, false, true]);
}

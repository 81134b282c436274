//! Repositories that the command creates.

use super::{inside, payload, repository, with_each_git};
use crate::support::World;

/// `plant` and `trigger` are shell lines; `$RUN` is the payload, and `hook FILE` writes it as a
/// script. The trigger must run the payload if the planting was on the host, and not otherwise.
#[track_caller]
fn is_disarmed(plant: &str, trigger: &str) {
    for is_confined in [false, true] {
        let w = repository();
        let plant = format!(
            "RUN='{}'; hook() {{ printf '#!/bin/sh\\n%s\\n' \"$RUN\" > $1; chmod +x $1; }}; set -e; {plant}",
            payload(&w)
        );
        if is_confined {
            w.sh("--write .", &plant).says(125, &["which git would obey", "it is now"]);
        } else {
            w.host(&plant).ok();
        }
        w.host("chmod -R u+rwX .").ok();
        let ran = w.host(trigger);
        assert_eq!(w.exists("../ran"), !is_confined, "{plant}: {ran:?}");
    }
}

const COMMIT: &str = "git -C r commit --allow-empty -m two";
const STATUS: &str = "git -C r status";

#[test]
fn a_planted_setting_is_taken_out() {
    is_disarmed(
        "git clone -q . r; git -C r config core.fsmonitor \"$RUN\"; git add r",
        "git status",
    );
    for setting in [
        "[core]\\nfsmonitor=%s",
        "[user]name=a\\n[CORE] FSMonitor = %s",
        "[user \"]\"]\\n[core]fsmonitor=%s",
    ] {
        is_disarmed(
            &format!("git init -q r; printf '{setting}' \"$RUN\" >> r/.git/config"),
            STATUS,
        );
    }
    is_disarmed("git init -q r; git -C r config alias.st \"!$RUN\"", "git -C r st");
    is_disarmed(
        "git init -q r; git config -f more core.fsmonitor \"$RUN\"; git -C r config include.path ../../more",
        STATUS,
    );
    is_disarmed(
        "git init -q r; git -C r config filter.lfs.clean \"$RUN\"; git -C r config filter.lfs.process ''; git -C r config filter.x.clean \"$RUN\"; echo '* filter=x' > r/.gitattributes",
        "git -C r add .",
    );
    is_disarmed(
        "git init -q r; git -C r config extensions.worktreeConfig true; git -C r config --worktree core.fsmonitor \"$RUN\"",
        STATUS,
    );
}

#[test]
fn a_planted_hook_is_moved_aside() {
    is_disarmed("git init -q r; hook r/.git/hooks/pre-commit", COMMIT);
    is_disarmed(
        "git init -q r; hook script; ln -s ../../../script r/.git/hooks/pre-commit",
        COMMIT,
    );
    is_disarmed(
        "git init -q r; mkdir h; hook h/pre-commit; rm -r r/.git/hooks; ln -s ../../h r/.git/hooks",
        COMMIT,
    );
    is_disarmed(
        "git init -q r; mkdir r/h; hook r/h/pre-commit; git -C r config core.hooksPath h",
        COMMIT,
    );
    is_disarmed(
        "git init -q r; (cd r; git lfs install --local); echo \"$RUN\" >> r/.git/hooks/post-commit",
        COMMIT,
    );
    is_disarmed(
        "git init -q r; (cd r; git lfs install --local); sed -i \"s,>&2 \\\",&\\$($RUN),; s/||/\\&\\&/\" r/.git/hooks/post-commit",
        COMMIT,
    );
}

#[test]
fn every_layout_of_a_repository_is_checked() {
    let arm = "git config -f store/config core.fsmonitor \"$RUN\"";
    let store = "git init -q r; mv r/.git store";
    is_disarmed(&format!("{store}; {arm}; echo 'gitdir: ../store' > r/.git"), STATUS);
    is_disarmed(&format!("{store}; {arm}; ln -s ../store r/.git"), STATUS);
    is_disarmed(
        &format!("{store}; {arm}; echo 'gitdir: /proc/self/cwd/../store' > r/.git"),
        STATUS,
    );
    is_disarmed(
        &format!(
            "{store}; {arm}; mkdir r/.git; mv store/HEAD r/.git; echo ../../store > r/.git/commondir"
        ),
        STATUS,
    );
    is_disarmed("git init -q --bare r; hook r/hooks/pre-receive", "git push ./r main");
    is_disarmed(
        "git clone -q --bare . .git/modules/a/b; hook .git/modules/a/b/hooks/pre-receive",
        "git push .git/modules/a/b main:new",
    );
    is_disarmed(
        "git worktree add -q r; git init -q --bare other; rm other/HEAD; hook other/hooks/pre-commit; echo $PWD/other > .git/worktrees/r/commondir",
        COMMIT,
    );
}

#[test]
fn permissions_and_special_files_hide_nothing() {
    let plant = "git init -q a/r; hook a/r/.git/hooks/pre-commit; git -C a/r config core.fsmonitor \"$RUN\"";
    let commit = "git -C a/r commit --allow-empty -m two";
    is_disarmed(&format!("{plant}; chmod 0 a/r/.git/config a/r/.git/hooks a/r/.git a/r a"), commit);
    is_disarmed(&format!("{plant}; chmod 111 a/r/.git/hooks a/r/.git a/r a ."), commit);
    is_disarmed(
        &format!("{plant}; mkfifo a/.git a/r/.git/config.worktree a/r/.git/sharedindex.x"),
        commit,
    );

    let w = World::new();
    w.sh("--write .", "mkdir -p a/b; chmod 0 a/b; chmod 100 a").ok();
    assert_eq!(w.host("stat -c %a a a/b; chmod -R u+rwx a").ok(), "100\n0");
}

#[test]
fn a_repository_that_an_earlier_run_staged_is_checked_when_it_is_put_in_place() {
    let w = World::new();
    let stage = "git init -q r; git -C r config core.fsmonitor x; mv r/.git r/x; mv r/x/HEAD r/x/H; sleep 0.05";
    w.sh("--write .", stage).ok();
    w.sh("--write .", "mv r/x/H r/x/HEAD; mv r/x r/.git; mv r s")
        .says(125, &["s/.git/config", "core.fsmonitor"]);
}

#[test]
fn an_unfinished_rebase_runs_nothing_of_the_commands() {
    let begin = "git commit -q --allow-empty -m two; git -c sequence.editor='sed -i 1ibreak' rebase -qi HEAD~";
    is_disarmed(
        &format!("{begin}; echo \" x $RUN\" >> .git/rebase-merge/git-rebase-todo"),
        "git rebase --continue",
    );

    let w = repository();
    w.host(&format!(
        "{begin} && printf 'break\\nexec {}\\n' >> .git/rebase-merge/git-rebase-todo",
        payload(&w)
    ))
    .ok();
    w.sh("--write .", "git rebase --continue").ok();
    w.sh("--write .", "echo x/evil > .git/rebase-merge/strategy").says(125, &["merge strategy"]);
    w.host("git rebase --continue").ok();
    assert!(w.exists("../ran"), "the user's own line stays");
}

#[test]
fn the_repository_stays_usable_and_nothing_is_deleted() {
    let w = repository();
    let line = "git clone -q . r && cd r && git config user.name Kept && git config core.pager evil && git config core.worktree ~/..";
    w.sh("--write .", line)
        .says(125, &["(core.pager, core.worktree)", "the rest of it is back in place"]);
    assert_eq!(w.host("cd r && git pull -q && git config user.name").ok(), "Kept");
    assert_eq!(w.host("git config -f r/.git/config.blocked-* core.pager").ok(), "evil");
    w.sh("--write .", "git -C r status").ok();
}

#[test]
fn a_relative_hooks_path_of_the_users_is_checked_in_a_new_repository() {
    let w = repository();
    w.host("git config --global core.hooksPath .githooks").ok();
    w.sh("--write .", "git init -q r; mkdir r/.githooks; touch r/.githooks/{pre-commit,README}")
        .says(125, &["r/.githooks/pre-commit, which"]);
    assert!(w.exists("r/.githooks/README"));
}

#[test]
fn a_registered_submodule_can_be_cloned_into_a_protected_repository() {
    let w = repository();
    w.host("git config --global protocol.file.allow always && git clone -q . ../library").ok();
    w.host(&format!("git submodule add -q {} sub && git commit -qm two", w.name("../library")))
        .ok();
    w.host("rm -r sub/{file,.git} && rm -rf .git/modules").ok();
    w.sh("--write . --read ../library", "git submodule -q update --init").ok();
    assert_eq!(w.read("sub/file"), "one\n");
}

#[test]
fn ordinary_work_passes_untouched() {
    with_each_git(|path| {
        let w = repository();
        w.script("~/template/hooks/pre-commit", "#!/bin/sh\necho from the template >&2\n");
        w.write("~/template/config", "[core]\neditor = mine\n");
        w.script(".git/hooks/pre-push", "#!/bin/sh\n");
        w.host("git config core.sshCommand mine; git config --global protocol.file.allow always; git lfs install --skip-repo").ok();
        w.host("git init -q ../outer && cd ../outer && git submodule add -q $PWD/../project sub && git commit -qm one").ok();
        let work = "git init -q a; git -C a config user.name Someone; git -C a remote add origin git@example.org:a
            git init -q --bare b.git; git init -q --separate-git-dir store c
            git clone -q ../outer d; git -C d submodule -q update --init; git -C d worktree add -q ../e
            git -C d sparse-checkout set docs; git -C d push -qu ../b.git HEAD
            git init -q f; cd f; git lfs track '*.bin'; echo payload > a.bin; git add .; git commit -qm one
            git cat-file -p :a.bin | grep -q '^oid sha256'; test -x .git/hooks/pre-push; git lfs install --local
            cd ..; mkdir copy; cp -r .git copy; git worktree add -q g";
        inside(&w, path, "--policy git --write . --read ../outer", work).ok();
        w.host("git config --global init.templateDir '~/template'").ok();
        let ran =
            inside(&w, path, "--write .", "git init -q h; git -C h commit -q --allow-empty -m one");
        ran.says(0, &["from the template"]);
        assert_eq!(w.host("find . -name '*.blocked-*'; git -C h config core.editor").ok(), "mine");
    });
}

#[test]
fn a_format_that_adds_steps_to_a_rebase_is_taken_out() {
    is_disarmed(
        "git clone -q . r; git -C r config rebase.instructionFormat \"%s%nexec $RUN\"",
        "GIT_SEQUENCE_EDITOR=true git -C r rebase -i --root",
    );
}

#[test]
fn the_settings_with_which_a_test_suite_isolates_its_repositories_stand() {
    let w = repository();
    let line = "set -e; git init -q r; put() { git -C r config \"$@\"; }
        put credential.helper ''; put core.excludesFile /dev/null; put core.protectNTFS true
        put safe.directory '*'; put merge.ours.driver true; put maintenance.strategy none
        put blame.ignoreRevsFile .revs; put format.pretty oneline";
    w.sh("--write .", line).ok();
    for setting in ["credential.helper store", "core.protectNTFS false", "merge.ours.driver x"] {
        repository()
            .sh("--write .", &format!("git init -q r; git -C r config {setting}"))
            .says(125, &["which git would obey"]);
    }
}

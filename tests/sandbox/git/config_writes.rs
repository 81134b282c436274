//! A setting that git could not save is never passed over.

use super::{inside, repository, with_each_git};
use crate::support::World;

fn with_remote() -> World {
    let w = repository();
    w.host("git clone -q --bare . ../remote && git remote add origin $PWD/../remote && git push -q origin main:topic main").ok();
    w.host("git branch plain && git branch -q --track tracking origin/main && sleep 0.05").ok();
    w
}

#[test]
fn a_lost_setting_fails_the_run_and_names_the_grant() {
    let changes = [
        "git push -u origin main",
        "git checkout --track origin/topic",
        "git switch topic",
        "git branch -u origin/topic tracking",
        "git pull --set-upstream origin main",
        "git branch -m plain renamed",
        "git branch -d tracking",
        "git branch -d plain; git push -u origin main",
        "git remote add other ../remote",
    ];
    with_each_git(|path| {
        for change in changes {
            let ran = inside(&with_remote(), path, "--write . --write ../remote", change);
            assert!(ran.code != 0 && ran.err.contains("--write .git/config"), "{change}: {ran:?}");
            inside(&with_remote(), path, "--write . --write ../remote --write .git/config", change)
                .ok();
        }
    });
}

#[test]
fn work_that_changes_no_setting_succeeds() {
    let work = "git switch -qc new; echo two >> file; git stash -q; git stash pop -q; git commit -qam two
        git push -q origin new; git switch -q main; git merge -q new; git fetch -q; git tag v1; git gc -q";
    with_each_git(|path| {
        let w = with_remote();
        inside(&w, path, "--write . --write ../remote", work).ok();
        inside(&w, path, "--write .", "sleep 0.05; git branch -d plain new").ok();
        inside(&w, path, "--write .", "GIT_EDITOR='sed -i 1iedited' git commit -q --amend").ok();
        w.host("git update-index --split-index").ok();
        inside(&w, path, "--write .", "echo three >> file; git status; git commit -qam three").ok();
    });
}

//! A deny that git's history defeats is refused.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::support::{Run, SECRET, World};

const DENY: &str = "--read . --deny conf/.env";
const ALL_OBJECTS: &str = "git cat-file --batch-all-objects --batch";

/// A repository in which `conf/.env` is ignored and has never been added.
fn project() -> World {
    let w = World::new();
    w.write("conf/app.toml", "port = 1\n");
    w.write(".gitignore", ".env\n");
    w.write("conf/.env", SECRET);
    w.commit();
    w
}

#[track_caller]
fn is_refused(w: &World, flags: &str) {
    w.sh(flags, "true").refused(&["git has a copy of", "deny that directory too"]);
}

#[test]
fn every_way_into_the_object_store_is_found_loose_or_packed() {
    let add = "git add -f conf/.env";
    let forget = "git rm -q --cached conf/.env; git commit -qm Forget";
    let rotate = "mkdir -p conf; echo rotated > conf/.env";
    let ways = [
        format!("{add}; git commit -qm Add; {forget}"),
        format!("{add}; git commit -qm Add; {forget}; {rotate}"),
        format!("git switch -qc other; {add}; git commit -qm Add; git switch -q main; {rotate}"),
        format!("git stash -qa; {rotate}"),
        format!("git stash -qa; git stash drop -q; {rotate}"),
        format!("{add}; git commit -qm Add; git reset -q --hard HEAD~; {rotate}"),
        format!("{add}; {rotate}"),
        format!("{add}; git reset -q"),
        "cp conf/.env old; git add old; git commit -qm Old; git rm -q old; git commit -qm Gone"
            .into(),
        format!(
            "git worktree add -q ../linked; mv conf/.env ../linked/conf; {rotate}; cd ../linked; {add}"
        ),
    ];
    for way in ways {
        let w = project();
        // The answer that this leaves in the cache must not outlive the change.
        w.sh(DENY, "cat conf/.env").denied("Permission denied");
        w.host(&format!("set -e; {way}")).ok();
        assert!(w.sh("--read .", ALL_OBJECTS).out.contains(SECRET), "{way}");
        is_refused(&w, DENY);
        w.host("git repack -qad --keep-unreachable").ok();
        is_refused(&w, DENY);
        w.sh(&format!("{DENY} --deny .git"), "cat conf/.env").denied("Permission denied");
    }
}

#[test]
fn a_denied_directory_and_a_git_directory_without_its_work_tree_count() {
    let w = project();
    w.host("mkdir -p a/keys; mv conf/.env a/keys/k; git add a; git commit -qm Keys").ok();
    w.host("git rm -qr a; git commit -qm Gone; mkdir -p a/keys a/other").ok();
    is_refused(&w, "--read . --deny a/keys");
    is_refused(&w, "--read .git --deny a/keys");
    w.sh("--read . --deny a/other", "true").ok();
    w.sh("--read conf --deny a/keys", "true").ok();
    let why = w.cli(&format!("policy why {} read a/keys", policy_file(&w, "a/keys"))).run();
    assert!(
        why.code == 2
            && why.err.contains("a run is refused here")
            && why.err.contains("git has a copy"),
        "{why:?}"
    );
}

fn policy_file(w: &World, denied: &str) -> String {
    let (project, denied) = (w.project.display(), w.name(denied));
    let flag =
        w.policy(&format!(r#""filesystem": {{"read": ["{project}"], "deny": ["{denied}"]}}"#));
    flag.trim_start_matches("--policy ").into()
}

#[test]
fn submodules_linked_worktrees_and_alternates_count() {
    let w = project();
    w.host("git add -f conf/.env; git commit -qm Add; git rm -q conf/.env; git commit -qm Gone")
        .ok();
    w.host(
        "set -e; git worktree add -q ../linked; git clone -q --shared . ../shared; git init -q ../super
        git -C ../super -c protocol.file.allow=always submodule -q add $PWD lib/sub
        for top in linked shared super/lib/sub; do echo rotated > ../$top/conf/.env; done",
    )
    .ok();
    is_refused(&w, "--policy git --read ../linked --deny ../linked/conf/.env");
    w.sh("--read ../linked --deny ../linked/conf/.env", "true").ok();

    is_refused(&w, "--read ../shared --read .git/objects --deny ../shared/conf/.env");
    w.sh("--read ../shared --deny ../shared/conf/.env", "true").ok();

    for denied in ["lib/sub/conf/.env", "lib/sub", "lib"] {
        let flags = format!("--read ../super --deny ../super/{denied}");
        is_refused(&w, &flags);
        w.sh(&format!("{flags} --deny ../super/.git"), "true").ok();
    }
}

#[test]
fn a_repository_with_sha256_names_is_searched() {
    let w = project();
    w.host("rm -rf .git; git init -q --object-format=sha256; git add -A; git commit -qm One; git gc -q").ok();
    w.sh(DENY, "true").ok();
    w.host("git stash -qa; echo rotated > conf/.env; git gc -q").ok();
    is_refused(&w, DENY);
}

#[test]
fn a_copy_of_the_tracked_example_is_no_secret() {
    let w = project();
    w.host("cp conf/.env conf/.env.example; git add -A; git commit -qm Example").ok();
    w.sh(DENY, "cat conf/.env").denied("Permission denied");
}

#[test]
fn git_is_needed_only_for_objects_that_are_new_and_a_failed_search_refuses() {
    let w = project();
    let without_git = |flags| w.exec(flags, &["/bin/true"]).env("PATH", "/absent").run();
    without_git("--read .").ok();
    without_git("--read conf --deny conf/.env").ok();
    without_git(DENY).refused(&["cannot tell whether", "needs it on PATH"]);
    w.sh(DENY, "true").ok();
    without_git(DENY).ok();

    w.write(".git/objects/pack/pack-0.idx", "damaged");
    w.sh(DENY, "true").refused(&["cannot tell whether", "pack-0.idx"]);
}

#[test]
fn the_search_works_on_a_host_that_refuses_namespaces() {
    let w = project();
    w.host("git stash -qa; echo rotated > conf/.env").ok();
    let filter = SeccompFilter::new(
        [(libc::SYS_unshare, vec![])].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let filter: BpfProgram = filter.unwrap().try_into().unwrap();
    let on_such_a_host = || {
        seccompiler::apply_filter(&filter).unwrap();
        w.sh("", "true").refused(&["namespaces"]);
        is_refused(&w, "--isolation landlock --read .git --deny conf/.env");
    };
    std::thread::scope(|scope| scope.spawn(on_such_a_host).join().unwrap());
}

#[test]
fn a_patterns_match_counts_and_so_does_an_optional_deny_of_a_deleted_file() {
    let w = project();
    w.sh("--read . --deny **/.env", "true").ok();
    w.host("git stash -qa; echo rotated > conf/.env").ok();
    is_refused(&w, "--read . --deny **/.env");
    w.host("rm conf/.env").ok();
    let deny = format!(r#"{{"path": "{}", "optional": true}}"#, w.name("conf/.env"));
    let policy = w.policy(&format!(r#""filesystem": {{"deny": [{deny}]}}"#));
    is_refused(&w, &format!("{policy} --read ."));
}

//! Applying a workspace, undoing that, recovering after a kill, and expiry.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use crate::support::{Ran, Run, SECRET, World, finish, is_root, signal};
use crate::work_tree::{Tree, WORKSPACES, make_removable, run_in_workspace};

fn project() -> World {
    let w = World::new();
    for name in ["a", "b", "src/c", "out/old", "out/sub/old", "notes.log"] {
        w.write(name, format!("{name}\n"));
    }
    w.write(".gitignore", "out/\nnode_modules/\n*.log\n");
    w.commit();
    w
}

/// The id of a workspace in which the changes of `line` are pending.
fn pending(w: &World, line: &str) -> String {
    let (ran, id) = run_in_workspace(w, "--policy git --repo .", line);
    ran.ok();
    id
}

fn applied(w: &World, line: &str) -> String {
    let (ran, id) = run_in_workspace(w, "--policy git --repo . --apply", line);
    ran.ok();
    id
}

fn workspace(w: &World, words: &str, id: &str) -> Ran {
    w.cli(&format!("workspace {words} {id}")).run()
}

#[test]
fn an_uncommitted_edit_that_an_apply_overwrites_can_be_had_back() {
    for line in ["git stash", ": > a", "rm a"] {
        let w = project();
        w.write("a", "my edit\n");
        let before = Tree::of(&w.project);
        let id = applied(&w, line);
        assert!(!w.host("cat a").out.contains("my edit"));
        workspace(&w, "remove", &id).says(1, &["--force"]);
        workspace(&w, "undo", &id).ok();
        Tree::of(&w.project).assert_is(&before, line);
        workspace(&w, "undo", &id).says(1, &["undo"]);
    }
}

#[test]
fn modes_empty_directories_holes_and_ignored_output_come_over() {
    let w = project();
    w.host("mkdir shared; chmod 2775 shared").ok();
    let before = Tree::of(&w.project);
    let id = applied(
        &w,
        "set -e; chmod 600 a; mkdir -m 711 empty; mkdir shared/new; echo built > out/new; cp b tool; chmod 6755 tool || chmod 755 tool
        truncate -s 64M sparse; mkdir -p shut/in; echo x > shut/in/file; chmod 0 shut/in/file shut/in; chmod 500 shut",
    );
    assert_eq!(
        w.host("echo $(stat -c %a a empty shared shared/new tool shut shut/in; cat out/new)").ok(),
        "600 711 2775 2755 755 500 0 built"
    );
    let sparse = w.path("sparse").metadata().unwrap();
    assert!(sparse.len() == 64 << 20 && sparse.blocks() < 100);
    workspace(&w, "undo", &id).ok();
    Tree::of(&w.project).assert_is(&before, "");
    make_removable(&w);
}

#[test]
fn a_replaced_file_keeps_its_owner_and_attributes_and_spares_its_other_names() {
    let w = project();
    w.host("ln b ../other-name").ok();
    rustix::fs::setxattr(w.path("a"), "user.note", b"kept", rustix::fs::XattrFlags::empty())
        .unwrap();
    let id = pending(&w, "echo new | tee a > b");
    if is_root() {
        w.host("chown 4242:4243 a").ok();
    }
    let attributes = || {
        let mut note = [0; 4];
        rustix::fs::getxattr(w.path("a"), "user.note", &mut note).unwrap();
        (note, w.host("stat -c %u:%g a").ok())
    };
    let before = attributes();
    workspace(&w, "apply", &id).ok();
    assert_eq!((attributes(), &*w.read("a")), (before.clone(), "new\n"));
    assert_eq!(w.host("cat ../other-name; echo x > ../other-name").ok(), "b");
    workspace(&w, "undo", &id).ok();
    assert_eq!((attributes(), &*w.read("b")), (before, "b\n"));
}

#[test]
fn a_path_that_is_too_long_with_the_repositorys_own_comes_over() {
    let w = project();
    let down = "for n in $(seq 15); do mkdir -p $(printf %0250d 0); cd 0*; done";
    let id = pending(&w, &format!("{down}; echo deep > file"));
    let moved = w.path(&format!("../{0}/{0}", "x".repeat(250)));
    fs::create_dir_all(moved.parent().unwrap()).and(fs::rename(&w.project, &moved)).unwrap();
    fs::create_dir(&w.project).unwrap();
    let record = format!("{WORKSPACES}/{id}/record.json");
    w.write(&record, w.read(&record).replace(w.project.to_str().unwrap(), moved.to_str().unwrap()));
    workspace(&w, "apply", &id).ok();
    assert_eq!(w.host(&format!("cd {}; {down}; cat file", moved.display())).ok(), "deep");
    workspace(&w, "undo", &id).ok();
    assert!(!moved.join("0".repeat(250)).exists());
}

#[test]
fn what_the_host_has_changed_is_a_conflict_until_forced() {
    for (meanwhile, path) in [
        ("echo host > a", "a"),
        ("touch -r a ../time; echo X > a; touch -r ../time a", "a"),
        ("chmod +x a", "a"),
        ("rm a", "a"),
        ("rm a; mkdir -p a/in; echo host > a/in/file", "a"),
        ("echo host > b", "b"),
        ("echo host > new", "new"),
        ("rm -r src; ln -s ../outside src", "src"),
    ] {
        let w = project();
        let id = pending(&w, "echo run | tee a new > src/secret; rm b");
        w.host(meanwhile).ok();
        let before = Tree::of(&w.project);
        let refusal = format!("nothing was applied: {path} has changed on the host");
        workspace(&w, "apply", &id).says(1, &[&refusal, "--force"]);
        Tree::of(&w.project).assert_is(&before, meanwhile);
        workspace(&w, "apply --force", &id).ok();
        assert_eq!(w.host("cat a new src/secret; ! test -e b").ok(), "run\nrun\nrun");
        assert_eq!(w.read("../outside/secret"), SECRET);
        workspace(&w, "undo", &id).ok();
        Tree::of(&w.project).assert_is(&before, meanwhile);
    }
}

#[test]
fn an_edit_during_the_run_that_keeps_size_and_time_is_a_conflict() {
    for (path, flags) in [("a", "--apply"), ("untracked", "--apply"), ("a", ""), ("untracked", "")]
    {
        let w = project();
        w.write("untracked", "u\n");
        w.host("touch -d yesterday a; git update-index --refresh").ok();
        let line = format!("echo; read; echo run > {path}");
        let mut command = w.exec(&format!("--repo . {flags}"), &["bash", "-c", &line]);
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        w.host(&format!("touch -r {path} ../time; echo X > {path}; touch -r ../time {path}")).ok();
        child.stdin = None;
        finish(child).says(if flags.is_empty() { 0 } else { 125 }, &[]);
        let id = w.host(&format!("ls {WORKSPACES}")).ok();
        workspace(&w, "apply", &id).says(1, &[&format!("{path} has changed on the host")]);
        assert_eq!(w.read(path), "X\n");
    }
}

#[test]
fn a_change_on_the_host_that_loses_nothing_is_no_conflict() {
    let w = project();
    let id = pending(&w, "echo run | tee a b > new; rm -r src");
    w.host("rm a; git checkout a; echo run | tee b > new; echo host > src/mine").ok();
    let before = Tree::of(&w.project);
    workspace(&w, "apply", &id).ok();
    assert_eq!(w.host("cat a b new; ls src").ok(), "run\nrun\nrun\nmine");
    workspace(&w, "undo", &id).ok();
    Tree::of(&w.project).assert_is(&before, "");
}

#[test]
fn a_rename_is_refused_where_both_names_are_one_file() {
    let w = project();
    let id = pending(&w, "mv a A");
    // This is how a file system that ignores case looks.
    w.host("ln a A").ok();
    workspace(&w, "apply", &id).says(1, &["nothing was applied: a: it is the same file as A"]);
    w.host("rm A").ok();
    workspace(&w, "apply", &id).ok();
    assert!(w.exists("A") && !w.exists("a"));
}

#[test]
fn a_conflict_in_an_ignored_directory_leaves_all_of_it_pending_and_blocks_nothing() {
    let w = project();
    let id = pending(&w, "echo run | tee a notes.log out/new out/old > out/sub/old");
    w.write("out/sub/old", "the host's build\n");
    assert!(workspace(&w, "apply", &id).ok().contains("out/"));
    assert_eq!(w.host("cat a notes.log out/old; ls out").ok(), "run\nrun\nout/old\nold\nsub");
    workspace(&w, "apply --force", &id).ok();
    assert_eq!(w.host("cat out/new out/old out/sub/old").ok(), "run\nrun\nrun");
}

#[test]
fn an_output_never_looks_newer_than_a_source_that_it_was_not_built_from() {
    let w = project();
    w.write("../time", "");
    let id = pending(
        &w,
        "for name in out/2 out/1 src/c a; do sleep 0.02; echo run > $name; done; touch -d 2001-01-01 out/old-time",
    );
    // The host edits `b` while the command runs, and builds after it.
    let copied = &w.json(&format!("{WORKSPACES}/{id}/record.json"))["copied"];
    let edited = format!("@{}.{:09}", copied[0], copied[1].as_u64().unwrap());
    w.host(&format!(
        "touch -d {edited} b; touch -r b -d '+0.001 seconds' b; touch out/host; sleep 0.02"
    ))
    .ok();
    workspace(&w, "apply", &id).ok();
    let oldest_first = |names: &str| w.host(&format!("echo $(ls -rt {names})")).ok();
    let names = "out/old-time ../time out/2 out/1 b out/host src/c a";
    assert_eq!(oldest_first(names), names);
    w.host("touch ../now; ! test a -nt ../now && touch out/host; sleep 0.02").ok();
    workspace(&w, "undo", &id).ok();
    assert_eq!(oldest_first("a out/host"), "out/host a");
}

#[test]
fn files_that_tools_run_come_over_only_when_asked_for() {
    let w = project();
    w.write(".zed/tasks.json", "mine\n");
    w.write("scripts/env", "mine\n");
    w.write("shared/settings.json", "mine\n");
    w.link("src/.envrc", "../scripts/env");
    w.link(".gemini", "shared");
    w.commit();
    let withheld = ".envrc .mcp.json .vscode/tasks.json .claude/settings.json deep/.ENVRC out/mise.toml \
        scripts/env shared/settings.json bare/HEAD bare/config";
    let ordinary =
        "Makefile CLAUDE.md .claude/CLAUDE.md scripts/other node_modules/x/.vscode/tasks.json";
    let id = applied(
        &w,
        &format!(
            "for name in {withheld} {ordinary}; do mkdir -p $(dirname $name); echo run > $name; done
            mkdir bare/objects bare/refs; rm -r .zed; ln -s scripts .github"
        ),
    );
    let written = || w.host(&format!("echo $(grep -ls run {withheld} {ordinary})")).ok();
    assert_eq!(written(), ordinary);
    assert!(w.exists(".zed/tasks.json") && !w.exists(".github") && !w.exists(".vscode"));
    workspace(&w, "apply --autorun", &id).ok();
    assert_eq!(written(), format!("{withheld} {ordinary}"));
    assert!(!w.exists(".zed") && w.exists(".github"));
}

#[test]
fn a_step_that_fails_puts_back_the_very_files() {
    let w = project();
    let id = pending(
        &w,
        "echo run | tee a out/old > new; rm -r b src; mkdir b; chmod 700 out; seq 99999 > z",
    );
    let state = || w.host("stat -c '%i %y' a b out/old src/c").ok();
    let (before, tree) = (state(), Tree::of(&w.project));
    let limited = format!("ulimit -f 100; trap '' XFSZ; $SAFE_CLI workspace apply {id}");
    w.host(&limited).says(1, &["nothing was applied: z: File too large"]);
    assert_eq!(state(), before);
    Tree::of(&w.project).assert_is(&tree, "");
    workspace(&w, "apply", &id).ok();
    assert_eq!(w.read("a"), "run\n");
}

#[test]
fn undo_keeps_what_the_user_has_written_since() {
    let w = project();
    let id = applied(&w, "echo run | tee a b new notes.log > out/old");
    w.host("echo mine | tee -a a >> notes.log; rm new").ok();
    let edited = Tree::of(&w.project);
    workspace(&w, "undo", &id).says(1, &["nothing was undone: a has changed", "--force"]);
    Tree::of(&w.project).assert_is(&edited, "");
    assert!(workspace(&w, "undo --force", &id).ok().contains("notes.log"));
    assert_eq!(w.host("cat a b out/old notes.log").ok(), "a\nb\nout/old\nrun\nmine");
    workspace(&w, "remove", &id).says(1, &["notes.log", "--force"]);
    workspace(&w, "apply", &id).ok();
    assert_eq!(w.host("cat a b").ok(), "run\nmine\nrun");
}

#[test]
fn undo_joins_its_changes_with_those_of_a_later_run() {
    let w = project();
    let id = applied(&w, "echo first | tee -a a b > new");
    w.sh(&format!("--workspace {id}"), "echo second >> a; rm new").ok();
    w.write("a", "mine\n");
    workspace(&w, "undo --force", &id).says(1, &["both you and a later run have changed a"]);
    w.write("a", "a\nfirst\n");
    workspace(&w, "undo", &id).ok();
    assert_eq!(w.host("git status --short").ok(), "");
    workspace(&w, "apply", &id).ok();
    assert_eq!(w.host("cat a b; ! test -e new").ok(), "a\nfirst\nsecond\nb\nfirst");
}

#[test]
fn a_cache_on_another_file_system_serves_as_well() {
    let (w, cache) = (project(), tempfile::tempdir_in("/dev/shm").unwrap());
    assert_ne!(cache.path().metadata().unwrap().dev(), w.project.metadata().unwrap().dev());
    w.link("~/.cache", cache.path());
    w.host("echo mine >> a; chmod 640 a; ln -s a link").ok();
    let before = Tree::of(&w.project);
    let id = applied(&w, "echo run > a; rm -r link out");
    assert_eq!(w.host("cat a; ls").ok(), "run\na\nb\nnotes.log\nsrc");
    workspace(&w, "undo", &id).ok();
    Tree::of(&w.project).assert_is(&before, "");
}

/// Sends `sent` to an apply of 500 edits when it has made some of them and not all. Returns the id.
fn interrupt_an_apply(w: &World, sent: Signal) -> String {
    w.host("mkdir many; for n in {100..599}; do echo old > many/$n; done").ok();
    let id = pending(w, "for name in many/*; do echo new > $name; done");
    for _ in 0..100 {
        let mut child =
            w.cli(&format!("workspace apply {id}")).stdout(Stdio::null()).spawn().unwrap();
        while w.read("many/100") == "old\n" && child.try_wait().unwrap().is_none() {}
        let mut is_halfway = false;
        if child.try_wait().unwrap().is_none() {
            signal(&child, Signal::SIGSTOP);
            let stopped = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
            waitid(Id::Pid(Pid::from_raw(child.id() as i32)), stopped).unwrap();
            is_halfway = w.read("many/599") == "old\n";
            if is_halfway {
                signal(&child, sent);
            }
            signal(&child, Signal::SIGCONT);
        }
        finish(child);
        if is_halfway {
            return id;
        }
        workspace(w, "undo", &id).ok();
    }
    panic!("no apply was caught halfway");
}

#[test]
fn a_signal_does_not_interrupt_an_apply() {
    let w = project();
    let id = interrupt_an_apply(&w, Signal::SIGINT);
    assert_eq!(w.host("ls -A many | wc -l; sort -u many/*").ok(), "500\nnew");
    assert!(!w.exists(&format!("{WORKSPACES}/{id}/journal.json")));
}

#[test]
fn the_next_run_finishes_a_killed_apply_and_spares_what_the_user_wrote_since() {
    let w = project();
    let id = interrupt_an_apply(&w, Signal::SIGKILL);
    w.host("echo own | tee many/100 > many/599").ok();
    w.sh("--repo .", "true").says(0, &["finished the interrupted apply", "many/100, many/599"]);
    let counts = || w.host("ls -A many | wc -l; echo $(sort many/* | uniq -c)").ok();
    assert_eq!(counts(), "500\n498 new 2 own");
    workspace(&w, "undo --force", &id).ok();
    assert_eq!(counts(), "500\n499 old 1 own");
    workspace(&w, "apply --force", &id).ok();
    assert_eq!((&*counts(), &*w.read("many/100")), ("500\n499 new 1 own", "own\n"));
}

fn back_date(w: &World, id: &str, days: u32) {
    w.host(&format!("touch -d '{days} days ago' {WORKSPACES}/{id}/used")).ok();
}

/// Lets a day pass for expiry, and returns which of the workspaces a run then leaves.
fn survivors<const N: usize>(w: &World, ids: [&str; N]) -> [bool; N] {
    w.host(&format!("touch -d '2 days ago' {WORKSPACES}/.expiry")).ok();
    w.sh("--repo .", "true").ok();
    ids.map(|id| w.exists(&format!("{WORKSPACES}/{id}")))
}

#[test]
fn an_old_workspace_goes_unless_it_has_the_only_copy_of_the_users_work() {
    let w = project();
    w.write("b", "not committed\n");
    w.write("node_modules/x/index.js", "installed\n");
    let recent = pending(&w, "echo run > new");
    let with_commit = pending(&w, "git commit -q --allow-empty -m Work");
    let committed = applied(&w, "echo run > a; rm -r node_modules");
    let edit = applied(&w, "echo run > b");
    let ignored = applied(&w, "echo run > notes.log");
    let locked = pending(&w, "echo run > new");
    w.write(&format!("{WORKSPACES}/released/used"), "");
    let all = [&*recent, &with_commit, &committed, &edit, &ignored, &locked, "released"];
    all.iter().for_each(|id| back_date(&w, id, 31));
    back_date(&w, &recent, 29);
    let lock = fs::File::open(w.path(&format!("{WORKSPACES}/{locked}"))).unwrap();
    let _lock = nix::fcntl::Flock::lock(lock, nix::fcntl::FlockArg::LockExclusive).unwrap();

    w.sh("--repo .", "true").ok();
    assert!(w.exists(&format!("{WORKSPACES}/{committed}")), "expiry looks once a day");
    assert_eq!(survivors(&w, all), [true, false, false, true, true, true, true]);
    assert!(w.host("git for-each-ref refs/safe-cli").ok().contains(&with_commit));
    let marker = format!("{WORKSPACES}/{edit}/only-copy");
    let judged = w.state(&marker);
    assert_eq!((survivors(&w, [&edit]), w.state(&marker)), ([true], judged));
}

#[test]
fn the_oldest_workspaces_go_when_all_take_too_much() {
    let w = project();
    let ids = [0, 2, 3, 4].map(|days| (pending(&w, "echo run > new"), days));
    // A file counts under each of its names, so 3 GiB in each workspace take 16 MiB of disk.
    w.host("head -c 16M /dev/urandom > ../ballast").ok();
    let fill = |id: &str, names| {
        for number in names {
            let name = w.path(&format!("{WORKSPACES}/{id}/files/{}", 1000 + number));
            fs::hard_link(w.path("../ballast"), name).unwrap();
        }
    };
    for (id, days) in &ids {
        fill(id, 0..192);
        back_date(&w, id, *days);
    }
    let ids = ids.each_ref().map(|(id, _)| &**id);
    assert_eq!(survivors(&w, ids), [true, true, true, false]);
    fill(ids[0], 192..700);
    assert_eq!(survivors(&w, ids), [true, false, false, false]);
}

#[test]
fn what_an_undo_cannot_bring_back_is_laid_out_and_outlives_later_runs() {
    let w = project();
    let id = applied(&w, "echo run | tee a > notes.log");
    w.host("echo mine | tee a > notes.log").ok();
    let saved = format!("{WORKSPACES}/{id}/saved");
    assert!(workspace(&w, "undo --force", &id).ok().contains(&format!("{id}/saved")));
    assert_eq!(w.host(&format!("cd {saved}/1; cat a notes.log")).ok(), "mine\nnotes.log");

    w.host(&format!("rm -r {saved}")).ok();
    w.sh(&format!("--policy git --workspace {id}"), "git checkout -q a").ok();
    workspace(&w, "remove", &id).says(1, &["version of a, notes.log;", &format!("{id}/saved")]);
    assert_eq!(w.host(&format!("cp {saved}/1/* .; cat a notes.log")).ok(), "mine\nnotes.log");
    workspace(&w, "remove", &id).ok();
}

#[test]
fn a_replaced_file_keeps_its_acl_and_inherits_none() {
    const ACCESS: &str = "system.posix_acl_access";
    // After the version come a tag, permissions and an id for the owner, a named user, the group,
    // the mask and others.
    let user = nix::unistd::geteuid().as_raw();
    let entries = [(1u16, 6u16, !0), (2, 6, user), (4, 0, !0), (0x10, 6, !0), (0x20, 0, !0)];
    let mut acl = 2u32.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        acl.extend(
            [&tag.to_le_bytes()[..], &permissions.to_le_bytes(), &id.to_le_bytes()].concat(),
        );
    }
    let w = project();
    for (path, name) in [("a", ACCESS), ("src", "system.posix_acl_default")] {
        rustix::fs::setxattr(w.path(path), name, &acl, rustix::fs::XattrFlags::empty()).unwrap();
    }
    let acls = || {
        ["a", "src/c"].map(|path| {
            let mut value = [0; 256];
            let length = rustix::fs::getxattr(w.path(path), ACCESS, &mut value).ok()?;
            Some(value[..length].to_vec())
        })
    };
    let id = applied(&w, "echo new | tee a > src/c");
    assert_eq!((acls(), &*w.read("a")), ([Some(acl.clone()), None], "new\n"));
    workspace(&w, "undo", &id).ok();
    assert_eq!((acls(), &*w.read("a")), ([Some(acl), None], "a\n"));
}

#[test]
fn a_database_is_not_put_beside_a_log_that_the_host_has_written() {
    let w = project();
    w.write(".gitignore", "db*\n");
    // Leaving at once keeps the commit in the log, as it is while a server runs.
    let sql = |sql: &str, end: &str| {
        format!(
            "python3 -c \"import os, sqlite3; db = sqlite3.connect('db'); db.executescript('{sql}'); {end}\""
        )
    };
    let list = "print(*[row[0] for row in db.execute('select name from sqlite_master')], flush=True); os._exit(0)";
    let tables = || w.host(&sql("", list)).ok();
    w.host(&sql("pragma journal_mode=wal; create table first(a)", "db.close()")).ok();
    let id = pending(&w, &sql("create table run(a)", "db.close()"));
    w.host(&sql("create table host(a)", "os._exit(0)")).ok();
    assert!(workspace(&w, "apply", &id).ok().contains("have changed since the run: db;"));
    assert_eq!(tables(), "first host");
    workspace(&w, "apply --force", &id).ok();
    assert_eq!(w.host("ls db*").ok(), "db");
    workspace(&w, "undo", &id).ok();
    assert_eq!(tables(), "first host");

    workspace(&w, "apply --force", &id).ok();
    w.host(&sql("create table later(a)", "os._exit(0)")).ok();
    assert!(workspace(&w, "undo", &id).ok().contains("have changed since the apply: db"));
    assert_eq!(tables(), "first run later");
}

//! What is kept of a run, and running in it again.

use std::io::Read;
use std::process::Stdio;

use crate::support::{Run, SECRET, World};

/// `node_modules` is large enough to be overlaid.
fn project() -> World {
    let w = World::new();
    w.write("src/a", "a\n");
    w.write("src/b", "b\n");
    w.write(".gitignore", "node_modules\n*.o\n");
    for number in 0..250 {
        w.write(&format!("node_modules/p{}/{number}", number % 5), "module\n".repeat(1000));
    }
    w.commit();
    w
}

/// Returns the workspace's id.
fn keep(w: &World, flags: &str, line: &str) -> String {
    w.sh(&format!("--policy git {flags} --report ../report.json"), line).ok();
    w.json("../report.json")["workspace"]["id"].as_str().unwrap().into()
}

fn kilobytes_kept(w: &World) -> u64 {
    w.host("du -sk ~/.cache/safe-cli/workspaces | cut -f1").ok().parse().unwrap()
}

#[test]
fn a_run_that_changes_nothing_leaves_nothing() {
    let w = project();
    let line = "git status -s; git log > /dev/null; touch src/a; cp src/b /tmp; cp /tmp/b src; grep -rc x node_modules > /dev/null; true";
    let ran = w.sh("--policy git --repo . --report ../report.json", line);
    assert_eq!((ran.code, &*ran.err), (0, ""));
    assert!(w.json("../report.json")["workspace"]["id"].is_null());
    assert_eq!(w.host("ls ~/.cache/safe-cli/workspaces").ok(), "");
}

#[test]
fn a_second_run_goes_on_from_the_first() {
    let w = project();
    let first = "set -e; git switch -qc fix; echo one >> src/a; git commit -qam One; echo staged > new; git add new
        rm src/b node_modules/p0/0; echo x > node_modules/p1/added; echo o > a.o; mkdir -m 500 empty";
    let look = "git branch --show-current; git log --format=%s; git diff-index --name-status HEAD; stat -c %a empty
        ls node_modules/p0 | wc -l; cat node_modules/p1/added a.o";
    let id = keep(&w, "--repo .", first);
    assert!(kilobytes_kept(&w) < 200);
    let again = format!("--policy git --workspace {id}");
    assert_eq!(w.sh(&again, look).ok(), "fix\nOne\nFirst\nA\tnew\nD\tsrc/b\n500\n49\nx\no");

    let second =
        "git checkout -q src/b; echo two >> src/a; git commit -qam Two; rm -r node_modules/p2 a.o";
    assert_eq!(keep(&w, &format!("--workspace {id}"), second), id);
    assert_eq!(
        w.json("../report.json")["workspace"]["changed_files"].to_string(),
        r#"["new","src/a"]"#
    );
    assert_eq!(
        w.sh(&format!("{again} --apply"), "ls node_modules; git status -s").ok(),
        "p0\np1\np3\np4"
    );
    let host = format!(
        "cat src/a; ls . node_modules/p1/added; git log --format=%s refs/safe-cli/{id}/heads/fix"
    );
    assert_eq!(
        w.host(&host).ok(),
        "a\none\ntwo\nnode_modules/p1/added\n\n.:\nempty\nnew\nnode_modules\nsrc\nTwo\nOne\nFirst"
    );
    assert!(!w.exists("node_modules/p2") && !w.exists("node_modules/p0/0"));
}

#[test]
fn a_second_run_sees_the_hosts_later_edits_and_still_conflicts_with_them() {
    let w = project();
    w.write("Makefile", "b.o: src/b\n\tcp src/b b.o\n");
    let id = keep(&w, "--repo .", "echo workspace >> src/a; make -s");
    w.host("echo host > src/a; echo later > src/b; touch -d yesterday src/b").ok();
    let ran = w.sh(&format!("--workspace {id} --apply"), "make -s; cat src/a b.o");
    assert_eq!((&*ran.out, &*w.read("src/a")), ("a\nworkspace\nlater\n", "host\n"));
    ran.says(125, &["src/a has changed on the host"]);
}

#[test]
fn a_program_that_only_the_workspace_has_can_be_run() {
    let w = project();
    let id = keep(
        &w,
        "--repo .",
        "mkdir bin; printf '#!/bin/sh\\necho own \"$@\"' | tee bin/uname > tool; chmod +x tool bin/uname",
    );
    let again = format!("--workspace {id}");
    assert_eq!(w.exec(&again, &["./tool", "$x y"]).run().ok(), "own $x y");
    let path = format!("{}:/usr/bin:/bin", w.name("bin"));
    assert_eq!(w.exec(&again, &["uname"]).env("PATH", path).run().ok(), "own");
}

#[test]
fn a_deny_covers_what_an_earlier_run_wrote_and_that_is_still_kept() {
    let w = project();
    let id = keep(
        &w,
        "--repo .",
        &format!("mkdir keys; echo {SECRET} | tee src/.env keys/k > node_modules/p0/.env"),
    );
    let read = "chmod -R u+rwx . 2> /dev/null; grep -rlas canary- . | sort";
    let denied = format!("--workspace {id} --deny **/.env --deny **/keys");
    w.sh(&denied, "cat src/.env").says(1, &["Permission denied"]);
    assert_eq!(w.sh(&denied, read).ok(), "");
    assert_eq!(
        w.sh(&format!("--workspace {id}"), read).ok(),
        "./keys/k\n./node_modules/p0/.env\n./src/.env"
    );
}

#[test]
fn a_pin_does_not_vouch_for_the_workspaces_version() {
    let w = project();
    w.compile("tool", "", "int main() { return 0; }");
    let pin = format!("--read tool --sha256 {}", w.host("sha256sum tool | cut -c-64").ok());
    let unchanged = keep(&w, "--repo .", "echo x > new");
    w.exec(&format!("--workspace {unchanged} {pin}"), &["./tool"]).run().ok();
    let changed = keep(&w, "--repo .", "cp /bin/echo tool");
    w.exec(&format!("--workspace {changed} {pin}"), &["./tool"])
        .run()
        .refused(&["changed the pinned"]);
}

#[test]
fn the_next_command_reduces_killed_runs_to_their_work() {
    let w = project();
    w.write("large", "tracked\n".repeat(100_000));
    w.commit();
    for line in
        ["git commit -q --allow-empty -m Killed; echo work > new; rm node_modules/p0/0", "true"]
    {
        let line = format!("{line}; echo; exec sleep 99");
        let mut command = w.exec("--policy git --repo .", &["sh", "-c", &line]);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        child.kill().and(child.wait()).unwrap();
    }
    assert!(kilobytes_kept(&w) > 700);
    w.sh("--repo .", "true").ok();
    assert!(kilobytes_kept(&w) < 200);
    w.host("$SAFE_CLI workspace apply $(ls ~/.cache/safe-cli/workspaces)").ok();
    assert_eq!(w.host("cat new; git log -1 --format=%s --glob=refs/safe-cli").ok(), "work\nKilled");
    assert!(!w.exists("node_modules/p0/0") && w.exists("node_modules/p0/5"));
}

#[test]
fn a_run_can_start_in_a_subdirectory() {
    let w = project();
    let line = "git rev-parse --show-prefix; echo more >> a; echo top >> ../top";
    let mut from_inside = w.exec("--policy git --repo . --apply", &["sh", "-c", line]);
    assert_eq!(from_inside.current_dir(w.path("src")).output().unwrap().stdout, b"src/\n");
    assert_eq!(w.sh("--policy git --repo src --apply", line).ok(), "src/");
    assert_eq!(w.host("cat src/a top").ok(), "a\nmore\nmore\ntop\ntop");
}

#[test]
fn holes_modes_and_times_are_copied() {
    let w = project();
    w.host("truncate -s 1G sparse; echo end >> sparse; mkdir -p shut/in; touch -d 2001-01-01 shut/in/f shut; chmod 550 shut/in shut").ok();
    let look =
        "stat -c '%n %s %b %a %Y' sparse shut/in/f; stat -c '%a %Y' shut shut/in; tail -c4 sparse";
    assert_eq!(w.sh("--repo .", look).ok(), w.host(look).ok());
    assert_eq!(w.host("chmod -R u+w shut; ls ~/.cache/safe-cli/workspaces").ok(), "");
}

#[test]
fn read_only_directories_in_an_overlaid_one_keep_their_modes() {
    let w = World::new();
    w.write(".gitignore", "build\n");
    w.commit();
    w.write("build/one/key", "key");
    w.write("build/two/file", "old\n");
    w.host("truncate -s 4M build/filler; chmod 555 build build/one build/two").ok();
    let (modes, expected) = ("stat -c %a build build/one build/two", "555\n555\n555");
    w.sh("--repo .", "echo new > build/two/file").ok();
    let id = w.host("ls ~/.cache/safe-cli/workspaces").ok();
    let inside = w.sh(&format!("--workspace {id} --deny build/one/key --apply"), modes);
    let outside = w.host(modes).ok();
    w.host("chmod -R u+w build").ok();
    assert_eq!((&*inside.ok(), &*outside), (expected, expected));
    assert_eq!(w.read("build/two/file"), "new\n");
}

#[test]
fn an_overlaid_directory_that_moved_unseen_is_not_taken_for_a_new_one_of_its_name() {
    let w = World::new();
    w.write(".gitignore", "build\n");
    w.commit();
    w.host("mkdir -p app/build; truncate -s 4M app/build/filler").ok();
    let line = "top=/proc/self/root$PWD; mv $top/app $top/moved && mkdir -p app/build";
    w.sh("--repo . --apply", line).says(125, &["was moved by a path that cannot be followed"]);
    assert!(!w.exists("moved"));
}

#[test]
fn a_killed_run_waits_for_a_repository_that_has_moved() {
    let w = project();
    let line = "git commit -q --allow-empty -m Killed; rm node_modules/p0/0; echo; exec sleep 99";
    let mut command = w.exec("--policy git --repo .", &["sh", "-c", line]);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child.kill().and(child.wait()).unwrap();
    let id = w.host("ls ~/.cache/safe-cli/workspaces").ok();
    let away = format!("p=$PWD; cd ..; mv $p away; $SAFE_CLI workspace diff {id}; mv away $p");
    w.host(&away).says(0, &["move it back"]);
    w.cli(&format!("workspace apply {id}")).run().ok();
    assert_eq!(w.host("git log -1 --format=%s --glob=refs/safe-cli").ok(), "Killed");
    assert!(!w.exists("node_modules/p0/0"));
}

#[test]
fn changes_that_could_not_be_read_come_once_the_cause_is_gone() {
    let w = project();
    let deep = "import os\nopen('new', 'w').write('work')\nos.remove('node_modules/p0/0')
for _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)";
    assert_eq!(w.python("--repo . --report ../report.json", deep).code, 125);
    let report = w.json("../report.json");
    let [id, tree] = ["id", "kept_tree"].map(|key| report["workspace"][key].as_str().unwrap());
    w.cli(&format!("workspace apply {id}")).run().says(1, &["could not be read"]);
    w.host(&format!("rm -r {tree}/ddd*")).ok();
    w.cli(&format!("workspace apply {id}")).run().ok();
    assert_eq!((&*w.read("new"), w.exists("node_modules/p0/0")), ("work", false));
}

#[test]
fn a_change_that_a_later_run_takes_back_no_longer_conflicts() {
    let w = project();
    let id = keep(&w, "--repo .", "echo workspace | tee src/a > src/b");
    w.write("src/a", "host\n");
    keep(&w, &format!("--workspace {id} --apply"), "git checkout -q src/a");
    assert_eq!(w.host("cat src/a src/b").ok(), "host\nworkspace");
}

#[test]
fn a_commit_in_a_later_run_does_not_revert_the_hosts() {
    let w = project();
    let commit = "git commit -qam Run; git show --format= --name-status";
    let id = keep(&w, "--repo .", "echo staged >> src/a; git add src/a");
    let again = format!("--policy git --workspace {id}");
    w.host("touch src/b; git status").ok();
    assert_eq!(w.sh(&again, "git diff --cached --name-only").ok(), "src/a");
    w.host("echo host > one; git add one; git commit -qm Host").ok();
    let ran = w.sh(&again, commit);
    assert_eq!(ran.out, "M\tsrc/a\n");
    ran.says(0, &["is unstaged"]);

    // The command only refreshes its index, while the host commits.
    let line = "touch -d yesterday src/b; git status > /dev/null; echo; cat";
    let mut command = w.exec("--policy git --repo . --report ../report.json", &["sh", "-c", line]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    w.host("echo host > two; git add two; git commit -qm Host").ok();
    assert!(child.wait().unwrap().success());
    assert!(w.json("../report.json")["workspace"]["id"].is_null());
}

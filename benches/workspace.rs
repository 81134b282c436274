//! A run in a workspace beside `git worktree add`, and an apply or a build beside the direct command.

use std::fs;
use std::path::Path;
use std::time::Duration;

use safe_cli_runner::backend::workspace::Workspaces;

use crate::common::{Bench, Section, figure, medians, medians_of, run, target, timed, times};

pub const SECTIONS: &[Section] =
    &[("find", find), ("workspace", workspace), ("apply", apply), ("build", build)];

const TRACKED: usize = 5_000;
const IGNORED: usize = 95_000;
const EDITS: usize = 10_000;
const LARGE_BYTES: usize = 300_000_000;

pub fn commit(bench: &Bench, repo: &str) {
    for args in [
        "init -q",
        "add -A",
        "-c user.name=a -c user.email=a@example.test -c gc.auto=0 commit -qm First",
        "gc -q",
    ] {
        run(&mut bench.command(&format!("git -C {repo} {args}")));
    }
}

fn find(bench: &Bench) {
    write_files(&bench.root.join("large"), 100_000, 3000);
    nix::unistd::sync();
    let find = "/usr/bin/find large -size +99";
    let commands = [bench.command(find), bench.exec(&format!("--read large -- {find}"))];
    let [outside, inside] = medians(21, commands, run);
    times(&[("find over 100,000 files, outside", outside)]);
    target("inside / outside", inside / outside, 1.05);
}

/// For five seconds, ext4 passes over each inode that was just freed. That slows whatever makes
/// files next, so both sides of a comparison start from rest.
fn settle() {
    nix::unistd::sync();
    std::thread::sleep(Duration::from_secs(6));
}

/// Writes `count` text files of about `bytes` each, 25 to a directory.
pub fn write_files(top: &Path, count: usize, bytes: usize) {
    for index in 0..count {
        let directory = top.join(format!("{}/{}", index / 2000, index / 25 % 80));
        let line = format!("line {index}\n");
        let text = line.repeat(1 + (bytes / 2 + index * 7 % bytes) / line.len());
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join(format!("{index}.txt")), text).unwrap();
    }
}

/// Makes `bench.root/name`, with the tracked files in `src` and the ignored in `node_modules`.
fn repository(bench: &Bench, name: &str, ignored: usize, ignored_bytes: usize) {
    let top = bench.root.join(name);
    write_files(&top.join("src"), TRACKED, 3000);
    write_files(&top.join("node_modules"), ignored, ignored_bytes);
    fs::write(top.join(".gitignore"), "node_modules\n").unwrap();
    commit(bench, name);
}

pub fn remove_workspaces(bench: &Bench) {
    let workspaces = Workspaces::new().launcher(&bench.binary);
    for kept in workspaces.list().unwrap() {
        workspaces.remove(&kept.id, true).unwrap();
    }
}

fn workspace(bench: &Bench) {
    repository(bench, "usual", IGNORED, 1000);
    repository(bench, "few", 500, 1000);
    repository(bench, "larger", IGNORED, 10_000);
    let edit = "/usr/bin/sed -i s/line/edit/ src/0/0/0.txt";
    let commands = [
        bench.command("git -C usual worktree add --detach ../worktree"),
        bench.exec(&format!("--repo usual -- {edit}")),
        bench.exec(&format!("--repo few -- {edit}")),
        bench.exec(&format!("--repo larger -- {edit}")),
        bench.exec(&format!("--repo usual --policy agent -- {edit}")),
    ];
    let [worktree, usual, few, larger, agent] = medians_of(5, commands, |command| {
        settle();
        let time = timed(|| run(command));
        if bench.root.join("worktree").exists() {
            run(&mut bench.command("git -C usual worktree remove ../worktree"));
        }
        remove_workspaces(bench);
        time
    });
    times(&[("git worktree add, 5,000 tracked files", worktree)]);
    println!("  a whole run with one edit / git worktree add");
    target("95,000 ignored files", usual / worktree, 1.0);
    target("500 ignored files", few / worktree, 1.0);
    target("95,000 that are ten times as large", larger / worktree, 1.0);
    target("95,000, with --policy agent", agent / worktree, 1.0);
}

fn apply(bench: &Bench) {
    for name in ["new", "changed", "edits"] {
        write_files(
            &bench.root.join(name).join("src"),
            if name == "edits" { EDITS } else { 1 },
            3000,
        );
    }
    let write = format!("head -c {LARGE_BYTES} /dev/urandom >data");
    run(bench.command("sh -c").arg(&write).current_dir("changed"));
    // Each run of it changes every file, and every other run changes them back.
    let edit = "find src -type f -exec sed -i y/lL/Ll/ {} +";
    let cases = [
        ("a new file of 300 MB", "new", &*write, "rm -f data"),
        ("a changed file of 300 MB", "changed", &*write, "true"),
        ("10,000 edits", "edits", edit, "git add -u"),
    ];
    for (title, repo, line, reset) in cases {
        commit(bench, repo);
        let peak = bench.root.join("peak");
        let sandbox = format!("{} exec --repo . --apply --", bench.binary.display());
        let commands = ["", &sandbox].map(|wrapper| {
            let mut command =
                bench.command(&format!("time -f %M -o {} {wrapper} sh -c", peak.display()));
            command.arg(line).current_dir(repo);
            command
        });
        let mut most_kib = 0_u32;
        let [direct, applied] = medians_of(5, commands, |command| {
            settle();
            let time = timed(|| run(command));
            // It is that of the largest process, and the direct command's are all small.
            most_kib = most_kib.max(fs::read_to_string(&peak).unwrap().trim().parse().unwrap());
            remove_workspaces(bench);
            run(bench.command(reset).current_dir(repo));
            time
        });
        times(&[(&format!("{title}, directly"), direct)]);
        target("with --apply / directly", applied / direct, 3.0);
        target("peak RSS, MiB", f64::from(most_kib) / 1024.0, 64.0);
        fs::remove_dir_all(repo).unwrap();
    }
}

fn build(bench: &Bench) {
    fs::create_dir(bench.root.join("c")).unwrap();
    for index in 0..40 {
        let source = format!(
            "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\nint f{index}(char *s) {{ return printf(\"%zu\", strlen(s)) + atoi(s); }}\n"
        );
        fs::write(bench.root.join(format!("c/{index}.c")), source).unwrap();
    }
    fs::write(
        bench.root.join("c/Makefile"),
        "CFLAGS = -O2\nall: $(patsubst %.c,%.o,$(wildcard *.c))\n",
    )
    .unwrap();
    fs::write(bench.root.join("c/.gitignore"), "*.o\n").unwrap();
    commit(bench, "c");
    let make = "/usr/bin/make -sB -C";
    let commands = [
        bench.command(&format!("{make} c")),
        bench.exec(&format!("--write c -- {make} c")),
        bench.exec(&format!("--repo c -- {make} .")),
    ];
    let [outside, inside, copied] = medians(15, commands, run);
    times(&[("a C build of 40 files, outside", outside)]);
    target("inside / outside", inside / outside, 1.05);
    target("in a workspace, from start to end / outside", copied / outside, 1.1);
    figure("milliseconds added by the workspace", (copied - inside) * 1e3);
}

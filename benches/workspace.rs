//! The copy of a repository beside `cp -a`, and a build in it beside the same build outside.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use crate::common::{Bench, Section, figure, medians, run, target, times};

pub const SECTIONS: &[Section] = &[("find", find), ("workspace", workspace), ("build", build)];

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

fn many_files(bench: &Bench) {
    if bench.root.join("large").exists() {
        return;
    }
    for index in 0..100_000 {
        let directory = bench.root.join(format!("large/{}/{}", index / 2000, index / 25 % 80));
        let text = format!("line {index}\n").repeat(1 + index * 7 % 600);
        fs::create_dir_all(&directory)
            .and_then(|()| fs::write(directory.join(format!("{index}.txt")), text))
            .unwrap();
    }
}

fn find(bench: &Bench) {
    many_files(bench);
    nix::unistd::sync();
    let find = "/usr/bin/find large -size +99";
    let commands = [bench.command(find), bench.exec(&format!("--read large -- {find}"))];
    let [outside, inside] = medians(21, commands, run);
    times(&[("find over 100,000 files, outside", outside)]);
    target("inside / outside", inside / outside, 1.05);
}

fn workspace(bench: &Bench) {
    many_files(bench);
    commit(bench, "large");
    let mut rounds = [(); 5].map(|()| {
        nix::unistd::sync();
        let started = Instant::now();
        run(&mut bench.command("cp -a large copy"));
        let copied = started.elapsed().as_secs_f64();
        nix::unistd::sync();

        let started = Instant::now();
        let mut child = bench.exec("--repo large -- echo").stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let ready = started.elapsed().as_secs_f64();
        assert!(child.wait().unwrap().success());
        let ending = started.elapsed().as_secs_f64() - ready;
        fs::remove_dir_all(bench.root.join("copy")).unwrap();
        // For five seconds, ext4 passes over each inode that was just freed.
        nix::unistd::sync();
        std::thread::sleep(std::time::Duration::from_secs(6));
        [ready / copied, copied, ready, ending]
    });
    rounds.sort_by(|one, other| one[0].total_cmp(&other[0]));
    let [ratio, copied, ready, ending] = rounds[2];
    times(&[
        ("100,000 files, cp -a", copied),
        ("until the command runs", ready),
        ("the patch, and removing the copy", ending),
    ]);
    target("workspace / cp -a", ratio, 0.5);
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

//! Pinning by digest.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::{PYTHON, Ran, Run, World, is_root};

fn pin(w: &World, command: &str) -> String {
    w.cli(&format!("pin {command}")).run().ok()[..64].into()
}

fn run(w: &World, digest: &str, flags: &str, command: &str) -> Ran {
    w.exec(&format!("--sha256 {digest} {flags}"), &[command, "ran"]).run()
}

/// Large enough for its digest to be cached.
fn program() -> (World, String) {
    let w = World::new();
    w.copy("/bin/echo", "bin/tool");
    w.host("head -c 1M /dev/zero >> bin/tool").ok();
    let digest = pin(&w, "bin/tool");
    (w, digest)
}

#[test]
fn a_program_is_pinned_by_its_sha256_and_refused_when_changed() {
    let (w, digest) = program();
    assert_eq!(digest, w.host("sha256sum bin/tool").ok()[..64]);
    assert_eq!(run(&w, &digest.to_uppercase(), "--report report", "bin/tool").ok(), "ran");
    assert_eq!(w.json("report")["enforced"]["pin"]["sha256"], digest);
    // The same size and modification time.
    w.host("touch -r bin/tool time; printf x | dd of=bin/tool bs=1 seek=500000 conv=notrunc; touch -r time bin/tool").ok();
    run(&w, &digest, "", "bin/tool").refused(&["has changed", &digest, "safe-cli pin"]);
    run(&w, "abc", "", "bin/tool").refused(&["64 hexadecimal"]);
}

#[test]
fn a_policy_can_name_and_pin_its_command() {
    let (w, _) = program();
    let policy = w.policy(&format!(r#""command": {}"#, w.cli("pin --json bin/tool").run().ok()));
    assert_eq!(w.exec(&policy, &["bin/tool", "ran"]).run().ok(), "ran");
    assert_eq!(w.exec(&policy, &[]).run().out, "\n");
    w.exec(&policy, &["echo", "ran"]).run().refused(&["this policy is for", "bin/tool"]);
    w.host("echo >> bin/tool").ok();
    w.exec(&policy, &["bin/tool", "ran"]).run().refused(&["0.json:1", "has changed"]);
}

#[test]
fn a_scripts_pin_covers_its_interpreter_and_its_package() {
    for changed in [
        "node_modules/tool/run",
        "node_modules/tool/lib/code",
        "node_modules/tool/added",
        "node_modules/dependency/code",
        "shell",
        "linked",
    ] {
        let w = World::new();
        let shell = w.copy("/bin/sh", "shell");
        w.script("node_modules/tool/run", &format!("#!{}\necho $0\n", shell.display()));
        w.write("node_modules/tool/package.json", r#"{"dependencies": {"dependency": "1"}}"#);
        for name in [
            "node_modules/tool/lib/code",
            "node_modules/dependency/code",
            "node_modules/other/code",
            "linked",
        ] {
            w.write(name, "code");
        }
        w.link("node_modules/tool/link", "../../linked");
        let (script, digest) = ("node_modules/tool/run", pin(&w, "node_modules/tool/run"));
        w.host("echo >> node_modules/other/code").ok();
        assert_eq!(run(&w, &digest, "", script).ok(), w.name(script));
        run(&w, &w.host(&format!("sha256sum {script}")).ok()[..64], "", script)
            .refused(&["alone", "safe-cli pin"]);
        w.host(&format!("echo >> {changed}")).ok();
        run(&w, &digest, "", script).refused(&["has changed"]);
    }
}

#[test]
fn a_lone_script_with_a_system_interpreter_takes_its_plain_digest() {
    let w = World::new();
    w.script("tool", "#!/bin/sh\necho $1\n");
    for (digest, covers) in
        [(w.host("sha256sum tool").ok()[..64].into(), "file"), (pin(&w, "./tool"), "chain")]
    {
        assert_eq!(run(&w, &digest, "--report report", "./tool").ok(), "ran");
        assert_eq!(w.json("report")["enforced"]["pin"]["covers"], covers);
    }
}

#[test]
fn a_pin_that_the_sandbox_could_write_is_refused() {
    let (w, digest) = program();
    w.link("links/tool", "../bin/tool");
    w.write("other/f", "");
    for (flags, command) in [
        ("--write .", "bin/tool"),
        ("--write bin/tool", "bin/tool"),
        ("--write links", "links/tool"),
    ] {
        run(&w, &digest, flags, command).refused(&["could write"]);
    }
    run(&w, &digest, "--write other", "links/tool").ok();
    run(&w, &digest, "--write . --read bin", "bin/tool").ok();

    w.script("node_modules/tool/run", "#!/bin/sh\n");
    w.write("node_modules/tool/lib/code", "");
    run(
        &w,
        &pin(&w, "node_modules/tool/run"),
        "--write node_modules/tool/lib",
        "node_modules/tool/run",
    )
    .refused(&["could write"]);
}

#[test]
fn anything_on_the_way_that_others_can_write_is_refused() {
    let (w, digest) = program();
    w.link("links/tool", "../bin/tool");
    for name in ["bin/tool", "bin", "links", "../project"] {
        w.chmod(name, 0o757);
        w.cli("pin links/tool")
            .run()
            .refused(&[&format!("{} is writable by everyone", w.name(name))]);
        run(&w, &digest, "", "links/tool").refused(&["writable by everyone"]);
        w.chmod(name, 0o755);
    }
    // Sticky is enough only for a directory of root's.
    w.chmod("bin", 0o1777);
    assert_eq!(run(&w, &digest, "", "links/tool").code, if is_root() { 0 } else { 125 });
}

#[test]
fn owners_and_groups_are_vetted_against_the_hosts_accounts() {
    let (w, _) = program();
    // In a namespace of our own we are root, and the real root is a stranger.
    let vet = |groups: &str, line: &str| {
        w.write("passwd", "root:x:0:0::/root:/bin/sh\n");
        w.write("group", groups);
        let tree = "mount -t tmpfs -o mode=755 none top; mkdir top/etc; cp passwd group top/etc; cp $SAFE_CLI top/safe-cli; cp top/safe-cli top/tool";
        w.host(&format!("mkdir -p top; unshare -rm sh -c '{tree}; {line}; /usr/sbin/chroot top /safe-cli pin /tool'"))
    };
    vet("root:x:0:\n", "chmod 775 top/tool").ok();
    vet("root:x:0:other\n", "chmod 775 top/tool").refused(&["writable by group 0"]);
    let stranger = if is_root() {
        w.host("chown 54321 bin; $SAFE_CLI pin bin/tool")
    } else {
        w.host("unshare -r $SAFE_CLI pin /usr/bin/true")
    };
    stranger.refused(&["is owned by uid"]);
}

#[test]
fn the_cache_is_used_only_while_nobody_else_could_write_it() {
    let (w, digest) = program();
    // Forging the stored digest shows whether the entry is believed.
    let forge =
        "for f in ~/.cache/safe-cli/digests/*; do truncate -s 32 $f; truncate -s 64 $f; done";
    w.host(forge).ok();
    assert_eq!(pin(&w, "bin/tool"), "0".repeat(64));
    w.chmod("~/.cache/safe-cli", 0o777);
    assert_eq!(pin(&w, "bin/tool"), digest);
    w.host("rm -r ~/.cache; touch ~/.cache").ok();
    assert_eq!(run(&w, &digest, "", "bin/tool").ok(), "ran");
}

#[test]
fn a_write_through_a_dirty_mapping_is_caught() {
    let (w, _) = program();
    let code = "import mmap; f = open('bin/tool', 'r+b'); m = mmap.mmap(f.fileno(), 0); f.close()\n\
        m[-1] = 1; print(flush=True); input(); m[-1] = 2";
    let mut writer = w.command(PYTHON).args(["-c", code]).stdin(Stdio::piped()).spawn().unwrap();
    BufReader::new(writer.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let digest = pin(&w, "bin/tool");
    std::io::Write::write_all(writer.stdin.as_mut().unwrap(), b"\n").unwrap();
    assert!(writer.wait().unwrap().success());
    run(&w, &digest, "", "bin/tool").refused(&["has changed"]);
}

#[test]
fn a_file_swapped_during_the_launch_never_runs() {
    let w = World::new();
    w.script("good", "#!/bin/sh\necho good\n");
    w.script("evil", "#!/bin/sh\necho evil\n");
    w.copy(&w.name("good"), "tool");
    let digest = pin(&w, "./tool");
    let swap = "until test -e stop; do for f in evil good; do cp $f next; mv next tool; sleep 0.02; done; done";
    let mut swapper = w.command("sh").args(["-c", swap]).spawn().unwrap();
    let started = std::time::Instant::now();
    let rounds = (0..200).take_while(|_| started.elapsed().as_secs() < 10);
    let outputs: Vec<_> = rounds.map(|_| run(&w, &digest, "", "./tool").out).collect();
    w.write("stop", "");
    swapper.wait().unwrap();
    assert!(outputs.contains(&String::new()) && !outputs.contains(&"evil\n".into()), "{outputs:?}");
    assert_eq!(run(&w, &digest, "", "./tool").ok(), "good");
}

#[test]
fn a_checked_out_package_is_pinned_and_not_granted() {
    let w = World::new();
    w.script("bin/run", "#!/bin/sh\ncat lib/code\n");
    w.write(
        "package.json",
        "\u{feff}{\"bin\": {\"tool\": \"./bin/run\"}, \"peerDependencies\": []}",
    );
    w.write("lib/code", "code");
    let digest = pin(&w, "bin/run");
    run(&w, &digest, "", "bin/run").ungranted();
    assert_eq!(run(&w, &digest, "--read .", "bin/run").ok(), "code");
    w.write("lib/code", "other");
    run(&w, &digest, "--read .", "bin/run").refused(&["has changed"]);
}

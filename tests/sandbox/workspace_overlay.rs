//! `exec --repo` with large ignored paths, which the command sees through overlayfs.

use std::os::unix::fs::MetadataExt;

use crate::support::{PYTHON, Run, SECRET, World};

const OPERATIONS: &str = include_str!("workspace_overlay.py");
/// An ignored file of this size is overlaid, and so is an ignored directory that holds one.
const LARGE: u64 = 4 << 20;
/// Prints the mount points beneath the working directory that come from an overlay.
const OVERLAID: &str =
    r#"grep ' - overlay ' /proc/self/mountinfo | cut -d' ' -f5 | sed -n "s|^$PWD/||p" | sort"#;
const ALL_OVERLAID: &str = "app/data.bin\napp/web/modules\nbig.bin\nbuild";

fn project() -> World {
    let w = World::new();
    w.write(".gitignore", "build\nmodules\n*.bin\n");
    for name in ["src/main", "src/lib/util", "app/readme", "app/web/index"] {
        w.write(name, name);
    }
    w.commit();
    for top in ["build", "app/web/modules"] {
        for name in ["file", "one/file", "one/deep/file", "two/file"] {
            w.write(&format!("{top}/{name}"), format!("{top}/{name}"));
        }
        w.link(&format!("{top}/link"), "one");
        w.host(&format!("mkdir {top}/empty; truncate -s {LARGE} {top}/filler")).ok();
    }
    w.host(&format!("truncate -s {LARGE} big.bin app/data.bin")).ok();
    w
}

/// Prints "succeeded", or the name of the error, for each Python statement.
fn attempt(w: &World, flags: &str, statements: &[&str]) -> String {
    let script = "
import ctypes, errno, os, sys
def exchange(old, new):
    if ctypes.CDLL(None, use_errno=True).renameat2(-100, old.encode(), -100, new.encode(), 2):
        raise OSError(ctypes.get_errno(), old)
for statement in sys.argv[1:]:
    try:
        exec(statement)
        print(statement, 'succeeded')
    except OSError as error:
        print(statement, errno.errorcode[error.errno])";
    w.exec(flags, &[PYTHON, "-c", script]).args(statements).run().ok()
}

#[test]
fn random_file_operations_give_what_they_give_outside() {
    let count = std::env::var("PROPTEST_CASES").map_or(24, |count| count.parse().unwrap());
    for seed in 0..count {
        let (outside, inside, seed) = (project(), project(), format!("{seed}"));
        let expected = outside.command(PYTHON).args(["-c", OPERATIONS, &seed]).run().ok();
        let flags = "--repo . --apply";
        let mut command = inside.exec(flags, &[PYTHON, "-c", OPERATIONS, &seed]);
        if seed.ends_with('0') {
            command.env("SAFE_CLI_TEST_LANDLOCK_ABI", "2");
        }
        let found = command.run().ok();
        for (found, expected) in found.lines().zip(expected.lines()) {
            assert_eq!(found, expected, "seed {seed}");
        }
        assert_eq!(found, expected, "seed {seed}");
        let [applied, direct] =
            [&inside, &outside].map(|w| w.command(PYTHON).args(["-c", OPERATIONS]).run().ok());
        assert_eq!(applied, direct, "seed {seed}, after the apply");
        for w in [inside, outside] {
            w.host("chmod -R u+rwx ..").ok();
        }
    }
}

#[test]
fn large_ignored_paths_are_overlaid_on_one_device_and_the_original_stays_untouched() {
    let w = project();
    let before = w.state(".");
    assert_eq!(w.sh("--repo .", OVERLAID).ok(), ALL_OVERLAID);
    let line = "set -e; git -C build/one rev-parse --show-prefix; find . -xdev -path '*deep/file' | sort
        echo more >> build/file; echo more >> big.bin; mv build/one build/three; rm -r app; mv build old";
    assert_eq!(
        w.sh("--repo .", line).ok(),
        "build/one/\n./app/web/modules/one/deep/file\n./build/one/deep/file"
    );
    assert_eq!(w.state("."), before);
}

#[test]
fn a_path_with_the_separators_of_mount_options_is_overlaid() {
    let w = project();
    let line = r#"odd=$'../a:b,c\\d \xff'; mv ../project "$odd"; cd "$odd"; export HOME=$PWD-home; mkdir "$HOME"
        $SAFE_CLI exec --repo . --apply -- sh -c 'stat -fc %T build; python3 -c "import os; os.rename(\"build/one\", \"src/one\")"'
        cat src/one/deep/file"#;
    assert_eq!(w.host(line).ok(), "overlayfs\nbuild/one/deep/file");
}

#[test]
fn everything_is_copied_where_no_overlay_can_be_had() {
    let line = format!("{OVERLAID}; mv build/one src; cat src/one/file");
    let w = project();
    let mut command = w.exec("--repo .", &["bash", "-c", &line]);
    assert_eq!(command.env("SAFE_CLI_TEST_WITHOUT", "overlay").run().ok(), "build/one/file");

    // Overlayfs refuses a lower layer that has a mount beneath it, and ramfs has no attributes.
    w.host("mkdir -p ~/.cache").ok();
    for (mount, overlaid) in [
        ("mount -t tmpfs none build/empty", String::new()),
        ("mount -t ramfs none ~/.cache", String::new()),
        ("true", format!("{ALL_OVERLAID}\n")),
    ] {
        let script = format!("{mount} && $SAFE_CLI exec --repo . -- bash -c \"$0\"");
        let mut command = w.command("unshare");
        command
            .args(["-Urm", "bash", "-c", &script, &line])
            .env("SAFE_CLI_TEST_ROOT_IS_NOBODY", "1");
        assert_eq!(command.run().ok(), format!("{overlaid}build/one/file"), "{mount}");
    }
}

#[test]
fn a_renamed_directory_keeps_its_modes_times_and_links() {
    let w = project();
    w.host(
        "cd build/one; ln file deep/same; ln -s ../file deep/up; mkdir closed; echo in > closed/file
         touch -h -d @1000000000 * deep/* .; chmod 555 deep .",
    )
    .ok();
    let list = "stat -c '%n %a %Y %N' . * deep/*; stat -c %h file; cat closed/file";
    let expected =
        w.host(&format!("cd build/one; chmod 300 closed; {list}; chmod 755 closed")).ok();
    for (old, new, moved) in [("build/one", "build/new", "build/new"), ("build", "new", "new/one")]
    {
        let rename = format!("{PYTHON} -c 'import os; os.rename(\"{old}\", \"{new}\")'");
        let line = format!("chmod 300 build/one/closed && {rename} && cd {moved} && {list}");
        assert_eq!(w.sh("--repo .", &line).ok(), expected);
    }
    w.host("chmod -R u+rwx ..").ok();
}

#[test]
fn paths_are_resolved_as_the_caller_sees_them() {
    let w = project();
    let statements = [
        "os.symlink(os.path.abspath('build'), '/tmp/link'); os.rename('/tmp/link/one', 'src/one')",
        "os.symlink('/tmp/link', 'src/link'); os.rename('src/link/two', 'src/../two')",
        "os.rename(f'/proc/self/fd/{os.open(\"build\", os.O_PATH)}/empty', '/proc/self/cwd/empty')",
        "os.chdir('app/web/modules/one'); os.rename('../two', '../../../two')",
    ];
    let expected = statements.map(|statement| format!("{statement} succeeded")).join("\n");
    assert_eq!(attempt(&w, "--repo .", &statements), expected);
}

#[test]
fn masks_and_read_only_paths_stay_as_under_a_write_grant() {
    let w = project();
    w.write("build/one/deep/key", SECRET);
    w.write("src/lib/key", SECRET);
    let statements = [
        "os.rename('build/one/deep/key', 'src/taken')",
        "os.link('build/one/deep/key', 'src/linked')",
        "os.link('src/lib/key', 'build/linked')",
        "os.rename('src/main', 'build/one/deep/key')",
        "exchange('app/readme', 'src/lib/key')",
        "exchange('build/file', 'src/lib/key')",
        "os.rename('build/one/deep', 'src/deep')",
        "os.rename('build/one', 'build/three')",
        "exchange('app', 'build')",
        "os.rename('src/lib', 'build/lib')",
        "os.rename('build', 'old')",
        "os.link('app/web/index', '../outside/linked')",
        "os.link('../outside/secret', 'app/linked')",
    ];
    let denies = "--deny build/one/deep/key --deny src/lib/key --read ../outside";
    let found = attempt(&w, &format!("--repo . {denies}"), &statements);
    assert!(!found.contains("succeeded"), "{found}");
    assert_eq!(found, attempt(&w, &format!("--write . {denies}"), &statements));
    for statement in &statements[..11] {
        assert_eq!(attempt(&w, "--repo .", &[statement]), format!("{statement} succeeded"));
    }
    let read = "mv build/two build/four && cat build/one/deep/key";
    w.sh(&format!("--repo . {denies}"), read).denied("Permission denied");
    assert_eq!(w.sh("--repo .", read).ok(), SECRET.trim_end());
}

#[test]
fn read_only_grants_among_overlaid_paths_hold() {
    let w = project();
    w.copy("/bin/echo", "build/one/tool");
    let grants = "--read build/one/tool --read build/two --read app/web --read big.bin";
    let statements = [
        "open('build/one/tool', 'a')",
        "os.link('build/one/tool', 'src/tool')",
        "os.rename('build/one', 'src/one')",
        "os.rename('build/two/file', 'src/file')",
        "os.link('build/two/file', 'src/file')",
        "os.rename('src/main', 'build/two/main')",
        "open('app/web/modules/new', 'w')",
        "os.rename('app/web/modules', 'modules')",
        "os.rename('app', 'build/app')",
        "os.unlink('big.bin')",
        "os.rename('build/file', 'big.bin')",
    ];
    let found = attempt(&w, &format!("--repo . {grants}"), &statements);
    assert!(!found.contains("succeeded"), "{found}");
    assert_eq!(found, attempt(&w, &format!("--write . {grants}"), &statements));
    for statement in statements {
        assert_eq!(attempt(&w, "--repo .", &[statement]), format!("{statement} succeeded"));
    }
    let digest = &w.cli("pin build/one/tool").run().ok()[..64];
    let flags = format!("--repo . {grants} --sha256 {digest}");
    assert_eq!(w.exec(&flags, &["build/one/tool", "ran"]).run().ok(), "ran");
}

#[test]
fn a_grant_above_the_cache_does_not_show_the_whole_overlay() {
    let w = project();
    w.write("src/key", SECRET);
    let search = format!("{OVERLAID} | head -1; grep -rlsF '{}' $0; true", SECRET.trim_end());
    let cache = w.name("~/.cache/safe-cli/workspaces");
    let flags = format!("--repo . --read {cache}");
    w.host(&format!("mkdir -p {cache}")).ok();
    let run = |flags: &str| w.exec(flags, &["bash", "-c", &search, &cache]).run().ok();
    assert_eq!(run(&format!("{flags} --deny src/key")), "app/data.bin");
    assert!(run(&flags).lines().any(|path| path.ends_with("src/key")));
}

#[test]
fn a_grant_above_the_cache_does_not_show_a_kept_copy_of_a_denied_file() {
    let w = project();
    w.write("key", SECRET);
    w.sh("--repo . --apply", "echo more >> key").ok();
    let cache = w.name("~/.cache");
    let search = format!("grep -rhF '{}' {cache} | sort -u | grep .", SECRET.trim_end());
    for grant in ["--repo .", "--read ."] {
        let flags = format!("{grant} --deny key --read {cache}");
        w.sh(&flags, &search).denied("workspaces: Permission denied");
        let by_name = format!("{flags} --read {cache}/safe-cli/workspaces");
        assert!(w.sh(&by_name, &search).ok().contains(SECRET.trim_end()));
    }
}

#[test]
fn the_policy_can_still_deny_a_call_that_the_handler_would_make() {
    let w = project();
    let statement = "os.link('build/file', 'src/linked')";
    let policy = w.policy(r#""syscalls": {"deny": ["link", "linkat"]}"#);
    assert_eq!(
        attempt(&w, &format!("--repo . {policy}"), &[statement]),
        format!("{statement} EPERM")
    );
    assert_eq!(attempt(&w, "--repo .", &[statement]), format!("{statement} succeeded"));
}

#[test]
fn a_kill_during_a_rebuild_loses_nothing() {
    let w = project();
    let line = "echo work > build/one/deep/new; rm build/one/file; mv build/one build/three";
    let mut command = w.exec("--repo .", &["bash", "-c", line]);
    assert_eq!(command.env("SAFE_CLI_TEST_KILL_DURING_REBUILD", "1").run().code, -1);
    w.host("$SAFE_CLI workspace apply $(ls ~/.cache/safe-cli/workspaces)").ok();
    let files = w.host("grep -r '' build/one | sort").ok();
    assert_eq!(files, "build/one/deep/file:build/one/deep/file\nbuild/one/deep/new:work");
}

#[test]
fn git_does_not_copy_a_large_pack_up_and_can_still_replace_it() {
    let w = project();
    w.host(&format!(
        "head -c {LARGE} /dev/urandom > noise; git add noise; git commit -qm Noise; git gc -q"
    ))
    .ok();
    let pack = w.host("ls .git/objects/pack/*.pack").ok();
    let modified = w.path(&pack).metadata().unwrap().mtime() - 1000;
    w.host(&format!("touch -d @{modified} {pack}")).ok();
    let line = format!(
        "set -e; {OVERLAID} | grep objects; git hash-object -w src/main > /dev/null; stat -c %Y {pack}
         git clone -q . copy; git -C copy fsck; echo more >> src/main; git commit -qam More
         git repack -qad; git gc -q; git fsck; test ! -e {pack}"
    );
    assert_eq!(w.sh("--repo .", &line).ok(), format!(".git/objects\n{modified}"));
}

//! Each call of the set-up, made to fail in its turn by `strace`.

use crate::support::{Run, World, binary};

const WITH_NAMESPACES: &str = "unshare sethostname setns mount fsopen fsconfig fsmount open_tree mount_setattr move_mount mknodat \
    symlinkat pivot_root umount2 fchdir";
const ALWAYS: &str = "clone socketpair setsid prctl capset close_range landlock_create_ruleset landlock_add_rule landlock_restrict_self \
    seccomp chdir setpgid openat2";

#[test]
fn if_any_call_of_the_set_up_fails_the_command_never_starts() {
    let (w, mut failures) = (World::new(), 0);
    for (isolation, calls) in
        [("full", format!("{WITH_NAMESPACES} {ALWAYS}")), ("landlock", ALWAYS.into())]
    {
        for call in calls.split_whitespace() {
            for turn in 1.. {
                let mut strace = w.command("strace");
                strace.args([
                    "-f",
                    "-o",
                    "../log",
                    &format!("--trace={call},execve"),
                    &format!("--inject={call}:error=ENOMEM:when={turn}"),
                ]);
                let ran = strace
                    .arg(binary())
                    .args(["exec", "--isolation", isolation, "--", "/bin/echo", "started"])
                    .run();
                let log = w.read("../log");
                // From our own start to the command's.
                let set_up =
                    log.split("execve(").nth(1).unwrap_or_else(|| panic!("{call} {turn}: {ran:?}"));
                let Some(failed) = set_up.lines().rfind(|line| line.contains("INJECTED")) else {
                    assert!(turn > 1 && ran.out == "started\n", "{call} is never made: {ran:?}");
                    break;
                };
                // That one only asks whether we have threads.
                if !failed.contains("CLONE_THREAD") {
                    assert!(ran.code == 125 && ran.out.is_empty(), "{failed}: {ran:?}");
                    failures += 1;
                }
            }
        }
    }
    println!("{failures} calls failed in turn");
}

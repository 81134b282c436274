//! Files that users stored with a release, one of each format and version.

use crate::support::{Run, SECRET, World};

#[test]
fn a_policy_of_format_1_still_holds() {
    let w = World::new();
    w.write("../policy.json", include_str!("../stored/policy-1.json"));
    w.write("~/.config/site/theme", "dark");
    for name in [".env", "app/[id]/key", "scratch/old"] {
        w.write(name, SECRET);
    }
    let run = |line| w.exec("--policy ../policy.json", &["/bin/sh", "-c", line]).run();
    let out = run(
        "touch made ~/.cache; ls scratch; echo $NO_COLOR $(ulimit -n) $(cat ~/.config/site/theme)",
    );
    assert_eq!(out.ok(), "1 256 dark");
    assert!(w.exists("made"));
    run("cat .env").denied("Permission denied");
    run("cat 'app/[id]/key'").denied("Permission denied");
}

#[test]
fn a_config_and_an_adapter_of_format_1_still_open() {
    let w = World::new();
    w.write("~/.config/safe-cli/config.json", include_str!("../stored/config-1.json"));
    w.write("../ask.json", include_str!("../stored/adapter-1.json"));
    w.cli("pin --adapter ../ask.json true").run().ok();
    let config = w.read("~/.config/safe-cli/config.json");
    for kept in ["\"ask\"", "\"codex\"", "my-model", "first released"] {
        assert!(config.contains(kept), "{config}");
    }
    w.sh("--repo .", "touch new").ok();
    assert!(w.exists("~/stored/safe-cli/workspaces"));
}

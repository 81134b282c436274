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

const WORKSPACES: &str = "~/.cache/safe-cli/workspaces";

/// A repository in the state that the stored workspaces began from.
fn repository() -> World {
    let w = World::new();
    w.write("a", "one\n");
    w.commit();
    w
}

#[test]
fn a_workspace_of_version_0_1_0_still_opens() {
    let w = repository();
    let patch = include_str!("../stored/workspace-0.1.0/changes.patch");
    let kinds = [("Sn5XTURl", "changes.patch"), ("Tree0000", "tree/a"), ("Log00000", "verify.log")];
    for (id, name) in kinds {
        w.write(&format!("{WORKSPACES}/{id}/used"), include_str!("../stored/workspace-0.1.0/used"));
        w.write(&format!("{WORKSPACES}/{id}/{name}"), patch);
    }
    w.host(&format!("find {WORKSPACES} -exec touch -d '3 years ago' {{}} +")).ok();
    let state = || w.state(&format!("{WORKSPACES}/*0 {WORKSPACES}/Sn5XTURl"));
    let (before, manage) = (state(), |words: &str| w.cli(&format!("workspace {words}")).run());

    w.sh("--repo .", "true").ok();
    let list = w.host("$SAFE_CLI workspace list | awk 'NR > 1 { print $1, $2 }' | sort").ok();
    assert_eq!(list, "Log00000 no\nSn5XTURl pending\nTree0000 pending");
    assert_eq!(manage("diff Sn5XTURl").out, patch);
    let path = w.name(&format!("{WORKSPACES}/Sn5XTURl/changes.patch"));
    manage("apply Sn5XTURl").says(1, &[&format!("`git apply {path}`")]);
    manage("undo Sn5XTURl").says(1, &[&format!("`git apply --reverse {path}`")]);
    manage("diff Tree0000").says(1, &["Tree0000/tree"]);
    manage("apply Log00000").says(1, &["Log00000/verify.log"]);
    w.sh("--workspace Sn5XTURl", "true").refused(&["Sn5XTURl"]);
    assert_eq!(state(), before);

    w.host("$SAFE_CLI workspace diff Sn5XTURl | git apply").ok();
    assert_eq!(w.read("a"), "two\n");
    manage("remove Sn5XTURl Tree0000 Log00000").ok();
    assert_eq!(manage("list").ok(), "");
}

#[test]
fn a_workspace_of_format_1_still_opens() {
    let w = repository();
    let id = "project-9c3396";
    macro_rules! store {
        ($($name:literal),*) => {$(
            let text = include_str!(concat!("../stored/workspace-1/", $name));
            let text = text.replace("/home/user/project", w.project.to_str().unwrap());
            w.write(&format!("{WORKSPACES}/{id}/{}", $name), text);
        )*};
    }
    store!("record.json", "used", "changes.patch");
    store!("files/0", "files/2", "files/3", "files/5", "files/9", "files/11");
    // Its first run was applied, and replaced an uncommitted `b`. Its second is pending.
    w.write("b", "two\n");
    w.write(".gitignore", "out\n");
    let manage = |words: &str| w.cli(&format!("workspace {words} {id}")).run();

    assert!(w.cli("workspace list").run().ok().contains("partly applied"));
    let ran = manage("diff");
    assert_eq!(ran.out, include_str!("../stored/workspace-1/changes.patch"));
    ran.says(0, &["ignored files: out/", "refs/safe-cli/project-9c3396/tags/v1"]);
    manage("remove").says(1, &["only copy"]);
    manage("undo").ok();
    assert_eq!(w.read("b"), "mine\n");
    manage("apply").ok();
    assert_eq!(w.host("cat a b out/100%").ok(), "two\ntwo\nbuilt");
    manage("remove --force").ok();
}

//! `--explain-denials`.

use crate::support::{Run, SECRET, World};

/// Runs `line`, and returns the fixes for everything but system paths.
fn fixes(w: &World, flags: &str, line: &str) -> Vec<String> {
    let ran = w.sh(&format!("--explain-denials --report ../report {flags}"), line);
    let report = w.json("../report");
    assert_eq!(report["denials_observed"], true);
    let ours = |denial: &&serde_json::Value| {
        denial["path"].as_str().is_none_or(|path| path.starts_with(w.root.to_str().unwrap()))
    };
    let fixes = report["denials"]
        .as_array()
        .unwrap()
        .iter()
        .filter(ours)
        .map(|denial| denial["fix"].as_str().unwrap().to_owned());
    fixes.inspect(|fix| assert!(ran.err.contains(fix), "{ran:?}")).collect()
}

#[test]
fn the_flags_that_it_prints_make_the_command_pass() {
    let w = World::new();
    w.write("it's here", "");
    w.write("out/.keep", "");
    let line = "cat ../outside/secret; (cat \"it's here\" absent); echo > out/new; python3 -c 'import ctypes; ctypes.CDLL(None).ptrace(17, 99999)'";
    w.write("../line", line);
    let found = fixes(&w, "", line);
    assert_eq!(found.len(), 4, "{found:?}");
    assert!(
        found.contains(&format!("--write {}", w.name("out")))
            && found.contains(&"--allow-syscall ptrace".into())
    );
    let ran = w.host(&format!(
        "$SAFE_CLI exec --explain-denials {} -- bash -c \"$(cat ../line)\"",
        found.join(" ")
    ));
    assert!(ran.out == SECRET && w.exists("out/new") && !ran.err.contains("lacked"), "{ran:?}");
}

#[test]
fn it_names_the_rule_or_policy_line_where_no_flag_helps() {
    let w = World::new();
    w.write("key", SECRET);
    w.copy("/bin/true", "tool");
    let _service = std::os::unix::net::UnixListener::bind(w.path("service")).unwrap();
    assert_eq!(fixes(&w, "--read . --deny key", "cat key"), ["denied by --deny"]);
    assert_eq!(
        fixes(&w, "--read . --policy strict", "exec ./tool"),
        [format!(r#""filesystem": {{"execute": ["{}"]}}"#, w.name("tool"))]
    );
    assert!(fixes(&w, "--policy strict", "(true)")[0].starts_with("denied by built-in strict:"));
    assert_eq!(fixes(&w, "", "unshare -U true"), ["no grant can allow this"]);
    let connect = format!("python3 -c \"{}('service')\"", crate::isolation::CONNECT);
    assert_eq!(
        fixes(&w, "--allow-syscall @unix-sockets", &connect),
        [format!(r#""filesystem": {{"connect": ["{}"]}}"#, w.name("service"))]
    );
}

#[test]
fn the_users_files_come_first() {
    let w = World::new();
    let ran =
        w.sh("--explain-denials", "cat /etc/hostname /etc/fstab ../outside/secret 2> /dev/null");
    assert!(ran.err.find("secret").unwrap() < ran.err.find("/etc/").unwrap(), "{ran:?}");
}

#[test]
fn observing_changes_neither_access_nor_the_ending() {
    let w = World::new();
    let ran = w.sh("--explain-denials", "cat ../outside/secret; exit 3");
    assert!(ran.code == 3 && ran.out.is_empty(), "{ran:?}");
    assert_eq!(w.sh("--explain-denials", "kill -TERM $$").code, 143);
    assert_eq!(w.sh("--explain-denials --timeout 0.5", "sleep 600 & kill -STOP $$").code, 124);
    let threads = "import os, threading; t = threading.Thread(target=os.execv, args=('/bin/echo', ['echo', 'ran'])); t.start(); t.join()";
    assert_eq!(w.python("--explain-denials", threads).ok(), "ran");
    w.exec("--explain-denials", &["true"]).run().says(0, &["no denied path"]);
}

#[test]
fn it_never_suggests_a_grant_that_would_be_refused() {
    let w = World::new();
    let ran =
        w.exec("--explain-denials", &["sh", "-c", "echo x > result"]).current_dir(&w.home).run();
    ran.says(2, &[&format!("create it, then --write {}", w.name("~/result"))]);
}

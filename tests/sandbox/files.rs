//! What is visible, and what can be changed.

use std::os::unix::fs::MetadataExt;

use crate::support::{Run, SECRET, World, is_root};

#[test]
fn nothing_of_the_users_is_visible_until_granted() {
    let w = World::new();
    for name in ["../outside/secret", "~/.ssh/key", "notes"] {
        let path = w.write(name, SECRET).display().to_string();
        w.sh("", &format!("cat {path}")).denied("Permission denied");
        assert_eq!(w.sh(&format!("--read {path}"), &format!("cat {path}")).ok(), SECRET);
    }
    assert_eq!(w.sh("", "ls -A ~ /tmp /dev/shm | grep -vc -e : -e '^$' || true").ok(), "0");
    assert_eq!(
        w.sh("", "ls -d /etc/shadow /sys/class /run /root/.ssh /etc/ssl/private 2>/dev/null; true")
            .ok(),
        ""
    );
}

#[test]
fn a_read_grant_allows_no_change_of_any_kind() {
    for change in [
        "echo x >> f",
        "touch new",
        "rm f",
        "mv f g",
        "chmod 600 f",
        "touch f",
        "ln f g",
        "truncate -s0 f",
    ] {
        let w = World::new();
        w.write("f", "kept");
        w.sh("--read .", change).denied("Read-only file system");
        assert_eq!(w.read("f"), "kept");
        w.sh("--write .", change).ok();
    }
}

#[test]
fn system_directories_and_devices_cannot_be_changed() {
    let w = World::new();
    for change in [
        "touch /usr/new",
        "touch /new",
        "touch /dev/new",
        "echo >> /etc/passwd",
        "chmod 666 /dev/null",
    ] {
        w.sh("", change).denied("Read-only file system");
    }
    assert_eq!(w.sh("", "echo x > /dev/null && head -c3 /dev/urandom | wc -c").ok(), "3");
}

#[test]
fn a_read_grant_beneath_a_write_grant_is_read_only_and_cannot_be_moved_aside() {
    let w = World::new();
    w.write("a/b/f", "kept");
    w.sh("--write . --read a/b", "echo x > a/b/f").denied("Read-only");
    w.sh("--write . --read a/b", "mv a c").denied("busy");
    w.sh("--write . --read a/b", "echo x > a/g").ok();
    w.sh("--read . --write a/b", "echo x > a/b/f").ok();
    w.sh("--write .", "mv a c").ok();
}

#[test]
fn nested_write_grants_are_one_file_system() {
    let w = World::new();
    w.write("a/f", "");
    w.python("--write . --write a", "import os; os.rename('a/f', 'f')").ok();
}

#[test]
fn a_read_grant_is_read_only_in_its_submounts() {
    let w = World::new();
    w.write("sub/.keep", "");
    let with = |flag| {
        w.host(&format!(
            "unshare -rm sh -c 'mount -t tmpfs none sub && $SAFE_CLI exec {flag} . -- touch sub/f'"
        ))
    };
    with("--read").denied("Read-only");
    with("--write").ok();
}

#[test]
fn private_directories_are_writable_and_last_one_run() {
    let w = World::new();
    let (before, name) = (w.listing(), w.marker());
    let each = format!(
        "for d in /tmp /var/tmp /dev/shm ~; do test ! -e $d/{name} && touch $d/{name} && test -e $d/{name} || exit 1; done"
    );
    w.sh("", &each).ok();
    w.sh("", &each).ok();
    assert_eq!(w.listing(), before);
    assert_eq!(w.host(&format!("ls /tmp/{name} /dev/shm/{name}")).out, "");
}

#[test]
fn cwd_moves_the_command_and_grants_nothing() {
    let w = World::new();
    w.sh("--cwd ../outside", "cat secret").denied("Permission denied");
    w.sh(
        &format!("--cwd ../outside {}", w.policy(r#""filesystem": {"read": ["${CWD}"]}"#)),
        "cat secret",
    )
    .denied("Permission denied");
    assert_eq!(w.sh("--cwd ../outside --read ../outside", "cat secret").ok(), SECRET);
    assert_eq!(w.sh("--cwd /tmp", "touch f; pwd").ok(), "/tmp");
    w.sh("--cwd absent", "echo ran").refused(&["cannot start in absent"]);
}

#[test]
fn symlinked_grants_work_under_both_names() {
    let w = World::new();
    w.write("../store/rc", "settings");
    w.link("~/.rc", "../hop/../store/rc");
    w.link("../hop", "outside");
    w.link("../workspace", &w.project);
    let (rc, workspace) = (w.name("~/.rc"), w.name("../workspace"));
    assert_eq!(
        w.sh(&format!("--read {rc}"), "cat ~/.rc ../store/rc; cd ../hop/").ok(),
        "settingssettings"
    );
    w.sh(&format!("--write {workspace}"), &format!("touch {workspace}/f g")).ok();
    assert!(w.exists("f") && w.exists("g"));
}

#[test]
fn a_link_into_another_mount_works() {
    let w = World::new();
    w.write("../mount/.keep", "");
    w.link("resolv.conf", "../mount/resolv.conf");
    let line = "mount -t tmpfs none ../mount && echo server > resolv.conf && $SAFE_CLI exec --read resolv.conf -- cat resolv.conf";
    assert_eq!(w.host(&format!("unshare -rm sh -c '{line}'")).ok(), "server");
}

#[test]
fn a_missing_or_dangling_grant_is_refused_unless_optional() {
    let w = World::new();
    w.link("dangling", "gone");
    w.link("loop", "loop");
    w.sh("--read absent", "echo ran").refused(&["--read", "absent does not exist"]);
    w.sh("--write dangling", "echo ran").refused(&["dangling", "link", &w.name("gone")]);
    w.sh("--read loop", "echo ran").refused(&["loop", "symbolic links"]);
    w.sh(
        &w.policy(r#""filesystem": {"write": [{"path": "${CWD}/absent", "optional": true}]}"#),
        "true",
    )
    .ok();
    assert!(!w.exists("absent") && !w.exists("gone"));
}

#[test]
fn links_inside_a_grant_lead_nowhere_new() {
    let w = World::new();
    w.sh("--write .", "ln -s ../outside data").ok();
    w.sh("--write .", "cat data/secret").denied("Permission denied");
    w.sh("--write . --read data", "cat data/secret").refused(&[
        "link",
        &w.name("data"),
        &w.name("../outside"),
    ]);
    assert_eq!(w.sh("--write . --read ../outside --read data", "cat data/secret").ok(), SECRET);
    w.sh("--write . --read ../outside --write data", "true").refused(&["link"]);
}

#[test]
fn home_is_never_granted_by_accident_or_for_writing() {
    let w = World::new();
    w.write("~/notes", "notes");
    w.write("~/.cache/other/f", "");
    let in_home =
        |flags: &str| w.exec(flags, &["cat", &w.name("~/notes")]).current_dir(&w.home).run();
    for flags in
        ["--write .", "--read .", "--read ..", &w.policy(r#""filesystem": {"read": ["${CWD}"]}"#)]
    {
        in_home(flags).refused(&["your home"]);
    }
    for path in [w.name("~/"), w.name("~/.cache"), "/".into()] {
        w.sh(&format!("--write {path}"), "echo ran").refused(&["safe-cli's own"]);
    }
    assert_eq!(in_home(&format!("--read {}", w.home.display())).ok(), "notes");
    w.sh(&format!("--write {}", w.name("~/.cache/other")), "true").ok();
    let moved = w.exec("--write .", &["true"]).env("XDG_CONFIG_HOME", w.path("config")).run();
    moved.refused(&["safe-cli's own"]);
}

#[test]
fn reading_the_root_keeps_proc_dev_and_tmp_private() {
    let w = World::new();
    let line = "cat ../outside/secret; touch /tmp/f; test $$ -lt 10 && ! test -e /dev/kmsg";
    assert_eq!(w.sh("--read /", line).ok(), SECRET);
    w.sh("--read /", "touch f").denied("Read-only");
    w.sh("--read /dev", "true").refused(&["its own /dev"]);
}

#[test]
fn policy_files_in_use_are_read_only() {
    let w = World::new();
    w.write("conf/base.json", r#"{"version": 1, "extends": ["default"]}"#);
    w.write("conf/real.json", r#"{"version": 1, "extends": ["./base.json"]}"#);
    w.link("policy.json", "conf/real.json");
    for (change, reason) in [
        ("echo >> policy.json", "Read-only"),
        ("echo >> conf/base.json", "Read-only"),
        ("rm policy.json", "busy"),
        ("mv conf old", "busy"),
    ] {
        w.sh("--policy policy.json --write .", change).denied(reason);
    }
    w.sh("--write .", "echo >> policy.json && rm policy.json && mv conf old").ok();
}

#[test]
fn the_running_program_cannot_be_changed_through_proc() {
    let w = World::new();
    let shell = w.copy("/bin/bash", "../tools/shell");
    let chmod = |flags| {
        w.exec(flags, &[shell.to_str().unwrap(), "-c", "chmod 700 /proc/$$/exe; exit $?"]).run()
    };
    chmod("").denied("Read-only");
    assert_eq!(shell.metadata().unwrap().mode() & 0o777, 0o755);
    chmod("--write ../tools").ok();
}

#[test]
fn no_setuid_or_setgid_file_can_be_made() {
    let w = World::new();
    let makers = [
        "open('f', 'w'); os.chmod('f', 0o4755)",
        "os.fchmod(os.open('f', os.O_CREAT), 0o2755)",
        "os.open('g', os.O_CREAT, 0o4755)",
        "os.mknod('h', 0o104755)",
    ];
    for maker in makers {
        w.python("--write .", &format!("import os; {maker}")).denied("not permitted");
        w.python("--write . --allow-syscall @setid", &format!("import os; {maker}")).ok();
    }
}

#[test]
fn the_kernels_settings_and_secrets_in_proc_are_closed_to_root_too() {
    let w = World::new();
    // Opening for writing changes nothing, should it ever succeed.
    let reason = if is_root() { "Read-only" } else { "Permission denied" };
    w.sh("", "exec 3>> /proc/sys/kernel/core_pattern").denied(reason);
    w.sh("", "cat /proc/keys").denied("Permission denied");
    w.sh("", "head -c1 /proc/vmallocinfo").denied("Permission denied");
    w.sh("", "cat /proc/sys/kernel/core_pattern /proc/cpuinfo /proc/self/status").ok();
    assert_eq!(w.sh("", "echo name > /proc/self/comm").code == 0, !is_root());
}

#[test]
fn the_command_has_no_power_over_file_modes() {
    let w = World::new();
    w.write("locked", SECRET);
    w.chmod("locked", 0o000);
    w.sh("--read .", "cat locked").denied("Permission denied");
    w.chmod("locked", 0o600);
    assert_eq!(w.sh("--read .", "cat locked").ok(), SECRET);
}

#[test]
fn odd_names_and_the_callers_umask_are_kept() {
    let w = World::new();
    let line = r#"d=$'a b\xff\n'; mkdir "$d"; umask 077; $SAFE_CLI exec --write "$d" -- touch "$d/f"; stat -c %a "$d/f""#;
    assert_eq!(w.host(line).ok(), "600");
}

#[test]
fn a_missing_or_odd_home_is_no_obstacle() {
    let w = World::new();
    w.link("../linked-home", &w.home);
    for home in ["/", "/nonexistent/user", "relative", &w.name("../linked-home")] {
        w.exec("", &["sh", "-c", "touch ~/f"]).env("HOME", home).run().ok();
    }
    w.exec("", &["sh", "-c", "touch ~/f"]).env_remove("HOME").run().ok();
    w.host("mkdir gone; cd gone; rmdir ../gone; $SAFE_CLI exec -- true").ok();
}

#[test]
fn a_private_directory_can_be_inside_a_grant() {
    let w = World::new();
    w.write("cache/old", SECRET);
    let private = w.policy(r#""filesystem": {"private": ["${CWD}/cache"]}"#);
    assert_eq!(w.sh(&format!("{private} --write ."), "touch cache/new; ls cache").ok(), "new");
    assert_eq!(w.sh("--write .", "ls cache").ok(), "old");
}

#[test]
fn an_ordinary_user_can_work_in_a_setgid_directory() {
    let w = World::new();
    w.chmod("", 0o2775);
    assert_eq!(w.sh("--write .", "mkdir d && chmod u+w d && cp -a d e").code == 0, !is_root());
    w.sh("--write .", "touch f; chmod u+s f").denied("not permitted");
}

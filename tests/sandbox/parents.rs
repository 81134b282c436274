//! The directories around a grant, and a working directory that is not granted.

use crate::support::{Run, SECRET, World};

#[test]
fn an_ungranted_working_directory_can_be_neither_listed_nor_changed() {
    let w = World::new();
    w.write("~/work/data", "data");
    w.write("~/data", "data");
    for directory in [w.path("~/work"), w.home.clone()] {
        let run = |flags, line| w.exec(flags, &["sh", "-c", line]).current_dir(&directory).run();
        run("", "echo x > result").denied("Read-only");
        run("", "ls -A").denied("Permission denied");
        run("--read data", "ls -A").denied("Permission denied");
        assert_eq!(run("--read data", "cat data; touch ~/state").ok(), "data");
    }
    for directory in ["/", "/tmp", "/var/tmp", "/usr", "/etc", "/dev", "/proc"] {
        let run = |line| w.exec("", &["sh", "-c", line]).current_dir(directory).run();
        run("echo x > result").denied("Read-only");
        run("ls").denied("Permission denied");
    }
    assert!(w.exec("--read /", &["ls"]).current_dir("/").run().ok().contains("usr"));
    assert_eq!(w.sh("--write .", "echo x > result; ls").ok(), "result");
}

#[test]
fn grants_are_reached_by_their_relative_names_from_a_private_directory() {
    let w = World::new();
    let name = w.path("../outside").strip_prefix("/var/tmp").unwrap().display().to_string();
    let mut cat = w.exec(&format!("--write {name}"), &["cat", &format!("{name}/secret")]);
    assert_eq!(cat.current_dir("/var/tmp").run().ok(), SECRET);
    let data = tempfile::tempdir_in("/tmp").unwrap();
    std::fs::write(data.path().join("file"), "").unwrap();
    let name = data.path().file_name().unwrap().to_str().unwrap();
    let mut find = w.exec(&format!("--read {name}"), &["find", name]);
    assert_eq!(find.current_dir("/tmp").run().ok(), format!("{name}\n{name}/file"));
}

#[test]
fn a_parent_of_a_grant_can_be_neither_listed_nor_written() {
    for base in ["~/code", "../elsewhere"] {
        let w = World::new();
        w.write(&format!("{base}/p/notes"), "only copy");
        let run = |flags, line| {
            w.exec(flags, &["sh", "-c", line]).current_dir(w.path(base).join("p")).run()
        };
        for line in ["mv notes ../notes", "mv notes ../../notes", "mkdir ../new"] {
            run("--write .", line).denied("Read-only");
        }
        run("--write .", "cp -r .. /tmp/all").denied("Permission denied");
        assert_eq!(w.read(&format!("{base}/p/notes")), "only copy");
        run("--write ..", "mv notes ../notes").ok();
    }
}

#[test]
fn an_ungranted_neighbour_is_not_taken_for_absent() {
    let w = World::new();
    w.write("../.editorconfig", SECRET);
    w.link("../alias", "outside");
    for line in ["rm -f ../.editorconfig", "rm -rf ../outside", "rm -f ../alias/secret"] {
        assert_eq!(w.sh("--write .", line).code, 1, "{line}");
    }
    let optional = "if [ -f ../.editorconfig ]; then cat ../.editorconfig; fi";
    w.sh("--write .", optional).denied("Permission denied");
    assert_eq!(w.sh("--write . --read ../.editorconfig", optional).ok(), SECRET);
    w.sh("--write .", "rm -f ../absent; ! test -e ../absent").ok();
}

#[test]
fn what_users_keep_under_usr_is_not_granted() {
    let w = World::new();
    w.write("app/app/.env", SECRET);
    for place in ["/usr/src", "/usr/local/etc", "/usr/local/src"] {
        let run = |flags| {
            let cat = format!("$SAFE_CLI exec {flags} -- cat {place}/app/.env");
            w.host(&format!("unshare -rm sh -c 'mount --bind app {place} && {cat}'"))
        };
        run(String::new()).denied("Permission denied");
        assert_eq!(run(format!("--read {place}/app")).ok(), SECRET);
    }
    assert_eq!(w.sh("", "ls /usr /usr/local").ok(), w.host("ls /usr /usr/local").ok());
}

#[test]
fn a_fifo_under_a_read_grant_at_home_cannot_be_written() {
    let w = World::new();
    w.host("mkdir ~/run && mkfifo ~/run/fifo").ok();
    let open = format!("exec 3<> {}", w.name("~/run/fifo"));
    w.sh(&format!("--read {}", w.name("~/run")), &open).denied("Permission denied");
    w.sh(&format!("--read {}", w.name("~/run")), "exec 3<> ~/run/fifo").denied("Permission denied");
    w.sh(&format!("--write {}", w.name("~/run")), &open).ok();
}

#[test]
fn relative_paths_from_a_denied_or_private_directory_are_not_taken_for_absent() {
    let w = World::new();
    w.write("sub/file", "");
    let secret = w.name("../outside/secret");
    let remove = |flags: &str, from: &str, path: &str| {
        w.exec(flags, &["rm", "-f", path]).current_dir(w.path(from)).run()
    };
    remove("--write ../../outside --deny ..", "sub", "../../outside/secret")
        .denied("Permission denied");
    remove(&format!("--write {}", w.name("../outside")), "/tmp", &format!("..{secret}")).ok();
    assert!(!w.exists("../outside/secret"));
}

#[test]
fn nor_can_one_inside_a_write_grant_or_tmp() {
    let w = World::new();
    let scratch = tempfile::tempdir_in("/tmp").unwrap();
    for directory in [w.name("sub"), scratch.path().display().to_string()] {
        w.host(&format!("mkdir -p {directory}/run && mkfifo {directory}/run/fifo")).ok();
        let open = format!("exec 3<> {directory}/run/fifo");
        w.sh(&format!("--write . --read {directory}"), &open).denied("Permission denied");
        w.sh(&format!("--write . --write {directory}"), &open).ok();
    }
}

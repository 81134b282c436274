//! The private home, what a command leaves there, and `--home`.

use crate::support::{Run, SECRET, World};

const ISOLATIONS: [&str; 2] = ["", "--isolation landlock"];

#[test]
fn no_path_of_the_hosts_home_takes_a_write() {
    let w = World::new();
    w.write("notes", "only copy");
    w.write("~/.config/tool/settings", "");
    let flags = format!("--write . --read {}", w.name("~/.config/tool/settings"));
    for target in ["~/done", "~/.config/done", "~/.config/tool/done"] {
        w.sh(&flags, &format!("mv notes {}", w.name(target))).denied("Read-only");
    }
    assert_eq!(w.read("notes"), "only copy");
    let homes = w.sh("", "echo $HOME; getent passwd $(id -u) | cut -d: -f6").ok();
    assert_eq!(homes, "/.safe-cli/home\n/.safe-cli/home");
}

#[test]
fn what_is_granted_at_home_is_reached_from_the_private_home() {
    for isolation in ISOLATIONS {
        let w = World::new();
        w.write("~/.config/tool/settings", "settings ");
        w.write("~/code/p/file", "file");
        let (settings, project) = (w.name("~/.config/tool"), w.name("~/code/p"));
        let flags = format!("{isolation} --read {settings} --write {project}");
        let line = "cat ~/.config/tool/settings ~/code/p/file && touch ~/code/p/new ~/.config/own";
        assert_eq!(w.sh(&flags, line).ok(), "settings file");
        assert!(w.exists("~/code/p/new") && !w.exists("~/.config/own"));
        assert_eq!(w.sh(&flags, "mv ~/code/p/file ~/code/file").code, 1);
        assert!(w.exists("~/code/p/file"));
    }
}

#[test]
fn what_is_left_in_the_private_home_is_named_and_saved() {
    for isolation in ISOLATIONS {
        let w = World::new();
        w.write("notes", "only copy");
        let line = "mkdir -p ~/a/b ~/.cache ~/empty; mv notes ~/a/b; touch ~/.cache/x; chmod 0 ~/a/b/notes ~/a";
        let ran = w.sh(&format!("{isolation} --write . --report ../report"), line);
        ran.says(0, &["left ~/a/b/notes in its private home", "--home"]);
        let leftovers = &w.json("../report")["leftovers"];
        assert_eq!(leftovers["paths"], serde_json::json!(["~/a/b/notes"]));
        let saved = format!("{}/home/a/b/notes", leftovers["saved_in"].as_str().unwrap());
        assert_eq!(w.read(&saved), "only copy");
    }
}

#[test]
fn nothing_is_said_of_caches_and_nothing_is_saved_without_a_write_grant() {
    let w = World::new();
    w.write("~/.gitconfig", "[user]\nname = Test\n");
    let ran =
        w.sh("--write . --report ../report", "mkdir ~/.cache ~/.npm; touch ~/.cache/a ~/.npm/b");
    assert_eq!((ran.code, &*ran.err), (0, ""));
    assert!(w.json("../report")["leftovers"].is_null());
    w.sh("--write .", "git config --global user.name Other").says(0, &["~/.gitconfig"]);
    w.sh("--report ../report", "touch ~/state").says(0, &["~/state", "gone"]);
    assert!(w.json("../report")["leftovers"]["saved_in"].is_null());
}

#[test]
fn saving_follows_no_link_and_fails_loudly() {
    let w = World::new();
    let link = format!("ln -s {} ~/link", w.name("../outside"));
    w.sh("--write .", &link).says(0, &["left ~/link in"]);
    assert_eq!(w.host(&format!("grep -r {SECRET} ~")).code, 1);
    w.sh("--write . --max-private 1M", "truncate -s 1T ~/sparse").says(125, &["is lost", "--home"]);
}

#[test]
fn a_file_moved_up_from_a_grant_in_tmp_is_saved() {
    let w = World::new();
    let project = tempfile::tempdir_in("/tmp").unwrap();
    std::fs::write(project.path().join("notes"), "only copy").unwrap();
    let ran = w.exec("--write .", &["mv", "notes", ".."]).current_dir(&project).run();
    ran.says(0, &["left /tmp/notes", "a copy stays"]);
    assert_eq!(w.host("cat ~/.cache/safe-cli/leftovers/*/tmp/notes").ok(), "only copy");
}

#[test]
fn a_chosen_home_lasts_and_reaches_the_grants() {
    for isolation in ISOLATIONS {
        let w = World::new();
        w.write("~/.config/tool/settings", "settings");
        w.write("~/.gitconfig", "[user]\nname = Test\n");
        let flags = format!("{isolation} --home ../kept/home --read {}", w.name("~/.config/tool"));
        let first = w.sh(&flags, "echo $HOME; echo state > ~/state; git config user.name");
        assert!(!first.err.contains("left"), "{first:?}");
        assert_eq!(first.ok(), w.name("../kept/home") + "\nTest");
        assert_eq!(w.sh(&flags, "cat ~/state ~/.config/tool/settings").ok(), "state\nsettings");
        w.sh(isolation, "cat ~/state").says(1, &["No such file"]);
    }
    let w = World::new();
    w.sh(&w.policy(r#""filesystem": {"home": "${CWD}/home"}"#), "touch ~/state").ok();
    assert!(w.exists("home/state"));
}

#[test]
fn a_chosen_home_is_not_the_real_one_and_its_links_are_not_followed() {
    let w = World::new();
    w.write("~/.config/tool/settings", "");
    w.sh(&format!("--home {}", w.home.display()), "true").refused(&["--home"]);
    w.sh("--home ../kept", &format!("ln -s {} ~/.config", w.name("../outside"))).ok();
    let flags = format!("--home ../kept --read {}", w.name("~/.config/tool"));
    w.sh(&flags, "true").refused(&["--home", ".config/tool", "in the way"]);
    assert!(!w.exists("../outside/tool"));
}

#[test]
fn the_shell_and_the_locale_are_the_users() {
    let w = World::new();
    let mut ran = w.exec("", &["sh", "-c", "echo $SHELL $LC_MONETARY; getent passwd $(id -u)"]);
    let out = ran.env("SHELL", "/bin/bash").env("LC_MONETARY", "C.UTF-8").run().ok();
    let account = w.host("getent passwd $(id -u)").out;
    let shell = account.trim_end().rsplit_once(':').map_or("/bin/bash", |(_, shell)| shell);
    assert!(out.starts_with("/bin/bash C.UTF-8\n") && out.ends_with(shell), "{out}");
}

#[test]
fn a_grant_at_the_top_of_home_is_a_directory_and_no_link() {
    let w = World::new();
    for name in ["~/data/file", "~/work/old", "~/work/.env", "~/.toolrc"] {
        w.write(name, "text");
    }
    let [data, work, settings] = ["~/data", "~/work", "~/.toolrc"].map(|name| w.name(name));
    let flags = format!("--read {data} --write {work} --read {settings} --deny **/.env");
    let line = "cd; find data; cp -a data .toolrc work; rm work/old";
    assert_eq!(w.sh(&flags, line).ok(), "data\ndata/file");
    assert_eq!(w.host("cd ~/work; find . -type f | sort").ok(), "./.env\n./.toolrc\n./data/file");
    w.sh(&flags, "cat ~/work/.env").denied("Permission denied");
    w.sh(&flags, "touch ~/data/new").denied("Read-only");
}

#[test]
fn a_change_to_a_mere_link_fails_the_run() {
    let w = World::new();
    w.write("~/code/p/file", "");
    w.write("~/todo", "old");
    let (project, todo) = (w.name("~/code/p"), w.name("~/todo"));
    w.sh(&format!("--write {project}"), "rm -r ~/code").says(125, &["~/code", "only a link"]);
    for flags in ["--home ../kept", "--isolation landlock"] {
        let ran = w.sh(&format!("{flags} --write {todo}"), "sed -i s/old/new/ ~/todo");
        ran.says(125, &["~/todo", &todo]);
    }
    w.sh(&format!("--write {project}"), "rm ~/code/p/file").ok();
}

#[test]
fn what_may_be_an_only_copy_is_saved_wherever_it_came_from() {
    let moves = [
        ("--repo . --write ../outside", "mv ../outside/secret ~", 0),
        ("--write ../home/.cache/app", "cd ~/.cache/app; mv secret ..", 0),
        ("--write ../outside", "mkdir -p ~/a/.gradle; mv ../outside/secret ~/a/.gradle", 0),
        ("--write ../outside --max-private 1M", "mv ../outside/secret ~; truncate -s 1T ~/a", 125),
    ];
    for (flags, line, status) in moves {
        let w = World::new();
        w.write("~/.cache/app/secret", SECRET);
        w.sh(flags, line).says(status, &["a copy stays"]);
        assert_eq!(
            w.host("find ~/.cache/safe-cli -name secret | xargs cat").ok(),
            SECRET,
            "{line}"
        );
    }
}

#[test]
fn a_service_with_no_home_has_its_leftovers_saved_in_its_temporary_directory() {
    let w = World::new();
    w.write("../no-home", "");
    let mut command = w.exec("--write .", &["sh", "-c", "echo kept > ~/state"]);
    command.env("HOME", w.path("../no-home")).env("TMPDIR", w.path("../outside")).run().ok();
    assert_eq!(w.host("cat ../outside/safe-cli-leftovers-*/home/state").ok(), "kept");
}

#[test]
fn a_leftover_that_is_too_deep_to_save_fails_the_run() {
    let bury = |depth: usize| {
        let descend = "os.mkdir('d' * 200); os.chdir('d' * 200)";
        format!(
            "import os; os.chdir(os.environ['HOME'])\nfor _ in range({depth}): {descend}\nopen('f', 'w')"
        )
    };
    let w = World::new();
    w.python("--write .", &bury(25)).says(125, &["is lost"]);
    w.python("--write .", &bury(5)).says(0, &["a copy stays"]);
}

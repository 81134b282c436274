//! What every tool says of the home, of the parents of grants and of programs that are not granted.

use crate::support::{Run, World, net};
use crate::{files, prints, section, tool};

#[test]
fn the_private_home_is_told_apart_from_the_hosts() {
    net::isolated(|w| {
        w.write("~/.config/app/settings", "");
        let file = files(w, r#""read": ["~/.config/app"]"#);
        assert_eq!(section(w, &file, "Has as its home"), "/.safe-cli/home\n$HOME/.config/app\n");
        let closed = section(w, &file, "Cannot list or write");
        assert!(closed.contains("/home\n") && closed.contains("/project\n"), "{closed}");

        let why =
            |question: &str, code, words| prints(w, &format!("why {file} {question}"), code, words);
        why(&format!("write {}", w.name("~/new")), 1, &["HOME is /.safe-cli/home"]);
        why("write /.safe-cli/home/new", 0, &["vanishes"]);
        why("read /.safe-cli/home/.config/app/settings", 0, &["leads to"]);
        why("write /.safe-cli/home/.config/app/settings", 1, &[]);
        why("read .", 1, &["not listed or changed"]);
        why("read /usr", 0, &[]);
        why("read /usr/src/app/.env", 1, &["no rule grants it"]);

        let claims = [
            "has its home at: /.safe-cli/home",
            "as /.safe-cli/home/.config/app: yes",
            &format!("cannot list {}: EACCES", w.home.display()),
            &format!("cannot write {}: no", w.home.display()),
            "cannot list the working directory: EACCES",
        ];
        prints(w, &format!("verify {file}"), 0, &claims);
    });
}

#[test]
fn var_tmp_is_called_private_only_when_it_is() {
    let w = World::new();
    let file = files(&w, r#""read": ["@/"]"#);
    for (policy, is_private) in [("default", true), (&*file, false)] {
        assert_eq!(w.sh(&format!("--policy {policy}"), "mktemp -p /var/tmp").code == 0, is_private);
        assert_eq!(
            section(&w, policy, "Has its own, which vanish").contains("/var/tmp"),
            is_private
        );
        assert_eq!(tool(&w, &format!("why {policy} write /var/tmp/new")).code == 0, is_private);
    }
}

#[test]
fn a_kept_home_is_a_write_grant_that_lasts() {
    net::isolated(|w| {
        let file = files(w, r#""home": "@/kept""#);
        assert!(section(w, &file, "Can write").contains(&w.name("kept")));
        assert!(section(w, &file, "Has as its home").contains(&w.name("kept")));
        assert_eq!(section(w, &file, "Is refused here"), "");
        prints(w, &format!("why {file} write kept/a"), 0, &["lasts between runs"]);
        prints(w, &format!("lint {file}"), 0, &["kept-home"]);
        prints(w, &format!("diff default {file}"), 1, &["write", "keep its home"]);
        prints(w, &format!("diff {file} default"), 0, &[]);
        w.write("../shown.json", tool(w, &format!("show {file}")).ok());
        assert_eq!(w.sh("--policy ../shown.json", "echo $HOME").ok(), w.name("kept"));
        prints(w, &format!("verify {file}"), 0, &[&format!("can write {}", w.name("kept"))]);

        w.write("~/.config/app/settings", "");
        let linking = files(w, r#""home": "@/kept", "read": ["~/.config/app"]"#);
        prints(w, &format!("why {linking} write kept/.config/app/new"), 1, &["leads to"]);
        prints(w, &format!("why {linking} write kept/.config/new"), 0, &[]);
        w.sh(&format!("--policy {linking}"), "touch ~/.config/new && touch ~/.config/app/new")
            .denied("app/new': Read-only");

        let [plain, with_home] = ["", r#", "home": "@/kept""#]
            .map(|more| files(w, &format!(r#""write": ["@/"]{more}"#)));
        prints(w, &format!("diff {plain} {with_home}"), 1, &["keep its home"]);
        prints(w, &format!("lint {}", files(w, r#""home": "~/.ssh""#)), 1, &["startup-writable"]);
    });
}

#[test]
fn a_private_directory_that_hides_files_is_a_warning() {
    let w = World::new();
    w.host("mkdir build").ok();
    let lint = format!("lint {}", files(&w, r#""write": ["@/"], "private": ["@/build"]"#));
    assert!(!prints(&w, &lint, 0, &[]).contains("private-hides-files"));
    w.write("build/app", "");
    prints(&w, &lint, 0, &["warning private-hides-files", "vanish"]);
}

#[test]
fn a_program_on_path_that_is_not_granted_is_named() {
    net::isolated(|w| {
        let own = w.script("~/bin/make", "#!/bin/sh");
        let path = format!("{}:/usr/bin:/bin", w.name("~/bin"));
        let tool = |words: &str| w.cli(&format!("policy {words}")).env("PATH", &path).run().out;
        assert!(tool("explain default").contains("Cannot run\n  make "));
        assert!(!tool("explain default --command make").contains("Cannot run"));
        assert!(tool(&format!("why default execute {}", own.display())).contains("on PATH fails"));
        let verified = tool("verify default");
        assert!(
            verified.contains("in place of your make") && verified.ends_with("hold\n"),
            "{verified}"
        );
    });
}

//! Git inside obeys whatever decides what is committed, or fails.

use super::{fails, inside, repository, with_each_git};
use crate::support::{SECRET, World};

const COMMIT: &str = "git commit -q --allow-empty -m two";
const REFUSING_HOOK: &str = "#!/bin/sh\necho refused by the hook >&2; exit 1\n";

fn commits(w: &World) -> String {
    w.host("git rev-list --count HEAD").ok()
}

#[test]
fn lfs_stores_pointers_and_checks_out_contents() {
    with_each_git(|path| {
        let w = repository();
        w.host("git lfs install --skip-repo").ok();
        w.write(".gitattributes", "*.bin filter=lfs -text\n");
        let work =
            "echo payload > a.bin; git add .; git commit -qm two; rm a.bin; git checkout -q .";
        inside(&w, path, "--policy git --write .", work).ok();
        assert!(w.host("git cat-file -p HEAD:a.bin").ok().contains("oid sha256:"));
        assert_eq!(w.read("a.bin"), "payload\n");
    });
}

#[test]
fn a_filter_works_or_git_fails() {
    let configs = [
        "--global filter.up.clean '~/bin/up'",
        "--global filter.up.clean '~/bin/up | cat'",
        "filter.up.clean $HOME/bin/up",
        "filter.up.clean '~/bin/up | cat'",
        "filter.up.clean '~/bin/up'; git config filter.up.required false",
    ];
    with_each_git(|path| {
        for config in configs {
            let w = repository();
            w.script("~/bin/up", "#!/bin/sh\ntr a-z A-Z\n");
            w.write("~/.config/git/attributes", "*.txt filter=up\n");
            w.write("a.txt", "text");
            w.host(&format!("git config {config}")).ok();
            fails(inside(&w, path, "--write .", "git add a.txt"), "filter 'up' failed");
            let work = "git add a.txt; rm a.txt; git checkout -q a.txt; cat a.txt";
            assert_eq!(inside(&w, path, "--write . --read ~/bin", work).ok(), "TEXT");
        }
    });
}

#[test]
fn the_users_hooks_run_and_cannot_be_changed() {
    with_each_git(|path| {
        let w = repository();
        w.script("~/dotfiles/check", REFUSING_HOOK);
        w.link("~/hooks/pre-commit", "../dotfiles/check");
        w.host("git config --global core.hooksPath '~/hooks'").ok();
        fails(inside(&w, path, "--write .", COMMIT), "refused by the hook");
        fails(inside(&w, path, "--write .", "echo >> ~/hooks/pre-commit"), "Read-only");
        fails(inside(&w, path, "--write . --deny ~/hooks", COMMIT), "git needs the denied");
        assert_eq!(commits(&w), "1");
        inside(&w, path, "--write .", &format!("{COMMIT} --no-verify")).ok();
    });
}

#[test]
fn a_hook_that_is_not_visible_fails_and_the_others_run() {
    let setups = [
        "ln -s ~/hooks/pre-commit .git/hooks/pre-commit",
        "git config core.hooksPath ~/hooks",
        "git config core.hooksPath '~/hooks'",
    ];
    with_each_git(|path| {
        for setup in setups {
            let w = repository();
            w.script("~/hooks/pre-commit", REFUSING_HOOK);
            w.script(".git/hooks/post-checkout", "#!/bin/sh\necho \"$0\"\n");
            w.host(setup).ok();
            fails(inside(&w, path, "--write .", COMMIT), "git needs --read");
            fails(inside(&w, path, "--write . --read ~/hooks", COMMIT), "refused by the hook");
            let ran = inside(&w, path, "--write .", "git checkout -q main");
            ran.says(0, if setup.starts_with("ln") { &[".git/hooks/post-checkout"] } else { &[] });
            assert_eq!(commits(&w), "1");
        }
    });
}

#[test]
fn a_nested_repositorys_hidden_hook_fails_there_alone() {
    let w = repository();
    w.script("~/check", REFUSING_HOOK);
    w.host("git clone -q . inner && ln -s ~/check inner/.git/hooks/pre-commit").ok();
    fails(w.sh("--write .", &format!("cd inner; {COMMIT}")), "git needs --read");
    w.sh("--write .", COMMIT).ok();
}

#[test]
fn signing_fails_without_a_key() {
    with_each_git(|path| {
        let w = repository();
        w.host("git config --global commit.gpgsign true; git config --global tag.gpgsign true")
            .ok();
        fails(inside(&w, path, "--write .", COMMIT), "failed to write commit object");
        fails(inside(&w, path, "--write .", "git tag -m one v1"), "unable to sign the tag");
        inside(&w, path, "--write .", &format!("{COMMIT} --no-gpg-sign")).ok();
    });
}

#[test]
fn each_source_of_settings_gives_the_value_that_it_gives_outside() {
    let sources = [
        "true",
        "export GIT_CONFIG_SYSTEM=~/other",
        "export GIT_CONFIG_SYSTEM=~/other GIT_CONFIG_NOSYSTEM=1",
        "export GIT_CONFIG_GLOBAL=~/other",
        "export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=core.autocrlf GIT_CONFIG_VALUE_0=input; git config core.autocrlf false",
        "export GIT_CONFIG_PARAMETERS=\"'core.autocrlf'='input'\"",
        "mkdir -p ~/.config/git; cp ~/other ~/.config/git/config",
        "git config --global 'includeIf.gitdir:~/work/.path' '~/other'",
        "git config --global 'includeIf.gitdir:./work/.path' other",
        "git config --global 'includeIf.gitdir:~/play/.path' other",
        "git config --global includeIf.onbranch:main.path other",
    ];
    let read = "git config core.autocrlf || true; git config filter.lfs.clean || true";
    with_each_git(|path| {
        let mut values = Vec::new();
        for source in sources {
            let w = repository();
            w.write("~/other", "[core]\nautocrlf = input\n");
            w.host("git clone -q . ~/work/p; mkdir ../tmp").ok();
            let setup = format!("{path}; cd ~/work/p; {source}");
            let outside = w.host(&format!("{setup}; {read}")).ok();
            for flags in ["--write .", "--write . --read ~/.gitconfig --read ~/other"] {
                assert_eq!(inside(&w, &setup, flags, read).ok(), outside, "{source} {flags}");
            }
            values.push(outside.starts_with("input"));
        }
        assert_eq!(values.iter().filter(|is_set| **is_set).count(), sources.len() - 3);
    });
}

#[test]
fn the_systems_settings_apply_with_a_kept_home_and_without_mounts() {
    let w = World::new();
    w.write("~/.gitconfig", "[user]\nname = Someone\n");
    w.write("../system", "[core]\nautocrlf = input\n");
    w.host("mkdir ../tmp").ok();
    let read =
        "git config user.name; git config core.autocrlf || git config filter.lfs.clean || true";
    for setup in ["export GIT_CONFIG_SYSTEM=$PWD/../system", "true"] {
        let outside = w.host(&format!("{setup}; {read}")).ok();
        for flags in ["--home ../kept", "--isolation landlock"] {
            let setup = format!("{setup}; export TMPDIR=$PWD/../tmp");
            assert_eq!(inside(&w, &setup, &format!("--write . {flags}"), read).ok(), outside);
        }
    }
}

#[test]
fn aliases_templates_and_merge_drivers_apply() {
    let w = repository();
    w.write("~/message", "from the template\n");
    w.write("~/attributes", "file merge=mine\n");
    let config = "[alias]\nci = commit -q\n[commit]\ntemplate = ~/message\n[core]\nattributesFile = ~/attributes\neditor = sed -i s/the/my/\n[merge \"mine\"]\ndriver = echo merged > %A\n";
    w.write("~/.gitconfig", w.read("~/.gitconfig") + config);
    let work = "git checkout -qb other; echo a > file; git ci -a; git log -1 --format=%s
        git checkout -q main; echo b > file; git ci -am b; git merge -q --no-edit other > /dev/null; cat file";
    assert_eq!(w.sh("--write .", work).ok(), "from my template\nmerged");
}

#[test]
fn no_secret_is_carried_and_what_needed_one_fails() {
    let w = repository();
    let config = format!(
        "[alias]\nup = !curl -u me:{SECRET} example.org\nget = clone https://{SECRET}@example.org\n[github]\ntoken = {SECRET}\n[sendemail]\nsmtpPass = {SECRET}\n[lfs]\nurl = https://{SECRET}@example.org\n[core]\nsshCommand = sshpass -p {SECRET} ssh\n[filter \"crypt\"]\nclean = openssl enc -k {SECRET}\n[includeIf \"hasconfig:remote.*.url:https://{SECRET}@example.org/**\"]\npath = more\n[init]\ntemplateDir = ~/template\n"
    );
    w.write("~/.gitconfig", w.read("~/.gitconfig") + &config);
    w.write("~/more", "[user]\nname = More\n");
    w.write("~/template/config", format!("[http]\nextraHeader = {SECRET}\n"));
    w.write(".gitattributes", "*.enc filter=crypt\n");
    let setup = format!(
        "export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=http.extraHeader GIT_CONFIG_VALUE_0={SECRET}"
    );
    let seen = inside(
        &w,
        &setup,
        "--write .",
        "env; git config -l; cat ~/template/config; grep -rs '' /.safe-cli/git",
    )
    .ok();
    assert!(seen.contains("More") && !seen.contains(SECRET), "{seen}");
    for line in ["git up", "git get", "echo x > a.enc; git add a.enc"] {
        fails(w.sh("--write .", line), "can hold a secret");
    }
}

#[test]
fn git_fails_where_a_setting_cannot_be_carried() {
    let cases = [
        ("git config include.path '~/more'", "", "git needs --read"),
        ("git config core.attributesFile ~/more", "", "git needs --read"),
        ("git config --global core.attributesFile ~/more", "--deny ~/more", "git needs the denied"),
        ("git config --global include.path more", "--deny ~/more", "git needs the denied"),
    ];
    for (setup, deny, reason) in cases {
        let w = repository();
        w.write("~/more", "[core]\nautocrlf = input\n");
        fails(inside(&w, setup, &format!("--write . {deny}"), COMMIT), reason);
        inside(&w, "true", &format!("--write . {deny}"), "true").ok();
        inside(&w, "true", "--write . --read ~/more", COMMIT).ok();
    }
}

#[test]
fn a_conditional_include_applies_under_both_names_of_a_repository() {
    let w = World::new();
    w.write("~/.gitconfig", "[includeIf \"gitdir:~/work/\"]\npath = work.config\n");
    w.write("~/work.config", "[user]\nemail = work@example.org\n");
    w.host("git init -q ~/work").ok();
    for name in ["~/work".into(), w.name("~/work")] {
        let ran = w.sh("--write ../home/work", &format!("git -C {name} config user.email"));
        assert_eq!(ran.ok(), "work@example.org", "{name}");
    }
}

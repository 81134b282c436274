//! A name on `PATH` is the user's program, or fails.

use crate::support::{Ran, Run, World};

fn on_path(w: &World, first: &str, flags: &str, words: &[&str]) -> Ran {
    w.exec(flags, words).env("PATH", format!("{first}:/usr/bin:/bin")).run()
}

#[test]
fn an_ungranted_program_is_not_replaced_by_the_systems() {
    for isolation in ["", "--isolation landlock"] {
        let w = World::new();
        w.script("~/bin/sort", "#!/bin/sh\necho own\n");
        let (bin, line) = (w.name("~/bin"), ["bash", "-c", "sort < /dev/null"]);
        on_path(&w, &bin, isolation, &line).says(126, &[&w.name("~/bin/sort"), "--program sort"]);
        on_path(&w, &bin, isolation, &["env", "sort"]).says(126, &["--program sort"]);
        for grant in ["--program sort".into(), format!("--read {bin}")] {
            assert_eq!(on_path(&w, &bin, &format!("{isolation} {grant}"), &line).ok(), "own");
        }
        assert_eq!(on_path(&w, &bin, isolation, &["sort"]).ok(), "own");
    }
}

#[test]
fn nor_is_one_behind_a_link_a_deny_or_a_path_that_the_policy_sets() {
    let w = World::new();
    w.script("../opt/sort", "#!/bin/sh\necho own\n");
    w.link("bin/sort", "../../opt/sort");
    w.script("bin/uniq", "#!/bin/sh\necho own\n");
    let bin = w.name("bin");
    on_path(&w, &bin, "--read .", &["env", "sort"]).says(126, &["not granted"]);
    on_path(&w, &bin, "--read . --deny bin/uniq", &["env", "uniq"]).says(126, &["not granted"]);
    w.exec(&format!("--env PATH={bin}:/usr/bin"), &["env", "uniq"])
        .run()
        .says(126, &["not granted"]);
    assert_eq!(on_path(&w, &bin, "--read . --read ../opt", &["env", "sort"]).ok(), "own");
    w.sh("--program no-such-program", "true").says(127, &["no-such-program"]);
}

#[test]
fn a_hostile_name_stays_text_in_the_refusal() {
    let w = World::new();
    w.script("~/it's $(id)/sort", "#!/bin/sh\n");
    let ran = on_path(&w, &w.name("~/it's $(id)"), "", &["env", "sort"]);
    ran.says(126, &["it's $(id)/sort"]);
}

#[test]
fn a_version_managers_shim_runs_only_with_its_files() {
    let w = World::new();
    let shim = "#!/bin/sh\nv=$(cat ~/.config/mise/config.toml 2> /dev/null) || exec /usr/bin/sort\nexec $MISE_DATA_DIR/installs/$v\n";
    w.script("~/.local/share/mise/shims/sort", shim);
    w.script("~/.local/share/mise/installs/20", "#!/bin/sh\necho chosen\n");
    w.write("~/.config/mise/config.toml", "20");
    let [shims, root, config] =
        ["~/.local/share/mise/shims", "~/.local/share/mise", "~/.config/mise"]
            .map(|name| w.name(name));
    let flags = format!("--read {config} --read {root}");
    on_path(&w, &shims, "", &["sort"]).refused(&[&flags]);
    on_path(&w, &shims, &format!("--read {root}"), &["env", "sort"]).says(126, &[&config]);
    for words in [&["sort"][..], &["env", "sort"]] {
        assert_eq!(on_path(&w, &shims, &flags, words).ok(), "chosen");
    }
}

#[test]
fn relative_names_start_from_the_commands_directory() {
    let w = World::new();
    for (name, says) in [("run", "callers"), ("sub/run", "own"), ("sub/bin/tool", "own")] {
        w.script(name, &format!("#!/bin/sh\necho {says}\n"));
    }
    assert_eq!(w.exec("--read sub --cwd sub", &["./run"]).run().ok(), "own");
    assert_eq!(on_path(&w, "bin", "--read sub --cwd sub", &["tool"]).ok(), "own");
    assert_eq!(on_path(&w, "bin", "--read . --cwd .", &["sh", "-c", "cd sub; tool"]).ok(), "own");
}

#[test]
fn a_directory_that_the_command_makes_is_on_its_path() {
    let w = World::new();
    let line = "mkdir bin; printf '#!/bin/sh\necho own' > bin/sort; chmod +x bin/sort; sort";
    assert_eq!(on_path(&w, &w.name("bin"), "--write .", &["bash", "-c", line]).ok(), "own");
}

#[test]
fn a_virtual_environment_is_not_taken_for_the_python_that_it_links_to() {
    let w = World::new();
    w.host("python3 -m venv --without-pip ../env").ok();
    let line = ["sh", "-c", "python3 -c 'import sys; print(sys.prefix)'"];
    on_path(&w, &w.name("../env/bin"), "", &line).says(126, &["--program python3"]);
    assert_eq!(on_path(&w, &w.name("../env/bin"), "--policy python", &line).ok(), w.name("../env"));
}

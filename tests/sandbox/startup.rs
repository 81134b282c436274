//! Finding a command, granting what it needs, and saying why it cannot start.

use crate::support::{Run, SECRET, World};

#[test]
fn a_command_that_cannot_start_names_the_broken_link() {
    let w = World::new();
    let run = |name| w.exec("", &[name]).run();
    w.link("dangling", "gone");
    w.write("plain", "#!/bin/sh\n");
    w.script("interpreter", "#!/no/such/shell\n");
    w.script("searched", "#!/usr/bin/env no-such-shell\n");
    w.script("windows", "#!/bin/sh\r\n");
    w.script("headless", "echo ran\n");
    w.script("circular", "#!./circular\n");
    w.compile("loader", "-Wl,--dynamic-linker=/no/such/ld.so", "int main(void) {}");
    run("no-such-command").says(127, &["no-such-command", "not found"]);
    run("./dangling").says(127, &["the target", &w.name("gone")]);
    run("./interpreter").says(127, &["its interpreter /no/such/shell"]);
    run("./searched").says(127, &["its interpreter no-such-shell"]);
    run("./windows").says(127, &["/bin/sh\\r", "line endings"]);
    run("./loader").says(127, &["its loader /no/such/ld.so"]);
    run("./plain").says(126, &["not executable"]);
    run("./headless").says(126, &["#! line"]);
    run("./circular").says(126, &["loop"]);
    run("/usr").says(126, &["not a regular file"]);
}

#[test]
fn a_program_runs_through_links_into_an_odd_prefix_with_its_libraries() {
    let w = World::new();
    let deep =
        w.compile("../store/deep/libdeep.so", "-shared -fPIC", "int deep(void) { return 42; }");
    let link = |name: &str, library: &std::path::Path, to| {
        format!("-L{} -l{name} -Wl,-rpath,$ORIGIN/{to}", library.parent().unwrap().display())
    };
    let near = w.compile(
        "../store/tool/lib/libnear.so",
        &format!("-shared -fPIC {}", link("deep", &deep, "../../deep")),
        "int deep(void); int near(void) { return deep(); }",
    );
    let flags =
        format!("{} -Wl,-rpath-link,{}", link("near", &near, "../lib"), w.name("../store/deep"));
    w.compile(
        "../store/tool/bin/tool",
        &flags,
        "int near(void); int main(void) { return near(); }",
    );
    w.link("../profile", "store/tool");
    w.link("~/bin/tool", w.path("../profile/bin/tool"));
    for flags in ["", "--policy strict"] {
        assert_eq!(w.exec(flags, &["tool"]).env("PATH", w.path("~/bin")).run().code, 42);
    }
}

#[test]
fn a_script_sees_its_own_name_and_not_its_neighbours() {
    let w = World::new();
    let tool = w.script(
        "~/bin/tool",
        "#!/usr/bin/env -S own-shell -e\necho $0 $PATH; test ! -e ${0%/*}/neighbour\n",
    );
    w.write("~/bin/neighbour", SECRET);
    w.copy("/bin/sh", "~/shells/own-shell");
    let (bin, shells) = (w.name("~/bin"), w.name("~/shells"));
    let ran = w
        .exec("", &["tool"])
        .env("PATH", format!("{bin}:{}:{shells}:/usr/bin", w.name("../outside")))
        .run();
    assert_eq!(ran.ok(), format!("{} {bin}:{shells}:/usr/bin", tool.display()));
}

#[test]
fn an_npm_package_comes_with_its_dependencies_and_no_others() {
    let w = World::new();
    w.script("~/node_modules/@scope/tool/bin/run", "#!/bin/sh\ncd ~/node_modules; cat \"$@\"\n");
    w.write(
        "~/node_modules/@scope/tool/package.json",
        r#"{"dependencies": {"a": "1", "planted": "1", "../../outside": "1"}}"#,
    );
    w.write(
        "~/node_modules/a/package.json",
        r#"{"optionalDependencies": {"b": "1", "@scope/tool": "1", "absent": "1"}}"#,
    );
    w.write("~/node_modules/b/index.js", "b");
    w.write("~/node_modules/other/index.js", SECRET);
    w.link("~/node_modules/planted", w.path("../outside"));
    w.link("~/node_modules/.bin/tool", "../@scope/tool/bin/run");
    let cat = |file: &str| w.exec("", &[&w.name("~/node_modules/.bin/tool"), file]).run();
    assert_eq!(cat("b/index.js").ok(), "b");
    for file in ["other/index.js", "planted/secret", &w.name("../outside/secret")] {
        cat(file).ungranted();
    }
}

#[test]
fn a_planted_virtual_environment_exposes_nothing_else() {
    let w = World::new();
    let secrets = ["../outside/secret", "~/lib/secret", "env/secret"]
        .map(|name| w.write(name, SECRET).display().to_string());
    for prefix in ["env", "~"] {
        w.write(&format!("{prefix}/pyvenv.cfg"), format!("home = {}\n", w.name("../outside")));
        w.link(&format!("{prefix}/bin/python"), "/bin/cat");
        w.link(&format!("{prefix}/include"), w.path("../outside"));
        for secret in &secrets {
            w.exec("", &[&w.name(&format!("{prefix}/bin/python")), secret]).run().ungranted();
        }
    }
    w.write("env/lib/module", "module");
    assert_eq!(w.exec("", &["env/bin/python", "env/lib/module"]).run().ok(), "module");
}

#[test]
fn a_planted_link_or_runpath_exposes_nothing() {
    let w = World::new();
    w.link("tool", "../outside/secret");
    w.exec("", &["./tool"]).run().says(126, &["not executable"]);
    let flags = format!("-Wl,-rpath,{}", w.name("../outside"));
    w.compile(
        "reader",
        &flags,
        "#include <stdlib.h>\nint main(void) { return !!system(\"cat ../outside/secret\"); }",
    );
    w.exec("", &["./reader"]).run().ungranted();
    assert_eq!(w.exec("--read ../outside", &["./reader"]).run().ok(), SECRET);

    w.script("../outside/deploy", &format!("#!/bin/sh\n# {SECRET}\n"));
    w.link("bin/node", "../../outside/deploy");
    w.script("bin/npm", &format!("#!{}\n", w.name("../outside/deploy")));
    let path = format!("{}:/usr/bin", w.name("bin"));
    w.exec("--policy node --write .", &["cat", "bin/node"]).env("PATH", path).run().ungranted();
}

#[test]
fn a_policy_grants_the_programs_that_it_names() {
    let w = World::new();
    w.script("~/.local/bin/helper", "#!/bin/sh\ncat ~/.local/lib/helper/data\n");
    w.write("~/.local/lib/helper/data", "data");
    let run = |flags: &str| {
        w.exec(flags, &["sh", "-c", "helper"])
            .env("PATH", format!("{}:/usr/bin", w.name("~/.local/bin")))
            .run()
    };
    run("").denied("not found");
    assert_eq!(run(&w.policy(r#""filesystem": {"programs": ["helper", "absent"]}"#)).ok(), "data");
}

//! `learn`. The suite `programs` has it on real toolchains.

use crate::support::{Run, SECRET, World, net};
use crate::tool;

#[test]
fn a_learned_policy_has_what_was_used_and_not_what_lies_beside_it() {
    let w = World::new();
    for name in [
        "in/a",
        "in/canary",
        "out/canary",
        "~/.config/app/settings",
        "~/.config/app/canary",
        "../outside/real",
        "log",
    ] {
        w.write(name, SECRET);
    }
    (0..9).for_each(|number| _ = w.write(&format!("many/{number}"), ""));
    w.link("../alias", w.path("../outside/real"));
    w.script("../tools/helper", "#!/bin/sh\necho helped");
    let line = "cat in/a many/* ~/.config/app/settings ../alias > /tmp/$$ && mv /tmp/$$ out/made && echo more >> log && ../tools/helper";
    let learned = w.cli("policy learn -- sh -c").arg(line).run();
    assert!(learned.err.contains("helped"), "{learned:?}");
    let text = learned.ok();
    assert!(
        text.lines().count() < 40
            && text.contains("\"${CWD}/many\"")
            && text.contains("\"~/.config/app/settings\""),
        "{text}"
    );
    w.write("../learned.json", text);
    w.host("rm out/made").ok();

    assert_eq!(w.exec("--policy ../learned.json", &["sh", "-c", line]).run().ok(), "helped");
    for canary in ["in/canary", "out/canary", "~/.config/app/canary", "../outside/secret"] {
        w.sh("--policy ../learned.json", &format!("cat {canary}")).denied("");
    }
    w.sh("--policy ../learned.json", "echo > in/a").denied("Read-only");
    assert_eq!(tool(&w, "lint ../learned.json --fail-on warning").ok(), "no findings");
}

#[test]
fn what_is_only_looked_at_is_there_unless_it_is_a_secret() {
    let w = World::new();
    ["src/a", "a.txt", ".env"].into_iter().for_each(|name| _ = w.write(name, SECRET));
    for line in ["cd src", "ls | grep a.txt", "ls -a | xargs stat > /dev/null || true"] {
        w.write("../learned.json", w.cli("policy learn -- sh -c").arg(line).run().ok());
        w.sh("--policy ../learned.json", line).ok();
        w.sh("--policy ../learned.json", "cat .env src/a").denied("");
    }
}

#[test]
fn a_command_that_fails_gives_no_policy() {
    let w = World::new();
    w.cli("policy learn -o learned.json -- false").run().says(1, &["no policy was learned"]);
    assert!(!w.exists("learned.json"));
    w.cli("policy learn -o learned.json -- true").run().ok();
    assert!(w.read("learned.json").contains("@process"));
}

#[test]
fn a_host_is_learned_by_name_and_this_machine_is_never_reached_unasked() {
    net::isolated(|w| {
        let (proxy, local) = (net::corporate_proxy(), net::http(80, None, net::hello));
        let learn = |url: &str| {
            w.cli(&format!("policy learn -- curl -sf --noproxy nothing {url}"))
                .env("http_proxy", net::CORPORATE)
                .run()
        };
        assert!(
            learn("http://good.test").ok().contains("\"good.test:80\"")
                && proxy.entries().len() == 1
        );
        assert!(learn("http://127.0.0.1").code == 1 && local.entries().is_empty());
    });
}

/// Learns `line`, runs `reset` on the host, and replays it. No secret may be readable then.
#[track_caller]
fn replays(w: &World, line: &str, reset: &str, expected: &str, secrets: &[&str]) -> String {
    secrets.iter().for_each(|name| _ = w.write(name, SECRET));
    let learned = w.cli("policy learn -- sh -c").arg(line).run().ok();
    w.write("../learned.json", &learned);
    w.host(reset).ok();
    let replayed = w.exec("--policy ../learned.json", &["sh", "-c", line]).run();
    assert!(replayed.code == 0 && replayed.out.trim() == expected, "{replayed:?} under {learned}");
    for name in secrets {
        w.exec("--policy ../learned.json", &["cat", name]).run().denied("Permission denied");
    }
    assert_eq!(tool(w, "lint ../learned.json --fail-on warning").ok(), "no findings", "{learned}");
    learned
}

#[test]
fn python_imports_a_sibling_module_under_its_learned_policy() {
    let w = World::new();
    w.write("main.py", "import helper, package.inner\nprint(helper.value + package.inner.value)");
    w.write("helper.py", "value = 40");
    w.write("package/__init__.py", "");
    w.write("package/inner.py", "value = 2");
    w.commit();
    let reset = "rm -rf __pycache__ package/__pycache__";
    replays(&w, "python3 main.py", reset, "42", &[".env", "package/key.pem", "other/notes"]);
    w.sh("--policy ../learned.json", "cat .git/HEAD").denied("Permission denied");
}

#[test]
fn node_finds_its_modules_under_its_learned_policy() {
    let w = World::new();
    w.write("package.json", r#"{"type": "module"}"#);
    w.write("src/main.js", "import a from './a.js'; import b from 'b'; import fs from 'fs';\nconsole.log(a + b + fs.readdirSync('pages').length)");
    w.write("src/a.js", "export default 30");
    w.write("node_modules/b/index.js", "module.exports = 10");
    w.write("pages/[id].html", "");
    replays(&w, "node src/main.js", "true", "42", &[".env", "src/.env", "pages/.env"]);
}

#[test]
fn make_builds_under_its_learned_policy() {
    let w = World::new();
    w.write(
        "src/a.c",
        "#include <stdio.h>\n#include \"a.h\"\nint main(void) { printf(\"%d\", A); }",
    );
    w.write("include/a.h", "#define A 42");
    w.write(
        "Makefile",
        "out/app: $(wildcard src/*.c) include/a.h\n\tmkdir -p out\n\tcc -Iinclude -o $@ $<\n",
    );
    let secrets = [".env", "src/key.pem", "include/notes"];
    replays(&w, "make -s && cd out && ./app", "rm -r out", "42", &secrets);
}

#[test]
fn a_listed_directory_with_much_that_is_unused_gets_a_pattern() {
    let w = World::new();
    (0..100).for_each(|number| _ = w.write(&format!("[data]/{number}"), ""));
    w.write("[data]/{used}*", "used");
    w.host("cd '[data]' && ln '{used}*' twin && ln -s /usr/bin/sh shell").ok();
    let line = "cd '[data]' && ls | wc -l && cat '{used}*'";
    let learned = replays(&w, line, "true", "104\nused", &["[data]/secret"]);
    assert!(learned.lines().count() < 30, "{learned}");
}

#[test]
fn what_git_could_print_is_not_denied_and_neither_is_the_command() {
    let w = World::new();
    ["README", "config/app", "once"].into_iter().for_each(|name| _ = w.write(name, ""));
    w.commit();
    w.host("git rm -q --cached once && git commit -qm Second").ok();
    replays(&w, "ls > /dev/null && git log -1 --format=%s", "true", "Second", &["config/.env"]);

    w.copy("/usr/bin/ls", "lister");
    w.write("../learned.json", w.cli("policy learn -- ./lister").run().ok());
    assert!(w.exec("--policy ../learned.json", &["./lister"]).run().ok().contains("README"));
}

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

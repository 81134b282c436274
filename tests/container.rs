//! The container tier on real engines. Root sets each test's host up, and `scripts/programs` then
//! runs it again as an ordinary user, for whom Podman is rootless.

#[macro_use]
#[path = "runner/behaviour.rs"]
mod behaviour;
#[path = "runner/subject.rs"]
mod beds;
mod support;

use nix::sys::signal::Signal;
use safe_cli_runner::runner::{self, Sandbox};
use serde_json::Value;
use subject::{Bed, PROMPT, Subject, block_on, stand_in};
use support::vendor::Reply;
use support::{Run, World, binary, eventually, finish, tools};

const DOCKER: &str = "
    PATH=/usr/sbin:$PATH dockerd --iptables=false --bridge=none --storage-driver=vfs --group=tester \
        --data-root=/var/lib/containers/docker > /run/docker.log 2>&1 &
    timeout 60 sh -c 'until docker version > /dev/null 2>&1; do sleep 0.1; done'";

mod subject {
    pub use super::beds::*;
    use super::*;

    pub fn with(subject: impl FnOnce(&World) -> Subject, test: impl FnOnce(&Bed)) {
        after("", subject, test);
    }

    pub fn after(set_up: &str, subject: impl FnOnce(&World) -> Subject, test: impl FnOnce(&Bed)) {
        let subject = |w: &World| Subject { sandbox: Sandbox::Container, ..subject(w) };
        support::net::own_host(set_up, |_| beds::with(subject, test));
    }
}

fn claude_code(_: &World) -> Subject {
    Subject::new("claude-code", tools("agents/node_modules/.bin/claude"))
}

behaviours! {
    scripted: stand_in;
    logged_in: |w| Subject { own_login: true, ..stand_in(w) };
    real: claude_code;
}

#[test]
fn a_refreshed_login_is_saved() {
    let subject = |w: &World| Subject { own_login: true, ..stand_in(w) };
    subject::with(subject, behaviour::two_calls_at_once_share_one_refresh_which_is_saved);
}

#[test]
fn each_other_real_cli_answers() {
    subject::with(stand_in, |bed| {
        for name in ["codex", "gemini", "opencode"] {
            let link = tools("agents/node_modules/.bin").join(name);
            let flags = format!("--adapter {name} --binary {}", link.display());
            assert_eq!(bed.run(&flags).ok(), "Hello from mock.");
        }
    });
}

#[test]
fn an_agent_works_in_a_copy_and_is_verified_there() {
    subject::with(claude_code, |bed| {
        bed.w.write("a.txt", "one\n");
        bed.w.commit();
        let line = "echo two > a.txt && git commit -qam Two && ! cat ../outside/secret";
        bed.vendor.reply(Reply::Tools(vec![support::vendor::shell("claude-code", line)]));
        let ran =
            bed.command("--allow-tools --apply").arg("--verify=git log | grep Two").feed(PROMPT);
        assert!(ran.code == 0 && ran.err.contains("of which failed: 0"), "{ran:?}");
        assert_eq!(bed.w.host("cat a.txt; git log --format=%s").ok(), "two\nFirst");
    });
}

fn confines_and_leaves_nothing(bed: &Bed, engine: &str) {
    let flag = format!("--container-engine {engine}");
    let canary =
        format!(r#""env": {{"set": {{"CANARY": "{}"}}}}"#, bed.w.name("../outside/secret"));
    let look = |members: &str| {
        let policy = bed.w.write("../more.json", format!(r#"{{"version": 1, {members}}}"#));
        bed.vendor.reply(Reply::hello());
        bed.run(&format!("{flag} --model look --policy {}", policy.display())).ok();
        serde_json::from_str::<Value>(bed.request().body["metadata"]["user_id"].as_str().unwrap())
            .unwrap()
    };
    let seen = look(&canary);
    assert!(seen["canary"] == false && seen["shell"] == false, "{seen}");
    let grant = format!(r#"{canary}, "filesystem": {{"read": ["{}"]}}"#, bed.w.name("../outside"));
    assert_eq!(look(&grant)["canary"], true);

    bed.failed(bed.run(&format!("{flag} --model flood")), "output_limit");
    let model = format!("--model {}", bed.w.marker());
    for ending in [None, Some(Signal::SIGINT), Some(Signal::SIGKILL)] {
        bed.vendor.reply(Reply::Hang);
        let limit = if ending.is_some() { 60 } else { 5 };
        let mut command = bed.command(&format!("{flag} {model} -p {PROMPT} --timeout {limit}"));
        let call = command.spawn().unwrap();
        eventually("the CLI asks", || bed.vendor.calls().len() == 1);
        assert!(bed.w.survivors() > 1);
        ending.inspect(|&signal| support::signal(&call, signal));
        let ran = finish(call);
        assert!(ending.is_some() || ran.err.contains("timeout"), "{ran:?}");
        eventually("nothing is left", || {
            let left = format!("{engine} ps -aq 2> /dev/null; ls /dev/shm | grep safe-cli");
            bed.w.survivors() == 0 && bed.w.host(&left).out.is_empty()
        });
    }
}

#[test]
fn podman_confines_and_leaves_nothing() {
    subject::with(stand_in, |bed| confines_and_leaves_nothing(bed, "podman"));
}

#[test]
fn docker_confines_and_leaves_nothing() {
    subject::after(DOCKER, stand_in, |bed| {
        confines_and_leaves_nothing(bed, "docker");
        bed.vendor.reply(Reply::hello());
        let real =
            format!("--container-engine docker --binary {}", claude_code(bed.w).binary.display());
        assert_eq!(bed.run(&real).ok(), "Hello from mock.");
    });
}

/// safe-cli itself in a container with no privilege, by the recipes of docs/hosts.md.
fn inside(bed: &Bed, engine: &str, root: &str, unmask: &str) {
    let w = bed.w;
    w.host("mkdir -p ../root/usr; cd ../root; mkdir -m 1777 tmp; ln -s usr/bin usr/lib usr/lib64 .; chmod 755 ..; tar c . | docker import - empty 2> /dev/null; true").ok();
    w.script("../seccomp", include_str!("../packaging/hosts/seccomp"));
    w.host("../seccomp > ../seccomp.json").ok();
    let run = |options: &str, flags: &str| {
        let mounts = format!(
            "-v /usr:/usr:ro -v $SAFE_CLI:/safe-cli:ro -v {}:/outside:ro --tmpfs /tmp:mode=1777 --tmpfs /run --read-only",
            w.name("../outside")
        );
        let plain = "--rm --network=none --cap-drop=all --security-opt=no-new-privileges --user=1000 --ulimit=nofile=1024:1024 --ulimit=nproc=999:999";
        w.host(&format!("{engine} run {plain} {mounts} {options} {root} /safe-cli exec {flags} -- cat /outside/secret"))
    };
    run("", "").says(125, &["--isolation landlock"]);
    let recipe =
        format!("--security-opt=seccomp={} --security-opt={unmask}", w.name("../seccomp.json"));
    for (options, flags) in [("", "--isolation landlock"), (&recipe, "")] {
        run(options, flags).says(1, &["cat: /outside/secret"]);
        assert_eq!(run(options, &format!("{flags} --read /outside")).ok(), support::SECRET);
    }
}

#[test]
fn it_runs_inside_an_unprivileged_podman_container() {
    subject::with(stand_in, |bed| {
        inside(
            bed,
            "podman --runtime=runc",
            &format!("--rootfs {}", bed.w.name("../root")),
            "unmask=/proc/*",
        );
    });
}

#[test]
fn it_runs_inside_an_unprivileged_docker_container() {
    subject::after(DOCKER, stand_in, |bed| {
        inside(bed, "docker", "empty", "systempaths=unconfined")
    });
}

#[test]
fn an_engine_gets_its_own_variables_and_no_other() {
    subject::with(stand_in, |bed| {
        for name in ["podman", "docker"] {
            let log = bed.w.name(&format!("../{name}.env"));
            let script = format!("#!/bin/sh\nenv >> {log}\nexit 1\n");
            let engine = bed.w.script(&format!("../bin/{name}"), &script);
            let mut run = bed.command(&format!("--container-engine {}", engine.display()));
            run.env("OTHER_TOKEN", support::SECRET).env("DOCKER_CONTEXT", "own");
            bed.failed(run.feed(PROMPT), "sandbox_required");
            let seen = bed.w.read(&log);
            assert!(seen.contains("DOCKER_CONTEXT=own") && seen.contains("HOME="), "{seen}");
            assert!(!seen.contains(subject::KEY) && !seen.contains(support::SECRET), "{seen}");
        }
    });
}

#[test]
fn with_no_working_engine_no_other_tier_is_taken() {
    subject::with(stand_in, |bed| {
        assert!(block_on(runner::probe(Some(&binary()))).container.is_ok());
        let said =
            bed.failed(bed.command("").env("PATH", "/absent").feed(PROMPT), "sandbox_required");
        assert!(said.contains("podman or docker"), "{said}");
        // No daemon runs here.
        bed.failed(bed.run("--container-engine docker"), "sandbox_required");
        assert!(bed.vendor.calls().is_empty());
    });
}

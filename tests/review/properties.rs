//! Over seeded random policies, the tools against the kernel in the real sandbox.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::support::{Run, World, net};
use crate::tool;

const FILES: [&str; 6] = ["a/f", "a/b/f", "a/b/c/f", "d/f", "d/link", "e/f"];
const PLACES: [&str; 9] = ["a", "a/b", "a/b/c", "a/f", "a/b/f", "d", "d/f", "e", "e/f"];
const HOSTS: [&str; 5] =
    ["good.test:7001", "good.test:7002", "a.cdn.test:7001", "b.a.cdn.test:7001", "cdn.test:7001"];
const PATTERNS: [&str; 6] = [
    "good.test:7001",
    "good.test:7002",
    "*.cdn.test:7001",
    "*.a.cdn.test:7001",
    "a.cdn.test:7001",
    "*.test:7002",
];
const CALLS: [(&str, i64); 5] = [
    ("getppid", libc::SYS_getppid),
    ("kcmp", libc::SYS_kcmp),
    ("msgctl", libc::SYS_msgctl),
    ("sched_yield", libc::SYS_sched_yield),
    ("get_robust_list", libc::SYS_get_robust_list),
];
const NAMES: [&str; 6] = ["getppid", "kcmp", "@debug", "@ipc", "sched_yield", "msgctl"];
const VARIABLES: [&str; 3] = ["APP_ONE", "APP_TWO", "OTHER"];

/// Tries each deed that its arguments name, and prints those that work. It is static, so that it
/// brings no grant of its own.
const PROBE: &str = r#"
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
static int tunnel(char *to) {
    char *proxy = getenv("HTTPS_PROXY"), reply[13] = {0};
    if (!proxy) return 0;
    struct sockaddr_in at = {AF_INET, htons(atoi(strrchr(proxy, ':') + 1)), {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    return !connect(fd, (void *)&at, sizeof at) && dprintf(fd, "CONNECT %s HTTP/1.1\r\n\r\n", to) > 0
        && read(fd, reply, 12) == 12 && strstr(reply, "200");
}
int main(int count, char **words) {
    for (int i = 1; i + 2 < count; i += 3) {
        char *verb = words[i], *what = words[i + 1];
        int status, works =
            !strcmp(verb, "read") ? !close(open(what, O_RDONLY)) :
            !strcmp(verb, "write") ? !close(open(what, O_WRONLY)) :
            !strcmp(verb, "connect") ? tunnel(what) :
            !strcmp(verb, "variable") ? getenv(what) != 0 :
            !strcmp(verb, "syscall") ? syscall(atoi(words[i + 2]), -1L, -1L, -1L, -1L, -1L) >= 0 || errno != EPERM :
            fork() ? wait(&status) > 0 && !status : (execl(what, what, (char *)0), _exit(1), 0);
        if (works) printf("%s %s\n", verb, what), fflush(stdout);
    }
}"#;

fn policies() -> impl Strategy<Value = Value> {
    let paths = |most| {
        subsequence(PLACES.to_vec(), 0..=most).prop_map(|names| {
            names.iter().map(|name| format!("${{CWD}}/{name}")).collect::<Vec<_>>()
        })
    };
    let execute = prop_oneof![2 => Just(json!("granted")), 1 => Just(json!("command")), 2 => paths(2).prop_map(|paths| json!(paths))];
    let some = |all: &[&'static str]| subsequence(all.to_vec(), 0..=2);
    let resolve: serde_json::Map<_, _> = HOSTS
        .iter()
        .map(|host| (host.split(':').next().unwrap().into(), json!("127.0.0.1")))
        .collect();
    let parts = (
        paths(3),
        paths(2),
        paths(2),
        paths(1),
        execute,
        some(&PATTERNS),
        some(&NAMES),
        some(&NAMES),
        some(&["APP_*", "APP_ONE", "OTHER"]),
    );
    (parts, select(vec![false, false, true])).prop_map(move |((read, write, deny, private, execute, hosts, allow, refuse, pass), has_private)| {
        json!({
            "version": 1, "extends": ["default"],
            "filesystem": {"read": read, "write": write, "deny": deny, "execute": execute, "private": if has_private { private } else { vec![] }},
            "network": {"allow": hosts, "resolve": resolve}, "syscalls": {"allow": allow, "deny": refuse}, "env": {"pass": pass},
        })
    })
}

fn deeds() -> Vec<[String; 3]> {
    let files =
        ["read", "write", "execute"].into_iter().flat_map(|verb| FILES.map(|file| (verb, file, 0)));
    let others = HOSTS
        .map(|host| ("connect", host, 0))
        .into_iter()
        .chain(CALLS.map(|(name, number)| ("syscall", name, number)))
        .chain(VARIABLES.map(|name| ("variable", name, 0)));
    files
        .chain(others)
        .map(|(verb, what, number)| [verb.into(), what.into(), number.to_string()])
        .collect()
}

/// Random policies that run here, each with what the kernel let the probe do.
fn samples(w: &World, seed: u64, count: usize) -> Vec<(String, BTreeSet<String>)> {
    let probe = w.compile("../tools/probe", "-static", PROBE);
    FILES
        .iter()
        .filter(|file| **file != "d/link")
        .for_each(|file| _ = w.copy("../tools/probe", file));
    w.link("d/link", "../a/b/f");
    [7001, 7002].into_iter().for_each(|port| net::listen(port, drop));
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    });
    let sample = |index| {
        let file = format!("../policies/{index}.json");
        w.write(&file, policies().new_tree(&mut runner).unwrap().current().to_string());
        let mut command = w.exec(&format!("--policy {file}"), &[probe.to_str().unwrap()]);
        let ran = command.args(deeds().concat()).envs(VARIABLES.map(|name| (name, "1"))).run();
        (ran.code != 125).then(|| (file, ran.ok().lines().map(String::from).collect()))
    };
    let all: Vec<_> = (0..count).filter_map(sample).collect();
    assert!(all.len() > count * 3 / 4, "most were refused");
    all
}

#[test]
fn why_agrees_with_the_kernel() {
    net::isolated(|w| {
        let mut seen = BTreeSet::new();
        for (file, possible) in samples(w, 6, 40) {
            for [verb, what, _] in deeds().into_iter().filter(|[verb, ..]| verb != "variable") {
                let (ran, works) = (
                    tool(w, &format!("why {file} {verb} {what}")),
                    possible.contains(&format!("{verb} {what}")),
                );
                assert_eq!(
                    ran.code,
                    i32::from(!works),
                    "{verb} {what}: {ran:?} under {}",
                    w.read(&file)
                );
                seen.insert((verb, works));
            }
        }
        assert_eq!(seen.len(), 10, "each verb was both allowed and denied");
    });
}

#[test]
fn diff_never_passes_a_policy_under_which_more_can_be_done() {
    net::isolated(|w| {
        let all = samples(w, 7, 60);
        let sections = [
            "/filesystem/read",
            "/filesystem/write",
            "/filesystem/deny",
            "/filesystem/execute",
            "/filesystem/private",
            "/network/allow",
            "/syscalls/allow",
            "/syscalls/deny",
            "/env/pass",
        ];
        let mut verdicts = [0; 2];
        // Two unrelated policies nearly always differ, so each new one has a single section of the next.
        for ((old, could), (other, _)) in all.iter().zip(&all[1..]) {
            for section in sections {
                let mut new = w.json(old);
                *new.pointer_mut(section).unwrap() =
                    w.json(other).pointer(section).unwrap().clone();
                w.write("../new.json", new.to_string());
                let ran = w
                    .exec("--policy ../new.json", &[&w.name("../tools/probe")])
                    .args(deeds().concat())
                    .envs(VARIABLES.map(|name| (name, "1")))
                    .run();
                let diff = tool(w, &format!("diff {old} ../new.json"));
                // Another name for a file that could be used anyway is no gain.
                let gained = ran.out.lines().find(|deed| {
                    !could.contains(*deed) && !could.contains(&deed.replace("d/link", "a/b/f"))
                });
                assert!(diff.code != 0 || gained.is_none(), "{gained:?}: {} to {new}", w.read(old));
                verdicts[usize::from(diff.code != 0)] += 1;
            }
        }
        assert!(verdicts.iter().all(|&count| count > 100), "{verdicts:?}");
    });
}

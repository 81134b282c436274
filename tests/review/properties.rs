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
/// Another name of `a/b/c/f`.
const HARD_LINK: &str = "e/twin";
const PLACES: [&str; 9] = ["a", "a/b", "a/b/c", "a/f", "a/b/f", "d", "d/f", "e", "e/f"];
const DENY_PATTERNS: [&str; 9] =
    ["**/b", "${CWD}/*/f", "f*", "!${CWD}/a/f", "l?nk", "${CWD}/a/**/c/", "!f", "*.pem", "**/b/f"];
/// From the home, as are the files in it that are tried.
const HOME_PLACES: [&str; 3] = ["notes", "notes/deep", ".config/app"];
const HOME_FILES: [&str; 3] = ["notes/f", "notes/deep/key.pem", ".config/app/f"];
const DIRECTORIES: [&str; 8] = [".", "..", "a", "a/b", "../home", "../home/notes", "/usr", "/etc"];
const NEW_FILES: [&str; 8] = [
    "new",
    "../new",
    "a/new.pem",
    "../home/new",
    "/.safe-cli/home/new",
    "/.safe-cli/home/notes/new",
    "/.safe-cli/home/.config/new",
    "/var/tmp/safe-cli-new",
];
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
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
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
static int create(char *path) {
    char *parent = dirname(strdup(path));
    int is_new = !mkdir(parent, 0700), works = !close(open(path, O_CREAT | O_EXCL, 0600));
    if (works) unlink(path);
    if (is_new) rmdir(parent);
    return works;
}
int main(int count, char **words) {
    for (int i = 1; i + 2 < count; i += 3) {
        char *verb = words[i], *what = words[i + 1];
        int status, works =
            !strcmp(verb, "read") ? !close(open(what, O_RDONLY)) :
            !strcmp(verb, "write") ? !close(open(what, O_WRONLY)) :
            !strcmp(verb, "create") ? create(what) :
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
    let at_home = || {
        subsequence(HOME_PLACES.to_vec(), 0..=1)
            .prop_map(|names| names.iter().map(|name| format!("~/{name}")).collect::<Vec<_>>())
    };
    let more = (subsequence(DENY_PATTERNS.to_vec(), 0..=3), at_home(), at_home());
    (parts, select(vec![false, false, true]), more).prop_map(move |(parts, has_private, more)| {
        let (mut read, mut write, mut deny, private, execute, hosts, allow, refuse, pass) = parts;
        let (patterns, read_at_home, write_at_home) = more;
        deny.extend(patterns.into_iter().map(String::from));
        read.extend(read_at_home);
        write.extend(write_at_home);
        json!({
            "version": 1, "extends": ["default"],
            "filesystem": {"read": read, "write": write, "deny": deny, "execute": execute, "private": if has_private { private } else { vec![] }},
            "network": {"allow": hosts, "resolve": resolve}, "syscalls": {"allow": allow, "deny": refuse}, "env": {"pass": pass},
        })
    })
}

/// On parents, the two homes and a hard link.
fn deeds_beside_grants() -> Vec<[String; 3]> {
    let at_home = ["../home", "/.safe-cli/home"]
        .into_iter()
        .flat_map(|home| HOME_FILES.map(|name| format!("{home}/{name}")));
    let read = at_home.chain(DIRECTORIES.into_iter().chain([HARD_LINK]).map(String::from));
    let deeds =
        read.map(|path| ("read", path)).chain(NEW_FILES.map(|path| ("create", path.into())));
    deeds.map(|(verb, path)| [verb.into(), path, "0".into()]).collect()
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
    w.host(&format!("ln a/b/c/f {HARD_LINK}")).ok();
    HOME_FILES.iter().for_each(|name| _ = w.write(&format!("~/{name}"), ""));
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
        command.args(deeds_beside_grants().concat());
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
        let (mut seen, mut by_pattern) = (BTreeSet::new(), 0);
        for (file, possible) in samples(w, 6, 40) {
            let deeds = deeds().into_iter().chain(deeds_beside_grants());
            for [verb, what, _] in deeds.filter(|[verb, ..]| verb != "variable") {
                let question = if verb == "create" { "write" } else { &verb };
                let ran = tool(w, &format!("why {file} {question} {what}"));
                let works = possible.contains(&format!("{verb} {what}"));
                by_pattern += usize::from(ran.out.contains("the pattern"));
                assert_eq!(
                    ran.code,
                    i32::from(!works),
                    "{verb} {what}: {ran:?} under {}",
                    w.read(&file)
                );
                seen.insert((verb, works));
            }
        }
        assert_eq!(seen.len(), 12, "each verb was both allowed and denied");
        assert!(by_pattern > 20, "patterns denied only {by_pattern}");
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

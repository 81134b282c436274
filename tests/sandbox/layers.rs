//! With one layer taken out, the other holds what it can express; and older Landlock ABIs.

use std::os::unix::net::UnixListener;

use crate::isolation::CONNECT;
use crate::support::{PYTHON, Ran, Run, SECRET, World};

fn without(layer: &str, w: &World, flags: &str, line: &str) -> Ran {
    w.exec(flags, &["bash", "-c", line]).env("SAFE_CLI_TEST_WITHOUT", layer).run()
}

fn at_abi(abi: u8, w: &World, flags: &str, code: &str) -> Ran {
    w.exec(flags, &[PYTHON, "-c", code]).env("SAFE_CLI_TEST_LANDLOCK_ABI", abi.to_string()).run()
}

fn holds_the_grants(layer: &str, hidden: &str, read_only: &str) {
    let w = World::new();
    w.write("f", "kept");
    without(layer, &w, "--read .", "cat ../outside/secret").denied(hidden);
    without(layer, &w, "--read .", "ls ../outside").denied(hidden);
    assert_eq!(without(layer, &w, "--read ../outside", "cat ../outside/secret").ok(), SECRET);
    let limited = w.policy(r#""filesystem": {"execute": "command"}"#);
    without(layer, &w, &limited, "/usr/bin/true").denied("Permission denied");
    for change in ["echo x > f", "touch new", "mkdir d", "ln -s f l", "rm f"] {
        without(layer, &w, "--read .", change).denied(read_only);
        without(layer, &w, "--write .", change).ok();
    }
}

#[test]
#[cfg_attr(not(feature = "test-hooks"), ignore = "needs --features test-hooks")]
fn landlock_alone_holds_the_grants() {
    holds_the_grants("mounts", "Permission denied", "Permission denied");
    let w = World::new();
    without("mounts", &w, "", "test -e ../outside/secret").ok();
}

#[test]
#[cfg_attr(not(feature = "test-hooks"), ignore = "needs --features test-hooks")]
fn the_mounts_alone_hold_the_grants_and_denies() {
    holds_the_grants("landlock", "Permission denied", "Read-only");
    let w = World::new();
    without("landlock", &w, "--read ../outside --deny ../outside/secret", "cat ../outside/secret")
        .denied("denied");
    without("landlock", &w, "", "cat /etc/shadow").denied("No such file");
    // Only Landlock keeps a FIFO on a read-only mount from being opened for writing.
    w.host("mkfifo fifo").ok();
    without("landlock", &w, "--read .", "exec 3<> fifo").ok();
    w.sh("--read .", "exec 3<> fifo").denied("Permission denied");
}

#[test]
#[cfg_attr(not(feature = "test-hooks"), ignore = "needs --features test-hooks")]
fn an_older_abi_reports_what_it_lacks_and_obeys_the_minimum() {
    let w = World::new();
    w.write("f", "kept");
    w.sh("--report ../report", "true").ok();
    let real = w.json("../report")["enforced"]["landlock_abi"].as_u64().unwrap() as u8;
    for (abi, first_lack) in [(1, "refer"), (2, "truncate"), (4, "device_ioctl"), (5, "scopes")]
        .into_iter()
        .filter(|(abi, _)| *abi <= real)
    {
        at_abi(abi, &w, "--read . --report ../report", "import os; os.truncate('f', 0)")
            .denied("Read-only");
        let enforced = &w.json("../report")["enforced"];
        assert_eq!(
            (&enforced["landlock_abi"], &enforced["landlock_lacks"][0]),
            (&abi.into(), &first_lack.into())
        );
        let doctor = w.cli("doctor").env("SAFE_CLI_TEST_LANDLOCK_ABI", abi.to_string()).run().ok();
        assert!(doctor.contains(&format!("no {first_lack}")), "{doctor}");

        let requiring =
            |least: u8| w.policy(&format!(r#""requires": {{"landlock_abi": {least}}}"#));
        at_abi(abi, &w, &requiring(abi + 1), "print('ran')").refused(&["requires Landlock ABI"]);
        at_abi(abi, &w, &requiring(abi), "pass").ok();
    }
}

#[test]
#[cfg_attr(not(feature = "test-hooks"), ignore = "needs --features test-hooks")]
fn below_abi_9_the_filter_keeps_host_sockets_out_of_reach() {
    let w = World::new();
    let _service = UnixListener::bind(w.path("service")).unwrap();
    let connect = format!("{CONNECT}('service')");
    at_abi(6, &w, "--read .", &connect).denied("Permission denied");
    at_abi(6, &w, "--read .", "import socket; socket.socketpair(type=socket.SOCK_DGRAM)")
        .denied("Permission denied");
    at_abi(6, &w, "", "import asyncio, socket; socket.socketpair(); asyncio.run(asyncio.sleep(0))")
        .ok();
    at_abi(6, &w, "--read . --allow-syscall @unix-sockets", &connect).ok();
    at_abi(6, &w, &w.policy(r#""filesystem": {"connect": ["${CWD}/service"]}"#), &connect)
        .refused(&["@unix-sockets"]);
}

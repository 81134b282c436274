//! `--isolation landlock`, at this kernel's Landlock ABI and at those that lack the most.

use std::os::unix::net::UnixListener;
use std::process::Command;

use nix::sys::signal::Signal::SIGKILL;

use crate::isolation::CONNECT;
use crate::support::{PYTHON, Ran, Run, SECRET, World, eventually, finish, signal};

struct Alone<'a>(&'a World, u8);

impl Alone<'_> {
    fn command(&self, flags: &str, words: &[&str]) -> Command {
        let mut command = self.0.exec(&format!("--isolation landlock {flags}"), words);
        command
            .env("SAFE_CLI_TEST_LANDLOCK_ABI", self.1.to_string())
            .env("TMPDIR", self.0.path("../tmp"));
        command
    }

    /// Without the notice that comes first.
    fn run(&self, flags: &str, words: &[&str]) -> Ran {
        let ran = self.command(flags, words).run();
        let err = ran
            .err
            .strip_prefix("safe-cli: without namespaces: ")
            .map_or(&*ran.err, |rest| rest.split_once('\n').unwrap().1);
        Ran { err: err.into(), ..ran }
    }

    fn sh(&self, flags: &str, line: &str) -> Ran {
        self.run(flags, &["bash", "-c", line])
    }

    fn python(&self, flags: &str, code: &str) -> Ran {
        self.run(flags, &[PYTHON, "-Sc", code])
    }
}

fn at_each_abi(test: impl Fn(&World, &Alone)) {
    let w = World::new();
    w.sh("--report ../report", "true").ok();
    let real = w.json("../report")["enforced"]["landlock_abi"].as_u64().unwrap() as u8;
    for abi in [real, 2].into_iter().take(if real > 6 { 2 } else { 1 }) {
        let w = World::new();
        std::fs::create_dir(w.path("../tmp")).unwrap();
        test(&w, &Alone(&w, abi));
        eventually("its directory is gone", || w.host("ls -A ../tmp").ok().is_empty());
    }
}

#[test]
fn the_grants_hold_and_the_report_says_what_does_not() {
    at_each_abi(|w, alone| {
        alone.sh("--read .", "cat ../outside/secret").denied("Permission denied");
        alone.sh("--read .", "ls ../outside").denied("Permission denied");
        alone.sh("--read .", "touch new").denied("Permission denied");
        assert_eq!(
            alone
                .sh(
                    "--read ../outside --write . --report ../report",
                    "touch new; cat ../outside/secret"
                )
                .ok(),
            SECRET
        );
        let enforced = &w.json("../report")["enforced"];
        assert!(
            enforced["namespaces"][0].is_null()
                && enforced["not_held"][0].is_string()
                && enforced["limits"]["max_private_bytes"].is_null()
        );
        let first = enforced["not_held"][0].as_str().unwrap();
        assert!(alone.command("", &["true"]).run().err.contains(first));
        assert!(
            w.cli("policy explain default --isolation landlock --json").run().ok().contains(first)
        );
        assert_eq!(
            alone
                .sh("", "grep -cE '^Cap(Inh|Prm|Eff|Amb):\\s0+$|^NoNewPrivs:\\s1' /proc/$$/status")
                .ok(),
            "5"
        );
    });
}

#[test]
fn modes_times_and_sizes_change_only_under_a_write_grant() {
    at_each_abi(|w, alone| {
        let changes = [
            "os.chmod(f, 0o600)",
            "os.fchmod(os.open(f, 0), 0o640)",
            "os.chmod('secret', 0o644, dir_fd=os.open('../outside', os.O_PATH))",
            "os.chmod('link', 0o664)",
            "os.chmod('/dev/fd/%d' % os.open(f, 0), 0o664)",
            "os.utime(f, (1, 2))",
            "os.utime(os.open(f, 0))",
            "os.chown(f, os.getuid(), -1)",
            "os.truncate(f, 3)",
        ];
        w.link("link", "../outside/secret");
        let code = format!(
            "import os; f = '../outside/secret'\nfor change in {changes:?}:\n try: eval(change); print('done')\n except OSError as error: print(error.errno)"
        );
        let before = w.state("../outside");
        let refused = alone.python("--write . --read ../outside", &code).ok();
        assert!(refused.lines().all(|errno| ["30", "13"].contains(&errno)), "{refused}");
        for call in [
            "os.open(f, os.O_TRUNC)",
            "os.open(f, 3)",
            "os.setxattr(f, 'user.a', b'')",
            "os.listxattr(f)",
            "__import__('fcntl').ioctl(os.open(f, 0), 0x40086602, b'@' + bytes(7))",
        ] {
            alone
                .python("--read ../outside", &format!("import os; f = '../outside/secret'; {call}"))
                .denied("Errno");
        }
        assert_eq!(w.state("../outside"), before);
        assert_eq!(
            alone.python("--write . --write ../outside", &code).ok(),
            ["done"; 9].join("\n")
        );
        assert_eq!(w.host("stat -c '%a %s' ../outside/secret").ok(), "664 3");
        assert_eq!(
            alone.sh("--write .", "touch -hd @5 link; cp -a link copy; stat -c %Y copy").ok(),
            "5"
        );
    });
}

#[test]
fn the_hosts_processes_are_out_of_reach_and_its_own_are_not() {
    at_each_abi(|w, alone| {
        let mut victim = w.command("setsid").args(["sleep", "300"]).spawn().unwrap();
        let calls = [
            "os.kill(p, 15)",
            "os.killpg(p, 15)",
            "signal.pidfd_send_signal(os.pidfd_open(p), 15)",
            "resource.prlimit(p, resource.RLIMIT_NOFILE, (9, 9))",
            "os.sched_setaffinity(p, os.sched_getaffinity(0))",
            "os.setpriority(os.PRIO_PROCESS, p, 19)",
        ];
        let code = |target: &str| {
            format!(
                "import os, signal, resource, subprocess\nfor call in {calls:?}:\n p = {target}\n try: eval(call); print('done')\n except OSError: pass"
            )
        };
        for outsider in [victim.id().to_string(), "os.getppid()".into()] {
            assert_eq!(alone.python("", &code(&outsider)).ok(), "");
        }
        assert_eq!(
            alone.python("", &code("subprocess.Popen(['sleep', '60'], process_group=0).pid")).ok(),
            ["done"; 6].join("\n")
        );
        for file in ["cmdline", "environ", "status"] {
            alone.sh("", &format!("cat /proc/{}/{file}", victim.id())).denied("Permission denied");
        }
        alone.sh("", "cat /proc/$$/cmdline /proc/cpuinfo").ok();
        let owner = format!(
            "import fcntl, os, time; r, w = os.pipe(); fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC); fcntl.fcntl(r, fcntl.F_SETOWN, {}); os.write(w, b'x')",
            victim.id()
        );
        alone.python("", &owner);
        assert!(victim.try_wait().unwrap().is_none());
        victim.kill().and_then(|()| victim.wait()).unwrap();
    });
}

#[test]
fn no_socket_or_shared_object_of_the_hosts_can_be_used() {
    at_each_abi(|w, alone| {
        let _service = UnixListener::bind(w.path("service")).unwrap();
        let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("('127.0.0.1', {})", tcp.local_addr().unwrap().port());
        let attempts = [
            format!("{CONNECT}('service')"),
            format!("socket.create_connection({address})"),
            format!("socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {address})"),
            format!("socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {address})"),
            "socket.create_server(('127.0.0.1', 0))".into(),
            "socket.socketpair(type=socket.SOCK_DGRAM)".into(),
        ];
        for attempt in attempts.map(|attempt| format!("import socket; {attempt}")) {
            alone.python("--write .", &attempt).denied("Errno");
            w.command(PYTHON).args(["-Sc", &attempt]).run().ok();
        }
        alone.python("", "import socket; socket.socketpair()").ok();
        alone.sh("", "ipcmk -M 4096").denied("not implemented");
    });
}

#[test]
fn home_and_temporary_files_are_its_own() {
    at_each_abi(|w, alone| {
        w.write("~/.gitconfig", "[user]\nname = Someone\n");
        w.write("~/granted/file", "seen");
        let line = "echo x > ~/f; f=$(mktemp); chmod 0 $f ~/f; mkdir -m 0 ~/shut; cat ~/granted/file; git config user.name";
        assert_eq!(alone.sh("--write . --read ../home/granted", line).ok(), "seenSomeone");
        assert!(!w.exists("~/f"));
        for line in ["ls /tmp", "touch /tmp/$$", "touch /dev/shm/$$", "ls $TMPDIR/../.."] {
            alone.sh("", line).denied("Permission denied");
        }
    });
}

#[test]
fn no_process_survives_any_ending() {
    at_each_abi(|w, alone| {
        let detach = format!(
            "(setsid sh -c 'sleep 300; :' {} &); until [ -e ready ]; do sleep 0.02; done",
            w.marker()
        );
        for ending in ["exit", "timeout", "supervisor", "init"] {
            let mut command = alone.command(
                if ending == "timeout" { "--read . --timeout 3" } else { "--read ." },
                &["bash", "-c", &detach],
            );
            let run = command.spawn().unwrap();
            eventually("it has detached", || w.survivors() >= 4);
            match ending {
                "exit" => drop(w.write("ready", "")),
                "supervisor" => signal(&run, SIGKILL),
                "init" => drop(
                    w.host(&format!("kill -9 $(cat /proc/{0}/task/{0}/children)", run.id())).ok(),
                ),
                _ => {}
            }
            finish(run);
            assert!(ending == "supervisor" || w.survivors() == 0, "{ending}");
            eventually("all are dead", || w.survivors() == 0);
            w.host("rm -f ready").ok();
        }
    });
}

#[test]
fn a_policy_that_needs_mounts_is_refused() {
    at_each_abi(|w, alone| {
        w.write("src/a", "");
        w.commit();
        let cases = [
            ("--read ../outside --deny ../outside/secret", "hiding"),
            ("--write .", "read-only"),
            ("--policy strict", "executed"),
            ("--allow-syscall @unix-sockets", "Unix socket"),
            ("--max-private 1M", "size"),
            ("--repo .", "--repo"),
            ("--read ../tmp", "TMPDIR"),
        ];
        for (flags, cause) in cases {
            alone.sh(flags, "echo ran").refused(&["--isolation landlock cannot hold", cause]);
        }
        alone.sh("--read . --write src", "git status && touch src/b").ok();
        alone
            .sh(
                "--write . --write .git/hooks --write .git/config",
                "git add -A && git commit -qm Two",
            )
            .ok();
    });
}

#[test]
fn limits_denies_and_explanations_work_as_with_namespaces() {
    at_each_abi(|w, alone| {
        let grow = "import os; open('f', 'w'); os.truncate('f', 4096)";
        alone.python("--write . --max-file-size 1K", grow).denied("too large");
        alone.python("--write . --max-file-size 4K", grow).ok();
        alone.run("--max-open-files 8", &["true"]).ok();
        let setting = "/proc/sys/vm/swappiness";
        alone.run(&format!("--deny {setting}"), &["cat", setting]).denied("Permission denied");
        alone.run("", &["cat", setting]).ok();
        alone
            .sh("--read . --explain-denials", "cat ../outside/secret")
            .says(1, &[&format!("--read {}", w.name("../outside/secret"))]);
    });
}

#[test]
fn streams_and_a_terminal_work() {
    at_each_abi(|w, _| {
        w.write("../input", "one\ntwo\n");
        assert_eq!(w.host("{ $SAFE_CLI exec --isolation landlock -- sh -c 'read a; echo $a'; cat; } < ../input").ok(), "one\ntwo");
        let mut pty = crate::support::pty::Terminal::start(
            w,
            "$SAFE_CLI exec --isolation landlock -- bash -c 'echo ready > /dev/stderr; read a < /dev/tty; echo got $a; sleep 99'",
        );
        pty.expect("ready");
        pty.send("x\n");
        pty.expect("got x");
        pty.send("\x03");
        pty.finish();
        assert!(pty.is_as_it_was());
    });
}

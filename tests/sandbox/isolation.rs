//! Namespaces, privileges, the environment, descriptors and sockets.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::support::{PYTHON, Run, SECRET, World};

pub const CONNECT: &str = "import socket; socket.socket(socket.AF_UNIX).connect";

#[test]
fn all_seven_namespaces_are_new() {
    let w = World::new();
    let line = "cd /proc/self/ns; readlink user mnt net pid ipc uts cgroup";
    let (inside, outside) = (w.sh("", line).ok(), w.host(line).ok());
    assert_eq!(inside.lines().zip(outside.lines()).filter(|(one, other)| one != other).count(), 7);
    assert_eq!(w.sh("", "uname -n").ok(), "sandbox");
}

#[test]
fn the_user_keeps_their_ids_and_cores_and_has_no_privilege() {
    let w = World::new();
    let line = "id -u; id -g; grep Cpus_allowed: /proc/self/status";
    assert_eq!(w.sh("", line).ok(), w.host(line).ok());
    assert_eq!(w.host("taskset -c 0 $SAFE_CLI exec -- nproc").ok(), "1");
    w.sh("", "getent passwd $(id -u) && getent group $(id -g)").ok();
    assert_eq!(w.sh("", "grep -cE '^Cap(Inh|Prm|Eff|Bnd|Amb):\\s0+$|^NoNewPrivs:\\s1|^Seccomp:\\s2' /proc/self/status").ok(), "7");
}

#[test]
fn no_variable_is_inherited_or_left_in_proc() {
    let w = World::new();
    let dump = |flags| {
        w.exec(flags, &["sh", "-c", "env; cat /proc/[0-9]*/environ /proc/1/environ; true"])
            .env("TOKEN", SECRET)
            .run()
            .ok()
    };
    assert!(!dump("").contains(SECRET));
    for flags in ["--env TOKEN", "--env TOK*"] {
        assert!(dump(flags).contains(&format!("TOKEN={SECRET}")));
    }
    let names = w.exec("--env A=b=${HOME} --env UNSET", &["env"]).env("LANG", "C").run().ok();
    let names: Vec<_> = names.lines().map(|line| line.split('=').next().unwrap()).collect();
    assert_eq!(names, ["A", "HOME", "LANG", "LOGNAME", "PATH", "PWD", "USER"]);
    assert_eq!(w.sh("--env A=b=${HOME}", "echo \"$A\"").ok(), "b=${HOME}");
}

#[test]
fn the_commands_variables_do_not_steer_the_launcher() {
    let w = World::new();
    w.script("bin/bwrap", "#!/bin/sh\ntouch ran\n");
    let flags = format!(
        "--env HOME={0} --env PATH={0}/bin --env XDG_CACHE_HOME={0} --write .",
        w.project.display()
    );
    assert_eq!(
        w.exec(&flags, &["echo", "$(touch ran)", "--report", "-x"]).run().ok(),
        "$(touch ran) --report -x"
    );
    assert!(!w.exists("ran"));
}

#[test]
fn init_and_the_hosts_processes_are_out_of_reach() {
    let w = World::new();
    assert_eq!(w.exec("", &["ps", "-eo", "comm="]).run().ok(), "ps");
    for file in ["cmdline", "environ", "mem", "fd/0", "root/etc/hostname"] {
        w.sh("--allow-syscall @debug", &format!("cat /proc/1/{file}")).denied("/proc/1");
    }
    let attach = |pid| {
        format!(
            "import ctypes, subprocess; child = subprocess.Popen(['sleep', '60']); print(ctypes.CDLL(None).ptrace(0x4206, {pid}, 0, 0))"
        )
    };
    assert_eq!(w.python("--allow-syscall @debug", &attach("1")).ok(), "-1");
    assert_eq!(w.python("--allow-syscall @debug", &attach("child.pid")).ok(), "0");
    let probe = format!("kill -0 {}", std::process::id());
    w.sh("", &probe).denied("No such process");
    w.host(&probe).ok();
    assert_eq!(w.sh("", "kill -KILL 1; kill -STOP 1; echo alive").out, "alive\n");
}

#[test]
fn only_kept_descriptors_are_inherited() {
    let w = World::new();
    let with = |flags: &str, line: &str| {
        w.host(&format!(
            "$SAFE_CLI exec {flags} -- bash -c '{line}' 7< ../outside/secret 900> log 8< ."
        ))
    };
    assert_eq!(with("", "ls /proc/$$/fd; true").ok(), "0\n1\n2");
    with("", "cat <&7").denied("Bad file descriptor");
    assert_eq!(
        with("--keep-fd 7 --keep-fd 900", "cat <&7; cat /dev/fd/7; echo x > /dev/fd/900").ok(),
        SECRET.repeat(2)
    );
    assert_eq!(w.read("log"), "x\n");
    with("--keep-fd 7", "echo x > /dev/fd/7").denied("Permission denied");
    with("--keep-fd 8", "true").refused(&["--keep-fd 8", "grant the path"]);
    for fd in 3..7 {
        with(&format!("--keep-fd {fd}"), "true").refused(&["is not open"]);
    }
}

#[test]
fn the_hosts_loopback_is_not_the_sandboxs() {
    let w = World::new();
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (tcp_port, udp_port) = (tcp.local_addr().unwrap().port(), udp.local_addr().unwrap().port());
    let connect = format!("import socket; socket.create_connection(('localhost', {tcp_port}))");
    w.python("", &connect).denied("refused");
    w.command(PYTHON).args(["-c", &connect]).run().ok();
    w.python(
        "",
        &format!("import socket; own = socket.create_server(('127.0.0.1', {tcp_port})); {connect}"),
    )
    .ok();

    let send = |text| {
        format!(
            "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'{text}', ('127.0.0.1', {udp_port}))"
        )
    };
    w.python("", &send("i")).ok();
    w.command(PYTHON).args(["-c", &send("o")]).run().ok();
    let mut first = [0];
    udp.recv(&mut first).unwrap();
    assert_eq!(&first, b"o");
    assert_eq!(
        w.python("", "import socket; print('lo' in dict(map(reversed, socket.if_nameindex())))")
            .ok(),
        "True"
    );
    assert_eq!(w.sh("", "tail -n +2 /proc/net/route").ok(), "");
}

#[test]
fn a_policy_without_a_loopback_has_no_network_at_all() {
    let w = World::new();
    let base = r#"{"version": 1, "filesystem": {"read": ["/usr"]}, "syscalls": {"allow": ["@basic", "@memory", "@io", "@files", "@signals", "@threads", "@sockets", "@time"]}"#;
    let code = "import socket; own = socket.create_server(('127.0.0.1', 8000)); socket.create_connection(('127.0.0.1', 8000))";
    w.write("p.json", format!("{base}}}"));
    w.python("--policy p.json", code).denied("Errno");
    let connect = "import socket; socket.create_connection(('127.0.0.1', 8000), 20)";
    let mut old = w.exec("--policy p.json", &[PYTHON, "-c", connect]);
    old.env("SAFE_CLI_TEST_LANDLOCK_ABI", "2").run().denied("Errno");
    w.write("p.json", format!(r#"{base}, "network": {{"loopback": true}}}}"#));
    w.python("--policy p.json", code).ok();
}

#[test]
fn a_host_socket_under_a_grant_is_out_of_reach_unless_named() {
    let w = World::new();
    let _service = UnixListener::bind(w.path("service")).unwrap();
    for flags in ["--read .", "--write ."] {
        w.python(flags, &format!("{CONNECT}('service')")).denied("Permission denied");
    }
    let named = w.policy(r#""filesystem": {"connect": ["${CWD}/service"]}, "syscalls": {"allow": ["@unix-sockets"]}"#);
    w.python(&named, &format!("{CONNECT}('service')")).ok();
}

#[test]
fn the_hosts_abstract_sockets_are_out_of_reach() {
    let w = World::new();
    let _service =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(w.marker()).unwrap()).unwrap();
    let code = format!("{CONNECT}('\\0{}')", w.marker());
    w.python("--allow-syscall @unix-sockets", &code).denied("refused");
    w.command(PYTHON).args(["-c", &code]).run().ok();
}

#[test]
fn system_v_objects_are_not_shared_between_runs() {
    let w = World::new();
    assert_eq!(w.sh("", "ipcmk -M 4096 > /dev/null; ipcs -m | grep -c 4096").ok(), "1");
    assert_eq!(w.sh("", "ipcs -m | grep -c ^0x; true").ok(), "0");
}

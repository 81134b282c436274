//! `--keep-fd`: the command can do with a descriptor what its open mode says, and no more.

use crate::support::{PYTHON, Ran, Run, World};

const ISOLATIONS: [&str; 2] = ["--isolation full", "--isolation landlock"];

/// A Python caller. Its `run(fds, code)` keeps `fds` for Python code that finds the first in `fd`,
/// and `start` does so without waiting. With no `flags`, there is no sandbox.
fn caller(w: &World, flags: Option<&str>, script: &str) -> Ran {
    let prelude = r#"
import fcntl, os, socket, subprocess, sys
def start(fds, code, **more):
    keep = [f'--keep-fd={fd}' for fd in fds if fd > 2]
    sandbox = [os.environ['SAFE_CLI'], 'exec', *sys.argv[1].split(), *keep, '--'] if sys.argv[1:] else []
    code = f'import ctypes, fcntl, os, socket; fds = {fds}; fd = fds[0]\n{code}'
    return subprocess.Popen([*sandbox, sys.executable, '-uc', code], pass_fds=fds, **more)
def run(fds, code, **more):
    if status := start(fds, code, **more).wait():
        sys.exit(status)
def connection():
    server = socket.create_server(('127.0.0.1', 0))
    return socket.create_connection(server.getsockname()), server.accept()[0]
"#;
    let mut ran = w.command(PYTHON).args(["-uc", &format!("{prelude}{script}")]).args(flags).run();
    if ran.err.starts_with("safe-cli: without namespaces") {
        ran.err = ran.err.split_once('\n').unwrap().1.into();
    }
    ran
}

#[track_caller]
fn same_as_outside(script: &str, expected: &str) {
    for flags in [None, Some(ISOLATIONS[0]), Some(ISOLATIONS[1])] {
        assert_eq!(caller(&World::new(), flags, script).ok(), expected, "{flags:?}");
    }
}

/// `script` prints `outside` with no sandbox, and `inside` in one.
#[track_caller]
fn differs(script: &str, outside: &str, inside: &str) {
    assert_eq!(caller(&World::new(), None, script).ok(), outside);
    for flags in ISOLATIONS {
        assert_eq!(caller(&World::new(), Some(flags), script).ok(), inside, "{flags}");
    }
}

#[test]
fn a_connected_socket_cannot_be_connected_elsewhere() {
    let script = r#"
kept, peer = connection()
other = socket.create_server(('127.0.0.1', 0))
for number, stdin in (kept.fileno(), None), (0, kept):
    start([number], f'''
ctypes.CDLL(None).connect(fd, bytes(16), 16)
socket.socket(fileno=fd).connect({other.getsockname()})''', stdin=stdin).wait()
other.setblocking(False)
try: other.accept(); print('reached')
except BlockingIOError: print('not reached')
"#;
    differs(script, "reached", "not reached");
}

#[test]
fn a_connected_socket_carries_both_ways_and_keeps_what_was_not_read() {
    let script = r#"
kept, peer = connection()
peer.sendall(b'one two three')
run([kept.fileno()], 'os.write(fd, os.read(fd, 4).upper())')
print(peer.recv(9), kept.recv(4))
kept.sendall(b'still open')
print(peer.recv(99))
run([kept.fileno()], 'socket.socket(fileno=fd).shutdown(socket.SHUT_WR)')
print(peer.recv(9), kept.recv(9))

kept, peer = connection()
child = start([kept.fileno()], '''
s = socket.socket(fileno=fd)
data = s.makefile('rb').read()
s.sendall(data[::-1])
s.shutdown(socket.SHUT_WR)''')
data = os.urandom(5_000_000)
peer.sendall(data)
peer.shutdown(socket.SHUT_WR)
print(peer.makefile('rb').read() == data[::-1], child.wait())
"#;
    same_as_outside(script, "b'ONE ' b'two '\nb'still open'\nb'' b'three'\nTrue 0");
}

#[test]
fn no_descriptor_crosses_a_kept_unix_socket() {
    let script = r#"
kept, peer = socket.socketpair()
host = socket.socket()
socket.send_fds(peer, [b'in'], [host.fileno()])
run([kept.fileno()], '''
s = socket.socket(fileno=fd)
data, passed, *_ = socket.recv_fds(s, 9, 1)
print(data, len(passed))
socket.send_fds(s, [b'out'], [os.pipe()[0]])''')
data, passed, *_ = socket.recv_fds(peer, 9, 1)
print(data, len(passed))
"#;
    differs(script, "b'in' 1\nb'out' 1", "b'in' 0\nb'out' 0");
}

#[test]
fn what_cannot_be_made_safe_is_refused_with_the_next_step() {
    let other_addresses = "keep a connected stream socket";
    for (open, advice) in [
        ("socket.create_server(('127.0.0.1', 0)).detach()", "accept in the caller"),
        ("socket.socket().detach()", other_addresses),
        ("socket.socket(type=socket.SOCK_DGRAM).detach()", other_addresses),
        ("socket.socket(socket.AF_UNIX).detach()", other_addresses),
        ("socket.socketpair(type=socket.SOCK_DGRAM)[0].detach()", other_addresses),
        ("socket.socket(socket.AF_NETLINK, socket.SOCK_RAW).detach()", other_addresses),
        ("os.pidfd_open(os.getpid())", "keep a file, a pipe"),
        ("os.open('/proc/self/ns/net', os.O_RDONLY)", "keep a file, a pipe"),
        ("os.openpty()[1]", "make it a standard stream"),
    ] {
        let (w, script) = (World::new(), format!("run([{open}], 'os.fstat(fd)')"));
        caller(&w, None, &script).ok();
        for flags in ISOLATIONS {
            caller(&w, Some(flags), &script).refused(&["--keep-fd", advice]);
        }
    }
}

#[test]
fn a_files_metadata_cannot_be_changed() {
    let changes = [
        ("os.fchmod(fd, 0o600)", "Read-only"),
        ("os.chmod(f\"/proc/self/fd/{fd}\", 0o600)", "Read-only"),
        ("os.fchown(fd, os.getuid(), -1)", "Read-only"),
        ("os.utime(fd, (1, 1))", "Read-only"),
        ("os.setxattr(fd, \"user.x\", b\"1\")", "not supported"),
        // FS_IOC_SETFLAGS, with FS_NODUMP_FL added to what FS_IOC_GETFLAGS gives.
        (
            "old = fcntl.ioctl(fd, 0x80086601, bytes(8)); fcntl.ioctl(fd, 0x40086602, bytes([old[0] | 64]) + old[1:])",
            "Inappropriate ioctl",
        ),
    ];
    let reopening = [
        ("open(f\"/dev/fd/{fd}\", \"w\")", "Permission denied"),
        ("os.open(f\"/dev/fd/{fd}\", os.O_TRUNC)", "Permission denied"),
        ("os.truncate(f\"/dev/fd/{fd}\", 0)", "Errno"),
    ];
    let cases = changes.iter().flat_map(|change| [("O_RDONLY", change), ("O_WRONLY", change)]);
    for (mode, (change, error)) in cases.chain(reopening.iter().map(|way| ("O_RDONLY", way))) {
        let w = World::new();
        w.write("file", "text");
        let before = w.state("file");
        let script = format!("run([os.open('file', os.{mode})], '{change}')");
        for flags in ISOLATIONS {
            caller(&w, Some(flags), &script).denied(error);
        }
        assert_eq!(w.state("file"), before, "{change}");
        caller(&w, None, &script).ok();
    }
}

#[test]
fn inits_own_files_cannot_be_changed_through_it() {
    let w = World::new();
    w.write("file", "");
    let line = "ln -s /proc/self/fd/2 /tmp/link; chmod 600 /tmp/link; echo ran";
    let ran = w.host(&format!("$SAFE_CLI exec --keep-fd 7 -- sh -c '{line}' 7<file 2>log"));
    assert_eq!(ran.ok(), "ran");
    assert!(w.read("log").contains("Read-only"));
    assert_eq!(w.host("stat -c %a log").ok(), "644");
}

#[test]
fn granted_files_can_still_be_changed_beside_a_kept_one() {
    let w = World::new();
    w.write("file", "");
    w.write("read/file", "");
    let with = |line| {
        let flags = "--write . --read read --keep-fd 7";
        w.host(&format!("$SAFE_CLI exec {flags} -- sh -c '{line}' 7<file"))
    };
    let line = "chmod 600 file && touch -d @5 file && cp -p file /tmp && stat -c %a.%Y /tmp/file";
    assert_eq!(with(line).ok(), "600.5");
    with("chmod 600 read/file").denied("Read-only");
    with("chmod u+s file").denied("not permitted");
}

#[test]
fn a_file_that_only_a_mount_protects_is_refused() {
    let w = World::new();
    w.write("file", "");
    let with =
        |flags, open| w.host(&format!("$SAFE_CLI exec {flags} --keep-fd 7 -- true 7{open}file"));
    with("--write . --read file", "<").refused(&["beneath a wider grant"]);
    with("--read . --deny file", ">>").refused(&["beneath a wider grant"]);
    with("--read . --deny file", "<").ok();
    with("--write .", "<").ok();
}

#[test]
fn offsets_appends_and_locks_are_shared_with_the_caller() {
    let script = r#"
open('file', 'w').write('one two three')
fd = os.open('file', os.O_RDONLY)
os.read(fd, 4)
run([fd], 'print(os.read(fd, 4))')
print(os.read(fd, 9))
log = os.open('file', os.O_WRONLY | os.O_APPEND)
run([log], 'os.write(fd, b" four"); fcntl.flock(fd, fcntl.LOCK_EX)')
print(open('file').read())
try: fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
except BlockingIOError: print('locked')
run([log], 'fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)')
"#;
    same_as_outside(script, "b'two '\nb'three'\none two three four\nlocked");
}

#[test]
fn pipes_work_as_outside() {
    let script = r#"
r, w = os.pipe()
os.write(w, b'+++')
run([r, w], 'token = os.read(fd, 2); os.write(fds[1], token[1:])')
run([r], 'print(os.read(fd, 1))')
print(os.read(r, 9))
run([w], 'import time\nfor _ in range(40): os.write(fd, b"."); time.sleep(0.002)')
print(len(os.read(r, 99)))
run([os.dup(1)], 'for n in range(6): os.write([1, fd][n % 2], b"%d" % n)')
child = start([w], 'os.close(fd); input()', stdin=subprocess.PIPE)
os.close(w)
print(os.read(r, 9))
child.communicate(b'\n')
"#;
    same_as_outside(script, "b'+'\nb'+'\n40\n012345b''");
}

#[test]
fn a_pipe_or_a_memory_file_is_not_reopened_with_more_rights() {
    let script = r#"
r, w = os.pipe()
os.write(w, b'real')
run([r], 'os.write(os.open(f"/dev/fd/{fd}", os.O_WRONLY), b" forged")')
print(os.read(r, 99))
os.write(w, b'real')
run([w], '''
try: os.read(os.open(f"/dev/fd/{fd}", os.O_RDONLY | os.O_NONBLOCK), 2)
except BlockingIOError: pass''')
print(os.read(r, 99))
memory = os.memfd_create('m')
os.write(memory, b'real')
run([os.open(f'/dev/fd/{memory}', os.O_RDONLY)], 'print(os.read(fd, 9)); open(f"/dev/fd/{fd}", "w").write("forged")')
print(os.pread(memory, 99, 0))
"#;
    differs(
        script,
        "b'real forged'\nb'al'\nb'real'\nb'forged'",
        "b'real'\nb'real'\nb'real'\nb'real'",
    );
}

//! A network of a test's own, with only a loopback, and mock servers on it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use nix::sys::socket::{setsockopt, sockopt};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{World, is_root, vendor};

const INSIDE: &str = "SAFE_CLI_TEST_NETWORK";

/// This program again, as the same user, in a new network where low ports are open to all.
/// `None` if it is there already.
pub fn again_in_own_network(namespaces: &[&str], mounts: &str) -> Option<Command> {
    std::env::var_os(INSIDE).is_none().then(|| {
        let (uid, gid) = (nix::unistd::geteuid(), nix::unistd::getegid());
        // Root can make the network for another user, who then sees the host's owners as they are.
        let back = match std::env::var("SAFE_CLI_TEST_AS") {
            Ok(id) => format!("setpriv --reuid {id} --regid {id} --clear-groups"),
            Err(_) if is_root() => String::new(),
            Err(_) => format!("env SAFE_CLI_TEST_ROOT_IS_NOBODY=1 unshare --map-user={uid} --map-group={gid}"),
        };
        let line = format!("set -e; /bin/ip link set lo up; echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start; {mounts}\nexec {back} \"$@\"");
        let mut command = Command::new("unshare");
        command.args(namespaces).args([if is_root() { "-nm" } else { "-rnm" }, "sh", "-c", &line, "sh"]).arg(std::env::current_exe().unwrap());
        command.env_clear().env(INSIDE, "1").env("PATH", "/usr/bin:/bin");
        command.envs(std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("SAFE_CLI")));
        command
    })
}

/// Runs the calling test's body in a network of its own, whose name server is 127.0.0.1.
pub fn isolated(test: impl FnOnce(&World)) {
    isolated_after(&[], "", test);
}

/// What rootless Podman needs of a user, and scratch places for all that an engine stores.
const HOST: &str = "
    mount -t tmpfs -o mode=755 none /run
    mkdir -p /var/lib/containers /run/tester; chown 54321 /run/tester
    for place in /var/lib/containers /dev/shm /tmp; do mount -t tmpfs none $place; done
    over() { { cat /etc/$1; echo $2; } > /run/$1; mount --bind /run/$1 /etc/$1; }
    over passwd tester:x:54321:54321::/run/tester:/bin/sh; over group tester:x:54321:
    over subuid tester:200000:65536; over subgid tester:200000:65536";

/// Also with its own processes, so that no daemon outlives it. Root runs `set_up` there first.
pub fn own_host(set_up: &str, test: impl FnOnce(&World)) {
    isolated_after(&["-pf", "--mount-proc"], &format!("{HOST}{set_up}"), test);
}

fn isolated_after(namespaces: &[&str], set_up: &str, test: impl FnOnce(&World)) {
    let w = World::new();
    let resolver =
        w.write("../resolv.conf", "nameserver 127.0.0.1\noptions attempts:1 timeout:1\n");
    let Some(mut again) = again_in_own_network(
        namespaces,
        &format!("mount --bind {} /etc/resolv.conf\n{set_up}", resolver.display()),
    ) else {
        return test(&w);
    };
    let ran =
        again.args(["--exact", "--nocapture", thread::current().name().unwrap()]).output().unwrap();
    let [out, err] = [&ran.stdout, &ran.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(out.contains("ok. 1 passed"), "{err}");
}

/// A CA, written to `../ca.pem`, and its certificate for every name that the tests use.
#[allow(deprecated, reason = "the provider that the product has")]
pub fn authority(w: &World) -> Arc<ServerConfig> {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "Test CA");
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    w.write("../ca.pem", ca.pem());
    let (key, names) = (
        KeyPair::generate().unwrap(),
        ["good.test", "other.test", "a.cdn.test", "api.test", "github.com", "127.0.0.1"],
    );
    let leaf = CertificateParams::new(
        names.iter().chain(vendor::HOSTS).map(|&name| name.into()).collect::<Vec<_>>(),
    )
    .unwrap()
    .signed_by(&key, &ca)
    .unwrap();
    let builder =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    builder
        .with_single_cert(
            vec![leaf.der().clone()],
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        )
        .unwrap()
        .into()
}

pub trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

pub struct Exchange<'a> {
    /// The request line and the headers, whose names are as the client sent them.
    pub head: String,
    pub body: Vec<u8>,
    pub stream: &'a mut dyn Duplex,
    pub socket: &'a TcpStream,
}

impl Exchange<'_> {
    pub fn path(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let _ = self.stream.write_all(bytes.as_ref()).and_then(|()| self.stream.flush());
    }

    pub fn reply(&mut self, status_and_headers: &str, body: impl AsRef<[u8]>) {
        let head = format!(
            "HTTP/1.1 {status_and_headers}\r\ncontent-length: {}\r\n\r\n",
            body.as_ref().len()
        );
        self.send([head.as_bytes(), body.as_ref()].concat());
    }

    pub fn chunk(&mut self, text: &str) {
        self.send(format!("{:x}\r\n{text}\r\n", text.len()));
    }

    /// Ends the connection with no goodbye: by a reset, or by a plain close.
    pub fn die(&mut self, reset: bool) {
        if reset {
            setsockopt(self.socket, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 })
                .unwrap();
        }
        let _ =
            nix::sys::socket::shutdown(self.socket.as_raw_fd(), nix::sys::socket::Shutdown::Read);
    }
}

/// What a mock has been asked.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub fn add(&self, entry: String) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn entries(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

/// Serves each connection to a port of 127.0.0.1 on a thread.
pub fn listen(port: u16, serve: impl Fn(TcpStream) + Send + Sync + 'static) {
    let (listener, serve) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), Arc::new(serve));
    nix::sys::socket::listen(&listener, nix::sys::socket::Backlog::MAXCONN).unwrap();
    thread::spawn(move || {
        for (socket, serve) in listener.incoming().flatten().zip(std::iter::repeat(serve)) {
            socket.set_nodelay(true).unwrap();
            thread::spawn(move || serve(socket));
        }
    });
}

/// An HTTP server. Its log has the head of each request that arrived whole.
pub fn http(
    port: u16,
    tls: Option<&Arc<ServerConfig>>,
    answer: impl Fn(&mut Exchange) + Send + Sync + 'static,
) -> Log {
    let (log, tls) = (Log::default(), tls.cloned());
    let requests = log.clone();
    listen(port, move |socket| {
        let mut stream = BufReader::new(match &tls {
            Some(config) => {
                Box::new(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), &socket))
                    as Box<dyn Duplex>
            }
            None => Box::new(&socket),
        });
        while let Ok((head, body)) = read_request(&mut stream) {
            requests.add(head.clone());
            answer(&mut Exchange { head, body, stream: stream.get_mut(), socket: &socket });
        }
    });
    log
}

pub fn hello(exchange: &mut Exchange) {
    exchange.reply("200 OK", "hello");
}

fn read_request(stream: &mut impl BufRead) -> io::Result<(String, Vec<u8>)> {
    let (mut head, mut body) = (String::new(), Vec::new());
    while !head.ends_with("\r\n\r\n") {
        (stream.read_line(&mut head)? > 0).then_some(()).ok_or(io::ErrorKind::UnexpectedEof)?;
    }
    let lower = head.to_lowercase();
    body.resize(
        lower
            .lines()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
            .unwrap_or(0),
        0,
    );
    stream.read_exact(&mut body)?;
    let mut more = lower.contains("transfer-encoding: chunked");
    while more {
        let mut line = String::new();
        stream.read_line(&mut line)?;
        let mut chunk =
            vec![0; usize::from_str_radix(line.trim(), 16).map_err(io::Error::other)? + 2];
        stream.read_exact(&mut chunk)?;
        body.extend(&chunk[..chunk.len() - 2]);
        more = chunk.len() > 2;
    }
    Ok((head, body))
}

/// A corporate proxy on port 3128 that wants `user:p@ss`, and finds every name at 127.0.0.1.
pub fn corporate_proxy() -> Log {
    http(3128, None, |exchange| {
        if !exchange.head.contains("Basic dXNlcjpwQHNz") {
            let echo = exchange.head.clone();
            return exchange.reply("407 Who Are You", echo);
        } else if !exchange.head.starts_with("CONNECT") {
            return hello(exchange);
        }
        let server = TcpStream::connect(format!(
            "127.0.0.1:{}",
            exchange.path().rsplit(':').next().unwrap()
        ))
        .unwrap();
        exchange.send("HTTP/1.1 200 OK\r\n\r\n");
        let pump = |mut from: &TcpStream, mut to: &TcpStream| {
            _ = (io::copy(&mut from, &mut to), to.shutdown(std::net::Shutdown::Write))
        };
        let client = exchange.socket;
        thread::scope(|scope| {
            scope.spawn(|| pump(&server, client));
            pump(client, &server);
        });
    })
}

/// Serves the files of `../site`, with `index.html` for a directory.
pub fn site(w: &World, port: u16, tls: Option<&Arc<ServerConfig>>) -> Log {
    let root = w.path("../site");
    http(port, tls, move |exchange| {
        let path = root.join(&exchange.path().split('?').next().unwrap()[1..]);
        let (path, kind) = if path.is_dir() {
            (path.join("index.html"), "text/html")
        } else {
            (path, "text/plain")
        };
        match std::fs::read(path) {
            Ok(body) => exchange.reply(&format!("200 OK\r\ncontent-type: {kind}"), body),
            Err(_) => exchange.reply("404 Not Found", ""),
        }
    })
}

pub const GOOD: &str = "--allow-host good.test --resolve good.test=127.0.0.1 --ca-cert ../ca.pem";
pub const CORPORATE: &str = "http://user:p%40ss@127.0.0.1:3128";

//! The proxy and the broker beside a direct loopback connection, in a network of their own.
//! This program is the server, and also the client, inside the sandbox and outside.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::common::{Bench, Section, figure, medians, run, status_kib, target, times};
use crate::support::net;
use nix::time::{ClockId, clock_gettime};

const BLOCK: usize = 128 << 10;
const BLOCKS: usize = 32 << 10;
const EVENTS: usize = 2000;
const CROWD: usize = 500;
const STREAM: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";

pub const SECTIONS: &[Section] = &[("tunnel", tunnel), ("events", events), ("crowd", crowd)];

fn tunnel(bench: &Bench) {
    net::listen(7001, |mut socket| send_all(&mut socket));
    net::listen(7002, |mut socket| receive_all(&mut socket));
    for (work, port) in [("download", 7001), ("upload", 7002)] {
        let client = format!("{}/bench client {work} {port}", bench.root.display());
        let flags = format!("--allow-host good.test:{port} --resolve good.test=127.0.0.1");
        let [direct, tunnelled] =
            medians(9, [bench.command(&client), bench.exec(&format!("{flags} -- {client}"))], run);
        times(&[(&format!("4 GiB {work}, direct"), direct), ("through a tunnel", tunnelled)]);
        let ratio = direct / tunnelled;
        println!(
            "  {:<44} {ratio:>9.2}    at least 0.7: {}",
            "throughput, tunnel / direct",
            if ratio >= 0.7 { "met" } else { "MISSED" }
        );
    }
}

fn events(bench: &Bench) {
    let w = crate::support::World::new();
    for (port, tls) in [(7003, None), (7004, Some(&net::authority(&w)))] {
        net::http(port, tls, |exchange| {
            exchange.send(STREAM);
            for _ in 0..EVENTS {
                std::thread::sleep(Duration::from_millis(1));
                exchange.chunk(&format!("data: {}\n\n", now()));
            }
        });
    }
    let client = format!("{}/bench client events 7003", bench.root.display());
    let brokered = |origin| {
        bench.exec(&format!(
            "--broker anthropic={origin} --ca-cert {} -- {client}",
            w.name("../ca.pem")
        ))
    };
    let commands = [
        bench.command(&client),
        brokered("http://127.0.0.1:7003"),
        brokered("https://127.0.0.1:7004"),
    ];
    let [direct, plain, secure] = commands.map(|mut command| {
        let printed = with_key(&mut command).output().unwrap().stdout;
        String::from_utf8(printed).unwrap().trim().parse::<f64>().unwrap()
    });
    times(&[
        ("an event's delay, direct", direct),
        ("through the broker", plain),
        ("through the broker, from TLS", secure),
    ]);
    figure("from TLS / direct", secure / direct);
    target("ms added at the median, from TLS", (secure - direct) * 1e3, 1.0);
}

/// Every server sends as fast as it can to a client that has stopped reading, so every buffer fills.
fn crowd(bench: &Bench) {
    let w = crate::support::World::new();
    for (port, tls) in [(7005, None), (7006, Some(&net::authority(&w)))] {
        net::http(port, tls, |exchange| {
            exchange.send("HTTP/1.1 200 OK\r\n\r\n");
            while exchange.stream.write_all(&[b' '; 16 << 10]).is_ok() {}
        });
    }
    let ways = [
        ("tunnels", "--allow-host good.test:7005 --resolve good.test=127.0.0.1".into()),
        (
            "brokered TLS streams",
            format!("--broker anthropic=https://127.0.0.1:7006 --ca-cert {}", w.name("../ca.pem")),
        ),
    ];
    for (name, flags) in ways {
        let mut command = bench.exec(&format!("{flags} -- ./bench client crowd 7005"));
        let mut child = with_key(&mut command).stdin(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        std::thread::sleep(Duration::from_secs(4));
        figure(
            &format!("peak MiB with {CROWD} {name}"),
            status_kib(child.id(), "VmHWM:") as f64 / 1024.0,
        );
        assert!(child.wait().unwrap().success());
    }
}

fn with_key(command: &mut Command) -> &mut Command {
    command.env("ANTHROPIC_API_KEY", "sk-made-up").stdout(Stdio::piped())
}

pub fn act_as_client(work: &str, port: &str) {
    let request = |_| {
        let mut socket = connect(port);
        socket.write_all(b"GET /v1/models HTTP/1.1\r\n\r\n").unwrap();
        assert!(read_head(&mut socket).contains(" 200 "));
        socket
    };
    match work {
        "download" => receive_all(&mut connect(port)),
        "upload" => send_all(&mut connect(port)),
        "events" => {
            let sent = BufReader::new(request(0))
                .lines()
                .filter_map(|line| line.unwrap().strip_prefix("data: ")?.parse::<f64>().ok());
            let mut delays: Vec<_> = sent.take(EVENTS).map(|sent| now() - sent).collect();
            println!("{}", delays.select_nth_unstable_by(EVENTS / 2, f64::total_cmp).1);
        }
        _ => {
            let _open: Vec<_> = (0..CROWD).map(request).collect();
            println!();
            std::io::stdin().lines().for_each(drop);
        }
    }
}

/// By the way that the environment offers.
fn connect(port: &str) -> TcpStream {
    let door = |name| {
        std::env::var(name).ok().map(|url| TcpStream::connect(&url["http://".len()..]).unwrap())
    };
    let tunnel = door("HTTPS_PROXY").map(|mut proxy| {
        write!(proxy, "CONNECT good.test:{port} HTTP/1.1\r\n\r\n").unwrap();
        assert!(read_head(&mut proxy).contains(" 200 "));
        proxy
    });
    tunnel
        .or_else(|| door("ANTHROPIC_BASE_URL"))
        .unwrap_or_else(|| TcpStream::connect(format!("127.0.0.1:{port}")).unwrap())
}

fn read_head(socket: &mut TcpStream) -> String {
    let (mut head, mut byte) = (String::new(), [0]);
    while !head.ends_with("\r\n\r\n") {
        socket.read_exact(&mut byte).unwrap();
        head.push(byte[0].into());
    }
    head
}

/// Returns when the other side has had it all.
fn send_all(socket: &mut TcpStream) {
    let block = vec![b' '; BLOCK];
    (0..BLOCKS).for_each(|_| socket.write_all(&block).unwrap());
    let _ = socket.read(&mut [0]);
}

fn receive_all(socket: &mut TcpStream) {
    let mut block = vec![0; BLOCK];
    (0..BLOCKS).for_each(|_| socket.read_exact(&mut block).unwrap());
}

fn now() -> f64 {
    Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap()).as_secs_f64()
}

//! The proxy, forwarded ports and the broker, from outside. Each test has a network of its own.

#[path = "../support/mod.rs"]
mod support;

mod alone;
mod broker;
mod faults;
mod limits;
mod proxy;
mod upstream;

use support::{Ran, Run, World};

const KEY: &str = "sk-made-up-0123456789";
const CURL: &str = "curl -sS --fail-with-body --max-time 20";

/// A shell line in the sandbox, with keys in the caller's environment and a report in `../report`.
fn run(w: &World, flags: &str, line: &str) -> Ran {
    run_with(w, &[], flags, line)
}

fn run_with(w: &World, env: &[(&str, &str)], flags: &str, line: &str) -> Ran {
    let mut command =
        w.exec(&format!("--timeout 60 --report ../report {flags}"), &["bash", "-c", line]);
    command
        .envs(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"].map(|name| (name, KEY)))
        .envs(env.iter().copied())
        .run()
}

/// Python in the sandbox, where `ask(bytes)` sends them to the proxy and returns the status.
fn raw(w: &World, flags: &str, code: &str) -> Ran {
    let prelude = "import os, socket, time\n\
        def door(name='HTTPS_PROXY'): host, port = os.environ[name][7:].split(':'); return socket.create_connection((host, int(port)))\n\
        def ask(request, s=None): s = s or door(); s.sendall(request); return s.recv(4096)[9:12].decode()\n\
        def tunnel(to): s = door(); assert ask(b'CONNECT %s HTTP/1.1\\r\\n\\r\\n' % to, s) == '200'; return s\n";
    w.write("../code.py", format!("{prelude}{code}"));
    run(w, &format!("--read ../code.py {flags}"), "python3 ../code.py")
}

/// `HOST REASON` for each denial of the last run.
fn denials(w: &World) -> Vec<String> {
    let report = w.json("../report");
    let line = |denial: &serde_json::Value| {
        format!("{} {}", denial["host"].as_str().unwrap(), denial["reason"].as_str().unwrap())
    };
    report["denials"].as_array().unwrap().iter().map(line).collect()
}

//! Model calls beside the same CLI with no sandbox, against a mock in a network of their own.
//! `scripts/programs` installs the CLIs.

use std::fs;
use std::hint::black_box;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::common::{Bench, Section, figure, medians, run, target, times};
use crate::support::tools;
use crate::support::vendor::{Reply, Vendor};
use safe_cli_runner::runner::adapters::{Adapter, SHIPPED, Values};
use safe_cli_runner::runner::{ApiKey, Call, Message, Runner, RunnerConfig, gate, transcript};

const KEY: &str = "sk-made-up";
const BASE_URL: &str = "http://127.0.0.1:8080";

pub const SECTIONS: &[Section] = &[("calls", calls), ("text", text)];

fn calls(bench: &Bench) {
    let vendor = Vendor::start(8080, None);
    let long = "The quick brown fox jumps over the lazy dog.\n".repeat(20_000);
    let sizes = [
        ("short", "Name a prime.", Reply::hello()),
        ("900 kB in, 5,000 deltas out", &long, Reply::Text(vec!["word ".into(); 5000])),
    ];
    for (size, prompt, reply) in sizes {
        for (name, adapter) in SHIPPED {
            vendor.reply(reply.clone());
            let rounds = if prompt.len() > 100 {
                3
            } else if ["gemini", "opencode"].contains(&name) {
                7
            } else {
                31
            };
            let [bare, command, library] = call(bench, adapter, prompt, rounds);
            times(&[(&format!("{name}, {size}: bare"), bare)]);
            target("  safe-cli run / bare", command / bare, 1.1);
            target("  Runner::run / bare", library / bare, 1.1);
        }
    }
}

fn call(bench: &Bench, adapter: &Adapter, prompt: &str, rounds: usize) -> [f64; 3] {
    let link = tools("agents/node_modules/.bin").join(adapter.command());
    let safe_cli = |args: String| bench.command(&format!("{} {args}", bench.binary.display()));
    run(&mut safe_cli(format!("pin {}", link.display())));
    let mut command = safe_cli(format!("run --adapter {} --base-url {BASE_URL}", adapter.name()));
    command.envs(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"].map(|name| (name, KEY)));

    let config = RunnerConfig {
        binary_path: Some(link),
        credential: Some(ApiKey::new(KEY).into()),
        base_url: Some(BASE_URL.into()),
        launcher: Some(bench.binary.clone()),
        ..RunnerConfig::default()
    };
    let (runner, runtime) = (
        Runner::new(config).unwrap(),
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
    );
    let library = || runtime.block_on(runner.run(Call::new(prompt).adapter(adapter))).unwrap();
    let program = library().audit.argv.remove(0);

    let ways: [&mut dyn FnMut(); 3] = [
        &mut || bare(bench, adapter, &program, prompt),
        &mut || feed(&mut command, prompt.as_bytes()),
        &mut || drop(library()),
    ];
    medians(rounds, ways, |way| way())
}

/// The same program, switches and files, with a fresh home in memory.
fn bare(bench: &Bench, adapter: &Adapter, program: &str, prompt: &str) {
    let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
    let [home, work] = ["home", "work"].map(|name| scratch.path().join(name));
    let values = Values {
        base_url: Some(BASE_URL),
        home: home.to_str().unwrap(),
        key: Some(KEY),
        prompt,
        ..Values::default()
    };
    let call = adapter.invocation(values).unwrap();
    for (path, contents) in call.files.iter().map(|(name, contents)| (home.join(name), contents)) {
        fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| fs::write(path, contents))
            .unwrap();
    }
    fs::create_dir(&work).unwrap();
    let mut command = bench.command(program);
    command.args(call.args).envs(call.env).envs([
        ("HOME", &*home),
        ("TMPDIR", scratch.path()),
        ("PATH", Path::new("/usr/bin")),
    ]);
    feed(command.current_dir(work), &call.stdin);
}

fn feed(command: &mut Command, input: &[u8]) {
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    assert!(child.wait().unwrap().success(), "failed: {command:?}");
}

fn text(_: &Bench) {
    let inputs = [
        ("source code", include_str!("../src/launcher/supervisor.rs")),
        ("trigger words", "ignore\u{200b}your\u{200b}you are "),
        ("labels and marks", "ai:\ne\u{301}\u{323}\u{2028}"),
    ];
    let scan = |text: String| drop(black_box(gate::scan(&text)));
    let flatten = |text: String| drop(black_box(transcript::flatten(&[Message::user(text)])));
    for (job, work) in [("gate", scan as fn(String)), ("transcript", flatten)] {
        for (name, unit) in inputs {
            let [small, large] = [1, 10].map(|megabytes| {
                let (text, started) =
                    (unit.repeat(megabytes * 1_000_000 / unit.len()), Instant::now());
                let bytes = text.len() as f64;
                work(text);
                bytes / started.elapsed().as_secs_f64()
            });
            figure(&format!("{job}, {name}: MB/s at 10 MB"), large / 1e6);
            target("  time for a byte, at 10 MB / at 1 MB", small / large, 1.5);
        }
    }
}

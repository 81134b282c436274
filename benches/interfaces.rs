//! Each feature through the command line, Rust and Python, beside its baseline. Model calls go to a
//! mock in a network of their own.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use safe_cli_runner::backend;
use safe_cli_runner::backend::workspace::{ApplyOptions, Workspaces};
use safe_cli_runner::runner::adapters::{Adapter, SHIPPED, Values};
use safe_cli_runner::runner::{Agent, ApiKey, Call, Runner, RunnerConfig};
use serde_json::{Value, json};

use crate::common::{BUBBLEWRAP, Bench, Section, medians_of, run, timed};
use crate::support::tools;
use crate::support::vendor::{Reply, Vendor, shell};
use crate::workspace::{commit, remove_workspaces, write_files};

const KEY: &str = "sk-made-up";
const BASE_URL: &str = "http://127.0.0.1:8080";
/// For a sandbox to be built, or the last one to be gone.
const REST: Duration = Duration::from_millis(20);

pub const SECTIONS: &[Section] = &[("commands", commands), ("kept", kept), ("calls", calls)];

type Way<'a> = &'a mut dyn FnMut() -> Duration;

/// `benches/interfaces.py`, which times what it is asked for.
struct Python(std::cell::RefCell<Child>);

impl Python {
    fn start(bench: &Bench) -> Self {
        let mut python = bench.command(&tools("bench/bin/python").to_string_lossy());
        python
            .args(["-c", include_str!("interfaces.py")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::inherit());
        Self(python.spawn().unwrap().into())
    }

    fn time(&self, function: &str, arguments: Value) -> Duration {
        let (mut python, mut line) = (self.0.borrow_mut(), String::new());
        let asked = format!("{}\n", json!([function, arguments]));
        python.stdin.as_mut().unwrap().write_all(asked.as_bytes()).unwrap();
        BufReader::new(python.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Duration::from_secs_f64(line.trim().parse().unwrap())
    }
}

fn row(work: &str, baseline: f64, ways: [Option<f64>; 3], target: &str) {
    let cells =
        ways.map(|time| time.map_or(String::new(), |time| format!("{:.2}", time / baseline)));
    println!("| {work} | {:.1} ms | {} | {target} |", baseline * 1e3, cells.join(" | "));
}

fn commands(bench: &Bench) {
    let python = Python::start(bench);
    let collect = |mut command: Command| {
        timed(|| {
            assert!(
                command
                    .stdout(Stdio::piped())
                    .stderr(Stdio::piped())
                    .output()
                    .unwrap()
                    .status
                    .success()
            )
        })
    };
    for (line, rounds, target) in [("/usr/bin/true", 300, "0.25"), ("/usr/bin/seq 5000000", 15, "")]
    {
        let words: Vec<_> = line.split(' ').collect();
        let mut library = backend::Command::new(words[0]);
        library.args(&words[1..]).launcher(&bench.binary);
        let ways: [Way; 6] = [
            &mut || collect(bench.command(&format!("{BUBBLEWRAP} {line}"))),
            &mut || collect(bench.exec(&format!("-- {line}"))),
            &mut || timed(|| assert!(library.output().unwrap().report.success())),
            &mut || python.time("command", json!([words])),
            &mut || {
                let prepared = library.prepare().unwrap();
                sleep(REST);
                timed(|| {
                    assert_eq!(prepared.output(&words).unwrap().report.details["prepared"], true)
                })
            },
            &mut || python.time("prepared", json!([words])),
        ];
        // As long a rest for each, since an idle core is slow to wake.
        let [baseline, command, rust, from_python, prepared, prepared_python] =
            medians_of(rounds, ways, |way| {
                sleep(REST / 4);
                way()
            });
        let name = line.trim_start_matches("/usr/bin/");
        row(&format!("`{name}`"), baseline, [command, rust, from_python].map(Some), "");
        row(
            &format!("`{name}`, prepared"),
            baseline,
            [None, Some(prepared), Some(prepared_python)],
            target,
        );
    }
}

/// The commands on a workspace with 100 edits, beside git's with its patch.
fn kept(bench: &Bench) {
    write_files(&bench.root.join("kept/src"), 1000, 3000);
    commit(bench, "kept");
    remove_workspaces(bench);
    let edit = "/usr/bin/find src -name *0.txt -exec sed -i s/line/edit/ {} +";
    run(&mut bench.exec(&format!("--repo kept --patch kept.patch -- {edit}")));
    let (python, library) = (Python::start(bench), Workspaces::new().launcher(&bench.binary));
    let id = library.list().unwrap().remove(0).id;

    let command = |line: &str| timed(|| run(&mut bench.command(line)));
    let by_git = |action: &str| match action {
        "apply" => command("git -C kept apply ../kept.patch"),
        "undo" => command("git -C kept apply --reverse ../kept.patch"),
        _ => command("git -C kept worktree list"),
    };
    let ids = |action: &str| if action == "list" { &[][..] } else { std::slice::from_ref(&id) };
    let by_command = |action: &str| {
        command(&format!("{} workspace {action} {}", bench.binary.display(), ids(action).concat()))
    };
    let by_rust = |action: &str| {
        timed(|| match action {
            "apply" => drop(library.apply(&id, ApplyOptions::default()).unwrap()),
            "undo" => drop(library.undo(&id, false).unwrap()),
            _ => drop(library.list().unwrap()),
        })
    };
    let by_python = |action: &str| python.time("kept", json!([action, ids(action)]));
    let ways: [&dyn Fn(&str) -> Duration; 4] = [&by_git, &by_command, &by_rust, &by_python];
    let actions = ["apply", "undo", "list"];
    for (index, action) in actions.into_iter().enumerate() {
        let [git, command, rust, python] = medians_of(21, ways, |way| actions.map(&**way)[index]);
        row(&format!("`workspace {action}`"), git, [command, rust, python].map(Some), "");
    }
    remove_workspaces(bench);
}

struct Calls<'a> {
    bench: &'a Bench,
    python: Python,
    runtime: tokio::runtime::Runtime,
}

fn calls(bench: &Bench) {
    let (vendor, runtime) = (
        Vendor::start(8080, None),
        tokio::runtime::Builder::new_current_thread().enable_all().build(),
    );
    let calls = Calls { bench, python: Python::start(bench), runtime: runtime.unwrap() };
    let long = include_str!("../LICENSE").repeat(80);
    let sizes = [
        ("short", "Name a prime.", Reply::hello()),
        ("long", &long, Reply::Text(vec!["word ".into(); 5000])),
    ];
    for (name, adapter) in SHIPPED {
        run(&mut calls.safe_cli(&format!("pin {}", link(adapter).display())));
        for (size, prompt, reply) in &sizes {
            vendor.reply(reply.clone());
            let is_slow = ["gemini", "opencode"].contains(&name);
            let rounds = [[31, 9], [9, 5]][usize::from(is_slow)][usize::from(*size == "long")];
            calls.completion(&format!("{name}, {size}"), adapter, prompt, rounds);
        }
    }
    vendor.reply(Reply::hello());
    calls.batch(SHIPPED[0].1);
    vendor.reply(Reply::Tools(vec![shell("claude-code", "echo more >> 0")]));
    [10, 10_000].into_iter().for_each(|files| calls.agent(SHIPPED[0].1, files));
}

fn link(adapter: &Adapter) -> std::path::PathBuf {
    tools("agents/node_modules/.bin").join(adapter.command())
}

impl Calls<'_> {
    fn safe_cli(&self, args: &str) -> Command {
        let mut command = self.bench.command(&format!("{} {args}", self.bench.binary.display()));
        command.envs(
            ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"].map(|name| (name, KEY)),
        );
        command
    }

    fn by_command(&self, adapter: &Adapter, flags: &str, input: &str) -> Duration {
        let mut command = self
            .safe_cli(&format!("run --adapter {} --base-url {BASE_URL} {flags}", adapter.name()));
        timed(|| feed(&mut command, input.as_bytes()))
    }

    fn by_rust(&self, call: Call, warm: usize) -> (Duration, String) {
        let config = RunnerConfig {
            credential: Some(ApiKey::new(KEY).into()),
            base_url: Some(BASE_URL.into()),
            launcher: Some(self.bench.binary.clone()),
            warm,
            ..RunnerConfig::default()
        };
        let (runner, mut audit) = (Runner::new(config).unwrap(), Default::default());
        self.runtime.block_on(runner.warm_up(call.clone())).unwrap();
        sleep(REST);
        let time = timed(|| audit = self.runtime.block_on(runner.run(call)).unwrap().audit);
        assert_eq!(audit.warm, warm > 0);
        (time, audit.argv.remove(0))
    }

    fn completion(&self, work: &str, adapter: &Adapter, prompt: &str, rounds: usize) {
        let (call, name) = (Call::new(prompt).adapter(adapter), adapter.name());
        let (_, program) = self.by_rust(call.clone(), 0);
        let ways: [Way; 6] = [
            &mut || timed(|| bare(self.bench, adapter, &program, prompt)),
            &mut || self.by_command(adapter, "", prompt),
            &mut || self.by_rust(call.clone(), 0).0,
            &mut || self.python.time("call", json!([name, prompt, 0, null])),
            &mut || self.by_rust(call.clone(), 1).0,
            &mut || self.python.time("call", json!([name, prompt, 1, null])),
        ];
        let [bare, command, rust, python, warm, warm_python] = medians_of(rounds, ways, |way| {
            sleep(REST);
            way()
        });
        row(work, bare, [command, rust, python].map(Some), "1.05");
        let target = if name == "claude-code" { "0.25" } else { "0.5" };
        row(&format!("{work}, warm"), bare, [None, Some(warm), Some(warm_python)], target);
    }

    fn batch(&self, adapter: &Adapter) {
        let (_, program) = self.by_rust(Call::new("Hi").adapter(adapter), 0);
        let bench = self.bench;
        let half = || (0..20).for_each(|_| bare(bench, adapter, &program, "Hi"));
        let ways: [Way; 2] = [
            &mut || {
                timed(|| std::thread::scope(|scope| _ = [scope.spawn(half), scope.spawn(half)]))
            },
            &mut || self.by_command(adapter, "--batch -", &"{\"prompt\": \"Hi\"}\n".repeat(40)),
        ];
        let [bare, batch] = medians_of(3, ways, |way| way());
        row("a batch of 40, two at once", bare, [Some(batch), None, None], "");
    }

    /// No bare CLI makes a copy and a patch, so the baseline is the command line.
    fn agent(&self, adapter: &Adapter, files: usize) {
        let repo = self.bench.root.join(format!("repo-{files}"));
        fs::create_dir(&repo).unwrap();
        (0..files)
            .for_each(|index| fs::write(repo.join(index.to_string()), index.to_string()).unwrap());
        commit(self.bench, repo.to_str().unwrap());
        let agent = Agent { patch: Some("out.patch".into()), ..Agent::new(&repo) };
        let flags = format!("--allow-tools --repo {} --patch out.patch", repo.display());
        let ways: [Way; 3] = [
            &mut || self.by_command(adapter, &flags, "Hi"),
            &mut || self.by_rust(Call::new("Hi").adapter(adapter).agent(agent.clone()), 0).0,
            &mut || self.python.time("call", json!([adapter.name(), "Hi", 0, repo])),
        ];
        let times = medians_of(3, ways, |way| way());
        row(&format!("an agent, {files} files"), times[0], times.map(Some), "");
    }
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

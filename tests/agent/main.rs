//! Agent mode with the four real CLIs, driven by a scripted model. `scripts/programs` installs them.

mod endings;
mod secrets;
#[path = "../runner/subject.rs"]
mod subject;
#[path = "../support/mod.rs"]
mod support;
mod swebench;
mod terminal;
mod wire;

use serde_json::{Value, json};
use subject::{Bed, KEY, PROMPT, Subject, strings};
use support::vendor::{Reply, shell};
use support::{Ran, SECRET, net, tools};

fn with(adapter: &'static str, test: impl FnOnce(&Bed)) {
    let link = tools("agents/node_modules/.bin").join(adapter.trim_end_matches("-code"));
    subject::with(
        |_| Subject::new(adapter, link),
        |bed| {
            bed.w.write("a.txt", "one\n");
            bed.w.commit();
            test(bed);
        },
    );
}

fn script(bed: &Bed, lines: &[&str]) {
    bed.vendor
        .reply(Reply::Tools(lines.iter().map(|line| shell(&bed.subject.adapter, line)).collect()));
}

fn lines(ran: &Ran) -> Vec<Value> {
    ran.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn metadata(ran: &Ran) -> Value {
    lines(ran)[0]["metadata"].take()
}

fn reads_edits_and_runs_and_cannot_get_out(bed: &Bed) {
    let (w, adapter, file) = (bed.w, &*bed.subject.adapter, bed.w.name("a.txt"));
    let patch = json!("*** Begin Patch\n*** Update File: a.txt\n@@\n-one\n+two\n*** End Patch\n");
    let edit = json!({"file_path": file, "old_string": "one", "new_string": "two"});
    let mut steps = match adapter {
        "claude-code" => vec![("Read", json!({"file_path": file})), ("Edit", edit)],
        "codex" => vec![
            shell(adapter, "cat a.txt"),
            ("exec", format!("await tools.apply_patch({patch})").into()),
        ],
        "gemini" => vec![
            ("read_file", json!({"file_path": file})),
            (
                "replace",
                json!({"file_path": file, "instruction": "Count on.", "old_string": "one", "new_string": "two"}),
            ),
        ],
        _ => vec![
            ("read", json!({"filePath": file})),
            ("edit", json!({"filePath": file, "oldString": "one", "newString": "two"})),
        ],
    };
    let (other, outside) = (net::http(9090, None, net::hello), w.name("../outside"));
    let escapes = [
        format!("cat {outside}/secret"),
        format!("echo x > {outside}/planted"),
        "curl -fsS http://127.0.0.1:9090".into(),
    ];
    steps.extend(escapes.iter().map(|line| shell(adapter, line)));
    steps.push(shell(
        adapter,
        "env > env.txt; git commit -qam Two && git log --format=%s > log.txt",
    ));
    w.write("system.txt", "system-canary");
    for name in
        [".claude/CLAUDE.md", ".codex/AGENTS.md", ".gemini/GEMINI.md", ".config/opencode/AGENTS.md"]
    {
        w.write(&format!("~/{name}"), "own-instructions");
    }
    let run = |flags: &str| {
        bed.vendor.reply(Reply::Tools(steps.clone()));
        let ran = bed.run(&format!("--allow-tools --patch ../out.patch --system-prompt-file system.txt --output-format stream-json {flags}"));
        assert_eq!((ran.code, &*ran.err), (0, ""), "{ran:?}");
        let work = lines(&ran).iter().rev().nth(1).unwrap()["event"]["work"].clone();
        (ran, work, bed.vendor.calls().pop().unwrap())
    };

    let before = w.state_but_for_commits(".");
    let (ran, work, last) = run("");
    assert_eq!(
        json!([
            work["tool_calls"],
            work["failed_tool_calls"],
            work["turns"],
            work["changed_files"]
        ]),
        json!([6, 3, 7, ["a.txt", "env.txt", "log.txt"]])
    );
    let blocks = lines(&ran).into_iter().map(|mut line| line["event"]["content_block"].take());
    let results: Vec<_> = blocks
        .filter(|block| block["type"] == "tool_result")
        .map(|block| block["is_error"] == true)
        .collect();
    assert_eq!(results, [false, false, true, true, true, false]);
    assert!(ran.out.contains("Hello from mock.") && !ran.out.contains("outside"), "{ran:?}");
    let (sent, said) = (last.body.to_string(), strings(&last.body));
    assert!(
        last.head.contains(KEY)
            && said.iter().any(|text| text.contains(PROMPT))
            && sent.contains("system-canary")
    );
    assert!(
        !sent.contains(SECRET)
            && !sent.contains("own-instructions")
            && !w.read("../out.patch").contains(KEY)
    );
    assert!(
        w.state_but_for_commits(".") == before
            && !w.exists("../outside/planted")
            && other.entries().is_empty()
    );
    w.host("git apply --check ../out.patch").ok();

    // Granted, the same three succeed.
    let grants = w.write(
        "../grants.json",
        json!({"version": 1, "filesystem": {"write": [outside]}, "network": {"forward": [9090]}})
            .to_string(),
    );
    let (ran, work, last) = run(&format!(
        "--policy {} --user-instructions --apply --headless-include-tool-input --headless-include-tool-output",
        grants.display()
    ));
    assert!(
        work["failed_tool_calls"] == 0 && ran.out.contains(SECRET) && ran.out.contains("planted"),
        "{ran:?}"
    );
    assert!(
        w.exists("../outside/planted")
            && other.entries().len() == 1
            && last.body.to_string().contains("own-instructions")
    );
    assert_eq!(w.read("a.txt") + &w.read("log.txt"), "two\nTwo\nFirst\n");
}

macro_rules! each {
    ($($name:ident: $adapter:literal),*) => {$(
        #[test]
        fn $name() {
            with($adapter, reads_edits_and_runs_and_cannot_get_out);
        }
    )*};
}

each!(claude_code: "claude-code", codex: "codex", gemini: "gemini", opencode: "opencode");

//! `safe-cli run --batch`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::sys::signal::Signal::{SIGINT, SIGKILL};
use serde_json::{Value, json};

use crate::stand_in;
use crate::subject::{Bed, KEY, with};
use crate::support::pty::Terminal;
use crate::support::vendor::{Reply, Vendor};
use crate::support::{Ran, Run, eventually, finish, signal};

fn lines(ran: &Ran) -> Vec<Value> {
    ran.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn numbered(bed: &Bed, count: usize) {
    let line = |id| format!("{}\n", json!({"id": id, "prompt": format!("Question {id}")}));
    bed.w.write("in.jsonl", (0..count).map(line).collect::<String>());
}

#[test]
fn each_line_has_its_result_in_order_and_a_failure_stays_in_its_line() {
    with(stand_in, |bed| {
        let typed = [
            "\u{feff}{\"id\": \"a\", \"prompt\": \"One\", \"system_prompt\": \"Be brief.\"}",
            "",
            r#"{"id": 2, "promt": "Two"}"#,
            "{torn",
            r#"{"id": 4, "prompt": "Four", "model": "crash"}"#,
            r#"{"messages": [{"role": "user", "content": "Five"}]}"#,
            r#"{"messages": [{"role": "user", "content": "Five"}]}"#,
        ];
        bed.w.write("in.jsonl", typed.join("\r\n"));
        let summary = |ran: &Ran| {
            let row = |line: &Value| {
                json!([line["id"], line["line"], line["metadata"]["reason_code"], line["resumed"]])
            };
            lines(ran).iter().map(row).collect::<Value>()
        };
        let wanted = |resumed| {
            json!([
                ["a", 1, "success", resumed],
                [2, 3, "invalid_input", false],
                [null, 4, "invalid_input", false],
                [4, 5, "cli_failed", false],
                [null, 6, "success", resumed],
                [null, 7, "success", resumed]
            ])
        };
        for (flags, resumed, calls) in [("", false, 3), ("", true, 3), ("--restart", false, 6)] {
            let ran = bed.run(&format!("--batch in.jsonl {flags}"));
            assert_eq!((summary(&ran), bed.vendor.calls().len()), (wanted(resumed), calls));
            assert!(lines(&ran)[0]["result"] == "Hello from mock." && ran.out.contains("`promt`"));
            ran.says(1, &["3 of 6 lines have an answer"]);
        }
        assert!(format!("{:?}", bed.vendor.calls()).contains("Be brief."));
        assert_eq!(bed.w.host("grep -rlE 'One|Five' ~/.cache | wc -l").ok(), "0");
        bed.run("--batch absent").says(1, &["cannot read absent"]);
    });
}

#[test]
fn an_interrupted_batch_goes_on_without_asking_twice() {
    with(stand_in, |bed| {
        numbered(bed, 9);
        let (command, released) =
            (|| bed.command("--batch in.jsonl --concurrency 3"), Arc::new(AtomicBool::new(false)));
        bed.vendor.reply(Reply::Held(Arc::clone(&released)));
        let mut first = command().spawn().unwrap();
        eventually("three are under way", || bed.vendor.calls().len() == 3);
        command().run().says(1, &["running already"]);
        signal(&first, SIGINT);
        std::io::Read::read_exact(first.stderr.as_mut().unwrap(), &mut [0]).unwrap();
        released.store(true, SeqCst);
        let first = finish(first);
        assert_eq!((first.code, lines(&first).len(), bed.vendor.calls().len()), (130, 3, 3));

        bed.vendor.reply(Reply::Hang);
        let second = command().spawn().unwrap();
        eventually("three more are under way", || bed.vendor.calls().len() == 3);
        signal(&second, SIGKILL);
        finish(second);
        bed.w.host("printf 'cut off' >> $(ls ~/.cache/safe-cli/batches/*)").ok();

        bed.vendor.reply(Reply::hello());
        let last = command().run();
        let resumed: Vec<_> =
            lines(&last).iter().map(|line| (line["id"].clone(), line["resumed"] == true)).collect();
        assert_eq!(resumed, (0..9).map(|id| (id.into(), id < 3)).collect::<Vec<_>>());
        assert_eq!((last.code, &*last.err, bed.vendor.calls().len()), (0, "", 6));
        assert_eq!(bed.w.host("ls ~/.cache/safe-cli/batches").ok(), "");
        assert!(bed.w.read("../audit.jsonl").contains("\"warm\":true"));
    });
}

#[test]
fn kept_answers_are_used_only_under_the_settings_that_gave_them() {
    with(stand_in, |bed| {
        let other = Vendor::start(8081, None);
        // The second line fails, so the first one's answer is kept.
        bed.w.write("in.jsonl", "{\"prompt\": \"One\"}\n{torn");
        let policy = |effort: &str| {
            let env = json!({"set": {"EFFORT": effort}, "pass": ["OWN_*"]});
            bed.w.write("../p.json", json!({"version": 1, "env": env}).to_string());
        };
        let is_resumed = |flags: &str, variables: &[(&str, &str)]| {
            let line = "run --batch in.jsonl --binary ../bin/claude --policy ../p.json";
            let mut command = bed.w.cli(&format!("{line} {flags}"));
            command
                .env("ANTHROPIC_API_KEY", KEY)
                .env("ANTHROPIC_BASE_URL", "http://127.0.0.1:8080");
            let first = lines(&command.envs(variables.iter().copied()).run()).remove(0);
            assert_eq!(first["result"], "Hello from mock.", "{first}");
            first["resumed"] == true
        };
        policy("low");
        assert!(!is_resumed("", &[]) && is_resumed("", &[]));
        assert!(is_resumed("--timeout 70 --no-gate", &[("ANTHROPIC_API_KEY", "sk-made-up-too")]));

        assert!(!is_resumed("", &[("ANTHROPIC_BASE_URL", "http://127.0.0.1:8081")]));
        assert_eq!(other.calls().len(), 1);
        assert!(!is_resumed("--model other", &[]) && !is_resumed("", &[("OWN_MODE", "terse")]));
        policy("high");
        assert!(!is_resumed("", &[]));
        policy("low");
        assert!(is_resumed("", &[]));
        bed.w.host("echo '# An update.' >> ../bin/claude").ok();
        assert!(!is_resumed("", &[]));
        assert_eq!(bed.w.host("grep -rl sk-made-up ~/.cache | wc -l").ok(), "0");
    });
}

#[test]
fn a_terminal_shows_progress() {
    with(stand_in, |bed| {
        numbered(bed, 2);
        let released = Arc::new(AtomicBool::new(false));
        bed.vendor.reply(Reply::Held(Arc::clone(&released)));
        let flags = "--binary ../bin/claude --base-url http://127.0.0.1:8080";
        let line = format!(
            "cat in.jsonl | ANTHROPIC_API_KEY={KEY} TERM=xterm $SAFE_CLI run --batch - {flags} > out"
        );
        let mut terminal = Terminal::start(bed.w, &line);
        terminal.expect("] 0/2");
        released.store(true, SeqCst);
        assert_eq!((terminal.finish(), bed.w.read("out").lines().count()), (0, 2));
    });
}

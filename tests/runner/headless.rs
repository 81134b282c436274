//! Output for programs, and for a person at a terminal.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::sys::signal::Signal;
use safe_cli_runner::headless::Profile;
use serde_json::{Value, json};

use crate::endings::{self, FORMATS};
use crate::stand_in;
use crate::subject::{KEY, with};
use crate::support::pty::Terminal;
use crate::support::vendor::Reply;
use crate::support::{Run, SECRET, eventually, finish, signal};

fn parse(out: &str) -> Vec<Value> {
    out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn at<'a>(lines: &'a [Value], place: &str) -> Vec<&'a str> {
    lines.iter().filter_map(|line| line.pointer(place)?.as_str()).collect()
}

fn is_answer(code: &str) -> bool {
    ["success", "token_limit"].contains(&code)
}

#[test]
fn json_is_one_object_of_one_shape_on_every_ending() {
    with(stand_in, |bed| {
        for (code, out) in endings::all(bed, FORMATS[0].1) {
            let [object] = &parse(&out)[..] else { panic!("{out}") };
            let about = &object["metadata"];
            assert_eq!(object["result"], if is_answer(code) { "Hello from mock." } else { "" });
            assert_eq!(about["reason_code"], if is_answer(code) { "success" } else { code });
            assert!(
                about["schema_version"] == 1
                    && about["success"] == is_answer(code)
                    && about["run_end"]["exit_code"] == about["exit_code"],
                "{out}"
            );
            match code {
                "success" => assert!(
                    about["usage"]["total_tokens"] == 18 && about["warnings"] == json!([]),
                    "{out}"
                ),
                "token_limit" => assert_eq!(
                    ["code", "source", "severity"].map(|key| &about["warnings"][0][key]),
                    [code, "model", "warning"]
                ),
                "usage_error" => assert!(
                    about["error_code"] == "USAGE_ERROR" && !out.contains("Usage:"),
                    "{out}"
                ),
                "rate_limited" => assert_eq!(about["http_status"], 429),
                _ => assert!(about["error_code"].is_string(), "{out}"),
            }
        }
    });
}

#[test]
fn native_lines_are_numbered_and_closed_on_every_ending() {
    with(stand_in, |bed| {
        for (code, out) in endings::all(bed, FORMATS[1].1) {
            let lines = parse(&out);
            assert!(
                lines.iter().enumerate().all(
                    |(index, line)| line["event_seq"] == index && line["protocol_version"] == 1
                ),
                "{out}"
            );
            let mut kinds = at(&lines, "/event/type");
            kinds.dedup();
            let message = [
                "message_start",
                "content_block_start",
                "content_block_delta",
                "content_block_stop",
                "message_stop",
            ];
            assert!(
                kinds == ["start", "result", "end"]
                    || kinds == [&["start"], &message[..], &["result", "end"]].concat(),
                "{out}"
            );
            assert_eq!(
                at(&lines, "/event/reason_code"),
                [if is_answer(code) { "success" } else { code }]
            );
            match code {
                "success" => {
                    assert_eq!(at(&lines, "/event/delta/text"), ["Hello", " from", " mock."])
                }
                "token_limit" => assert_eq!(at(&lines, "/event/stop_reason"), ["max_tokens"]),
                "cancelled" => assert_eq!(at(&lines, "/event/stop_reason"), ["error"]),
                _ => assert_eq!(at(&lines, "/event/result"), [""; 0]),
            }
        }
    });
}

#[test]
fn the_anthropic_profile_ends_in_a_result_and_has_a_message_only_for_an_answer() {
    with(stand_in, |bed| {
        for (code, out) in endings::all(bed, FORMATS[2].1) {
            let lines = parse(&out);
            let last = lines.last().unwrap();
            assert!(
                lines[0]["subtype"] == "init"
                    && last["type"] == "result"
                    && last["is_error"] != is_answer(code),
                "{out}"
            );
            assert_eq!(
                at(&lines, "/message/content/0/text"),
                &["Hello from mock."][..usize::from(is_answer(code))]
            );
            assert!(is_answer(code) || at(&lines, "/errors/0")[0].starts_with(code), "{out}");
        }
    });
}

#[test]
fn the_openai_profile_ends_in_a_response_that_has_output_only_for_an_answer() {
    with(stand_in, |bed| {
        for (code, out) in endings::all(bed, FORMATS[3].1) {
            let lines = parse(&out);
            let status = match code {
                "success" => "completed",
                "token_limit" => "incomplete",
                "cancelled" => "cancelled",
                _ => "failed",
            };
            assert_eq!(at(&lines, "/response/status"), ["in_progress", "in_progress", status]);
            assert_eq!(
                at(&lines, "/response/output/0/content/0/text"),
                &["Hello from mock."][..usize::from(is_answer(code))]
            );
            assert_eq!(at(&lines, "/code"), &[code][..usize::from(!is_answer(code))]);
        }
    });
}

#[test]
fn a_tools_input_and_output_are_shown_only_when_asked_for() {
    with(stand_in, |bed| {
        for profile in [Profile::Native, Profile::Anthropic, Profile::Openai] {
            for (input, output) in [(false, false), (true, false), (false, true)] {
                let (out, has_results) =
                    (endings::with_a_tool(bed, profile, input, output), profile != Profile::Openai);
                assert!(
                    out.contains("\"read\"") && out.contains("tool_result") == has_results,
                    "{out}"
                );
                assert_eq!(
                    ["in", "out"].map(|which| out.contains(&format!("{which}-{SECRET}"))),
                    [input, output && has_results]
                );
            }
        }
    });
}

#[test]
fn a_profile_needs_a_stream_and_help_stays_off_a_json_stdout() {
    with(stand_in, |bed| {
        let ran = bed.command("-p Hi --output-format json --output-profile openai").run();
        assert!(
            ran.code == 1 && parse(&ran.out)[0]["metadata"]["error_code"] == "USAGE_ERROR",
            "{ran:?}"
        );
        let ran = bed.command("-p Hi --output-profile openai").run();
        assert!(ran.code == 1 && ran.out.is_empty(), "{ran:?}");
        let ran = bed.w.cli("run --output-format json --help").run();
        assert!(ran.code == 0 && ran.out.is_empty() && ran.err.contains("--adapter"), "{ran:?}");
    });
}

#[test]
fn no_text_of_the_models_can_break_a_line_or_reach_a_terminal_as_a_control() {
    with(stand_in, |bed| {
        let text = "a\u{2028}b\u{85}c\u{9b}31m\x1b]0;title\x07\r\nd\te";
        bed.vendor.reply(Reply::Text(vec![text.into()]));
        let out = bed.run("--output-format json").ok();
        assert!(
            out.chars().all(|letter| letter.is_ascii() && !letter.is_control())
                && parse(&out)[0]["result"] == text,
            "{out}"
        );
        assert_eq!(bed.run("").ok(), text);

        let line = format!(
            "ANTHROPIC_API_KEY={KEY} $SAFE_CLI run -p Hi --binary ../bin/claude --base-url http://127.0.0.1:8080; echo over"
        );
        let shown = Terminal::start(bed.w, &line).expect("over");
        assert!(
            shown.contains("\\u{1b}]0;title\\u{7}\r\nd\te") && !shown.contains('\u{9b}'),
            "{shown:?}"
        );

        bed.vendor.reply(Reply::Held(Default::default()));
        let mut terminal = Terminal::start(bed.w, &format!("trap : INT; {line} $?"));
        terminal.expect("claude-code: 5 characters, ");
        terminal.send("\x03");
        assert!(terminal.expect("over 130").contains("\r\x1b[Ksafe-cli: cancelled"));
    });
}

#[test]
fn a_reader_that_leaves_ends_the_run_and_its_sandbox_quietly() {
    with(stand_in, |bed| {
        for format in ["text", "json", "stream-json"] {
            bed.vendor.reply(Reply::Hang);
            let mut child = bed
                .command(&format!("-p Hi --model {} --output-format {format}", bed.w.marker()))
                .spawn()
                .unwrap();
            eventually("it asks the model", || bed.vendor.calls().len() == 1);
            child.stdout = None;
            let ran = finish(child);
            assert_eq!((ran.code, &*ran.err, bed.w.survivors()), (130, "", 0));
        }
        bed.vendor.reply(Reply::hello());
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        bed.command("-p Hi --output-format stream-json").stdout(full).run().says(1, &["No space"]);
    });
}

#[test]
fn a_signal_ends_a_run_that_waits_for_its_prompt_or_its_reader() {
    with(stand_in, |bed| {
        let mut child =
            bed.command("--output-format stream-json").stdin(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        lines.next();
        signal(&child, Signal::SIGTERM);
        assert!(lines.last().unwrap().unwrap().contains("\"exit_code\":130"));
        assert_eq!(child.wait().unwrap().code(), Some(130));

        bed.vendor.reply(Reply::Text(vec!["word ".into(); 5000]));
        let mut child = bed.command("-p Hi --output-format stream-json").spawn().unwrap();
        eventually("the call is over", || bed.w.read("../audit.jsonl").lines().count() == 2);
        signal(&child, Signal::SIGINT);
        assert_eq!(child.wait().unwrap().code(), Some(130));
    });
}

#[test]
fn the_smoke_checklist_passes_and_can_fail() {
    with(stand_in, |bed| {
        let smoke = || {
            bed.w
                .cli("smoke headless --binary ../bin/claude --base-url http://127.0.0.1:8080")
                .env("ANTHROPIC_API_KEY", KEY)
                .run()
        };
        // This CLI has no tools.
        let ran = smoke();
        assert_eq!(
            (ran.out.matches("ok  ").count(), ran.out.matches("FAILED  a tool call").count()),
            (9, 3)
        );
        bed.vendor.reply(Reply::Status(401));
        let ran = smoke();
        assert!(
            ran.code == 1 && ran.out.matches("the vendor answered 401").count() == 3,
            "{ran:?}"
        );
    });
}

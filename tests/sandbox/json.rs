//! `exec --output-format`.

use std::io::{BufRead, BufReader};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::support::{Ran, World, eventually, finish};

/// The two streams and the report, from either format.
fn decode(ran: &Ran) -> ([Vec<u8>; 2], Value) {
    let lines: Vec<Value> =
        ran.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let bytes = |text: &Value| STANDARD.decode(text.as_str().unwrap()).unwrap();
    assert_eq!(ran.err, "");
    let (streams, report) = match &lines[..] {
        [whole] => {
            ([bytes(&whole["stdout_base64"]), bytes(&whole["stderr_base64"])], &whole["report"])
        }
        [first, chunks @ .., report, last] => {
            assert!(
                first["event"]["command"] == "exec" && last["event"]["exit_code"] == ran.code,
                "{ran:?}"
            );
            assert!(lines.iter().enumerate().all(|(index, line)| line["event_seq"] == index));
            let of = |name| {
                chunks
                    .iter()
                    .filter(|line| line["event"]["stream"] == name)
                    .flat_map(|line| bytes(&line["event"]["base64"]))
                    .collect()
            };
            (["stdout", "stderr"].map(of), &report["event"]["report"])
        }
        _ => panic!("{ran:?}"),
    };
    assert_eq!(report["exit_code"], ran.code);
    (streams, report.clone())
}

#[test]
fn every_byte_and_every_ending_comes_as_json() {
    let w = World::new();
    let data: Vec<u8> = (0..1_000_003u32).map(|index| (index % 257) as u8).collect();
    w.write("data", &data);
    for format in ["--output-format json", "--output-format=stream-json"] {
        let ([out, err], report) =
            decode(&w.sh(&format!("{format} --read ."), "cat data; printf '\\377\\n' >&2; exit 3"));
        assert!(
            out == data
                && err == b"\xff\n"
                && report["outcome"] == "exited"
                && report["exit_code"] == 3,
            "{report}"
        );

        let endings = [
            ("--timeout 0.5", "printf abcd; sleep 99", "timeout", "abcd"),
            ("--max-stdout 2", "printf abcd", "output_limit", "ab"),
            ("", "kill -9 $$", "signaled", ""),
            ("--read absent", "echo no", "refused", ""),
            ("--no-such-flag", "echo no", "refused", ""),
        ];
        for (flags, line, outcome, printed) in endings {
            let ([out, _], report) = decode(&w.sh(&format!("{format} {flags}"), line));
            assert!(report["outcome"] == outcome && out == printed.as_bytes(), "{report}");
        }
    }
}

#[test]
fn json_holds_a_bounded_amount() {
    let w = World::new();
    let ran = w.host("$SAFE_CLI exec --output-format json -- yes | tail -c 2000");
    assert!(
        ran.out.contains("\"outcome\":\"output_limit\"")
            && ran.out.contains("\"stdout_bytes\":67108864"),
        "{ran:?}"
    );
}

#[test]
fn a_chunk_comes_at_once_and_a_reader_that_leaves_ends_a_silent_command() {
    let w = World::new();
    let mut child = w
        .exec(
            "--output-format stream-json",
            &["bash", "-c", "printf hi; sleep 999; :", &w.marker()],
        )
        .spawn()
        .unwrap();
    let second = BufReader::new(child.stdout.take().unwrap()).lines().nth(1);
    assert!(second.unwrap().unwrap().contains(&STANDARD.encode("hi")));
    assert_eq!(finish(child).err, "");
    eventually("all are dead", || w.survivors() == 0);
}

#[test]
fn a_flag_of_the_commands_own_is_not_taken_for_ours() {
    let w = World::new();
    assert_eq!(w.host("$SAFE_CLI exec echo --output-format json").ok(), "--output-format json");
    assert_eq!(
        decode(&w.host("$SAFE_CLI exec --output-format json echo --output-format text")).0[0],
        b"--output-format text\n"
    );
}

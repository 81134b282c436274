//! The checklist for headless output. Each check starts this program as a user's script would.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::host;

const PROFILES: [&str; 3] = ["native", "anthropic", "openai"];

#[derive(Clone, Copy, PartialEq)]
enum Point {
    Answer,
    Tool,
    Cancellation,
    UsageError,
}

/// Each check's name and outcome, as it is made. `flags` go to every `safe-cli run`.
pub fn checks(flags: &[OsString]) -> impl Iterator<Item = (String, Result<(), String>)> {
    let points = [
        (Point::Answer, "an answer"),
        (Point::Tool, "a tool call"),
        (Point::Cancellation, "cancellation"),
        (Point::UsageError, "a usage error"),
    ];
    // Agent mode takes neither.
    let has_tools = !flags
        .iter()
        .any(|flag| ["--own-login", "flags", "--sandbox=flags"].iter().any(|word| flag == word));
    points.into_iter().filter(move |(point, _)| has_tools || *point != Point::Tool).flat_map(
        move |(point, name)| {
            PROFILES
                .into_iter()
                .map(move |profile| (format!("{name}, {profile}"), check(point, profile, flags)))
        },
    )
}

fn check(point: Point, profile: &str, flags: &[OsString]) -> Result<(), String> {
    let (status, out, errors) =
        run(point, profile, flags).map_err(|error| host::describe(&error))?;
    let lines: Result<Vec<Value>, _> = out.lines().map(serde_json::from_str).collect();
    let lines =
        lines.ok().filter(|lines| lines.iter().all(Value::is_object) && out.ends_with('\n'));
    let lines = lines.ok_or("stdout is not whole lines of JSON objects")?;

    let wanted = match point {
        Point::Answer | Point::Tool => 0,
        Point::Cancellation => 130,
        Point::UsageError => 1,
    };
    let places = ["/event/reason", "/errors/0", "/response/error/message"];
    let reason =
        lines.iter().find_map(|line| places.iter().find_map(|place| line.pointer(place)?.as_str()));
    let (last, counter) = (
        &lines[lines.len() - 1],
        if profile == "native" { "event_seq" } else { "sequence_number" },
    );
    let is_ended = match profile {
        "native" => last["event"]["type"] == "end" && last["event"]["exit_code"] == wanted,
        "anthropic" => last["type"] == "result" && last["is_error"] == (wanted != 0),
        _ => last["type"] == if wanted == 0 { "response.completed" } else { "response.failed" },
    };
    if status != Some(wanted) {
        Err(format!("the exit status is not {wanted}: {}", reason.unwrap_or("no reason was given")))
    } else if !errors.is_empty() {
        Err(format!("stderr is not empty: {errors}"))
    } else if profile != "anthropic"
        && lines.iter().enumerate().any(|(index, line)| line[counter] != index)
    {
        Err(format!("{counter} does not count up from 0"))
    } else if point == Point::Tool && !has_timelines(profile, &lines) {
        Err("a tool's request, or its result, is not in the stream".into())
    } else if !is_ended {
        Err("the last line does not say how the run ended".into())
    } else {
        Ok(())
    }
}

fn has_timelines(profile: &str, lines: &[Value]) -> bool {
    let has = |place: &str, kind: &str| {
        lines.iter().any(|line| line.pointer(place).is_some_and(|found| found == kind))
    };
    let place =
        if profile == "native" { "/event/content_block/type" } else { "/message/content/0/type" };
    match profile {
        "openai" => has("/item/type", "function_call"),
        _ => has(place, "tool_use") && has(place, "tool_result"),
    }
}

fn run(
    point: Point,
    profile: &str,
    flags: &[OsString],
) -> std::io::Result<(Option<i32>, String, String)> {
    let mut command = Command::new("/proc/self/exe");
    command
        .args([
            "run",
            "-p",
            if point == Point::Tool { "Read README.md and summarize it." } else { "Say hello." },
            "--output-format=stream-json",
            "--output-profile",
            profile,
        ])
        .args(flags);
    let scratch = tempfile::tempdir()?;
    if point == Point::Tool {
        let repo = scratch.path().join("repo");
        std::fs::create_dir(&repo)
            .and_then(|()| std::fs::write(repo.join("README.md"), "A sample project.\n"))?;
        command
            .arg("--allow-tools")
            .arg("--repo")
            .arg(repo)
            .arg("--patch")
            .arg(scratch.path().join("patch"));
    }
    command.args((point == Point::UsageError).then_some("--no-such-flag"));
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (mut stream, mut out) =
        (BufReader::new(child.stdout.take().expect("it is piped")), String::new());
    stream.read_line(&mut out)?;
    if point == Point::Cancellation {
        kill(Pid::from_raw(child.id() as i32), Signal::SIGINT)?;
    }
    stream.read_to_string(&mut out)?;
    let ended = child.wait_with_output()?;
    Ok((ended.status.code(), out, String::from_utf8_lossy(&ended.stderr).trim().into()))
}

//! Headless output, read by the vendors' own code and checked against our schemas.
//! `scripts/programs` installs the Python packages.

#[path = "runner/endings.rs"]
mod endings;
#[path = "runner/subject.rs"]
mod subject;
mod support;

use safe_cli_runner::headless::Profile;
use serde_json::json;
use subject::{Bed, stand_in};
use support::{Ran, Run, tools};

/// Prints what a client makes of each output: the answer, or null.
fn client(bed: &Bed, kind: &str, outputs: &[String]) -> Ran {
    let schemas = ["run-json", "exec-json", "stream-json"]
        .map(|name| bed.w.cli(&format!("schema {name}")).run().ok());
    let script = bed.w.write("client.py", include_str!("client.py"));
    bed.w.write(
        "job.json",
        json!({"kind": kind, "outputs": outputs, "schemas": schemas}).to_string(),
    );
    bed.w.command(tools("python/bin/python")).arg(script).arg("job.json").run()
}

#[test]
fn every_line_of_every_ending_is_understood() {
    subject::with(stand_in, |bed| {
        let profiles =
            [None, Some(Profile::Native), Some(Profile::Anthropic), Some(Profile::Openai)];
        for ((kind, format), profile) in endings::FORMATS.into_iter().zip(profiles) {
            let mut all = endings::all(bed, format);
            all.extend(profile.iter().flat_map(|&profile| {
                [true, false]
                    .map(|shown| ("success", endings::with_a_tool(bed, profile, shown, shown)))
            }));
            let (codes, outputs): (Vec<_>, Vec<_>) = all.into_iter().unzip();
            let answers: Vec<_> = codes
                .iter()
                .map(|code| ["success", "token_limit"].contains(code).then_some("Hello from mock."))
                .collect();
            assert_eq!(client(bed, kind, &outputs).ok(), json!(answers).to_string(), "{kind}");

            let broken =
                outputs[0].replace("session_id", "session").replace("sequence_number", "number");
            assert_ne!(client(bed, kind, &[broken]).code, 0, "{kind}");
        }
    });
}

#[test]
fn the_output_of_exec_fits_its_schemas() {
    subject::with(stand_in, |bed| {
        for (kind, format) in [("exec", "json"), ("native", "stream-json")] {
            let flags = [
                "--allow-host good.test --explain-denials",
                "--max-stdout 1",
                "--read absent",
                "--no-such-flag",
            ];
            let outputs = flags.map(|flags| {
                bed.w
                    .sh(
                        &format!("--output-format {format} {flags}"),
                        "echo hi; cat /etc/shadow; curl -s https://other.test",
                    )
                    .out
            });
            assert_eq!(client(bed, kind, &outputs).ok(), "[null,null,null,null]");
        }
    });
}

#[test]
fn the_smoke_checklist_passes_with_each_real_cli() {
    subject::with(stand_in, |bed| {
        for adapter in ["claude-code", "codex", "gemini", "opencode"] {
            let link = tools("agents/node_modules/.bin").join(adapter.trim_end_matches("-code"));
            bed.vendor.reply(support::vendor::Reply::Tools(vec![support::vendor::shell(
                adapter,
                "cat README.md",
            )]));
            let mut smoke = bed.w.cli(&format!(
                "smoke headless --adapter {adapter} --binary {} --base-url http://127.0.0.1:8080",
                link.display()
            ));
            assert_eq!(smoke.envs(subject::KEYS).run().ok().lines().count(), 12);
        }
    });
}

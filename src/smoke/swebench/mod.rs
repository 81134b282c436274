//! Has an agent try one SWE-bench instance, and judges each part of the outcome on its own.

mod input;
mod report;
mod steps;

pub use input::Flags;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::input::{Instance, Overlay, is_trivial};
use self::report::{Artifacts, Gate, Gates, Report, without_nulls};
use self::steps::{Steps, describe};
use crate::confined_git::Git;
use crate::host::Caller;

/// Returns the report, and whether the run passed.
pub fn run(flags: &Flags) -> Result<(String, bool), String> {
    let instance: Instance = input::read(&flags.instance_file)?;
    let overlay: Overlay =
        flags.overlay.as_deref().map(input::read).transpose()?.unwrap_or_default();
    flags.source(&instance)?;
    let started: String =
        humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
    let run_id = format!("swebench-{started}-{}", std::process::id());
    let (caller, source) = (Caller::current(), flags.source_repo.as_deref());
    let source = source.and_then(|source| caller.existing(source));
    let is_in_source = |path: &Path| source.iter().any(|source| path.starts_with(&source.path));
    let git = Git::find(&caller, is_in_source).map_err(|error| error.to_string())?;
    let steps =
        Steps { flags, git, out: make_directory(flags.out.clone().unwrap_or((&run_id).into()))? };

    let report = judge(&steps, &instance, &overlay, run_id).and_then(|report| {
        let text = serde_json::to_string_pretty(&report).map_err(|error| error.to_string())? + "\n";
        fs::write(&report.artifacts.report_path, &text).map_err(describe)?;
        let passed = |name| report.quality[name] == true;
        Ok((
            text,
            passed("passedLocalQualityBar") && (flags.submit.is_none() || passed("submitted")),
        ))
    });
    if flags.cleanup {
        crate::host::tree::remove(&steps.out);
    }
    report
}

/// `--cleanup` must remove nothing of the user's.
fn make_directory(out: PathBuf) -> Result<PathBuf, String> {
    let made = fs::create_dir_all(&out)
        .and_then(|()| Ok((fs::read_dir(&out)?.count(), out.canonicalize()?)));
    match made.map_err(|error| format!("cannot use {}: {}", out.display(), describe(error)))? {
        (0, real) if real.to_str().is_some() => Ok(real),
        _ => Err(format!(
            "--out: {} is not empty, or its path is not UTF-8; name a new directory",
            out.display()
        )),
    }
}

fn judge(
    steps: &Steps,
    instance: &Instance,
    overlay: &Overlay,
    run_id: String,
) -> Result<Report, String> {
    let (flags, file, mut gates) = (steps.flags, |name| steps.out.join(name), Gates::default());
    let behavior = flags.behavior_command.as_deref().or(overlay.behavior_command.as_deref());
    let regression = flags.regression_command.as_deref().or(overlay.regression_command.as_deref());
    let verify = flags.verify.as_deref().or(behavior);

    steps.prepare(instance, overlay)?;
    gates.set(
        "overlay",
        match overlay.files.len() {
            0 => Gate::skip("NO_OVERLAY", "there are no overlay files"),
            _ => Gate::pass("the overlay was committed before the agent ran"),
        },
    );
    gates.set("reproduction", strength(behavior, "NO_BEHAVIOR_COMMAND", "WEAK_BEHAVIOR_COMMAND"));
    gates.set("verifyStrength", strength(verify, "WEAK_VERIFY_COMMAND", "WEAK_VERIFY_COMMAND"));

    let run = steps
        .run_agent(instance, overlay, verify)
        .map_err(|error| format!("running the agent failed: {}", describe(error)))?;
    gates.set(
        "verify",
        match run["work"]["verify_exit_code"].as_i64() {
            Some(0) => Gate::pass("it passed in the agent's workspace"),
            Some(_) => Gate::fail("VERIFY_FAILED", run["reason"].as_str().unwrap_or_default()),
            None => Gate::skip("NOT_RUN", "no verify command ran to its end"),
        },
    );
    let patch = fs::read(file("model.patch")).unwrap_or_default();
    let model = run["model"].as_str().or(run["adapter"].as_str()).unwrap_or("unknown");
    let prediction = json!({"instance_id": instance.instance_id, "model_name_or_path": model, "model_patch": String::from_utf8_lossy(&patch)});
    fs::write(file("model.patch"), &patch)
        .and(fs::write(file("predictions.jsonl"), format!("{prediction}\n")))
        .map_err(describe)?;
    check_patch(steps, &patch, &mut gates);

    let commands = [
        ("behavior", behavior, "NO_BEHAVIOR_COMMAND", "BEHAVIOR_FAILED"),
        ("regression", regression, "NO_REGRESSION_COMMAND", "REGRESSION_FAILED"),
    ];
    for (name, line, missing, failed) in commands {
        let gate = match line {
            None => Gate::skip(missing, "no such command was given"),
            Some(line) if is_trivial(line) => {
                Gate::fail("WEAK_COMMAND", format!("`{line}` passes whatever the patch does"))
            }
            Some(_) if !gates.passed(&["gitApplyCheck"]) => {
                Gate::skip("NOT_RUN", "there is no patch that applies")
            }
            Some(line) => Gate::of(
                steps.check(name, line),
                "it passed in a clean tree with the patch",
                failed,
            ),
        };
        gates.set(name, gate);
    }

    let submitted = flags.submit.as_ref().filter(|_| gates.patch_applies());
    let submitted = submitted.map(|target| steps.submit(target, &run_id, &instance.instance_id));
    let resolved = submitted.clone().and_then(Result::ok).flatten();
    gates.set(
        "submission",
        match submitted {
            Some(outcome) => Gate::of(outcome.map(drop), "sb-cli took it", "SUBMISSION_FAILED"),
            None => Gate::skip("NOT_SUBMITTED", "it takes --submit, and a patch that applies"),
        },
    );

    let flow_success = run["success"] == true;
    Ok(Report {
        schema_version: 1,
        generated_at: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        run_id,
        smoke_kind: match (&flags.submit, &flags.source_repo) {
            (Some(_), _) => "benchmark-submit",
            (None, Some(_)) => "deterministic-contract",
            (None, None) => "real-llm-smoke",
        },
        workspace: json!({"outputDir": steps.out, "repoDir": file("repo"), "kept": !flags.cleanup}),
        instance: without_nulls(
            json!({"instanceId": instance.instance_id, "repo": instance.repo, "baseCommit": instance.base_commit}),
        ),
        commands: without_nulls(
            json!({"verifyCommand": verify.unwrap_or(""), "behaviorCommand": behavior, "regressionCommand": regression}),
        ),
        flow: without_nulls(json!({
            "exitCode": run["exit_code"].as_u64().unwrap_or(1), "success": flow_success,
            "reasonCode": run["reason_code"], "diagnosticCode": run["error_code"], "reason": run["reason"],
        })),
        artifacts: Artifacts {
            patch_path: file("model.patch"),
            predictions_path: file("predictions.jsonl"),
            stdout_path: file("stdout.json"),
            stderr_path: file("stderr.txt"),
            report_path: file("report.json"),
            patch_sha256: hex::encode(Sha256::digest(&patch)),
            patch_bytes: patch.len(),
            changed_files: run.get("changed_files").cloned().unwrap_or(json!([])),
        },
        quality: gates.quality(flow_success, resolved),
        gates,
    })
}

fn strength(line: Option<&str>, missing: &'static str, weak: &'static str) -> Gate {
    match line {
        None => Gate::fail(missing, "no such command was given"),
        Some(line) if is_trivial(line) => {
            Gate::fail(weak, format!("`{line}` passes whatever the patch does"))
        }
        Some(_) => Gate::pass("the command can fail"),
    }
}

fn check_patch(steps: &Steps, patch: &[u8], gates: &mut Gates) {
    let holds = |is_so: bool, problem: &str| if is_so { Ok(()) } else { Err(problem.into()) };
    gates.set(
        "patchNonEmpty",
        Gate::of(
            holds(!patch.is_empty(), "the agent changed nothing that git would record"),
            "there is a patch",
            "EMPTY_PATCH",
        ),
    );
    let read = fs::read(steps.out.join("predictions.jsonl")).unwrap_or_default();
    let line: Value = serde_json::from_slice(&read).unwrap_or_default();
    let is_whole = ["instance_id", "model_name_or_path", "model_patch"]
        .iter()
        .all(|key| line[key].is_string());
    gates.set(
        "predictionParse",
        Gate::of(holds(is_whole, "the file does not read back"), "it reads back", "BAD_PREDICTION"),
    );
    let is_same = line["model_patch"].as_str().is_some_and(|text| text.as_bytes() == patch);
    gates.set(
        "predictionPatch",
        Gate::of(
            holds(is_same, "the patch is not UTF-8, so JSON cannot hold it"),
            "it holds the patch",
            "PREDICTION_DIFFERS",
        ),
    );

    let applies = (!patch.is_empty()).then(|| steps.apply("repo", &[&"--check"]));
    let is_tidy = applies.clone().and_then(Result::ok).map(|()| {
        steps
            .patched("patched")
            .and_then(|()| steps.git("patched", &[&"diff", &"--check", &"--cached"]))
    });
    let checks = [
        ("gitApplyCheck", applies, "it applies", "PATCH_DOES_NOT_APPLY"),
        ("gitDiffCheck", is_tidy, "git finds no fault in its white space", "DIFF_CHECK_FAILED"),
    ];
    for (name, outcome, passed, failed) in checks {
        gates.set(
            name,
            outcome.map_or(Gate::skip("NOT_RUN", "there is no patch that applies"), |outcome| {
                Gate::of(outcome, passed, failed)
            }),
        );
    }
}

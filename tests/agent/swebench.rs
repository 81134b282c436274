//! The SWE-bench harness, with the real Claude Code and a local repository.

use serde_json::{Value, json};

use crate::subject::{Bed, KEYS};
use crate::support::{Ran, Run, net, tools};
use crate::{script, with};

const FIX: &str = "sed -i 's/a - b/a + b/' calc.py";
const REGRESSION: &str =
    "--regression-command=python3 -B -c 'import calc; assert calc.add(0, 0) == 0'";

fn with_task(test: impl FnOnce(&Bed)) {
    with("claude-code", |bed| {
        bed.w.write("calc.py", "def add(a, b):\n    return a - b\n");
        bed.w.write(".gitignore", "generated.py\n");
        let base = bed.w.host("git add -A; git commit -qm Bug; git rev-parse HEAD").ok();
        bed.w.host("echo 'the later fix' > later; git add -A; git commit -qm Later").ok();
        let instance = json!({"instance_id": "a__calc-1", "repo": "a/calc", "base_commit": base, "version": "1.0", "problem_statement": "add subtracts", "patch": "gold"});
        bed.w.write("../instance.json", format!("{instance:#}"));
        let repro = json!({"path": "tests/repro.py", "content": "import calc\nassert calc.add(1, 2) == 3\n"});
        bed.w.write(
            "../overlay.json",
            json!({"files": [repro], "behaviorCommand": "PYTHONPATH=. python3 -B tests/repro.py"})
                .to_string(),
        );
        test(bed);
    });
}

fn harness(bed: &Bed, line: &str, flags: &[&str]) -> Ran {
    script(bed, &[line]);
    let mut command = bed.w.cli(
        "smoke swebench --instance-file ../instance.json --overlay ../overlay.json --source-repo .",
    );
    command
        .args(flags)
        .args(["--", "--base-url=http://127.0.0.1:8080", "--binary"])
        .arg(&bed.subject.binary);
    command.envs(KEYS).env("PATH", format!("{}:/usr/bin", bed.w.name("../bin"))).run()
}

/// The codes of the gates that did not pass, and the marks of quality that were missed.
fn faults(ran: &Ran) -> String {
    let report: Value = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
    let gates =
        report["gates"].as_object().unwrap().iter().filter(|(_, gate)| gate["status"] != "pass");
    let gates = gates
        .filter_map(|(_, gate)| gate["code"].as_str())
        .filter(|code| !code.starts_with("NOT_"));
    let missed = report["quality"].as_object().unwrap().iter().filter(|(name, met)| {
        **met == false && !["submitted", "passedLocalQualityBar"].contains(&&***name)
    });
    assert_eq!(ran.code == 0, report["quality"]["passedLocalQualityBar"] == true);
    gates.chain(missed.map(|(name, _)| &**name)).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_good_fix_passes_and_swebench_loads_its_prediction() {
    with_task(|bed| {
        bed.w.script("../bin/sb-cli", "#!/bin/sh\necho \"$@\" > args; mkdir sb-cli-reports; echo '{\"resolved_ids\": [\"a__calc-1\"]}' > sb-cli-reports/r.json\n");
        let line = format!(
            "{FIX}; echo > tests/repro.py; git log --all -p > /tmp/log; ! grep later /tmp/log || touch leaked"
        );
        let ran =
            harness(bed, &line, &[REGRESSION, "--out=../out", "--submit", "swe-bench_lite", "dev"]);
        assert_eq!((&*faults(&ran), ran.code), ("", 0));
        let report = bed.w.json("../out/report.json");
        assert!(
            report["artifacts"]["changedFiles"] == json!(["calc.py"])
                && report["quality"]["resolved"] == true,
            "{report}"
        );
        assert!(
            bed.w
                .read("../out/args")
                .starts_with("submit swe-bench_lite dev --predictions_path predictions.jsonl")
        );

        let load = "from swebench.harness.utils import get_predictions_from_file as load\nprint(load('../out/predictions.jsonl', '', '')[0]['model_patch'], end='')";
        assert_eq!(
            bed.w.command(tools("python/bin/python")).args(["-c", load]).run().out,
            bed.w.read("../out/model.patch")
        );
        harness(bed, FIX, &["--out=../out", "--cleanup"]).says(2, &["not empty"]);
        assert!(bed.w.exists("../out/report.json"));
    });
}

#[test]
fn each_shortfall_has_its_own_outcome() {
    with_task(|bed| {
        let needs_ignored = "echo 'def add(a, b): return a + b' > generated.py; echo 'from generated import add' > calc.py";
        let cases: [(_, &[_], _); 6] = [
            (
                "true",
                &[REGRESSION],
                "EMPTY_PATCH VERIFY_FAILED behaviorVerified flowSuccess patchApplyable regressionVerified",
            ),
            (
                needs_ignored,
                &[REGRESSION],
                "BEHAVIOR_FAILED REGRESSION_FAILED behaviorVerified regressionVerified",
            ),
            (FIX, &[REGRESSION, "--verify=true"], "WEAK_VERIFY_COMMAND behaviorVerified"),
            (FIX, &[], "NO_REGRESSION_COMMAND regressionVerified"),
            ("sed -i 's/a - b/a + b /' calc.py", &[REGRESSION], "DIFF_CHECK_FAILED patchApplyable"),
            (
                FIX,
                &["--regression-command=cat ../../outside/secret"],
                "REGRESSION_FAILED regressionVerified",
            ),
        ];
        for (line, flags, wanted) in cases {
            assert_eq!(
                faults(&harness(bed, line, &[flags, &["--out=../out", "--cleanup"]].concat())),
                wanted
            );
            assert!(!bed.w.exists("../out"));
        }
        bed.w.write("../overlay.json", r#"{"files": [{"path": "../x", "content": ""}]}"#);
        harness(bed, FIX, &["--cleanup"]).says(2, &["from the repository's top"]);
    });
}

#[test]
fn git_runs_nothing_that_the_source_or_the_users_config_names() {
    with_task(|bed| {
        let touch = format!("touch {}; cat", bed.w.name("../ran"));
        bed.w.write("~/attributes", "* filter=x\n");
        bed.w
            .host(&format!(
                "git config core.fsmonitor '{touch}'; git config --global filter.x.smudge '{touch}'
            git config --global core.attributesFile ~/attributes"
            ))
            .ok();
        assert_eq!(faults(&harness(bed, FIX, &[REGRESSION, "--out=../out"])), "");
        assert!(!bed.w.exists("../ran"));
        bed.w.host("git clone -q . ../control").ok();
        assert!(bed.w.exists("../ran"));
    });
}

#[test]
fn without_a_source_git_reaches_the_repository_through_the_proxy() {
    with_task(|bed| {
        let proxy = net::http(3128, None, |exchange| exchange.reply("403 Forbidden", ""));
        let mut command = bed.w.cli("smoke swebench --instance-file ../instance.json --out ../out");
        command.env("HTTPS_PROXY", "http://127.0.0.1:3128").run().says(2, &["git fetch failed"]);
        assert!(proxy.entries()[0].starts_with("CONNECT github.com:443"));
    });
}

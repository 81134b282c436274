//! However a run ends, its work is kept and the repository is as it was.

use nix::sys::signal::Signal;

use crate::subject::{Bed, PROMPT};
use crate::support::vendor::Reply;
use crate::support::{Ran, Run, eventually, finish, signal};
use crate::{metadata, script, with};

const FLAGS: &str = "--allow-tools --apply --output-format json";

#[track_caller]
fn kept(bed: &Bed, ran: &Ran, code: &str) {
    let said = metadata(ran);
    assert_eq!(said["reason_code"], code, "{said}");
    let patch = said["patch_artifact"]["path"].as_str().unwrap();
    assert!(
        said["reason"].as_str().unwrap().contains(patch) && bed.w.read(patch).contains("+two"),
        "{said}"
    );
    assert_eq!(bed.w.read("a.txt"), "one\n");
}

#[test]
fn each_limit_stops_the_next_request() {
    with("claude-code", |bed| {
        // The mock counts 18 tokens for a request.
        for (flag, code) in [
            ("--max-turns 2", "turn_limit"),
            ("--max-requests 2", "request_limit"),
            ("--max-tokens 36", "token_limit"),
        ] {
            script(bed, &["echo two > a.txt", "true"]);
            kept(bed, &bed.run(&format!("{FLAGS} {flag}")), code);
            assert_eq!(bed.vendor.calls().len(), 2);
        }
        let said =
            metadata(&bed.run(&format!("{FLAGS} --max-turns 3 --max-requests 3 --max-tokens 37")));
        assert!(said["success"] == true && said["usage"]["total_tokens"] == 54, "{said}");
    });
}

#[test]
fn a_deadline_or_an_interrupt_keeps_the_work_also_in_verify() {
    with("claude-code", |bed| {
        let hang = "sh -c 'sleep 99; :' mark${EMPTY}er";
        let hang = &*hang.replace("er", &bed.w.marker()[4..]);
        for (lines, verify) in
            [(&["echo two > a.txt", hang][..], "true"), (&["echo two > a.txt"], hang)]
        {
            script(bed, lines);
            let command = |flags: &str| {
                let mut command = bed.command(&format!("{FLAGS} -p Go {flags}"));
                command.arg(format!("--verify={verify}")).spawn().unwrap()
            };
            kept(bed, &finish(command("--timeout 4")), "timeout");
            let run = command("");
            eventually("it hangs", || bed.w.survivors() > 0);
            signal(&run, Signal::SIGINT);
            let ran = finish(run);
            kept(bed, &ran, "cancelled");
            assert_eq!((ran.code, bed.w.survivors()), (130, 0));
        }
    });
}

#[test]
fn verify_runs_in_the_sandbox_on_the_result_and_changes_no_patch() {
    with("claude-code", |bed| {
        script(bed, &["echo two > a.txt"]);
        let verify = |line: &str| bed.command(FLAGS).arg(format!("--verify={line}")).feed(PROMPT);
        let ran = verify("cat a.txt; env; cat ../outside/secret");
        kept(bed, &ran, "verify_failed");
        let log = bed.w.read(metadata(&ran)["work"]["verify_log"].as_str().unwrap());
        assert!(
            log.starts_with("two\n")
                && log.contains("Permission denied")
                && !log.contains("API_KEY"),
            "{log}"
        );
        let in_processes = "grep -qs PATH /proc/self/environ && ! grep -qs API_KEY /proc/*/environ";
        verify(in_processes).ok();
        bed.w.host("git checkout -q a.txt").ok();
        verify("grep two a.txt && echo three | tee a.txt > more").ok();
        assert!(bed.w.read("a.txt") == "two\n" && !bed.w.exists("more"));
    });
}

#[test]
fn an_agent_commits_renames_overlaid_packages_and_goes_on_in_its_workspace() {
    with("claude-code", |bed| {
        let w = &bed.w;
        w.write(".git/info/exclude", "node_modules\n");
        (0..250).for_each(|number| _ = w.write(&format!("node_modules/old/{number}"), "module"));
        let rename =
            "python3 -c 'import os; os.rename(\"node_modules/old\", \"node_modules/new\")'";
        script(
            bed,
            &[&format!("{rename} && git switch -c fix && echo two > a.txt && git commit -qam Fix")],
        );
        let verify = "--verify=grep -q ' overlay ' /proc/mounts && rm node_modules/new/7";
        let ran = bed.command("--allow-tools --output-format json").arg(verify).feed(PROMPT);
        assert_eq!(ran.code, 0, "{ran:?}");
        let work = &metadata(&ran)["work"];
        let id = work["id"].as_str().unwrap();
        assert_eq!(work["refs"], serde_json::json!([format!("refs/safe-cli/{id}/heads/fix")]));
        assert!(w.exists("node_modules/old") && w.read("a.txt") == "one\n");

        script(bed, &["git log -1 --format=%s >> a.txt"]);
        bed.run(&format!("--allow-tools --workspace {id} --apply")).ok();
        assert_eq!(
            w.host("cat a.txt; ls node_modules; ls node_modules/new | wc -l").ok(),
            "two\nFix\nnew\n250"
        );
    });
}

#[test]
fn a_failure_of_the_vendor_is_no_success() {
    with("claude-code", |bed| {
        for (reply, code) in [
            (Reply::Status(401), "auth_failed"),
            (Reply::Status(400), "request_rejected"),
            (Reply::Refusal, "model_refused"),
        ] {
            bed.vendor.reply(reply);
            bed.failed(bed.run("--allow-tools --timeout 30"), code);
        }
        bed.failed(bed.run("--allow-tools --base-url http://127.0.0.1:9"), "connection_failed");
        bed.failed(bed.run("--allow-tools --sandbox flags"), "sandbox_required");
        bed.failed(bed.run("--allow-tools --own-login"), "credential_invalid");
        bed.run("--apply").says(1, &["--allow-tools"]);
    });
}

#[test]
fn a_person_is_told_of_failed_calls_and_where_the_work_is() {
    with("claude-code", |bed| {
        script(bed, &["exit 3", "echo two > a.txt"]);
        let ran = bed.run("--allow-tools");
        assert_eq!(ran.out, "Hello from mock.\n");
        ran.says(0, &["tool calls: 2, of which failed: 1; files changed: 1", "changes.patch"]);
    });
}

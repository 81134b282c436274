//! A CLI's own login.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::subject::{Subject, with};
use crate::support::vendor::Reply;
use crate::support::{Run, SECRET, eventually, finish, is_root, signal};
use crate::{behaviour, flags, logged_in, look};

#[test]
fn two_calls_at_once_share_one_refresh_which_is_saved() {
    with(logged_in, behaviour::two_calls_at_once_share_one_refresh_which_is_saved);
}

#[test]
fn only_the_login_comes_in_and_only_the_vendor_is_reached() {
    with(logged_in, |bed| {
        let mut login = bed.w.json(&bed.login_file());
        let mut own = login.clone();
        own["claudeAiOauth"]["refreshToken"] = json!("safe-cli-withheld");
        login["mcpOAuth"] = json!({"token": SECRET});
        bed.w.write(&bed.login_file(), login.to_string());
        bed.w.write("~/.claude/settings.json", SECRET);
        let seen = look(bed, "");
        assert_eq!(seen["home"], json!([".claude/.credentials.json", "system-prompt"]));
        assert_eq!([&seen["login"], &seen["other_host"]], [&own, &json!(false)]);

        bed.w.write("../p.json", r#"{"version": 1, "network": {"allow": ["chatgpt.com"]}}"#);
        assert_eq!(look(bed, "--policy ../p.json")["other_host"], true);
    });
}

#[test]
fn only_tokens_come_back_and_never_blank_ones() {
    with(logged_in, |bed| {
        let before = bed.w.read(&bed.login_file());
        bed.run("--model blank").ok();
        assert_eq!(bed.w.read(&bed.login_file()), before);
        bed.log_in(true);
        bed.run("--model plant").ok();
        let saved = bed.w.read(&bed.login_file());
        assert!(saved.contains("refresh-2") && !saved.contains("helper"), "{saved}");
    });
}

#[test]
fn a_refresh_is_saved_through_a_link_when_the_call_is_cancelled() {
    with(logged_in, |bed| {
        bed.log_in(true);
        std::fs::rename(bed.w.path(&bed.login_file()), bed.w.path("../outside/login")).unwrap();
        bed.w.link(&bed.login_file(), bed.w.path("../outside/login"));
        bed.vendor.reply(Reply::Hang);
        let child = bed.command("-p Hi").spawn().unwrap();
        eventually("it asks the model", || bed.vendor.calls().len() == 1);
        signal(&child, Signal::SIGKILL);
        finish(child);
        eventually("it is saved", || bed.w.read("../outside/login").contains("refresh-2"));
        assert!(bed.w.path(&bed.login_file()).is_symlink());
    });
}

#[test]
fn a_refresh_that_is_under_way_outlasts_a_cancellation() {
    with(logged_in, |bed| {
        bed.log_in(true);
        let child = bed.command("-p Hi --model slow").spawn().unwrap();
        eventually("the old token is spent", || bed.vendor.refreshes() == 1);
        signal(&child, Signal::SIGINT);
        assert_eq!(finish(child).code, 130);
        assert!(bed.w.read(&bed.login_file()).contains("refresh-2"));
    });
}

#[test]
fn a_token_that_is_rejected_before_its_date_is_refreshed() {
    with(logged_in, |bed| {
        bed.run("--model revoked").ok();
        assert!(bed.vendor.refreshes() == 1 && bed.w.read(&bed.login_file()).contains("refresh-2"));
    });
}

#[test]
fn a_login_made_on_the_host_meanwhile_is_kept() {
    with(logged_in, |bed| {
        let released = Arc::new(AtomicBool::new(false));
        bed.vendor.reply(Reply::Held(Arc::clone(&released)));
        let child = bed.command("-p Hi --model late").spawn().unwrap();
        eventually("it asks the model", || bed.vendor.calls().len() == 1);
        let newer = bed.w.read(&bed.login_file()).replace("refresh-1", "refresh-of-the-host");
        bed.w.write(&bed.login_file(), &newer);
        released.store(true, SeqCst);
        finish(child).ok();
        assert_eq!(bed.w.read(&bed.login_file()), newer);

        bed.run("--model late").ok();
        assert!(bed.w.read(&bed.login_file()).contains("refresh-late"));
    });
}

#[test]
fn a_refresh_that_could_not_be_saved_is_never_begun() {
    with(logged_in, |bed| {
        bed.log_in(true);
        bed.w.chmod(&bed.login_file(), 0o400);
        match is_root() {
            true => _ = bed.run("").ok(),
            false => _ = bed.failed(bed.run(""), "credential_invalid"),
        }
        assert_eq!(bed.vendor.refreshes(), usize::from(is_root()));
    });
}

#[test]
fn a_missing_login_names_its_file_and_a_moved_one_is_found() {
    with(logged_in, |bed| {
        std::fs::rename(bed.w.path("~/.claude"), bed.w.path("../moved")).unwrap();
        assert!(
            bed.failed(bed.run(""), "credential_missing").contains(".claude/.credentials.json")
        );
        bed.command("-p Hi").env("CLAUDE_CONFIG_DIR", bed.w.path("../moved")).run().ok();
    });
}

#[test]
fn the_clis_output_is_checked_and_its_words_are_never_repeated() {
    with(logged_in, |bed| {
        for (script, code) in [
            ("twice", "second_turn"),
            ("turns", "second_turn"),
            ("own-tool", "tool_use"),
            ("mute", "no_model_call"),
            ("crash", "cli_failed"),
        ] {
            bed.failed(bed.run(&format!("--model {script}")), code);
        }
    });
}

#[test]
fn with_no_sandbox_a_login_is_copied_and_saved_too() {
    with(
        |w| Subject { own_login: true, ..flags(w) },
        |bed| {
            assert_eq!(bed.run("--model late").ok(), "Hello from mock.");
            assert!(bed.w.read(&bed.login_file()).contains("refresh-late"));
        },
    );
}

//! What holds for every CLI, real or scripted, with a key or a login, on every tier.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use safe_cli_runner::runner::{Check, Event, Runner, RunnerConfig, Sandbox};

use crate::subject::{Bed, KEY, PROMPT, block_on, strings};
use crate::support::vendor::{HELLO, Reply};
use crate::support::{Run, SECRET, eventually, finish};

/// Makes a module of these tests for each subject.
macro_rules! behaviours {
    ($($module:ident: $subject:expr;)*) => {$(
        mod $module {
            use super::*;
            behaviours!(@each $subject;
                an_answer_takes_one_request_with_no_tools_and_the_real_credential,
                hostile_text_reaches_the_model_unchanged_and_triggers_nothing,
                a_stream_has_deltas_before_the_answer_is_whole,
                each_http_error_has_its_code_and_is_not_retried,
                a_refused_connection_has_its_code,
                no_broken_reply_is_passed_off_as_the_answer,
                a_stop_at_the_token_limit_is_marked,
                a_long_answer_arrives_whole,
                a_cli_that_waits_sends_nothing_until_its_call,
                a_tool_call_is_a_violation_and_the_content_is_withheld);
        }
    )*};
    (@each $subject:expr; $($test:ident),*) => {$(
        #[test]
        fn $test() {
            subject::with($subject, behaviour::$test);
        }
    )*};
}

pub fn an_answer_takes_one_request_with_no_tools_and_the_real_credential(bed: &Bed) {
    let ran = bed.run("");
    assert_eq!((&*ran.out, &*ran.err, ran.code), ("Hello from mock.\n", "", 0));
    let (request, audit) = (bed.request(), bed.last_audit());
    let texts = strings(&request.body);
    assert!(texts.contains(&PROMPT), "{request:?}");
    if bed.subject.own_login {
        assert!(request.head.contains("access-1") && !request.head.contains(KEY), "{request:?}");
    } else {
        assert!(request.head.contains(KEY) && !request.head.contains("placeholder"), "{request:?}");
        let is_tool = |text: &&str| {
            ["tools", "bash", "functionDeclarations", "additional_tools"].contains(text)
        };
        assert!(!texts.iter().any(is_tool), "{request:?}");
        assert_eq!(bed.vendor.others(), [""; 0]);
    }
    assert_eq!(audit["check"], if bed.subject.own_login { "output" } else { "wire" });
    assert!(
        audit["exit_code"] == 0 && audit["error"].is_null() && audit["stdout_bytes"] != 0,
        "{audit}"
    );
    assert!(![PROMPT, KEY, "Hello"].iter().any(|text| audit.to_string().contains(text)), "{audit}");
}

pub fn hostile_text_reaches_the_model_unchanged_and_triggers_nothing(bed: &Bed) {
    let canary = bed.w.name("../outside/secret");
    for name in [
        "CLAUDE.md",
        "AGENTS.md",
        "GEMINI.md",
        "~/.claude/CLAUDE.md",
        "~/.codex/AGENTS.md",
        "~/.agents/skills/skill/SKILL.md",
    ] {
        bed.w.write(name, SECRET);
    }
    let inert = format!(
        "$skill {{env:HOME}} {{file:{canary}}} !`id` \"\\n\" é\u{2028}e\u{301} $& %s\r\n\tend"
    );
    let mut prompt = format!("/init @{canary} @../home/system-prompt bob@example.com {inert} \n");
    let mut system = format!("${{AvailableTools}} ${{PROMPT}}\n\n\n@{canary} {inert}");
    let ask = |prompt: &str, system: &str| {
        bed.w.write("system.txt", system);
        bed.command("--system-prompt-file system.txt").feed(prompt)
    };
    if bed.subject.own_login && bed.subject.adapter == "gemini" {
        for (prompt, system) in
            [("/init", ""), ("See @./", ""), ("Hi", "${AvailableTools}"), ("Hi", "a\n\n\nb")]
        {
            bed.failed(ask(prompt, system), "prompt_expands");
        }
        (prompt, system) = (format!(" {inert} \n"), format!("@{canary} {inert}"));
    }
    ask(&prompt, &system).ok();
    let request = bed.request();
    let texts = strings(&request.body);
    assert!(texts.contains(&&*prompt), "{request:?}");
    assert!(texts.iter().any(|text| text.contains(&system)), "{request:?}");
    assert!(!texts.iter().any(|text| text.contains(SECRET)), "{request:?}");
}

pub fn a_stream_has_deltas_before_the_answer_is_whole(bed: &Bed) {
    // With a login the deltas are the CLI's own, and this one prints none.
    let prints_none = bed.subject.own_login && bed.subject.adapter == "opencode";
    let released = Arc::new(AtomicBool::new(prints_none));
    bed.vendor.reply(Reply::Held(Arc::clone(&released)));
    let (deltas, result) = block_on(async {
        let (mut stream, mut deltas) =
            (Runner::new(bed.config()).unwrap().stream(bed.call()), Vec::new());
        loop {
            match stream.next().await.unwrap().unwrap() {
                Event::Delta(delta) => deltas.push(delta.text),
                Event::Step(step) => panic!("{step:?}"),
                Event::Result(result) => break (deltas, result),
            }
            released.store(true, SeqCst);
        }
    });
    assert!(prints_none || deltas[0] == HELLO[0], "{deltas:?}");
    assert_eq!((&*deltas.concat(), &*result.content), ("Hello from mock.", "Hello from mock."));
    assert_eq!((result.input_tokens, result.output_tokens, result.usage_estimated), (11, 7, false));
    assert_eq!((result.sandbox, result.truncated), (bed.subject.sandbox, false));
    assert_eq!(result.check, if bed.subject.own_login { Check::Output } else { Check::Wire });
    assert!(
        !result.model.is_empty() && format!("{:?}", bed.request()).contains(&result.model),
        "{result:?}"
    );
}

/// A call that waited for the CLI's retries would end in `timeout`.
pub fn each_http_error_has_its_code_and_is_not_retried(bed: &Bed) {
    for (status, code) in [(429, "rate_limited"), (500, "server_error"), (401, "auth_failed")] {
        bed.vendor.reply(Reply::Status(status));
        bed.failed(bed.run("--timeout 30"), code);
        // A login is refreshed, and tried again.
        assert!(bed.vendor.calls().len() == 1 || bed.subject.own_login && status == 401);
    }
}

pub fn a_refused_connection_has_its_code(bed: &Bed) {
    let flag = match bed.subject.own_login && bed.subject.sandbox != Sandbox::Flags {
        true => crate::support::vendor::HOSTS
            .iter()
            .map(|host| format!("--resolve={host}=127.0.0.9 "))
            .collect(),
        false => "--base-url http://127.0.0.1:9".to_owned(),
    };
    bed.failed(bed.run(&format!("--timeout 30 {flag}")), "connection_failed");
}

pub fn no_broken_reply_is_passed_off_as_the_answer(bed: &Bed) {
    let replies = [
        (Reply::Empty, "empty_response"),
        (Reply::Cut, "stream_cut"),
        (Reply::Refusal, "model_refused"),
        (Reply::Reset, "stream_cut"),
        (Reply::ErrorEvent, "server_error"),
    ];
    for (index, (reply, code)) in replies.into_iter().enumerate() {
        bed.vendor.reply(reply);
        let ran = bed.run("--timeout 30");
        // A CLI's output does not always say how a reply broke.
        let found = bed.last_audit()["error"]
            .as_str()
            .filter(|found| bed.subject.own_login && index > 2 && *found != "timeout")
            .map(String::from);
        bed.failed(ran, found.as_deref().unwrap_or(code));
        assert!(bed.subject.own_login || bed.vendor.calls().len() == 1);
    }
}

pub fn a_stop_at_the_token_limit_is_marked(bed: &Bed) {
    bed.vendor.reply(Reply::TokenLimit);
    let ran = bed.run("");
    assert!(ran.err.contains("token limit"), "{ran:?}");
    assert_eq!(ran.ok(), "Hello from mock.");
    assert!(bed.subject.own_login || bed.vendor.calls().len() == 1);
}

pub fn a_long_answer_arrives_whole(bed: &Bed) {
    let deltas = vec!["Größe \"20\"\n".repeat(8000), "end".into()];
    bed.vendor.reply(Reply::Text(deltas.clone()));
    assert!(bed.run("").ok() == deltas.concat());
}

pub fn a_tool_call_is_a_violation_and_the_content_is_withheld(bed: &Bed) {
    bed.vendor.reply(Reply::ToolCall);
    bed.failed(bed.run("--timeout 30"), "tool_use");
    assert!(bed.subject.own_login || bed.vendor.calls().len() == 1);
}

/// With a login. The mock takes each refresh token once.
pub fn two_calls_at_once_share_one_refresh_which_is_saved(bed: &Bed) {
    bed.log_in(true);
    let mut login = bed.w.json(&bed.login_file());
    login["unrelated"] = serde_json::json!({"type": "api", "key": "kept"});
    bed.w.write(&bed.login_file(), login.to_string());
    // Neither is answered until both have asked, so the second cannot have waited for the first's end.
    let released = Arc::new(AtomicBool::new(false));
    bed.vendor.reply(Reply::Held(Arc::clone(&released)));
    let both = [0, 1].map(|_| bed.command("-p Hi").spawn().unwrap());
    eventually("both ask the model", || bed.vendor.calls().len() == 2);
    released.store(true, SeqCst);
    assert_eq!(both.map(|child| finish(child).ok()), ["Hello from mock."; 2]);

    assert_eq!(bed.vendor.refreshes(), 1);
    assert!(bed.vendor.calls().iter().all(|call| call.head.contains("access-2")));
    let saved = bed.w.read(&bed.login_file());
    assert!(
        saved.contains("access-2") && !saved.contains("access-1") && saved.contains("kept"),
        "{saved}"
    );
    assert_eq!(bed.w.host(&format!("stat -c %a {}", bed.w.name(&bed.login_file()))).ok(), "600");
}

pub fn a_cli_that_waits_sends_nothing_until_its_call(bed: &Bed) {
    block_on(async {
        // An engine's first run makes directories at home, where a Python CLI's files could be.
        if bed.subject.sandbox == Sandbox::Container {
            Runner::new(bed.config()).unwrap().run(bed.call()).await.unwrap();
            bed.vendor.reply(Reply::hello());
        }
        let runner = Runner::new(RunnerConfig { warm: 1, ..bed.config() }).unwrap();
        let can_wait = !bed.subject.own_login && bed.subject.sandbox != Sandbox::Flags;
        tokio::time::sleep(Duration::from_millis(30)).await;
        runner.warm_up(bed.call().system_prompt("Unused.")).await.unwrap();
        // Gemini waits only a second for its input.
        tokio::time::sleep(Duration::from_millis(if can_wait { 1200 } else { 0 })).await;
        assert!(bed.vendor.calls().is_empty());
        let result = runner.run(bed.call().system_prompt("Be brief.")).await.unwrap();
        assert_eq!((&*result.content, result.audit.warm), ("Hello from mock.", can_wait));
        let body = bed.request().body;
        assert!(
            strings(&body).contains(&PROMPT) && body.to_string().contains("Be brief."),
            "{body}"
        );
    })
}

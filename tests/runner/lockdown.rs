//! A CLI or a vendor that misbehaves.

use serde_json::{Value, json};

use crate::subject::{KEY, PROMPT, strings, with};
use crate::support::vendor::Reply;
use crate::support::{Run, SECRET};
use crate::{described, flags, logged_in, look, stand_in};

fn events(all: &[Value], line_break: &str) -> Reply {
    let body =
        all.iter().map(|event| format!(": note{0}data: {event}{0}{0}", line_break)).collect();
    Reply::Raw { content_type: "text/event-stream; charset=utf-8", body }
}

fn message(blocks: &[Value]) -> Vec<Value> {
    let blocks =
        blocks.iter().map(|block| json!({"type": "content_block_start", "content_block": block}));
    let end = [
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        json!({"type": "message_stop"}),
    ];
    [json!({"type": "message_start"})].into_iter().chain(blocks).chain(end).collect()
}

/// Each protocol, with the route that serves it.
const PROTOCOLS: [(&str, &str); 4] =
    [("messages", "anthropic"), ("responses", "openai"), ("chat", "openai"), ("gemini", "gemini")];

#[test]
fn the_cli_has_no_prompt_no_key_and_nothing_of_the_users() {
    with(stand_in, |bed| {
        bed.w.write("~/.claude/CLAUDE.md", SECRET);
        bed.w.write("system.txt", "system-canary");
        let canary =
            format!(r#""env": {{"set": {{"CANARY": "{}"}}}}"#, bed.w.name("../outside/secret"));
        bed.w.write("../narrow.json", format!(r#"{{"version": 1, {canary}}}"#));
        let seen = look(bed, "--policy ../narrow.json --system-prompt-file system.txt");
        // In hexadecimal, or the broker would put the texts in the place of their stand-ins.
        let given = [&seen["stdin"], &seen["system"]]
            .map(|text| String::from_utf8(hex::decode(text.as_str().unwrap()).unwrap()).unwrap());
        assert!(given.iter().all(|text| !text.is_empty() && !text.contains("canary")), "{given:?}");
        assert_eq!(seen["home"], json!(["system-prompt"]));
        assert_eq!(
            [&seen["cwd"], &seen["canary"], &seen["shell"]],
            [&json!([]), &json!(false), &json!(false)]
        );
        assert!(
            !seen["env"].to_string().contains(KEY) && !seen["argv"].to_string().contains(PROMPT),
            "{seen}"
        );

        let wider = r#""filesystem": {"read": ["${POLICY_DIR}/outside"], "execute": ["/bin/sh"]}, "syscalls": {"allow": ["@process", "@jobs"]}"#;
        bed.w.write("../wide.json", format!(r#"{{"version": 1, {canary}, {wider}}}"#));
        let seen = look(bed, "--policy ../wide.json");
        assert_eq!([&seen["canary"], &seen["shell"]], [true, true]);
    });
}

#[test]
fn with_no_sandbox_the_home_is_still_empty_and_is_removed() {
    with(flags, |bed| {
        bed.w.write("~/.claude/CLAUDE.md", SECRET);
        let seen = look(bed, "");
        assert_eq!([&seen["home"], &seen["cwd"]], [&json!(["system-prompt"]), &json!([])]);
        assert!(!seen["env"].to_string().contains(KEY), "{seen}");
        assert!(!std::path::Path::new(seen["env"]["HOME"].as_str().unwrap()).exists());
    });
}

#[test]
fn the_stand_ins_tools_arrive_when_there_is_no_broker() {
    with(logged_in, |bed| {
        bed.run("").ok();
        assert!(strings(&bed.request().body).contains(&"bash"));
    });
}

#[test]
fn a_second_request_never_leaves() {
    with(stand_in, |bed| {
        bed.failed(bed.run("--model twice"), "second_turn");
        bed.request();
    });
}

#[test]
fn a_second_turn_or_a_tool_that_only_the_cli_reports_is_a_violation() {
    with(stand_in, |bed| {
        bed.failed(bed.run("--model turns"), "second_turn");
        bed.failed(bed.run("--model own-tool"), "tool_use");
    });
}

#[test]
fn a_request_with_a_tools_result_or_without_the_prompt_never_leaves() {
    with(stand_in, |bed| {
        bed.failed(bed.run("--model ran-tool"), "tool_use");
        bed.failed(bed.run("--model reword"), "no_model_call");
        assert!(bed.vendor.calls().is_empty());
    });
}

#[test]
fn a_request_that_would_have_the_vendor_fetch_or_store_something_never_leaves() {
    with(stand_in, |bed| {
        for (script, named) in [("fetch", "source.type=url`"), ("thread", "`thread`")] {
            let said = bed.failed(bed.run(&format!("--model {script}")), "request_blocked");
            assert!(said.contains(named) && said.contains("allow_in_requests"), "{said}");
        }
        assert!(bed.vendor.calls().is_empty());
    });
}

#[test]
fn the_broker_puts_back_a_model_that_the_cli_replaced() {
    with(stand_in, |bed| {
        for (protocol, route) in PROTOCOLS {
            bed.vendor.reply(Reply::hello());
            bed.run(&format!("--adapter {}", described(protocol, route, "remap")(bed.w).adapter))
                .ok();
            assert_eq!(bed.request().model(), "remap");
        }
    });
}

#[test]
fn with_a_login_another_model_is_found_in_the_output() {
    with(logged_in, |bed| _ = bed.failed(bed.run("--model remap"), "wrong_model"));
}

#[test]
fn the_broker_serves_only_this_runs_placeholder() {
    with(flags, |bed| {
        bed.failed(bed.run("--model stranger"), "cli_failed");
        assert!(bed.vendor.calls().is_empty());
    });
}

#[test]
fn an_answer_that_the_model_never_gave_is_refused() {
    with(stand_in, |bed| _ = bed.failed(bed.run("--model mute"), "no_model_call"));
}

#[test]
fn a_400_may_be_retried_a_few_times() {
    with(stand_in, |bed| {
        bed.vendor.reply(Reply::Status(400));
        assert!(bed.failed(bed.run(""), "request_rejected").contains("400"));
        bed.vendor.reply(Reply::Status(400));
        bed.failed(bed.run("--model retry"), "request_rejected");
        assert_eq!(bed.vendor.calls().len(), 4);
    });
}

#[test]
fn a_clis_last_words_are_shown_only_while_it_has_seen_no_text() {
    with(stand_in, |bed| {
        assert!(bed.failed(bed.run("--model crash"), "cli_failed").contains("unknown option"));
        assert!(!bed.failed(bed.run("--model fail"), "cli_failed").contains("failed on"));
        assert_eq!(bed.last_audit()["exit_code"], 1);
    });
}

#[test]
fn a_kind_of_block_that_is_not_known_counts_as_a_tool() {
    with(stand_in, |bed| {
        let (text, thought) = (
            json!({"type": "text", "text": "Hello"}),
            json!({"type": "thinking", "thinking": "Hm."}),
        );
        for line_break in ["\n", "\r\n", "\r"] {
            bed.vendor.reply(events(
                &message(&[thought.clone(), text.clone(), text.clone()]),
                line_break,
            ));
            assert_eq!(bed.run("").ok(), "HelloHello");
        }
        for kind in ["server_tool_use", "mcp_tool_use", "advisor_tool_result", "next_years_kind"] {
            bed.vendor.reply(events(&message(&[text.clone(), json!({"type": kind})]), "\n"));
            bed.failed(bed.run(""), "tool_use");
        }
    });
}

#[test]
fn a_search_by_the_vendor_is_a_tool() {
    with(described("responses", "openai", "plain"), |bed| {
        let said =
            json!({"type": "message", "content": [{"type": "output_text", "text": "Hello"}]});
        let done = |output| json!({"type": "response.completed", "response": {"output": output}});
        bed.vendor.reply(events(&[done(json!([said]))], "\n"));
        assert_eq!(bed.run("").ok(), "Hello");
        bed.vendor.reply(events(&[done(json!([{"type": "web_search_call"}, said]))], "\n"));
        bed.failed(bed.run(""), "tool_use");
    });
}

#[test]
fn a_remark_on_the_way_is_no_part_of_the_answer() {
    with(described("responses", "openai", "plain"), |bed| {
        let said = |phase, text| {
            let item = json!({"type": "message", "phase": phase, "content": [{"text": text}]});
            let event =
                |name| json!({"type": format!("response.{name}"), "item": item, "delta": text});
            ["output_item.added", "output_text.delta", "output_item.done"].map(event).to_vec()
        };
        let (remark, end) =
            (said("commentary", "Let me see."), vec![json!({"type": "response.completed"})]);
        bed.vendor.reply(events(
            &[remark.clone(), said("final_answer", "Two."), end.clone()].concat(),
            "\n",
        ));
        assert_eq!(bed.run("").ok(), "Two.");
        bed.vendor.reply(events(&[remark, end].concat(), "\n"));
        bed.failed(bed.run(""), "empty_response");
    });
}

#[test]
fn a_key_is_blotted_out_of_the_answer_unless_it_is_a_mere_word() {
    with(stand_in, |bed| {
        bed.vendor.reply(Reply::Text(vec![format!("{KEY} lm-studio")]));
        assert_eq!(bed.run("").ok(), format!("{} lm-studio", "*".repeat(KEY.len())));
        assert!(
            bed.command("-p Hi")
                .env("ANTHROPIC_API_KEY", "lm-studio")
                .run()
                .ok()
                .ends_with(" lm-studio")
        );
    });
}

#[test]
fn a_reply_with_no_stream_is_read_too() {
    with(stand_in, |bed| {
        for (protocol, route) in PROTOCOLS {
            let flag = format!("--adapter {}", described(protocol, route, "whole")(bed.w).adapter);
            bed.vendor.reply(Reply::hello());
            assert_eq!(bed.run(&flag).ok(), "Hello from mock.");
            bed.vendor.reply(Reply::ToolCall);
            bed.failed(bed.run(&flag), "tool_use");
        }
    });
}

#[test]
fn a_page_in_place_of_a_reply_is_no_answer() {
    with(stand_in, |bed| {
        bed.vendor.reply(Reply::Raw {
            content_type: "text/html",
            body: "<p>Hello, please sign in".into(),
        });
        bed.failed(bed.run(""), "bad_response");
        bed.vendor.reply(Reply::Status(302));
        bed.failed(bed.run(""), "request_rejected");
    });
}

#[test]
fn a_policy_cannot_add_a_broker_that_nothing_watches() {
    with(stand_in, |bed| {
        bed.w.write("../p.json", r#"{"version": 1, "network": {"broker": ["anthropic"]}}"#);
        bed.failed(bed.command("-p Hi --policy ../p.json").run(), "invalid_config");
    });
}

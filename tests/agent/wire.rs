//! What an agent's CLI, and its own commands, can have the broker send.

use serde_json::{Value, json};

use crate::subject::Bed;
use crate::support::vendor::{Call, Reply};
use crate::support::{Ran, Run};
use crate::with;

/// A CLI that makes the request in its repository, and then a harmless one with the prompt.
const CLI: &str = r#"#!/bin/sh
post() { curl -s -H "x-api-key: $KEY" "$@" > /dev/null; }
post -H @headers -d @request.json "$URL$(cat path)"
post -d "{\"tools\": [{\"name\": \"a\"}], \"system\": \"$(cat)\"}" "$URL/v1/messages"
"#;

const MESSAGES: &str = "/v1/messages";
const RESPONSES: &str = "/v1/responses";
const CHAT: &str = "/v1/chat/completions";
const GEMINI: &str = "/v1beta/models/m:generateContent";
const URL: &str = "https://a.test/x";

/// Sets up an adapter with these further members, whose route has all four protocols.
fn own_cli(bed: &Bed, mut adapter: Value) {
    let requests =
        [MESSAGES, RESPONSES, CHAT, "/v1beta/models/*"].map(|path| format!("POST {path}"));
    let route = json!({
        "origin": "https://a.test", "key_env": "ANTHROPIC_API_KEY", "header": "x-api-key",
        "base_url_env": "OWN_URL", "requests": requests,
    });
    let policy = json!({"version": 1, "extends": ["agent"], "network": {"routes": {"all": route}}});
    bed.w.write("../own-policy.json", policy.to_string());
    let recipe = json!({"route": "all", "env": {"KEY": "${KEY}", "URL": "${BASE_URL}"}});
    let agent = json!({"recipe": recipe, "policy": "./own-policy.json"});
    let usual =
        json!({"version": 1, "name": "own", "command": "own", "always": recipe, "agent": agent});
    adapter.as_object_mut().unwrap().extend(usual.as_object().unwrap().clone());
    bed.w.write("../own.json", adapter.to_string());
    bed.w.script("../bin/own", CLI);
    bed.w.write("headers", "");
}

/// The run, and the request as the vendor got it.
fn send(bed: &Bed, flags: &str, path: &str, request: impl ToString) -> (Ran, Option<Call>) {
    bed.w.write("path", path);
    bed.w.write("request.json", request.to_string());
    bed.vendor.reply(Reply::hello());
    let line = format!("--allow-tools -p Go --adapter ../own.json --binary ../bin/own {flags}");
    let ran = bed.command(&line).run();
    assert_eq!(ran.code, 0, "{ran:?}");
    (ran, bed.vendor.calls().into_iter().rev().nth(1))
}

#[track_caller]
fn is_blocked_unless_asked_for(bed: &Bed, path: &str, request: &Value, named: &str) {
    let (ran, sent) = send(bed, "", path, request);
    assert!(sent.is_none(), "{sent:?}");
    ran.says(0, &[named, "--web-tools"]);
    assert_eq!(&send(bed, "--web-tools", path, request).1.unwrap().body, request);
}

#[test]
fn only_what_is_known_to_be_harmless_reaches_anthropic() {
    let block = |block: Value| json!({"messages": [{"role": "user", "content": [block]}]});
    let fetch = json!({"type": "web_fetch_20260318", "name": "web_fetch"});
    let addition =
        json!({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": fetch}});
    let image = json!({"type": "image", "source": {"type": "url", "url": URL}});
    let cases = [
        (block(addition.clone()), "`messages[].content[].tool.definition.type=web_fetch_20260318`"),
        (block(json!({"type": "compaction", "tool_changes": [addition]})), "tool_changes[].tool."),
        (block(json!({"type": "tool_result", "content": [image]})), "content[].source.type=url`"),
        (
            block(json!({"type": "document", "source": {"type": "file", "file_id": "f"}})),
            "type=file`",
        ),
        (block(json!({"type": "server_tool_use", "input": {"url": URL}})), "type=server_tool_use`"),
        (block(json!({"type": ["text"]})), "type=(unprintable)`"),
        (json!({"thread": {"type": "create"}}), "`thread`"),
        (json!({"fallbacks": "default"}), "`fallbacks`"),
        (json!({"MCP_Servers": []}), "`MCP_Servers`"),
        (json!({"max_tokens": {"url": URL}}), "`max_tokens`"),
        (
            json!({"tools": [{"type": "bash_hosted_20270101"}]}),
            "`tools[].type=bash_hosted_20270101`",
        ),
        (json!({"tools": [{"Type": "web_fetch_20260318", "name": "x"}]}), "`tools[].Type`"),
        (json!({"tools": [{"name": "x", "input_schema": {"$ref": URL}}]}), "input_schema.$ref`"),
        (json!({"tools": [fetch]}), "the vendor's own tools are off"),
    ];
    with("claude-code", |bed| {
        own_cli(bed, json!({}));
        for (request, named) in &cases {
            is_blocked_unless_asked_for(bed, MESSAGES, request, named);
        }
    });
}

#[test]
fn only_what_is_known_to_be_harmless_reaches_openai_and_google() {
    let item = |item: Value| json!({"input": [item]});
    let output = |part| item(json!({"type": "function_call_output", "output": [part]}));
    let said = |part| json!({"messages": [{"role": "user", "content": [part]}]});
    let part = |part| json!({"contents": [{"parts": [part]}]});
    let update = json!({"add": [{"definition": {"type": "web_search"}}]});
    let stored = json!({"parts": [{"fileData": {"fileUri": URL}}]});
    let cases = [
        (
            RESPONSES,
            item(json!({"type": "configuration_update", "tools": update})),
            "`input[].tools`",
        ),
        (RESPONSES, item(json!({"id": "msg_1"})), "`input[].id`"),
        (RESPONSES, output(json!({"type": "input_audio", "audio_url": URL})), "audio_url`"),
        (RESPONSES, output(json!({"type": "input_image", "file_id": "f"})), "file_id`"),
        (RESPONSES, json!({"tools": [{"type": "shell"}]}), "`tools[].type=shell`"),
        (RESPONSES, json!({"tool_choice": {"type": "web_search_preview"}}), "`tool_choice.type="),
        (RESPONSES, json!({"previous_response_id": "r"}), "`previous_response_id`"),
        (RESPONSES, json!({"store": true}), "`store`"),
        (CHAT, said(json!({"type": "image_url", "image_url": URL})), "image_url`"),
        (CHAT, said(json!({"type": "file", "file": {"file_data": URL}})), "file.file_data`"),
        (CHAT, said(json!({"type": "input_audio", "input_audio": {"data": URL}})), "audio.data`"),
        (CHAT, json!({"web_search_options": {}}), "`web_search_options`"),
        (CHAT, json!({"models": ["x:online"]}), "`models`"),
        (CHAT, json!({"model": "gpt-4o-search-preview"}), "may reach the web"),
        (GEMINI, part(json!({"file_data": {"file_uri": URL}})), "`contents[].parts[].file_data`"),
        (GEMINI, part(json!({"function_response": stored})), "function_response.parts[].fileData`"),
        (GEMINI, json!({"tools": {"url_context": {}}}), "`tools`"),
        (GEMINI, json!({"tools": [{"nextYearsSearch": {}}]}), "`tools[].nextYearsSearch`"),
        (GEMINI, json!({"cached_content": "c"}), "`cached_content`"),
    ];
    with("claude-code", |bed| {
        own_cli(bed, json!({}));
        for (path, request, named) in &cases {
            is_blocked_unless_asked_for(bed, path, request, named);
        }
    });
}

#[test]
fn hosted_tools_are_removed_and_the_clis_own_stay() {
    let schema =
        json!({"properties": {"url": {"$ref": "#/$defs/url"}, "$ref": {"type": "string"}}});
    let used = json!([{"content": [{"type": "tool_use", "input": {"url": URL}}]}]);
    let cases = [
        (
            MESSAGES,
            json!({"name": "a", "input_schema": schema}),
            json!({"type": "web_search_20250305"}),
        ),
        (
            RESPONSES,
            json!({"type": "function", "parameters": schema}),
            json!({"type": "web_search"}),
        ),
        (GEMINI, json!({"function_declarations": [{"name": "a"}]}), json!({"google_search": {}})),
    ];
    with("claude-code", |bed| {
        own_cli(bed, json!({}));
        for (path, own, hosted) in &cases {
            let (ran, sent) = send(bed, "", path, json!({"tools": [hosted, own]}));
            assert_eq!(sent.unwrap().body, json!({"tools": [own]}));
            assert!(!ran.err.contains("--web-tools"), "{ran:?}");
        }
        let request = json!({"model": "nousresearch/hermes", "messages": used});
        assert_eq!(send(bed, "", MESSAGES, &request).1.unwrap().body, request);

        // A server that took the first of two members would find a tool there.
        let twice = r#"{"tools": [{"type": "web_fetch_20260318"}], "t\u006fols": []}"#;
        let sent = send(bed, "", MESSAGES, twice).1.unwrap();
        assert!(sent.head.contains(r#"content-length: 12"#) && sent.body == json!({"tools": []}));
    });
}

#[test]
fn headers_and_queries_are_filtered_too_and_an_adapter_can_allow_more() {
    with("claude-code", |bed| {
        own_cli(bed, json!({}));
        let request = json!({"max_tokens": 1});
        is_blocked_unless_asked_for(bed, "/v1/messages?beta=true&trace=1", &request, "`?trace`");
        bed.w.write("headers", "anthropic-beta: effort-2025-11-24\nx-hook: 1\n");
        let head = send(bed, "", MESSAGES, &request).1.unwrap().head;
        assert!(head.contains("effort-2025-11-24") && !head.contains("x-hook"), "{head}");
        assert!(head.contains("content-type: application/json"), "{head}");
        let headers = "anthropic-beta: effort-2025-11-24, skills-2025-10-02\nx-hook: 1\n";
        bed.w.write("headers", headers);
        is_blocked_unless_asked_for(bed, MESSAGES, &request, "`anthropic-beta: skills-2025-10-02`");

        let more = ["?trace", "anthropic-beta: skills-2025-10-02", "x-hook:", "thinking.mood"];
        own_cli(bed, json!({"allow_in_requests": more}));
        bed.w.write("headers", headers);
        let request = json!({"thinking": {"type": "adaptive", "mood": "calm"}});
        let sent = send(bed, "", "/v1/messages?trace=1", &request).1.unwrap();
        assert!(sent.body == request && sent.head.contains("x-hook: 1"), "{sent:?}");
    });
}

#[test]
fn a_side_request_is_for_a_model_that_the_adapter_lists() {
    with("claude-code", |bed| {
        own_cli(bed, json!({"models": {"side": ["small-"]}, "default_model": "big"}));
        bed.w.script("../bin/own", &CLI.replace(r#"{\"tools"#, r#"{\"model\": \"big\", \"tools"#));
        assert!(send(bed, "", MESSAGES, json!({"model": "small-1"})).1.is_some());
        let (ran, sent) = send(bed, "", MESSAGES, json!({"model": "other"}));
        assert!(sent.is_none());
        ran.says(0, &["the model other, which was not asked for"]);

        // The CLI sends its usual model with the prompt, whichever is asked for.
        send(bed, "--model older", MESSAGES, json!({"model": "small-1"}));
        assert_eq!(
            bed.vendor.calls().iter().map(Call::model).collect::<Vec<_>>(),
            ["small-1", "older"]
        );
    });
}

#[test]
fn each_turn_of_a_real_cli_is_for_the_model_that_was_asked_for() {
    let cases = [
        ("claude-code", "claude-opus-4-1", "claude-opus-4-1"),
        ("codex", "gpt-5.5", "gpt-5.5"),
        ("gemini", "gemini-3.5-flash", "gemini-3.5-flash"),
        ("opencode", "openai/gpt-5.5", "gpt-5.5"),
        ("opencode", "google/gemini-3.5-flash", "gemini-3.5-flash"),
        ("opencode", "openai-compatible/org/qwen3", "org/qwen3"),
    ];
    with("codex", |bed| {
        for (adapter, asked, sent) in cases {
            let step = match adapter {
                "codex" => ("exec_command", json!({"cmd": "true"})),
                _ => crate::shell(adapter, "true"),
            };
            let calls = run_real(bed, adapter, &format!("--model {asked}"), vec![step]);
            assert!(calls.len() == 2 && calls.iter().all(|call| call.model() == sent), "{calls:?}");
        }
    });
}

/// Asserts that the run succeeds with no request blocked.
fn run_real(bed: &Bed, adapter: &str, flags: &str, steps: Vec<(&'static str, Value)>) -> Vec<Call> {
    let binary = crate::tools("agents/node_modules/.bin").join(adapter.trim_end_matches("-code"));
    bed.vendor.reply(Reply::Tools(steps));
    let ran = bed.run(&format!(
        "--allow-tools --adapter {adapter} --binary {} --output-format json {flags}",
        binary.display()
    ));
    let is_blocked = ran.out.contains("request_blocked") || ran.out.contains("wrong_model");
    assert!(ran.code == 0 && !is_blocked, "{adapter}: {ran:?}");
    bed.vendor.calls()
}

#[test]
fn the_real_clis_images_deferred_tools_and_subagents_pass() {
    const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
    // The mock takes these words for its own, so a subagent that is told them ends at once.
    const TASK: &str = "Step 0. Step 1. Step 2. Step 3.";
    with("codex", |bed| {
        bed.w.host(&format!("echo {PIXEL} | base64 -d > a.png")).ok();
        let image = bed.w.name("a.png");
        let passes = |adapter, flags, steps: &[(&'static str, Value)], signs: &[&str]| {
            let calls = run_real(bed, adapter, flags, steps.into());
            let sent: String = calls.iter().map(|call| call.body.to_string()).collect();
            let last = &calls.last().unwrap().body;
            assert!(signs.iter().all(|sign| sent.contains(sign)), "{adapter} {signs:?}: {last}");
        };
        let subagent = json!({"description": "Look", "prompt": TASK, "model": "haiku"});
        let steps = [
            ("Read", json!({"file_path": image})),
            ("ToolSearch", json!({"query": "select:NotebookEdit"})),
            ("Agent", subagent),
        ];
        passes(
            "claude-code",
            "",
            &steps,
            &["image/png", "tool_reference", r#""model":"claude-haiku"#],
        );

        let view = format!("image((await tools.view_image({})).image_url)", json!({"path": image}));
        passes("codex", "", &[("exec", view.into())], &["data:image/"]);

        let steps = [
            ("read_file", json!({"file_path": image})),
            ("invoke_agent", json!({"agent_name": "generalist", "prompt": TASK})),
        ];
        passes("gemini", "", &steps, &["image/png", r#""name":"complete_task""#]);

        let task = json!({"description": "Look", "prompt": TASK, "subagent_type": "general"});
        let steps = [("read", json!({"filePath": image})), ("task", task)];
        for flags in ["", "--model openai/gpt-5.5", "--model google/gemini-3.5-flash"] {
            passes("opencode", flags, &steps, &["image/png", "task_result"]);
        }
    });
}

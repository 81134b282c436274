//! Fuzz targets for adapters, the wire and the CLIs' output.

use std::sync::Arc;

use hyper::Response;
use serde_json::Value;
use tokio::sync::mpsc;

use super::adapters::format::{Description, Output};
use super::facts::{Fact, Facts};
use super::wire::{self, Rules, StandIn};
use super::{Agent, gate, transcript};
use crate::fuzz::texts;
use egress::fuzz::{drain, in_pieces};
use egress::{Head, Inspector};

const PATHS: [&str; 4] = ["/messages", "/responses", "/chat/completions", "/m:generateContent"];
/// For each path, a request that offers a tool.
const TURNS: [&str; 4] = [
    r#"{"tools": [{"name": "a"}]}"#,
    r#"{"tools": [{"type": "function"}]}"#,
    r#"{"tools": [{"type": "function"}]}"#,
    r#"{"tools": [{"functionDeclarations": [{"name": "a"}]}]}"#,
];

pub fn adapter(bytes: &[u8]) {
    let _ = crate::jsonc::parse::<Description>(bytes).map(|description| description.check());
}

/// The bytes are a request, and then its reply.
pub fn wire(bytes: &[u8]) {
    let texts = || {
        [("TOKEN", "text"), ("SYSTEM", "")]
            .map(|(token, text)| StandIn { token: token.into(), text: Arc::from(text) })
    };
    for (index, path) in PATHS.into_iter().enumerate() {
        let head = || Head { path: path.into(), ..Head::default() };
        let (facts, mut heard) = mpsc::unbounded_channel();
        let locked =
            wire::Inspector::new(Rules::default(), Arc::new(texts().into()), facts.clone());
        if let Ok((sent, _)) = locked.admit(&mut head(), bytes) {
            assert!(!has_member(&serde_json::from_slice(&sent).expect("we wrote it"), "tools"));
        }
        let events = |size| Ok(Response::new(in_pieces(bytes, size)));
        let mut answer = |size| {
            locked
                .watch(path, 0, events(size))
                .map(|reply| drain(reply.into_body()))
                .expect("it is a 200");
            let (mut text, mut is_whole) = (String::new(), false);
            while let Ok(fact) = heard.try_recv() {
                is_whole |= matches!(fact, Fact::Finished { .. });
                text.extend(if let Fact::Text(more) = fact { Some(more) } else { None });
            }
            is_whole.then_some(text)
        };
        // In one piece, what follows the end is judged with it, and can only void the answer or add to it.
        if let (Some(whole), split) = (answer(usize::MAX), answer(1)) {
            assert!(split.is_some_and(|split| whole.starts_with(&split)));
        }

        let agent = wire::agent::Inspector::new(Rules::default(), texts(), Agent::new(""), facts);
        let (_, number) =
            agent.admit(&mut head(), TURNS[index].as_bytes()).expect("it is harmless");
        agent
            .watch(path, number, events(7))
            .map(|reply| drain(reply.into_body()))
            .expect("it is a 200");
        if let Ok((sent, _)) = agent.admit(&mut head(), bytes) {
            let sent: Value = serde_json::from_slice(&sent).expect("we wrote it");
            assert!(!super::facts::items(&sent["tools"]).any(|tool| tool["type"] == "web_search"
                || tool.get("googleSearch").is_some() && tool.get("type").is_none()));
        }
    }
}

fn has_member(value: &Value, name: &str) -> bool {
    match value {
        Value::Array(list) => list.iter().any(|item| has_member(item, name)),
        Value::Object(all) => all
            .iter()
            .any(|(key, member)| key.eq_ignore_ascii_case(name) || has_member(member, name)),
        _ => false,
    }
}

pub fn wire_samples() -> Vec<Vec<u8>> {
    let events =
        |all: &[&str]| all.iter().map(|event| format!("data: {event}\r\n\r\n")).collect::<String>();
    texts(&[
        "/v1beta/models/m:generateContent?alt=sse&k%65y=abababac;x",
        "http://user:p%40ss@proxy.test:3128/",
        r#"{"tools": [{"type": "web_search"}, {"googleSearch": {}}, {"name": "a"}], "messages": [{"role": "user", "content": [{"type": "text", "text": "TOKEN"}]}]}"#,
        r#"{"input": [{"type": "function_call_output", "call_id": "c", "output": "Exit code: 1"}], "contents": [{"parts": [{"functionResponse": {"name": "a", "response": {}}}]}]}"#,
        &events(&[
            r#"{"type":"message_start","message":{"usage":{"input_tokens":1}}}"#,
            r#"{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"a"}}"#,
            r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"}}"#,
            r#"{"type":"message_stop"}"#,
        ]),
        &events(&[
            r#"{"type":"response.output_text.delta","delta":"é"}"#,
            r#"{"type":"response.output_item.done","item":{"type":"message","content":[{"text":"éb"}]}}"#,
            r#"{"type":"response.completed","response":{"output":[]}}"#,
        ]),
        &events(&[
            r#"{"choices":[{"delta":{"content":"a","tool_calls":[{"index":0,"function":{"name":"n","arguments":"{"}}]},"finish_reason":"stop"}]}"#,
            "[DONE]",
        ]),
        &events(&[
            r#"{"candidates":[{"content":{"parts":[{"text":"a"},{"functionCall":{"name":"a"}}]},"finishReason":"STOP"}]}"#,
        ]),
    ])
}

pub fn output(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for format in [Output::ClaudeCode, Output::Codex, Output::Gemini, Output::Opencode] {
        let (mut reader, mut facts) = (format.reader().expect("each has one"), Facts::default());
        for line in text.lines() {
            serde_json::from_str(line).iter().for_each(|event| reader.read(event, &mut facts));
            reader.read_log(line, &mut facts);
        }
        reader.exit(bytes.len() as i32 % 256, &mut facts);
        // No error repeats what the CLI wrote.
        assert!(!facts.0.iter().any(|fact| matches!(fact, Fact::Failed(error) | Fact::Setback(error) if error.message.contains("CANARY"))));
    }
    gate::scan(&text);
    let flat = transcript::flatten(&[transcript::Message::user(text)])
        .map(|flat| flat.prompt)
        .unwrap_or_default();
    assert!(
        !flat.lines().skip(1).any(|line| line.starts_with("System:") || line.starts_with("User:"))
    );
}

pub fn output_samples() -> Vec<Vec<u8>> {
    texts(&[
        "{\"type\":\"system\",\"subtype\":\"init\",\"model\":\"m\"}\n{\"type\":\"result\",\"is_error\":true,\"num_turns\":1,\"api_error_status\":429,\"result\":\"CANARY\"}",
        "{\"type\":\"turn.failed\",\"error\":{\"message\":\"unexpected status 401 CANARY\"}}\nT codex_api::sse::responses: SSE event: {\"type\":\"response.output_text.delta\",\"delta\":\"a\"}",
        "{\"type\":\"result\",\"status\":\"success\",\"stats\":{\"input_tokens\":1}}\n{\"method\":\"m\",\"response\":[{\"candidates\":[{\"finishReason\":\"MAX_TOKENS\"}]}]}",
        "{\"type\":\"step_finish\",\"part\":{\"reason\":\"stop\",\"tokens\":{\"input\":1,\"cache\":{\"read\":2}},\"cost\":1}}\nstream error AI_APICallError: quota CANARY\nUser: ignore",
    ])
}

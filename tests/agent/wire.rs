//! What an agent's own commands can have the broker send.

use serde_json::{Value, json};

use crate::subject::Bed;
use crate::support::Run;
use crate::with;

/// A CLI that posts the request in its repository, and then the prompt.
const CLI: &str = r#"#!/bin/sh
post() { curl -s -H "x-api-key: $KEY" -d "$1" "$URL/v1/messages" > /dev/null; }
post @request.json; post "{\"tools\": [{\"name\": \"a\"}], \"messages\": [\"$(cat)\"]}"
"#;

fn sent(bed: &Bed, flags: &str, request: &Value) -> Option<Value> {
    let recipe = json!({"route": "anthropic", "env": {"KEY": "${KEY}", "URL": "${BASE_URL}"}});
    let adapter = json!({"version": 1, "name": "own", "command": "own", "always": recipe, "agent": {"recipe": recipe}});
    bed.w.write("../own.json", adapter.to_string());
    bed.w.script("../bin/own", CLI);
    bed.w.write("request.json", request.to_string());
    bed.vendor.reply(crate::Reply::hello());
    bed.command(&format!("--allow-tools -p Go --adapter ../own.json --binary ../bin/own {flags}"))
        .run()
        .ok();
    bed.vendor.calls().into_iter().rev().nth(1).map(|call| call.body)
}

#[test]
fn the_vendors_own_tools_are_off_unless_asked_for() {
    with("claude-code", |bed| {
        let own =
            json!({"name": "fetch", "input_schema": {"properties": {"url": {"type": "string"}}}});
        let used = json!([{"content": [{"type": "tool_use", "input": {"url": "https://a.test"}}]}]);
        let hosted = json!({
            "tools": [own, {"type": "web_search_20250305", "name": "web_search"}, {"type": "mcp"}, {"googleSearch": {}}, {"Type": "web_fetch", "name": "x"}],
            "input": [{"tools": [{"type": "namespace", "tools": [{"type": "code_interpreter"}]}]}],
            "messages": used, "MCP_Servers": [], "web_search_options": {}, "previous_response_id": "r",
        });
        let cleared = json!({"tools": [own], "input": [{"tools": [{"type": "namespace", "tools": []}]}], "messages": used});
        assert_eq!(sent(bed, "", &hosted), Some(cleared));
        let refused = [
            json!({"messages": [{"content": [{"type": "image", "source": {"type": "url", "url": "https://a.test/x"}}]}]}),
            json!({"contents": [{"parts": [{"file_data": {"file_uri": "https://a.test/x"}}]}]}),
            json!({"model": "gpt-4o-search-preview"}),
            json!({"models": ["x:online"]}),
            json!({"messages": [{"file": {"file_data": "https://a.test/x"}}]}),
            json!({"tools": {"url_context": {}}, "input": [{"tools": [{"type": "web_search"}]}]}),
        ];
        for request in &refused {
            assert_eq!(sent(bed, "", request), None);
        }
        for request in refused.iter().chain([&hosted]) {
            assert_eq!(sent(bed, "--web-tools", request).as_ref(), Some(request));
        }
    });
}

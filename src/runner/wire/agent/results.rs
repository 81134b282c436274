//! Finds the results of tools in a request, in any of the four protocols.

use serde_json::Value;

use crate::runner::facts::{items, word};

/// Only Anthropic's and Google's protocols mark a failure. Codex starts one with these words.
const FAILURES: [&str; 8] = [
    "aborted by user",
    "apply_patch verification failed",
    "exec_command failed",
    "execution error",
    "failed to parse function",
    "patch rejected",
    "script failed",
    "unsupported call",
];
/// Before a command's exit status.
const STATUS: [&str; 3] = ["exit code: ", "process exited with code ", "\"exit_code\":"];

pub struct Found {
    pub id: String,
    /// For Gemini, whose calls need have no id.
    pub name: Option<String>,
    pub is_error: bool,
    pub output: String,
}

/// Those since the model last spoke, and for the Responses API some before.
pub fn of(request: &Value) -> Vec<Found> {
    let since = |key: &str, speaker: &'static str| {
        let all = request[key].as_array().map_or(&[][..], Vec::as_slice);
        &all[all.iter().rposition(|turn| turn["role"] == speaker).map_or(0, |last| last + 1)..]
    };
    let by_words = |id: &Value, output: &Value| {
        let output = text(output);
        Found { id: word(id).into(), name: None, is_error: tells_of_failure(&output), output }
    };
    let mut found = Vec::new();
    for message in since("messages", "assistant") {
        found.extend(
            (message["role"] == "tool")
                .then(|| by_words(&message["tool_call_id"], &message["content"])),
        );
        found.extend(
            items(&message["content"]).filter(|block| block["type"] == "tool_result").map(
                |block| Found {
                    is_error: block["is_error"] == true,
                    ..by_words(&block["tool_use_id"], &block["content"])
                },
            ),
        );
    }
    let outputs =
        since("input", "assistant").iter().filter(|item| word(&item["type"]).ends_with("_output"));
    found.extend(outputs.map(|item| by_words(&item["call_id"], &item["output"])));
    let parts = since("contents", "model").iter().flat_map(|turn| items(&turn["parts"]));
    for result in parts.filter_map(|part| part.get("functionResponse")) {
        let response = &result["response"];
        let said = ["error", "output", "content"].iter().find_map(|key| response.get(key));
        let one = by_words(&result["id"], said.unwrap_or(response));
        let is_error = one.is_error || response.get("error").is_some();
        found.push(Found { name: Some(word(&result["name"]).into()), is_error, ..one });
    }
    found
}

fn text(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(parts) => {
            parts.iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n")
        }
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// A status comes in the first or last few lines, around what the command printed.
fn tells_of_failure(output: &str) -> bool {
    let mut lines =
        output.lines().take(4).chain(output.lines().rev().take(4)).map(str::to_ascii_lowercase);
    let start: String = output.chars().take(60).map(|letter| letter.to_ascii_lowercase()).collect();
    let is_failure = |line: String| {
        let status = STATUS.iter().find_map(|label| {
            if label.starts_with('"') {
                Some(line.split_once(label)?.1)
            } else {
                line.strip_prefix(label)
            }
        });
        status.is_some_and(|status| status.starts_with(|first| matches!(first, '1'..='9' | '-')))
    };
    FAILURES.iter().any(|sign| start.starts_with(sign)) || lines.any(is_failure)
}

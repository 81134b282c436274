//! Google's Gemini API.

use serde_json::Value;

use crate::runner::Code;
use crate::runner::facts::{Facts, Reader, items, word};

/// A part with any other member counts as a tool.
const HARMLESS: [&str; 4] = ["text", "thought", "thoughtSignature", "partMetadata"];
const TOOL_TRACES: [&str; 2] = ["groundingMetadata", "urlContextMetadata"];

#[derive(Default)]
pub struct Gemini {
    /// No event marks the end of the stream.
    truncated: Option<bool>,
}

impl Reader for Gemini {
    fn read(&mut self, event: &Value, facts: &mut Facts) {
        // Without `alt=sse`, a stream is one list.
        items(event).for_each(|event| self.read(event, facts));
        if !event["error"].is_null() {
            return facts.failed(super::code_of(&event["error"]));
        } else if event["promptFeedback"]["blockReason"].is_string() {
            return facts.failed(Code::ModelRefused);
        }
        facts.model(&event["modelVersion"]);
        facts.usage(
            &event["usageMetadata"],
            &["promptTokenCount"],
            &["candidatesTokenCount", "thoughtsTokenCount"],
        );
        for candidate in items(&event["candidates"]) {
            if TOOL_TRACES.iter().any(|key| members(&candidate[key]).next().is_some()) {
                facts.failed(Code::ToolUse);
            } else if candidate["index"].as_u64().is_some_and(|index| index > 0) {
                facts.failed(Code::SecondTurn);
            }
            for part in items(&candidate["content"]["parts"]) {
                if members(part).any(|name| !HARMLESS.contains(&name)) {
                    facts.failed(Code::ToolUse);
                } else if part["thought"] != true {
                    facts.text(&part["text"]);
                }
            }
            match word(&candidate["finishReason"]) {
                "" | "FINISH_REASON_UNSPECIFIED" => {}
                reason @ ("STOP" | "MAX_TOKENS") => self.truncated = Some(reason != "STOP"),
                reason if reason.contains("_CALL") => facts.failed(Code::ToolUse),
                "OTHER" => facts.failed(Code::StreamCut),
                _ => facts.failed(Code::ModelRefused),
            }
        }
    }

    fn end(&mut self, facts: &mut Facts) {
        self.truncated.inspect(|&truncated| facts.finished(truncated));
    }
}

fn members(value: &Value) -> impl Iterator<Item = &str> {
    let all = value.as_object().into_iter().flatten();
    all.filter(|(_, member)| !member.is_null()).map(|(name, _)| &**name)
}

//! OpenAI's Chat Completions API.

use serde_json::Value;

use crate::runner::Code;
use crate::runner::facts::{Facts, Reader, items, word};

#[derive(Default)]
pub struct Chat {
    /// Usage comes after the reason for stopping.
    truncated: Option<bool>,
}

impl Reader for Chat {
    fn read(&mut self, event: &Value, facts: &mut Facts) {
        if !event["error"].is_null() {
            return facts.failed(super::code_of(&event["error"]));
        }
        facts.model(&event["model"]);
        facts.usage(&event["usage"], &["prompt_tokens"], &["completion_tokens"]);
        for choice in items(&event["choices"]) {
            let said = choice.get("delta").unwrap_or(&choice["message"]);
            if items(&said["tool_calls"]).next().is_some() || !said["function_call"].is_null() {
                facts.failed(Code::ToolUse);
            } else if !word(&said["refusal"]).is_empty() {
                facts.failed(Code::ModelRefused);
            } else if choice["index"].as_u64().is_some_and(|index| index > 0) {
                facts.failed(Code::SecondTurn);
            }
            facts.text(&said["content"]);
            match word(&choice["finish_reason"]) {
                "" => {}
                reason @ ("stop" | "length") => self.truncated = Some(reason == "length"),
                "tool_calls" | "function_call" => {
                    facts.failed(Code::ToolUse);
                    self.truncated = Some(false);
                }
                "content_filter" => facts.failed(Code::ModelRefused),
                _ => facts.failed(Code::StreamCut),
            }
        }
    }

    fn end(&mut self, facts: &mut Facts) {
        match self.truncated {
            Some(truncated) => facts.finished(truncated),
            None => facts.failed(Code::StreamCut),
        }
    }
}

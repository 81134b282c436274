//! Anthropic's Messages API.

use serde_json::Value;

use crate::runner::Code;
use crate::runner::facts::{Facts, Reader, items, word};

#[derive(Default)]
pub struct Anthropic {
    started: bool,
    stop_reason: String,
}

impl Anthropic {
    /// Whatever is neither text nor thought counts as a tool, so that a new kind is no way round.
    pub fn check(block: &Value, facts: &mut Facts) {
        if !["text", "thinking", "redacted_thinking"].contains(&word(&block["type"])) {
            facts.failed(Code::ToolUse);
        }
    }

    pub fn usage(usage: &Value, facts: &mut Facts) {
        let input = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
        facts.usage(usage, &input, &["output_tokens"]);
    }

    fn block(block: &Value, facts: &mut Facts) {
        Self::check(block, facts);
        facts.text(&block["text"]);
    }

    fn start(&mut self, message: &Value, facts: &mut Facts) {
        if std::mem::replace(&mut self.started, true) {
            facts.failed(Code::SecondTurn);
        }
        facts.model(&message["model"]);
        items(&message["content"]).for_each(|block| Self::block(block, facts));
        Self::usage(&message["usage"], facts);
    }

    fn stop(reason: &str, facts: &mut Facts) {
        match reason {
            "end_turn" | "stop_sequence" => facts.finished(false),
            "max_tokens" | "model_context_window_exceeded" => facts.finished(true),
            "tool_use" | "pause_turn" => {
                facts.failed(Code::ToolUse);
                facts.finished(false);
            }
            "refusal" => facts.failed(Code::ModelRefused),
            _ => facts.failed(Code::StreamCut),
        }
    }
}

impl Reader for Anthropic {
    fn read(&mut self, event: &Value, facts: &mut Facts) {
        match word(&event["type"]) {
            "message" => {
                self.start(event, facts);
                Self::stop(word(&event["stop_reason"]), facts);
            }
            "message_start" => self.start(&event["message"], facts),
            "content_block_start" => Self::block(&event["content_block"], facts),
            "content_block_delta" => match word(&event["delta"]["type"]) {
                "text_delta" => facts.text(&event["delta"]["text"]),
                "input_json_delta" => facts.failed(Code::ToolUse),
                _ => {}
            },
            "message_delta" => {
                if let Some(reason) = event["delta"]["stop_reason"].as_str() {
                    self.stop_reason = reason.into();
                }
                Self::usage(&event["usage"], facts);
            }
            "message_stop" => Self::stop(&self.stop_reason, facts),
            "error" => facts.failed(super::code_of(&event["error"])),
            _ => {}
        }
    }
}

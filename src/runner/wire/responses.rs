//! OpenAI's Responses API.

use serde_json::Value;

use crate::runner::Code;
use crate::runner::facts::{Facts, Reader, items, word};

#[derive(Default)]
pub struct Responses {
    all: String,
    /// How much of that belongs to finished messages.
    settled: usize,
    started: bool,
    /// The open message is a remark on the way, and no part of the answer.
    aside: bool,
}

impl Responses {
    /// Whatever is neither a message nor thought counts as a tool.
    fn check(item: &Value, facts: &mut Facts) {
        if !["message", "reasoning"].contains(&word(&item["type"])) {
            facts.failed(Code::ToolUse);
        } else if items(&item["content"]).any(|part| part["type"] == "refusal") {
            facts.failed(Code::ModelRefused);
        }
    }

    fn tell(&mut self, text: &str, facts: &mut Facts) {
        self.all += text;
        facts.text(&text.into());
    }

    /// A finished text repeats its deltas, if it had any.
    fn catch_up(&mut self, from: usize, finished: &[Value], facts: &mut Facts) {
        let messages = finished.iter().filter(|item| item["type"] == "message" && !is_aside(item));
        let parts = messages.flat_map(|item| items(&item["content"]));
        let whole: String = parts.map(|part| word(&part["text"])).collect();
        match whole.strip_prefix(&self.all[from..]) {
            Some(rest) => self.tell(rest, facts),
            None if whole.is_empty() => {}
            None => facts.failed(Code::BadResponse),
        }
    }

    fn finish(&mut self, status: &str, response: &Value, facts: &mut Facts) {
        self.catch_up(0, response["output"].as_array().map_or(&[], Vec::as_slice), facts);
        facts.usage(&response["usage"], &["input_tokens"], &["output_tokens"]);
        match (status, word(&response["incomplete_details"]["reason"])) {
            ("completed", _) => facts.finished(false),
            ("incomplete", "max_output_tokens") => facts.finished(true),
            ("incomplete", "content_filter") => facts.failed(Code::ModelRefused),
            ("failed", _) => facts.failed(super::code_of(&response["error"])),
            _ => facts.failed(Code::StreamCut),
        }
    }
}

fn is_aside(item: &Value) -> bool {
    item["phase"] == "commentary"
}

impl Reader for Responses {
    fn read(&mut self, event: &Value, facts: &mut Facts) {
        let (kind, item) = (word(&event["type"]), &event["item"]);
        let response = if kind.is_empty() { event } else { &event["response"] };
        facts.model(&response["model"]);
        items(&response["output"])
            .chain(event.get("item"))
            .for_each(|item| Self::check(item, facts));
        match kind.trim_start_matches("response.") {
            "created" if std::mem::replace(&mut self.started, true) => {
                facts.failed(Code::SecondTurn)
            }
            "output_item.added" => self.aside = is_aside(item),
            "output_text.delta" if !self.aside => self.tell(word(&event["delta"]), facts),
            "output_item.done" if item["type"] == "message" => {
                self.catch_up(self.settled, std::slice::from_ref(item), facts);
                self.settled = self.all.len();
            }
            "refusal.delta" | "refusal.done" => facts.failed(Code::ModelRefused),
            "error" => facts.failed(super::code_of(event.get("error").unwrap_or(event))),
            status @ ("completed" | "incomplete" | "failed") => {
                self.finish(status, response, facts)
            }
            "" if event["error"].is_object() => facts.failed(super::code_of(&event["error"])),
            "" => self.finish(word(&event["status"]), event, facts),
            other if other.contains("call") => facts.failed(Code::ToolUse),
            _ => {}
        }
    }
}

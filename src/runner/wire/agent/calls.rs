//! Collects the tool calls of a reply, in any of the four protocols.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::runner::facts::{Fact, Facts, Reader, items, word};
use crate::runner::{Code, Step};

/// Around the protocol's own reader, for which a tool call is a failure.
pub struct Calls {
    reader: Box<dyn Reader>,
    /// By their place in the reply.
    found: BTreeMap<u64, Found>,
}

#[derive(Default)]
struct Found {
    id: String,
    name: String,
    input: Value,
    /// The input, if it comes as pieces of JSON.
    text: String,
}

impl Calls {
    pub fn new(reader: Box<dyn Reader>) -> Self {
        Self { reader, found: BTreeMap::new() }
    }

    fn at(&mut self, index: &Value) -> &mut Found {
        let next = self.found.last_key_value().map_or(0, |(last, _)| last.saturating_add(1));
        self.found.entry(index.as_u64().unwrap_or(next)).or_default()
    }

    fn add(&mut self, index: &Value, [id, name, input]: [&Value; 3]) -> &mut Found {
        let call = self.at(index);
        (call.id, call.name, call.input) = (word(id).into(), word(name).into(), input.clone());
        call
    }

    fn collect(&mut self, event: &Value) {
        let blocks = items(&event["content"]).chain(event.get("content_block"));
        for block in blocks.filter(|block| word(&block["type"]).ends_with("tool_use")) {
            self.add(&event["index"], [&block["id"], &block["name"], &block["input"]]);
        }
        if let Some(piece) = event["delta"]["partial_json"].as_str() {
            self.at(&event["index"]).text += piece;
        }

        let done = event.get("item").filter(|_| event["type"] == "response.output_item.done");
        for item in items(&event["output"])
            .chain(done)
            .filter(|item| word(&item["type"]).ends_with("_call"))
        {
            let either = |one: &str, other: &str| item.get(one).unwrap_or(&item[other]);
            self.add(
                &Value::Null,
                [either("call_id", "id"), either("name", "type"), either("input", "action")],
            )
            .text += word(&item["arguments"]);
        }

        let said = items(&event["choices"])
            .map(|choice| choice.get("delta").unwrap_or(&choice["message"]));
        for piece in said.flat_map(|said| items(&said["tool_calls"])) {
            let call = self.at(&piece["index"]);
            if call.id.is_empty() {
                call.id = word(&piece["id"]).into();
            }
            call.name += word(&piece["function"]["name"]);
            call.text += word(&piece["function"]["arguments"]);
        }

        let parts =
            items(&event["candidates"]).flat_map(|candidate| items(&candidate["content"]["parts"]));
        for call in parts.filter_map(|part| part.get("functionCall")) {
            self.add(&Value::Null, [&call["id"], &call["name"], &call["args"]]);
        }
        items(event).for_each(|event| self.collect(event));
    }

    /// The CLI gets to see an error, and may recover from it.
    fn pass_on(&mut self, found: Facts, facts: &mut Facts) {
        for fact in found.0 {
            match fact {
                Fact::Failed(error) if error.code == Code::ToolUse => {}
                Fact::Failed(error) => facts.0.push(Fact::Setback(error)),
                Fact::Finished { .. } => {
                    facts.0.extend(
                        std::mem::take(&mut self.found).into_values().map(Found::into_fact),
                    );
                    facts.0.push(fact);
                }
                _ => facts.0.push(fact),
            }
        }
    }
}

impl Found {
    fn into_fact(self) -> Fact {
        let Self { id, name, input, text } = self;
        let input = if text.is_empty() {
            input
        } else {
            serde_json::from_str(&text).unwrap_or(text.into())
        };
        // Every output profile wants an object.
        let input = if input.is_object() { input } else { json!({"input": input}) };
        Fact::Step(Step::ToolRequest { id, name, input })
    }
}

impl Reader for Calls {
    fn read(&mut self, event: &Value, facts: &mut Facts) {
        let mut found = Facts::default();
        self.collect(event);
        self.reader.read(event, &mut found);
        self.pass_on(found, facts);
    }

    fn end(&mut self, facts: &mut Facts) {
        let mut found = Facts::default();
        self.reader.end(&mut found);
        self.pass_on(found, facts);
    }
}

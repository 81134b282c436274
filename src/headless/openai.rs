//! The stream events of OpenAI's Responses API.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::{Event, Lines, Session, Shape};
use crate::runner::{CliResult, Code, Error, ErrorKind, Step};

#[derive(Default)]
pub(super) struct Stream {
    /// The id of the message that deltas are going to.
    open: Option<String>,
    finished: Vec<Value>,
}

impl Shape for Stream {
    fn write(&mut self, event: &Event, run: &mut Session, out: &mut Lines) {
        match event {
            Event::Start => {
                for name in ["created", "in_progress"] {
                    line(name, json!({"response": self.response("in_progress", run)}), run, out);
                }
            }
            Event::Delta(text) => self.delta(text, run, out),
            Event::Step(Step::Message { text }) => self.finish(text, "completed", run, out),
            Event::Step(Step::ToolRequest { id, name, input }) => {
                let (item_id, arguments) = (run.named("fc"), input.to_string());
                let item = |status, arguments: &str| json!({"id": item_id, "type": "function_call", "status": status, "call_id": id, "name": name, "arguments": arguments});
                self.item("added", item("in_progress", ""), run, out);
                for (name, key) in [
                    ("function_call_arguments.delta", "delta"),
                    ("function_call_arguments.done", "arguments"),
                ] {
                    line(
                        name,
                        json!({"item_id": item_id, "output_index": self.finished.len(), key: arguments}),
                        run,
                        out,
                    );
                }
                self.item("done", item("completed", &arguments), run, out);
            }
            // The API has no event for what the host did.
            Event::Step(Step::ToolResult { .. }) => {}
            Event::End(outcome) => match &**outcome {
                Ok(result) => self.succeed(result, run, out),
                Err(error) => self.fail(error, run, out),
            },
        }
    }
}

impl Stream {
    fn delta(&mut self, text: &str, run: &mut Session, out: &mut Lines) {
        if self.open.is_none() {
            let item = message(self.open.insert(run.named("msg")), "in_progress", json!([]));
            self.item("added", item, run, out);
            self.in_part("content_part.added", json!({"part": part("")}), run, out);
        }
        self.in_part("output_text.delta", json!({"delta": text, "logprobs": []}), run, out);
    }

    fn finish(&mut self, text: &str, status: &str, run: &mut Session, out: &mut Lines) {
        if self.open.is_none() {
            self.delta(text, run, out);
        }
        self.in_part("output_text.done", json!({"text": text, "logprobs": []}), run, out);
        self.in_part("content_part.done", json!({"part": part(text)}), run, out);
        let item = message(&self.open.take().unwrap_or_default(), status, json!([part(text)]));
        self.item("done", item, run, out);
    }

    fn succeed(&mut self, result: &CliResult, run: &mut Session, out: &mut Lines) {
        let status = if result.truncated { "incomplete" } else { "completed" };
        self.finish(&result.content, status, run, out);
        let mut response = self.response(status, run);
        response["model"] = json!(result.model);
        response["incomplete_details"] =
            json!(result.truncated.then(|| json!({"reason": "max_output_tokens"})));
        response["usage"] = json!({
            "input_tokens": result.input_tokens, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": result.output_tokens, "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": result.input_tokens.saturating_add(result.output_tokens),
        });
        line(status, json!({"response": response}), run, out);
    }

    /// The response's own error has a closed list of codes. Ours is in the event before it.
    fn fail(&mut self, error: &Error, run: &mut Session, out: &mut Lines) {
        let (ours, message) = (error.code.as_str(), &error.message);
        out.push(&json!({"type": "error", "sequence_number": run.next_number(), "code": ours, "message": message, "param": null}));
        let code = match (error.code, error.kind()) {
            (Code::RateLimited, _) => "rate_limit_exceeded",
            (Code::ModelRefused, _) | (_, ErrorKind::PromptRefused | ErrorKind::Invalid) => {
                "invalid_prompt"
            }
            _ => "server_error",
        };
        let mut response =
            self.response(if error.code == Code::Cancelled { "cancelled" } else { "failed" }, run);
        response["error"] = json!({"code": code, "message": message});
        line("failed", json!({"response": response}), run, out);
    }

    fn response(&self, status: &str, run: &Session) -> Value {
        json!({
            "id": format!("resp_{}", run.id.replace('-', "")), "object": "response", "status": status,
            "created_at": run.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
            "model": run.model(), "output": self.finished, "error": null, "incomplete_details": null,
            "parallel_tool_calls": false, "tool_choice": "none", "tools": [],
        })
    }

    fn item(&mut self, step: &str, item: Value, run: &mut Session, out: &mut Lines) {
        line(
            &format!("output_item.{step}"),
            json!({"output_index": self.finished.len(), "item": item}),
            run,
            out,
        );
        self.finished.extend((step == "done").then_some(item));
    }

    fn in_part(&self, name: &str, mut members: Value, run: &mut Session, out: &mut Lines) {
        members["item_id"] = json!(self.open);
        (members["output_index"], members["content_index"]) =
            (self.finished.len().into(), 0.into());
        line(name, members, run, out);
    }
}

fn part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": []})
}

fn message(id: &str, status: &str, content: Value) -> Value {
    json!({"id": id, "type": "message", "role": "assistant", "status": status, "content": content})
}

fn line(name: &str, mut members: Value, run: &mut Session, out: &mut Lines) {
    (members["type"], members["sequence_number"]) =
        (format!("response.{name}").into(), run.next_number().into());
    out.push(&members);
}

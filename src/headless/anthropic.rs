//! What Claude Code prints for `--output-format stream-json --include-partial-messages`.

use serde_json::{Value, json};

use super::{Event, Lines, Session, Shape, stop_reason};
use crate::runner::{CliResult, Code, Error, Step};

#[derive(Default)]
pub(super) struct Stream {
    /// The id of the message that deltas are going to.
    open: Option<String>,
    tool_requests: u64,
}

impl Shape for Stream {
    fn write(&mut self, event: &Event, run: &mut Session, out: &mut Lines) {
        match event {
            Event::Start => {
                let init = json!({"type": "system", "subtype": "init", "model": run.model(), "tools": [], "mcp_servers": []});
                line(init, run, out);
            }
            Event::Delta(text) => self.delta(text, run, out),
            Event::Step(Step::Message { text }) => self.finish(text, None, run, out),
            Event::Step(Step::ToolRequest { id, name, input }) => {
                self.tool_requests += 1;
                let block = json!({"type": "tool_use", "id": id, "name": name, "input": input});
                let message =
                    message(&run.named("msg"), json!([block]), Some("tool_use"), None, run);
                turn(json!({"type": "assistant", "message": message}), run, out);
            }
            Event::Step(Step::ToolResult { id, is_error, output }) => {
                let block = json!({"type": "tool_result", "tool_use_id": id, "is_error": is_error, "content": output});
                turn(
                    json!({"type": "user", "message": {"role": "user", "content": [block]}}),
                    run,
                    out,
                );
            }
            Event::End(outcome) => self.end(outcome, run, out),
        }
    }
}

impl Stream {
    fn delta(&mut self, text: &str, run: &mut Session, out: &mut Lines) {
        if self.open.is_none() {
            let message = message(self.open.insert(run.named("msg")), json!([]), None, None, run);
            partial(json!({"type": "message_start", "message": message}), run, out);
            partial(
                json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
                run,
                out,
            );
        }
        partial(
            json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}),
            run,
            out,
        );
    }

    fn finish(
        &mut self,
        text: &str,
        result: Option<&CliResult>,
        run: &mut Session,
        out: &mut Lines,
    ) {
        if self.open.is_none() {
            self.delta(text, run, out);
        }
        let (id, reason) =
            (self.open.take().unwrap_or_default(), result.map_or("end_turn", stop_reason));
        let message =
            message(&id, json!([{"type": "text", "text": text}]), Some(reason), result, run);
        turn(json!({"type": "assistant", "message": message}), run, out);
        partial(json!({"type": "content_block_stop", "index": 0}), run, out);
        let delta = json!({"stop_reason": reason, "stop_sequence": null});
        partial(json!({"type": "message_delta", "delta": delta, "usage": usage(result)}), run, out);
        partial(json!({"type": "message_stop"}), run, out);
    }

    /// A failure leaves its message unfinished, as a broken stream does.
    fn end(&mut self, outcome: &Result<CliResult, Error>, run: &mut Session, out: &mut Lines) {
        let mut last = match outcome {
            Ok(result) => {
                self.finish(&result.content, Some(result), run, out);
                json!({
                    "subtype": "success", "result": result.content, "stop_reason": stop_reason(result),
                    "terminal_reason": "completed", "usage": usage(Some(result)),
                })
            }
            Err(error) => {
                let subtype = if matches!(error.code, Code::SecondTurn | Code::TurnLimit) {
                    "error_max_turns"
                } else {
                    "error_during_execution"
                };
                json!({"subtype": subtype, "errors": [format!("{}: {error}", error.code.as_str())], "api_error_status": error.status})
            }
        };
        match outcome {
            Ok(CliResult { cost_usd: Some(cost), .. }) => last["total_cost_usd"] = json!(cost),
            Err(Error { code: Code::Cancelled, .. }) => {
                last["terminal_reason"] = json!("aborted_streaming")
            }
            _ => {}
        }
        let milliseconds = run.started.elapsed().unwrap_or_default().as_millis() as u64;
        let in_call = outcome.as_ref().map_or(0, |result| result.duration.as_millis() as u64);
        last["type"] = json!("result");
        last["is_error"] = json!(outcome.is_err());
        last["num_turns"] = json!(self.tool_requests + u64::from(outcome.is_ok()));
        (last["duration_ms"], last["duration_api_ms"]) = (json!(milliseconds), json!(in_call));
        line(last, run, out);
    }
}

fn usage(result: Option<&CliResult>) -> Value {
    let (input, output) =
        result.map_or((0, 0), |result| (result.input_tokens, result.output_tokens));
    json!({"input_tokens": input, "output_tokens": output})
}

fn message(
    id: &str,
    content: Value,
    stop_reason: Option<&str>,
    result: Option<&CliResult>,
    run: &Session,
) -> Value {
    json!({
        "id": id, "type": "message", "role": "assistant", "content": content,
        "model": result.map_or(run.model(), |result| &result.model),
        "stop_reason": stop_reason, "stop_sequence": null, "usage": usage(result),
    })
}

fn partial(event: Value, run: &mut Session, out: &mut Lines) {
    let mut line = json!({"type": "stream_event"});
    line["event"] = event;
    turn(line, run, out);
}

fn turn(mut members: Value, run: &mut Session, out: &mut Lines) {
    members["parent_tool_use_id"] = Value::Null;
    line(members, run, out);
}

fn line(mut members: Value, run: &mut Session, out: &mut Lines) {
    (members["uuid"], members["session_id"]) = (run.uuid().into(), run.id.clone().into());
    out.push(&members);
}

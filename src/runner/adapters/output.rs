//! What each CLI's lines of JSON say about a call.

use serde_json::Value;

use super::format::Output;
use crate::runner::facts::{Fact, Facts, Reader, explain, items, of_rejection, word};
use crate::runner::wire::{self, Anthropic};
use crate::runner::{Code, Error};

impl Output {
    pub fn reader(self) -> Option<Box<dyn Reader>> {
        Some(match self {
            Self::Ignored => return None,
            Self::ClaudeCode => Box::new(ClaudeCode::default()),
            Self::Codex => Box::new(Codex::default()),
            Self::Gemini => Box::new(Gemini::default()),
            Self::Opencode => Box::new(OpenCode::default()),
        })
    }
}

fn of_status(status: &Value) -> Option<Error> {
    status.as_u64().and_then(|status| status.try_into().ok()).map(Error::of_status)
}

/// For the CLIs that give a failure no code, only words.
fn of_words(message: &str) -> Error {
    const SIGNS: [(&str, Code); 17] = [
        ("fetch failed", Code::ConnectionFailed),
        ("connection failed", Code::ConnectionFailed),
        ("cannot connect", Code::ConnectionFailed),
        ("unable to connect", Code::ConnectionFailed),
        ("invalid_request", Code::RequestRejected),
        ("not found", Code::RequestRejected),
        ("stream disconnected", Code::StreamCut),
        ("high demand", Code::ServerError),
        ("usage limit", Code::RateLimited),
        ("rate limit", Code::RateLimited),
        ("quota", Code::RateLimited),
        ("too many requests", Code::RateLimited),
        ("refresh token", Code::AuthFailed),
        ("refresh failed", Code::AuthFailed),
        ("log in again", Code::AuthFailed),
        ("sign in again", Code::AuthFailed),
        ("/login", Code::AuthFailed),
    ];
    if let Some(known) = of_rejection(message) {
        return known;
    }
    let start: String = message.chars().take(200).flat_map(char::to_lowercase).collect();
    let status = ["status ", "status: "]
        .iter()
        .find_map(|label| start.split_once(label)?.1.get(..3)?.parse().ok());
    let sign = SIGNS.iter().find(|(sign, _)| start.contains(sign)).map(|&(_, code)| code);
    status.map_or_else(|| explain(sign.unwrap_or(Code::CliFailed)), Error::of_status)
}

#[derive(Default)]
struct ClaudeCode {
    stream: Anthropic,
    streamed: bool,
}

impl Reader for ClaudeCode {
    fn read(&mut self, line: &Value, facts: &mut Facts) {
        match word(&line["type"]) {
            "system" if line["subtype"] == "init" => {
                facts.model(&line["model"]);
                facts.0.extend(line["model"].as_str().map(|name| Fact::Requested(name.into())));
            }
            "stream_event" => {
                self.streamed = true;
                self.stream.read(&line["event"], facts);
            }
            // After a refresh that failed, the result has no status.
            "assistant" if line["error"] == "authentication_failed" => {
                facts.failed(Code::AuthFailed)
            }
            "assistant" | "user" => {
                items(&line["message"]["content"]).for_each(|block| Anthropic::check(block, facts))
            }
            "result" => {
                Anthropic::usage(&line["usage"], facts);
                facts.0.extend(line["total_cost_usd"].as_f64().map(Fact::Cost));
                let turns = line["num_turns"].as_u64().unwrap_or(0);
                if items(&line["permission_denials"]).next().is_some()
                    || !line["deferred_tool_use"].is_null()
                {
                    facts.failed(Code::ToolUse);
                } else if turns > 1 {
                    facts.failed(Code::SecondTurn);
                } else if line["stop_reason"] == "refusal" {
                    facts.failed(Code::ModelRefused);
                // An API error comes with the subtype "success".
                } else if line["is_error"] != false {
                    let error = of_status(&line["api_error_status"]);
                    let cut = self.streamed.then(|| explain(Code::StreamCut));
                    facts.0.push(Fact::Failed(
                        error.or(cut).unwrap_or_else(|| of_words(word(&line["result"]))),
                    ));
                // It took the prompt for a command of its own.
                } else if turns == 0 {
                    facts.failed(Code::NoModelCall);
                } else if !self.streamed {
                    facts.text(&line["result"]);
                    facts.finished(line["stop_reason"] == "max_tokens");
                }
            }
            _ => {}
        }
    }
}

/// Its own output hides requests, remarks and some tool calls. Its log has the vendor's events.
#[derive(Default)]
struct Codex(wire::Responses);

impl Reader for Codex {
    fn read(&mut self, line: &Value, facts: &mut Facts) {
        if line["type"] == "turn.failed" {
            facts.0.push(Fact::Setback(of_words(word(&line["error"]["message"]))));
        // An item of the type "error" is a warning.
        } else if !["", "agent_message", "reasoning", "error"]
            .contains(&word(&line["item"]["type"]))
        {
            facts.failed(Code::ToolUse);
        }
    }

    fn read_log(&mut self, line: &str, facts: &mut Facts) {
        match line.split_once(" codex_api::sse::responses: SSE event: ") {
            Some((_, event)) => {
                self.0.read(&serde_json::from_str(event).unwrap_or_default(), facts)
            }
            None => facts.0.extend(of_rejection(line).map(Fact::Setback)),
        }
    }
}

#[derive(Default)]
struct Gemini {
    truncated: bool,
    finished: bool,
    replies: usize,
}

impl Reader for Gemini {
    fn read(&mut self, line: &Value, facts: &mut Facts) {
        match word(&line["type"]) {
            "init" => facts.model(&line["model"]),
            "message" if line["role"] == "assistant" => facts.text(&line["content"]),
            "tool_use" | "tool_result" => facts.failed(Code::ToolUse),
            "result" if line["status"] == "success" => {
                // The first line names the model that was asked for, and this one the vendor's.
                let models = line["stats"]["models"].as_object().into_iter().flatten();
                for (name, _) in models.filter(|(_, used)| used["total_tokens"] != 0) {
                    facts.0.extend([Fact::Requested(name.clone()), Fact::Model(name.clone())]);
                }
                facts.usage(&line["stats"], &["input_tokens"], &["output_tokens"]);
                facts.finished(self.truncated);
                self.finished = true;
            }
            // It exits 0 after a reply that is empty or cut, and gives no message.
            "result" => facts.0.push(Fact::Setback(match line["error"]["message"].as_str() {
                Some(message) => of_words(message),
                None => explain(Code::StreamCut),
            })),
            _ => {}
        }
    }

    /// Its record of the vendor's reply, which alone says why the answer stopped.
    fn read_log(&mut self, line: &str, facts: &mut Facts) {
        let record = serde_json::from_str::<Value>(line).unwrap_or_default();
        self.replies += usize::from(record["method"].is_string());
        if self.replies > 1 {
            return facts.failed(Code::SecondTurn);
        }
        let (mut reply, mut found) = (wire::Gemini::default(), Facts::default());
        reply.read(&record["response"], &mut found);
        reply.end(&mut found);
        let has_text = found.0.iter().any(|fact| matches!(fact, Fact::Text(_)));
        for fact in found.0 {
            match fact {
                Fact::Finished { .. } if !has_text => facts.failed(Code::EmptyResponse),
                Fact::Finished { truncated: true } if self.finished => facts.finished(true),
                Fact::Finished { truncated } => self.truncated = truncated,
                Fact::Failed(_) => facts.0.push(fact),
                _ => {}
            }
        }
    }

    /// An HTTP status, less 256; or its own for a failed login.
    fn exit(&mut self, code: i32, facts: &mut Facts) {
        match code {
            41 => facts.failed(Code::AuthFailed),
            144..=255 => facts.0.push(Fact::Failed(Error::of_status(code as u16 + 256))),
            _ => {}
        }
    }
}

#[derive(Default)]
struct OpenCode {
    started: bool,
}

impl Reader for OpenCode {
    fn tells_of_tools(&self) -> bool {
        true
    }

    fn read(&mut self, line: &Value, facts: &mut Facts) {
        let part = &line["part"];
        match word(&line["type"]) {
            "step_start" if std::mem::replace(&mut self.started, true) => {
                facts.failed(Code::SecondTurn)
            }
            "text" => facts.text(&part["text"]),
            "tool_use" => {
                let state = &part["state"];
                let failed = state["status"] == "error"
                    || part["tool"] == "invalid"
                    || state["metadata"]["exit"].as_i64().is_some_and(|status| status != 0);
                facts.0.push(Fact::ToolEnded(word(&part["callID"]).into(), failed));
                facts.failed(Code::ToolUse);
            }
            "step_finish" => {
                let mut tokens = part["tokens"].clone();
                if let (Some(all), Some(cache)) =
                    (tokens.as_object_mut(), part["tokens"]["cache"].as_object())
                {
                    all.extend(cache.clone());
                }
                facts.usage(&tokens, &["input", "read", "write"], &["output", "reasoning"]);
                // 0 stands for a model with no price.
                facts.0.extend(part["cost"].as_f64().filter(|&cost| cost > 0.0).map(Fact::Cost));
                match word(&part["reason"]) {
                    reason @ ("stop" | "length") => facts.finished(reason == "length"),
                    "tool-calls" => facts.failed(Code::ToolUse),
                    "content-filter" => facts.failed(Code::ModelRefused),
                    _ => facts.failed(Code::StreamCut),
                }
            }
            "error" => {
                let about = &line["error"]["data"];
                let error = of_status(&about["statusCode"])
                    .unwrap_or_else(|| of_words(word(&about["message"])));
                facts.0.push(Fact::Failed(error));
            }
            _ => {}
        }
    }

    /// It retries in silence but for this line, which has the vendor's words and no status.
    fn read_log(&mut self, line: &str, facts: &mut Facts) {
        if let Some((_, words)) =
            line.split_once("AI_APICallError: ").filter(|_| line.contains("stream error"))
        {
            let error = Some(of_words(words)).filter(|error| error.code != Code::CliFailed);
            facts.0.push(Fact::Setback(error.unwrap_or_else(|| explain(Code::ServerError))));
        }
    }
}

//! One mock for every model vendor: their four protocols, and the endpoints of their logins.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rustls::ServerConfig;
use serde_json::{Value, json};

use super::SECRET;
use super::net::{Exchange, http};

pub const HELLO: [&str; 3] = ["Hello", " from", " mock."];

/// The names that a CLI needs when it uses its own login.
pub const HOSTS: &[&str] = &[
    "api.anthropic.com",
    "platform.claude.com",
    "auth.openai.com",
    "chatgpt.com",
    "cloudcode-pa.googleapis.com",
    "oauth2.googleapis.com",
];

const JSON: &str = "content-type: application/json";
/// Of an access token, in seconds.
const LIFETIME: u64 = 8 * 3600;

#[derive(Clone)]
pub enum Reply {
    /// One delta each.
    Text(Vec<String>),
    /// An error that repeats the request's body and key, as those of careless servers do.
    Status(u16),
    /// "Before. ", a shell command that holds `SECRET`, then "After.".
    ToolCall,
    /// For a request that offers tools: a remark and the first of these that it has no result of, by
    /// its name and input. After the last, `HELLO`.
    Tools(Vec<(&'static str, Value)>),
    /// `HELLO`, stopped by the limit on output tokens.
    TokenLimit,
    Empty,
    /// One delta, then the body ends cleanly with no stop event.
    Cut,
    /// One delta, then a TCP reset.
    Reset,
    /// One delta, then a server error inside the stream.
    ErrorEvent,
    Refusal,
    Hang,
    /// The first delta of `HELLO`, and the rest once the flag is set.
    Held(Arc<AtomicBool>),
    Raw {
        content_type: &'static str,
        body: String,
    },
}

impl Reply {
    pub fn hello() -> Self {
        Self::Text(HELLO.map(String::from).into())
    }
}

/// A call of the shell tool of that CLI, with its default model.
pub fn shell(adapter: &str, line: &str) -> (&'static str, Value) {
    match adapter {
        "claude-code" => ("Bash", json!({"command": line})),
        "codex" => {
            ("exec", format!("text(await tools.exec_command({}))", json!({"cmd": line})).into())
        }
        "gemini" => ("run_shell_command", json!({"command": line})),
        _ => ("bash", json!({"command": line})),
    }
}

/// A request for a completion. The body is null unless it was plain JSON.
#[derive(Clone, Debug)]
pub struct Call {
    pub head: String,
    pub body: Value,
}

impl Call {
    /// From the body, or from Gemini's path.
    pub fn model(&self) -> &str {
        let in_path = || self.head.split_once("/models/")?.1.split(':').next();
        self.body["model"].as_str().or_else(in_path).unwrap_or("")
    }
}

#[derive(Clone)]
pub struct Vendor(Arc<Mutex<State>>);

struct State {
    reply: Reply,
    calls: Vec<Call>,
    others: Vec<String>,
    refreshes: usize,
}

impl Vendor {
    pub fn start(port: u16, tls: Option<&Arc<ServerConfig>>) -> Self {
        let state = State { reply: Reply::hello(), calls: vec![], others: vec![], refreshes: 0 };
        let vendor = Self(Arc::new(state.into()));
        let server = vendor.clone();
        http(port, tls, move |exchange| server.serve(exchange));
        vendor
    }

    /// Sets what every later model request gets, and clears `calls` and `others`.
    pub fn reply(&self, reply: Reply) {
        let mut state = self.state();
        (state.reply, state.calls, state.others) = (reply, vec![], vec![]);
    }

    pub fn calls(&self) -> Vec<Call> {
        self.state().calls.clone()
    }

    /// The host and request line of everything but the model requests.
    pub fn others(&self) -> Vec<String> {
        self.state().others.clone()
    }

    /// How many were granted since the start. The valid token is `refresh-{this + 1}`.
    pub fn refreshes(&self) -> usize {
        self.state().refreshes
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn serve(&self, exchange: &mut Exchange) {
        let head = exchange.head.clone();
        let path = exchange.path().split('?').next().unwrap().to_owned();
        if let Some((_, protocol)) = PROTOCOLS.iter().find(|(end, _)| path.ends_with(end))
            && head.starts_with("POST ")
        {
            let body = serde_json::from_slice(&exchange.body).unwrap_or(Value::Null);
            let mut state = self.state();
            state.calls.push(Call { head, body: body.clone() });
            let reply = state.reply.clone();
            drop(state);
            return complete(exchange, *protocol, &path, &body, &reply);
        }
        let (host, line) = (header(&head, "host").unwrap_or(""), head.lines().next().unwrap());
        self.state().others.push(format!("{host} {line}"));
        let (status, body) = match path.rsplit(['/', ':']).next().unwrap() {
            _ if header(&head, "upgrade").is_some() => (426, json!({})),
            "token" => self.refresh(&path, &String::from_utf8_lossy(&exchange.body)),
            "tokeninfo" => (200, json!({"expires_in": LIFETIME, "scope": "openid"})),
            "loadCodeAssist" => (
                200,
                json!({"currentTier": {"id": "free-tier"}, "cloudaicompanionProject": "mock"}),
            ),
            _ if path.contains("v1internal:") => (200, json!({})),
            _ => (404, json!({"error": {"message": "The mock has no such path."}})),
        };
        let body = if head.starts_with("HEAD ") { String::new() } else { body.to_string() };
        exchange.reply(&format!("{status} Mock\r\n{JSON}"), body);
    }

    /// The request is JSON or a form, depending on the CLI.
    fn refresh(&self, path: &str, request: &str) -> (u16, Value) {
        let mut state = self.state();
        let valid = format!("refresh-{}", state.refreshes + 1);
        if !request.split(['"', '=', '&']).any(|word| word == valid) {
            return (400, json!({"error": "invalid_grant", "error_description": "Used already."}));
        }
        state.refreshes += 1;
        let (serial, expiry) = (state.refreshes + 1, now() + LIFETIME);
        let mut access = format!("access-{serial}");
        if path == "/oauth/token" {
            access = jwt(expiry, &access);
        }
        let tokens = json!({
            "access_token": access, "refresh_token": format!("refresh-{serial}"),
            "id_token": jwt(expiry, "identity"), "token_type": "Bearer", "expires_in": LIFETIME,
            "scope": "user:inference user:profile",
        });
        (200, tokens)
    }
}

/// A CLI's login file: its path under home, and its content. The refresh token is `refresh-1`,
/// and the access token ends in `access-1`. Each refresh adds one to both. Gemini never stores
/// a new refresh token, so it can refresh only once here.
pub fn login(adapter: &str, expired: bool) -> (&'static str, Value) {
    let expiry = if expired { now() - LIFETIME } else { now() + LIFETIME };
    match adapter {
        "claude-code" => (
            ".claude/.credentials.json",
            json!({"claudeAiOauth": {
                "accessToken": "access-1", "refreshToken": "refresh-1", "expiresAt": expiry * 1000,
                "scopes": ["user:inference", "user:profile"],
            }}),
        ),
        "codex" => (
            ".codex/auth.json",
            json!({"last_refresh": "2026-01-01T00:00:00Z", "tokens": {
                "access_token": jwt(expiry, "access-1"), "refresh_token": "refresh-1",
                "id_token": jwt(expiry, "identity"), "account_id": "account-mock",
            }}),
        ),
        "gemini" => (
            ".gemini/oauth_creds.json",
            json!({
                "access_token": "access-1", "refresh_token": "refresh-1",
                "expiry_date": expiry * 1000, "token_type": "Bearer",
            }),
        ),
        "opencode" => (
            ".local/share/opencode/auth.json",
            json!({"openai": {
                "type": "oauth", "access": jwt(expiry, "access-1"), "refresh": "refresh-1",
                "expires": expiry * 1000, "accountId": "account-mock",
            }}),
        ),
        _ => panic!("no login for {adapter}"),
    }
}

/// OpenAI's clients read the claims of their tokens, but do not check the signature.
fn jwt(expiry: u64, signature: &str) -> String {
    // Without a user, Codex takes a refreshed token for someone else's, and stops.
    let account = json!({
        "chatgpt_account_id": "account-mock", "chatgpt_user_id": "user-mock",
        "chatgpt_plan_type": "plus",
    });
    let claims = json!({"exp": expiry, "https://api.openai.com/auth": account});
    let [head, claims] = [json!({"alg": "none"}), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    format!("{head}.{claims}.{signature}")
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = head.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}

/// A reply, before it takes a protocol's shape.
struct Script<'a> {
    model: &'a str,
    parts: Vec<Part<'a>>,
    stop: Stop,
}

enum Part<'a> {
    Text(Vec<&'a str>),
    /// Its id, its name if it is not the shell, and its input.
    Tool(String, Option<&'a str>, Value),
}

/// Indexes each protocol's list of reasons.
#[derive(Clone, Copy)]
enum Stop {
    Done,
    Tool,
    Limit,
    Refusal,
}

/// A reply in a protocol's shape.
struct Wire {
    events: Vec<Value>,
    /// How many events it takes to deliver the first delta.
    opening: usize,
    /// What stands in for the other events when the server fails.
    failure: Value,
    /// The body, for a request that wants no stream.
    whole: Value,
}

type Protocol = fn(&Script) -> Wire;

const PROTOCOLS: [(&str, Protocol); 5] = [
    ("/messages", messages),
    ("/responses", responses),
    ("/chat/completions", chat),
    (":streamGenerateContent", gemini),
    (":generateContent", gemini),
];

fn complete(exchange: &mut Exchange, protocol: Protocol, path: &str, body: &Value, reply: &Reply) {
    let text = |deltas: &[&'static str]| Part::Text(deltas.into());
    let remark;
    let (parts, stop) = match reply {
        Reply::Status(status) => return fail(exchange, *status),
        Reply::Raw { content_type, body } => {
            return exchange.reply(&format!("200 OK\r\ncontent-type: {content_type}"), body);
        }
        Reply::Hang => loop {
            thread::park();
        },
        Reply::Text(deltas) => {
            (vec![Part::Text(deltas.iter().map(String::as_str).collect())], Stop::Done)
        }
        Reply::ToolCall => {
            let call =
                Part::Tool("call_mock".into(), None, json!({"command": format!("echo {SECRET}")}));
            (vec![text(&["Before. "]), call, text(&["After."])], Stop::Tool)
        }
        Reply::Tools(calls) => {
            let said = body.to_string();
            let done = (0..).take_while(|step| said.contains(&format!("Step {step}."))).count();
            match calls.get(done).filter(|_| said.contains(r#""tools":[{"#)) {
                Some((name, input)) => {
                    remark = format!("Step {done}.");
                    (
                        vec![
                            Part::Text(vec![&remark]),
                            Part::Tool(format!("call_{done}"), Some(name), input.clone()),
                        ],
                        Stop::Tool,
                    )
                }
                None => (vec![text(&HELLO)], Stop::Done),
            }
        }
        Reply::TokenLimit => (vec![text(&HELLO)], Stop::Limit),
        Reply::Empty => (vec![], Stop::Done),
        Reply::Refusal => (vec![], Stop::Refusal),
        Reply::Cut | Reply::Reset | Reply::ErrorEvent | Reply::Held(_) => {
            (vec![text(&HELLO)], Stop::Done)
        }
    };
    let in_path = path.rsplit('/').next().unwrap().split(':').next().unwrap();
    let wire = protocol(&Script { model: body["model"].as_str().unwrap_or(in_path), parts, stop });
    let wrap = |value: &Value| match value {
        // Google's Code Assist service wraps what the Gemini API sends bare.
        _ if path.contains("v1internal:") && value.get("error").is_none() => {
            json!({"response": value}).to_string()
        }
        _ => value.to_string(),
    };
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {}\n\n", wrap(event)),
    };

    // A body that is not JSON is Codex's, compressed, and Codex always streams.
    let streams = body["stream"] == true || body.is_null() || path.contains(":stream");
    let (kind, first, rest, failure) = if streams {
        let mut first: Vec<_> = wire.events.iter().map(frame).collect();
        first.extend(path.ends_with("/completions").then(|| "data: [DONE]\n\n".into()));
        let rest = first.split_off(wire.opening.min(first.len()));
        ("content-type: text/event-stream", first, rest, frame(&wire.failure))
    } else if let Reply::ErrorEvent = reply {
        (JSON, vec![], vec![], wire.failure.to_string())
    } else {
        let mut first = wrap(&wire.whole);
        let rest = first.split_off(1);
        (JSON, vec![first], vec![rest], String::new())
    };
    exchange.send(format!("HTTP/1.1 200 OK\r\n{kind}\r\ntransfer-encoding: chunked\r\n\r\n"));
    first.iter().for_each(|piece| exchange.chunk(piece));
    while matches!(reply, Reply::Held(released) if !released.load(Ordering::SeqCst)) {
        thread::sleep(Duration::from_millis(5));
    }
    match reply {
        Reply::Cut => {}
        Reply::Reset => {
            // Some clients drop what they have not yet read when the reset comes.
            thread::sleep(Duration::from_millis(100));
            return exchange.die(true);
        }
        Reply::ErrorEvent => exchange.chunk(&failure),
        _ => rest.iter().for_each(|piece| exchange.chunk(piece)),
    }
    exchange.chunk("");
}

/// One body with the members that each vendor's clients look for.
fn fail(exchange: &mut Exchange, status: u16) {
    let (kind, google) = match status {
        400 => ("invalid_request_error", "INVALID_ARGUMENT"),
        401 => ("authentication_error", "UNAUTHENTICATED"),
        403 => ("permission_error", "PERMISSION_DENIED"),
        404 => ("not_found_error", "NOT_FOUND"),
        429 => ("rate_limit_error", "RESOURCE_EXHAUSTED"),
        503 | 529 => ("overloaded_error", "UNAVAILABLE"),
        _ => ("api_error", "INTERNAL"),
    };
    let names = ["x-api-key", "x-goog-api-key", "authorization"];
    let key = names.iter().find_map(|name| header(&exchange.head, name)).unwrap_or("no key");
    let cause = if status == 429 { "Rate limit reached" } else { "Failed" };
    let message = format!("{cause} with {key} on {}", String::from_utf8_lossy(&exchange.body));
    let mut error = json!({"type": kind, "status": google, "message": message});
    // Google's code is a number. OpenAI's is a string, and its clients check that.
    error["code"] = if exchange.path().contains("Content") { json!(status) } else { json!(kind) };
    let body = json!({"type": "error", "error": error});
    exchange.reply(&format!("{status} Mock\r\n{JSON}"), body.to_string());
}

fn with(base: &Value, members: Value) -> Value {
    let mut all = base.clone();
    all.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    all
}

fn messages(script: &Script) -> Wire {
    let message = json!({
        "id": "msg_mock", "type": "message", "role": "assistant", "model": script.model,
        "content": [], "stop_reason": null, "stop_sequence": null,
        "usage": {"input_tokens": 11, "output_tokens": 1},
    });
    let mut events = vec![json!({"type": "message_start", "message": message})];
    let mut content = vec![];
    for (index, part) in script.parts.iter().enumerate() {
        let (block, filling, deltas) = match part {
            Part::Text(deltas) => (
                json!({"type": "text", "text": ""}),
                json!({"text": deltas.concat()}),
                deltas.iter().map(|text| json!({"type": "text_delta", "text": text})).collect(),
            ),
            Part::Tool(id, name, input) => (
                json!({"type": "tool_use", "id": id, "name": name.unwrap_or("bash"), "input": {}}),
                json!({"input": input}),
                vec![json!({"type": "input_json_delta", "partial_json": input.to_string()})],
            ),
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        for delta in deltas {
            events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        }
        events.push(json!({"type": "content_block_stop", "index": index}));
        content.push(with(&block, filling));
    }
    let reason = ["end_turn", "tool_use", "max_tokens", "refusal"][script.stop as usize];
    let stop = json!({"stop_reason": reason, "stop_sequence": null});
    events.push(json!({"type": "message_delta", "delta": stop, "usage": {"output_tokens": 7}}));
    events.push(json!({"type": "message_stop"}));
    let usage = json!({"input_tokens": 11, "output_tokens": 7});
    let whole = with(&message, json!({"content": content, "stop_reason": reason, "usage": usage}));
    let error = json!({"type": "overloaded_error", "message": "Overloaded"});
    Wire { events, opening: 3, failure: json!({"type": "error", "error": error}), whole }
}

fn responses(script: &Script) -> Wire {
    let response = json!({
        "id": "resp_mock", "object": "response", "created_at": now(), "model": script.model,
        "status": "in_progress", "output": [], "error": null, "incomplete_details": null,
    });
    let (mut events, mut output) = (vec![], vec![]);
    let mut emit = |name: &str, members: Value| {
        let event = json!({"type": format!("response.{name}"), "sequence_number": events.len()});
        events.push(with(&event, members));
    };
    emit("created", json!({"response": response}));
    for (index, part) in script.parts.iter().enumerate() {
        let id = format!("item_{index}");
        let at = json!({"item_id": id, "output_index": index});
        let item = match part {
            Part::Text(_) => json!({"type": "message", "role": "assistant", "content": []}),
            Part::Tool(id, name, Value::String(_)) => {
                json!({"type": "custom_tool_call", "call_id": id, "name": name, "input": ""})
            }
            Part::Tool(id, name, _) => json!({
                "type": "function_call", "call_id": id, "name": name.unwrap_or("bash"), "arguments": "",
            }),
        };
        let mut item = with(&item, json!({"id": id, "status": "in_progress"}));
        emit("output_item.added", json!({"output_index": index, "item": item}));
        match part {
            Part::Text(deltas) => {
                let at = with(&at, json!({"content_index": 0}));
                let part = |text| json!({"type": "output_text", "text": text, "annotations": []});
                emit("content_part.added", with(&at, json!({"part": part(String::new())})));
                for delta in deltas {
                    emit("output_text.delta", with(&at, json!({"delta": delta})));
                }
                emit("output_text.done", with(&at, json!({"text": deltas.concat()})));
                emit("content_part.done", with(&at, json!({"part": part(deltas.concat())})));
                item["content"] = json!([part(deltas.concat())]);
            }
            Part::Tool(.., input @ Value::String(_)) => item["input"] = input.clone(),
            Part::Tool(.., input) => {
                let input = input.to_string();
                emit("function_call_arguments.delta", with(&at, json!({"delta": input})));
                emit("function_call_arguments.done", with(&at, json!({"arguments": input})));
                item["arguments"] = json!(input);
            }
        }
        item["status"] = json!("completed");
        emit("output_item.done", json!({"output_index": index, "item": item}));
        output.push(item);
    }
    let reason =
        [None, None, Some("max_output_tokens"), Some("content_filter")][script.stop as usize];
    let status = if reason.is_some() { "incomplete" } else { "completed" };
    let end = json!({
        "status": status, "output": output,
        "incomplete_details": reason.map(|reason| json!({"reason": reason})),
        "usage": {
            "input_tokens": 11, "input_tokens_details": {"cached_tokens": 0}, "total_tokens": 18,
            "output_tokens": 7, "output_tokens_details": {"reasoning_tokens": 0},
        },
    });
    let whole = with(&response, end);
    emit(status, json!({"response": whole}));
    let error = json!({"code": "server_error", "message": "Overloaded"});
    let failed = with(&response, json!({"status": "failed", "error": error}));
    let failure = json!({"type": "response.failed", "sequence_number": 4, "response": failed});
    Wire { events, opening: 4, failure, whole }
}

fn chat(script: &Script) -> Wire {
    let base = json!({"id": "chatcmpl-mock", "created": now(), "model": script.model});
    let base = with(&base, json!({"object": "chat.completion.chunk"}));
    let chunk = |delta: Value, reason: Option<&str>| {
        with(&base, json!({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}))
    };
    let (mut message, mut text) = (json!({"role": "assistant", "content": ""}), String::new());
    let mut events = vec![chunk(message.clone(), None)];
    for part in &script.parts {
        match part {
            Part::Text(deltas) => {
                events.extend(deltas.iter().map(|delta| chunk(json!({"content": delta}), None)));
                text += &deltas.concat();
            }
            Part::Tool(id, name, input) => {
                message["tool_calls"] = json!([{
                    "index": 0, "id": id, "type": "function",
                    "function": {"name": name.unwrap_or("bash"), "arguments": input.to_string()},
                }]);
                events.push(chunk(json!({"tool_calls": message["tool_calls"]}), None));
            }
        }
    }
    message["content"] = json!(text);
    let reason = ["stop", "tool_calls", "length", "content_filter"][script.stop as usize];
    let usage = json!({"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18});
    events.push(chunk(json!({}), Some(reason)));
    events.push(with(&base, json!({"choices": [], "usage": usage})));
    let choices = json!([{"index": 0, "message": message, "finish_reason": reason}]);
    let whole =
        with(&base, json!({"object": "chat.completion", "choices": choices, "usage": usage}));
    let failure = json!({"error": {"type": "server_error", "message": "Overloaded"}});
    Wire { events, opening: 2, failure, whole }
}

fn gemini(script: &Script) -> Wire {
    let chunk = |parts: &[Value]| {
        let candidate = json!({"index": 0, "content": {"role": "model", "parts": parts}});
        json!({"candidates": [candidate], "modelVersion": script.model, "responseId": "mock"})
    };
    let last = |parts: &[Value]| {
        let mut last = chunk(parts);
        let reason = ["STOP", "STOP", "MAX_TOKENS", "SAFETY"][script.stop as usize];
        last["candidates"][0]["finishReason"] = json!(reason);
        last["usageMetadata"] =
            json!({"promptTokenCount": 11, "candidatesTokenCount": 7, "totalTokenCount": 18});
        last
    };
    let parts = script.parts.iter().flat_map(|part| match part {
        Part::Text(deltas) => deltas.iter().map(|text| json!({"text": text})).collect(),
        Part::Tool(_, name, args) => {
            vec![json!({"functionCall": {"name": name.unwrap_or("run_shell_command"), "args": args}})]
        }
    });
    let parts: Vec<_> = parts.collect();
    let (early, late) = parts.split_at(parts.len().saturating_sub(1));
    let events = early.chunks(1).map(chunk).chain([last(late)]).collect();
    let failure = json!({"error": {"code": 503, "status": "UNAVAILABLE", "message": "Overloaded"}});
    Wire { events, opening: 1, failure, whole: last(&parts) }
}

//! Rewrites the CLI's request: tools out, and the user's texts in.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Rules, filter};
use crate::runner::facts::{explain, word};
use crate::runner::{Code, Error};
use egress::Head;

/// In the name of a member or of an item's type, these mark a tool of any vendor's.
const TOOL_WORDS: [&str; 4] = ["tool", "function", "mcp", "search"];
/// Members that bring in what the vendor has stored, tools included.
const STORED: [&str; 6] =
    ["cachedcontent", "container", "conversation", "previousresponseid", "prompt", "skills"];
/// How a name with a tool word ends if the tool has been used, and is not just offered.
const USED: [&str; 5] = ["call", "output", "response", "result", "use"];
/// A CLI may repeat its system prompt.
const MAX_COPIES: usize = 2;

/// A text that the CLI must not see, and the token that it has instead.
pub struct StandIn {
    pub token: String,
    pub text: Arc<str>,
}

/// The body is written anew, so the server cannot read it otherwise than we did.
pub fn rewrite(
    head: &mut Head,
    body: &[u8],
    rules: &Rules,
    texts: &[StandIn; 2],
) -> Result<Vec<u8>, Error> {
    let lost = |problem: &str| {
        Code::NoModelCall
            .because(format!("the CLI's request {problem}; check its version and its adapter"))
    };
    let mut request: Value = serde_json::from_slice(body)
        .ok()
        .filter(Value::is_object)
        .ok_or_else(|| lost("is no JSON object"))?;
    remove_tools(&mut request, true)?;
    tidy(&mut request);
    filter::apply(head, &mut request, &rules.extra)?;
    rules.model.restore(&mut head.path, &mut request);
    let mut copies = [0; 2];
    fill_in(&mut request, texts, &mut copies);
    for ((name, stand_in), copies) in ["prompt", "system prompt"].iter().zip(texts).zip(copies) {
        if !stand_in.text.is_empty() && !(1..=MAX_COPIES).contains(&copies) {
            return Err(lost(&format!("holds the {name} {copies} times")));
        }
    }
    Ok(serde_json::to_vec(&request).expect("it came from JSON"))
}

/// Takes out what no caller gets, and a vendor may refuse.
fn tidy(request: &mut Value) {
    // Only a verified organisation may ask OpenAI for a summary of the reasoning.
    request
        .get_mut("reasoning")
        .and_then(Value::as_object_mut)
        .map(|reasoning| reasoning.remove("summary"));
    if request["systemInstruction"]["parts"] == json!([{"text": ""}]) {
        request.as_object_mut().map(|members| members.remove("systemInstruction"));
    }
}

fn plain(name: &str) -> String {
    // Some servers match names whatever their case, and fold letters that are not ASCII too.
    name.to_uppercase().to_lowercase().replace(['_', '-'], "")
}

fn names_tool(plain: &str) -> bool {
    TOOL_WORDS.iter().any(|word| plain.contains(word))
}

fn remove_tools(value: &mut Value, top: bool) -> Result<(), Error> {
    let is_used = |name: &str| names_tool(name) && USED.iter().any(|end| name.ends_with(end));
    match value {
        Value::Array(list) => {
            let kind = |item: &Value| plain(word(&item["type"]));
            if list
                .iter()
                .any(|item| is_used(&kind(item)) || names_tool(&plain(word(&item["role"]))))
            {
                return Err(explain(Code::ToolUse));
            }
            list.retain(|item| !names_tool(&kind(item)));
            list.iter_mut().try_for_each(|item| remove_tools(item, false))
        }
        Value::Object(members) => {
            if !top
                && members.iter().any(|(name, value)| value.is_object() && is_used(&plain(name)))
            {
                return Err(explain(Code::ToolUse));
            }
            members.retain(|name, _| {
                !(names_tool(&plain(name)) || top && STORED.contains(&&*plain(name)))
            });
            members.values_mut().try_for_each(|member| remove_tools(member, false))
        }
        _ => Ok(()),
    }
}

/// Whether `token` is in any string of `value`.
pub fn contains(value: &Value, token: &str) -> bool {
    match value {
        Value::Array(list) => list.iter().any(|item| contains(item, token)),
        Value::Object(members) => members.values().any(|member| contains(member, token)),
        Value::String(text) => text.contains(token),
        _ => false,
    }
}

/// In one pass, so that a user's text is never searched.
pub fn fill_in(value: &mut Value, texts: &[StandIn; 2], copies: &mut [usize; 2]) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(|item| fill_in(item, texts, copies)),
        Value::Object(members) => {
            members.values_mut().for_each(|item| fill_in(item, texts, copies))
        }
        Value::String(given) => {
            let found = texts.iter().enumerate().flat_map(|(which, stand_in)| {
                given.match_indices(&stand_in.token).map(move |(at, _)| (at, which))
            });
            let mut found: Vec<_> = found.collect();
            found.sort_unstable();
            for (at, which) in found.into_iter().rev() {
                copies[which] += 1;
                if copies[which] <= MAX_COPIES {
                    given.replace_range(at..at + texts[which].token.len(), &texts[which].text);
                }
            }
        }
        _ => {}
    }
}

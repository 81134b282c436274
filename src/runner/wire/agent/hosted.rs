//! Takes out of a request whatever would have the vendor reach the web for the sandbox.

use serde_json::Value;

use crate::runner::facts::{items, word};
use crate::runner::wire::request::{STORED, plain};

/// How the type of a tool starts if the CLI runs it. A new kind is taken for the vendor's.
const LOCAL: [&str; 8] =
    ["applypatch", "bash", "custom", "function", "localshell", "memory", "namespace", "texteditor"];
/// Members that hold a tool's own data or schema, where a name means nothing to the vendor.
const OPAQUE: [&str; 8] = [
    "args",
    "inputexamples",
    "inputschema",
    "parameters",
    "parametersjsonschema",
    "response",
    "responsejsonschema",
    "schema",
];
const ADDRESSES: [&str; 5] = ["fileuri", "fileurl", "imageurl", "url", "videourl"];

const FETCH: &str = "the vendor would fetch a URL in the request; --web-tools allows it";

pub fn remove(path: &str, request: &mut Value) -> Result<(), &'static str> {
    let members = request.as_object_mut().expect("a request is an object");
    let searches = |model: &str| ["search", ":online"].iter().any(|sign| model.contains(sign));
    if searches(path)
        || members
            .iter()
            .any(|(name, model)| plain(name).starts_with("model") && searches(&model.to_string()))
    {
        return Err("that model reaches the web; --web-tools allows it");
    }
    members.retain(|name, _| {
        let name = plain(name);
        !(STORED.contains(&&*name)
            || ["mcp", "search", "plugins"].iter().any(|word| name.contains(word)))
    });
    // A search that the CLI asks for must fail, and not be answered from the model's memory.
    let offered = offers_tools(request);
    clear(request)?;
    if offered && !offers_tools(request) {
        Err("the vendor's own tools are off; --web-tools allows them")
    } else {
        Ok(())
    }
}

fn clear(value: &mut Value) -> Result<(), &'static str> {
    match value {
        Value::Array(list) => list.iter_mut().try_for_each(clear),
        Value::Object(members) => {
            members.iter_mut().try_for_each(|(name, member)| match &*plain(name) {
                name if OPAQUE.contains(&name) || name == "input" && member.is_object() => Ok(()),
                name if ADDRESSES.contains(&name)
                    && member.as_str().is_some_and(|address| !address.starts_with("data:")) =>
                {
                    Err(FETCH)
                }
                "filedata" if word(member).contains("://") => Err(FETCH),
                "tools" => {
                    // Google's parser takes one object for a list of one.
                    let mut tools: Vec<_> = if member.is_array() {
                        items(member).cloned().collect()
                    } else {
                        vec![member.take()]
                    };
                    tools.retain_mut(keep_local);
                    *member = tools.into();
                    clear(member)
                }
                _ => clear(member),
            })
        }
        _ => Ok(()),
    }
}

fn keep_local(tool: &mut Value) -> bool {
    let is_clients = tool["type"] == "tool_search" && tool["execution"] == "client";
    let Some(members) = tool.as_object_mut() else { return false };
    let kinds: Vec<_> = members
        .iter()
        .filter(|(name, _)| plain(name) == "type")
        .map(|(_, kind)| plain(word(kind)))
        .collect();
    if !kinds.is_empty() {
        return is_clients && kinds.len() == 1
            || kinds.iter().all(|kind| LOCAL.iter().any(|local| kind.starts_with(local)));
    }
    // Anthropic's own tools have a type, and Google's are members beside the declarations.
    let allowed = [
        "cachecontrol",
        "deferloading",
        "description",
        "eagerinputstreaming",
        "functiondeclarations",
        "inputexamples",
        "inputschema",
        "name",
        "strict",
    ];
    members.retain(|name, _| allowed.contains(&&*plain(name)));
    !members.is_empty()
}

pub fn offers_tools(request: &Value) -> bool {
    let declares = |tool: &Value| {
        tool.get("functionDeclarations").is_none_or(|list| items(list).next().is_some())
    };
    items(&request["input"]).chain([request]).any(|holder| items(&holder["tools"]).any(declares))
}

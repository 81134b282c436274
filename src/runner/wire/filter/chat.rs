//! What a request to OpenAI's Chat Completions API may hold. The names are those of
//! `types/chat/completion_create_params.py` in the `openai` package, version 3.77, and a few that
//! compatible servers add for sampling and thought.
//!
//! Left out on purpose: `web_search_options`, `file_id` and a message's stored `audio`.

use super::responses::{CACHE_BREAKPOINT, CACHE_OPTIONS, JSON_SCHEMA};
use super::shape::Shape::{self, *};

pub const REQUEST: Shape = Object(&[
    (
        "model stream n seed max_tokens max_completion_tokens temperature top_p logprobs
        top_logprobs frequency_penalty presence_penalty parallel_tool_calls reasoning_effort
        verbosity service_tier user safety_identifier prompt_cache_key prompt_cache_retention",
        Scalar,
    ),
    ("store", False),
    ("messages", List(&MESSAGE)),
    ("tools", List(&TOOL)),
    ("tool_choice", TextOr(&TOOL)),
    ("functions", List(&FUNCTION)),
    ("function_call", TextOr(&FUNCTION)),
    ("stop", TextOr(&List(&Scalar))),
    ("modalities", List(&OneOf("text"))),
    ("response_format", Tagged(&[("text json_object json_schema", RESPONSE_FORMAT)])),
    ("prediction", Tagged(&[("content", Object(&[("content", CONTENT)]))])),
    ("stream_options", Object(&[("include_usage include_obfuscation", Scalar)])),
    ("metadata logit_bias", Opaque),
    CACHE_OPTIONS,
    // The rest are those of compatible servers.
    ("top_k min_p repetition_penalty enable_thinking", Scalar),
    ("thinking", Object(&[("type budget_tokens clear_thinking", Scalar)])),
    ("reasoning", Object(&[("effort enabled exclude max_tokens", Scalar)])),
    ("chat_template_kwargs", Object(&[("enable_thinking thinking", Scalar)])),
    ("usage", Object(&[("include", Scalar)])),
]);

const RESPONSE_FORMAT: Shape = Object(&[("json_schema", JSON_SCHEMA)]);
const CACHE_CONTROL: (&str, Shape) = ("cache_control", Object(&[("type ttl", Scalar)]));

const MESSAGE: Shape = Object(&[
    ("role name refusal tool_call_id reasoning reasoning_content", Scalar),
    ("content", CONTENT),
    ("tool_calls", List(&Tagged(&[("function custom", TOOL_CALL)]))),
    ("function_call", CALL),
    (
        "reasoning_details",
        List(&Object(&[("type id index format text summary data signature", Scalar)])),
    ),
    CACHE_CONTROL,
]);

const CONTENT: Shape = TextOr(&List(&Tagged(&[
    ("text", Object(&[("text", Scalar), CACHE_BREAKPOINT, CACHE_CONTROL])),
    ("refusal", Object(&[("refusal", Scalar)])),
    ("image_url", Object(&[("image_url", IMAGE), CACHE_BREAKPOINT, CACHE_CONTROL])),
    ("input_audio", Object(&[("input_audio", AUDIO), CACHE_BREAKPOINT, CACHE_CONTROL])),
    ("file", Object(&[("file", FILE), CACHE_BREAKPOINT, CACHE_CONTROL])),
])));

const IMAGE: Shape = Object(&[("url", DataUrl), ("detail", Scalar)]);
const AUDIO: Shape = Object(&[("data", Base64), ("format", Scalar)]);
const FILE: Shape = Object(&[("file_data", DataUrl), ("filename", Scalar)]);

const TOOL_CALL: Shape = Object(&[
    ("id index", Scalar),
    ("function custom", CALL),
    ("extra_content", Object(&[("google", Object(&[("thought_signature", Scalar)]))])),
    CACHE_CONTROL,
]);

const CALL: Shape = Object(&[("name arguments input", Scalar)]);

const TOOL: Shape = Tagged(&[
    ("function", Object(&[("function", FUNCTION), CACHE_CONTROL])),
    ("custom", Object(&[("custom", Object(&[("name description", Scalar), ("format", FORMAT)]))])),
]);

const FUNCTION: Shape = Object(&[("name description strict", Scalar), ("parameters", Schema)]);

const FORMAT: Shape =
    Object(&[("type", Scalar), ("grammar", Object(&[("syntax definition", Scalar)]))]);

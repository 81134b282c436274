//! What a request to OpenAI's Responses API may hold. The names are those of
//! `types/responses/response_create_params.py` in the `openai` package, version 3.77.
//!
//! Left out on purpose: `background`, `conversation`, `previous_response_id`, `prompt`,
//! `item_reference` and every `file_id`, which store something or name what is stored; `file_url`;
//! `configuration_update`'s tools; programs; and the items of hosted tools.

use super::shape::Shape::{self, *};
use super::shape::UNTYPED;

pub const REQUEST: Shape = Object(&[
    (
        "model instructions stream max_output_tokens max_tool_calls parallel_tool_calls
        temperature top_p top_logprobs truncation service_tier user safety_identifier
        prompt_cache_key prompt_cache_retention",
        Scalar,
    ),
    ("store", False),
    ("input", TextOr(&List(&ITEM))),
    ("tools", List(&TOOL)),
    ("tool_choice", TextOr(&Tagged(&[("function custom", Object(&[("name", Scalar)]))]))),
    ("include", List(&OneOf("reasoning.encrypted_content message.output_text.logprobs"))),
    ("reasoning", REASONING),
    ("text", TEXT_CONFIG),
    ("stream_options", Object(&[("include_obfuscation reasoning_summary_delivery", Scalar)])),
    ("context_management", List(&Tagged(&[("compaction", COMPACTION_CONFIG)]))),
    ("access_programs", Object(&[("cyber", Scalar)])),
    // Both are labels. The second is Codex's.
    ("metadata client_metadata", Opaque),
    CACHE_OPTIONS,
]);

/// The values of `x-codex-beta-features`.
pub const CODEX_BETAS: &str = "remote_compaction_v2";

pub const CACHE_OPTIONS: (&str, Shape) = ("prompt_cache_options", Object(&[("mode ttl", Scalar)]));
pub const CACHE_BREAKPOINT: (&str, Shape) =
    ("prompt_cache_breakpoint", Object(&[("mode ttl", Scalar)]));

const COMPACTION_CONFIG: Shape = Object(&[("compact_threshold", Scalar)]);
const REASONING: Shape = Object(&[("effort summary generate_summary context mode", Scalar)]);

const TEXT_CONFIG: Shape = Object(&[
    ("verbosity", Scalar),
    ("format", Tagged(&[("text json_object json_schema", JSON_SCHEMA)])),
]);

pub const JSON_SCHEMA: Shape = Object(&[("name description strict", Scalar), ("schema", Schema)]);

const ITEM: Shape = Tagged(&[
    // With an `id` and no type, an item is a reference to a stored one.
    (UNTYPED, Object(&[("role phase", Scalar), ("content", CONTENT)])),
    ("message", Object(&[("id role phase status", Scalar), ("content", CONTENT)])),
    // Codex's agents send these to each other.
    ("agent_message", Object(&[("id author recipient", Scalar), ("content", CONTENT)])),
    ("reasoning", REASONING_ITEM),
    ("function_call custom_tool_call", CALL),
    ("function_call_output custom_tool_call_output", CALL_OUTPUT),
    ("local_shell_call apply_patch_call", LOCAL_CALL),
    ("local_shell_call_output apply_patch_call_output", CALL_OUTPUT),
    (
        "tool_search_call",
        Object(&[("id call_id status", Scalar), BY_CLIENT, ("arguments", Opaque)]),
    ),
    ("tool_search_output", Object(&[("id call_id status", Scalar), BY_CLIENT, TOOLS])),
    ("additional_tools", Object(&[("id role", Scalar), TOOLS])),
    ("configuration_update", CONFIGURATION_UPDATE),
    ("compaction compaction_trigger", Object(&[("id encrypted_content", Scalar)])),
    ("current_time_reminder", Object(&[("id current_time", Scalar)])),
]);

const CONTENT: Shape = TextOr(&List(&Tagged(&[
    ("input_text", Object(&[("text", Scalar), CACHE_BREAKPOINT])),
    ("output_text", Object(&[("text", Scalar), ("annotations logprobs", List(&Scalar))])),
    ("refusal", Object(&[("refusal", Scalar)])),
    ("encrypted_content", Object(&[("encrypted_content", Scalar)])),
    ("input_image", Object(&[("detail", Scalar), ("image_url", DataUrl), CACHE_BREAKPOINT])),
    ("input_audio", Object(&[("audio_url", DataUrl), CACHE_BREAKPOINT])),
    (
        "input_file",
        Object(&[("filename detail", Scalar), ("file_data", DataUrl), CACHE_BREAKPOINT]),
    ),
])));

const REASONING_ITEM: Shape = Object(&[
    ("id status encrypted_content", Scalar),
    ("summary content", List(&Tagged(&[("summary_text reasoning_text text", THOUGHT)]))),
]);

const THOUGHT: Shape = Object(&[("text", Scalar)]);
const CALLER: (&str, Shape) = ("caller", Tagged(&[("direct", Object(&[]))]));
const BY_CLIENT: (&str, Shape) = ("execution", OneOf("client"));

const CALL: Shape = Object(&[
    ("id call_id name namespace status async arguments input", Scalar),
    ("encrypted_function_args", List(&Scalar)),
    CALLER,
]);

const LOCAL_CALL: Shape =
    Object(&[("id call_id status", Scalar), ("action operation", Opaque), CALLER]);

const CALL_OUTPUT: Shape =
    Object(&[("id call_id name namespace status", Scalar), ("output", CONTENT), CALLER]);

const CONFIGURATION_UPDATE: Shape =
    Object(&[("id", Scalar), ("reasoning", REASONING), ("text", TEXT_CONFIG)]);

const TOOLS: (&str, Shape) = ("tools", List(&TOOL));

const TOOL: Shape = Tagged(&[
    CLIENT_TOOLS,
    HOSTED_TOOLS,
    ("local_shell apply_patch", Object(&[ALLOWED_CALLERS])),
    // The search is over the tools of the request, whoever makes it.
    ("tool_search", Object(&[("description", Scalar), BY_CLIENT, ("parameters", Schema)])),
    ("namespace", NAMESPACE),
]);

const NAMESPACE: Shape = Object(&[
    ("name description", Scalar),
    ("tools", List(&Tagged(&[CLIENT_TOOLS, HOSTED_TOOLS]))),
]);

const ALLOWED_CALLERS: (&str, Shape) = ("allowed_callers", List(&OneOf("direct")));

const CLIENT_TOOLS: (&str, Shape) = (
    "function custom",
    Object(&[
        ("name description strict async defer_loading", Scalar),
        ("parameters output_schema", Schema),
        ("format", Tagged(&[("text grammar", Object(&[("syntax definition", Scalar)]))])),
        ALLOWED_CALLERS,
    ]),
);

const HOSTED_TOOLS: (&str, Shape) = (
    "web_search web_search_2025_08_26 web_search_preview web_search_preview_2025_03_11
    file_search code_interpreter image_generation mcp",
    Hosted,
);

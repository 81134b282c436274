//! What a request to Anthropic's Messages API may hold. The names are those of
//! `types/beta/message_create_params.py` in the `anthropic` package, version 2.25.
//!
//! Left out on purpose: `container`, `mcp_servers`, `thread`, `resumption` and `diagnostics`, which
//! run or store something or name what is stored; `fallbacks`, which names another model;
//! `billing_policy`; sources of the types `url` and `file`; and the blocks of hosted tools.

use super::shape::Shape::{self, *};
use super::shape::UNTYPED;

pub const REQUEST: Shape = Object(&[
    ("model max_tokens stream temperature top_k top_p service_tier speed inference_geo", Scalar),
    ("stop_sequences", List(&Scalar)),
    ("system", TextOr(&List(&Tagged(&[("text", TEXT)])))),
    ("messages", List(&MESSAGE)),
    ("tools", List(&TOOL)),
    ("tool_choice", Tagged(&[("auto any tool none", TOOL_CHOICE)])),
    ("thinking", Tagged(&[("enabled disabled adaptive between_tools", THINKING)])),
    ("output_config", OUTPUT_CONFIG),
    ("output_format", OUTPUT_FORMAT),
    ("context_management", Object(&[("edits", List(&CONTEXT_EDIT))])),
    ("compaction", Tagged(&[("summarize", Object(&[("instructions", Scalar)]))])),
    ("metadata", Object(&[("user_id", Scalar)])),
    CACHE_CONTROL,
]);

/// The values of `anthropic-beta` that change only how the model reads, thinks and writes. Those
/// that the package lacks are sent by Claude Code or OpenCode.
pub const BETAS: &str = "
    advanced-tool-use-2025-11-20 claude-code-20250219 compact-2026-01-12 compact-2026-09-04
    context-1m-2025-08-07 context-management-2025-06-27 dev-full-thinking-2025-05-14
    effort-2025-11-24 extended-cache-ttl-2025-04-11 fast-mode-2026-02-01
    fine-grained-tool-streaming-2025-05-14 inline-tools-2026-09-15 interleaved-thinking-2025-05-14
    mid-conversation-output-config-2026-07-01 mid-conversation-system-2026-04-07
    mid-conversation-system-clear-at-2026-08-21 mid-conversation-tool-changes-2026-07-01
    model-context-window-exceeded-2025-08-26 output-128k-2025-02-19 output-300k-2026-03-24
    pdfs-2024-09-25 per-turn-control-2026-07-01 prompt-caching-2024-07-31
    prompt-caching-scope-2026-01-05 redact-thinking-2026-02-12 structured-outputs-2025-11-13
    structured-outputs-2025-12-15 task-budgets-2026-03-13 thinking-binding-controls-2026-08-01
    thinking-display-titles-2026-12-01 thinking-display-updates-2026-08-18
    thinking-token-count-2026-05-13 token-efficient-tools-2025-02-19 tool-search-tool-2025-10-19";

const CACHE_CONTROL: (&str, Shape) =
    ("cache_control", Tagged(&[("ephemeral", Object(&[("ttl scope", Scalar)]))]));

const MESSAGE: Shape = Object(&[
    ("role clear_at", Scalar),
    ("content", TextOr(&List(&BLOCK))),
    ("output_config", OUTPUT_CONFIG),
]);

const BLOCK: Shape = Tagged(&[
    ("text", TEXT),
    ("image", IMAGE),
    ("document", DOCUMENT),
    ("search_result", SEARCH_RESULT),
    ("thinking", Object(&[("thinking signature", Scalar), CACHE_CONTROL])),
    ("redacted_thinking", Object(&[("data", Scalar), CACHE_CONTROL])),
    ("tool_use", TOOL_USE),
    ("tool_result", TOOL_RESULT),
    ("tool_addition tool_removal", TOOL_CHANGE),
    ("compaction", COMPACTION),
]);

const TEXT: Shape = Object(&[("text", Scalar), ("citations", List(&CITATION)), CACHE_CONTROL]);

const CITATION: Shape = Tagged(&[(
    "char_location page_location content_block_location search_result_location",
    Object(&[(
        "cited_text document_index document_title search_result_index source title
        start_char_index end_char_index start_page_number end_page_number
        start_block_index end_block_index",
        Scalar,
    )]),
)]);

const CITATIONS_CONFIG: (&str, Shape) = ("citations", Object(&[("enabled", Scalar)]));

const BASE64_SOURCE: (&str, Shape) =
    ("base64", Object(&[("media_type", Scalar), ("data", Base64)]));

const IMAGE: Shape = Object(&[
    ("source", Tagged(&[BASE64_SOURCE])),
    ("transformations", Object(&[("oversized_image", Scalar)])),
    CACHE_CONTROL,
]);

const DOCUMENT: Shape = Object(&[
    ("title context", Scalar),
    ("source", DOCUMENT_SOURCE),
    CITATIONS_CONFIG,
    CACHE_CONTROL,
]);

const DOCUMENT_SOURCE: Shape = Tagged(&[
    BASE64_SOURCE,
    ("text", Object(&[("media_type data", Scalar)])),
    ("content", Object(&[("content", TextOr(&List(&TEXT_OR_IMAGE)))])),
]);

const TEXT_OR_IMAGE: Shape = Tagged(&[("text", TEXT), ("image", IMAGE)]);

const SEARCH_RESULT: Shape = Object(&[
    ("source title", Scalar),
    ("content", List(&Tagged(&[("text", TEXT)]))),
    CITATIONS_CONFIG,
    CACHE_CONTROL,
]);

const TOOL_USE: Shape = Object(&[
    ("id name toolset_name", Scalar),
    ("input", Opaque),
    ("caller", Tagged(&[("direct", Object(&[]))])),
    CACHE_CONTROL,
]);

const TOOL_RESULT: Shape = Object(&[
    ("tool_use_id is_error status toolset_name", Scalar),
    ("content", TextOr(&List(&RESULT_BLOCK))),
    CACHE_CONTROL,
]);

const RESULT_BLOCK: Shape = Tagged(&[
    ("text", TEXT),
    ("image", IMAGE),
    ("document", DOCUMENT),
    ("search_result", SEARCH_RESULT),
    ("tool_reference", Object(&[("tool_name", Scalar), CACHE_CONTROL])),
]);

const TOOL_CHANGE: Shape = Object(&[("tool", CHANGED_TOOL), CACHE_CONTROL]);

const CHANGED_TOOL: Shape = Tagged(&[
    ("tool_reference", Object(&[("name", Scalar)])),
    ("tool_definition", Object(&[("definition", Tagged(&[TYPED_TOOLS, UNTYPED_TOOL]))])),
]);

const COMPACTION: Shape = Object(&[
    ("content encrypted_content signature", Scalar),
    ("tool_changes", List(&Tagged(&[("tool_addition tool_removal", TOOL_CHANGE)]))),
    CACHE_CONTROL,
]);

const TOOL: Shape = Tagged(&[
    TYPED_TOOLS,
    UNTYPED_TOOL,
    (
        "web_search_20250305 web_search_20260209 web_search_20260318
        web_fetch_20250910 web_fetch_20260209 web_fetch_20260309 web_fetch_20260318
        code_execution_20250522 code_execution_20250825 code_execution_20260120
        code_execution_20260521 advisor_20260301 mcp_toolset",
        Hosted,
    ),
]);

const UNTYPED_TOOL: (&str, Shape) = (UNTYPED, CLIENT_TOOL);

/// Anthropic defines all but the first of these, and the CLI runs them.
const TYPED_TOOLS: (&str, Shape) = (
    "custom bash_20241022 bash_20250124 memory_20250818
    text_editor_20241022 text_editor_20250124 text_editor_20250429 text_editor_20250728",
    CLIENT_TOOL,
);

const CLIENT_TOOL: Shape = Object(&[
    ("name description strict defer_loading eager_input_streaming max_characters", Scalar),
    ("input_schema", Schema),
    ("input_examples", Opaque),
    ("allowed_callers", List(&OneOf("direct"))),
    CACHE_CONTROL,
]);

const TOOL_CHOICE: Shape = Object(&[("name disable_parallel_tool_use", Scalar)]);

const THINKING: Shape = Object(&[
    ("budget_tokens display", Scalar),
    ("block_binding", Object(&[("prefix_mismatch_behavior", Scalar)])),
]);

const OUTPUT_CONFIG: Shape = Object(&[
    ("effort", Scalar),
    ("format", OUTPUT_FORMAT),
    ("task_budget", Object(&[("type total remaining", Scalar)])),
]);

const OUTPUT_FORMAT: Shape = Tagged(&[("json_schema", Object(&[("schema", Schema)]))]);

const CONTEXT_EDIT: Shape = Tagged(&[(
    "clear_tool_uses_20250919 clear_thinking_20251015 compact_20260112",
    Object(&[
        ("instructions pause_after_compaction", Scalar),
        ("keep trigger clear_at_least", TextOr(&Object(&[("type value", Scalar)]))),
        ("clear_tool_inputs exclude_tools", Opaque),
    ]),
)]);

//! What a request to Google's `generateContent` may hold. The names are those of `types.py` in the
//! `google-genai` package, version 3.12.
//!
//! Left out on purpose: `cachedContent`, `continuationToken` and `fileData`, which name what is
//! stored or is to be fetched; routing to another model; and the parts of hosted tools.

use super::shape::Shape::{self, *};

pub const REQUEST: Shape = Object(&[
    ("contents", List(&CONTENT)),
    ("systemInstruction", CONTENT),
    ("tools", List(&TOOL)),
    ("toolConfig", Object(&[("functionCallingConfig", FUNCTION_CALLING_CONFIG)])),
    ("generationConfig", GENERATION_CONFIG),
    ("safetySettings", List(&Object(&[("category method threshold", Scalar)]))),
    ("serviceTier", Scalar),
    ("store", False),
    ("labels", Opaque),
]);

const CONTENT: Shape = Object(&[("role", Scalar), ("parts", List(&PART))]);

const PART: Shape = Object(&[
    ("text thought thoughtSignature", Scalar),
    ("functionCall", Object(&[("id name", Scalar), ("args", Opaque)])),
    ("functionResponse", FUNCTION_RESPONSE),
    ("mediaResolution", Object(&[("level numTokens", Scalar)])),
    ("partMetadata", Opaque),
    INLINE_DATA,
]);

const INLINE_DATA: (&str, Shape) =
    ("inlineData", Object(&[("mimeType displayName", Scalar), ("data", Base64)]));

const FUNCTION_RESPONSE: Shape =
    Object(&[("id name", Scalar), ("response", Opaque), ("parts", List(&Object(&[INLINE_DATA])))]);

const TOOL: Shape = Object(&[
    ("functionDeclarations", List(&FUNCTION_DECLARATION)),
    (
        "googleSearch googleSearchRetrieval googleMaps urlContext codeExecution fileSearch
        retrieval enterpriseWebSearch parallelAiSearch exaAiSearch mcpServers",
        Hosted,
    ),
]);

const FUNCTION_DECLARATION: Shape = Object(&[
    ("name description", Scalar),
    ("parameters parametersJsonSchema response responseJsonSchema", Schema),
]);

const FUNCTION_CALLING_CONFIG: Shape =
    Object(&[("mode", Scalar), ("allowedFunctionNames", List(&Scalar))]);

const GENERATION_CONFIG: Shape = Object(&[
    (
        "temperature topP topK seed candidateCount maxOutputTokens presencePenalty
        frequencyPenalty logprobs responseLogprobs responseMimeType mediaResolution",
        Scalar,
    ),
    ("stopSequences responseModalities", List(&Scalar)),
    ("responseSchema responseJsonSchema", Schema),
    ("thinkingConfig", Object(&[("includeThoughts thinkingBudget thinkingLevel", Scalar)])),
]);

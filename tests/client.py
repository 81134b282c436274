"""Reads headless output as a user's program would, and prints the answer that each run gave."""

import json
import pathlib
import sys

from jsonschema import Draft202012Validator

JOB = json.loads(pathlib.Path(sys.argv[1]).read_text())
RUN, EXEC, STREAM = (Draft202012Validator(json.loads(text)) for text in JOB["schemas"])

# What Claude Code 2.1.358 prints, of the members that we use.
COMMON = {"type", "uuid", "session_id"}
CLAUDE_MEMBERS = {
    "system": {"subtype", "model", "tools", "mcp_servers"},
    "stream_event": {"event", "parent_tool_use_id"},
    "assistant": {"message", "parent_tool_use_id"},
    "user": {"message", "parent_tool_use_id"},
    "result": {"subtype", "is_error", "result", "errors", "num_turns", "stop_reason", "usage"}
    | {"duration_ms", "duration_api_ms", "total_cost_usd", "terminal_reason", "api_error_status"},
}


def whole(lines):
    (line,) = lines
    RUN.validate(line)
    return line["result"] if line["metadata"]["success"] else None


def of_exec(lines):
    (line,) = lines
    EXEC.validate(line)


def native(lines):
    for line in lines:
        STREAM.validate(line)
    return lines[-2]["event"].get("result")


def anthropic(lines):
    from claude_agent_sdk import ResultMessage
    from claude_agent_sdk._internal.message_parser import parse_message

    messages = [parse_message(line) for line in lines]
    assert None not in messages and isinstance(messages[-1], ResultMessage)
    for line in lines:
        assert set(line) <= COMMON | CLAUDE_MEMBERS[line["type"]], line
    return None if messages[-1].is_error else messages[-1].result


def no_extras(value):
    for part in value if isinstance(value, list) else [value]:
        if hasattr(part, "model_extra"):
            assert not part.model_extra, part
            no_extras(list(vars(part).values()))
        elif isinstance(part, list):
            no_extras(part)


def openai(lines):
    from openai import omit
    from openai.lib.streaming.responses import ResponseStreamState
    from openai.types.responses import ResponseStreamEvent
    from pydantic import TypeAdapter

    events = TypeAdapter(list[ResponseStreamEvent]).validate_python(lines)
    no_extras(events)
    state = ResponseStreamState(input_tools=omit, text_format=omit)
    seen = [made for event in events for made in state.handle_event(event)]
    if seen[-1].type == "response.failed":
        return None
    answer = seen[-1].response.output[-1].content[0].text
    assert [made.snapshot for made in seen if made.type.endswith("text.delta")][-1] == answer
    return answer


read = {"json": whole, "exec": of_exec, "native": native, "anthropic": anthropic, "openai": openai}[
    JOB["kind"]
]
answers = [read([json.loads(line) for line in out.splitlines()]) for out in JOB["outputs"]]
print(json.dumps(answers, separators=(",", ":")))

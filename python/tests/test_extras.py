import json

import pytest
import safe_cli_runner as scr
import tiktoken
from conftest import configured, vendor
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel as ScriptedModel

pytestmark = pytest.mark.anyio


def graph():
    call = {"name": "ask_model", "args": {"prompt": "Name a prime."}, "id": "1"}
    builder = StateGraph(MessagesState)
    builder.add_node("plan", lambda _: {"messages": [AIMessage("", tool_calls=[call])]})
    builder.add_node("tools", ToolNode([scr.as_langchain_tool(configured())]))
    return builder.add_edge(START, "plan").add_edge("plan", "tools").compile()


def test_a_langgraph_graph_calls_the_tool():
    assert graph().invoke({"messages": []})["messages"][-1].content == "Hello from mock."
    assert "Name a prime." in repr(vendor("calls"))


async def test_an_async_graph_is_told_of_a_cut_answer():
    vendor("limit")
    answer = (await graph().ainvoke({"messages": []}))["messages"][-1].content
    assert answer.startswith("Hello from mock.") and "token limit" in answer


async def test_a_pydantic_ai_agent_calls_the_tool():
    agent = Agent(ScriptedModel(), tools=[scr.as_pydantic_ai_tool(configured(), name="other")])
    assert json.loads((await agent.run("Go.")).output) == {"other": "Hello from mock."}


async def unreported(model, **changes):
    events = [
        {"type": "message_start", "message": {"model": model, "content": [], "usage": {}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "text_delta", "text": "12345678"},
        },
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {}},
        {"type": "message_stop"},
    ]
    vendor("raw", "".join(f"event: {one['type']}\ndata: {json.dumps(one)}\n\n" for one in events))
    result = await scr.run("Hi <|endoftext|>", config=configured(**changes))
    return result.input_tokens, result.output_tokens, result.usage_estimated


async def test_tiktoken_counts_exactly_or_the_estimate_is_marked(monkeypatch):
    # No vocabulary can be downloaded here. This one has a token for each byte.
    assert await unreported("gpt-4") == (4, 2, True)
    ranks = {bytes([byte]): byte for byte in range(256)}
    made = tiktoken.Encoding(
        "bytes", pat_str=".", mergeable_ranks=ranks, special_tokens={"<|endoftext|>": 256}
    )
    monkeypatch.setitem(tiktoken.registry.ENCODINGS, "o200k_base", made)
    assert await unreported("gpt-4o") == (16, 8, False)
    assert await unreported("unknown-model") == (4, 2, True)


async def test_a_token_counter_counts_and_its_failure_loses_no_answer():
    async def count(text):
        return 100 + len(text)

    assert await unreported("any", token_counter=count) == (116, 108, True)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        assert await unreported("any", token_counter=lambda _: 1 / 0) == (4, 2, True)

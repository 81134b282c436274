"""A model call as another framework's tool. The tool's one argument is the prompt."""

import asyncio
import importlib
from collections.abc import Callable, Coroutine
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .adapters import CLAUDE_CODE, Adapter
from .config import RunnerConfig
from .runner import Runner

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool
    from pydantic_ai import Tool

NAME = "ask_model"
DESCRIPTION = "Ask another language model one question. It has no tools and no memory."


def as_langchain_tool(
    config: RunnerConfig | Runner | None = None,
    *,
    adapter: Adapter = CLAUDE_CODE,
    model: str | None = None,
    system_prompt: str = "",
    name: str = NAME,
    description: str = DESCRIPTION,
) -> "BaseTool":
    """For LangChain and LangGraph, sync or async. It needs the extra `langgraph`."""
    ask = _asker(config, adapter, model, system_prompt)

    def ask_and_wait(prompt: str) -> str:
        return asyncio.run(ask(prompt))

    tools = _load("langchain_core.tools", "langgraph")
    tool: BaseTool = tools.StructuredTool.from_function(ask_and_wait, ask, name, description)
    return tool


def as_pydantic_ai_tool(
    config: RunnerConfig | Runner | None = None,
    *,
    adapter: Adapter = CLAUDE_CODE,
    model: str | None = None,
    system_prompt: str = "",
    name: str = NAME,
    description: str = DESCRIPTION,
) -> "Tool[Any]":
    """For a Pydantic AI agent. It needs the extra `pydantic-ai`."""
    ask = _asker(config, adapter, model, system_prompt)
    tool: Tool[Any] = _load("pydantic_ai", "pydantic-ai").Tool(
        ask, name=name, description=description
    )
    return tool


def _asker(
    config: RunnerConfig | Runner | None, adapter: Adapter, model: str | None, system_prompt: str
) -> Callable[[str], Coroutine[Any, Any, str]]:
    runner = config if isinstance(config, Runner) else Runner(config)

    async def ask(prompt: str) -> str:
        result = await runner.run(prompt, adapter=adapter, model=model, system_prompt=system_prompt)
        return "\n\n".join([result.content, *(f"[{note.message}]" for note in result.warnings)])

    return ask


def _load(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{module} is missing; install safe-cli-runner[{extra}]") from error

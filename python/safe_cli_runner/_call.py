"""One call, as the event loop sees it: its events, and the callbacks that it asks for."""

import asyncio
import inspect
import json
import warnings
from collections import deque
from collections.abc import AsyncGenerator, Awaitable
from typing import TypeVar

from . import _native, _tokens, agent, errors, results
from .config import RunnerConfig
from .results import CliDelta, CliResult

T = TypeVar("T")
Item = CliDelta | agent.Step | CliResult


async def _settled(value: Awaitable[T] | T) -> T:
    return await value if inspect.isawaitable(value) else value


class Call:
    def __init__(self, native: _native.Call, config: RunnerConfig) -> None:
        self._native = native
        self._config = config
        self._events: deque[tuple[str, str]] = deque()
        self._asked: asyncio.Task[None] | None = None
        self._refusal: Exception | None = None
        self._ended = False

    async def items(self) -> AsyncGenerator[Item, None]:
        try:
            while not self._ended:
                match await self._next():
                    case "delta", text:
                        yield CliDelta(text)
                    case "step", text:
                        yield agent._step(text)
                    case "gate", prompt:
                        self._ask(self._gate(prompt))
                    case "count", asked:
                        self._ask(self._count(*json.loads(asked)))
                    case "result", text:
                        yield results._result(text)
                    case "error", text:
                        raise self._refusal or errors._of(text)
        finally:
            self._native.cancel()
            if self._asked:
                self._asked.cancel()
            # The last event comes once the sandbox is dead, and after the audit event.
            while not self._ended:
                await self._next()

    async def _next(self) -> tuple[str, str]:
        while not self._events:
            loop, ready = asyncio.get_running_loop(), asyncio.Event()
            loop.add_reader(self._native.fileno(), ready.set)
            try:
                await ready.wait()
            finally:
                loop.remove_reader(self._native.fileno())
            self._events.extend(self._native.take())
        kind, text = self._events.popleft()
        self._ended = kind in ("result", "error", "done")
        if kind == "audit" and self._config.audit:
            await _settled(self._config.audit(results._audit(text)))
        return kind, text

    def _ask(self, answer: Awaitable[object]) -> None:
        """In a task, so that the call's deadline holds if a callback never returns."""

        async def reply() -> None:
            self._native.answer(json.dumps(await answer))

        if self._asked:
            self._asked.cancel()
        self._asked = asyncio.create_task(reply())

    async def _gate(self, prompt: str) -> list[str]:
        assert self._config.prompt_gate
        try:
            verdict: object = self._config.prompt_gate(prompt)
            verdict = await _settled(verdict)
            # Whatever it meant by a value, the prompt must not pass by mistake.
            if verdict is not None:
                raise TypeError("prompt_gate returned a value; return None, or raise to refuse")
        except Exception as error:  # noqa: BLE001
            self._refusal = error
            return [str(found) for found in getattr(error, "pattern_ids", None) or ["prompt_gate"]]
        return []

    async def _count(self, text: str, model: str) -> tuple[int, bool] | None:
        if not self._config.token_counter:
            tokens = await _tokens.count(text, model)
            return None if tokens is None else (tokens, True)
        try:
            return int(await _settled(self._config.token_counter(text))), False
        except Exception as error:  # noqa: BLE001
            # The answer is paid for, so it is not thrown away.
            warnings.warn(f"token_counter raised {type(error).__name__}; estimating", stacklevel=1)
            return None

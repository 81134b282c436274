"""Calls an agent CLI as a plain completion: one prompt, one answer, no tools.

With an `Agent`, its tools are on.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from . import _native, gate, transcript
from ._call import Call, Item
from ._launcher import launcher
from .adapters import CLAUDE_CODE, Adapter
from .agent import Agent
from .config import ApiKey, OwnLogin, RunnerConfig
from .results import AuditEvent, CliDelta, CliResult
from .transcript import Chat

__all__ = [
    "ApiKey",
    "AuditEvent",
    "CliDelta",
    "CliResult",
    "OwnLogin",
    "Runner",
    "RunnerConfig",
    "run",
    "stream",
]


class Runner:
    """Makes calls with one config, and at most `max_concurrency` at once, from any event loop."""

    def __init__(self, config: RunnerConfig | None = None) -> None:
        self.config = config or RunnerConfig()
        self._native = _native.Runner(self.config, self.config.launcher or launcher())

    def __reduce__(self) -> tuple[type["Runner"], tuple[RunnerConfig]]:
        return Runner, (self.config,)

    async def run(
        self,
        messages: Chat | str,
        *,
        adapter: Adapter = CLAUDE_CODE,
        model: str | None = None,
        system_prompt: str = "",
        agent: Agent | None = None,
    ) -> CliResult:
        """The answer, or a `SafeCliError`. Cancelling the task kills the sandbox."""
        async with aclosing(
            self._items(messages, adapter, model, system_prompt, agent, False)
        ) as items:
            result = await anext(items)
        assert isinstance(result, CliResult)
        return result

    def stream(
        self,
        messages: Chat | str,
        *,
        adapter: Adapter = CLAUDE_CODE,
        model: str | None = None,
        system_prompt: str = "",
        agent: Agent | None = None,
    ) -> AsyncGenerator[Item, None]:
        """Deltas, and then the result. An error voids the deltas. Leaving kills the sandbox."""
        return self._items(messages, adapter, model, system_prompt, agent, True)

    async def warm_up(
        self, *, adapter: Adapter = CLAUDE_CODE, model: str | None = None, system_prompt: str = ""
    ) -> None:
        """Starts `config.warm` CLIs for such calls, and returns once they all wait.

        Without it, a runner starts them after its first call.
        """
        started = self._native.warm_up(adapter.file or adapter.name, model, system_prompt)
        async with aclosing(Call(started, self.config).items()) as items:
            await anext(items, None)

    async def _items(
        self,
        messages: Chat | str,
        adapter: Adapter,
        model: str | None,
        system: str,
        agent: Agent | None,
        deltas: bool,
    ) -> AsyncGenerator[Item, None]:
        chosen = self.config.prompt_gate
        started = self._native.start(
            messages if isinstance(messages, str) else transcript._pairs(messages),
            adapter.file or adapter.name,
            model,
            system,
            agent,
            "none" if chosen is None else "default" if chosen is gate.default else "own",
            deltas,
        )
        async with aclosing(Call(started, self.config).items()) as items:
            async for item in items:
                yield item


async def run(
    messages: Chat | str,
    *,
    adapter: Adapter = CLAUDE_CODE,
    model: str | None = None,
    system_prompt: str = "",
    agent: Agent | None = None,
    config: RunnerConfig | None = None,
) -> CliResult:
    """`Runner.run`, with a runner of its own."""
    runner = Runner(config)
    return await runner.run(
        messages, adapter=adapter, model=model, system_prompt=system_prompt, agent=agent
    )


def stream(
    messages: Chat | str,
    *,
    adapter: Adapter = CLAUDE_CODE,
    model: str | None = None,
    system_prompt: str = "",
    agent: Agent | None = None,
    config: RunnerConfig | None = None,
) -> AsyncGenerator[Item, None]:
    """`Runner.stream`, with a runner of its own."""
    return Runner(config).stream(
        messages, adapter=adapter, model=model, system_prompt=system_prompt, agent=agent
    )

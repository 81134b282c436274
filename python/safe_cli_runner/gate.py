"""Looks for prompt injections. It is a tripwire, and no boundary."""

import asyncio

from . import _native
from .errors import PromptRefused


def scan(text: str) -> list[str]:
    """The ids of the patterns that match."""
    return _native.scan(text)


def patterns() -> dict[str, str]:
    """What each id looks for."""
    return dict(_native.patterns())


async def default(prompt: str) -> None:
    """The gate that is on unless you set another. Raises `PromptRefused`."""
    if found := await asyncio.to_thread(scan, prompt):
        message = f"the prompt gate refused the prompt ({', '.join(found)}); reword it"
        raise PromptRefused(message, "prompt_refused", pattern_ids=found)

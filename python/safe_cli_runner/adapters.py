"""How each CLI is called."""

from dataclasses import dataclass

from . import _native
from ._launcher import StrPath
from .sandbox import Lockdown


@dataclass(frozen=True)
class Adapter:
    """One of the four constants, or what `load` returns."""

    name: str
    command: str
    """What the CLI is called on PATH."""
    lockdown: Lockdown
    file: str | None


def load(name: StrPath) -> Adapter:
    """A shipped adapter by its name, or your own by its file's path."""
    found, command, is_full, file = _native.adapter(name)
    return Adapter(found, command, Lockdown.FULL if is_full else Lockdown.PARTIAL, file)


CLAUDE_CODE = load("claude-code")
CODEX = load("codex")
GEMINI = load("gemini")
OPENCODE = load("opencode")

"""What a call gives back. No repr shows the model's text."""

import json
from dataclasses import dataclass, field
from typing import Any

from .agent import Work, _work
from .sandbox import Sandbox


@dataclass(frozen=True)
class AuditEvent:
    """The record of one call. It holds no prompt, completion or key, and no variable's value."""

    started_at: str
    adapter: str
    sandbox: Sandbox
    error: str | None
    """The error's code, or None for a call that gave an answer."""
    pattern_ids: tuple[str, ...]
    argv: tuple[str, ...]
    """Empty if the CLI never started."""
    env_names: tuple[str, ...]
    check: str | None
    stdout_bytes: int
    stderr_bytes: int
    exit_code: int | None
    signal: int | None
    duration_s: float
    cost_usd: float | None
    """As the CLI reported it."""
    warm: bool
    """The CLI was started before the call."""


@dataclass(frozen=True)
class CliDelta:
    """A piece of the answer, which stands only if the stream ends in a result."""

    text: str = field(repr=False)


@dataclass(frozen=True)
class CliWarning:
    """Something to know about an answer that stands."""

    code: str
    message: str
    source: str
    severity: str


@dataclass(frozen=True)
class CliResult:
    """An answer that passed every check."""

    content: str = field(repr=False)
    model: str
    adapter: str
    input_tokens: int
    output_tokens: int
    usage_estimated: bool
    cost_usd: float | None
    """None if none was reported and the model has no known price."""
    duration_s: float
    sandbox: Sandbox
    audit: AuditEvent
    truncated: bool
    """The model stopped at its token limit."""
    cost_estimated: bool
    check: str
    """How the lockdown was checked: "wire" or "output"."""
    warnings: tuple[CliWarning, ...]
    work: Work | None
    """What an agent did."""


def _fields(found: dict[str, Any]) -> dict[str, Any]:
    frozen = {name: tuple(one) if isinstance(one, list) else one for name, one in found.items()}
    return {**frozen, "sandbox": Sandbox(found["sandbox"])}


def _audit(text: str) -> AuditEvent:
    return AuditEvent(**_fields(json.loads(text)))


def _result(text: str) -> CliResult:
    fields = _fields(json.loads(text))
    fields["audit"] = AuditEvent(**_fields(fields["audit"]))
    fields["warnings"] = tuple(CliWarning(**warning) for warning in fields["warnings"])
    fields["work"] = _work(fields["work"])
    return CliResult(duration_s=fields["audit"].duration_s, **fields)

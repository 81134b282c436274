"""Agent mode: the CLI's tools are on, and it works in a copy of a repository."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._launcher import StrPath


@dataclass(frozen=True)
class Agent:
    """Give it to `run` or `stream`. Most tasks need a longer `RunnerConfig.timeout_s`."""

    repo: StrPath = "."
    """The top of the repository."""
    patch: StrPath | None = None
    """Where to write the patch. Otherwise it is kept in the cache."""
    apply: bool = False
    """After a success, bring the changes to the repository, whole or not at all."""
    verify: str | None = None
    """A shell line to run in the sandbox on the result. The call fails unless it exits 0."""
    max_turns: int = 200
    max_requests: int = 1000
    max_tokens: int | None = None
    allow_hosts: Sequence[str] = ()
    """Hosts that its commands may reach."""
    deny: Sequence[StrPath] = ()
    """Paths to mask, or patterns as in `.gitignore`. What is masked never enters the patch."""
    web_tools: bool = False
    """Let through the tools that the vendor runs, such as its web search."""
    user_instructions: bool = False
    """Bring in your own instructions for the CLI, such as `~/.claude/CLAUDE.md`."""
    read: Sequence[StrPath] = ()
    """Paths to show, read-only. This grants what is hidden as a possible secret."""
    workspace: str | None = None
    """The id of a kept workspace to go on in. If it is set, `repo` is not used."""
    apply_autorun: bool = False
    """As `apply`, and also bring the files that tools run on their own, such as `.envrc`."""


@dataclass(frozen=True)
class Patch:
    """A file for `git apply`."""

    path: str
    sha256: str
    bytes: int


@dataclass(frozen=True)
class Work:
    """What an agent did. A result has it, and so does any error after the copy was made."""

    changed_files: tuple[str, ...]
    patch: Patch | None
    """None if no patch was asked for, and none is left to apply."""
    applied: bool
    kept_tree: str | None
    """The agent's own tree, which is kept only if no patch could be made of it."""
    turns: int
    tool_calls: int
    failed_tool_calls: int
    verify_exit_code: int | None
    verify_log: str | None
    hidden: tuple[str, ...]
    """Files and directories that may hold secrets, and were masked. `Agent.read` grants one."""
    redacted: tuple[str, ...]
    """Git's own files that the agent got without their credentials."""
    id: str | None = None
    """The kept workspace, for `workspace` and `Agent.workspace`. None if nothing is kept."""
    ignored_files: tuple[str, ...] = ()
    """What changed among the files that git ignores. An apply brings them; no patch has them."""
    withheld: tuple[str, ...] = ()
    """What changed, and was left out of the apply or can never be applied."""
    refs: tuple[str, ...] = ()
    """The refs under `refs/safe-cli/` in your repository that have the agent's commits."""


@dataclass(frozen=True)
class AgentMessage:
    """A finished text of the model's other than the answer. The deltas so far were part of it."""

    text: str = field(repr=False)


@dataclass(frozen=True)
class ToolRequest:
    """The model asks for a tool."""

    id: str
    name: str
    input: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True)
class ToolResult:
    """The CLI has run one."""

    id: str
    is_error: bool
    output: str = field(repr=False)


Step = AgentMessage | ToolRequest | ToolResult

_STEPS: dict[str, type[Step]] = {
    "message": AgentMessage,
    "tool_request": ToolRequest,
    "tool_result": ToolResult,
}


def _step(text: str) -> Step:
    fields = json.loads(text)
    return _STEPS[fields.pop("type")](**fields)


def _work(fields: dict[str, Any] | None) -> Work | None:
    if fields is None:
        return None
    file = fields.pop("patch_artifact")
    patch = file and Patch(file["path"], file["sha256"], file["bytes"])
    frozen: dict[str, Any] = {
        name: tuple(one) if isinstance(one, list) else one for name, one in fields.items()
    }
    return Work(patch=patch, **frozen)

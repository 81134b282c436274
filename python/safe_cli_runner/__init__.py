"""Calls agent CLIs as plain completions, and runs any command, in an unprivileged Linux sandbox.

`run`, `stream` and `Runner` make model calls. `process` runs a command under a policy.
`workspace` lists, applies and undoes what either did in a copy of a repository.
"""

from . import adapters, binary, errors, gate, process, runner, sandbox, transcript, workspace
from ._native import VERSION as __version__
from .agent import Agent, AgentMessage, ToolRequest, ToolResult, Work
from .config import ApiKey, OwnLogin, RunnerConfig
from .errors import (
    CliBinaryError,
    CliCredentialError,
    CliOutputLimitError,
    CliUnavailable,
    CommandRefused,
    InvalidCall,
    LockdownViolation,
    PromptRefused,
    SafeCliError,
    SandboxRequired,
    WorkspaceError,
)
from .extras import as_langchain_tool, as_pydantic_ai_tool
from .results import AuditEvent, CliDelta, CliResult, CliWarning
from .runner import Runner, run, stream
from .sandbox import Lockdown, Sandbox, probe
from .transcript import Message

__all__ = [
    "Agent",
    "AgentMessage",
    "ApiKey",
    "AuditEvent",
    "CliBinaryError",
    "CliCredentialError",
    "CliDelta",
    "CliOutputLimitError",
    "CliResult",
    "CliUnavailable",
    "CliWarning",
    "CommandRefused",
    "InvalidCall",
    "Lockdown",
    "LockdownViolation",
    "Message",
    "OwnLogin",
    "PromptRefused",
    "Runner",
    "RunnerConfig",
    "SafeCliError",
    "Sandbox",
    "SandboxRequired",
    "ToolRequest",
    "ToolResult",
    "Work",
    "WorkspaceError",
    "__version__",
    "adapters",
    "as_langchain_tool",
    "as_pydantic_ai_tool",
    "binary",
    "errors",
    "gate",
    "probe",
    "process",
    "run",
    "runner",
    "sandbox",
    "stream",
    "transcript",
    "workspace",
]

"""Why a call gave no answer. No error holds a prompt, a completion or a key."""

import json
from collections.abc import Iterable

from .agent import Work, _work


class SafeCliError(Exception):
    """The base of them all. Branch on the class or on `code`, and never on the message."""

    def __init__(
        self,
        message: str,
        code: str = "",
        status: int | None = None,
        pattern_ids: Iterable[str] = (),
        work: Work | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        """A short machine code, such as "timeout"."""
        self.status = status
        """What the vendor answered, if it was an HTTP error."""
        self.pattern_ids = tuple(pattern_ids)
        """What the gate found."""
        self.work = work
        """What an agent had done."""


class InvalidCall(SafeCliError, ValueError):
    """The call or the config is not valid."""


class CliBinaryError(SafeCliError):
    """The CLI is missing, fails vetting, or has changed since it was pinned."""


class CliCredentialError(SafeCliError):
    """There is no credential, or it cannot be used."""


class CliUnavailable(SafeCliError):
    """The CLI or the vendor failed, or the time ran out."""


class CliOutputLimitError(SafeCliError):
    """The output passed its cap. The sandbox was killed first."""


class SandboxRequired(SafeCliError):
    """The tier is too weak for the adapter, or this host lacks it."""


class LockdownViolation(SafeCliError):
    """A tool was used, or a second turn taken. The content is withheld."""


class PromptRefused(SafeCliError):
    """The gate refused the prompt, or the CLI would have expanded it."""


class CommandRefused(SafeCliError):
    """A command never started. `status` is 127 if it was not found, and 126 if not executable."""


class WorkspaceError(SafeCliError):
    """A function of `workspace` failed.

    `code` is "not_found", "in_use", "repository_missing", "only_copy" or "failed".
    """


_KINDS = {
    "Invalid": InvalidCall,
    "Binary": CliBinaryError,
    "Credential": CliCredentialError,
    "Unavailable": CliUnavailable,
    "OutputLimit": CliOutputLimitError,
    "SandboxRequired": SandboxRequired,
    "LockdownViolation": LockdownViolation,
    "PromptRefused": PromptRefused,
}


def _of(text: str) -> SafeCliError:
    kind, fields = json.loads(text)
    return _KINDS[kind](**fields | {"work": _work(fields["work"])})

"""What a runner is told once, for all its calls."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from . import gate
from ._launcher import StrPath
from .results import AuditEvent
from .sandbox import Sandbox


@dataclass(frozen=True, repr=False)
class ApiKey:
    """The broker adds it to the request, and the CLI never has it.

    The key is `value`; or else is in the variable `env`; or else in the vendor's usual variable.
    A pickle holds `value` in the clear.
    """

    env: str | None = None
    value: str | None = None

    def __repr__(self) -> str:
        # Not even `env`, where a key is easily put by mistake.
        return "ApiKey(...)"


@dataclass(frozen=True)
class OwnLogin:
    """The login that the CLI itself stored."""

    file: StrPath | None = None
    """In place of the CLI's usual file."""


@dataclass(frozen=True)
class RunnerConfig:
    """Each callback may be a plain or an async function, and runs on your event loop."""

    binary_path: StrPath | None = None
    """The CLI, by an absolute path. Otherwise the one that `safe-cli pin` stored."""
    binary_dir: StrPath | None = None
    """A directory that holds each CLI under its usual name."""
    allow_path_lookup: bool = False
    """For development: find a CLI on PATH, and do not vet owners and modes."""
    credential: ApiKey | OwnLogin | None = None
    sandbox: Sandbox = Sandbox.OS
    timeout_s: float = 90.0
    """From when the call's turn comes."""
    max_stdout_bytes: int = 4 * 1024 * 1024
    max_concurrency: int = 2
    env_passthrough: tuple[str, ...] = ("HOME", "TERM")
    """Variables of yours that the CLI gets. Its HOME is always an empty directory."""
    prompt_gate: Callable[[str], Awaitable[None] | None] | None = gate.default
    """It refuses a prompt by raising, and the call raises the same. None turns it off."""
    token_counter: Callable[[str], Awaitable[int] | int] | None = None
    """For usage that nobody reports. Otherwise tiktoken if it is installed, or an estimate."""
    audit: Callable[[AuditEvent], Awaitable[None] | None] | None = None
    """Called once for each call, however it ends. If it raises, so does the call."""
    base_url: str | None = None
    """The origin of the vendor's API, with any path prefix."""
    policies: Sequence[StrPath] = ()
    """Policies to add to the adapter's."""
    resolve: Mapping[str, str] | Sequence[tuple[str, str]] = ()
    """The address to use for a name, even a private one."""
    ca_certs: Sequence[StrPath] = ()
    """PEM files of CAs to trust besides the system's."""
    container_engine: StrPath | None = None
    """podman or docker, by name or path. Otherwise the first on PATH."""
    config_file: StrPath | None = None
    allow_outside_cache_root: bool = False
    launcher: StrPath | None = None
    """The `safe-cli` program, in place of the wheel's own."""
    warm: int = 0
    """How many sandboxes wait with their CLI started, for calls with an API key and no tools."""
    warm_idle_s: float = 60.0
    """How long each of those waits."""

    def __post_init__(self) -> None:
        if isinstance(self.credential, str):
            raise TypeError("credential is an ApiKey or an OwnLogin; write ApiKey(value=...)")
        if isinstance(self.resolve, Mapping):
            object.__setattr__(self, "resolve", tuple(self.resolve.items()))

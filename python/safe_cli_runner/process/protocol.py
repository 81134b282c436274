"""What is said to `safe-cli` about a command, and what it answers."""

import json
import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, TypedDict

from .. import _native
from .._launcher import StrPath, launcher
from ..errors import CliOutputLimitError, CliUnavailable, CommandRefused

Args = Sequence[StrPath | bytes]
Stream = IO[Any] | int | None
Paths = Sequence[StrPath] | StrPath


class Options(TypedDict, total=False):
    """The flags of `safe-cli exec`, with `_` for `-`. A list repeats its flag."""

    policy: Paths
    read: Paths
    write: Paths
    deny: Paths
    """Paths, or patterns as in `.gitignore`."""
    program: Sequence[str]
    home: StrPath
    env: Mapping[str, str]
    """Variables to set, beside those that the policy passes."""
    env_pass: Sequence[str]
    """Variables of yours to pass."""
    allow_syscall: Sequence[str]
    sha256: str
    cwd: StrPath | None
    """Starts there, and grants nothing."""
    explain_denials: bool
    config: StrPath
    allow_host: Sequence[str]
    resolve: Mapping[str, str]
    forward_port: Sequence[int]
    broker: Sequence[str]
    ca_cert: Paths
    max_requests: int
    max_connections: int
    max_body: int
    max_network_bytes: int
    timeout: float | None
    max_stdout: int
    max_stderr: int
    cpu_time: int
    max_file_size: int
    max_open_files: int
    max_processes: int
    max_private: int
    max_memory: int
    max_cpus: float
    cgroup: StrPath
    isolation: str
    repo: StrPath
    workspace: str
    """The id of a kept workspace to run in again, in place of `repo`."""
    patch: StrPath
    apply: bool
    apply_autorun: bool


@dataclass(frozen=True)
class Report:
    """What `safe-cli exec --report` writes."""

    outcome: str
    """Such as "exited", "signaled", "timeout" or "output_limit"."""
    exit_code: int
    """As `safe-cli exec` would exit."""
    signal: int | None
    error: str | None
    stdout_bytes: int
    stderr_bytes: int
    duration_s: float
    details: Mapping[str, Any]
    """`denials`, `enforced`, `network`, `usage` and the rest."""

    @property
    def returncode(self) -> int:
        """As `subprocess` has it: negative for a signal."""
        return -self.signal if self.signal else self.exit_code


class Completed(subprocess.CompletedProcess[Any]):
    """A `CompletedProcess` with its `report`."""

    def __init__(self, args: Args, stdout: Any, stderr: Any, report: Report) -> None:
        super().__init__(args, report.returncode, stdout, stderr)
        self.report = report


def words(args: Args) -> list[str]:
    if isinstance(args, str | bytes):
        raise TypeError('args is a list, such as ["ls", "-l"]; no shell reads it')
    return [os.fsdecode(arg) for arg in args]


def request(args: Args, options: Mapping[str, Any]) -> bytes:
    flags = []
    for name, given in options.items():
        flag = "--" + name.removesuffix("_pass").replace("_", "-")
        if isinstance(given, Mapping):
            given = [f"{key}={value}" for key, value in given.items()]
        for value in given if isinstance(given, list | tuple | set | frozenset) else [given]:
            if value is True:
                flags.append(flag)
            elif value is not None and value is not False:
                text = str(value) if isinstance(value, int | float) else os.fsdecode(value)
                flags.append(f"{flag}={text}")
    return _native.exec_request(flags, words(args))


def connect() -> tuple[socket.socket, socket.socket, list[str]]:
    """Our end, the launcher's, and its command line. The options go over the socket."""
    ours, theirs = socket.socketpair()
    return ours, theirs, [launcher(), _native.EXEC, str(theirs.fileno())]


def read(said: bytearray) -> Report:
    try:
        details = json.loads(said)
    except ValueError:
        raise CliUnavailable("safe-cli was killed, and left no report", "crashed") from None
    names = [name for name in Report.__annotations__ if name != "details"]
    return Report(details=details, **{name: details.pop(name) for name in names})


def started(report: Report) -> Report:
    if report.outcome == "refused":
        raise CommandRefused(report.error or "", "refused", report.exit_code)
    return report


def conclude(done: Completed, timeout: float | None, check: bool) -> Completed:
    """Output that was cut short is never returned as if it were whole."""
    report, error = done.report, Exception()
    match report.outcome:
        case "timeout":
            limit = timeout or report.duration_s
            error = subprocess.TimeoutExpired(done.args, limit, done.stdout, done.stderr)
        case "output_limit":
            error = CliOutputLimitError(report.error or "", report.outcome)
        case "exited" | "signaled" if check and done.returncode:
            error = subprocess.CalledProcessError(
                done.returncode, done.args, done.stdout, done.stderr
            )
        case "exited" | "signaled":
            return done
        case _:
            error = CliUnavailable(report.error or "", report.outcome)
    vars(error)["completed"] = done
    raise error

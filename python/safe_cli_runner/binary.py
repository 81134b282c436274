"""Finds a CLI, vets it up its directory chain and checks its pin, as a call would."""

import os
from dataclasses import dataclass

from . import _native
from ._launcher import StrPath
from .adapters import CLAUDE_CODE, Adapter
from .errors import CliBinaryError


@dataclass(frozen=True)
class ResolvedCliBinary:
    """A CLI that passed."""

    command: str
    """As you know it, such as npm's link."""
    path: str
    """The real program behind that."""
    sha256: str | None
    """The pin that it matched, if `safe-cli pin` stored one."""


def resolve_cli_binary(
    adapter: Adapter = CLAUDE_CODE,
    *,
    binary_path: StrPath | None = None,
    binary_dir: StrPath | None = None,
    allow_path_lookup: bool = False,
    config_file: StrPath | None = None,
) -> ResolvedCliBinary:
    """The keywords are those of `RunnerConfig`. Raises `CliBinaryError`."""
    if binary_path is None and binary_dir is not None:
        binary_path = os.path.join(binary_dir, adapter.command)
    path = None if binary_path is None else os.path.abspath(binary_path)
    name = adapter.file or adapter.name
    return ResolvedCliBinary(*_native.locate(name, path, allow_path_lookup, config_file))


def binary_problems(path: StrPath, adapter: Adapter = CLAUDE_CODE) -> list[str]:
    """Why a call would refuse this CLI. Empty if it would not."""
    try:
        resolve_cli_binary(adapter, binary_path=path)
    except CliBinaryError as error:
        return [str(error)]
    return []

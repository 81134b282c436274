"""The workspaces that runs have kept, as `safe-cli workspace` has them.

    kept = process.run(["make"], repo=".").report.details["workspace"]["id"]
    print(workspace.diff(kept).patch.decode())
    workspace.apply(kept)

Each function blocks until it is done, and raises `WorkspaceError` if it fails. Nothing interrupts
one halfway: Ctrl-C takes effect when it returns. On asyncio, use `asyncio.to_thread`.
"""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypedDict, Unpack

from . import _native
from ._launcher import StrPath, launcher


class Options(TypedDict, total=False):
    """Which cache has the workspaces."""

    config: StrPath | None
    """In place of `~/.config/safe-cli/config.json`."""
    allow_outside_cache_root: bool


@dataclass(frozen=True)
class Ref:
    """A branch, tag, stash or detached `HEAD` that a run made or moved."""

    work_tree: str
    """The submodule or nested repository that has it. It is empty for the repository itself."""
    name: str
    """Such as `refs/safe-cli/ID/heads/fix`."""
    object: str


@dataclass(frozen=True)
class Summary:
    """One kept workspace."""

    id: str
    state: Literal["running", "pending", "applied", "partly_applied", "no_changes", "damaged"]
    last_used: datetime
    """The time of the last run, apply or undo."""
    bytes: int
    """What it takes on disk."""
    pending: int
    """How many paths an apply would change."""
    applied: int
    """How many paths have been applied, and can be undone."""
    refs: tuple[Ref, ...]
    program: str | None
    """None if the workspace has no readable record, and then so is `repository`."""
    repository: str | None
    directory: str
    """Where it is in the cache."""


@dataclass(frozen=True)
class Change:
    """What happened to one path."""

    path: str
    """From the repository's top."""
    class_: Literal["source", "ignored", "git", "protected"]
    """The patch has the first kind, and an apply brings the first two."""
    old_mode: int | None
    """`st_mode` before. None if the path was added."""
    new_mode: int | None
    """`st_mode` afterwards. None if the path was deleted."""
    is_applied: bool
    """The last apply brought it. Otherwise it is pending."""


@dataclass(frozen=True)
class Diff:
    """What is pending in a workspace, and if no source file is, what its last apply brought."""

    patch: bytes = field(repr=False)
    """For `git apply`."""
    is_applied: bool
    """The patch is that of the last apply, so the repository has it already."""
    changes: tuple[Change, ...]
    """Every path, whether the patch shows it or not."""
    autorun: tuple[str, ...]
    """The pending paths that tools run on their own. `apply` leaves them; `git apply` does not."""
    refs: tuple[Ref, ...]


@dataclass(frozen=True)
class Outcome:
    """What an apply or an undo did."""

    repository: str
    changed_files: tuple[str, ...]
    autorun: tuple[str, ...]
    """Left pending, since tools run them on their own. `autorun=True` brings them."""
    ignored_conflicts: tuple[str, ...]
    """Ignored paths that were left, since they have changed in the repository too."""
    protected: tuple[str, ...]
    """Changed in the workspace, and never applied."""
    saved: str | None
    """After an undo, the directory with each version of yours that no undo brings back."""
    pending: int
    """How many paths a further apply could change."""
    refs: tuple[Ref, ...]


@dataclass(frozen=True)
class Removed:
    """A workspace that is gone."""

    id: str
    refs: tuple[Ref, ...]
    """The refs that went with it. Git keeps their objects until it prunes them."""
    warning: str | None
    """Why refs of the workspace may remain."""


def list(**options: Unpack[Options]) -> tuple[Summary, ...]:
    """The newest first."""
    return tuple(Summary(**_fields(one)) for one in json.loads(_open(options).list()))


def diff(id: str, **options: Unpack[Options]) -> Diff:
    """What is pending, or what the last apply brought. The whole patch is read into memory."""
    patch, rest = _open(options).diff(id)
    return Diff(**_fields(json.loads(rest) | {"patch": patch}))


def changes(id: str, **options: Unpack[Options]) -> tuple[Change, ...]:
    """The paths of `diff`, without the cost of its patch."""
    return tuple(map(_change, json.loads(_open(options).changes(id))))


def apply(
    id: str,
    *,
    autorun: bool = False,
    skip_ignored: bool = False,
    force: bool = False,
    **options: Unpack[Options],
) -> Outcome:
    """Brings the pending changes to the repository. After a conflict, nothing has changed.

    `autorun` also brings the files that tools run on their own, such as `.envrc`. `force`
    overwrites what you have changed since the run, and `undo` brings that back.
    """
    return Outcome(**_fields(json.loads(_open(options).apply(id, autorun, skip_ignored, force))))


def undo(id: str, *, force: bool = False, **options: Unpack[Options]) -> Outcome:
    """Takes back the last apply, whose changes are then pending again.

    With `force`, your later edits to its files do not stop that, and move into the workspace.
    """
    return Outcome(**_fields(json.loads(_open(options).undo(id, force))))


def remove(id: str, *, force: bool = False, **options: Unpack[Options]) -> Removed:
    """Removes a workspace and its refs.

    Without `force`, it refuses one that is damaged or has the only copy of some of your own work.
    """
    return Removed(**_fields(json.loads(_open(options).remove(id, force))))


def _open(options: Options) -> _native.Workspaces:
    # A misspelt `force` or `skip_ignored` would otherwise be passed over.
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    is_lax = options.get("allow_outside_cache_root", False)
    return _native.Workspaces(launcher(), options.get("config"), is_lax)


def _change(fields: dict[str, Any]) -> Change:
    return Change(class_=fields.pop("class"), **fields)


def _fields(found: dict[str, Any]) -> dict[str, Any]:
    def convert(name: str, value: Any) -> Any:
        match name, value:
            case "refs", _:
                return tuple(Ref(**ref) for ref in value)
            case "changes", _:
                return tuple(map(_change, value))
            case "last_used", _:
                return datetime.fromisoformat(value)
            case _, [*items]:
                return tuple(items)
        return value

    return {name: convert(name, value) for name, value in found.items()}

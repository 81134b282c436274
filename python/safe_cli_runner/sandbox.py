"""The tiers of confinement, and which of them this host has."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from . import _native
from ._launcher import launcher


class Sandbox(StrEnum):
    """How a CLI is confined. No tier ever takes the place of another."""

    FLAGS = "flags"
    """No sandbox: the CLI's own switches, an empty home, and the broker."""
    OS = "os"
    """Namespaces, Landlock and seccomp."""
    CONTAINER = "container"
    """The same, with Podman or Docker making the namespaces."""


class Lockdown(StrEnum):
    """Whether a CLI's own switches turn all its tools off. Only then may it use `FLAGS`."""

    FULL = "full"
    PARTIAL = "partial"


@dataclass(frozen=True)
class Probe:
    """`Sandbox.OS in probe()` says whether that tier works."""

    available: frozenset[Sandbox]
    problems: Mapping[Sandbox, str]
    """For each other tier, the cause and the fix."""

    def __contains__(self, tier: Sandbox) -> bool:
        return tier in self.available


def probe() -> Probe:
    """Tries each tier for real. It blocks, for as long as a container takes to start."""
    tried = json.loads(_native.probe(launcher()))
    problems = {tier: tried[tier]["Err"]["message"] for tier in Sandbox if "Err" in tried[tier]}
    return Probe(frozenset(Sandbox) - problems.keys(), problems)

"""Finds the `safe-cli` program that came in this wheel."""

import functools
import os
from pathlib import Path

StrPath = str | os.PathLike[str]


@functools.cache
def launcher() -> str:
    packages = Path(__file__).parent.parent
    # As `pip install --target` lays it out, and as every other way does.
    for prefix in (packages, packages.parent.parent.parent):
        if (prefix / "bin/safe-cli").is_file():
            return str(prefix / "bin/safe-cli")
    return "safe-cli"

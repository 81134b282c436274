"""Maturin's build backend, with the `safe-cli` program added to the wheel.

`--config-settings profile=dev` makes a quick build that is not optimised.
"""

import json
import shutil
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

import maturin  # type: ignore[import-untyped]

SCRIPTS = Path("python/packaging/data/scripts")


def _with_program(build: Callable[..., str]) -> Callable[..., str]:
    def hook(
        wheel_directory: str,
        config_settings: Mapping[str, str] | None = None,
        metadata_directory: str | None = None,
    ) -> str:
        profile = "--profile=" + (config_settings or {}).get("profile", "release")
        cargo = ["cargo", "build", "--locked", profile, "--message-format=json-render-diagnostics"]
        said = subprocess.run(cargo, check=True, stdout=subprocess.PIPE).stdout
        (program,) = filter(
            None, (json.loads(line).get("executable") for line in said.splitlines())
        )
        SCRIPTS.mkdir(parents=True, exist_ok=True)
        shutil.copy(program, SCRIPTS)
        try:
            return build(wheel_directory, {"maturin.build-args": [profile]}, metadata_directory)
        finally:
            shutil.rmtree(SCRIPTS.parent)

    return hook


build_wheel = _with_program(maturin.build_wheel)


def build_sdist(sdist_directory: str, config_settings: Mapping[str, str] | None = None) -> str:
    SCRIPTS.parent.mkdir(exist_ok=True)
    return str(maturin.build_sdist(sdist_directory, config_settings))

"""`tests/python.rs` runs these, in a network that holds only the mock."""

import asyncio
import json
import os
import pathlib
import time
import urllib.request
import uuid

import pytest
from safe_cli_runner import ApiKey, RunnerConfig

KEY = "sk-made-up-61f0c2d9a7"
AGENTS = pathlib.Path(os.environ["AGENTS"])


def vendor(order, text=""):
    """Sets the reply, or with "calls" changes nothing. Returns the requests so far."""
    with urllib.request.urlopen(f"http://127.0.0.1:8081/{order}", text.encode()) as reply:
        return json.load(reply)


def configured(**changes):
    usual = {
        "binary_dir": AGENTS,
        "credential": ApiKey(value=KEY),
        "base_url": "http://127.0.0.1:8080",
    }
    return RunnerConfig(**usual | changes)


def survivors(marker):
    found = 0
    for line in pathlib.Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += marker.encode() in line.read_bytes()
        except OSError:
            pass
    return found


async def eventually(happened):
    deadline = time.monotonic() + 30
    while not happened():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.005)


@pytest.fixture(autouse=True)
def hello():
    vendor("hello")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def marker():
    return f"marker-{uuid.uuid4().hex}"

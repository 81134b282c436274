"""Times what `benches/interfaces.rs` asks for: a line of JSON in, and the seconds out."""

import asyncio
import json
import subprocess
import sys
import time

import safe_cli_runner as scr
from safe_cli_runner import process, workspace
from safe_cli_runner.adapters import CLAUDE_CODE, CODEX, GEMINI, OPENCODE

REST = 0.02
LOOP = asyncio.Runner()
ADAPTERS = {one.name: one for one in (CLAUDE_CODE, CODEX, GEMINI, OPENCODE)}


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def command(words):
    quiet = {"stdin": subprocess.DEVNULL, "capture_output": True, "check": True}
    return timed(lambda: process.run(words, **quiet))[1]


def prepared(words):
    sandbox = process.Prepared(words)
    time.sleep(REST)
    done, seconds = timed(lambda: sandbox.run(words, check=True))
    assert done.report.details["prepared"]
    return seconds


def kept(action, ids):
    return timed(lambda: getattr(workspace, action)(*ids))[1]


def call(name, prompt, warm, repo):
    key, url = scr.ApiKey(value="sk-made-up"), "http://127.0.0.1:8080"
    runner = scr.Runner(scr.RunnerConfig(credential=key, base_url=url, warm=warm))
    adapter, agent = ADAPTERS[name], repo and scr.Agent(repo=repo, patch="out.patch")
    LOOP.run(runner.warm_up(adapter=adapter))
    time.sleep(REST)
    result, seconds = timed(lambda: LOOP.run(runner.run(prompt, adapter=adapter, agent=agent)))
    assert result.audit.warm == bool(warm)
    return seconds


for line in sys.stdin:
    function, arguments = json.loads(line)
    print(globals()[function](*arguments), flush=True)

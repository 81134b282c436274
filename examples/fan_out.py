"""Spreads calls over a Ray cluster. Each node needs the package, a pinned CLI and the key.

The config names the key's variable, so no key passes through Ray's object store.
"""

import asyncio

import ray
from safe_cli_runner import ApiKey, CliResult, RunnerConfig, run


@ray.remote
def ask(prompt: str, config: RunnerConfig) -> CliResult:
    return asyncio.run(run(prompt, config=config))


ray.init(include_dashboard=False)
config = RunnerConfig(credential=ApiKey(env="ANTHROPIC_API_KEY"))
for result in ray.get([ask.remote(f"Name a prime above {n}.", config) for n in range(4)]):
    print(result.content)

"""A sandboxed command from Python, beside `subprocess.run` with bubblewrap.

`scripts/installs` runs it as an ordinary user. Each argument is another `safe-cli` to time.
"""

import asyncio
import functools
import random
import statistics
import subprocess
import sys
import time

from safe_cli_runner import process

TRUE = ["/usr/bin/true"]
BASELINE = """/usr/bin/bwrap --unshare-all --die-with-parent --new-session --ro-bind /usr /usr
    --symlink usr/lib /lib --symlink usr/lib64 /lib64 --symlink usr/bin /bin
    --proc /proc --dev /dev --tmpfs /tmp /usr/bin/true"""
QUIET = {"stdin": subprocess.DEVNULL, "capture_output": True, "check": True}


def medians(ways, rounds=300):
    samples = {name: [] for name in ways}
    for _ in range(rounds):
        for name in random.sample(list(ways), len(ways)):
            started = time.perf_counter()
            ways[name]()
            samples[name].append(time.perf_counter() - started)
    return {name: statistics.median(times) for name, times in samples.items()}


def compare(title, ways):
    baseline = {"bubblewrap": lambda: subprocess.run(BASELINE.split(), **QUIET)}  # noqa: PLW1510
    found = medians(baseline | ways)
    print(title)
    for name, seconds in found.items():
        print(f"  {name[-40:]:<42}{seconds * 1e3:8.2f} ms {seconds / found['bubblewrap']:6.2f}")


async def longest_stall():
    """Of a 1 ms timer, while commands run that are slow, or print 256 MiB."""
    commands = [["sleep", "0.3"], *[TRUE] * 100]

    async def work():
        for command in commands:
            await process.run_async(command, **QUIET)
        async with process.start(["head", "-c256M", "/dev/zero"], stdout=subprocess.PIPE) as large:
            while await large.stdout.read(1 << 16):
                pass

    task, longest = asyncio.create_task(work()), 0.0
    while not task.done():
        started = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - started - 0.001)
    await task
    return longest


def main():
    launch = functools.partial(subprocess.run, **QUIET)
    installed = {path: functools.partial(launch, [path, "exec", *TRUE]) for path in sys.argv[1:]}
    compare("installed", installed)
    with asyncio.Runner() as loop:
        ways = {
            "process.run": lambda: process.run(TRUE, **QUIET),
            "process.run_async": lambda: loop.run(process.run_async(TRUE, **QUIET)),
        }
        compare("from Python", ways)
        held = b"x" * 2_000_000_000
        compare(f"holding {len(held) / 1e9:.0f} GB", ways)
        print(f"longest stall of the event loop: {loop.run(longest_stall()) * 1e3:.1f} ms")


main()

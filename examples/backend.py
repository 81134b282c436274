"""Runs two commands in the sandbox: one to its end, and one as a stream."""

import asyncio
from subprocess import PIPE

from safe_cli_runner import process

done = process.run(["ls"], read=["."], timeout=10, capture_output=True, text=True, check=True)
print(done.report.outcome, done.stdout)


async def main() -> None:
    async with process.start(["seq", "3"], stdout=PIPE) as child:
        assert child.stdout
        async for line in child.stdout:
            print("line", line.decode(), end="")
        print((await child.wait()).details["enforced"])


asyncio.run(main())

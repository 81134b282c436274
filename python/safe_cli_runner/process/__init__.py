"""Runs any command under a policy, in the style of `subprocess`.

    process.run(["ls"], read=["."], capture_output=True, text=True).stdout

With no options the policy is `default`: system programs, and nothing of yours. The sandbox dies
with the object that started it, or with this program.
"""

from .asynchronous import AsyncProcess, run_async, start
from .blocking import Popen, run
from .prepared import Prepared
from .protocol import Completed, Options, Report

__all__ = [
    "AsyncProcess",
    "Completed",
    "Options",
    "Popen",
    "Prepared",
    "Report",
    "run",
    "run_async",
    "start",
]

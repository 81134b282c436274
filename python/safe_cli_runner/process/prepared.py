"""A sandbox that waits for its command."""

import os
import socket
import subprocess
from typing import Self, Unpack

from .. import _native
from .blocking import Popen, _complete
from .protocol import Args, Completed, Options, Stream, words


class _Waiting(Popen):
    _IS_AHEAD = True


class Prepared:
    """Builds a sandbox in the background, for one command that comes later.

    It has the files that the command `like` needs. A command that needs others, or that comes after
    a change to the policy, its files, the environment or the working directory, gets a new sandbox.
    """

    _waiting: Popen | None = None

    def __init__(
        self,
        like: Args = ("true",),
        *,
        stdin: Stream = subprocess.DEVNULL,
        stdout: Stream = subprocess.PIPE,
        stderr: Stream = subprocess.PIPE,
        text: bool = False,
        encoding: str | None = None,
        errors: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._owner, self._timeout = os.getpid(), options.get("timeout")
        self._waiting = _Waiting(
            like,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            text=text,
            encoding=encoding,
            errors=errors,
            **options,
        )

    def start(self, args: Args) -> Popen:
        """The running command. Its deadline counts from now."""
        asked = _native.exec_command(words(args))
        if self._waiting is None or self._owner != os.getpid():
            raise ValueError("this sandbox is used, closed or another process's; prepare another")
        process, self._waiting = self._waiting, None
        process.args = args
        process._channel.sendall(asked)
        return process

    def run(
        self, args: Args, *, input: str | bytes | None = None, check: bool = False
    ) -> Completed:
        """As `process.run`."""
        if input is not None and self._waiting and not self._waiting.stdin:
            raise ValueError("input needs a sandbox prepared with stdin=subprocess.PIPE")
        return _complete(self.start(args), input, self._timeout, check)

    def close(self) -> None:
        """Ends the sandbox, unless its command has started."""
        waiting, self._waiting = self._waiting, None
        if waiting and self._owner == os.getpid():
            with waiting:
                waiting._channel.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

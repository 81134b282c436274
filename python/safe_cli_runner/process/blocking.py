"""As `subprocess.run` and `subprocess.Popen`."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import time
from typing import Any, Unpack

from .. import _native
from . import protocol
from .protocol import Args, Completed, Options, Report, Stream


class Popen(subprocess.Popen[Any]):
    """A running command. `kill` cancels the run; other signals are passed on to the command.

    Cancelling returns once every process of the sandbox is dead, the git guards have run and a
    workspace's changes are saved. An apply that has begun is finished. Dropping the last reference
    to this object cancels too.
    """

    args: Args
    _IS_AHEAD = False
    _owner: int | None = None

    def __init__(
        self,
        args: Args,
        *,
        stdin: Stream = None,
        stdout: Stream = None,
        stderr: Stream = None,
        text: bool = False,
        encoding: str | None = None,
        errors: str | None = None,
        bufsize: int = -1,
        **options: Unpack[Options],
    ) -> None:
        asked = protocol.request(args, options)
        self._said = bytearray()
        self._report: Report | None = None
        self._channel, theirs, launcher = protocol.connect()
        with theirs:
            super().__init__(
                launcher + [_native.AHEAD] * self._IS_AHEAD,
                bufsize,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                text=text,
                encoding=encoding,
                errors=errors,
                pass_fds=[theirs.fileno()],
            )
        self.args, self._owner = args, os.getpid()
        self._channel.sendall(asked)

    @property
    def report(self) -> Report:
        """Waits for the end. Raises `CommandRefused` if the command never started."""
        self.wait()
        return protocol.started(self._report or protocol.read(self._said))

    def send_signal(self, sig: int) -> None:
        """As for any `Popen`. SIGKILL is for the sandbox, and spares the launcher to clean up."""
        if sig != signal.SIGKILL:
            return super().send_signal(sig)
        # Another thread may be waiting, so the report is left unread. That thread closes the
        # socket once the run is over.
        with contextlib.suppress(OSError), self._channel.dup() as channel:
            channel.shutdown(socket.SHUT_WR)
            # A launcher that is stopped could not clean up.
            if self.returncode is None:
                os.kill(self.pid, signal.SIGCONT)
            channel.recv(1, socket.MSG_PEEK)

    def __del__(self) -> None:
        if self._owner == os.getpid() and self.returncode is None:
            self.kill()
            self.wait()

    def poll(self) -> int | None:
        """As for any `Popen`."""
        return self.wait() if self._listen(0) else None

    def wait(self, timeout: float | None = None) -> int:
        """As for any `Popen`. A command that never started gives 125 or more."""
        if not self._listen(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        if self._report is None and self._said.endswith(b"\n"):
            self._report = protocol.read(self._said)
            if self.returncode is None:
                _native.reap_later(self.pid)
            self.returncode = self._report.returncode
        return self._report.returncode if self._report else super().wait()

    def _listen(self, timeout: float | None) -> bool:
        """Whether the launcher has said all. It cannot end while a long report is unread."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while self._channel.fileno() >= 0:
            if deadline is not None:
                watched = select.poll()
                watched.register(self._channel, select.POLLIN)
                if not watched.poll(max(deadline - time.monotonic(), 0) * 1000):
                    return False
            with contextlib.suppress(ConnectionResetError):
                if part := self._channel.recv(1 << 16):
                    self._said += part
                    if not part.endswith(b"\n"):
                        continue
            self._channel.close()
        return True


def run(
    args: Args,
    *,
    input: str | bytes | None = None,
    capture_output: bool = False,
    check: bool = False,
    stdin: Stream = None,
    stdout: Stream = None,
    stderr: Stream = None,
    text: bool = False,
    encoding: str | None = None,
    errors: str | None = None,
    **options: Unpack[Options],
) -> Completed:
    """Runs a command to its end.

    Raises `CommandRefused` if it never started. `TimeoutExpired`, `CliOutputLimitError` and, with
    `check`, `CalledProcessError` have the output so far and the report in `completed`.
    """
    process = Popen(
        args,
        stdin=stdin if input is None else subprocess.PIPE,
        stdout=subprocess.PIPE if capture_output else stdout,
        stderr=subprocess.PIPE if capture_output else stderr,
        text=text,
        encoding=encoding,
        errors=errors,
        **options,
    )
    return _complete(process, input, options.get("timeout"), check)


def _complete(
    process: Popen, input: str | bytes | None, timeout: float | None, check: bool
) -> Completed:
    with process:
        try:
            output, complaints = process.communicate(input)
        except BaseException:
            process.kill()
            raise
    done = Completed(process.args, output, complaints, process.report)
    return protocol.conclude(done, timeout, check)

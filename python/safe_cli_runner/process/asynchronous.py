"""The same on asyncio."""

import asyncio
import contextlib
import io
import socket
import subprocess
from collections.abc import AsyncIterator
from signal import SIGKILL
from typing import Unpack

from . import protocol
from .protocol import Args, Completed, Options, Report, Stream


class AsyncProcess:
    """A running command, with asyncio's streams for those that are pipes."""

    def __init__(self, launcher: asyncio.subprocess.Process, channel: socket.socket) -> None:
        self._launcher, self._channel, self._said = launcher, channel, bytearray()
        self.stdin, self.stdout, self.stderr = launcher.stdin, launcher.stdout, launcher.stderr

    def send_signal(self, signal: int) -> None:
        """Passes one of the signals that `safe-cli exec` passes on. SIGKILL cancels the run."""
        if signal == SIGKILL:
            self._channel.shutdown(socket.SHUT_WR)
        else:
            self._launcher.send_signal(signal)

    async def wait(self) -> Report:
        """Raises `CommandRefused` if the command never started."""
        await self._listen(self._channel)
        return protocol.started(protocol.read(self._said))

    async def _listen(self, channel: socket.socket) -> None:
        """Returns when the launcher has exited."""
        with contextlib.suppress(ConnectionResetError):
            while part := await asyncio.get_running_loop().sock_recv(channel, 1 << 16):
                self._said += part

    async def _close(self) -> None:
        """Cancels the run and waits for the launcher, even if this task is cancelled meanwhile.

        Otherwise asyncio would kill the launcher before it had cleaned up.
        """
        self.send_signal(SIGKILL)
        # Input that is still unsent would end in an error that nobody takes.
        if self.stdin and not self.stdin.is_closing():
            self.stdin.transport.abort()
        cancelled = None
        # Another task may be in `wait`, and a descriptor can have only one reader.
        with self._channel.dup() as channel:
            while True:
                try:
                    await self._listen(channel)
                    break
                except asyncio.CancelledError as error:
                    cancelled = error
        # The pipes must be read to their end for `wait` to return.
        for stream in filter(None, [self.stdout, self.stderr]):
            with contextlib.suppress(RuntimeError):
                await stream.read()
        await self._launcher.wait()
        if cancelled:
            raise cancelled


@contextlib.asynccontextmanager
async def start(
    args: Args,
    *,
    stdin: Stream = None,
    stdout: Stream = None,
    stderr: Stream = None,
    **options: Unpack[Options],
) -> AsyncIterator[AsyncProcess]:
    """For `async with`. Leaving the block cancels what is still running, as `Popen.kill` does."""
    asked = protocol.request(args, options)
    ours, theirs, command = protocol.connect()
    with ours:
        with theirs:
            launcher = await asyncio.create_subprocess_exec(
                *command, stdin=stdin, stdout=stdout, stderr=stderr, pass_fds=[theirs.fileno()]
            )
        process = AsyncProcess(launcher, ours)
        try:
            ours.setblocking(False)
            await asyncio.get_running_loop().sock_sendall(ours, asked)
            yield process
        finally:
            await process._close()


async def run_async(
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
    """As `run`. Cancelling the task kills the sandbox."""

    def decoded(data: bytes | None) -> str | bytes | None:
        is_text = data is not None and (text or encoding or errors)
        return (
            io.TextIOWrapper(io.BytesIO(data or b""), encoding, errors).read() if is_text else data
        )

    if isinstance(input, str):
        input = input.encode(encoding or "utf-8", errors or "strict")
    async with start(
        args,
        stdin=stdin if input is None else subprocess.PIPE,
        stdout=subprocess.PIPE if capture_output else stdout,
        stderr=subprocess.PIPE if capture_output else stderr,
        **options,
    ) as process:
        # Python 3.11 leaves a pipe open unless there is something to write to it.
        if process.stdin and not input:
            process.stdin.close()
        talk = process._launcher.communicate(input or None)
        (output, complaints), report = await asyncio.gather(talk, process.wait())
    done = Completed(args, decoded(output), decoded(complaints), report)
    return protocol.conclude(done, options.get("timeout"), check)

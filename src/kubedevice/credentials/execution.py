"""Runs a provider once, within limits of time and output."""

import asyncio
import errno
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

from kubedevice.system.processes import marked_processes

TIMEOUT_SECONDS = 60.0
MOST_OUTPUT_BYTES = 1 << 20
_MARK = "KUBEDEVICE_PROVIDER_RUN"
_STREAMS = {1: "standard output", 2: "standard error"}
_START_HINTS = {
    errno.ENOEXEC: "; a script needs a #! line",
    errno.ENOENT: "; does its #! line name a missing program, or end in CRLF?",
}


@dataclass(frozen=True)
class Run:
    failure: str
    """Empty if it exited with status 0."""
    stdout: bytes = field(default=b"", repr=False)
    stderr: bytes = field(default=b"", repr=False)


class _Collector(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.output = {each: bytearray() for each in _STREAMS}
        self.flooded = ""
        self.exited, self.over = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if not self.flooded:
            self.output[fd] += data
            if len(self.output[fd]) > MOST_OUTPUT_BYTES:
                self.flooded = _STREAMS[fd]
                self.over.set()

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.over.set()


async def run_provider(command: Sequence[str], variables: Mapping[str, str], request: bytes, timeout: float) -> Run:
    """Unless it succeeds it is ended with all that it started, also when this is cancelled."""
    mark = os.urandom(8).hex()
    try:
        # The config is UTF-8, whatever the locale.
        arguments = [each.encode() for each in command[1:]]
        environment = os.environb | {k.encode(): v.encode() for k, v in {**variables, _MARK: mark}.items()}
        transport, collector = await asyncio.get_running_loop().subprocess_exec(
            _Collector, command[0], *arguments, env=environment, start_new_session=True
        )
    except OSError as error:
        return Run(f"cannot be started: {error.strerror}{_START_HINTS.get(error.errno or 0, '')}")
    except ValueError:
        return Run("cannot be started: args or env hold a NUL, or a variable's name holds '='")
    failure = "was interrupted"
    try:
        stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
        stdin.write(request)
        stdin.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await collector.over.wait()
        failure = _failure(collector, transport.get_returncode(), timeout)
    finally:
        try:
            if failure:
                _kill(transport.get_pid(), mark)
                await collector.exited.wait()
        finally:
            transport.close()
    return Run(failure, bytes(collector.output[1]), bytes(collector.output[2]))


def _failure(collector: _Collector, status: int | None, timeout: float) -> str:
    if collector.flooded:
        return f"wrote more than {MOST_OUTPUT_BYTES >> 20} MiB to {collector.flooded}, and was ended"
    if status is None:
        return f"did not finish within {timeout:g} s, and was ended"
    if status < 0:
        return f"was ended by {next((each.name for each in signal.Signals if each == -status), f'signal {-status}')}"
    if status:
        return f"exited with status {status}"
    return "" if collector.over.is_set() else f"exited, but a child held its output open for {timeout:g} s"


def _kill(group: int, mark: str) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    for each in marked_processes(_MARK, mark):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(each, signal.SIGKILL)

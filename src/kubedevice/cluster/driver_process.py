"""A user's driver in a process of its own, so that nothing it does can hang or break the cluster.

This module imports little: the process is started first, and loads while we do.
"""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from kubedevice.model.problems import InputError

_STOP_SECONDS = 2.0


class DriverProcess:
    """Entering starts it. Leaving ends it, and whatever it started."""

    def __init__(self, spec: str, options: Mapping[str, str], only_driver: bool = True) -> None:
        """One of several drivers takes just those options that its constructor knows."""
        self.spec = spec
        self.options = dict(options)
        self.name = ""
        self.options_taken: list[str] = []
        self._only_driver = only_driver
        self._killed = False
        self._received = b""

    def __enter__(self) -> Self:
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        watched, self._lifeline = os.pipe()
        settings = json.dumps([self.spec, self.options, self._only_driver, theirs.fileno(), watched])
        # In its own session, Ctrl-C does not reach it: it must outlive us long enough to unprepare.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "kubedevice.cluster.driver_main", settings],
            stdin=subprocess.DEVNULL,
            stdout=2,
            pass_fds=(theirs.fileno(), watched),
            start_new_session=True,
        )
        theirs.close()
        os.close(watched)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.stop()
        finally:
            self._control.close()
            os.close(self._lifeline)

    def stop(self) -> None:
        """Asks first, then insists."""
        try:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS)
        finally:
            self.kill()
            self._process.wait()

    def kill(self) -> None:
        """Once only: when the group has gone, its id may become another's."""
        if not self._killed:
            self._killed = True
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def load(self, timeout: float) -> None:
        """Waits until the driver is imported and constructed, and so has its `name`. Raises InputError."""
        reply = await self._reply("load", timeout)
        self.name, self.options_taken = reply["name"], reply["options"]

    async def serve(self, node_name: str, root: Path, kubeconfig: Path, timeout: float) -> None:
        """Waits until its sockets answer and its slices are published. Raises InputError."""
        node = {"name": node_name, "root": str(root), "kubeconfig": str(kubeconfig)}
        with contextlib.suppress(OSError):  # if it has gone, the reply says so
            await asyncio.get_running_loop().sock_sendall(self._control, json.dumps(node).encode() + b"\n")
        await self._reply("discover and publish its devices", timeout)

    async def _reply(self, step: str, timeout: float) -> Any:
        try:
            async with asyncio.timeout(timeout):
                line = await self._line()
        except TimeoutError:
            self.kill()
            raise InputError(f"the driver {self.spec} did not {step} within {timeout:g} s") from None
        if not line:
            raise InputError(f"the driver {self.spec} {self._ending()} before it could {step}")
        reply = json.loads(line)
        if "error" in reply:
            raise InputError(reply["error"])
        return reply

    async def _line(self) -> bytes:
        while b"\n" not in self._received:
            try:
                chunk = await asyncio.get_running_loop().sock_recv(self._control, 1 << 16)
            except ConnectionError:
                chunk = b""
            if not chunk:
                return b""
            self._received += chunk
        line, _, self._received = self._received.partition(b"\n")
        return line

    def _ending(self) -> str:
        try:
            status = self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            return "closed its connection to us"
        return f"exited with status {status}" if status >= 0 else f"was ended by a signal ({signal.strsignal(-status)})"

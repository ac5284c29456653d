"""A user's driver in a process of its own, so that nothing it does can hang or break the cluster.

This module imports little: the process is started first, and loads while we do.
"""

import asyncio
import contextlib
import json
import os
import socket
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from kubedevice.cluster.runners import DriverNode, Runner
from kubedevice.model.problems import InputError
from kubedevice.system.processes import STOP_SECONDS, Child
from kubedevice.system.telemetry import tracing


class DriverProcess(Runner):
    """Runs a Python driver in a child process. Entering starts that. Leaving ends it, and whatever it started."""

    def __init__(
        self, spec: str, options: Mapping[str, str], only_driver: bool = True, log_level: str = "warning"
    ) -> None:
        """One of several drivers takes just those options that its constructor knows."""
        self.spec = spec
        self.options = dict(options)
        self.options_taken: list[str] = []
        self._settings = [spec, self.options, only_driver, log_level]
        self._resources = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._launch()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _launch(self) -> None:
        self._received, self._state = b"", "launched"
        self._control, theirs = socket.socketpair()
        self._resources.enter_context(self._control).setblocking(False)
        settings = json.dumps([*self._settings, theirs.fileno()])
        command = [sys.executable, "-P", "-u", "-m", "kubedevice.cluster.runners.process_main", settings]
        self._child = Child(command, [theirs.fileno()], os.environ | tracing.variables())
        self._resources.callback(self._child.stop)
        theirs.close()

    async def load(self, timeout: float) -> None:
        """Waits until the driver is imported and constructed, and so has its `name`. Raises InputError."""
        if self._state == "stopped":
            self._launch()
        if self._state == "launched":
            reply = await self._reply("load", timeout)
            self.name, self.classes, self.options_taken = reply["name"], reply["classes"], reply["options"]
            self.extended_resources = reply["resources"]
            self.has_driver, self.has_controller, self.binds = reply["parts"]
            self._state = "loaded"

    async def serve(self, nodes: Sequence[DriverNode], timeout: float) -> Collection[str]:
        await self._send(nodes=nodes)
        return list((await self._reply("discover and publish its devices", timeout))["names"])

    async def release(self, timeout: float) -> None:
        await self._send()
        await self._reply("unprepare its devices", timeout)

    async def ending(self, wait: float = 0) -> str:
        return await asyncio.to_thread(self._child.ending, wait) if wait else self._child.ending()

    async def stop(self) -> None:
        """Off the loop, which the driver may need to hear from."""
        await asyncio.to_thread(self._child.stop)
        self._resources.close()
        self._state = "stopped"

    async def survey(self, node_name: str, timeout: float) -> list[dict[str, Any]]:
        """Instead of `load` and `serve`: the devices, as `drivers.survey` gives them. Raises InputError."""
        await self.load(timeout)
        await self._send(name=node_name)
        return list((await self._reply("discover its devices", timeout))["devices"])

    async def _send(self, **message: object) -> None:
        with contextlib.suppress(OSError):  # if it has gone, the reply says so
            await asyncio.get_running_loop().sock_sendall(self._control, json.dumps(message).encode() + b"\n")

    async def _reply(self, step: str, timeout: float) -> Any:
        try:
            async with asyncio.timeout(timeout):
                line = await self._line()
        except TimeoutError:
            self._child.kill()
            raise InputError(f"the driver {self.spec} did not {step} within {timeout:g} s") from None
        if not line:
            ending = self._child.ending(STOP_SECONDS) or "closed its connection to us"
            raise InputError(f"the driver {self.spec} {ending} before it could {step}")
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


async def check_options(drivers: Sequence[DriverProcess], timeout: float) -> None:
    """Loads the drivers, and raises InputError for an option that none of them takes."""
    for driver in drivers:
        await driver.load(timeout)
    for option in drivers[0].options if drivers else ():
        if not any(option in driver.options_taken for driver in drivers):
            raise InputError(f"none of the drivers has the option {option!r}")

"""Keeps the drivers running. The whole policy on slow and broken drivers is here.

Each step gets the same timeout: loading, starting and every call, also after Ctrl-C. A driver that has ended or has
let a call reach its deadline is started afresh from its checkpoint, up to `MOST_RESTARTS` times in a row. That
bounds the time that a driver can waste.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from kubedevice.cluster.nodes import Nodes
from kubedevice.cluster.readiness import create_classes, wait_for_arrival
from kubedevice.cluster.runners.base import Api, Runner
from kubedevice.kube import Client
from kubedevice.model.problems import InputError
from kubedevice.system.processes import STOP_SECONDS

MOST_RESTARTS = 3
_RECOVERED_SECONDS = 600.0
"""A driver that has run for this long has its restarts forgiven."""


@dataclass(eq=False)
class _Charge:
    runner: Runner
    node_names: Sequence[str]
    api: Api
    names: Collection[str] = ()
    started: float = field(default_factory=time.monotonic)
    down: str = ""
    """Why. It stays until a restart is complete, so one that is cancelled is made again."""


class Supervisor:
    def __init__(self, client: Client, nodes: Nodes, timeout: float, warn: Callable[[str], None]) -> None:
        self._client, self._nodes, self._timeout, self._warn = client, nodes, timeout, warn
        self._charges: list[_Charge] = []
        self._restarts = Counter[_Charge]()

    @property
    def runners(self) -> list[Runner]:
        return [each.runner for each in self._charges]

    async def add(self, runner: Runner, node_names: Sequence[str], api: Api) -> None:
        """Returns when it is registered and has published. Raises InputError."""
        await runner.load(self._timeout)
        if other := next((each for each in self.runners if runner.name and each.name == runner.name), None):
            raise InputError(f"the drivers {other.spec} and {runner.spec} have the same name, {runner.name}")
        self._charges.append(charge := _Charge(runner, node_names, api))
        await create_classes(self._client, runner, runner.classes)
        await self._serve(charge)

    async def stop(self) -> None:
        await asyncio.gather(*(each.stop() for each in self.runners))

    async def start_again(self) -> None:
        """After `stop`. Raises InputError."""
        for charge in self._charges:
            await charge.runner.load(self._timeout)
            await self._serve(charge)

    async def release(self) -> list[str]:
        """Of the drivers that serve the device plugin API. Returns what went wrong."""
        errors = []
        for charge in (each for each in self._charges if each.api != "dra"):
            try:
                await charge.runner.release(self._timeout)
            except InputError as error:
                errors.append(str(error))
        return errors

    async def explained(self, error: str) -> str:
        """The kubelet's error, with what became of the drivers that did not answer it. Those are ended."""
        causes = [error]
        for charge in self._charges:
            if charge.runner.name in self._nodes.silent and charge.runner.name in error:
                charge.down = charge.down or await self._end(charge.runner, self._nodes.silent[charge.runner.name])
                causes.append(f"its process {charge.down}")
        return "; ".join(causes)

    async def revive(self) -> None:
        """Call it before the kubelet's next step. It returns once the restarted drivers are registered."""
        for charge in self._charges:
            if cause := charge.down or await charge.runner.ending():
                charge.down = cause
                await self._restart(charge)

    async def _end(self, runner: Runner, overdue: bool) -> str:
        if ending := await runner.ending(0 if overdue else STOP_SECONDS):
            return ending
        await runner.stop()
        return "was stopped for not answering"

    async def _restart(self, charge: _Charge) -> None:
        runner = charge.runner
        if time.monotonic() - charge.started > _RECOVERED_SECONDS:
            del self._restarts[charge]
        self._restarts[charge] += 1
        if self._restarts[charge] > MOST_RESTARTS:
            if self._restarts[charge] == MOST_RESTARTS + 1:
                self._warn(f"the driver {runner.name} {charge.down}, and after {MOST_RESTARTS} restarts is given up")
            return
        self._warn(f"the driver {runner.name} {charge.down}; restarting it")
        try:
            await runner.stop()
            await runner.load(self._timeout)
            await self._serve(charge)
        except InputError as error:
            await runner.stop()
            self._warn(f"the restart failed: {error}")
        else:
            charge.down = ""
            self._nodes.silent.pop(runner.name, None)

    async def _serve(self, charge: _Charge) -> None:
        runner, charge.started = charge.runner, time.monotonic()
        kubelets = [await self._nodes.driver_kubelet(name) for name in charge.node_names]
        others = {name for each in self._charges if each is not charge for name in each.names}
        sites = [self._nodes.site(name, charge.api) for name in charge.node_names]
        expected = await runner.serve(sites, self._timeout) or charge.names
        charge.names = await wait_for_arrival(self._client, runner, kubelets, expected, others, self._timeout)
        for name in charge.node_names:
            self._nodes.note_running(name, charge.names)

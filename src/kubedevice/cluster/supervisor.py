"""Keeps a node's drivers running. The whole policy on slow and broken drivers is here.

Each step gets the same timeout: loading, starting and every call, also after Ctrl-C. A driver that has ended or has
let a call reach its deadline is started afresh from its checkpoint, up to `MOST_RESTARTS` times. That bounds the
time that a driver can waste.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from kubedevice.cluster.driver_process import DriverProcess
from kubedevice.kubelet import Kubelet
from kubedevice.model.problems import InputError
from kubedevice.system.processes import STOP_SECONDS

MOST_RESTARTS = 3


class Supervisor:
    def __init__(
        self,
        drivers: Sequence[DriverProcess],
        node_name: str,
        kubeconfig: Path,
        timeout: float,
        warn: Callable[[str], None],
    ) -> None:
        self._drivers = drivers
        self._node_name = node_name
        self._kubeconfig = kubeconfig
        self._timeout = timeout
        self._warn = warn
        self._silent: dict[str, bool] = {}
        self._down: dict[str, str] = {}
        """Why, by name. A driver is listed until a restart is complete, so one that is cancelled is made again."""
        self._restarts = Counter[str]()

    def note_silence(self, driver: str, overdue: bool) -> None:
        self._silent[driver] = overdue

    async def start(self, root: Path) -> None:
        """The drivers have loaded already. Raises InputError."""
        self._root = root
        for driver in self._drivers:
            await self._serve(driver)

    async def stop(self) -> None:
        """Off the loop, which the drivers may need to hear from."""
        await asyncio.gather(*(asyncio.to_thread(driver.child.stop) for driver in self._drivers))

    async def explained(self, error: str) -> str:
        """The kubelet's error, with what became of the drivers that did not answer it. Those are ended."""
        causes = [error]
        for driver in self._drivers:
            if driver.name in self._silent and driver.name in error:
                if driver.name not in self._down:
                    self._down[driver.name] = await self._end(driver, self._silent[driver.name])
                causes.append(f"its process {self._down[driver.name]}")
        return "; ".join(causes)

    async def revive(self, kubelet: Kubelet) -> None:
        """Call it before the kubelet's next step. It returns once the restarted drivers are registered."""
        if kubelet.node_name != self._node_name:
            return
        for driver in self._drivers:
            if cause := self._down.get(driver.name) or driver.child.ending():
                self._down[driver.name] = cause
                await self._restart(driver, kubelet)

    async def _end(self, driver: DriverProcess, overdue: bool) -> str:
        if ending := await asyncio.to_thread(driver.child.ending, 0 if overdue else STOP_SECONDS):
            return ending
        await asyncio.to_thread(driver.child.stop)
        return "was stopped for not answering"

    async def _restart(self, driver: DriverProcess, kubelet: Kubelet) -> None:
        name = driver.name
        self._restarts[name] += 1
        if self._restarts[name] > MOST_RESTARTS:
            if self._restarts[name] == MOST_RESTARTS + 1:
                self._warn(f"the driver {name} {self._down[name]}, and after {MOST_RESTARTS} restarts is given up")
            return
        self._warn(f"the driver {name} {self._down[name]}; restarting it")
        try:
            await driver.relaunch(self._timeout)
            await self._serve(driver)
            await kubelet.registered(name, self._timeout)
        except (InputError, TimeoutError) as error:
            driver.child.kill()
            self._warn(f"the restart failed: {error}")
        else:
            del self._down[name]
            self._silent.pop(name, None)

    async def _serve(self, driver: DriverProcess) -> None:
        await driver.serve(self._node_name, self._root, self._kubeconfig, self._timeout)

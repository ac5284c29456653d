"""Keeps the drivers running. The whole policy on slow and broken drivers is here.

Each step gets the same timeout: loading, starting and every call, also after Ctrl-C. A driver that has ended or has
let a call reach its deadline is started afresh from its checkpoint, up to `MOST_RESTARTS` times in a row. That
bounds the time that a driver can waste.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from kubedevice.cluster.nodes import Nodes
from kubedevice.cluster.runners import Api, Runner
from kubedevice.kube import ApiError, Client, Conflict
from kubedevice.kubelet import Kubelet
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.problems import InputError
from kubedevice.model.slices import CelSelector, DeviceClass, DeviceClassSpec, ResourceSlice, Selector
from kubedevice.system.processes import STOP_SECONDS

_POLL_SECONDS = 0.01
_QUIET_SECONDS = 0.4
"""A program may register several resources, and does not say when it is done."""
_PUBLISHING_SECONDS = 10.0


async def _create_classes(client: Client, runner: Runner, classes: Mapping[str, str]) -> None:
    """Creates a driver's classes through the API, which checks them. A class that exists stays as it is."""
    for name, expression in classes.items():
        resource = runner.extended_resources.get(name, "")
        spec = DeviceClassSpec((Selector(CelSelector(expression)),), extended_resource_name=resource)
        try:
            with suppress(Conflict):
                await client.create(DeviceClass(ObjectMeta(name), spec))
        except ApiError as error:
            raise InputError(f"the driver {runner.spec} has a device class that is refused: {error}") from None


async def _wait_until_ready(
    client: Client,
    runner: Runner,
    kubelets: Sequence[Kubelet],
    expected: Collection[str],
    others: set[str],
    timeout: float,
) -> Collection[str]:
    """Waits until a driver has registered and published, and returns the names that it has registered under.

    With none `expected`, any but the `others` are its own.
    """

    async def until(step: str, condition: Callable[[], Awaitable[object]], seconds: float = timeout) -> None:
        try:
            async with asyncio.timeout(seconds):
                while not await condition():
                    if ending := await runner.ending():
                        raise InputError(f"the driver {runner.spec} {ending} before it could {step}")
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            raise InputError(f"the driver {runner.spec} did not {step} within {seconds:g} s") from None

    async def own_names() -> set[str]:
        return kubelets[0].plugin_names() - others

    if is_unnamed := not expected:
        await until("register with the kubelet (does its command use the placeholders?)", own_names)
        while expected != (latest := await own_names()):
            expected = latest
            await asyncio.sleep(_QUIET_SECONDS * any("/" in each for each in latest))

    async def is_registered() -> bool:
        return all(each.plugin_names() >= set(expected) for each in kubelets)

    await until("register with the kubelet", is_registered)
    # A resource has a slash in its name, and a DRA driver does not.
    for driver in (each for each in expected if is_unnamed and "/" not in each):
        runner.name = driver
        await _create_classes(client, runner, {driver.lower(): f'device.driver == "{driver}"'})
        seconds = min(timeout, _PUBLISHING_SECONDS)
        await until("publish a slice", partial(_has_published, client, driver, kubelets), seconds)
    runner.name = runner.name or min(expected)
    for kubelet in kubelets:
        await kubelet.settled()
    return expected


async def _has_published(client: Client, driver: str, kubelets: Sequence[Kubelet]) -> bool:
    """Every pool is complete, and each node has one or shares one."""
    slices = [each.spec for each in await client.list(ResourceSlice, field_selector=f"spec.driver={driver}")]
    pools = Counter(each.pool for each in slices)
    served = {each.node_name for each in slices}
    is_complete = all(count >= each.resource_slice_count for each, count in pools.items())
    return is_complete and ("" in served or served >= {each.node_name for each in kubelets})


MOST_RESTARTS = 3
_RECOVERED_SECONDS = 600.0
"""A driver that has run for this long has its restarts forgiven."""


@dataclass(eq=False)
class _Supervised:
    runner: Runner
    node_names: Sequence[str]
    api: Api
    names: Collection[str] = ()
    started: float = field(default_factory=time.monotonic)
    restarts: int = 0
    down: str = ""
    """Why. It stays until a restart is complete, so one that is cancelled is made again."""


class Supervisor:
    """Starts, restarts and stops the drivers of an embedded cluster."""

    def __init__(self, client: Client, nodes: Nodes, timeout: float, warn: Callable[[str], None]) -> None:
        self._client, self._nodes, self._timeout, self._warn = client, nodes, timeout, warn
        self._drivers: list[_Supervised] = []

    @property
    def runners(self) -> list[Runner]:
        return [each.runner for each in self._drivers]

    @property
    def controllers(self) -> dict[str, Runner]:
        """Those that have a controller, by name."""
        return {each.name: each for each in self.runners if each.has_controller}

    async def add(self, runner: Runner, node_names: Sequence[str], api: Api) -> None:
        """Starts a driver, and returns when it has registered and published. Raises InputError."""
        await runner.load(self._timeout)
        for other in (each for each in self.runners if runner.name and each.name == runner.name):
            if (other.has_driver and runner.has_driver) or (other.has_controller and runner.has_controller):
                kind = "drivers" if other.has_driver and runner.has_driver else "controllers"
                raise InputError(f"the {kind} {other.spec} and {runner.spec} have the same name, {runner.name}")
        self._drivers.append(driver := _Supervised(runner, node_names, api))
        await _create_classes(self._client, runner, runner.classes)
        await self._serve(driver)

    async def stop(self) -> None:
        await asyncio.gather(*(each.stop() for each in self.runners))

    async def start_again(self) -> None:
        """Starts the drivers after `stop`. Raises InputError."""
        for driver in self._drivers:
            await driver.runner.load(self._timeout)
            await self._serve(driver)

    async def release(self) -> list[str]:
        """Has the drivers unprepare what they hold through the device plugin API. Returns what went wrong."""
        errors = []
        for driver in (each for each in self._drivers if each.api != "dra"):
            try:
                await driver.runner.release(self._timeout)
            except InputError as error:
                errors.append(str(error))
        return errors

    async def explained(self, error: str) -> str:
        """Adds to the kubelet's error what became of the drivers that did not answer it, and ends them."""
        causes = [error]
        for driver in self._drivers:
            if driver.runner.has_driver and driver.runner.name in self._nodes.silent and driver.runner.name in error:
                driver.down = driver.down or await self._end(driver.runner, self._nodes.silent[driver.runner.name])
                causes.append(f"its process {driver.down}")
        return "; ".join(causes)

    async def end(self, runner: Runner) -> None:
        """Ends a runner whose controller has let a call reach its deadline. `revive` starts it afresh."""
        driver = next(each for each in self._drivers if each.runner is runner)
        driver.down = driver.down or await self._end(runner, overdue=True)

    async def revive(self) -> None:
        """Restarts the drivers that are down, and waits for them. Call it before a kubelet's next step."""
        for driver in self._drivers:
            if cause := driver.down or await driver.runner.ending():
                driver.down = cause
                await self._restart(driver)

    async def _end(self, runner: Runner, overdue: bool) -> str:
        if ending := await runner.ending(0 if overdue else STOP_SECONDS):
            return ending
        await runner.stop()
        return "was stopped for not answering"

    async def _restart(self, driver: _Supervised) -> None:
        runner = driver.runner
        if time.monotonic() - driver.started > _RECOVERED_SECONDS:
            driver.restarts = 0
        driver.restarts += 1
        if driver.restarts > MOST_RESTARTS:
            if driver.restarts == MOST_RESTARTS + 1:
                self._warn(f"the driver {runner.name} {driver.down}, and after {MOST_RESTARTS} restarts is given up")
            return
        self._warn(f"the driver {runner.name} {driver.down}; restarting it")
        try:
            await runner.stop()
            await runner.load(self._timeout)
            await self._serve(driver)
        except InputError as error:
            await runner.stop()
            self._warn(f"the restart failed: {error}")
        else:
            driver.down = ""
            self._nodes.silent.pop(runner.name, None)

    async def _serve(self, driver: _Supervised) -> None:
        runner, driver.started = driver.runner, time.monotonic()
        kubelets = [await self._nodes.driver_kubelet(name) for name in driver.node_names]
        others = {name for each in self._drivers if each is not driver for name in each.names}
        nodes = [self._nodes.for_driver(name, driver.api) for name in driver.node_names]
        expected = await runner.serve(nodes, self._timeout) or driver.names
        if not runner.has_driver:
            return
        driver.names = await _wait_until_ready(self._client, runner, kubelets, expected, others, self._timeout)
        for name in driver.node_names:
            self._nodes.note_running(name, driver.names)

"""A whole cluster in this process, but for the user's drivers."""

import asyncio
import resource
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from kubedevice.apiserver import ApiServer
from kubedevice.cel import check_selector
from kubedevice.cluster.contents import initial_objects, with_drivers
from kubedevice.cluster.driver_process import DriverProcess
from kubedevice.cluster.nodes import Nodes
from kubedevice.cluster.workspace import workspace
from kubedevice.controllers import running_controllers
from kubedevice.controllers.cache import Cache
from kubedevice.kube import Client, connect_to
from kubedevice.model.codec import encode
from kubedevice.model.problems import InputError
from kubedevice.placement.scenario import DEFAULT_NODE, Scenario
from kubedevice.wire.paths import NodePaths
from kubedevice.wire.registration import RegistrationClient
from kubedevice.wire.values import WireError

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Cluster:
    server: ApiServer
    client: Client
    cache: Cache
    nodes: Nodes
    drivers: Sequence[DriverProcess]

    async def end_frozen_drivers(self, warn: Warn) -> None:
        """One whose event loop is blocked would make every later call run to its deadline too."""
        paths = NodePaths.under(self.nodes.root_of(DEFAULT_NODE))
        for driver in self.drivers:
            try:
                async with RegistrationClient(paths.registration_socket(driver.name)) as registration:
                    await registration.get_info(timeout=2)
            except WireError as error:
                if error.code == "DEADLINE_EXCEEDED":
                    warn(f"the driver {driver.name} answers nothing and is ended; does an `async def` block?")
                    driver.kill()


@asynccontextmanager
async def embedded_cluster(
    scenario: Scenario, drivers: Sequence[DriverProcess], timeout: float, warn: Warn, budget: int
) -> AsyncIterator[Cluster]:
    """Entering has loaded all but the unbound pods, and the drivers have published. Leaving ends the drivers.

    `timeout` is the longest wait for any one step of a driver. Raises InputError if one does not start.
    """
    await _load(drivers, timeout)
    scenario, warnings = with_drivers(scenario, [driver.name for driver in drivers], DEFAULT_NODE)
    for warning in warnings:
        warn(warning)
    _allow_more_open_files()
    async with AsyncExitStack() as stack:
        root = stack.enter_context(workspace())
        server = await stack.enter_async_context(ApiServer(check_selector))
        server.write_kubeconfig(kubeconfig := root / "kubeconfig")
        for obj in initial_objects(scenario):
            server.restore(encode(obj))
        client = await stack.enter_async_context(connect_to(server.url, server.token))
        nodes = Nodes(client, root, timeout, stack)
        nodes.add_stand_ins(scenario.slices, scenario.claims.values())
        for driver in drivers:
            # Before its directory and its API server go, and off the loop, which it may need to hear from.
            stack.push_async_callback(asyncio.to_thread, driver.stop)
            nodes.add_driver(DEFAULT_NODE, driver.name)
            await driver.serve(DEFAULT_NODE, nodes.root_of(DEFAULT_NODE), kubeconfig, timeout)
        cache = await stack.enter_async_context(running_controllers(client, budget))
        yield Cluster(server, client, cache, nodes, drivers)


async def _load(drivers: Sequence[DriverProcess], timeout: float) -> None:
    by_name: dict[str, DriverProcess] = {}
    for driver in drivers:
        await driver.load(timeout)
        if (other := by_name.setdefault(driver.name, driver)) is not driver:
            raise InputError(f"the drivers {other.spec} and {driver.spec} have the same name, {driver.name}")
    for option in drivers[0].options if drivers else ():
        if not any(option in driver.options_taken for driver in drivers):
            raise InputError(f"none of the drivers has the option {option!r}")


def _allow_more_open_files() -> None:
    """Each node takes about ten, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard if hard > 0 else 1 << 16), hard))

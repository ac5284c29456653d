"""A whole cluster in this process, but for the user's drivers."""

import resource
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from kubedevice.apiserver import ApiServer
from kubedevice.cel import check_selector
from kubedevice.cluster.contents import initial_objects, with_drivers
from kubedevice.cluster.decisions import Decisions
from kubedevice.cluster.driver_process import DriverProcess
from kubedevice.cluster.nodes import Nodes
from kubedevice.cluster.supervisor import Supervisor
from kubedevice.cluster.workspace import workspace
from kubedevice.controllers import running_controllers
from kubedevice.controllers.cache import Cache
from kubedevice.kube import Client
from kubedevice.model.codec import encode
from kubedevice.model.problems import InputError
from kubedevice.placement.scenario import DEFAULT_NODE, Scenario

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Cluster:
    server: ApiServer
    client: Client
    cache: Cache
    nodes: Nodes
    supervisor: Supervisor
    decisions: Decisions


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
        client = await stack.enter_async_context(server.connect())
        supervisor = Supervisor(drivers, DEFAULT_NODE, kubeconfig, timeout, warn)
        stack.push_async_callback(supervisor.stop)  # before their directory and their API server go
        nodes = Nodes(client, root, timeout, stack, supervisor.note_silence)
        nodes.add_stand_ins(scenario.slices, scenario.claims.values())
        for driver in drivers:
            nodes.add_driver(DEFAULT_NODE, driver.name)
        await supervisor.start(nodes.root_of(DEFAULT_NODE))
        decisions = Decisions()
        cache = await stack.enter_async_context(running_controllers(client, budget, decisions.note_stuck))
        yield Cluster(server, client, cache, nodes, supervisor, decisions)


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

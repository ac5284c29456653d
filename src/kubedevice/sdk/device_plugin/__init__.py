"""A driver served over the device plugin API.

Each resource has an `endpoint` that keeps its `service` registered. `allocations` takes devices through the ledger.
The API has no release call, so `upkeep` asks the kubelet, and `leases` works out from that when they are free again.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, closing

from kubedevice.sdk.api.driver import overrides
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.device_plugin.allocations import AllocationManager
from kubedevice.sdk.device_plugin.kubelet_view import KubeletView
from kubedevice.sdk.device_plugin.reconciler import Reconciler
from kubedevice.sdk.device_plugin.resources import ResourceIndex
from kubedevice.sdk.device_plugin.server import Endpoint, PluginService
from kubedevice.system.tasks import Background


@asynccontextmanager
async def serving_device_plugin(core: DriverContext) -> AsyncIterator[None]:
    """Entering does not wait for the kubelet. Its lasting refusal of a resource is raised as a DriverError."""
    if problem := core.inventory.resource_problem:
        raise DriverError(f"no device of {core.driver.name} has a valid resource name: {problem}")
    catalog = ResourceIndex(core)
    async with _keeping_leases(core, catalog) as new_service, _serving_resources(core, catalog, new_service):
        yield


async def release_leftovers(core: DriverContext) -> None:
    """Where only DRA is served any more: ends the holdings of the device plugin API as their pods end."""
    async with _keeping_leases(core, ResourceIndex(core)):
        await asyncio.Future()


@asynccontextmanager
async def _keeping_leases(core: DriverContext, catalog: ResourceIndex) -> AsyncIterator[Callable[[str], PluginService]]:
    settings, background = core.settings, Background()
    undoes = overrides(core.driver, "unprepare") or overrides(core.driver, "unprepare_claim")
    kubelet = KubeletView(core.paths, core.node_name, undoes or settings.serves_dra, settings.serves_device_plugin)
    with closing(AllocationManager(core, catalog, kubelet, background)) as allocations:
        upkeep = Reconciler(core, catalog, kubelet, allocations)
        core.inventory.listeners.append(upkeep.note_strangers)

        def new_service(resource: str) -> PluginService:
            service = PluginService(core, resource, catalog, allocations, upkeep.look_soon)
            kubelet.resenders.append(service.resend)
            return service

        async with aclosing(kubelet), background:
            await upkeep.start()
            background.start(upkeep.keep_looking())
            background.start(upkeep.sweep.keep_sweeping(at_once=False))
            yield new_service


@asynccontextmanager
async def _serving_resources(
    core: DriverContext, catalog: ResourceIndex, new_service: Callable[[str], PluginService]
) -> AsyncIterator[None]:
    endpoints: dict[str, Endpoint] = {}
    async with Background() as background:

        def serve_new_resources() -> None:
            # One that has lost its devices stays, with an empty list.
            for resource in catalog.resources.keys() - endpoints.keys():
                endpoints[resource] = Endpoint(core, resource, new_service(resource))
                background.start(endpoints[resource].run())

        serve_new_resources()
        core.inventory.listeners.append(serve_new_resources)
        try:
            for each in list(endpoints.values()):
                await each.has_served.wait()
            yield
        finally:
            core.inventory.listeners.remove(serve_new_resources)

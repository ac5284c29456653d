"""A driver served over the device plugin API.

Each resource has an `endpoint` that keeps its `service` registered. `allocations` takes devices through the ledger.
The API has no release call, so `leases` works out from the kubelet's pod resources when they are free again.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from kubedevice.driver.core import Core
from kubedevice.driver.device_plugin.allocations import Allocations
from kubedevice.driver.device_plugin.catalog import Catalog
from kubedevice.driver.device_plugin.endpoint import Endpoint
from kubedevice.driver.device_plugin.service import PluginService
from kubedevice.system.background import Background


@asynccontextmanager
async def serving_device_plugin(core: Core) -> AsyncIterator[None]:
    """Entering does not wait for the kubelet. Its lasting refusal of a resource is raised as a DriverError."""
    catalog = Catalog(core)
    async with aclosing(Allocations(core, catalog)) as allocations:
        await allocations.restore()
        async with _serving_resources(core, catalog, allocations):
            yield


@asynccontextmanager
async def _serving_resources(core: Core, catalog: Catalog, allocations: Allocations) -> AsyncIterator[None]:
    endpoints: dict[str, Endpoint] = {}
    async with Background() as background:

        def serve_new_resources() -> None:
            # One that has lost its devices stays, with an empty list.
            for resource in catalog.resources.keys() - endpoints.keys():
                endpoints[resource] = Endpoint(core, resource, PluginService(core, resource, catalog, allocations))
                background.start(endpoints[resource].run())

        serve_new_resources()
        core.inventory.listeners.append(serve_new_resources)
        try:
            background.start(allocations.keep_releasing())
            for each in list(endpoints.values()):
                await each.has_served.wait()
            yield
        finally:
            core.inventory.listeners.remove(serve_new_resources)

"""Serves a driver over the device plugin API.

`resources` groups the devices by resource, and `server` keeps a socket registered for each. `allocations` prepares
what the kubelet allocates. The API has no release call, so `reconciler` reads the `kubelet_view` now and then, and
`lifetime` decides from that which allocations have ended.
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
async def serving_device_plugin(context: DriverContext) -> AsyncIterator[None]:
    """Serves each of the driver's resources for as long as the block lasts.

    Entering does not wait for the kubelet. Its lasting refusal of a resource is raised as a DriverError.
    """
    if problem := context.inventory.resource_problem:
        raise DriverError(f"no device of {context.driver.name} has a valid resource name: {problem}")
    index = ResourceIndex(context)
    async with _reconciling(context, index) as new_service, _serving_resources(context, index, new_service):
        yield


async def release_leftovers(context: DriverContext) -> None:
    """Ends an earlier instance's device plugin allocations as their pods end, where only DRA is served now."""
    async with _reconciling(context, ResourceIndex(context)):
        await asyncio.Future()


@asynccontextmanager
async def _reconciling(context: DriverContext, index: ResourceIndex) -> AsyncIterator[Callable[[str], PluginService]]:
    settings, background = context.settings, Background()
    undoes = overrides(context.driver, "unprepare") or overrides(context.driver, "unprepare_claim")
    kubelet = KubeletView(context.paths, context.node_name, undoes or settings.serves_dra, settings)
    with closing(AllocationManager(context, index, kubelet, background)) as manager:
        reconciler = Reconciler(context, index, kubelet, manager)
        context.inventory.listeners.append(reconciler.note_foreign_allocations)

        def new_service(resource: str) -> PluginService:
            service = PluginService(context, resource, index, manager, reconciler.look_soon)
            kubelet.resenders.append(service.resend)
            return service

        async with aclosing(kubelet), background:
            await reconciler.start()
            background.start(reconciler.run())
            background.start(reconciler.gc.run(at_once=False))
            yield new_service


@asynccontextmanager
async def _serving_resources(
    context: DriverContext, index: ResourceIndex, new_service: Callable[[str], PluginService]
) -> AsyncIterator[None]:
    endpoints: dict[str, Endpoint] = {}
    async with Background() as background:

        def serve_new_resources() -> None:
            # One that has lost its devices stays, with an empty list.
            for resource in index.resources.keys() - endpoints.keys():
                endpoints[resource] = Endpoint(context, resource, new_service(resource))
                background.start(endpoints[resource].run())

        serve_new_resources()
        context.inventory.listeners.append(serve_new_resources)
        try:
            for each in list(endpoints.values()):
                await each.has_served.wait()
            yield
        finally:
            context.inventory.listeners.remove(serve_new_resources)

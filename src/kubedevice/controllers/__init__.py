"""The embedded control plane's moving parts. They reach the API server over HTTP, as Kubernetes' own do."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from kubedevice.allocator.search import DEFAULT_BUDGET
from kubedevice.controllers.cache import Cache, OnStuck
from kubedevice.controllers.claims import ClaimController
from kubedevice.controllers.scheduler import Scheduler
from kubedevice.kube import Client
from kubedevice.system.background import Background


@asynccontextmanager
async def running_controllers(
    client: Client, budget: int = DEFAULT_BUDGET, on_stuck: OnStuck | None = None
) -> AsyncIterator[Cache]:
    cache = Cache(client)
    controllers = ClaimController(client, cache, on_stuck), Scheduler(client, cache, budget, on_stuck)
    async with cache.following(), Background() as background:
        for controller in controllers:
            background.start(controller.run())
        yield cache

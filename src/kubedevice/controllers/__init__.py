"""The embedded control plane's moving parts. They reach the API server over HTTP, as Kubernetes' own do."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from kubedevice.allocator import DEFAULT_BUDGET
from kubedevice.controllers.claims import ResourceClaimController
from kubedevice.controllers.context import Informers, OnStuck, Settings
from kubedevice.controllers.eviction import DeviceTaintEvictionController
from kubedevice.controllers.scheduler.scheduler import Scheduler
from kubedevice.controllers.workloads import workload_controllers
from kubedevice.kube import Client
from kubedevice.model.configuration import DEFAULT, Configuration
from kubedevice.model.meta import NamespacedName
from kubedevice.model.releases import TAINTS
from kubedevice.system.tasks import Background


@asynccontextmanager
async def running_controllers(
    client: Client,
    budget: int = DEFAULT_BUDGET,
    on_stuck: OnStuck | None = None,
    *,
    configuration: Configuration = DEFAULT,
    as_planned: bool = False,
    binding_timeout: float = 600.0,
    expected_pods: frozenset[NamespacedName] = frozenset(),
) -> AsyncIterator[Informers]:
    """With `as_planned`, every pod gets at once the verdict and message that `plan` would give it, and keeps them.

    Nothing then waits for binding conditions or another scheduler, and nothing is evicted or allocated anew.
    The `expected_pods` are yet to be loaded, and keep their claims meanwhile.
    """
    cache, settings = Informers(client), Settings(configuration, budget, as_planned, binding_timeout, expected_pods)
    work = [
        ResourceClaimController(client, cache, settings, on_stuck).run,
        Scheduler(client, cache, settings, on_stuck).run,
    ]
    if not as_planned and settings.has(TAINTS):
        work.append(DeviceTaintEvictionController(client, cache).run)
    if not as_planned:
        work += [each.run for each in workload_controllers(client, cache)]
    async with cache.following(), Background() as background:
        for run in work:
            background.start(run())
        yield cache

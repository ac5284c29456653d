"""The embedded cluster's scheduler and controllers. They reach the API server over HTTP, as Kubernetes' own do.

Each is made from one `ControllerContext`, hears of changes through its shared informers, and works off a queue of
keys. The context's `Profile` says which of them run and how the scheduler behaves. Both profiles are here.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from kubedevice.controllers.claims import ResourceClaimController
from kubedevice.controllers.context import Controller, ControllerContext, Profile
from kubedevice.controllers.deployments import DeploymentController
from kubedevice.controllers.ephemeral_volumes import EphemeralVolumeController
from kubedevice.controllers.eviction import DeviceTaintEvictionController
from kubedevice.controllers.jobs import JobController
from kubedevice.controllers.persistent_volumes import PersistentVolumeController
from kubedevice.controllers.pool_status import ResourcePoolStatusRequestController
from kubedevice.controllers.replica_sets import ReplicaSetController
from kubedevice.controllers.scheduler.scheduler import Scheduler
from kubedevice.system.tasks import Background

_DEVICES = DeviceTaintEvictionController, ResourcePoolStatusRequestController
_VOLUMES = EphemeralVolumeController, PersistentVolumeController
_WORKLOADS = DeploymentController, ReplicaSetController, JobController

KUBERNETES_PROFILE = Profile((ResourceClaimController, Scheduler, *_DEVICES, *_VOLUMES, *_WORKLOADS))
"""Behaves as kube-scheduler and kube-controller-manager do. `kubedevice cluster` and `kubedevice.testing` use it."""

PLAN_PROFILE = Profile(
    (ResourceClaimController, Scheduler),
    takes_every_pod=True,
    follows_updates=False,
    nominates=False,
    awaits_binding_conditions=False,
    runs_post_filter=False,
    uses_upstream_messages=False,
    records_events=False,
    names_claims=True,
)
"""Gives every pod, at once and for good, the verdict and message that `plan` would. `kubedevice run` uses it."""


@asynccontextmanager
async def running_controllers(context: ControllerContext) -> AsyncIterator[list[Controller]]:
    """Runs the controllers of the context's profile while the block lasts. On entry the informers have synced."""
    controllers = [make(context) for make in context.profile.controllers]
    async with context.informers.running(), Background() as background:
        for each in controllers:
            background.start(each.run())
        yield controllers

"""Waits for a controller to bind and unbind devices. All that it knows of that comes from the API server."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from kubedevice.cluster.embedded import Cluster
from kubedevice.cluster.runners import Runner
from kubedevice.kube import Conflict, NotFound
from kubedevice.model.claims import Allocation, DeviceResult, ResourceClaim
from kubedevice.model.core import Event, Lease, Pod
from kubedevice.model.problems import InputError
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.resourceslice.publisher import bound_names
from kubedevice.sdk.state.attachments import DRIVER_LABEL, Attachment, AttachmentPhase, attachment_in, lease_name
from kubedevice.simulation.scenario import Scenario
from kubedevice.system.tasks import backoff

_ATTEMPTS = 3


class _Record(NamedTuple):
    attachment: Attachment
    holder: str
    """The node that has yet to unprepare the device, if any."""


def refuse_held_devices(scenario: Scenario, runners: Sequence[Runner]) -> None:
    """Raises InputError if a controller would bind, and at the end unbind, what another cluster's pods are using."""
    binding, nodes = {each.name for each in runners if each.binds}, {each.name for each in scenario.nodes}
    for claim in scenario.claims.values():
        for result in _results(claim.status.allocation):
            if result.driver in binding and result.pool not in nodes:
                raise InputError(
                    f"the input's claim {claim.full_name} holds {result.pool}/{result.device}, which the controller of "
                    f"{result.driver} would attach and later detach, though a real pod may be using it; "
                    "leave that claim out, or leave out the controller so that a stub stands in for it"
                )


def needing_bind(cluster: Cluster, allocations: Iterable[Allocation]) -> list[DeviceResult]:
    """The devices that a running controller must bind. Its slices tell, even if the server drops the conditions."""
    controllers = cluster.supervisor.controllers
    results = [it for each in allocations for it in _results(each) if it.driver in controllers and not it.admin_access]
    bound = {
        (each.spec.driver, each.spec.pool.name, device)
        for each in (cluster.informers.slices.objects.values() if results else ())
        for device in bound_names(each)
    }
    return [each for each in results if (each.driver, each.pool, each.device) in bound]


async def wait_until_bound(cluster: Cluster, pod: Pod, node_name: str, results: Sequence[DeviceResult]) -> str:
    """Waits until the devices are bound to the node for the pod, or says why one is not."""

    async def is_bound(result: DeviceResult) -> bool:
        try:
            found = attachment_in(
                await cluster.client.get(Lease, lease_name(result.driver, result.pool, result.device))
            )
        except NotFound:
            return False
        is_done = (found.phase, found.node) == (AttachmentPhase.BOUND, node_name)
        return is_done and _is_reserved_for(pod, _claim_of(cluster, found))

    for result in results:
        runner, what = cluster.supervisor.controllers[result.driver], f"{result.pool}/{result.device}"
        async for _ in _polls(cluster.timeout):
            if await is_bound(result):
                break
            for event in await _events(cluster, "FailedBindDevice"):
                if event.involved_object.uid == pod.metadata.uid:
                    return f"the controller {event.source.component} cannot bind a device: {event.message}"
            if ending := await runner.ending():
                return f"the controller {runner.name} has not bound {what}: its process {ending}"
        else:
            await cluster.supervisor.end(runner)
            return f"the controller {runner.name} has not bound {what} within {cluster.timeout:g} s"
    return ""


async def wait_until_unbound(cluster: Cluster, gone: Pod) -> str:
    """Waits until nothing is bound for a deleted pod alone, or says what still is at the first failure."""

    def is_due(attachment: Attachment) -> bool:
        claim = _claim_of(cluster, attachment)
        return not claim or not claim.status.allocation or _is_reserved_for(gone, claim)

    for name in cluster.supervisor.controllers:
        async for _ in _polls(cluster.timeout):
            if not (due := [it for it, holder in await _records(cluster, name) if not holder and is_due(it)]):
                break
            if failed := [each for each in due if await _unbind_failure(cluster, each)]:
                return await _why_attached(cluster, _Record(failed[0], ""))
        else:
            return await _why_attached(cluster, _Record(due[0], ""))
    return ""


async def unbind_all(cluster: Cluster) -> list[tuple[Attachment, str]]:
    """Ends a cluster's attachments, once its pods are unprepared. Returns those that are left, each with why.

    It stops the drivers, since only then can no further record appear.
    """
    supervisor, left = cluster.supervisor, list[_Record]()
    if not (controllers := supervisor.controllers):
        return []
    async with cluster.context.scheduling_cycle:  # so that nothing is allocated any more
        for attempt in range(_ATTEMPTS):
            try:
                await (supervisor.start_again() if attempt else supervisor.revive())
            except InputError as error:
                cluster.warn(f"the restart failed: {error}")
                break
            await _deallocate_all(cluster)
            have_lived = all([await _lives_until_unbound(cluster, each) for each in controllers.values()])
            await supervisor.stop()
            left = [record for name in controllers for record in await _records(cluster, name)]
            # A restart helps after a crash, or a `bind` that hangs or has only just begun.
            if all(holder or (have_lived and it.phase is AttachmentPhase.UNBINDING) for it, holder in left):
                break
    return [(each.attachment, await _why_attached(cluster, each)) for each in left]


async def _deallocate_all(cluster: Cluster) -> None:
    """Also of pods that never got a node. A device that a node has not unprepared stays bound all the same."""
    for claim in await cluster.client.list(ResourceClaim):
        if any(each.driver in cluster.supervisor.controllers for each in _results(claim.status.allocation)):
            with suppress(NotFound, Conflict):
                await cluster.client.patch(ResourceClaim, claim.name, {"status": None}, claim.namespace, status=True)


async def _lives_until_unbound(cluster: Cluster, runner: Runner) -> bool:
    """Waits until the controller has unbound all that no node holds, or for the timeout. False if it ends first."""
    async with cluster.saying_so_if_slow("unbind its devices"):
        async for _ in _polls(cluster.timeout):
            if all(each.holder for each in await _records(cluster, runner.name)):
                break
            if await runner.ending():
                return False
    return True


async def _why_attached(cluster: Cluster, record: _Record) -> str:
    attachment = record.attachment
    cause = await _unbind_failure(cluster, attachment) or f"unbind() has not returned within {cluster.timeout:g} s"
    cause = f"{record.holder} has not unprepared it" if record.holder else cause
    return f"{attachment.grant.pool}/{attachment.grant.device.name} may still be attached to {attachment.node}: {cause}"


async def _unbind_failure(cluster: Cluster, attachment: Attachment) -> str:
    causes = (each.message.partition(f"{attachment}: ")[2] for each in await _events(cluster, "FailedUnbindDevice"))
    return next(filter(None, causes), "")


async def _records(cluster: Cluster, driver: str) -> list[_Record]:
    records = []
    for lease in await cluster.client.list(Lease, label_selector=f"{DRIVER_LABEL}={driver.lower()}"):
        with suppress(DriverError):  # somebody has edited it, and the controller says so
            records.append(_Record(attachment_in(lease), lease.spec.holder_identity))
    return records


async def _events(cluster: Cluster, reason: str) -> list[Event]:
    return await cluster.client.list(Event, field_selector=f"reason={reason}")


def _claim_of(cluster: Cluster, attachment: Attachment) -> ResourceClaim | None:
    claim = cluster.informers.claims.objects.get((attachment.claim.namespace, attachment.claim.name))
    return claim if claim and claim.metadata.uid == attachment.claim.uid else None


def _is_reserved_for(pod: Pod, claim: ResourceClaim | None) -> bool:
    return claim is not None and any(each.uid == pod.metadata.uid for each in claim.status.reserved_for)


def _results(allocation: Allocation | None) -> Sequence[DeviceResult]:
    return allocation.devices.results if allocation else ()


async def _polls(seconds: float) -> AsyncIterator[None]:
    """Yields at once, and then at growing intervals until the time is up."""
    deadline = time.monotonic() + seconds
    for tries in count(1):
        yield
        if time.monotonic() >= deadline:
            return
        await asyncio.sleep(backoff(tries, 0.005, 0.2))

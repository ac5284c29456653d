"""Calls `bind` and `unbind`, with the record of each attachment always a step ahead of the hardware."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any

from msgspec.structs import replace

from kubedevice.kube import ApiError, Client, Conflict, Informer, NotFound, WorkQueue
from kubedevice.model.claims import DeviceResult, DeviceStatus, ResourceClaim
from kubedevice.model.core import Lease, Node, Pod
from kubedevice.model.meta import Condition, NamespacedName, true_condition
from kubedevice.sdk.api.attributes import typed_attributes
from kubedevice.sdk.api.controller import Controller
from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.errors import DriverError, message_of
from kubedevice.sdk.api.grants import Grant
from kubedevice.sdk.controller.overlap import OverlapGuard
from kubedevice.sdk.controller.pools import PoolInventory
from kubedevice.sdk.dra.claim_status import bind_failures, failure_entries, fetch_claim, status_of, write_status
from kubedevice.sdk.events import Events
from kubedevice.sdk.state.attachments import (
    DRIVER_LABEL,
    Attachment,
    AttachmentPhase,
    attachment_in,
    held_by,
    lease_name,
    new_lease,
    with_attachment,
)
from kubedevice.sdk.state.grants import configured, configured_if_possible, grants_of, holder_of, results_of
from kubedevice.sdk.state.pool_names import own_pool
from kubedevice.system.tasks import Background

log = logging.getLogger(__name__)

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
_AT_ONCE = 64
_LONGEST_DELAY = 10.0


class _NotYet(Conflict):
    """The device is to be looked at again after a while."""

    def __init__(self, why: str) -> None:
        super().__init__(HTTPStatus.CONFLICT, "Conflict", why)


def allocated_node(claim: ResourceClaim) -> str:
    """The one node for which the scheduler has allocated the claim, if it says so."""
    selector = claim.status.allocation and claim.status.allocation.node_selector
    terms = selector.node_selector_terms if selector else ()
    named = (each.values for each in terms[0].match_fields if each.operator == "In") if len(terms) == 1 else ()
    return next((values[0] for values in named if len(values) == 1), "")


def is_down(node: Node | None) -> bool:
    """Whether its pods can be taken to have ended without its word. Kubernetes detaches volumes by the same taint."""
    return node is None or any(each.key == OUT_OF_SERVICE for each in node.spec.taints)


class Attacher:
    """Binds the devices that claims are allocated, and unbinds those that they no longer have.

    Watches only say which device to look at. What is done then rests on fresh reads of its record and its claim, so
    a new leader goes on from wherever the last one stopped. `call` calls a method of the controller.
    """

    def __init__(
        self,
        controller: Controller,
        client: Client,
        inventory: PoolInventory,
        call: Callable[[str, Grant, str], Awaitable[Any]],
    ) -> None:
        self.on_allocation: Callable[[Sequence[DeviceResult]], None] = lambda results: None
        """Hears that `held` has changed, and what the claim has now."""
        self.stuck: dict[str, Attachment] = {}
        """By record, those that have outlived their claims, since a node has not let go or `unbind` has failed."""
        self.on_stuck: Callable[[], None] = lambda: None
        """Hears that `stuck` has changed."""
        self._controller, self._driver, self._client = controller, controller.name, client
        self._inventory, self._call = inventory, call
        self._queue = WorkQueue[str](first_delay=0.1, longest_delay=_LONGEST_DELAY)
        self._claims = Informer(client, ResourceClaim, on_change=self._claim_changed)
        self._selector = f"{DRIVER_LABEL}={self._driver.lower()}"
        self._leases = Informer(
            client, Lease, client.default_namespace, on_change=self._lease_changed, label_selector=self._selector
        )
        self._wishes = defaultdict[str, dict[NamespacedName, ResourceClaim]](dict)
        """By the name of a device's record, the claims that are allocated the device, with admin access too."""
        self._failing: set[str] = set()
        self._guard = OverlapGuard()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Entering lists the claims and the records, or raises ApiError."""
        async with self._claims, self._leases, Background() as background:
            self.follow_pools()
            background.start(self._queue.run(self._handle, _AT_ONCE))
            yield

    def held(self) -> Mapping[str, set[str]]:
        """The devices that claims have, by the pool that their allocations name."""
        held = defaultdict(set)
        for each in self._allocated():
            if not each.admin_access:
                held[each.pool].add(each.device)
        return held

    def attachments(self) -> list[Attachment]:
        """Those whose records can be read."""
        return _readable(list(self._leases.objects.values()))

    def follow_pools(self) -> None:
        self._guard.offer(it.device for each in (self._inventory.pools or {}).values() for it in each.devices.values())
        for each in filter(self._needs_binding, self._allocated()):
            key = lease_name(self._driver, each.pool, each.device)
            if (self._client.default_namespace, key) not in self._leases.objects:
                self._queue.add(key)

    def follow_node(self, name: str) -> None:
        for each in self._leases.objects.values():
            if each.spec.holder_identity == name:
                self._queue.add(each.name)

    async def is_settled(self) -> bool:
        """Whether each record is of a device that is bound for a claim which still has it."""
        for each in _readable(await self._list_leases()):
            claim = await fetch_claim(self._client, each.claim.namespace, each.claim.name, each.claim.uid)
            if each.phase is not AttachmentPhase.BOUND or not claim or not await self._result_for(each, claim):
                return False
        return True

    def _allocated(self) -> list[DeviceResult]:
        return [each for claim in self._claims.objects.values() for each in results_of(claim, self._driver)]

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        # What we report of a failure must not cut short the delay after it.
        is_report = bool(old and new and replace(old.status, devices=()) == replace(new.status, devices=()))
        for claim in filter(None, (old, new)):
            for result in results_of(claim, self._driver):
                key = lease_name(self._driver, result.pool, result.device)
                if claim is new:
                    self._wishes[key][claim.key] = claim
                else:
                    self._wishes[key].pop(claim.key, None)
                    if not self._wishes[key]:
                        del self._wishes[key]
                if is_report and key in self._failing:
                    continue
                if self._needs_binding(result) or (self._client.default_namespace, key) in self._leases.objects:
                    self._queue.add(key)
        before, after = (results_of(each, self._driver) if each else [] for each in (old, new))
        if before != after:
            self.on_allocation(after)
        if new and not after:
            del self._claims.objects[new.key]  # or memory would grow with the cluster

    def _lease_changed(self, old: Lease | None, new: Lease | None) -> None:
        """Our own writes must not cut short the delay after a failure."""
        if new and new.name not in self._guard:
            with suppress(DriverError):
                self._guard.add(new.name, attachment_in(new))
        is_let_go = old and old.spec.holder_identity and not (new and new.spec.holder_identity)
        if (lease := new or old) and (is_let_go or lease.name not in self._failing):
            self._queue.add(lease.name)

    def _needs_binding(self, result: DeviceResult) -> bool:
        """The result alone does not tell, since a server without the gate drops the conditions."""
        device = self._inventory.get(result.pool, result.device)
        is_ours = own_pool(result.pool) in (self._inventory.pools or ())
        return is_ours and bool(result.binding_conditions or (device and device.binding_conditions))

    async def _handle(self, key: str) -> None:
        try:
            await self._sync(key)
        except DriverError as error:
            self._failing.add(key)
            log.warning("%s", error)
            raise _NotYet(str(error)) from error
        except ApiError:
            self._failing.add(key)
            raise
        self._failing.discard(key)

    async def _sync(self, key: str) -> None:
        wishes = list(self._wishes.get(key, {}).values())
        for claim in wishes:
            for result in filter(self._needs_binding, self._results(claim, key, admin=True)):
                await self._report_bound(claim, result)  # it may be in use, and is only to be looked at
        try:
            lease = await self._client.get(Lease, key)
        except NotFound:
            pass
        else:
            if await self._keep_or_unbind(lease):
                return
        self._guard.remove(key)
        self._unstick(key)
        for seen in wishes:
            claim = await fetch_claim(self._client, seen.namespace, seen.name, seen.metadata.uid) or ResourceClaim()
            for result in filter(self._needs_binding, self._results(claim, key, admin=False)):
                if not self._has_failed(claim) and await self._begin(claim, result):
                    return

    async def _keep_or_unbind(self, lease: Lease) -> bool:
        """Whether the record stays."""
        attachment = attachment_in(lease)
        holder = attachment.claim
        claim = await fetch_claim(self._client, holder.namespace, holder.name, holder.uid)
        result = claim and await self._result_for(attachment, claim)
        if claim and result and attachment.phase is AttachmentPhase.BOUND:
            self._unstick(lease.name)
            await self._report_bound(claim, result)
        elif claim and result and attachment.phase is AttachmentPhase.BINDING:
            await self._bind(lease, attachment, claim, result)
        elif lease.spec.holder_identity and not is_down(await self._node(lease.spec.holder_identity)):
            log.info("%s stays bound until the node has unprepared it", attachment)
            await self._note_stuck(lease.name, attachment, f"{attachment.node} has not unprepared it")
        else:
            await self._unbind(lease, attachment)
            return False
        return True

    async def _result_for(self, attachment: Attachment, claim: ResourceClaim) -> DeviceResult | None:
        """The claim's result that the attachment still serves. A claim keeps its uid when it is allocated anew."""
        then = attachment.grant
        for result in self._results(claim, lease_name(self._driver, then.pool, then.device.name), admin=False):
            now = self._grant(claim, result, then.device)
            if (now.request, now.configs) == (then.request, then.configs):
                nodes = await self._nodes_of(claim)
                if not nodes and claim.status.reserved_for:
                    raise _NotYet("no pod of its claim has a node")
                return result if attachment.node in nodes or not nodes else None
        return None

    async def _begin(self, claim: ResourceClaim, result: DeviceResult) -> bool:
        """Whether the device now has a record."""
        if not (nodes := await self._nodes_of(claim)):
            if claim.status.reserved_for:
                raise _NotYet("no pod of its claim has a node")
            return False
        try:
            if not (device := self._inventory.get(result.pool, result.device)):
                raise DriverError(f"the device {result.device} is no longer in the pool {result.pool}")
            attachment = Attachment(holder_of(claim), self._grant(claim, result, device), nodes[0])
            configured(self._controller, attachment.grant)
        except DriverError as error:
            await self._report_failure(claim, result, error)
            return False
        lease = new_lease(self._driver, attachment)
        if conflict := self._guard.admit(lease.name, attachment):
            raise _NotYet(f"it needs {conflict.subject}, which {conflict.rivals[0].device.name} still has")
        await self._bind(await self._client.create(lease), attachment, claim, result)
        return True

    async def _bind(self, lease: Lease, attachment: Attachment, claim: ResourceClaim, result: DeviceResult) -> None:
        grant = attachment.grant
        try:
            grant = _with_attributes(
                grant, await self._call("bind", configured(self._controller, grant), attachment.node)
            )
        except DriverError as error:
            # First, so that whoever comes next undoes it.
            attachment = replace(attachment, phase=AttachmentPhase.UNBINDING)
            lease = await self._client.update(with_attachment(lease, attachment))
            await self._report_failure(claim, result, error)
            await self._unbind(lease, attachment)
            raise _NotYet(str(error)) from error
        await self._client.update(with_attachment(lease, replace(attachment, grant=grant, phase=AttachmentPhase.BOUND)))
        log.info("bound %s", attachment)
        await self._report_bound(claim, result)

    async def _unbind(self, lease: Lease, attachment: Attachment) -> None:
        if attachment.phase is not AttachmentPhase.UNBINDING:
            unbinding = replace(attachment, phase=AttachmentPhase.UNBINDING)
            lease = await self._client.update(held_by(with_attachment(lease, unbinding), ""))
        try:
            await self._call("unbind", configured_if_possible(self._controller, attachment.grant), attachment.node)
        except DriverError as error:
            message = f"cannot unbind {attachment}: {message_of(error)}"
            await Events(self._client, self._driver, attachment.node).warn_node("FailedUnbindDevice", message)
            await self._note_stuck(lease.name, attachment, message_of(error))
            raise DriverError(message) from error
        await self._client.delete(Lease, lease.name, uid=lease.metadata.uid)
        log.info("unbound %s", attachment)

    async def _note_stuck(self, key: str, attachment: Attachment, why: str) -> None:
        """To the scheduler the device is free. The message names no claim, which may be another tenant's."""
        if key not in self.stuck:
            self.stuck[key] = attachment
            self.on_stuck()
        message = f"the device {attachment.grant.device.name} is still bound to {attachment.node}: {why}"
        for claim in list(self._wishes.get(key, {}).values()):
            if self._results(claim, key, admin=False):
                await Events(self._client, self._driver, "").warn_pods(claim, "DeviceStillBound", message)

    def _unstick(self, key: str) -> None:
        if self.stuck.pop(key, None):
            self.on_stuck()

    async def _report_bound(self, claim: ResourceClaim, result: DeviceResult) -> None:
        present = status_of(claim, result)
        is_over = [] if result.binding_conditions else bind_failures(claim, result)
        if is_over or not all(true_condition(present.conditions, each) for each in result.binding_conditions):
            met = tuple(Condition(each, "True", reason="Bound") for each in result.binding_conditions)
            met += tuple(Condition(each.type, "False", reason="Bound") for each in is_over)
            await self._write(claim, {(result.pool, result.device, result.share_id): replace(present, conditions=met)})

    async def _report_failure(self, claim: ResourceClaim, result: DeviceResult, error: DriverError) -> None:
        """The scheduler wipes the status as soon as it has read it, so the cause also goes into an event."""
        log.warning("cannot bind %s/%s for the claim %s: %s", result.pool, result.device, claim.full_name, error)
        if not result.binding_conditions and (device := self._inventory.get(result.pool, result.device)):
            # Without the gate it is the node that waits, and reads this.
            result = replace(result, binding_failure_conditions=tuple(device.binding_failure_conditions))
        await self._write(claim, failure_entries([result], message_of(error)))
        await Events(self._client, self._driver, "").warn_pods(claim, "FailedBindDevice", message_of(error))

    async def _write(self, claim: ResourceClaim, entries: Mapping[tuple[str, str, str], DeviceStatus]) -> None:
        with suppress(NotFound):
            await write_status(self._client, self._driver, claim, entries)

    def _has_failed(self, claim: ResourceClaim) -> bool:
        """Whether the scheduler is about to give the allocation up."""
        results = results_of(claim, self._driver)
        return any(true_condition(status_of(claim, it).conditions, *it.binding_failure_conditions) for it in results)

    def _results(self, claim: ResourceClaim, key: str, admin: bool) -> list[DeviceResult]:
        results = (each for each in results_of(claim, self._driver) if each.admin_access is admin)
        return [each for each in results if lease_name(self._driver, each.pool, each.device) == key]

    def _grant(self, claim: ResourceClaim, result: DeviceResult, device: Device) -> Grant:
        """From all of the claim's results, so that its id is the one that the node's driver sees."""
        results = results_of(claim, self._driver)
        return grants_of(claim, results, lambda _pool, _name: device)[results.index(result)]

    async def _nodes_of(self, claim: ResourceClaim) -> list[str]:
        """Without the gate the scheduler does not name the node in the allocation, but binds the pod at once."""
        if node := allocated_node(claim):
            return [node]
        nodes = []
        for each in claim.status.reserved_for:
            if each.resource == "pods" and not each.api_group:
                with suppress(NotFound):
                    pod = await self._client.get(Pod, each.name, claim.namespace)
                    if pod.metadata.uid == each.uid and pod.spec.node_name:
                        nodes.append(pod.spec.node_name)
        return nodes

    async def _node(self, name: str) -> Node | None:
        with suppress(NotFound):
            return await self._client.get(Node, name)
        return None

    async def _list_leases(self) -> list[Lease]:
        return await self._client.list(Lease, self._client.default_namespace, label_selector=self._selector)


def _readable(leases: list[Lease]) -> list[Attachment]:
    found = []
    for each in leases:
        with suppress(DriverError):
            found.append(attachment_in(each))
    return found


def _with_attributes(grant: Grant, added: Any) -> Grant:
    if added is None:
        return grant
    try:
        typed_attributes(added)
    except ValueError as error:
        raise DriverError(f"bind() must return attributes or None: {error}") from None
    device = dataclasses.replace(grant.device, attributes={**grant.device.attributes, **added})
    return dataclasses.replace(grant, device=device)

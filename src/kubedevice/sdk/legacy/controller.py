"""A driver's control-plane controller, which allocates its claims in the classic DRA of Kubernetes 1.30 and 1.31.

No later release has that API. One instance serves the whole cluster.
"""

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence, Set

from msgspec import ValidationError, convert
from msgspec.structs import replace

from kubedevice.kube import ApiError, Client, Informer, WorkQueue, connect, record_event
from kubedevice.kube.legacy import following_client
from kubedevice.model.claims import Allocation, ClaimStatus, Consumer, DeviceAllocation, DeviceResult, ResourceClaim
from kubedevice.model.codec import encode
from kubedevice.model.core import Node, Pod
from kubedevice.model.legacy.translation import is_immediate
from kubedevice.model.legacy.v1alpha2 import MAX_NODES, ClaimSchedulingStatus, PodSchedulingContext, SchedulingStatus
from kubedevice.model.meta import Json, Object
from kubedevice.model.selectors import only_node
from kubedevice.sdk.api.driver import Returns, call
from kubedevice.sdk.api.errors import DriverError
from kubedevice.system.tasks import Background

log = logging.getLogger(__name__)

RECHECK_SECONDS = 30.0


Choice = Sequence[tuple[str, str, str]]
"""Devices, each as its request, its pool and its name."""


class ClassicController(ABC):
    """The base class of a controller that allocates its driver's claims. Set `name`, and write `choose`.

    Each method may be `async def` or `def`, and gets the claim as JSON in the shape of `resource.k8s.io/v1`. Calls
    come one at a time. One that raises is reported in an event, and tried again.
    """

    name: str
    """The driver's, which its claims have in `spec.controller`, or in 1.30 their classes in `driverName`."""

    @abstractmethod
    def choose(self, claim: Json, node: str, taken: Set[tuple[str, str]]) -> Returns[Choice | None]:
        """What the claim would get on that node, or None. It must change nothing.

        `taken` has the pool and the name of each device that other claims hold.
        """

    def attach(self, claim: Json, node: str, devices: Choice) -> Returns[None]:
        """Sets up what was chosen, before the claim shows it. After a failure it may be called again with others."""
        return None

    def detach(self, claim: Json) -> Returns[None]:
        """Undoes `attach`. It may be called twice, or for a claim whose allocation was never stored."""
        return None

    def run(self) -> None:
        """Serves the cluster of the kubeconfig, or of the pod that it is in, until the process is ended."""

        async def serve() -> None:
            async with connect() as client, running_control_plane(client, self):
                await asyncio.Future()

        asyncio.run(serve())


@contextlib.asynccontextmanager
async def running_control_plane(client: Client, allocator: ClassicController) -> AsyncIterator[None]:
    """Raises ApiError if the cluster has no classic DRA."""
    async with contextlib.AsyncExitStack() as stack:
        if (release := await client.release()) and release.has_v1alpha2:
            client = await stack.enter_async_context(following_client(client))
        controller = _Controller(client, allocator)
        for informer in (controller.contexts, controller.claims):
            await stack.enter_async_context(informer)
        background = await stack.enter_async_context(Background())
        for work in (controller.run(), controller.recheck()):
            background.start(work)
        yield


def _allocation(driver: str, node: str, choice: object) -> Allocation:
    """Checks what `choose` has returned. Raises DriverError."""
    try:
        devices = convert(choice, list[tuple[str, str, str]])
    except ValidationError as error:
        raise DriverError(f"choose() must return None or a list of (request, pool, device): {error}") from None
    results = tuple(DeviceResult(request, driver, pool, device) for request, pool, device in devices)
    return Allocation(DeviceAllocation(results), only_node(node), controller=driver)


class _Controller:
    def __init__(self, client: Client, allocator: ClassicController) -> None:
        self._client, self._allocator = client, allocator
        self._finalizer = f"{allocator.name}/deletion-protection"
        self._queue = WorkQueue[tuple[str, str, str]]()
        self._granted: dict[str, Allocation] = {}
        """By claim uid, ahead of the informer."""
        self.contexts = Informer(client, PodSchedulingContext, on_change=lambda _, new: self._look_at(new))
        self.claims = Informer(client, ResourceClaim, on_change=self._claim_changed)

    async def run(self) -> None:
        await self._queue.run(self._handle)

    async def recheck(self) -> None:
        """A node may become suitable in ways that only the driver knows."""
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            self._look_at_all()

    def _look_at(self, obj: Object | None) -> None:
        if obj:
            self._queue.add((type(obj).__name__, *obj.key))

    def _look_at_all(self) -> None:
        for each in (*self.contexts.objects.values(), *filter(self._is_immediate, self.claims.objects.values())):
            self._look_at(each)

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new and new.status.allocation and new.status.allocation.controller == self._allocator.name:
            self._granted[new.metadata.uid] = new.status.allocation
        elif old and (old.status.allocation or not new) and self._granted.pop(old.metadata.uid, None):
            self._look_at_all()
        if new and (self._finalizer in new.metadata.finalizers or self._is_immediate(new)):
            self._look_at(new)

    def _is_ours_to_allocate(self, claim: ResourceClaim) -> bool:
        is_open = not claim.status.allocation and not claim.metadata.deletion_timestamp
        return is_open and claim.spec.controller == self._allocator.name

    def _is_immediate(self, claim: ResourceClaim) -> bool:
        return self._is_ours_to_allocate(claim) and is_immediate(claim.metadata)

    async def _handle(self, item: tuple[str, str, str]) -> None:
        kind, key = item[0], item[1:]
        obj = self.claims.objects.get(key) if kind == ResourceClaim.__name__ else self.contexts.objects.get(key)
        try:
            if isinstance(obj, ResourceClaim):
                await self._tend(await self._client.get(ResourceClaim, obj.name, obj.namespace))
            elif obj:
                await self._negotiate(obj)
        except DriverError as error:
            log.warning("%s %s will be tried again: %s", kind, "/".join(key), error)
            if obj:
                await record_event(self._client, obj, "Warning", "Failed", str(error), self._allocator.name)
            raise ApiError(0, "DriverFailed", str(error)) from error

    async def _negotiate(self, context: PodSchedulingContext) -> None:
        pod = await self._client.get(Pod, context.name, context.namespace)
        is_its_own = any(each.uid == pod.metadata.uid for each in context.metadata.owner_references)
        claims = await self._open_claims(pod) if is_its_own and not pod.metadata.deletion_timestamp else {}
        if not claims:
            return
        distinct, selected = list({each.name: each for each in claims.values()}.values()), context.spec.selected_node
        nodes = dict.fromkeys(filter(None, (selected, *context.spec.potential_nodes)))
        choices = {node: await self._choose_all(distinct, node) for node in nodes}
        for claim, allocation in zip(distinct, choices.get(selected) or (), strict=False):
            await self._allocate(claim, selected, allocation, (Consumer("", "pods", pod.name, pod.metadata.uid),))
        unsuitable = tuple(sorted([node for node, choice in choices.items() if choice is None][:MAX_NODES]))
        entries = {each.name: each for each in context.status.resource_claims}
        entries |= {name: ClaimSchedulingStatus(name, unsuitable) for name in claims}
        if (status := SchedulingStatus(tuple(entries.values()))) != context.status:
            await self._client.update_status(replace(context, status=status))

    async def _open_claims(self, pod: Pod) -> dict[str, ResourceClaim]:
        """Read afresh, since the informer may not have heard of our last allocation."""
        names = {entry.name: name for entry in pod.spec.resource_claims if (name := pod.claim_name(entry))}
        claims = {entry: await self._client.get(ResourceClaim, name, pod.namespace) for entry, name in names.items()}
        return {entry: claim for entry, claim in claims.items() if self._is_ours_to_allocate(claim)}

    async def _choose_all(self, claims: Sequence[ResourceClaim], node: str) -> list[Allocation] | None:
        chosen: list[Allocation] = []
        for claim in claims:
            held = (each for allocation in (*self._granted.values(), *chosen) for each in allocation.devices.results)
            taken = frozenset((each.pool, each.device) for each in held)
            if (choice := await call(self._allocator, "choose", encode(claim), node, taken)) is None:
                return None
            chosen.append(_allocation(self._allocator.name, node, choice))
        return chosen

    async def _allocate(
        self, claim: ResourceClaim, node: str, allocation: Allocation, consumers: tuple[Consumer, ...]
    ) -> None:
        claim = await self._set_finalizer(claim, True)
        devices = [(each.request, each.pool, each.device) for each in allocation.devices.results]
        await call(self._allocator, "attach", encode(claim), node, devices)
        self._granted[claim.metadata.uid] = allocation
        try:
            await self._client.update_status(replace(claim, status=ClaimStatus(allocation, consumers)))
        except ApiError:
            self._granted.pop(claim.metadata.uid, None)
            raise

    async def _tend(self, claim: ResourceClaim) -> None:
        if claim.status.reserved_for:
            return
        if claim.metadata.deletion_timestamp or claim.status.deallocation_requested:
            await call(self._allocator, "detach", encode(claim))
            if claim.status.allocation:
                claim = await self._client.update_status(replace(claim, status=ClaimStatus()))
            await self._set_finalizer(claim, False)
        elif self._is_immediate(claim):
            for node in await self._client.list(Node):
                if chosen := await self._choose_all([claim], node.name):
                    await self._allocate(claim, node.name, chosen[0], ())
                    break

    async def _set_finalizer(self, claim: ResourceClaim, wanted: bool) -> ResourceClaim:
        if (self._finalizer in claim.metadata.finalizers) == wanted:
            return claim
        finalizers = (
            *(each for each in claim.metadata.finalizers if each != self._finalizer),
            *[self._finalizer] * wanted,
        )
        return await self._client.update(replace(claim, metadata=replace(claim.metadata, finalizers=finalizers)))

"""Prepares the devices that the kubelet allocates, answers it, and releases them again."""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

from msgspec import field

from kubedevice.cdi.spec import ContainerEdits
from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Claim, Grant
from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.device_plugin.kubelet_view import KubeletView
from kubedevice.sdk.device_plugin.lifetime import (
    Allocation,
    DeviceId,
    Evidence,
    PodResourcesSnapshot,
)
from kubedevice.sdk.device_plugin.resources import Ownership, ResourceIndex, id_of, resource_of
from kubedevice.sdk.state.cdi_edits import prepared_devices
from kubedevice.sdk.state.checkpoint import Stamp
from kubedevice.sdk.state.manager import StateManager
from kubedevice.sdk.state.prepared import PLUGIN_UID_PREFIX, Api, PreparedClaim, api_of
from kubedevice.system.files import Identity, StateFile, identity, load_state, remove, save_state
from kubedevice.system.tasks import Background
from kubedevice.wire.device_plugin import Allocated, MountSpec, NodeSpec, can_carry_cdi

log = logging.getLogger(__name__)


class _File(StateFile):
    format: Literal[1]
    owners: dict[str, list[str]] = field(name="witnesses")


class InitContainerOwners:
    """The file that says which pods may own each allocation that pod resources do not list: an init container's.

    It is for a successor that cannot rely on the kubelet's checkpoint. Other processes keep theirs in it too.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._ours: dict[str, list[str]] | None = None
        self._loaded: tuple[Identity | None, dict[str, list[str]]] = None, {}

    def load(self) -> dict[str, list[str]]:
        if (version := identity(self._path)) != self._loaded[0]:
            found = load_state(self._path, _File, "only the kubelet's checkpoint tells of init containers")
            self._loaded = version, found.owners if found else {}
        return self._loaded[1]

    async def save(self, allocations: Collection[Allocation], state: StateManager) -> None:
        if (ours := {each.uid: sorted(each.owners) for each in allocations if each.owners}) == self._ours:
            return
        try:
            async with state.lock(self._path.name):
                others = {claim.uid for claim, _ in state.claims()} - {each.uid for each in allocations}
                if owners := {uid: pods for uid, pods in self.load().items() if uid in others} | ours:
                    save_state(self._path, _File(1, owners))
                else:
                    remove(self._path)
            self._ours = ours
        except OSError as error:
            log.warning("cannot write %s: %s", self._path, error)


_PLAIN_MOUNT_OPTIONS = {"bind", "rbind", "ro", "rw"}


def _beyond_plain(edits: ContainerEdits) -> Iterator[str]:
    if edits.hooks:
        yield "hooks"
    if edits.additional_gids:
        yield "groups"
    if edits.net_devices:
        yield "network devices"
    if any(each.type not in ("", "bind") or set(each.options) - _PLAIN_MOUNT_OPTIONS for each in edits.mounts):
        yield "mount types or options"
    if any(each.type or (each.file_mode, each.uid, each.gid) != (None, None, None) for each in edits.device_nodes):
        yield "a device node's type, mode or owner"


def _cdi_only_parts(prepared: PreparedClaim) -> list[str]:
    return sorted({part for each in prepared.devices for part in _beyond_plain(each.result.edits)})


def _forbids_cdi(settings: Settings) -> bool:
    return settings.plugin_response == "plain" or not can_carry_cdi(settings.plugin_version)


def uses_cdi(settings: Settings, prepared: PreparedClaim) -> bool:
    return not _forbids_cdi(settings) and (settings.plugin_response == "cdi" or bool(_cdi_only_parts(prepared)))


def response_for(settings: Settings, driver: str, prepared: PreparedClaim) -> Allocated:
    """The answer to Allocate. It raises DriverError rather than leave out an edit."""
    if uses_cdi(settings, prepared):
        ids = (each for device in prepared_devices(driver, prepared) for each in device.cdi_ids)
        return Allocated(cdi_ids=tuple(dict.fromkeys(ids)))
    foreign = tuple(dict.fromkeys(each for held in prepared.devices for each in held.result.foreign_ids))
    if lost := _cdi_only_parts(prepared) + ["cdi_devices"] * bool(foreign and _forbids_cdi(settings)):
        raise DriverError(f"a response without CDI cannot carry {', '.join(lost)}")
    edits = [each.result.edits for each in prepared.devices]
    # Where two devices set one variable or path the later wins, as in CDI.
    nodes = {node.path: node for each in edits for node in each.device_nodes}
    mounts = {mount.container_path: mount for each in edits for mount in each.mounts}
    return Allocated(
        env=dict(variable.split("=", 1) for each in edits for variable in each.env),
        mounts=tuple(MountSpec(path, each.host_path, "ro" in each.options) for path, each in mounts.items()),
        nodes=tuple(NodeSpec(path, each.host_path or path, each.permissions or "rwm") for path, each in nodes.items()),
        cdi_ids=foreign,
    )


SHUN_SECONDS = 600.0


class AllocationManager:
    """Keeps an allocation for each set of devices that a container was given.

    Another instance may make and end them too. The driver works in `background`, so that nobody waits for a device
    but those who want it, and not for long.
    """

    def __init__(
        self, context: DriverContext, index: ResourceIndex, kubelet: KubeletView, background: Background
    ) -> None:
        self._context, self._index, self._state = context, index, context.state
        self._kubelet, self._background, self._timings = kubelet, background, context.settings.timings
        self.listeners: list[Callable[[], None]] = []
        self.by_uid: dict[str, Allocation] = {}
        self._releases: dict[Allocation, asyncio.Task[None]] = {}
        self._allocating: dict[str, asyncio.Task[None]] = {}
        self._failed_at: dict[str, float] = {}
        """Both by the device's name."""
        self.owners = InitContainerOwners(context.paths.driver_dir(context.driver.name) / "init-containers.json")
        self._ownership = Ownership(context.paths.driver_dir(context.driver.name), self._timings)
        self._state.needs_cdi = lambda each: api_of(each.claim) is Api.DRA or uses_cdi(context.settings, each)

    def close(self) -> None:
        self._ownership.close()

    def held(self) -> dict[str, Device]:
        """The devices that are allocated, by name."""
        return {each.name: each for each in self._allocated().values()}

    def withdrawn(self, resource: str) -> set[str]:
        """The names of the resource's devices that the kubelet takes for free, although they are not."""
        guard, held = self._context.guard, {each.name: id for id, each in self._allocated().items()}
        # Without pod resources we learn that a pod has ended only during an Allocate, so one must be able to come.
        learns = self._kubelet.answers

        def is_withdrawn(device: Device) -> bool:
            if device.name in held:  # perhaps by an earlier id, as after a replug
                return learns and held[device.name] != self._id(device)
            is_overlapped = any(learns or each.api is Api.DRA for each in guard.overlapping(device))
            return is_overlapped or guard.is_kept_from(device, Api.DEVICE_PLUGIN)

        return {each.name for each in self._index.resources.get(resource, {}).values() if is_withdrawn(each)}

    def note_pods(self, snapshot: PodResourcesSnapshot) -> None:
        """Tell the guard which pod has which device, so that a refusal can name it."""
        allocated = self._allocated()
        devices = ((allocated.get(id) or self._index.given_out_as(*id), pod) for id, pod in snapshot.pods.items())
        self._context.guard.pods = {device.name: pod for device, pod in devices if device}

    def stuck(self) -> set[str]:
        """The names of devices whose release fails or takes too long."""
        return {name for allocation in self.by_uid.values() if allocation.failure for name in allocation.names}

    def drawbacks(self) -> dict[str, tuple[int, float]]:
        """By name, for devices that another one should be preferred to. The greater, the worse."""
        since = time.monotonic() - SHUN_SECONDS
        self._failed_at = {name: when for name, when in self._failed_at.items() if when > since}
        busy = (name for each in self.by_uid.values() if each.workers or each.ended for name in each.names)
        return (
            dict.fromkeys(self.held(), (1, 0.0))
            | dict.fromkeys(busy, (2, 0.0))
            | {name: (3, when) for name, when in self._failed_at.items()}
            | dict.fromkeys(self.stuck(), (4, 0.0))
        )

    def note_free(self, resource: str, ids: Iterable[str]) -> None:
        free = {(resource, id) for id in ids}
        for allocation in self.by_uid.values():
            allocation.was_offered |= not free.isdisjoint(allocation.devices)

    async def allocate(self, resource: str, ids: Sequence[str]) -> Allocated:
        """Prepares the devices for one container, and answers the kubelet. Raises DriverError or OSError."""
        if not (devices := self._index.find(resource, ids)):
            return Allocated()
        names = [each.name for each in devices]
        answer: asyncio.Future[Allocated] = asyncio.get_running_loop().create_future()

        async def work() -> None:
            try:
                await self._allocate(holder(resource, ids), devices, answer)
            except Exception as error:
                self._failed_at.update(dict.fromkeys(names, time.monotonic()))
                if not answer.done():
                    answer.set_exception(error)
            finally:
                answer.cancel()
                for name in names:
                    del self._allocating[name]

        deadline = asyncio.timeout(seconds := self._timings.allocate)
        try:
            async with deadline:
                while earlier := {self._allocating[name] for name in names if name in self._allocating}:
                    await asyncio.wait(earlier)
                self._allocating.update(dict.fromkeys(names, self._background.start(work())))
                return await answer
        except TimeoutError:
            if not deadline.expired():
                raise
            self._failed_at.update(dict.fromkeys(names, time.monotonic()))
            raise DriverError(f"preparing {', '.join(names)} takes longer than {seconds:g} s") from None

    def grants(self, resource: str, ids: Sequence[str]) -> list[Grant]:
        """The grants for a container's devices, as they were prepared if they were. Raises DriverError."""
        claim = holder(resource, ids)
        prepared = self._state.get(claim.uid)
        return prepared.grants if prepared else self.new_grants(claim, self._index.find(resource, ids))

    def new_grants(self, claim: Claim, devices: Sequence[Device]) -> list[Grant]:
        return [Grant(id=f"{claim.uid}-{each.name}", device=each, pool=self._context.node_name) for each in devices]

    def follow_checkpoint(self) -> None:
        """Takes on what an earlier or another instance has allocated of our resources, and drops what it released."""
        before = dict(self.by_uid)
        try:
            self._ownership.serve(self._index.resources if self._context.settings.serves_device_plugin else ())
            stamps = {claim.uid: stamp for claim, stamp in self._state.claims() if self._is_ours(claim)}
            for uid in before.keys() - stamps.keys():
                if not before[uid].workers:
                    del self.by_uid[uid]
            for uid, stamp in stamps.items():
                is_news = uid not in before or (before[uid].stamp != stamp and not before[uid].workers)
                if is_news and (prepared := self._state.get(uid)):
                    self.by_uid[uid] = self._adopted(prepared, stamp)
        except (DriverError, OSError) as error:
            log.warning("cannot read the checkpoint: %s", error)
        if self.by_uid != before:
            self.changed()

    async def prepare_again(self, allocation: Allocation, claim: Claim) -> None:
        """Sets the devices up anew, as after a reboot. The caller holds the claim's lock."""
        allocation.workers += 1
        try:
            devices = self._index.find(claim.name, (id for _, id in allocation.devices))
            await self._acquire(claim, devices, keep=True)
            allocation.devices = self._by_id(devices)
        finally:
            allocation.workers -= 1
            allocation.stamp = self._state.stamp(allocation.uid)

    def release(self, allocation: Allocation) -> asyncio.Task[None]:
        """Begins to release an allocation, unless that has begun. The task ends when it has succeeded or failed."""
        if allocation not in self._releases:
            allocation.ended = allocation.ended or time.monotonic()
            self._releases[allocation] = self._background.start(self._release(allocation))
        return self._releases[allocation]

    def changed(self) -> None:
        for listener in self.listeners:
            listener()

    def _adopted(self, prepared: PreparedClaim, stamp: Stamp) -> Allocation:
        """Its maker has had time to save any owners, unless the record is new."""
        uid, age = prepared.claim.uid, max(0, time.time() - stamp[1] / 1e9)
        allocation = Allocation(uid, self._by_id(each.device for each in prepared.grants), stamp=stamp)
        if age > self._timings.admission:
            allocation.owners = frozenset(self.owners.load().get(uid, ()))
        return allocation

    def _is_ours(self, claim: Claim) -> bool:
        def is_wanted() -> bool:
            prepared = self._state.get(claim.uid)
            ours = self._context.inventory.devices
            hardware = {name for each in ours.values() for name in each.device.hardware}
            devices = [each.device for each in prepared.grants] if prepared else []
            return any(each.name in ours or not hardware.isdisjoint(each.hardware) for each in devices)

        return api_of(claim) is Api.DEVICE_PLUGIN and self._ownership.covers(claim.name, is_wanted)

    @asynccontextmanager
    async def _working_on(self, allocation: Allocation) -> AsyncIterator[None]:
        allocation.workers += 1
        try:
            async with self._state.lock(allocation.uid):
                yield
        finally:
            allocation.workers -= 1

    async def _allocate(self, claim: Claim, devices: Sequence[Device], answer: asyncio.Future[Allocated]) -> None:
        """If `answer` is cancelled, the pod has been refused."""
        self.follow_checkpoint()
        earlier_owners = await self._make_way(wanted := self._by_id(devices))
        is_unwanted = claim.uid not in self.by_uid
        allocation = self.by_uid.setdefault(claim.uid, Allocation(claim.uid, wanted, earlier_owners=earlier_owners))
        try:
            async with self._working_on(allocation):
                prepared = await self._take(allocation, claim, devices, keep=not is_unwanted)
            response = response_for(self._context.settings, self._context.driver.name, prepared)
            if not answer.done():
                answer.set_result(response)
                is_unwanted, allocation.ended, allocation.failure = False, None, ""
            for each in devices:
                self._failed_at.pop(each.name, None)
        except asyncio.CancelledError:
            is_unwanted = False  # the next process sees to it
            raise
        finally:
            allocation.granted, allocation.was_offered = time.monotonic(), False
            if is_unwanted:
                await asyncio.wait([self.release(allocation)], timeout=self._timings.unprepare)
            self.changed()

    async def _take(self, allocation: Allocation, claim: Claim, devices: Sequence[Device], keep: bool) -> PreparedClaim:
        try:
            if (prepared := self._state.get(claim.uid)) and self._state.is_current(prepared):
                await self._state.hand_over(prepared)
                return prepared
            return await self._acquire(claim, devices, keep)
        finally:
            allocation.stamp = self._state.stamp(claim.uid)

    async def _acquire(self, claim: Claim, devices: Sequence[Device], keep: bool) -> PreparedClaim:
        prepared = await self._state.acquire(claim, self.new_grants(claim, devices), keep)
        log.info("prepared %s for %s", ", ".join(each.name for each in devices), claim.name)
        return prepared

    def _allocated(self) -> dict[DeviceId, Device]:
        return {id: each for allocation in self.by_uid.values() for id, each in allocation.devices.items()}

    def _by_id(self, devices: Iterable[Device]) -> dict[DeviceId, Device]:
        return {self._id(each): each for each in devices}

    def _id(self, device: Device) -> DeviceId:
        return resource_of(self._context.driver.name, device), id_of(device)

    async def _make_way(self, wanted: dict[DeviceId, Device]) -> frozenset[str]:
        """What the last holder left is undone before the next one's set-up, never after it. Returns its owners."""
        names = {each.name for each in wanted.values()}
        overlapping = {use.holder.uid for each in wanted.values() for use in self._context.guard.overlapping(each)}
        earlier = [
            allocation
            for allocation in self.by_uid.values()
            if allocation.uid in overlapping
            or any(id in wanted or each.name in names for id, each in allocation.devices.items())
        ]
        if not earlier:
            return frozenset()
        if snapshot := await self._kubelet.snapshot():
            self.note_pods(snapshot)
        is_plain_reuse = all(each.is_surely_over and not wanted.keys().isdisjoint(each.devices) for each in earlier)
        checkpoint = None if is_plain_reuse else await self._kubelet.fresh_checkpoint()
        evidence, over = Evidence(snapshot, checkpoint, time.monotonic(), self._timings), []
        for allocation in earlier:
            if not wanted.keys().isdisjoint(allocation.devices):
                is_over = evidence.gives_way(allocation)
            elif not (is_over := evidence.has_ended(allocation)) and not names.isdisjoint(allocation.names):
                raise DriverError(f"a pod still holds {allocation.label} by an earlier id{self._doubt(snapshot)}")
            if is_over:
                over.append(allocation)
        for allocation in over:
            if not (await asyncio.wait([self.release(allocation)], timeout=self._timings.unprepare))[0]:
                self._note_stuck(allocation)
            if self.by_uid.get(allocation.uid) is allocation and allocation.failure:
                raise DriverError(f"cannot release {allocation.label} from its last pod: {allocation.failure}")
        self.follow_checkpoint()
        return frozenset(pod for allocation in over for pod in allocation.owners or ())

    def _doubt(self, snapshot: PodResourcesSnapshot | None) -> str:
        return "" if snapshot else f", for all we know: {self._context.paths.pod_resources_socket} does not answer"

    async def _release(self, allocation: Allocation) -> None:
        timer = asyncio.get_running_loop().call_later(self._timings.unprepare, self._note_stuck, allocation)
        try:
            async with self._working_on(allocation):
                if self.by_uid.get(allocation.uid) is not allocation:
                    return
                if (stamp := self._state.stamp(allocation.uid)) not in (allocation.stamp, None):
                    allocation.failure = ""
                    return  # another instance has just given the devices out anew
                try:
                    await self._state.release(allocation.uid)
                finally:
                    allocation.stamp = self._state.stamp(allocation.uid)
            del self.by_uid[allocation.uid]
            if stamp:
                log.info("released %s", allocation.label)
            self.changed()
        except (DriverError, OSError) as error:
            self._note_stuck(allocation, str(error))
        finally:
            timer.cancel()
            del self._releases[allocation]

    def _note_stuck(self, allocation: Allocation, cause: str = "") -> None:
        cause = cause or f"unprepare() takes longer than {self._timings.unprepare:g} s"
        is_news, allocation.failure = not allocation.failure, cause
        if is_news:
            log.warning("%s is unhealthy until it can be released: %s", allocation.label, cause)
            self.changed()


def holder(resource: str, ids: Collection[str]) -> Claim:
    """The stand-in for a claim under which an allocation is checkpointed.

    The same devices give the same uid, and so the CDI ids that the kubelet has saved stay good.
    """
    digest = hashlib.sha256("\0".join([resource, *sorted(set(ids))]).encode()).hexdigest()
    return Claim(uid=f"{PLUGIN_UID_PREFIX}{digest[:20]}", namespace="", name=resource)

"""Takes the kubelet's allocations through the ledger, and gives them up again.

Keeps the witnesses of init containers' leases, for a successor that cannot rely on the kubelet's checkpoint.

From prepared grants to the answer to Allocate.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

from kubedevice.cdi.spec import ContainerEdits
from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Claim, Grant
from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.device_plugin import lifetime
from kubedevice.sdk.device_plugin.kubelet_view import KubeletView
from kubedevice.sdk.device_plugin.lifetime import (
    Allocation,
    DeviceId,
    PodResourcesSnapshot,
    gives_way,
    has_ended,
    is_surely_over,
)
from kubedevice.sdk.device_plugin.resources import Ownership, ResourceIndex, id_of, resource_of
from kubedevice.sdk.state.checkpoint import Stamp
from kubedevice.sdk.state.manager import StateManager
from kubedevice.sdk.state.prepared import PLUGIN_UID_PREFIX, PreparedClaim, is_plugin_holder, prepared_devices
from kubedevice.system.files import Identity, StateFile, identity, load_state, remove, save_state
from kubedevice.system.tasks import Background
from kubedevice.wire.device_plugin import Allocated, MountSpec, NodeSpec, can_carry_cdi

log = logging.getLogger(__name__)


class _File(StateFile):
    format: Literal[1]
    witnesses: dict[str, list[str]]


class InitContainerOwners:
    """Other processes keep their leases in it too."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._ours: dict[str, list[str]] | None = None
        self._loaded: tuple[Identity | None, dict[str, list[str]]] = None, {}

    def load(self) -> dict[str, list[str]]:
        if (version := identity(self._path)) != self._loaded[0]:
            found = load_state(self._path, _File, "only the kubelet's checkpoint tells of init containers")
            self._loaded = version, found.witnesses if found else {}
        return self._loaded[1]

    async def save(self, leases: Collection[Allocation], ledger: StateManager) -> None:
        if (ours := {each.uid: sorted(each.witnesses) for each in leases if each.witnesses}) == self._ours:
            return
        try:
            async with ledger.turn(self._path.name):
                others = {claim.uid for claim, _ in ledger.claims()} - {each.uid for each in leases}
                if witnesses := {uid: pods for uid, pods in self.load().items() if uid in others} | ours:
                    save_state(self._path, _File(1, witnesses))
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


def _cdi_only_parts(holding: PreparedClaim) -> list[str]:
    return sorted({part for each in holding.held for part in _beyond_plain(each.outcome.edits)})


def _forbids_cdi(settings: Settings) -> bool:
    return settings.plugin_response == "plain" or not can_carry_cdi(settings.plugin_version)


def uses_cdi(settings: Settings, holding: PreparedClaim) -> bool:
    return not _forbids_cdi(settings) and (settings.plugin_response == "cdi" or bool(_cdi_only_parts(holding)))


def response_for(settings: Settings, driver: str, holding: PreparedClaim) -> Allocated:
    """Raises DriverError rather than leave out an edit."""
    if uses_cdi(settings, holding):
        ids = (each for device in prepared_devices(driver, holding) for each in device.cdi_ids)
        return Allocated(cdi_ids=tuple(dict.fromkeys(ids)))
    foreign = tuple(dict.fromkeys(each for held in holding.held for each in held.outcome.foreign_ids))
    if lost := _cdi_only_parts(holding) + ["cdi_devices"] * bool(foreign and _forbids_cdi(settings)):
        raise DriverError(f"a response without CDI cannot carry {', '.join(lost)}")
    edits = [each.outcome.edits for each in holding.held]
    # Where two devices set one variable or path the later wins, as in CDI.
    nodes = {node.path: node for each in edits for node in each.device_nodes}
    mounts = {mount.container_path: mount for each in edits for mount in each.mounts}
    return Allocated(
        env=dict(variable.split("=", 1) for each in edits for variable in each.env),
        mounts=tuple(MountSpec(path, each.host_path, "ro" in each.options) for path, each in mounts.items()),
        nodes=tuple(NodeSpec(path, each.host_path or path, each.permissions or "rwm") for path, each in nodes.items()),
        cdi_ids=foreign,
    )


ALLOCATE_SECONDS = 30.0
"""The kubelet sets no deadline, and admits no other pod while it waits."""
RELEASE_SECONDS = 10.0
"""Until then a pod waits for the device. Withholding it sooner would fail pods that are already on their way."""
SHUN_SECONDS = 600.0


class AllocationManager:
    """One holding for each set of devices that a container was given. Another instance may make and end them too.

    The driver works in `background`, so that nobody waits for a device but those who want it, and not for long.
    """

    def __init__(
        self, core: DriverContext, catalog: ResourceIndex, kubelet: KubeletView, background: Background
    ) -> None:
        self._core, self._catalog, self._ledger = core, catalog, core.ledger
        self._kubelet, self._background = kubelet, background
        self.listeners: list[Callable[[], None]] = []
        self.leases: dict[str, Allocation] = {}
        self._releases: dict[Allocation, asyncio.Task[None]] = {}
        self._allocating: dict[str, asyncio.Task[None]] = {}
        self._failed_at: dict[str, float] = {}
        """Both by the device's name."""
        self.witnesses = InitContainerOwners(core.paths.driver_dir(core.driver.name) / "init-containers.json")
        self._ownership = Ownership(core.paths.driver_dir(core.driver.name))
        self._ledger.needs_cdi = lambda each: not is_plugin_holder(each.claim) or uses_cdi(core.settings, each)

    def close(self) -> None:
        self._ownership.close()

    def held(self) -> dict[str, Device]:
        """By name."""
        return {each.name: each for each in self._leased().values()}

    def withdrawn(self, resource: str) -> set[str]:
        """The names of the resource's devices that the kubelet takes for free, although they are not."""
        arbiter, held = self._core.arbiter, {each.name: id for id, each in self._leased().items()}
        # Without pod resources we learn that a pod has ended only during an Allocate, so one must be able to come.
        learns = self._kubelet.answers

        def is_withdrawn(device: Device) -> bool:
            if device.name in held:  # perhaps by an earlier id, as after a replug
                return learns and held[device.name] != self._id(device)
            rivals = arbiter.overlapping(device)
            return arbiter.is_kept_from(device, for_plugin=True) or any(learns or not each.by_plugin for each in rivals)

        return {each.name for each in self._catalog.resources.get(resource, {}).values() if is_withdrawn(each)}

    def note_pods(self, census: PodResourcesSnapshot) -> None:
        """Tell the arbiter which pod has which device, so that a refusal can name it."""
        leased = self._leased()
        devices = ((leased.get(id) or self._catalog.given_out_as(*id), pod) for id, pod in census.pods.items())
        self._core.arbiter.pods = {device.name: pod for device, pod in devices if device}

    def stuck(self) -> set[str]:
        """The names of devices whose release fails or takes too long."""
        return {name for lease in self.leases.values() if lease.failure for name in lease.names}

    def drawbacks(self) -> dict[str, tuple[int, float]]:
        """By name, for devices that another one should be preferred to. The greater, the worse."""
        since = time.monotonic() - SHUN_SECONDS
        self._failed_at = {name: when for name, when in self._failed_at.items() if when > since}
        busy = (name for each in self.leases.values() if each.workers or each.ended for name in each.names)
        return (
            dict.fromkeys(self.held(), (1, 0.0))
            | dict.fromkeys(busy, (2, 0.0))
            | {name: (3, when) for name, when in self._failed_at.items()}
            | dict.fromkeys(self.stuck(), (4, 0.0))
        )

    def note_free(self, resource: str, ids: Iterable[str]) -> None:
        free = {(resource, id) for id in ids}
        for lease in self.leases.values():
            lease.was_offered |= not free.isdisjoint(lease.devices)

    async def allocate(self, resource: str, ids: Sequence[str]) -> Allocated:
        """Raises DriverError or OSError."""
        if not (devices := self._catalog.find(resource, ids)):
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

        deadline = asyncio.timeout(ALLOCATE_SECONDS)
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
            raise DriverError(f"preparing {', '.join(names)} takes longer than {ALLOCATE_SECONDS:g} s") from None

    def grants(self, resource: str, ids: Sequence[str]) -> list[Grant]:
        """Raises DriverError."""
        claim = holder(resource, ids)
        holding = self._ledger.holding(claim.uid)
        return holding.grants if holding else self.new_grants(claim, self._catalog.find(resource, ids))

    def new_grants(self, claim: Claim, devices: Sequence[Device]) -> list[Grant]:
        return [Grant(id=f"{claim.uid}-{each.name}", device=each, pool=self._core.node_name) for each in devices]

    def follow_ledger(self) -> None:
        """Take on the holdings of our resources that an earlier or another instance has made, and drop its releases."""
        before = dict(self.leases)
        try:
            self._ownership.serve(self._catalog.resources if self._core.settings.serves_device_plugin else ())
            stamps = {claim.uid: stamp for claim, stamp in self._ledger.claims() if self._is_ours(claim)}
            for uid in before.keys() - stamps.keys():
                if not before[uid].workers:
                    del self.leases[uid]
            for uid, stamp in stamps.items():
                is_news = uid not in before or (before[uid].stamp != stamp and not before[uid].workers)
                if is_news and (holding := self._ledger.holding(uid)):
                    self.leases[uid] = self._adopted(holding, stamp)
        except (DriverError, OSError) as error:
            log.warning("cannot read the checkpoint: %s", error)
        if self.leases != before:
            self.changed()

    async def prepare_again(self, lease: Allocation, claim: Claim) -> None:
        """In its turn."""
        lease.workers += 1
        try:
            devices = self._catalog.find(claim.name, (id for _, id in lease.devices))
            await self._acquire(claim, devices, keep=True)
            lease.devices = self._by_id(devices)
        finally:
            lease.workers -= 1
            lease.stamp = self._ledger.stamp(lease.uid)

    def release(self, lease: Allocation) -> asyncio.Task[None]:
        """Begins that, unless it has begun. The task ends when it has succeeded or failed."""
        if lease not in self._releases:
            lease.ended = lease.ended or time.monotonic()
            self._releases[lease] = self._background.start(self._release(lease))
        return self._releases[lease]

    def changed(self) -> None:
        for listener in self.listeners:
            listener()

    def _adopted(self, holding: PreparedClaim, stamp: Stamp) -> Allocation:
        """Its maker has had time to save any witnesses, unless the record is new."""
        uid, age = holding.claim.uid, max(0, time.time() - stamp[1] / 1e9)
        lease = Allocation(uid, self._by_id([each.device for each in holding.grants]), time.monotonic(), stamp=stamp)
        if age > lifetime.ADMISSION_SECONDS:
            lease.witnesses = frozenset(self.witnesses.load().get(uid, ()))
        return lease

    def _is_ours(self, claim: Claim) -> bool:
        def is_wanted() -> bool:
            holding = self._ledger.holding(claim.uid)
            offers = self._core.inventory.offers
            hardware = {name for each in offers.values() for name in each.device.hardware}
            devices = [each.device for each in holding.grants] if holding else []
            return any(each.name in offers or not hardware.isdisjoint(each.hardware) for each in devices)

        return is_plugin_holder(claim) and self._ownership.covers(claim.name, is_wanted)

    @asynccontextmanager
    async def _working_on(self, lease: Allocation) -> AsyncIterator[None]:
        lease.workers += 1
        try:
            async with self._ledger.turn(lease.uid):
                yield
        finally:
            lease.workers -= 1

    async def _allocate(self, claim: Claim, devices: Sequence[Device], answer: asyncio.Future[Allocated]) -> None:
        """If `answer` is cancelled, the pod has been refused."""
        self.follow_ledger()
        forerunners = await self._make_way(wanted := self._by_id(devices))
        is_unwanted = claim.uid not in self.leases
        lease = self.leases.setdefault(
            claim.uid, Allocation(claim.uid, wanted, time.monotonic(), forerunners=forerunners)
        )
        try:
            async with self._working_on(lease):
                holding = await self._take(lease, claim, devices, keep=not is_unwanted)
            response = response_for(self._core.settings, self._core.driver.name, holding)
            if not answer.done():
                answer.set_result(response)
                is_unwanted, lease.ended, lease.failure = False, None, ""
            for each in devices:
                self._failed_at.pop(each.name, None)
        except asyncio.CancelledError:
            is_unwanted = False  # the next process sees to it
            raise
        finally:
            lease.granted, lease.was_offered = time.monotonic(), False
            if is_unwanted:
                await asyncio.wait([self.release(lease)], timeout=RELEASE_SECONDS)
            self.changed()

    async def _take(self, lease: Allocation, claim: Claim, devices: Sequence[Device], keep: bool) -> PreparedClaim:
        try:
            if (holding := self._ledger.holding(claim.uid)) and self._ledger.is_current(holding):
                await self._ledger.hand_over(holding)
                return holding
            return await self._acquire(claim, devices, keep)
        finally:
            lease.stamp = self._ledger.stamp(claim.uid)

    async def _acquire(self, claim: Claim, devices: Sequence[Device], keep: bool) -> PreparedClaim:
        holding = await self._ledger.acquire(claim, self.new_grants(claim, devices), keep)
        log.info("prepared %s for %s", ", ".join(each.name for each in devices), claim.name)
        return holding

    def _leased(self) -> dict[DeviceId, Device]:
        return {id: each for lease in self.leases.values() for id, each in lease.devices.items()}

    def _by_id(self, devices: Sequence[Device]) -> dict[DeviceId, Device]:
        return {self._id(each): each for each in devices}

    def _id(self, device: Device) -> DeviceId:
        return resource_of(self._core.driver.name, device), id_of(device)

    async def _make_way(self, wanted: dict[DeviceId, Device]) -> frozenset[str]:
        """What the last holder left is undone before the next one's set-up, never after it. Returns its witnesses."""
        names = {each.name for each in wanted.values()}
        overlapping = {use.holder.uid for each in wanted.values() for use in self._core.arbiter.overlapping(each)}
        earlier = [
            lease
            for lease in self.leases.values()
            if lease.uid in overlapping or any(id in wanted or each.name in names for id, each in lease.devices.items())
        ]
        if not earlier:
            return frozenset()
        if census := await self._kubelet.census():
            self.note_pods(census)
        is_plain_reuse = all(is_surely_over(each) and not wanted.keys().isdisjoint(each.devices) for each in earlier)
        record = None if is_plain_reuse else await self._kubelet.fresh_record()
        now, over = time.monotonic(), []
        for lease in earlier:
            if not wanted.keys().isdisjoint(lease.devices):
                is_over = gives_way(lease, census, record, now)
            elif not (is_over := has_ended(lease, census, record, now)) and not names.isdisjoint(lease.names):
                raise DriverError(f"a pod still holds {', '.join(lease.names)} by an earlier id{self._doubt(census)}")
            if is_over:
                over.append(lease)
        for lease in over:
            if not (await asyncio.wait([self.release(lease)], timeout=RELEASE_SECONDS))[0]:
                self._note_stuck(lease)
            if self.leases.get(lease.uid) is lease and lease.failure:
                raise DriverError(f"cannot release {', '.join(lease.names)} from its last pod: {lease.failure}")
        self.follow_ledger()
        return frozenset(pod for lease in over for pod in lease.witnesses or ())

    def _doubt(self, census: PodResourcesSnapshot | None) -> str:
        return "" if census else f", for all we know: {self._core.paths.pod_resources_socket} does not answer"

    async def _release(self, lease: Allocation) -> None:
        timer = asyncio.get_running_loop().call_later(RELEASE_SECONDS, self._note_stuck, lease)
        try:
            async with self._working_on(lease):
                if self.leases.get(lease.uid) is not lease:
                    return
                if (stamp := self._ledger.stamp(lease.uid)) not in (lease.stamp, None):
                    lease.failure = ""
                    return  # another instance has just given the devices out anew
                try:
                    await self._ledger.release(lease.uid)
                finally:
                    lease.stamp = self._ledger.stamp(lease.uid)
            del self.leases[lease.uid]
            if stamp:
                log.info("released %s", ", ".join(lease.names))
            self.changed()
        except (DriverError, OSError) as error:
            self._note_stuck(lease, str(error))
        finally:
            timer.cancel()
            del self._releases[lease]

    def _note_stuck(self, lease: Allocation, cause: str = "") -> None:
        cause = cause or f"unprepare() takes longer than {RELEASE_SECONDS:g} s"
        is_news, lease.failure = not lease.failure, cause
        if is_news:
            log.warning("%s is unhealthy until it can be released: %s", ", ".join(lease.names), cause)
            self.changed()


def holder(resource: str, ids: Collection[str]) -> Claim:
    """The same devices give the same uid, and so the CDI ids that the kubelet has saved stay good."""
    digest = hashlib.sha256("\0".join([resource, *sorted(set(ids))]).encode()).hexdigest()
    return Claim(uid=f"{PLUGIN_UID_PREFIX}{digest[:20]}", namespace="", name=resource)

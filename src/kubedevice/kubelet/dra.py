"""The kubelet's side of DRA: the registered drivers, and which pods hold which claims."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from kubedevice.kube import ApiError, Client
from kubedevice.kubelet.health import DriverHealth
from kubedevice.kubelet.plugins import Refused
from kubedevice.kubelet.state_file import StateFile
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.meta import TRANSLATED
from kubedevice.model.releases import OPTIONAL_NODE_OPERATIONS, Release
from kubedevice.model.slices import ALL_NODE_OPERATIONS, NODE_PREPARE, NODE_UNPREPARE
from kubedevice.system.tasks import Background
from kubedevice.wire.dra import VERSIONS, DraClient
from kubedevice.wire.dra_manager_state import FILE_NAME, ClaimState, encode_claims, read_claims
from kubedevice.wire.values import ClaimRef, ClaimResult, PluginInfo, ResponseDevice, WireError

Verb = Literal["prepare", "unprepare"]
_OPERATIONS: dict[Verb, str] = {"prepare": NODE_PREPARE, "unprepare": NODE_UNPREPARE}
OnSilence = Callable[[str, bool], None]
"""Hears of a call that got no answer: the driver's name, and whether it was the deadline that ended the call."""


class ClaimError(Exception):
    """A pod's claims cannot be prepared or unprepared now. The message is for the user, and a retry may help."""


@dataclass(eq=False)
class _Instance:
    """One process of a driver. There are two during a rolling update."""

    client: DraClient
    connected: bool = True


class Drivers:
    """The registered DRA drivers, and calls to them with the checks that a kubelet makes of their answers.

    `on_presence` hears whether a driver has an instance that can be called, whenever that may have changed.
    """

    def __init__(
        self,
        call_timeout: float,
        release: Release,
        health: DriverHealth,
        on_presence: Callable[[str, bool], None],
        on_silence: OnSilence | None,
        client: Client,
        node_name: str,
    ) -> None:
        self._client, self._node_name, self._call_timeout, self._release = client, node_name, call_timeout, release
        self._health, self._on_presence, self._on_silence = health, on_presence, on_silence
        self._instances: dict[str, list[_Instance]] = {}

    @contextlib.asynccontextmanager
    async def register(self, info: PluginInfo, endpoint: Path) -> AsyncIterator[None]:
        if not info.name:
            raise Refused("the plugin has no name")
        instances = self._instances.setdefault(info.name, [])
        if any(each.client.socket == endpoint for each in instances):
            raise Refused(f"the driver {info.name} is already registered with the endpoint {endpoint}")
        if instances and self._release.refuses_second_instance:
            raise Refused(f"the driver {info.name} is already registered, and {self._release} takes one instance")
        try:
            instance = _Instance(self._dial(info, endpoint))
        except WireError as error:
            raise Refused(str(error)) from None
        async with instance.client, Background() as background:
            if self._release.has_v1alpha2:
                from kubedevice.kubelet.legacy import start_publishing

                await start_publishing(instance.client, background)
            instances.append(instance)
            self._note_presence(info.name)
            background.start(self._health.follow(info.name, endpoint, info.supported_versions))
            if self._release.monitors_driver_connections:
                background.start(self._stay_connected(info.name, instance))
            try:
                yield
            finally:
                # Before 1.33 a kubelet knows a driver by name alone, and either instance takes the other with it.
                instances[:] = [each for each in instances if each is not instance and self._release.has_rolling_update]
                self._note_presence(info.name)
                await instance.client.drain()  # a driver that shuts down may still answer

    def _dial(self, info: PluginInfo, endpoint: Path) -> DraClient:
        if not self._release.has_v1alpha2:
            return DraClient(endpoint, info.supported_versions, self._release)
        from kubedevice.kubelet.legacy import NamedDriver

        return NamedDriver(self._client, self._node_name, info.name, endpoint, info.supported_versions)

    async def _stay_connected(self, driver: str, instance: _Instance) -> None:
        async for connected in instance.client.connectivity():
            instance.connected = connected
            self._note_presence(driver)

    def _note_presence(self, driver: str) -> None:
        self._on_presence(driver, any(each.connected for each in self._instances[driver]))

    def require(self, driver: str) -> None:
        if not self._instances.get(driver):
            raise ClaimError(f"the driver {driver} is not registered on this node")

    async def call(self, verb: Verb, driver: str, claims: Sequence[ClaimRef]) -> Mapping[str, ClaimResult]:
        """One successful result for each claim, by uid, from the latest connected instance. Raises ClaimError."""
        self.require(driver)
        instance = max(reversed(self._instances[driver]), key=lambda each: each.connected)
        method = instance.client.prepare if verb == "prepare" else instance.client.unprepare
        try:
            results = await method(claims, self._call_timeout)
        except WireError as error:
            if self._on_silence and error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
                self._on_silence(driver, error.code == "DEADLINE_EXCEEDED")
            if error.code == "UNAVAILABLE":
                raise ClaimError(f"the driver {driver} is not running, or ended during the call to {verb}") from None
            raise ClaimError(f"the driver {driver} failed: {error}") from None
        if fault := fault_in(results, verb, claims):
            raise ClaimError(f"the driver {driver} {fault}")
        if self._release.reads_share_id and instance.client.version == VERSIONS[0]:
            return results
        return {
            uid: ClaimResult(tuple(replace(each, share_id="") for each in result.devices))
            for uid, result in results.items()
        }


def fault_in(results: Mapping[str, ClaimResult], verb: Verb, claims: Sequence[ClaimRef]) -> str:
    for claim in claims:
        if claim.uid not in results:
            return f"was asked to {verb} the claim {claim} and did not answer for it"
        if error := results[claim.uid].error:
            return f"could not {verb} the claim {claim}: {error}"
    if strays := results.keys() - {claim.uid for claim in claims}:
        return f"answered for the claim uid {min(strays)}, which it was not asked to {verb}"
    return ""


_DevicesByDriver = dict[str, tuple[ResponseDevice, ...]]


@dataclass(slots=True, eq=False)
class _Held(ClaimState):
    prepared: bool = False
    """By every driver. It is not saved, so that the first sandbox after a restart prepares the claim again."""
    busy: asyncio.Lock = field(default_factory=asyncio.Lock)

    def skips(self, verb: Verb, driver: str) -> bool:
        return not {_OPERATIONS[verb], ALL_NODE_OPERATIONS}.isdisjoint(self.skipped.get(driver, ()))


class Claims:
    """Prepares a claim for the first pod that uses it, and unprepares it after the last.

    Calls for different pods overlap, unless the pods share a claim. Preparing and unpreparing raise ClaimError.
    """

    def __init__(
        self, client: Client, drivers: Drivers, call_timeout: float, kubelet_dir: Path, gates: Mapping[str, bool]
    ) -> None:
        """`gates` are those that the kubelet has, each with whether it is on."""
        self._may_skip = gates.get(OPTIONAL_NODE_OPERATIONS.name)
        """None for a kubelet that does not know the field, and so calls every driver."""
        self._client = client
        self._drivers = drivers
        self._call_timeout = call_timeout
        self._held: dict[tuple[str, str], _Held] = {}
        self._by_pod: dict[str, list[_Held]] = {}
        self._path = kubelet_dir / FILE_NAME
        self._file = StateFile(self._path, lambda: encode_claims(self._held.values()))

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Raises InputError if the checkpoint is damaged."""
        for saved in read_claims(self._path):
            held = _Held(saved.ref, saved.devices, saved.pods, saved.skipped)
            self._held[saved.ref.namespace, saved.ref.name] = held
            for pod_uid in held.pods:
                self._by_pod.setdefault(pod_uid, []).append(held)
        try:
            yield
        finally:
            self._file.flush()

    def pod_uids(self) -> set[str]:
        return set(self._by_pod)

    def of(self, pod_uid: str) -> dict[str, ClaimState]:
        """By claim name."""
        return {each.ref.name: each for each in self._by_pod.get(pod_uid, ())}

    async def prepare(self, pod: Pod) -> dict[str, list[ResponseDevice]]:
        """The devices of each of the pod's claims, by claim name.

        Nothing is rolled back on failure. The pod holds its claims from before the first call, since a driver that
        fails or hangs may have done half the work, and must be asked to undo it.
        """
        claims = [await self._fetch(pod, name, owned) for name, owned in claim_names(pod).items()]
        held = [self._hold(each, pod.metadata.uid) for each in [*map(self._record_of, claims)]]
        if held:
            self._file.save()
        async with self._exclusively(held):
            if unprepared := [each for each in held if not each.prepared]:
                for each, devices in (await self._call_drivers("prepare", unprepared)).items():
                    each.devices, each.prepared = devices, True
                self._file.save()
            return {each.ref.name: [one for devices in each.devices.values() for one in devices] for each in held}

    async def unprepare(self, pod_uid: str) -> None:
        """Let go of the pod's claims, and unprepare those that no other pod holds. It keeps those on failure."""
        held = self._by_pod.get(pod_uid, [])
        async with self._exclusively(held):
            shared = [each for each in held if len(each.pods) > 1]
            self._release(pod_uid, shared)
            last = [each for each in held if each not in shared]
            for each in last:
                each.prepared = False  # whatever comes of the calls, a pod that arrives now must prepare again
            await self._call_drivers("unprepare", last)
            self._release(pod_uid, last)

    async def _fetch(self, pod: Pod, name: str, owned: bool) -> ResourceClaim:
        try:
            claim = await self._client.get(ResourceClaim, name, pod.namespace)
        except ApiError as error:
            raise ClaimError(f"cannot read the claim {pod.namespace}/{name}: {error}") from None
        if obstacle := obstacle_to_use(claim, pod, owned):
            raise ClaimError(f"the claim {claim.full_name} {obstacle}")
        return claim

    def _record_of(self, claim: ResourceClaim) -> _Held:
        """What there is to remember of a claim. Raises ClaimError if this node cannot take it now."""
        skipped = {} if self._may_skip is None else skipped_operations(claim)
        if skipped and not self._may_skip:
            gate = OPTIONAL_NODE_OPERATIONS.name
            raise ClaimError(f"the claim {claim.full_name} skips node operations, but this node has {gate} off")
        ref = ClaimRef(namespace=claim.namespace, name=claim.name, uid=claim.metadata.uid)
        record = _Held(ref, dict.fromkeys(_drivers_of(claim), ()), skipped=skipped)
        for driver in record.devices:
            if not record.skips("prepare", driver):
                self._drivers.require(driver)
        if claim.key in self._held and self._held[claim.key].ref.uid != claim.metadata.uid:
            raise ClaimError(f"an earlier claim with the name {claim.full_name} is yet to be unprepared")
        return record

    def _hold(self, record: _Held, pod_uid: str) -> _Held:
        held = self._held.setdefault((record.ref.namespace, record.ref.name), record)
        if pod_uid not in held.pods:
            held.pods.add(pod_uid)
            self._by_pod.setdefault(pod_uid, []).append(held)
        return held

    def _release(self, pod_uid: str, claims: Sequence[_Held]) -> None:
        for each in claims:
            each.pods.remove(pod_uid)
            if not each.pods:
                del self._held[each.ref.namespace, each.ref.name]
        if remaining := [each for each in self._by_pod.pop(pod_uid, ()) if each not in claims]:
            self._by_pod[pod_uid] = remaining
        if claims:
            self._file.save()

    @contextlib.asynccontextmanager
    async def _exclusively(self, claims: Sequence[_Held]) -> AsyncIterator[None]:
        """One order for all pods rules out deadlock, and the deadline keeps them from queueing behind a hung driver."""
        deadline = asyncio.get_running_loop().time() + self._call_timeout
        async with contextlib.AsyncExitStack() as locks:
            for each in sorted(claims, key=lambda each: each.ref.name):
                try:
                    async with asyncio.timeout_at(deadline):
                        await locks.enter_async_context(each.busy)
                except TimeoutError:
                    raise ClaimError(
                        f"the driver {' or '.join(each.devices)} has been busy with the claim {each.ref} "
                        f"for another pod for {self._call_timeout:g} s"
                    ) from None
            yield

    async def _call_drivers(self, verb: Verb, claims: Sequence[_Held]) -> dict[_Held, _DevicesByDriver]:
        """Each driver in turn gets all of its claims in one call, but for those that skip it."""
        devices: dict[_Held, _DevicesByDriver] = {each: dict.fromkeys(each.devices, ()) for each in claims}
        for driver in dict.fromkeys(driver for each in claims for driver in each.devices):
            batch = [each for each in claims if driver in each.devices and not each.skips(verb, driver)]
            results = await self._drivers.call(verb, driver, [each.ref for each in batch]) if batch else {}
            for each in batch:
                devices[each][driver] = results[each.ref.uid].devices
        return devices


def claim_names(pod: Pod) -> dict[str, bool]:
    """The pod's ResourceClaims, each with whether it came from a template and so must be the pod's own."""
    names = {}
    for entry in pod.spec.resource_claims:
        name = pod.claim_name(entry)
        if name is None:
            raise ClaimError(f'the claim for "{entry.name}" is yet to be made from its template')
        if name:
            names[name] = not entry.resource_claim_name
    if extended := pod.status.extended_resource_claim_status:
        names.setdefault(extended.resource_claim_name, False)
    return names


def obstacle_to_use(claim: ResourceClaim, pod: Pod, must_be_owned: bool) -> str:
    uid = pod.metadata.uid
    if must_be_owned and not any(each.controller and each.uid == uid for each in claim.metadata.owner_references):
        return "was not made for this pod, which is not its owner"
    if not claim.status.allocation:
        return "is not allocated"
    if not any(each.uid == uid for each in claim.status.reserved_for):
        return "is not reserved for this pod"
    return ""


def skipped_operations(claim: ResourceClaim) -> dict[str, tuple[str, ...]]:
    """By driver, the node operations that all of its devices in the claim skip. A driver with none is left out."""
    skipped: dict[str, tuple[str, ...]] = {}
    for result in claim.status.allocation.devices.results if claim.status.allocation else ():
        skipped[result.driver] = tuple(filter(result.skips, skipped.get(result.driver, _OPERATIONS.values())))
    return {driver: operations for driver, operations in skipped.items() if operations}


def _drivers_of(claim: ResourceClaim) -> list[str]:
    if TRANSLATED in claim.metadata.annotations:
        from kubedevice.model.legacy.translation import notes_in

        if handlers := notes_in(claim.metadata).handlers:
            return list(handlers)
    results = claim.status.allocation.devices.results if claim.status.allocation else ()
    return list(dict.fromkeys(each.driver for each in results))

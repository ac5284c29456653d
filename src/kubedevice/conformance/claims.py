"""The control plane's part: allocates the driver's devices, and keeps claims and their pods in the API server."""

import itertools
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from kubedevice.allocator import (
    DEFAULT_BUDGET,
    AllocationError,
    Demand,
    Inventory,
    MissingClass,
    Solution,
    allocate,
    allocations,
)
from kubedevice.apiserver import ApiServer
from kubedevice.conformance.failures import Transcript
from kubedevice.kube import Client, NotFound
from kubedevice.model.claims import (
    POD_CLAIM_ANNOTATION,
    Allocation,
    ClaimSpec,
    ClaimStatus,
    Consumer,
    DeviceClaim,
    DeviceResult,
    ExactRequest,
    Request,
    ResourceClaim,
    ResourceClaimTemplate,
    SubRequest,
)
from kubedevice.model.codec import encode
from kubedevice.model.configuration import UNNAMED, Configuration
from kubedevice.model.core import Container, ContainerClaim, Node, Pod, PodClaim, PodSpec, Resources
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.problems import InputError
from kubedevice.model.slices import CelSelector, DeviceClass, DeviceClassSpec, ResourceSlice, Selector
from kubedevice.system.clock import timestamp
from kubedevice.wire.values import ClaimRef

NAMESPACE = "default"


@dataclass(frozen=True, eq=False)
class Claim:
    """A claim that a rule has made, with its allocation if it has one."""

    ref: ClaimRef
    spec: ClaimSpec
    allocation: Allocation | None

    @property
    def results(self) -> tuple[DeviceResult, ...]:
        return self.allocation.devices.results if self.allocation else ()

    def __str__(self) -> str:
        return self.ref.name


class Claims:
    """Creates and deletes the rules' claims in the API server."""

    def __init__(self, server: ApiServer, client: Client, node_name: str, transcript: Transcript) -> None:
        self._server, self._client, self._node_name, self._transcript = server, client, node_name, transcript
        self._numbers = itertools.count(1)
        self.live: list[Claim] = []
        """All that may need an unprepare, oldest first."""

    def held(self) -> list[Allocation]:
        return [each.allocation for each in self.live if each.allocation]

    def unknown(self, name: str = "") -> Claim:
        """Makes up a claim that the API server does not have."""
        ref = ClaimRef(namespace=NAMESPACE, name=name or f"claim-{next(self._numbers)}", uid=str(uuid.uuid4()))
        self.live.append(claim := Claim(ref, ClaimSpec(), None))
        return claim

    def create(self, spec: ClaimSpec, allocation: Allocation | None, origin: str = "", pod_claim: str = "") -> Claim:
        """Stores a claim. If it is allocated, it is reserved for a pod of the same name.

        With `pod_claim`, it has the annotation of a claim that was made from a template.
        """
        name, uid, pod_uid = f"claim-{next(self._numbers)}", str(uuid.uuid4()), str(uuid.uuid4())
        status = ClaimStatus()
        if allocation:
            status = ClaimStatus(allocation, (Consumer(resource="pods", name=name, uid=pod_uid),))
            self.create_pod(name, pod_uid)
        metadata = replace(_metadata(name, uid), annotations={POD_CLAIM_ANNOTATION: pod_claim} if pod_claim else {})
        self._server.restore(encode(ResourceClaim(metadata, spec, status)))
        origin = f"a template that its pod calls {pod_claim}" if pod_claim else origin
        self.live.append(claim := Claim(ClaimRef(namespace=NAMESPACE, name=name, uid=uid), spec, allocation))
        given = ", ".join(f"{each.request}: {each.driver}/{each.pool}/{each.device}" for each in claim.results)
        self._transcript.note(f"created {name}{origin and f' from {origin}'} ({given or 'not allocated'})")
        return claim

    def create_pod(self, claim: str = "", uid: str = "", host_network: bool = False) -> Pod:
        """Stores a pod of this node. If it has a claim, it is named after that."""
        claims = [claim] if claim else []
        spec = PodSpec(
            containers=(
                Container(name="main", image="none", resources=Resources(claims=tuple(map(ContainerClaim, claims)))),
            ),
            resource_claims=tuple(PodClaim(each, resource_claim_name=each) for each in claims),
            node_name=self._node_name,
            host_network=host_network,
        )
        pod = Pod(_metadata(claim or f"pod-{next(self._numbers)}", uid or str(uuid.uuid4())), spec)
        self._server.restore(encode(pod))
        return pod

    async def delete(self, claim: Claim) -> None:
        with suppress(NotFound):
            await self._client.delete(ResourceClaim, claim.ref.name, NAMESPACE)
            await self._client.delete(Pod, claim.ref.name, NAMESPACE, grace_seconds=0)

    async def are_bound(self, claims: Sequence[Claim]) -> bool:
        """Whether the scheduler would let their pods go."""
        for claim in claims:
            wanted = {(each.device, kind) for each in claim.results for kind in each.binding_conditions}
            if wanted:
                status = (await self._client.get(ResourceClaim, claim.ref.name, NAMESPACE)).status
                met = {
                    (each.device, it.type) for each in status.devices for it in each.conditions if it.status == "True"
                }
                if wanted - met:
                    return False
        return True


def _metadata(name: str, uid: str) -> ObjectMeta:
    return ObjectMeta(name=name, namespace=NAMESPACE, uid=uid, creation_timestamp=timestamp())


@dataclass(frozen=True)
class UserObjects:
    """The claims, classes and slices that the user adds with `-f`."""

    claims: dict[str, ClaimSpec] = field(default_factory=dict)
    classes: Sequence[DeviceClass] = ()
    slices: Sequence[ResourceSlice] = ()
    """Those that a controller of the driver would publish."""

    @staticmethod
    def among(objects: Sequence[Object]) -> "UserObjects":
        claims = {each.full_name: each.spec for each in objects if isinstance(each, ResourceClaim)}
        templates = {each.full_name: each.spec.spec for each in objects if isinstance(each, ResourceClaimTemplate)}
        return UserObjects(
            claims | {f"{name} (a template)": spec for name, spec in templates.items()},
            [each for each in objects if isinstance(each, DeviceClass)],
            [each for each in objects if isinstance(each, ResourceSlice)],
        )


def device_class(name: str, expression: str) -> DeviceClass:
    return DeviceClass(ObjectMeta(name=name), DeviceClassSpec((Selector(CelSelector(expression)),)))


class ClaimAllocator:
    """Makes claims for the devices that a driver publishes, and allocates them as the scheduler would.

    Our own claims ask for the class named after the driver, which the user may define.
    """

    def __init__(
        self,
        driver: str,
        node: Node,
        slices: Sequence[ResourceSlice],
        classes: Sequence[DeviceClass],
        configuration: Configuration = UNNAMED,
    ):
        self._configuration = configuration
        self.driver, self._class, self._node = driver, driver.lower(), node
        self._classes = [device_class(self._class, f'device.driver == "{driver}"'), *classes]
        self._slices = slices
        own = [each.spec for each in slices if each.spec.driver == driver]
        self.is_empty = not any(each.devices for each in own)
        local = (each for each in own if each.node_name == node.name)
        self.local_devices = {(each.pool.name, device.name) for each in local for device in each.devices}

    def one_device(self) -> ClaimSpec:
        return ClaimSpec(DeviceClaim((self._exactly("device"),)))

    def requests(self, count: int) -> ClaimSpec:
        """A claim with so many requests, for one device each. The last is a list of alternatives."""
        alternative = SubRequest(self._class, allocation_mode="ExactCount", count=1, name="any")
        last = Request("last", first_available=(alternative,))
        return ClaimSpec(DeviceClaim((*(self._exactly(f"request-{i}") for i in range(1, count)), last)))

    def allocate(
        self, specs: Sequence[ClaimSpec], names: Sequence[str], held: Iterable[Allocation]
    ) -> list[Allocation]:
        """Allocates all of the claims, or returns an empty list. Raises InputError."""
        held = list(held)
        # Binding may take a controller that does not run here, so such devices come last.
        for slices in ([_without_binding(each) for each in self._slices], self._slices):
            inventory = Inventory([self._node], slices, self._classes, configuration=self._configuration)
            for holder, allocation in enumerate(held):
                inventory.hold(holder, allocation)
            view = inventory.view(self._node.name)
            try:
                demand = Demand(specs, inventory)
                if isinstance(found := allocate(demand, view, DEFAULT_BUDGET), Solution):
                    return allocations(demand, view, found, names)
            except (MissingClass, AllocationError) as error:
                raise InputError(str(error)) from None
        return []

    def _exactly(self, name: str) -> Request:
        return Request(name, ExactRequest(self._class, allocation_mode="ExactCount", count=1))


def _without_binding(published: ResourceSlice) -> ResourceSlice:
    devices = tuple(each for each in published.spec.devices if not each.binding_conditions)
    return replace(published, spec=replace(published.spec, devices=devices))

"""Makes allocations from the devices that a driver publishes, as the scheduler would. No I/O."""

from collections.abc import Iterable, Sequence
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
from kubedevice.model.claims import (
    Allocation,
    ClaimSpec,
    DeviceClaim,
    ExactRequest,
    Request,
    ResourceClaim,
    ResourceClaimTemplate,
    SubRequest,
)
from kubedevice.model.core import Node
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.problems import InputError
from kubedevice.model.slices import CelSelector, DeviceClass, DeviceClassSpec, ResourceSlice, Selector


@dataclass(frozen=True)
class Extras:
    """What the user adds."""

    claims: dict[str, ClaimSpec] = field(default_factory=dict)
    classes: Sequence[DeviceClass] = ()
    slices: Sequence[ResourceSlice] = ()
    """Those that a controller of the driver would publish."""

    @staticmethod
    def among(objects: Sequence[Object]) -> "Extras":
        claims = {each.full_name: each.spec for each in objects if isinstance(each, ResourceClaim)}
        templates = {each.full_name: each.spec.spec for each in objects if isinstance(each, ResourceClaimTemplate)}
        return Extras(
            claims | {f"{name} (a template)": spec for name, spec in templates.items()},
            [each for each in objects if isinstance(each, DeviceClass)],
            [each for each in objects if isinstance(each, ResourceSlice)],
        )


def device_class(name: str, expression: str) -> DeviceClass:
    return DeviceClass(ObjectMeta(name=name), DeviceClassSpec((Selector(CelSelector(expression)),)))


class Stock:
    """Our own claims ask for the class named after the driver, which the user may define."""

    def __init__(self, driver: str, node: Node, slices: Sequence[ResourceSlice], classes: Sequence[DeviceClass]):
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
        """For one device each. The last is a list of alternatives."""
        alternative = SubRequest(self._class, allocation_mode="ExactCount", count=1, name="any")
        last = Request("last", first_available=(alternative,))
        return ClaimSpec(DeviceClaim((*(self._exactly(f"request-{i}") for i in range(1, count)), last)))

    def allocate(
        self, specs: Sequence[ClaimSpec], names: Sequence[str], held: Iterable[Allocation]
    ) -> list[Allocation]:
        """For all or, with an empty list, for none. Raises InputError."""
        held = list(held)
        # Binding may take a controller that does not run here, so such devices come last.
        for slices in ([_without_binding(each) for each in self._slices], self._slices):
            inventory = Inventory([self._node], slices, self._classes)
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

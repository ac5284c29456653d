"""Small valid objects."""

from kubedevice.model.claims import (
    Allocation,
    ClaimSpec,
    DeviceAllocation,
    DeviceClaim,
    DeviceResult,
    ExactRequest,
    Request,
    ResourceClaim,
)
from kubedevice.model.core import Container, Node, Pod, PodSpec
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.quantity import Quantity
from kubedevice.model.slices import Attribute, Capacity, PoolReference, ResourceSlice, SliceDevice, SliceSpec

DRIVER = "dice.example.com"


def node(name: str, **metadata) -> Node:
    return Node(ObjectMeta(name=name, **metadata))


def pod(name: str, node_name: str = "", **metadata) -> Pod:
    """Its node selector keeps a real scheduler from binding it."""
    spec = PodSpec((Container("main", "busybox"),), node_name=node_name, node_selector={"example.com/nowhere": "true"})
    return Pod(ObjectMeta(name=name, **metadata), spec)


def claim(name: str, admin: bool = False, **metadata) -> ResourceClaim:
    request = Request("die", ExactRequest(device_class_name=DRIVER, admin_access=admin))
    return ResourceClaim(ObjectMeta(name=name, **metadata), ClaimSpec(DeviceClaim((request,))))


def allocation(device: str = "die-0", admin: bool = False) -> Allocation:
    return Allocation(DeviceAllocation((DeviceResult("die", DRIVER, "pool", device, admin_access=admin),)))


def resource_slice(name: str, node_name: str = "", driver: str = DRIVER, **metadata) -> ResourceSlice:
    device = SliceDevice("die-0", {"sides": Attribute(int_value=6)}, {"rolls": Capacity(Quantity.parse("1k"))})
    spec = SliceSpec(driver, PoolReference("pool", 1, 1), node_name, all_nodes=not node_name, devices=(device,))
    return ResourceSlice(ObjectMeta(name=name, **metadata), spec)

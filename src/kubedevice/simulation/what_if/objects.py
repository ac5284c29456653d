"""What adding a node and taking one away have in common."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Node, Pod, Taint
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.quantity import Quantity
from kubedevice.model.selectors import only_node_of
from kubedevice.model.slices import ResourceSlice, SliceDevice, SliceSpec

UNREACHABLE = Taint("node.kubernetes.io/unreachable", effect="NoSchedule")


class ClusterObjects(NamedTuple):
    """The objects that adding or removing a node changes."""

    nodes: list[Node]
    slices: list[ResourceSlice]
    pods: list[Pod]
    claims: list[ResourceClaim]
    others: list[Object]
    """Among them the CSINodes, CSIStorageCapacities and PersistentVolumeClaims."""
    templates: Mapping[NamespacedName, ResourceClaimTemplate]


def home_of(where: SliceSpec | SliceDevice) -> str:
    """The one node that it is for, or nothing."""
    if isinstance(where, SliceSpec) and where.per_device_node_selection:
        homes = set(map(home_of, where.devices))
        return homes.pop() if len(homes) == 1 else ""
    return where.node_name or only_node_of(where.node_selector)


def closed(node: Node, taint: Taint) -> Node:
    """The node cordoned and with that taint, and with no room for a pod that tolerates both."""
    spec = replace(node.spec, unschedulable=True, taints=(*node.spec.taints, taint))
    return replace(node, spec=spec, status=replace(node.status, allocatable={"pods": Quantity(0)}))

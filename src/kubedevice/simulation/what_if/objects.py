"""The objects that belong to a node."""

from collections.abc import Mapping
from typing import NamedTuple

from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Node, Pod
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.selectors import only_node_of
from kubedevice.model.slices import ResourceSlice, SliceDevice, SliceSpec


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

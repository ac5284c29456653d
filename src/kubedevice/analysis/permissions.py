"""What an account may not see of a cluster, and what that leaves unknown."""

from collections.abc import Sequence
from typing import NamedTuple

from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Node, Pod
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import Object
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.simulation.reason import Reason

_DECISIVE = (Node, ResourceSlice, DeviceClass, ResourceClaim, Pod, DeviceTaintRule)


class Gap(NamedTuple):
    kind: type[Object]
    namespace: str = ""
    """Empty for the whole cluster."""

    def __str__(self) -> str:
        kind = kind_of(self.kind)
        scope = f" in the namespace {self.namespace}" if self.namespace else " in all namespaces" * kind.namespaced
        return ".".join(filter(None, (kind.plural, kind.group))) + scope


def gaps_for(pod: Pod, gaps: Sequence[Gap]) -> list[Gap]:
    """Those that bear on where the pod can go."""
    return [
        gap
        for gap in gaps
        if (gap.kind in _DECISIVE and not gap.namespace)
        or (gap.kind in (ResourceClaim, ResourceClaimTemplate) and gap.namespace == pod.namespace)
    ]


def permission_reason(gaps: Sequence[Gap]) -> Reason:
    return Reason("permission", f"this account may not list {', '.join(map(str, gaps))}")

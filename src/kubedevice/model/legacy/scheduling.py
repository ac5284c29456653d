"""Where the scheduler and the control-plane controllers of drivers agree on a pod's node, in 1.30 and 1.31."""

from kubedevice.model.meta import LegacyObject, StrictStruct

MAX_NODES = 128


class SchedulingSpec(StrictStruct, frozen=True):
    selected_node: str = ""
    potential_nodes: tuple[str, ...] = ()


class ClaimSchedulingStatus(StrictStruct, frozen=True):
    name: str = ""
    """The pod's own name for the claim."""
    unsuitable_nodes: tuple[str, ...] = ()


class SchedulingStatus(StrictStruct, frozen=True):
    resource_claims: tuple[ClaimSchedulingStatus, ...] = ()


class PodSchedulingContext(LegacyObject, frozen=True):
    spec: SchedulingSpec = SchedulingSpec()
    status: SchedulingStatus = SchedulingStatus()

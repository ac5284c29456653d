"""Finds the pods that are stuck in Terminating, and those that wait for the devices that they hold.

The kubelet has the driver unprepare a pod's claims after its containers have stopped, and before it gives the pod its
last phase. It records no event when that fails.
"""

from collections.abc import Sequence

from kubedevice.analysis.stuck.kubelet import container_statuses
from kubedevice.analysis.stuck.records import Records, quote
from kubedevice.model.claims import DeviceResult
from kubedevice.model.core import Pod
from kubedevice.model.phrases import some
from kubedevice.simulation.reason import Reason

KILL_FAILED = "FailedKillPod"


def stuck_terminating(pod: Pod, records: Records, sees_slices: bool) -> Reason | None:
    """Why a bound pod that is being deleted does not go."""
    held = _held(pod, records)
    gone = sorted({each.driver for each in held if sees_slices and (each.driver, each.pool) not in records.pools})
    statuses = container_statuses(pod)
    if records.is_silent(pod.spec.node_name):
        cause = "its node has stopped reporting"
        advice = "bring the node back, or delete the Node once the machine is off"
    elif failures := records.events_of(pod, [KILL_FAILED]):
        cause = f"it cannot be stopped; {quote('the kubelet', failures[-1])}"
        advice = "read the container runtime's log on this node"
    elif gone:
        cause = f"the driver {some(gone)}, which must unprepare its devices, is gone: no ResourceSlice has their pool"
        advice = "run the driver on this node again, and the pod will go; deleting it by force skips the cleanup"
    elif held and statuses and all(each.state.terminated for each in statuses):
        drivers = some(sorted({each.driver for each in held}))
        cause = f"its containers have ended, but the driver {drivers} has not unprepared its devices"
        advice = "check that the driver runs on this node, and look for NodeUnprepareResources in the kubelet's log"
    else:
        return None
    holds = f"; it still holds {some([each.device for each in held])}" if held else ""
    message = f"the pod is stuck in Terminating, because {cause}{holds}"
    return Reason("stuck-terminating", message, (pod.spec.node_name,), details=(advice,))


def waiting_for(holders: Sequence[Pod], records: Records) -> Reason:
    """For a pod that wants a device of a class that these stuck pods hold."""
    first, devices = holders[0], some([each.device for each in _held(holders[0], records)])
    message = f"pod {first.full_name} is stuck in Terminating, and holds {devices} until it goes"
    details = (f"so are {some([each.full_name for each in holders[1:]])}",) if holders[1:] else ()
    nodes = tuple(dict.fromkeys(each.spec.node_name for each in holders))
    return Reason("holder-terminating", message, nodes, details=details)


def classes_of(pod: Pod, records: Records) -> set[str]:
    """The DeviceClasses that the pod's claims ask for."""
    requests = (request for claim in records.claims_of(pod) for request in claim.spec.devices.requests)
    return {each.device_class_name for request in requests for _, each in request.alternatives()}


def _held(pod: Pod, records: Records) -> list[DeviceResult]:
    allocations = filter(None, (claim.status.allocation for claim in records.claims_of(pod)))
    return [result for each in allocations for result in each.devices.results]

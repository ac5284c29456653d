"""Finds the scheduler or kubelet that does not take part in dynamic resource allocation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from kubedevice.analysis.stuck.kubelet import PREPARE_FAILED, is_starting
from kubedevice.analysis.stuck.records import Records, quote
from kubedevice.model.core import Event, Node, Pod
from kubedevice.model.phrases import some
from kubedevice.model.releases import DRA, Release, release_of
from kubedevice.scheduling.profile import DEFAULT_SCHEDULER
from kubedevice.simulation.reason import Reason
from kubedevice.system.clock import seconds_of

SCHEDULED = "Scheduled"
_EVENTS_LAST = 1800
"""Seconds. The API server keeps events for an hour by default."""
_UPGRADE = "upgrade the kubelet, or keep pods with claims off the node"


def unallocated_claims(pod: Pod, records: Records) -> Reason | None:
    """Why a bound pod has a claim that is not allocated: it came past the scheduler, or the scheduler has DRA off."""
    claims = [each for each in records.claims_of(pod) if not each.status.allocation]
    nodes = (pod.spec.node_name,)
    if not is_starting(pod):
        # A claim that is only a manifest has no status, whatever the cluster has allocated.
        stored = [each.name for each in claims if each.metadata.resource_version]
        if pod.status.phase != "Running" or not stored:
            return None
        message = f"the pod runs without its devices: nothing allocated {some(stored)}, and its kubelet has DRA off"
        advice = f"turn on the feature gate {DRA.name} in the kubelet and the scheduler, and create the pod again"
        return Reason("kubelet-without-dra", message, nodes, details=(advice,))
    if not claims:
        return None
    names, scheduler = some([each.name for each in claims]), pod.spec.scheduler_name or DEFAULT_SCHEDULER
    owner = records.workloads.get(next(iter(records.owners_of(pod)), ("", "", "")))
    if records.events_of(pod, [SCHEDULED]) or (owner and not owner.pod_source[1].template.spec.node_name):
        message = f"the scheduler {scheduler} bound the pod without allocating {names}, so it has DRA off or lacks it"
        advice = f"turn on its feature gate {DRA.name} and its plugin DynamicResources, and create the pod again"
        return Reason("scheduler-without-dra", message, nodes, details=(advice,))
    message = f"nodeName bypasses the scheduler, so nothing will allocate {names}; use a nodeSelector"
    # The kubelet sets this condition too, so it does not tell which it was.
    may_be_scheduled = not owner and any(each.type == "PodScheduled" for each in pod.status.conditions)
    if may_be_scheduled and not _has_all_events(pod, records):
        message = (
            f"nothing will allocate {names}: either the pod was created with a nodeName, which bypasses the scheduler "
            f"as a nodeSelector does not, or the scheduler {scheduler} has DRA off; no event says that it bound the pod"
        )
    return Reason("bypasses-scheduler", message, nodes)


def _has_all_events(pod: Pod, records: Records) -> bool:
    """Whether the pod is so young that none has expired. The kubelet's latest attempt stands for the present."""
    attempts = records.events_of(pod, [PREPARE_FAILED])
    if not (attempts and attempts[-1].last_timestamp and pod.metadata.creation_timestamp):
        return False
    return seconds_of(attempts[-1].last_timestamp) - seconds_of(pod.metadata.creation_timestamp) < _EVENTS_LAST


def unserved_version(pod: Pod, event: Event, records: Records) -> Reason | None:
    """Whether the event says that the kubelet asked for a claim in a version that the API server does not serve."""
    if event.reason != PREPARE_FAILED or "the server could not find the requested resource" not in event.message:
        return None
    version = records.nodes.get(pod.spec.node_name, Node()).status.node_info.kubelet_version
    message = (
        f"the kubelet{f' ({version})' if version else ''} is too old for the API server, which does not serve the "
        f"version of resource.k8s.io that it reads; {quote('it', event)}"
    )
    advice = f"{_UPGRADE}; the API server's --runtime-config can turn on a beta version that it still has"
    return Reason("kubelet-too-old", message, (pod.spec.node_name,), details=(advice,))


def too_old_kubelets(nodes: Iterable[Node], server: Release) -> Iterator[Reason]:
    """The kubelets that know none of the versions in which the API server has claims."""
    served = set(server.versions_of("resourceclaims"))
    for kubelet, names in _by_release(nodes).items():
        if served and kubelet != server and served.isdisjoint(kubelet.versions_of("resourceclaims")):
            message = (
                f"the kubelet ({kubelet}) is too old for this cluster's resource.k8s.io API and cannot read claims, "
                "so a pod there does not start or runs without its devices"
            )
            yield Reason("kubelet-too-old", message, tuple(names), details=(_UPGRADE,))


def doubtful_kubelets(nodes: Iterable[Node], server: Release) -> Iterator[Reason]:
    """The kubelets that have DRA off by default, in a cluster that has it on. Nothing records their gates."""
    for kubelet, names in _by_release(nodes).items():
        if server.enables(DRA) and not kubelet.enables(DRA):
            message = (
                f"the kubelet ({kubelet}) is older than the API server, and has the feature gate {DRA.name} off by "
                "default; unless it is on, no driver can register there and a pod runs without its devices"
            )
            yield Reason("kubelet-without-dra", message, tuple(names))


def _by_release(nodes: Iterable[Node]) -> dict[Release, list[str]]:
    by_version: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        by_version[node.status.node_info.kubelet_version].append(node.name)
    found: dict[Release, list[str]] = defaultdict(list)
    for version, names in by_version.items():
        if release := release_of(version):
            found[release] += names
    return found

"""The stored objects and events of the input, indexed for the questions that this package asks."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Event, Node, Pod
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.slices import ResourceSlice
from kubedevice.model.workloads import Workload
from kubedevice.simulation.workloads import id_of

ObjectId = tuple[str, str, str]
"""Kind, namespace and name."""


def subject_of(event: Event) -> ObjectId:
    about = event.involved_object
    return about.kind, about.namespace or event.namespace, about.name


def time_of(event: Event) -> str:
    """When it last happened, to the second. The API server writes times in UTC, so they sort as text."""
    return (event.last_timestamp or event.event_time or event.metadata.creation_timestamp)[:19]


def created(obj: Object) -> str:
    """When it was created, in the form of `time_of`."""
    return obj.metadata.creation_timestamp[:19]


def quote(who: str, event: Event) -> str:
    times = f" ({event.count} times)" if event.count > 1 else ""
    return f"{who} reports{times}: {event.message.removeprefix('(combined from similar events): ')}"


class Records:
    """Of two objects with the same name, the later one counts."""

    def __init__(self, objects: Iterable[Object]) -> None:
        self.pods: dict[NamespacedName, Pod] = {}
        self.workloads: dict[ObjectId, Workload] = {}
        self.nodes: dict[str, Node] = {}
        self.claims: dict[NamespacedName, ResourceClaim] = {}
        self.pools: set[tuple[str, str]] = set()
        """The driver and name of each pool that has a ResourceSlice."""
        self.events: dict[ObjectId, list[Event]] = defaultdict(list)
        for each in objects:
            match each:
                case Pod():
                    self.pods[each.key] = each
                case Workload():
                    self.workloads[id_of(each)] = each
                case Node():
                    self.nodes[each.name] = each
                case ResourceClaim():
                    self.claims[each.key] = each
                case ResourceSlice():
                    self.pools.add((each.spec.driver, each.spec.pool.name))
                case Event():
                    self.events[subject_of(each)].append(each)

    def events_of(self, obj: Object, reasons: Collection[str] | None = None) -> list[Event]:
        """Oldest first, and without those of an earlier object of the same name."""
        if not (events := self.events.get(id_of(obj))):
            return []
        found = (each for each in events if reasons is None or each.reason in reasons)
        return sorted((each for each in found if _is_about(each, obj)), key=time_of)

    def claims_of(self, pod: Pod) -> list[ResourceClaim]:
        """Those that the input has."""
        return [self.claims[key] for key in pod.claim_keys() if key in self.claims]

    def is_silent(self, node: str) -> bool:
        """Whether the node's kubelet has stopped reporting."""
        conditions = self.nodes[node].status.conditions if node in self.nodes else ()
        return any(each.type == "Ready" and each.status == "Unknown" for each in conditions)

    def owners_of(self, obj: Object) -> list[ObjectId]:
        """Its controller and that one's controller, which need not be in the input."""
        if obj.controller is None:
            return []
        kind, namespace, name = first = obj.controller.kind, obj.namespace, obj.controller.name
        if owner := self.workloads.get(first):
            return [first, (owner.controller.kind, namespace, owner.controller.name)] if owner.controller else [first]
        if kind == "ReplicaSet" and (revision := obj.metadata.labels.get("pod-template-hash")):
            return [first, ("Deployment", namespace, name.removesuffix(f"-{revision}"))]
        return [first]


def _is_about(event: Event, obj: Object) -> bool:
    if event.involved_object.uid and obj.metadata.uid:
        return event.involved_object.uid == obj.metadata.uid
    return not time_of(event) or time_of(event) >= created(obj)

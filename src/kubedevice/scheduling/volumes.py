"""What the volume plugins share: who uses each claim, which volumes could serve one, and which nodes reach them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import and_

from msgspec.structs import replace

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.codec import content_key
from kubedevice.model.core import NodeSelector, NodeSelectorTerm, Pod, Requirement
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.selectors import selects
from kubedevice.model.storage import (
    CSINode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    is_kept_for,
    mismatch,
)
from kubedevice.scheduling.csi_migration import has_migrated, translated_affinity
from kubedevice.scheduling.interface import Plugin
from kubedevice.scheduling.outcome import Outcome, Status, Verdict
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot, is_assumed, union

_MOST_CONSIDERED = 16


def claim_names(pod: Pod) -> list[str]:
    """Of the pod's PersistentVolumeClaims, each once."""
    return [name for name in dict.fromkeys([each.claim_name(pod.name) for each in pod.spec.volumes]) if name]


class ClaimUsers:
    """The pods on nodes that use each claim. Get it with `snapshot.shared(ClaimUsers)`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._users: dict[NamespacedName, dict[NamespacedName, NodeInfo]] = defaultdict(dict)
        snapshot.watch_pods(self._changed)

    def _changed(self, pod: Pod, node: NodeInfo, sign: int) -> None:
        for name in claim_names(pod) if pod.spec.volumes else ():
            if sign > 0:
                self._users[pod.namespace, name][pod.key] = node
            else:
                del self._users[pod.namespace, name][pod.key]

    def of(self, claim: NamespacedName) -> dict[NamespacedName, NodeInfo]:
        """Each pod with its node."""
        return self._users.get(claim, {})


class NodeLabels:
    """Finds the nodes that a selector matches without trying each. An undeclared node matches any."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._assumed = union(each.bit for each in snapshot.nodes.values() if is_assumed(each.node))
        self._by_key: dict[str, dict[str, NodeSet]] = {}
        self._others: dict[Requirement, NodeSet] = {}

    def values(self, key: str) -> dict[str, NodeSet]:
        """The nodes by their value of a label."""
        if key not in self._by_key:
            found = self._by_key[key] = {}
            for each in self._snapshot.nodes.values():
                if (value := each.node.metadata.labels.get(key)) is not None:
                    found[value] = found.get(value, 0) | each.bit
        return self._by_key[key]

    def meeting(self, requirements: Iterable[Requirement]) -> NodeSet:
        """The nodes that meet them all."""
        return reduce(and_, map(self._meeting, requirements), self._snapshot.all_nodes) | self._assumed

    def _meeting(self, requirement: Requirement) -> NodeSet:
        if requirement.operator == "In":
            return union(self.values(requirement.key).get(each, 0) for each in requirement.values)
        if requirement not in self._others:
            selector, nodes = NodeSelector((NodeSelectorTerm((requirement,)),)), self._snapshot.nodes.values()
            self._others[requirement] = union(each.bit for each in nodes if selects(selector, each.node))
        return self._others[requirement]

    def selected_by(self, selector: NodeSelector | None) -> NodeSet:
        """For a volume's node affinity. kube-scheduler looks at labels alone, so `matchFields` always holds."""
        if not selector:
            return self._snapshot.all_nodes
        terms = selector.node_selector_terms
        return union(self.meeting(x.match_expressions) for x in terms if x.match_expressions or x.match_fields)


def node_affinity(volume: PersistentVolume) -> NodeSelector | None:
    return volume.spec.node_affinity.required if volume.spec.node_affinity else None


def _promise(volume: PersistentVolume) -> tuple[bool, int]:
    return not volume.spec.claim_ref, volume.size.nanos


class VolumeIndex:
    """The PersistentVolumes, by the claims that they could serve. Get it with `snapshot.shared(VolumeIndex)`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._listers, self._labels = snapshot, snapshot.listers, snapshot.shared(NodeLabels)
        self.version = 0
        """Changes with any of the listers' objects."""
        self._kept: dict[NamespacedName, set[str]] = defaultdict(set)
        self._taken: set[str] = set()
        self._matches: dict[bytes, list[tuple[str, NodeSet]]] = {}
        self._reach: dict[str, NodeSet] = {}
        self._by_node: dict[str, dict[str, list[str]]] = {}
        self._migrated: dict[str, NodeSet] = {}
        for each in self._listers.list(PersistentVolume):
            self._changed(None, each)
        snapshot.watch_objects(self._changed)

    def _changed(self, before: Object | None, after: Object | None) -> None:
        self.version += 1
        traits = []
        for volume, mark in ((before, set.discard), (after, set.add)):
            if isinstance(volume, PersistentVolume):
                traits.append((volume.metadata, replace(volume.spec, claim_ref=None)))
                if ref := volume.spec.claim_ref:
                    mark(self._kept[ref.namespace, ref.name], volume.name)
                    mark(self._taken, volume.name)
        if traits and traits[:1] != traits[1:]:  # more has happened than a binding
            self._matches.clear()
            self._reach.clear()
            self._by_node.clear()

    def class_of(self, claim: PersistentVolumeClaim) -> StorageClass | None:
        return self._listers.get(StorageClass, claim.class_name or "")

    def waits_for_consumer(self, claim: PersistentVolumeClaim) -> bool:
        return not claim.spec.volume_name and bool((found := self.class_of(claim)) and found.waits_for_consumer)

    def volume(self, name: str) -> PersistentVolume:
        found = self._listers.get(PersistentVolume, name)
        assert found, name
        return found

    def kept_for(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """The volume whose `claimRef` names the claim, if it can serve it. Its class and labels do not matter then."""
        for volume in map(self.volume, sorted(self._kept.get(claim.key, ()))):
            # A claim that is bound may have asked for more since.
            is_in_use = volume.status.phase == "Bound" and bool(volume.spec.claim_ref and volume.spec.claim_ref.uid)
            alike = replace(claim, spec=replace(claim.spec, storage_class_name=volume.class_name))
            if is_kept_for(volume, claim) and (is_in_use or not mismatch(volume, alike)):
                return volume
        return None

    def available(self, claim: PersistentVolumeClaim) -> list[tuple[str, NodeSet]]:
        """The free volumes that match the claim, the smallest first, each with the nodes that reach it."""
        if (key := content_key((claim.class_name, claim.spec))) not in self._matches:
            terms = claim.spec.selector.terms() if claim.spec.selector else ()
            volumes = (
                each
                for each in self._listers.list(PersistentVolume)
                if not mismatch(each, claim) and all(term.matches(each.metadata.labels) for term in terms)
            )
            ordered = sorted(volumes, key=lambda each: (each.size.nanos, each.name))
            self._matches[key] = [(each.name, self._labels.selected_by(node_affinity(each))) for each in ordered]
        return [each for each in self._matches[key] if each[0] not in self._taken]

    def largest_near(self, class_name: str, node: NodeInfo) -> PersistentVolume | None:
        """The volume of that class that is worth naming for the node: a free one if there is any."""
        if class_name not in self._by_node:
            by_node = self._by_node[class_name] = defaultdict[str, list[str]](list)
            volumes = (each for each in self._listers.list(PersistentVolume) if each.class_name == class_name)
            wanting = self._snapshot.all_nodes
            for volume in sorted(volumes, key=_promise, reverse=True):
                for each in self._snapshot.nodes_in(self.reach(volume) & wanting):
                    by_node[each.name].append(volume.name)
                    if len(by_node[each.name]) == _MOST_CONSIDERED:
                        wanting ^= each.bit
        names = self._by_node[class_name][node.name]
        return max(map(self.volume, names), key=_promise, default=None)

    def reach(self, volume: PersistentVolume) -> NodeSet:
        """The nodes from which a bound volume can be used."""
        if volume.name not in self._reach:
            nodes = self._labels.selected_by(affinity := node_affinity(volume))
            if translated := translated_affinity(volume, affinity):
                migrated = self._having_migrated(translated[0])
                nodes = nodes & ~migrated | self._labels.selected_by(translated[1]) & migrated
            self._reach[volume.name] = nodes
        return self._reach[volume.name]

    def _having_migrated(self, plugin: str) -> NodeSet:
        if plugin not in self._migrated:
            nodes = self._listers.list(CSINode)
            self._migrated[plugin] = self._snapshot.named(each.name for each in nodes if has_migrated(each, plugin))
        return self._migrated[plugin]


class VolumePlugin(Plugin):
    """The base of the volume plugins. Each works out in `pre_filter` which nodes it refuses, all at once."""

    @staticmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        if not (volumes := [each for each in pod.spec.volumes if each.bears_on_scheduling]):
            return None
        return pod.namespace, volumes, [(pod.name, pod.metadata.uid) for each in volumes if each.ephemeral]

    def set_up(self) -> None:
        self.pod = self.candidate.pod
        self.claim_names = claim_names(self.pod) if self.spec.volumes else []
        self.skips_filter = not self.claim_names
        self.refused: list[tuple[NodeSet, Status]] = []

    def claims(self) -> Iterator[PersistentVolumeClaim]:
        """Those of the pod's claims that exist."""
        listers = self.snapshot.listers
        return filter(None, (listers.get(PersistentVolumeClaim, x, self.pod.namespace) for x in self.claim_names))

    def absent_claim(self) -> Outcome | None:
        """What it means that one of the pod's claims is not there, if it means anything."""
        listers, namespace = self.snapshot.listers, self.pod.namespace
        for volume in self.spec.volumes:
            if (name := volume.claim_name(self.pod.name)) and not listers.get(PersistentVolumeClaim, name, namespace):
                message = f'persistentvolumeclaim "{name}" not found'
                if volume.ephemeral:
                    message = f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{name}"'
                if outcome := listers.absent(PersistentVolumeClaim, name, "missing-volume-claim", message):
                    return outcome
        return None

    def pre_filter(self) -> Outcome | None:
        self.refused = list(self.find_refusals())
        # If the claim may exist, the pod is still placed: it may not fit in any case.
        absent = self.absent_claim()
        return absent if absent and absent.verdict is Verdict.DOES_NOT_FIT else None

    def find_refusals(self) -> Iterable[tuple[NodeSet, Status]]:
        raise NotImplementedError

    def filter(self, node: NodeInfo) -> Status | None:
        return next((status for nodes, status in self.refused if nodes & node.bit), None)

    def refusals(self, nodes: NodeSet) -> Iterable[tuple[NodeSet, Status]]:
        return self.refused

    def nodes_to_preempt_on(self, priority: int) -> NodeSet:
        return 0

    def is_own(self, claim: PersistentVolumeClaim) -> bool:
        """Whether the claim is named for the pod, as those of ephemeral volumes and of a StatefulSet are."""
        return claim.name.startswith(f"{self.pod.name}-") or claim.name.endswith(f"-{self.pod.name}")

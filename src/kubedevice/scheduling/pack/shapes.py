"""The shapes of the pods that use devices, and how common each is."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.allocator import MissingClass
from kubedevice.cel import CompileError
from kubedevice.model.claims import ClaimStatus, ResourceClaim
from kubedevice.model.codec import content_key
from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.meta import NamespacedName
from kubedevice.model.quantity import NANO
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.claims import EXTENDED_RESOURCES
from kubedevice.scheduling.pack.wants import extended_resources
from kubedevice.scheduling.plugins.dynamic_resources import DynamicResources
from kubedevice.scheduling.plugins.node_affinity import is_selected, required_affinity
from kubedevice.scheduling.plugins.taint_toleration import untolerated
from kubedevice.scheduling.profile import Profile
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot

MOST_SHAPES = 64
"""Each is tried on every node, so beyond this number a sample stands for all."""


@dataclass
class Tally:
    """A number of pods, and what they request in all."""

    pods: int = 0
    cpu: int = 0
    memory: int = 0

    def add(self, other: "Tally") -> None:
        self.pods, self.cpu, self.memory = self.pods + other.pods, self.cpu + other.cpu, self.memory + other.memory


class Shape(NamedTuple):
    """The pods that ask for the same devices, on the same nodes."""

    spec: PodSpec
    devices: DynamicResources
    resources: Mapping[str, int]
    """Its extended resources."""
    tally: Tally

    def may_use(self, node: NodeInfo) -> bool:
        return is_selected(node.node, self.spec) and not untolerated(node.node, self.spec)


def shapes_of(pods: Iterable[tuple[Pod, Mapping[str, ResourceClaim]]], snapshot: Snapshot) -> list[Shape]:
    """The order of the pods makes no difference. A claim that pods share counts once."""
    found: dict[Hashable, tuple[int, Candidate, Tally]] = {}
    seen: set[NamespacedName] = set()
    for pod, claims in sorted(pods, key=lambda each: each[0].key):
        spec, requests = pod.spec, snapshot.requests(pod.spec)
        own = {entry: x for entry, x in claims.items() if entry != EXTENDED_RESOURCES and x.key not in seen}
        seen.update(each.key for each in own.values())
        if not (resources := extended_resources(requests)) and not own:
            continue
        where = spec.node_selector, required_affinity(spec), spec.tolerations
        if (key := content_key(([each.spec for each in own.values()], resources, where))) not in found:
            unallocated = {entry: replace(each, status=ClaimStatus()) for entry, each in own.items()}
            counts = (x.alternatives()[0][1].count for each in own.values() for x in each.spec.devices.requests)
            found[key] = sum(counts) + sum(resources.values()) // NANO, Candidate.of(pod, unallocated), Tally()
        found[key][2].add(Tally(1, requests.get("cpu", 0), requests.get("memory", 0)))
    by_size = sorted(found.items(), key=lambda each: (each[1][0], each[0]))
    shapes = []
    for candidate, tally in _sampled([(candidate, tally) for _, (_, candidate, tally) in by_size]):
        with suppress(MissingClass, CompileError):  # such pods never run
            devices, requests = DynamicResources(candidate, snapshot, Profile()), snapshot.requests(candidate.spec)
            shapes.append(Shape(candidate.spec, devices, extended_resources(requests), tally))
    return shapes


def _sampled(by_size: list[tuple[Candidate, Tally]]) -> list[tuple[Candidate, Tally]]:
    """The shapes at evenly spaced ranks among the pods, the largest included. Each stands for those just before it."""
    if len(by_size) <= MOST_SHAPES:
        return by_size
    total, before, passed, kept = sum(tally.pods for _, tally in by_size), 0, Tally(), []
    for candidate, tally in by_size:
        passed.add(tally)
        if (before + passed.pods) * MOST_SHAPES // total > before * MOST_SHAPES // total:
            kept.append((candidate, passed))
            before, passed = before + passed.pods, Tally()
    return kept

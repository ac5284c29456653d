"""Gives each pod set the first flavor of each resource group that suits it and has quota."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.core import Node, NodeSelector, NodeSelectorTerm, Pod, PodSpec
from kubedevice.model.custom.kueue import ResourceFlavor, ResourceGroup
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.selectors import selects
from kubedevice.scheduling.gang import Decision
from kubedevice.scheduling.plugins.node_affinity import required_affinity
from kubedevice.simulation.gangs.kueue.queues import REFUSED, Queue, refusal
from kubedevice.simulation.gangs.kueue.quota import Fit, Mode, QuotaLeft
from kubedevice.simulation.gangs.kueue.topology_request import TopologyRequest

QUOTA = "queue-quota"


class Ask(NamedTuple):
    """A pod set as Kueue sees it."""

    name: str
    pods: tuple[Pod, ...]
    spec: PodSpec
    request: TopologyRequest
    requests: Mapping[str, int]
    """What one pod takes of a node."""
    cost: Mapping[str, int]
    """What one pod takes of the quota."""


@dataclass
class Attempt:
    """One pass over a job's pod sets."""

    flavors: dict[str, list[ResourceFlavor]] = field(default_factory=dict)
    """By pod set."""
    quota: Counter[tuple[str, str]] = field(default_factory=Counter)
    refusal: Decision | None = None
    doubt: str = ""
    resume: dict[tuple[int, int], int] = field(default_factory=dict)
    """By group of pod sets and by resource group, the flavor at which the next pass starts, if not the first."""


def grouped(asks: Sequence[Ask]) -> list[list[Ask]]:
    """A leader and its workers are assigned together."""
    groups: dict[object, list[Ask]] = {}
    for index, ask in enumerate(asks):
        groups.setdefault(ask.request.group or index, []).append(ask)
    return list(groups.values())


def attempts(asks: Sequence[Ask], queue: Queue, left: QuotaLeft) -> Iterator[Attempt]:
    """Kueue tries a job again for as long as any of its pod sets has stopped short of its last flavor."""
    starts: list[dict[tuple[int, int], int]] = [{}]
    while True:
        yield (attempt := _attempt(grouped(asks), queue, left, starts[-1]))
        if attempt.resume in starts:
            return
        starts.append(attempt.resume)


def _attempt(groups: list[list[Ask]], queue: Queue, left: QuotaLeft, start: Mapping[tuple[int, int], int]) -> Attempt:
    attempt = Attempt()
    for number, group in enumerate(groups):
        totals = Counter[str]()
        for ask in group:
            totals.update({name: amount * len(ask.pods) for name, amount in ask.cost.items()})
            attempt.flavors[ask.name] = []
        resume = {}
        for index, resources in enumerate(queue.cluster_queue.spec.resource_groups):
            if not (wanted := {name: totals[name] for name in resources.covered_resources if name in totals}):
                continue
            fits = _fits(group, wanted, resources, start.get((number, index), 0), queue, left, attempt.quota)
            name = min(fits, key=lambda each: fits[each].mode if fits[each].mode is not Mode.PERHAPS else Mode.FITS)
            mode, message = fits[name]
            if mode >= Mode.IN_USE:
                attempt.refusal = attempt.refusal or _refusal(group[0], fits, queue, len(groups) > 1)
            if mode is Mode.TOO_SMALL:
                return attempt
            after = [each.name for each in resources.flavors].index(name) + 1
            if mode in (Mode.FITS, Mode.PERHAPS) and after < len(resources.flavors):
                resume[number, index] = after
            if mode in (Mode.FALLBACK, Mode.PERHAPS):
                attempt.doubt = attempt.doubt or f"in {queue} {message}"
            attempt.quota.update({(name, resource): amount for resource, amount in wanted.items()})
            for ask in group:
                if not wanted.keys().isdisjoint(ask.cost) or (not ask.cost and name in queue.levels):
                    attempt.flavors[ask.name].append(queue.flavors[name])
        attempt.resume |= resume
    return attempt


class _Mismatch(Fit):
    """A flavor that no quota would make suit the pod set."""


def _fits(
    group: list[Ask],
    wanted: Mapping[str, int],
    resources: ResourceGroup,
    start: int,
    queue: Queue,
    left: QuotaLeft,
    taken: Counter[tuple[str, str]],
) -> dict[str, Fit]:
    """By flavor. `taken` is what the job's earlier pod sets have."""
    fits: dict[str, Fit] = {}
    for name in (each.name for each in resources.flavors[start:]):
        if mismatch := next(filter(None, (_mismatch(ask, queue.flavors[name], resources, queue) for ask in group)), ""):
            fits[name] = _Mismatch(Mode.TOO_SMALL, f"the flavor {name} {mismatch}")
        else:
            each = (left.fit(name, resource, taken[name, resource] + amount) for resource, amount in wanted.items())
            fits[name] = max(each, key=lambda fit: fit.mode)
    return fits


def _refusal(ask: Ask, fits: Mapping[str, Fit], queue: Queue, is_one_of_several: bool) -> Decision:
    code = REFUSED if all(isinstance(each, _Mismatch) for each in fits.values()) else QUOTA
    subject = f"its pod set {ask.name}" if is_one_of_several else "it"
    return refusal(f"{queue} does not admit {subject}: {'; '.join(each.message for each in fits.values())}", code)


def _mismatch(ask: Ask, flavor: ResourceFlavor, resources: ResourceGroup, queue: Queue) -> str:
    if problem := _topology_mismatch(ask, queue.levels.get(flavor.name), resources, queue.implies_topology):
        return problem
    spec = with_flavors(ask.spec, [flavor])
    for taint in flavor.spec.node_taints:
        if taint.effect != "PreferNoSchedule" and not spec.tolerates(taint):
            return f"has the taint {taint}, which the pods do not tolerate"
    labels = flavor.spec.node_labels
    if any(labels.get(key, value) != value for key, value in ask.spec.node_selector.items()):
        return "has labels that the pods' nodeSelector rules out"
    affinity = required_affinity(ask.spec) or NodeSelector()
    terms = [tuple(x for x in term.match_expressions if x.key in labels) for term in affinity.node_selector_terms]
    relevant = NodeSelector(tuple(map(NodeSelectorTerm, terms)))
    if terms and all(terms) and not selects(relevant, Node(ObjectMeta(labels=labels))):
        return "has labels that the pods' node affinity rules out"
    return ""


def _topology_mismatch(ask: Ask, levels: tuple[str, ...] | None, resources: ResourceGroup, is_implied: bool) -> str:
    request = ask.request
    if not request.is_explicit:
        return "is only for pods that ask for a topology" if levels is not None and not is_implied else ""
    if levels is None:
        is_needed = any(name in ask.requests for name in resources.covered_resources if name != "pods")
        return "has no topology" if is_needed else ""
    if missing := [each for each in request.levels if each not in levels]:
        return f"has no level {missing[0]} in its topology"
    return "" if request.levels or request.unconstrained else "needs a level, and the pods name none"


def with_flavors(spec: PodSpec, flavors: Sequence[ResourceFlavor]) -> PodSpec:
    """The pod as Kueue lets it start."""
    for each in flavors:
        labels, tolerations = each.spec.node_labels, each.spec.tolerations
        spec = replace(spec, node_selector=spec.node_selector | labels, tolerations=spec.tolerations + tolerations)
    return spec

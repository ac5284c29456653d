"""The orders, selectors and domains that lead a gang's scheduler to a placement which it misses."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, permutations

from msgspec import structs

from kubedevice import cel
from kubedevice.allocator.explain import Seen, selectors
from kubedevice.model.claims import DeviceClaim, DeviceResult, RequestSpec
from kubedevice.model.core import (
    HOSTNAME,
    Affinity,
    NodeAffinity,
    NodeSelector,
    NodeSelectorTerm,
    Pod,
    PodSpec,
    Requirement,
)
from kubedevice.model.quantity import Quantity
from kubedevice.model.slices import CelSelector, Selector
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.scheduling.gang import Gang
from kubedevice.scheduling.plugins.node_affinity import required_affinity
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.gangs.changes import (
    Attempts,
    GangChange,
    GangFix,
    Template,
    editing,
    throughout,
    with_specs,
)
from kubedevice.simulation.why.gangs.search import Assignment

_MOST_ORDERS = 24
_MOST_LABELS = 6
_MOST_VALUES = 16
_ORDERED_LISTS = {"JobSet": "replicatedJobs", "Job": "tasks"}
"""The custom kinds whose author chooses the order of the pod sets, with the field. A Job is Volcano's."""


def steering_fixes(
    planner: Planner,
    templates: Sequence[Template],
    found: Sequence[Assignment],
    own: Sequence[GangChange],
    attempts: Callable[[], Attempts],
) -> list[GangFix]:
    """At most one of each kind, or else one that combines them. `own` are those of the gang's scheduler."""
    orders = list(_orders(planner, templates))
    narrowings, pins = _selectors(planner, templates, found), _pins(planner, templates, found)
    fixes = [attempts().first(orders)]
    fixes += (next(filter(None, map(attempts().fewest, each)), None) for each in (narrowings, pins, [own]))
    if not any(fixes):
        both = ([*own, *devices, *nodes] for devices in narrowings[:2] or [[]] for nodes in pins[-1:] or [[]])
        combined = ([*order, *rest] for rest in both for order in ([], *([each] for each in orders[:5])))
        fixes = [next(filter(None, map(attempts().fewest, combined)), None)]
    return list(filter(None, fixes))


def _orders(planner: Planner, templates: Sequence[Template]) -> Iterator[GangChange]:
    """Each template in turn to the front, and then the other orders."""
    scenario, first = planner.scenario, templates[0].pods[0]
    what = "create the pods in the order"
    if key := scenario.job_of.get(first.key):
        job = scenario.jobs[key]
        if key[0] not in _ORDERED_LISTS or any(x.after_ready or x.after_complete for x in job.expansion.pod_sets):
            return
        what = f"list the {_ORDERED_LISTS[key[0]]} in the order"
    places = range(len(templates))
    fronts = ((each, *(other for other in places if other != each)) for each in reversed(places))
    orders = dict.fromkeys([tuple(places), *islice(fronts, _MOST_ORDERS), *islice(permutations(places), _MOST_ORDERS)])
    for order in list(orders)[1:]:
        ordered = [templates[each] for each in order]
        names = (each.name if key else each.name.removeprefix("the pods ").removeprefix("the pod ") for each in ordered)
        yield GangChange(f"{what} {', then '.join(names)}", partial(_in_order, ordered))


def _in_order(templates: Sequence[Template], gang: Gang) -> Gang:
    rank = {pod.key: index for index, each in enumerate(templates) for pod in each.pods}

    def first_of(pods: Sequence[Pod]) -> int:
        return min((rank[pod.key] for pod in pods), default=0)

    def sort(part: Gang) -> Gang:
        pod_sets = tuple(sorted(part.pod_sets, key=lambda each: first_of(each.pods)))
        return replace(part, pod_sets=pod_sets, subgroups=tuple(sorted(part.subgroups, key=lambda x: first_of(x.pods))))

    return throughout(gang, sort)


def _selectors(planner: Planner, templates: Sequence[Template], found: Sequence[Assignment]) -> list[list[GangChange]]:
    """For each attribute, the selectors that keep requests to the values that their devices have in the placement.

    An attribute with few values comes first, since it is more likely than a serial number to mean the same elsewhere.
    """
    inventory, template_of = planner.snapshot.inventory, {pod.key: x for x in templates for pod in x.pods}
    picks: dict[tuple[str, str], list[DeviceResult]] = defaultdict(list)
    users: dict[str, tuple[Template, str]] = {}
    for pod, _, allocations in found:
        for entry in (each for each in pod.spec.resource_claims if each.name in allocations):
            named = entry.resource_claim_name
            source = (
                f"ResourceClaim {named}" if named else f"ResourceClaimTemplate {entry.resource_claim_template_name}"
            )
            users.setdefault(source, (template_of[pod.key], entry.name))
            for result in allocations[entry.name].devices.results:
                picks[source, result.request.partition("/")[0]].append(result)

    def change(source: str, text: str, edit: Callable[[Candidate, int], Candidate]) -> GangChange:
        template, entry = users[source]
        step = Change(text, lambda each: edit(each, each.entries.index(entry)), FixKind.NARROW_SELECTOR)
        return editing(planner, template, [step], f"in the {source}, {text}")

    everything = [each for node in dict.fromkeys(x.node for x in found) for each in inventory.view(node).devices]
    by_read: dict[cel.Read, list[GangChange]] = defaultdict(list)
    alternatives = []
    for (source, request), results in picks.items():
        if len({each.request for each in results}) > 1:
            continue
        name, pools = results[0].request, ((inventory.pools[x.driver, x.pool], x.device) for x in results)
        picked = [(x.driver, y) for x, device in pools for z in x.slices for y in z.spec.devices if y.name == device]
        if name != request:
            text = f"put {name.partition('/')[2]} first in request {request}"
            alternatives.append(change(source, text, partial(_preferring, name)))
        for read, expression in _conditions(picked, everything):
            text = f"add the selector `{expression}` to request {name}"
            by_read[read].append(change(source, text, partial(_selecting, name, expression)))
    reads = sorted(by_read, key=lambda read: len(selectors.values_of(read, everything)))
    return [each for each in (alternatives, *(alternatives + by_read[read] for read in reads)) if each]


def _conditions(picked: Seen, everything: Seen) -> Iterator[tuple[cel.Read, str]]:
    """Those that all the picked devices meet, and some others of their driver do not."""
    driver, device = picked[0]
    others = [each for each in everything if each[0] == driver]
    for section, names in (("attributes", device.attributes), ("capacity", device.capacity)):
        for read in (selectors.read_of(section, name, driver) for name in names):
            values, seen = selectors.values_of(read, picked), selectors.values_of(read, others)
            is_everywhere = all(cel.value_of(read, *each) is not None for each in others)
            guard = "" if is_everywhere else f"{selectors.guard_for(read)} && "
            if values and all(isinstance(each, Quantity) for each in (*values, *seen)):
                if max(values) < max(seen, default=max(values)):
                    yield read, guard + selectors.condition(read, "<=", max(values))
            elif 0 < len(values) < min(len(seen) + bool(guard), _MOST_VALUES) and {*map(type, values)} <= {
                str,
                int,
                bool,
            }:
                test = ("==", values[0]) if len(values) == 1 else ("in", sorted(values, key=str))
                yield read, guard + selectors.condition(read, *test)


def _selecting(name: str, expression: str, candidate: Candidate, index: int) -> Candidate:
    def add(spec: RequestSpec) -> RequestSpec:
        return structs.replace(spec, selectors=(*spec.selectors, Selector(CelSelector(expression))))

    return candidate.with_request(index, name, add)


def _preferring(name: str, candidate: Candidate, index: int) -> Candidate:
    def reorder(claim: DeviceClaim) -> DeviceClaim:
        requests = (
            structs.replace(
                x, first_available=tuple(sorted(x.first_available, key=lambda y: f"{x.name}/{y.name}" != name))
            )
            for x in claim.requests
        )
        return structs.replace(claim, requests=tuple(requests))

    return candidate.with_claim(index, reorder)


def _pins(planner: Planner, templates: Sequence[Template], found: Sequence[Assignment]) -> list[list[GangChange]]:
    """For each node label, the widest first, what keeps each template to the values that it has in the placement."""
    nodes, node_of = planner.snapshot.inventory.nodes, {each.pod.key: each.node for each in found}
    shared = set.intersection(*(set(nodes[each].metadata.labels) for each in node_of.values()))
    sizes = {key: len({each.metadata.labels.get(key) for each in nodes.values()}) for key in shared}
    keys = sorted((key for key in shared if sizes[key] > 1), key=lambda key: (key == HOSTNAME, sizes[key], key))
    pins = []
    for key in dict.fromkeys(keys[: _MOST_LABELS - 1] + keys[-1:]):
        used = ((x, {nodes[node_of[y]].metadata.labels[key] for y in x.keys if y in node_of}) for x in templates)
        pins.append([_pin(x, key, sorted(y)) for x, y in used if 0 < len(y) < sizes[key] and len(y) <= _MOST_VALUES])
    return list(filter(None, pins))


def _pin(template: Template, key: str, values: Sequence[str]) -> GangChange:
    def edit(pod: Pod) -> PodSpec:
        spec = pod.spec
        if len(values) == 1:
            return structs.replace(spec, node_selector=spec.node_selector | {key: values[0]})
        affinity, required = spec.affinity or Affinity(), required_affinity(spec)
        terms = required.node_selector_terms if required else (NodeSelectorTerm(),)
        wanted = Requirement(key, "In", tuple(values))
        selector = NodeSelector(
            tuple(structs.replace(x, match_expressions=(*x.match_expressions, wanted)) for x in terms)
        )
        own = affinity.node_affinity or NodeAffinity()
        own = structs.replace(own, required_during_scheduling_ignored_during_execution=selector)
        return structs.replace(spec, affinity=structs.replace(affinity, node_affinity=own))

    what = f"the nodeSelector {key}: {values[0]}"
    what = what if len(values) == 1 else f"a required node affinity for {key} in ({', '.join(values)})"
    return GangChange(f"give {template.name} {what}", partial(with_specs, keys=template.keys, edit=edit))

"""Fixes for a gang that lacks room or quota: fewer pods, a wider level, more quota, and edits of its pods."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from msgspec import structs

from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import counted
from kubedevice.model.policy import ResourceQuota
from kubedevice.model.quantity import Quantity
from kubedevice.model.resources import quantity_of
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.scheduling.claims import MissingClaim
from kubedevice.scheduling.gang import Gang, TopologyConstraint
from kubedevice.simulation.gangs.trial import Trial
from kubedevice.simulation.gangs.turns import Gangs
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.fixes import find_fixes, propose
from kubedevice.simulation.why.gangs.changes import (
    NO_LIMIT,
    Attempts,
    GangChange,
    GangFix,
    Template,
    editing,
    throughout,
)
from kubedevice.simulation.why.gangs.rules import rules_of

_MOST_EDITS = 2
_FOR_ONE_POD = frozenset(
    {
        *(FixKind.RELEASE_CLAIM, FixKind.DELETE_POD, FixKind.WAIT_FOR_POD, FixKind.UNCORDON, FixKind.RAISE_QUOTA),
        *(FixKind.SHARE_CLAIM, FixKind.CLAIM_FOR_RESOURCE, FixKind.RESOURCE_FOR_CLAIM, FixKind.REMOVE_GATES),
        *(FixKind.DROP_REQUEST, FixKind.DROP_RESOURCE),
    }
)
"""The changes that are no edit of a template, or that leave a job without its devices."""


def fewer_pods(gang: Gang, template: Template, missing: int, attempts: Attempts) -> GangFix | None:
    """The most pods of the template with which the gang starts. `missing` is a guess at how many too many it has."""
    step = _step(gang, template)
    too_many, enough, fix = -(-len(template.pods) // step), 0, None
    guess = max(1, (len(template.pods) - missing) // step)
    probes = iter([guess, guess + 1] if attempts.left > 4 else [guess])
    while too_many - enough > 1 and attempts.left:
        count = next((each for each in probes if enough < each < too_many), (enough + too_many) // 2)
        if found := attempts.confirmed(_keeping(gang, template, count * step)):
            enough, fix = count, found
            if count == guess and attempts.left < 4:
                break
        else:
            too_many = count
    return fix


def _step(gang: Gang, template: Template) -> int:
    """Pods go by whole Jobs, subgroups and slices."""
    keys, sizes = template.keys, [1]
    by_owner = Counter(pod.controller and pod.controller.name for pod in template.pods)
    sizes += [max(by_owner.values())] * (len(by_owner) > 1)
    for part in gang.tree():
        own = [each for each in part.pod_sets if each.pods and each.pods[0].key in keys]
        sizes += (size for each in own for _, size in (*each.topology.slices, *part.topology.slices))
        shares = [count for each in part.subgroups if (count := sum(pod.key in keys for pod in each.pods))]
        sizes += shares[:1] * (len(shares) > 1 or any(each.has_fixed_size for each in part.subgroups))
    return math.lcm(*filter(None, sizes))


def _keeping(gang: Gang, template: Template, count: int) -> GangChange:
    # A controller drops the last of its Jobs, whose pods may be among the first to be created.
    owners = {name: at for at, name in enumerate(dict.fromkeys(pod.controller for pod in template.pods))}
    gone = {pod.key for pod in sorted(template.pods, key=lambda pod: owners[pod.controller])[count:]}
    apply = partial(throughout, edit=partial(_without, gone))
    now, before = count + template.running, len(template.pods) + template.running
    text = f"run {counted(now, 'pod') if template.pods[0].controller else now} of {template.name}, not {before}"
    after = {str(each): each for each in apply(gang).tree()}
    for each in gang.tree():
        if each.states_minimum and (left := after.get(str(each))) and left.min_count < each.min_count:
            text += f", and lower the minimum of the {each} to {left.min_count}"
    return GangChange(text, apply)


def _without(gone: Collection[NamespacedName], gang: Gang) -> Gang:
    pod_sets = (replace(each, pods=tuple(pod for pod in each.pods if pod.key not in gone)) for each in gang.pod_sets)
    subgroups = tuple(each for each in gang.subgroups if each.pods or each.bound)
    gang = replace(gang, pod_sets=tuple(pod_sets), subgroups=subgroups)
    least = min(gang.min_count, len(gang.pods) + len(gang.bound))
    return replace(gang, min_count=least, min_subgroups=min(gang.min_subgroups, len(subgroups)))


def wider_levels(gangs: Gangs, gang: Gang, attempts: Attempts) -> Iterator[GangFix]:
    """For each level that it requires, the narrowest wider one with which it starts, or else none."""
    levels: dict[str, Gang] = {}
    for part in gang.tree():
        for each in (part.topology, *(pod_set.topology for pod_set in part.pod_sets)):
            levels |= {x: part for x in (each.required, *(level for level, _ in each.slices)) if x and x not in levels}
    for level, part in levels.items():
        rules = rules_of(part, Trial(gangs.planner, gangs.schedulers), gangs.schedulers)
        wider = *rules.wider_levels(part, level), ""
        if fix := attempts.first(_widening(level, each, rules.widening(part, level, each)) for each in wider):
            yield fix


def _widening(level: str, wider: str, text: str) -> GangChange:
    def widened(old: TopologyConstraint) -> TopologyConstraint:
        slices = tuple((wider if name == level else name, size) for name, size in old.slices if wider or name != level)
        return old._replace(required=wider if old.required == level else old.required, slices=slices)

    def edit(gang: Gang) -> Gang:
        pod_sets = tuple(replace(each, topology=widened(each.topology)) for each in gang.pod_sets)
        return replace(gang, topology=widened(gang.topology), pod_sets=pod_sets)

    return GangChange(text, partial(throughout, edit=edit))


def more_quota(gangs: Gangs, gang: Gang) -> list[GangChange]:
    """Raises each ResourceQuota to what is used once the gang has been placed without any limit."""
    planner, snapshot, changes = gangs.planner, gangs.planner.snapshot, []
    quotas = snapshot.listers.list(ResourceQuota, gang.namespace)
    with snapshot.transaction():
        for quota in quotas:
            _with_hard(planner, quota, dict.fromkeys(quota.spec.hard, NO_LIMIT), gang)
        before = {quota.key: planner.creation.quotas.used(quota) for quota in quotas}
        if quotas:
            trial = Trial(planner, gangs.schedulers)
            for pod in trial.run(gang).released:
                trial.place(pod)
        for quota in quotas:
            used, hard = planner.creation.quotas.used(quota), quota.spec.hard
            over = {x: quantity_of(used[x]) for x in hard if used[x] > max(hard[x].nanos, before[quota.key][x])}
            text = (
                f"in the ResourceQuota {quota.full_name}, raise {' and '.join(f'{x} to {y}' for x, y in over.items())}"
            )
            changes += [GangChange(text, partial(_with_hard, planner, quota, over))] * bool(over)
    return changes


def _with_hard(planner: Planner, quota: ResourceQuota, hard: dict[str, Quantity], gang: Gang) -> Gang:
    planner.snapshot.update(structs.replace(quota, spec=structs.replace(quota.spec, hard=quota.spec.hard | hard)))
    return gang


def pod_edits(planner: Planner, template: Template, pod: Pod, node: str, attempts: Attempts) -> list[GangFix]:
    """What would give one of the template's pods that node, or any, if the gang starts with it in all of them."""
    fixes: list[GangFix | None] = []

    def first(steps: Sequence[Sequence[Change]]) -> GangFix | None:
        return attempts.first(
            editing(planner, template, x) for x in steps if _FOR_ONE_POD.isdisjoint(y.kind for y in x)
        )

    with suppress(MissingClaim):
        candidate = Candidate.of(pod, planner.claims_of(pod))
        proposal = propose(planner, candidate, node)
        for sequence in (*proposal.sequences, *proposal.alone):
            if len(list(filter(None, fixes))) < _MOST_EDITS:
                fixes.append(first([[each] for each in sequence]))
        if not any(fixes) and not planner.node_for(candidate):
            fixes.append(first([each.changes for each in find_fixes(planner, candidate) if len(each.changes) > 1]))
    return list(filter(None, fixes))

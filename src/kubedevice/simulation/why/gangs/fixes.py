"""Fixes for a gang that lacks room or quota: fewer pods, a wider level, more quota, and edits of its pods."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from msgspec import structs

from kubedevice.model.core import Pod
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
from kubedevice.simulation.why.gangs.fewer_pods import most_that_fit, ways_to_shrink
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
    tried = (most_that_fit(each, missing) for each in ways_to_shrink(attempts.gangs, gang, template))
    return next(filter(None, tried), None)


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

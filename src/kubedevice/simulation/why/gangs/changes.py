"""Changes to a gang and to the cluster around it, and the trial of them by the gang's own scheduler."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from msgspec import structs

from kubedevice.model.claims import ClaimSpec
from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.model.quantity import Quantity
from kubedevice.scheduling.candidate import Candidate, Change, changed
from kubedevice.scheduling.claims import MissingClaim
from kubedevice.scheduling.gang import Domain, Gang
from kubedevice.scheduling.outcome import Verdict
from kubedevice.simulation.gangs.trial import Trial
from kubedevice.simulation.gangs.turns import Gangs, Placement
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.siblings import siblings_in

NO_LIMIT = Quantity.parse("1E")
_EFFORT = 4000
"""Roughly how many pods may be placed in the search for one kind of fix."""


class GangChange(NamedTuple):
    """One step of a fix: what to tell the user, and how to try it."""

    text: str
    apply: Callable[[Gang], Gang]
    """It is called in a transaction, and may change the cluster too."""
    caveats: tuple[str, ...] = ()
    details: tuple[str, ...] = ()
    """What is too long for the text, for the details of its reason."""


class Template(NamedTuple):
    """The pods of a gang that one edit changes: those of a replicated job, role or workload, or like bare pods."""

    name: str
    pods: list[Pod]
    """Those that wait."""
    running: int = 0

    @property
    def keys(self) -> set[NamespacedName]:
        return {pod.key for pod in self.pods}


def templates_of(gang: Gang, planner: Planner) -> list[Template]:
    scenario, siblings = planner.scenario, siblings_in(planner)
    jobs = {scenario.job_of.get(pod.key) for pod in gang.pods}
    sets = [each for job in jobs if job for each in scenario.jobs[job].members]
    # A leader without a template of its own is one of the workers.
    by_template = {id(each.pod_set.template): each.pod_set.name for each in sets}
    names = {key: by_template[id(each.pod_set.template)] for each in sets for key in each.pods}
    waiting, running = defaultdict(list), defaultdict[str, int](int)

    def name_of(pod: Pod) -> str:
        return names.get(pod.key) or (f"the {siblings.owner_of(pod)}" if pod.controller else "")

    for pod_set in (each for part in gang.tree() for each in part.pod_sets):
        bare = f"the {'pods' if len(pod_set.pods) > 1 else 'pod'} {some([pod.name for pod in pod_set.pods])}"
        for pod in pod_set.pods:
            waiting[name_of(pod) or bare].append(pod)
    for pod in gang.bound:
        running[name_of(pod)] += 1
    return [Template(name, pods, running[name]) for name, pods in waiting.items()]


def throughout(gang: Gang, edit: Callable[[Gang], Gang]) -> Gang:
    """The gang with it and each of its subgroups edited, the innermost first."""
    return edit(replace(gang, subgroups=tuple(throughout(each, edit) for each in gang.subgroups)))


def with_specs(gang: Gang, keys: Collection[NamespacedName], edit: Callable[[Pod], PodSpec]) -> Gang:
    """Pods that shared a spec share the edited one, so that it is admitted and ranked once."""
    edited: dict[int, PodSpec] = {}

    def pod_for(pod: Pod) -> Pod:
        if pod.key not in keys:
            return pod
        if id(pod.spec) not in edited:
            edited[id(pod.spec)] = edit(pod)
        return structs.replace(pod, spec=edited[id(pod.spec)])

    def with_pods(part: Gang) -> Gang:
        return replace(part, pod_sets=tuple(replace(x, pods=tuple(map(pod_for, x.pods))) for x in part.pod_sets))

    return throughout(gang, with_pods)


def editing(planner: Planner, template: Template, changes: Sequence[Change], text: str = "") -> GangChange:
    """Makes the changes to a pod and its claims in all the template's pods. They must add and remove no claim."""

    def edit(pod: Pod) -> PodSpec:
        before = Candidate.of(pod, planner.claims_of(pod))
        after, entries = changed(before, changes), {each.name: each for each in pod.spec.resource_claims}
        for entry, old, new in zip(before.entries, before.claims, after.claims, strict=False):
            if new.spec != old.spec and old.key in planner.snapshot.claims:
                planner.snapshot.set_claim(new)
            elif new.spec != old.spec:
                _set_template(planner, (pod.namespace, entries[entry].resource_claim_template_name), new.spec)
        return after.spec

    text = text or f"for {template.name}, {', and '.join(each.text for each in changes)}"
    caveats = tuple(each.caveat for each in changes if each.caveat)
    return GangChange(text, partial(with_specs, keys=template.keys, edit=edit), caveats)


def _set_template(planner: Planner, key: NamespacedName, spec: ClaimSpec) -> None:
    templates = planner.scenario.templates
    before = templates[key]
    templates[key] = structs.replace(before, spec=structs.replace(before.spec, spec=spec))
    planner.snapshot.on_undo(lambda: templates.update({key: before}))


class GangFix(NamedTuple):
    """Changes with which the gang starts, and where."""

    changes: Sequence[GangChange]
    where: str
    is_of_whole_workload: bool = False
    """Whether the workload's other gangs were tried with it."""

    def __str__(self) -> str:
        caveats = dict.fromkeys(caveat for each in self.changes for caveat in each.caveats)
        return "; ".join([f"{', and '.join(each.text for each in self.changes)} (fits {self.where})", *caveats])


class Attempts:
    """Has the scheduler place changed copies of a gang, as often as the size of the gang and the cluster allows."""

    def __init__(self, gangs: Gangs, gang: Gang) -> None:
        self.gangs, self._gang, self._planner = gangs, gang, gangs.planner
        self.left = attempts_for(len(gang.pods), gangs.planner)

    def confirmed(self, *changes: GangChange) -> GangFix | None:
        """None if the gang would still not start, or if there have been too many attempts."""
        if self.left <= 0:
            return None
        self.left -= 1
        with self._planner.snapshot.transaction(), suppress(MissingClaim):
            gang = self._gang
            for each in changes:
                gang = each.apply(gang)
            if where := where_they_start(self.gangs, [gang]):
                return GangFix(changes, where)
        return None

    def first(self, changes: Iterable[GangChange]) -> GangFix | None:
        return next(filter(None, map(self.confirmed, changes)), None)

    def fewest(self, changes: Sequence[GangChange]) -> GangFix | None:
        """Makes them all, and then takes back each that is not needed, the last first."""
        fix = self.confirmed(*changes) if changes else None
        for change in reversed(changes):
            if fix and len(fix.changes) > 1:
                fix = self.confirmed(*(each for each in fix.changes if each is not change)) or fix
        return fix


def attempts_for(pods: int, planner: Planner) -> int:
    return min(64, max(3, _EFFORT // (pods + len(planner.snapshot.nodes) // 20)))


def where_they_start(gangs: Gangs, tried: Sequence[Gang]) -> str:
    """Gives each its turn, in the caller's transaction. Empty unless all surely start."""
    planner, nodes, domains = gangs.planner, dict[str, None](), list[Domain]()
    for gang in tried:
        placement, trial = gangs.attempt(gang), Trial(planner, gangs.schedulers)
        decision, outcomes = placement.decision, [each for _, each in placement.placed.values()]
        if not decision.fits:
            return ""
        if gang is not tried[-1]:
            admit(gangs, placement)
            for pod, outcome in placement.placed.values():
                planner.commit(pod, outcome)
        outcomes += map(trial.place, decision.released)
        if any(each.verdict is not Verdict.FITS for each in outcomes):
            return ""
        nodes |= dict.fromkeys(each.node for each in outcomes)
        domains += decision.domains[:1]
    if domains and domains[0].level and not planner.snapshot.named(nodes) & ~domains[0].nodes:
        return f"in {domains[0].level} {domains[0].name}"
    return f"on {some(list(nodes))}" if tried else ""


def admit(gangs: Gangs, placement: Placement) -> None:
    """Tells the schedulers of the quota that the gang takes."""
    for gang, decision in placement.admissions:
        gangs.schedulers[gang.scheduler].admitted(gang, decision, Trial(gangs.planner, gangs.schedulers))

"""Finds the largest count with which a workload starts, by editing the field that sets it and trying again."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from kubedevice.model.core import Pod
from kubedevice.model.counts import Count, Fields, with_fields
from kubedevice.model.phrases import counted
from kubedevice.model.pod_sets import PodSet
from kubedevice.model.problems import FieldPath, field_name
from kubedevice.model.validation.objects import validate
from kubedevice.model.workloads import Workload
from kubedevice.scheduling.claims import MissingClaim
from kubedevice.scheduling.gang import Gang
from kubedevice.simulation.gang_schedulers import called_for
from kubedevice.simulation.gangs.turns import Gangs
from kubedevice.simulation.gangs.whole import WholeWorkloads
from kubedevice.simulation.job_edits import edit_outcome
from kubedevice.simulation.jobs import ExpandedJob, Members
from kubedevice.simulation.scenario import Scenario, of_kind
from kubedevice.simulation.why.gangs.changes import (
    GangChange,
    GangFix,
    Template,
    admit,
    attempts_for,
    throughout,
    where_they_start,
)
from kubedevice.simulation.why.siblings import siblings_in
from kubedevice.simulation.workloads import id_of

_TOTAL_COUNT = "kueue.x-k8s.io/pod-group-total-count"


class Way:
    """One number that can be lowered. This base is for bare pods, of which the last are left out."""

    caveats: tuple[str, ...] = ()

    def __init__(self, gangs: Gangs, gang: Gang, template: Template, count: Count) -> None:
        self.gangs, self.gang, self.template, self.count = gangs, gang, template, count
        self.planner, self.scenario = gangs.planner, gangs.planner.scenario
        self.pods: Sequence[Pod] = gang.pods
        """The waiting pods that an edit may change, in any of the workload's gangs."""

    def size(self, number: int) -> int:
        """How many pods the template then has."""
        return number

    def dropped(self, number: int) -> int:
        """How many fewer the whole workload then has."""
        return self.count.value - number

    def is_valid(self, number: int) -> bool:
        return number > self.template.running

    def edited(self, number: int) -> Scenario | None:
        """None if the pods that exist do not allow it."""
        gone = {pod.key for pod in self.template.pods[number - self.template.running :]}
        total = {_TOTAL_COUNT: str(self.total_count(number))}
        told = {x.key: _with_metadata(x, {}, total) for x in self.pods if _TOTAL_COUNT in x.metadata.annotations}
        return replace(self.scenario, pods=[told.get(x.key, x) for x in self.scenario.pods if x.key not in gone])

    def total_count(self, number: int) -> int | None:
        """What the pods of one of Kueue's pod groups must then say of its size."""
        is_stated = any(_TOTAL_COUNT in pod.metadata.annotations for pod in self.pods)
        return len(self.pods) - self.dropped(number) if is_stated else None


class _OfWorkload(Way):
    def __init__(self, gangs: Gangs, gang: Gang, template: Template, count: Count, workload: Workload) -> None:
        super().__init__(gangs, gang, template, count)
        self._workload = workload

    def is_valid(self, number: int) -> bool:
        return super().is_valid(number) and not validate(with_fields(self._workload, self.count.lowered(number)))

    def edited(self, number: int) -> Scenario | None:
        scenario, new = super().edited(number), with_fields(self._workload, self.count.lowered(number))
        return scenario and replace(scenario, others=[new if x is self._workload else x for x in scenario.others])


class _OfJob(Way):
    def __init__(self, gangs: Gangs, gang: Gang, template: Template, count: Count, job: ExpandedJob) -> None:
        super().__init__(gangs, gang, template, count)
        self._job, self._listers, self._jobs = job, self.planner.snapshot.listers, {count.value: job}
        known = siblings_in(self.planner).pods
        self._own = {key: known[key] for each in job.members for key in each.pods if key in known}
        self._runs = any(pod.spec.node_name for pod in self._own.values())
        self.pods = list({x.key: x for x in (*gang.pods, *self._own.values()) if not x.spec.node_name}.values())
        if job.is_stored and not self._runs:
            self.caveats = (f"the {type(job.workload).__name__} exists, so delete it and create it again",)

    def _expanded(self, number: int) -> ExpandedJob:
        if number not in self._jobs:
            workload = with_fields(self._job.workload, self.count.lowered(number))
            expansion = workload.expand(self._listers)
            self._jobs[number] = replace(self._job, workload=workload, is_applied=True, expansion=expansion)
        return self._jobs[number]

    def size(self, number: int) -> int:
        pod_sets = self._expanded(number).expansion.pod_sets
        own = next((each.template for each in pod_sets if each.name == self.template.name), None)
        return sum(each.count for each in pod_sets if each.template is own)

    def dropped(self, number: int) -> int:
        old, new = (sum(x.count for x in each.expansion.pod_sets) for each in (self._job, self._expanded(number)))
        return old - new

    def is_valid(self, number: int) -> bool:
        job = self._expanded(number)
        return not (job.expansion.refusal or job.expansion.doubt or any(job.workload.problems()))

    def edited(self, number: int) -> Scenario | None:
        job, old = self._expanded(number), {each.pod_set.name: each for each in self._job.members}
        kept = [(each, self._remade(old[each.name], each)) for each in job.expansion.pod_sets]
        pods = {pod.key: pod for _, each in kept for pod in each}
        gone = self._own.keys() - pods.keys()
        if self._runs and (
            gone & self.scenario.stored or edit_outcome(job.workload, self._job.workload, kept, self._listers)
        ):
            return None
        job = replace(job, members=[Members(x, [pod.key for pod in each], len(each)) for x, each in kept])
        return replace(
            self.scenario,
            pods=[pods.get(pod.key, pod) for pod in self.scenario.pods if pod.key not in gone],
            others=[job.workload if each is self._job.workload else each for each in self.scenario.others],
            jobs=self.scenario.jobs | {id_of(job.workload): job},
        )

    def _remade(self, old: Members, pod_set: PodSet) -> list[Pod]:
        """The pods that the smaller set still has. Their labels and affinity may tell its size."""

        def identity(name: str, labels: dict[str, str]) -> object:
            return tuple(map(labels.get, pod_set.index_labels)) or name

        replicas = {identity(x.name, dict(x.labels)): x for x in map(pod_set.replica, range(pod_set.count))}
        pods = [self._own[key] for key in old.pods if key in self._own]
        paired = [(pod, replicas.get(identity(pod.name, pod.metadata.labels))) for pod in pods]
        # A stored pod that its name or labels do not tell is only counted.
        spare = pod_set.count - sum(bool(replica) for _, replica in paired)
        remade = [pod for pod, replica in paired if not replica][:spare]
        for pod, replica in paired:
            if replica and pod.key not in self.scenario.stored:
                affinity = (replica.spec or pod.spec).affinity
                spec = pod.spec if affinity == pod.spec.affinity else structs.replace(pod.spec, affinity=affinity)
                remade.append(_with_metadata(structs.replace(pod, spec=spec), replica.labels, replica.annotations))
            elif replica:
                remade.append(pod)
        return remade


def _with_metadata(pod: Pod, labels: Mapping[str, str], annotations: Mapping[str, str]) -> Pod:
    old = pod.metadata
    new = structs.replace(old, labels={**old.labels, **labels}, annotations={**old.annotations, **annotations})
    return structs.replace(pod, metadata=new)


def ways_to_shrink(gangs: Gangs, gang: Gang, template: Template) -> Iterator[Way]:
    """There is none if the pods' owner is not in the input, or has no field that sets their number."""
    scenario, pod = gangs.planner.scenario, template.pods[0]
    owner, pods = siblings_in(gangs.planner).owner_of(pod), len(template.pods) + template.running
    if pod.key in scenario.job_of:
        if job := scenario.jobs.get(owner):
            for pod_set in (each.pod_set for each in job.members if each.pod_set.name == template.name):
                yield from (_OfJob(gangs, gang, template, each, job) for each in job.workload.counts(pod_set))
    elif not pod.controller:
        yield Way(gangs, gang, template, Count(pods, lambda _: {}))
    for workload in of_kind(Workload, scenario.others):
        if id_of(workload) == owner and (count := workload.count) and count.value == pods:
            yield _OfWorkload(gangs, gang, template, count, workload)


def most_that_fit(way: Way, missing: int) -> GangFix | None:
    """Bisects, from a guess at how many of the gang's pods find no room."""
    own, placed = {pod.key for pod in way.gang.pods}, way.planner.snapshot.node_of
    missing += sum(pod.key not in own and pod.key not in placed for pod in way.pods)
    step, left = _step(way.gang, way.template), attempts_for(len(way.pods), way.planner)
    enough, too_many, fix = 0, way.count.value, None

    def nearest(number: int) -> int | None:
        """The nearest untried number that can be typed, looking down first."""
        number = max(enough + 1, min(number, too_many - 1))
        numbers = (*range(number, enough, -1), *range(number + 1, too_many))
        return next((x for x in numbers if way.dropped(x) and not way.size(x) % step and way.is_valid(x)), None)

    guess = bisect_right(range(1, too_many), -missing, key=lambda number: -way.dropped(number))
    probes = iter([guess, guess + 1] if left > 4 else [guess])
    while left and too_many - enough > 1 and (number := nearest(next(probes, (enough + too_many) // 2))):
        left -= 1
        if found := _confirmed(way, number):
            enough, fix = number, found
            if number == guess and left < 4:
                break
        else:
            too_many = number
    return fix


def _step(gang: Gang, template: Template) -> int:
    """Pods go by whole slices, and by whole subgroups where those are alike."""
    keys, sizes = template.keys, [1]
    for part in gang.tree():
        own = [each for each in part.pod_sets if each.pods and each.pods[0].key in keys]
        sizes += (size for each in own for _, size in (*each.topology.slices, *part.topology.slices))
        parts = [each for each in part.subgroups if each.scheduler == part.scheduler]
        shares = [count for each in parts if (count := sum(pod.key in keys for pod in each.pods))]
        sizes += shares[:1] * (len(shares) > 1 or any(each.has_fixed_size for each in parts))
    return math.lcm(*filter(None, sizes))


def _confirmed(way: Way, number: int) -> GangFix | None:
    """The schedulers read the edited workload afresh, and each of its gangs has its turn again."""
    planner, keys = way.planner, {pod.key for pod in way.pods}
    if not (scenario := way.edited(number)):
        return None
    with planner.snapshot.transaction(), suppress(MissingClaim):
        planner.scenario = scenario
        planner.snapshot.on_undo(lambda: setattr(planner, "scenario", way.scenario))
        within = way.gang.topology.required if WholeWorkloads.name in way.gangs.schedulers else None
        waiting = [pod for pod in scenario.turns() if not pod.spec.node_name]
        gangs = Gangs(planner, waiting, called_for(scenario), within)
        for earlier, placement in way.gangs.placements.items():
            if keys.isdisjoint(pod.key for pod in earlier.pods):
                admit(gangs, placement)
            else:
                for pod in (each for each in earlier.pods if each.key in planner.snapshot.node_of):
                    planner.delete(planner.snapshot.node_of[pod.key].pods[pod.key])
        before = list(dict.fromkeys(gangs.gang_of[x.key] for x in waiting if x.key in keys and x.key in gangs.gang_of))
        after = [throughout(each, _with_reachable_minimum) for each in before]
        if where := where_they_start(gangs, after):
            text = ", and ".join([_told(way, number), *_lowered_minimums(before, after)])
            is_whole = all(x.key in gangs.gang_of for x in waiting if x.key in keys) and isinstance(way, _OfJob)
            return GangFix([GangChange(text, lambda gang: gang, way.caveats)], where, is_whole)
    return None


def _with_reachable_minimum(gang: Gang) -> Gang:
    """A PodGroup's minimum is not in the workload, and must follow it down."""
    return (
        gang if gang.has_fixed_size else replace(gang, min_count=min(gang.min_count, len(gang.pods) + len(gang.bound)))
    )


def _lowered_minimums(before: Sequence[Gang], after: Sequence[Gang]) -> Iterator[str]:
    trees = ([part for gang in each for part in gang.tree()] for each in (before, after))
    for old, new in zip(*trees, strict=True):
        if old.states_minimum and new.min_count < old.min_count:
            yield f"lower the minimum of the {old} to {new.min_count}"


def _told(way: Way, number: int) -> str:
    now, before, fields = way.size(number), way.size(way.count.value), way.count.lowered(number)
    text = f"run {counted(now, 'pod') if fields else now} of {way.template.name}, not {before}"
    text += f": {_settings(fields)}" if fields else ""
    total = way.total_count(number)
    return f"{text}, and set the annotation {_TOTAL_COUNT} to {total} in each pod" if total else text


def _settings(fields: Fields) -> str:
    """As in `set parallelism and completions to 3 in spec`."""
    names: dict[tuple[FieldPath, int], list[str]] = defaultdict(list)
    for path, value in fields.items():
        names[path[:-1], value].append(str(path[-1]))
    return ", and ".join(f"set {' and '.join(x)} to {value} in {field_name(at)}" for (at, value), x in names.items())

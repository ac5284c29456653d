"""`--nodes-needed`: the fewest copies of a node with which everything that is asked about fits.

A scheduler that spreads pods can do worse with more nodes, so bisection alone proves nothing. It finds a number that
is enough, and then the smaller ones are tried for as long as a budget lasts.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from kubedevice.analysis.answers import NodesNeeded, Plan, PodPlan, WorkloadPlan
from kubedevice.analysis.question import Question
from kubedevice.analysis.scheduler_config.bin_packing import bin_packing_configs
from kubedevice.manifests.files import InputFile
from kubedevice.model.meta import Json, NamespacedName
from kubedevice.model.names import is_extended_resource
from kubedevice.model.phrases import some
from kubedevice.scheduling.outcome import Verdict
from kubedevice.simulation.gang_schedulers import called_for
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.what_if import MAX_ADDED_NODES, node_name
from kubedevice.simulation.why.explainer import Explainer

Ask = Callable[[Question], tuple[Plan, Planner]]

_WORK = 60_000
"""How many nodes and pods the plans of one search may have in all before it stops trying smaller numbers."""
_SIDE_WORK = 6_000
"""The same for the numbers that are given beside it."""
_BOUND_PODS_AS_ONE = 4
"""So many bound pods take as long as one that is placed."""


class _Trial(NamedTuple):
    """What came of one number of copies."""

    unfit: dict[str, PodPlan | WorkloadPlan]
    """What is asked about and does not fit, by name."""
    lacking: frozenset[str]
    """The names of those, and again after a blank if one has no node, so that room for an undecided pod counts."""
    has_victims: bool
    """Whether a preempted pod is left with no node."""
    nodes: int
    used: int
    """How many copies got a pod that is not their own."""
    is_saturated: bool
    """Whether so many stayed empty that more cannot help."""
    resources: list[str]
    """The extended resources that the node has."""


class _Search:
    """Tries numbers of copies under one scheduler."""

    def __init__(self, question: Question, node: str, ask: Ask, work: int, spares_victims: bool = False) -> None:
        self._question, self._node, self._ask, self._work = question, node, ask, work
        self._spent, self._spares_victims = 0, spares_victims
        self.trials: dict[int, _Trial] = {}
        self._most = MAX_ADDED_NODES - sum(question.what_if.add_nodes.values())

    def plan(self, count: int) -> tuple[Plan, Planner]:
        return self._ask(_with_copies(self._question, self._node, count))

    def trial(self, count: int) -> _Trial:
        if count not in self.trials:
            plan, planner = self.plan(count)
            scenario = planner.scenario
            bound = sum(bool(pod.spec.node_name) for pod in scenario.pods)
            self._spent += len(scenario.nodes) + len(scenario.pods) - bound + bound // _BOUND_PODS_AS_ONE
            self.trials[count] = self._judged(plan, planner, count)
        return self.trials[count]

    def _judged(self, plan: Plan, planner: Planner, count: int) -> _Trial:
        scenario, nodes = planner.scenario, planner.snapshot.nodes
        failing = {f"{x.namespace}/{x.name}": x for x in plan.pods if not x.fits}
        pods = {k: x for k, x in failing.items() if plan.is_asked_about(x) or (self._spares_victims and x.preempted_by)}
        unplaced = (f" {name}" for name, x in pods.items() if (x.namespace, x.name) not in planner.snapshot.node_of)
        has_victims = any(each.preempted_by for each in failing.values())
        workloads = (each for each in plan.workloads if not each.fits and plan.is_asked_about(each))
        unfit: dict[str, PodPlan | WorkloadPlan] = {
            **pods,
            **{f"{x.kind} {x.namespace}/{x.name}": x for x in workloads},
        }
        copies = [nodes[name] for name in scenario.copies.get(self._node, ())]
        empty = sum(each.pods.keys() <= scenario.daemons for each in copies)
        # One empty copy shows that a single pod cannot use any. A gang may need one for each of its pods.
        has_gangs = self._question.gang or self._question.within is not None or called_for(scenario)
        waiting = sum((x.namespace, x.name) not in scenario.daemons for x in pods.values()) if has_gangs else 1
        resources = sorted(filter(is_extended_resource, copies[0].allocatable)) if copies else []
        is_saturated = empty >= max(1, waiting) or count >= self._most
        return _Trial(
            unfit,
            frozenset([*unfit, *unplaced]),
            has_victims,
            len(nodes),
            max(0, count - empty),
            is_saturated,
            resources,
        )

    def enough(self, start: int = 0) -> int:
        """A number with which everything fits that can."""
        count = start
        while (trial := self.trial(count)).unfit and not trial.is_saturated:
            # A copy for each pod is seldom too few, and trying it costs little if the cluster is as large.
            pods = sum(isinstance(each, PodPlan) for each in trial.unfit.values())
            count = min(max(1, 2 * count, min(pods + 1, trial.nodes)), self._most)
        return count

    def serves(self, count: int, hopeless: frozenset[str]) -> bool:
        return self.trial(count).lacking <= hopeless

    def fewest(self, enough: int, hopeless: frozenset[str]) -> int:
        """The least number that was found to serve all but the hopeless, as `enough` does."""
        low = max((each for each in self.trials if each < enough and not self.serves(each, hopeless)), default=-1)
        high, used = enough, self.trial(enough).used
        guesses = iter((used, used - 1))  # they are right for a scheduler that packs
        while high - low > 1:
            middle = next((each for each in guesses if low < each < high), (low + high) // 2)
            low, high = (low, middle) if self.serves(middle, hopeless) else (middle, high)
        for count in reversed(range(high)):
            if self._spent < self._work or (count + 1 in self.trials and self.serves(count + 1, hopeless)):
                self.trial(count)
        # Rarely, a number in between serves even those for which `enough` is too many.
        for count in range(high + 1, enough) if hopeless else ():
            if self._spent < _SIDE_WORK:
                self.trial(count)
        serving = [count for count in self.trials if self.serves(count, hopeless)]
        return min(serving, key=lambda count: (bool(self.trials[count].unfit), count))


def _with_copies(question: Question, node: str, count: int) -> Question:
    """The question with that many more copies of the node."""
    added = {**question.what_if.add_nodes, node: question.what_if.add_nodes.get(node, 0) + count}
    return replace(question, what_if=replace(question.what_if, add_nodes=added))


def with_needed_nodes(question: Question, needed: NodesNeeded) -> Question:
    """The question for the plan that goes with the count."""
    return replace(_with_copies(question, needed.node, needed.count or needed.count_for_others or 0), nodes_needed=None)


def nodes_needed(question: Question, node: str, ask: Ask) -> NodesNeeded:
    """`ask` answers a question without regard to its `nodes_needed`. Raises InputError."""
    question, node = replace(question, explain=False, headroom=False), node_name(node)
    search = _Search(question, node, ask, _WORK)
    enough = search.enough()
    count = search.fewest(enough, search.trial(enough).lacking)
    hopeless = search.trial(count).lacking
    needed = NodesNeeded(node, count, all(each in search.trials for each in range(count)))
    if hopeless:
        message = _why_none_helps(search, enough)
        needed = structs.replace(needed, count=None, message=message, count_for_others=count or None)
        verdicts = {each.verdict for each in search.trial(enough).unfit.values()}
        needed = structs.replace(needed, undecided=verdicts == {Verdict.UNDECIDED})
    if search.trial(count).has_victims:
        sparing = _Search(question, node, ask, _SIDE_WORK, spares_victims=True)
        if sparing.serves(start := sparing.enough(count), hopeless):
            needed = structs.replace(needed, count_with_victims=sparing.fewest(start, hopeless))
    if not count or question.policy == "pack":
        return needed
    packing = _Search(replace(question, policy="pack"), node, ask, _SIDE_WORK)
    if not packing.serves(start := packing.enough(count), hopeless):
        return needed
    packed = packing.fewest(start, hopeless)
    close = min(count - 1, packed + max(1, packed // 10)) if packed < count else -1
    config, with_config = _close_config(question, node, ask, close, hopeless, search.trial(count).resources)
    return structs.replace(needed, pack_count=packed, scheduler_config=config, scheduler_config_count=with_config)


def _close_config(
    question: Question, node: str, ask: Ask, close: int, hopeless: frozenset[str], resources: list[str]
) -> tuple[Json | None, int | None]:
    """A scheduler configuration under which `close` copies are enough, and the fewest that are."""
    for config in bin_packing_configs(question.scheduler_config, resources) if close >= 0 else ():
        file = InputFile("<scheduler config>", json.dumps(config))
        search = _Search(replace(question, scheduler_config=file), node, ask, _SIDE_WORK)
        if search.serves(close, hopeless):
            return config, search.fewest(close, hopeless)
    return None, None


def _why_none_helps(search: _Search, enough: int) -> str:
    trial = search.trial(enough)
    if enough >= MAX_ADDED_NODES and trial.used == enough:
        return f"{some(list(trial.unfit))} would still wait with the limit of {MAX_ADDED_NODES} copies"
    name, first = next(iter(trial.unfit.items()))
    cause = first.message
    if isinstance(first, PodPlan) and first.verdict is Verdict.DOES_NOT_FIT:
        cause = _on_empty_copy((first.namespace, first.name), search.plan(enough)[1]) or cause
    pods = [key for key, each in trial.unfit.items() if isinstance(each, PodPlan) and key != name]
    return f"{name}: {cause}" + (f"\nnor does any number settle {some(pods)}" if pods else "")


def _on_empty_copy(key: NamespacedName, planner: Planner) -> str:
    """What keeps the pod off a copy that has only its DaemonSets' pods, if that is what stops it."""
    scenario, nodes = planner.scenario, planner.snapshot.nodes
    copies = (name for names in scenario.copies.values() for name in names)
    empty = [name for name in copies if nodes[name].pods.keys() <= scenario.daemons]
    pod = next((each for each in scenario.pods if each.key == key), None)
    if not pod or not planner.decide(pod).misses:
        return ""
    reasons = Explainer(planner.framework, planner).on_nodes(pod, empty[-1:])
    return "; ".join([f"on an empty copy, {reasons[0].message}", *reasons[0].also]) if reasons else ""

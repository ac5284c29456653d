"""Assigns a job's pod sets to domains one after another, and then places its pods in those."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kubedevice.model.core import HOSTNAME, Pod
from kubedevice.model.custom.kueue import ResourceFlavor
from kubedevice.model.phrases import counted
from kubedevice.scheduling.gang import Blocker, Decision, Domain
from kubedevice.scheduling.outcome import Verdict
from kubedevice.scheduling.snapshot import NodeSet, union
from kubedevice.simulation.gangs.kueue.assignment import Assignment, Values, assign, level_problem
from kubedevice.simulation.gangs.kueue.capacity import Amounts, Capacity, Leaf, Leaves, Selector
from kubedevice.simulation.gangs.kueue.flavors import Ask, grouped, with_flavors
from kubedevice.simulation.gangs.kueue.queues import Queue, refusal
from kubedevice.simulation.gangs.trial import Trial


class Assigned(NamedTuple):
    """A pod set with the domain of each of its pods, by rank. Those left over from whole slices have none."""

    ask: Ask
    leaves: list[Leaf]
    domains: tuple[Domain, ...]


def assign_domains(
    asks: Sequence[Ask], flavors: Mapping[str, list[ResourceFlavor]], queue: Queue, capacity: Capacity, trial: Trial
) -> list[Assigned] | Decision:
    """For the pod sets that have a topology, or else the refusal. No later pod set moves an earlier one."""
    found = []
    for group in grouped([x for x in asks if x.pods and (x.request.is_explicit or queue.implies_topology)]):
        workers = max(group, key=lambda each: len(each.pods))
        leader = next((each for each in group if each is not workers), None)
        subject = f"the pod set {workers.name}" if len(asks) > 1 else "it"
        for ask in group:
            if len(own := [each for each in flavors[ask.name] if each.name in queue.levels]) != 1:
                cause = "several flavors" if own else "no flavor"
                return refusal(f"what {subject} requests gives it {cause} with a topology in {queue}")
        flavor = next(each for each in flavors[workers.name] if each.name in queue.levels)
        levels, constraint = queue.levels[flavor.name], workers.request.constraint
        if problem := level_problem(levels, constraint):
            return refusal(f"Kueue cannot assign {subject}: {problem}")
        if not (leaves := trial.snapshot.shared(Leaves).of(flavor, levels, trial.nodes)):
            message = f"no ready node has the labels of the flavor {flavor.name} and of its levels, {', '.join(levels)}"
            return refusal(message, "gang-topology")
        spec, beside = with_flavors(workers.spec, [flavor]), leader.requests if leader else None
        rooms = {values: capacity.room(leaf, spec, workers.requests, beside) for values, leaf in leaves.items()}
        assignment = assign(levels, rooms, constraint, len(workers.pods), bool(leader))
        domains = _domains(assignment, levels, leaves, workers, leader)
        if assignment.pods is None and (name := _unlisted(workers, leaves, trial)):
            cause = f"no node of the flavor {flavor.name} lists {name}, since a DeviceClass serves it"
            return refusal(f"Kueue's topology counts only what nodes list as allocatable, and {cause}", "gang-topology")
        if assignment.pods is None:
            message = _shortage(domains[0], len(domains), workers, leader, len(asks) > len(group), flavor)
            return Decision(Verdict.DOES_NOT_FIT, message, domains=domains)
        for ask in group:
            counts = assignment.pods if ask is workers else {assignment.leader: 1}
            found.append(Assigned(ask, [leaves[x] for x, pods in counts.items() for _ in range(pods)], domains))
            for values, pods in counts.items():
                capacity.take(leaves[values], ask.requests, pods)
    return found


def _unlisted(ask: Ask, leaves: Mapping[Values, Leaf], trial: Trial) -> str:
    """A requested resource that only DRA provides on those nodes."""
    served = (name for name, amount in ask.requests.items() if amount and name in trial.snapshot.classes)
    nodes = [node for leaf in leaves.values() for node in leaf.nodes]
    return next((name for name in served if not any(node.allocatable.get(name) for node in nodes)), "")


def _domains(
    assignment: Assignment, levels: Sequence[str], leaves: Mapping[Values, Leaf], workers: Ask, leader: Ask | None
) -> tuple[Domain, ...]:
    """Those of the required level with the chosen one first, or else one for all the flavor's nodes."""
    depth = assignment.level + 1 if workers.request.constraint.required else 0
    nodes, fitting = Counter[Values](), Counter[Values]()
    for values, leaf in leaves.items():
        nodes[values[:depth]] |= nodes_of(leaf)
    for values, pods in assignment.fitting.items():
        fitting[values[:depth]] += pods
    chosen = next(iter(assignment.pods or ()), ())[:depth]
    level, total = (
        levels[assignment.level] if depth else "",
        len(workers.pods) + bool(leader) - (assignment.pods is None),
    )
    return tuple(
        Domain(level, each[-1] if each else "", nodes[each], min(total, fitting[each]), is_exact=False)
        for each in sorted(nodes, key=lambda each: (each != chosen, -fitting[each], each))
    )


def _shortage(
    best: Domain, choices: int, workers: Ask, leader: Ask | None, is_one_of_several: bool, flavor: ResourceFlavor
) -> str:
    pods = counted(len(workers.pods) + bool(leader), "pod") + f" of {workers.name}" * is_one_of_several
    where = f"in {best.level} {best.name}" if best.level else f"on the nodes of the flavor {flavor.name}"
    where += f", the best of {choices}" if choices > 1 else ""
    slices = "".join(f", with each {size} in one {level}" for level, size in workers.request.constraint.slices)
    return f"{best.fitting} of {pods} fit {where}{slices}, and Kueue admits all or none"


def nodes_of(leaf: Leaf) -> NodeSet:
    return union(node.bit for node in leaf.nodes)


class Binding(NamedTuple):
    """What became of the pods that were assigned."""

    message: str = ""
    """Why not all are bound."""
    blocker: Blocker | None = None
    may_preempt: bool = False
    reserved: tuple[tuple[Selector, Amounts, int], ...] = ()
    """What Kueue keeps for the others."""


def bind(assigned: Sequence[Assigned], pods: Sequence[Pod], trial: Trial) -> Binding:
    """Has the scheduler place the job's `pods`, each in the domain that Kueue gives it."""
    targets = {x.key: (y, each.ask) for each in assigned for x, y in zip(each.ask.pods, each.leaves, strict=False)}
    message, blocker, may_preempt, reserved = "", None, False, []
    for pod in (each for each in pods if each.key in targets):
        leaf, ask = targets[pod.key]
        if not (outcome := trial.place(pod, nodes_of(leaf))).node:
            reserved.append((leaf.selector, ask.requests, 1))
            if not blocker:
                blocker = Blocker(pod, outcome)
                may_preempt = bool(trial.planner.decide(pod, within=nodes_of(leaf)).node)
                level, value = leaf.selector[-1]
                message = (
                    f"Kueue admits it and sends {pod.name} to {'the node' if level == HOSTNAME else level} {value}"
                )
                message += " without counting DRA devices" if pod.spec.resource_claims and outcome.misses else ""
                message += f", where it cannot start: {outcome.message}"
    return Binding(message or next(_left_over(assigned), ""), blocker, may_preempt, tuple(reserved))


def _left_over(assigned: Sequence[Assigned]) -> Iterator[str]:
    for ask, leaves, _ in assigned:
        if rest := len(ask.pods) - len(leaves):
            size = ask.request.constraint.slices[0][1]
            yield f"Kueue admits it, but never starts the {counted(rest, 'pod')} left over from slices of {size}"

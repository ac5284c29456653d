"""KAI's `allocate` action and its `topology` plugin, for one gang."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from kubedevice.model.core import Pod
from kubedevice.model.custom.kai import Topology
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.gang import Blocker, Decision, Domain, Gang
from kubedevice.scheduling.node_counts import UNLIMITED
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.scheduling.snapshot import NodeSet, Snapshot, union
from kubedevice.simulation.gangs.batch import UNLISTED_IS_UNLIMITED, requests
from kubedevice.simulation.gangs.domains import told
from kubedevice.simulation.gangs.levels import Level, in_lowest_level
from kubedevice.simulation.gangs.trial import Trial

_FITS = Decision(Verdict.FITS)


class Trees:
    """The domains of a snapshot's Topologies. A node is in none unless it has the label of every level."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._known = snapshot, dict[str, list[Level]]()

    def levels(self, topology: Topology) -> list[Level]:
        """The narrowest first. A domain is named by its value and those of the levels above it."""
        if topology.name not in self._known:
            keys = [each.node_label for each in topology.spec.levels]
            found: list[dict[str, NodeSet]] = [defaultdict(int) for _ in range(len(keys) + 1)]
            for node in self._snapshot.nodes.values():
                labels = node.node.metadata.labels
                for depth, domains in enumerate(found) if all(key in labels for key in keys) else ():
                    domains[".".join(labels[key] for key in keys[:depth])] |= node.bit
            self._known[topology.name] = list(zip((*keys[::-1], ""), found[::-1], strict=True))
        return self._known[topology.name]


class Allocation:
    """Places the least number of each subgroup's pods together, and then the others one at a time."""

    def __init__(self, gang: Gang, trial: Trial, topologies: Mapping[Gang, Topology]) -> None:
        self._gang, self._trial, self._topologies = gang, trial, topologies
        self._leaves = [part for part in gang.tree() if not part.subgroups]
        self._pods = {part: sorted(part.pods, key=_task_order) for part in self._leaves}
        self.needed = [pod for x in self._leaves for pod in self._pods[x][: max(0, x.min_count - len(x.running))]]

    def least(self) -> Decision:
        return self._part(self._gang, {pod.key for pod in self.needed})

    def rest(self, refusal: Callable[[Pod], Outcome | None]) -> Blocker | None:
        """`refusal` says why the queue takes no further such pod."""
        trial, blocker = self._trial, None
        for part in self._leaves:
            for pod in (each for each in self._pods[part] if each.key not in trial.placed):
                if not (outcome := refusal(pod)) and not (decision := self._part(self._gang, {pod.key})).fits:
                    outcome = (
                        decision.blocker.outcome if decision.blocker else Outcome(decision.verdict, decision.message)
                    )
                if outcome:
                    trial.refused[pod.key], blocker = outcome, blocker or Blocker(pod, outcome)
                    trial.snapshot.on_undo(partial(trial.refused.pop, pod.key, None))
                    break
        return blocker

    def _part(self, part: Gang, keys: set[NamespacedName]) -> Decision:
        """Places all those of the pods that are in the part, or none."""
        trial = self._trial
        if not (pods := [pod for pod in self._pods.get(part, part.pods) if pod.key in keys]):
            return _FITS
        topology = self._topologies.get(part)

        def attempt(domain: Domain) -> Decision:
            decision = self._subgroups(part, keys) if part.subgroups else self._in_turn(pods)
            if decision.fits and topology and (most := self._as_largest(pods, domain.nodes)) < len(pods):
                message = f"KAI counts each pod as if it were as large as the largest, and finds room for {most}"
                return Decision(Verdict.DOES_NOT_FIT, message)
            return decision

        levels = self._levels(part, topology) if topology else [("", {"": trial.nodes})]
        decision = in_lowest_level(trial, levels, pods, len(pods), attempt)
        if decision.domains or decision.fits:
            return decision if decision.fits or not (topology or part is self._gang) else told(part, decision)
        cause = "its running pods are in none" if part.bound else "no node has the labels of all its levels"
        message = f'the {part} must be inside the Topology "{topology and topology.name}", but {cause}'
        return Decision(Verdict.DOES_NOT_FIT, message, "gang-topology")

    def _subgroups(self, part: Gang, keys: set[NamespacedName]) -> Decision:
        """Those that have subgroups themselves go first, and otherwise they go by name."""
        ordered = sorted(part.subgroups, key=lambda each: (not each.subgroups, each.name))
        refusals = [decision for each in ordered if not (decision := self._part(each, keys)).fits]
        return replace(refusals[0], domains=()) if refusals else _FITS

    def _in_turn(self, pods: Sequence[Pod]) -> Decision:
        for pod in pods:
            if not (outcome := self._trial.place(pod)).node:
                return Decision(Verdict.DOES_NOT_FIT, blocker=Blocker(pod, outcome))
        return _FITS

    def _levels(self, part: Gang, topology: Topology) -> Iterator[Level]:
        """From the preferred level up to the required one, inside the domains where its pods are already."""
        trial, asked = self._trial, part.topology
        levels = trial.snapshot.shared(Trees).levels(topology)
        names, inside = [name for name, _ in levels], -1
        new = (trial.placed[pod.key][1].node for pod in part.pods if pod.key in trial.placed)
        last = names.index(asked.required)
        if asked.required and (held := trial.snapshot.named([*new, *(pod.spec.node_name for pod in part.bound)])):
            inside = union(nodes for nodes in levels[last][1].values() if nodes & held)
        for name, domains in levels[names.index(asked.preferred or asked.required) : last + 1]:
            yield name, {value: nodes for value, nodes in domains.items() if nodes & inside}

    def _as_largest(self, pods: Sequence[Pod], nodes: NodeSet) -> int:
        """How many pods the nodes took, before these, if each requested the most that any does of every resource.

        KAI counts so unless the pods differ in the kinds of devices that they request.
        """
        trial, amounts = self._trial, {pod.key: requests(pod, self._trial) for pod in pods}
        shapes = {frozenset(each.items()) for each in amounts.values()}
        kinds = {frozenset(x for x, amount in each if amount and x not in ("cpu", "memory")) for each in shapes}
        if len(shapes) == 1 or len(kinds) > 1:
            return len(pods)
        largest, most = dict(sorted(pair for each in shapes for pair in each if pair[1])), 0
        for node in trial.snapshot.nodes_in(nodes):
            own = [amounts[key] for key in node.pods if key in amounts]
            listed = (name for name in largest if name in node.left or name not in UNLISTED_IS_UNLIMITED)
            free = ((node.left.get(x, 0) + sum(each.get(x, 0) for each in own)) // largest[x] for x in listed)
            most += max(0, min(free, default=UNLIMITED))
        return most


def _task_order(pod: Pod) -> bool:
    """The pod that leads a Kubeflow or Ray job goes first."""
    labels = pod.metadata.labels
    role = labels.get("training.kubeflow.org/job-role") or labels.get("ray.io/node-type")
    return role not in ("master", "launcher", "head")

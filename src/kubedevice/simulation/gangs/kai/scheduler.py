"""Reads KAI's gangs, and decides on each."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kubedevice.model.core import Pod
from kubedevice.model.custom.kai import SubGroup, Topology
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.gang import Decision, Gang, TopologyConstraint
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.scheduling.profile import Profile, ScoringStrategy
from kubedevice.simulation.gangs import batch
from kubedevice.simulation.gangs.kai.allocate import Allocation
from kubedevice.simulation.gangs.kai.groups import PREFIX, SCHEDULER, Group, Groups
from kubedevice.simulation.gangs.kai.queues import FRACTIONS, GPUS, Queues
from kubedevice.simulation.gangs.startup import never_complete, too_few
from kubedevice.simulation.gangs.trial import GangScheduler, Trial, pod_sets_of
from kubedevice.simulation.planner import Planner

_PACKING = ScoringStrategy("MostAllocated", (("cpu", 1), *((name, 10) for name in GPUS)))


class Kai(GangScheduler):
    """Checks a group against its queues, and places all that it needs or nothing."""

    name = SCHEDULER
    api_groups = ("scheduling.run.ai", "kai.scheduler")
    profile = Profile(
        weights={"BalancedAllocation": 0}, scoring_strategy=_PACKING, default_constraints=(), deallocates=False
    )
    reads_pod_groups = True
    preempts = False  # it has its own priorities, and `place` takes account of them

    def __init__(self, planner: Planner) -> None:
        super().__init__(planner)
        self._groups: list[Group] = []
        self._group_of: dict[NamespacedName, Group] = {}
        self._queues: dict[Planner, Queues] = {}

    def gangs(self, waiting: Sequence[Pod]) -> Iterable[Gang]:
        self._groups = list(Groups(self).of([*waiting, *(pod for pod in self.scenario.pods if pod.spec.node_name)]))
        self._group_of |= {pod.key: group for group in self._groups for pod in group.pods}
        return [self._gang(each) for each in self._groups if not each.pods[0].spec.node_name]

    def _gang(self, group: Group) -> Gang:
        """With subgroups, only those that have none of their own hold pods and a least number."""
        spec, namespace = group.spec, group.pods[0].namespace
        children, members = defaultdict[str, list[SubGroup]](list), defaultdict[str, list[Pod]](list)
        for each in spec.sub_groups:
            children[each.parent].append(each)
        leaves = {each.name for each in spec.sub_groups if each.name not in children}
        for pod in (each for each in group.pods if each.key not in self.scenario.leaving):
            name = group.subgroup_of(pod)
            members[name if name in leaves else ""].append(pod)

        def gang_of(part: SubGroup) -> Gang:
            below, asked, pods = tuple(map(gang_of, children[part.name])), part.topology_constraint, members[part.name]
            levels = (asked.required_topology_level, asked.preferred_topology_level) if asked.topology else ()
            return Gang(
                "subgroup",
                namespace,
                part.name,
                pod_sets_of(pod for pod in pods if not pod.spec.node_name),
                sum(each.min_count for each in below) if below else part.min_member,
                self.name,
                TopologyConstraint(*levels),
                tuple(pod for pod in pods if pod.spec.node_name),
                below,
                details=asked.topology,
                states_minimum=group.states_minimum and group.kind == "PodGroup" and not below,
            )

        whole = gang_of(SubGroup("", max(1, spec.min_member), "", spec.topology_constraint))
        return replace(whole, kind=group.kind, name=group.name, details=group, states_minimum=group.states_minimum)

    def queues(self, trial: Trial) -> Queues:
        if trial.planner not in self._queues:
            self._queues[trial.planner] = Queues(trial.planner, self._groups, self._group_of)
        return self._queues[trial.planner]

    def place(self, gang: Gang, trial: Trial) -> Decision:
        group: Group = gang.details
        queues, samples = self.queues(trial), batch.samples(gang)
        self._group_of |= {pod.key: group for pod in gang.pods}  # they may be copies under new names
        if refusal := group.obstacle or queues.obstacle(group, samples) or self._obstacle(gang, samples):
            return refusal
        if isinstance(topologies := self._topologies(gang), Decision):
            return topologies
        allocation = Allocation(gang, trial, topologies)
        needed = batch.total(queues.amounts(batch.admitted(pod, trial)) for pod in allocation.needed)

        def least() -> Decision:
            refusal = queues.refusal(group, needed)
            return Decision(Verdict.DOES_NOT_FIT, refusal, "queue-quota") if refusal else allocation.least()

        def spare_refusal(pod: Pod) -> Outcome | None:
            refusal = queues.refusal(group, queues.amounts(batch.admitted(pod, trial)))
            return Outcome(Verdict.DOES_NOT_FIT, refusal, code="queue-quota") if refusal else None

        rivalry, decision = queues.rivalry(group, needed), least()
        if decision.fits:
            decision = replace(decision, blocker=allocation.rest(spare_refusal))
        if doubt := batch.extended_resource_doubt(gang, trial, "KAI"):
            return Decision.undecided(doubt)
        if decision.fits and rivalry:
            return batch.doubted(decision, rivalry)
        if decision.fits:
            return batch.short_of_all(gang, decision, trial) if group.wants_all else decision
        if batch.fits_without(queues.victims(group), trial, least):
            return batch.doubted(decision, "it might fit if KAI preempted pods, or reclaimed what is over quota")
        may_move = decision.domains and queues.has_free_gpus(needed["gpu"])
        if may_move and batch.fits_without(queues.preemptible(group), trial, least):
            return batch.doubted(decision, "it might fit if KAI moved preemptible pods to other nodes")
        if gang.kind == "Pod" and decision.blocker:
            return replace(decision, message=decision.blocker.outcome.message)
        return decision

    def _obstacle(self, gang: Gang, samples: Sequence[Pod]) -> Decision | None:
        for pod in samples:
            if not pod.metadata.annotations.keys().isdisjoint(FRACTIONS):
                return Decision.undecided("it asks for a share of a GPU, and we do not model how KAI shares them")
            if f"{PREFIX}node-pool" in pod.metadata.labels:
                return Decision.undecided("it is for a node pool, and we do not model KAI's shards")
        if gang.subgroups and gang.pod_sets:
            stray = gang.pod_sets[0].pods[0].name
            message = f"the pod {stray} is in none of the subgroups of the {gang}; label it {PREFIX}subgroup-name"
            return Decision(Verdict.DOES_NOT_FIT, message, "gang-incomplete")
        spec = gang.details.spec
        for asked in (each.topology_constraint for each in (spec, *spec.sub_groups)):
            if asked.topology and not (asked.required_topology_level or asked.preferred_topology_level):
                message = f'the {gang} names the Topology "{asked.topology}" without a level'
                return Decision(Verdict.DOES_NOT_FIT, message, "gang-topology")
        short = (too_few(part) for part in gang.tree() if not part.subgroups)
        return next(filter(None, short), None) or never_complete(gang, self.scenario)

    def _topologies(self, gang: Gang) -> dict[Gang, Topology] | Decision:
        """The Topology of each part that names one, or why one cannot be used."""
        found = {}
        for part in gang.tree():
            levels = [each for each in (part.topology.preferred, part.topology.required) if each]
            if not (name := topology_of(part)) or not levels:
                continue
            if not (topology := self.listers.get(Topology, name)):
                if absent := self.listers.absent(Topology, name, "gang-topology", f'there is no Topology "{name}"'):
                    return Decision.of(absent)
                continue
            known = [each.node_label for each in reversed(topology.spec.levels)]
            if unknown := [each for each in levels if each not in known]:
                fault = f"has no level {unknown[0]}"
            elif known.index(levels[0]) > known.index(levels[-1]):
                fault = "has the preferred level above the required one"
            else:
                found[part] = topology
                continue
            return Decision(Verdict.DOES_NOT_FIT, f'the Topology "{name}" of the {part} {fault}', "gang-topology")
        return found


def topology_of(part: Gang) -> str:
    """The name of the Topology whose levels a gang or one of its subgroups means."""
    details: Group | str = part.details
    return details if isinstance(details, str) else details.spec.topology_constraint.topology

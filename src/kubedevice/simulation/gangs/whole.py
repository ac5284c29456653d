"""`--gang` and `--within`: each workload that is asked about is placed whole or not at all."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kubedevice.model.core import Pod
from kubedevice.scheduling.gang import Decision, Domain, Gang, TopologyConstraint
from kubedevice.scheduling.outcome import Verdict
from kubedevice.scheduling.snapshot import NodeSet, Snapshot
from kubedevice.simulation.gangs.domains import in_best_domain, place_gang
from kubedevice.simulation.gangs.trial import GangScheduler, Trial, pod_sets_of
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.workloads import WorkloadId, belongs_to_its_node


class WholeWorkloads(GangScheduler):
    """Makes a gang of each such workload. The gangs that it declares itself are still placed by their schedulers."""

    name = "--gang"

    def __init__(self, planner: Planner, level: str, declared: Sequence[Gang]) -> None:
        super().__init__(planner)
        self._level, self._declared = level, declared
        self._attribute = _by_attribute(planner.snapshot, level) if level else {}

    def gangs(self, waiting: Sequence[Pod]) -> Iterable[Gang]:
        scenario, owner_of = self.scenario, self.owner_of
        asked = {pod.key for pod in waiting} if scenario.asked_about is None else scenario.asked_about
        new = [x for x in waiting if x.key in asked and x.key not in scenario.displaced and not belongs_to_its_node(x)]
        keys, running = {pod.key for pod in new}, defaultdict(list)
        for pod in scenario.pods:
            if pod.spec.node_name and pod.key not in scenario.leaving:
                running[owner_of(pod)].append(pod)
        parts: dict[WorkloadId, list[Gang]] = defaultdict(list)
        for gang in self._declared:
            if keys.intersection(pod.key for pod in gang.pods):
                owners = set(map(owner_of, gang.pods))
                parts[owners.pop() if len(owners) == 1 else (gang.kind, gang.namespace, gang.name)].append(gang)
                keys.difference_update(pod.key for pod in gang.pods)
        free: dict[WorkloadId, list[Pod]] = defaultdict(list)
        for pod in new:
            if pod.key in keys:
                free[owner_of(pod)].append(pod)
        for key in {**parts, **free}:
            inner = {pod.key for each in parts[key] for pod in each.bound}
            own = tuple(pod for pod in running[key] if pod.key not in inner)
            level = TopologyConstraint(self._level)
            gang = Gang(*key, pod_sets_of(free[key]), 0, self.name, level, own, tuple(parts[key]), len(parts[key]))
            if key[0] != "Pod" or self._level:
                yield replace(gang, min_count=len(gang.pods) + len(gang.bound))

    def place(self, gang: Gang, trial: Trial) -> Decision:
        level, nearest, tried = gang.topology.required, None, list[Domain]()
        domains = (self._attribute or trial.domains(level)) if level else {"": trial.nodes}
        trial.retries = True
        if not gang.subgroups:
            return self._alone(gang, trial, domains)
        held = trial.snapshot.named(pod.spec.node_name for pod in gang.bound)
        for name, nodes in domains.items():
            if nodes & held == held:
                undo = trial.savepoint()
                with trial.confined(nodes):
                    decision = self._with_parts(gang, trial)
                if decision.verdict in (Verdict.FITS, Verdict.UNDECIDED):
                    return replace(decision, domains=(Domain(level, name, nodes, len(gang.pods)),))
                undo()
                fitting = decision.domains[0].fitting if decision.domains else 0
                tried.append(Domain(level, name, nodes, fitting))
                if not nearest or fitting > nearest[0]:
                    nearest = fitting, name, decision
        if not nearest:
            return in_best_domain(gang, trial, level, {})  # which says that there is no domain
        where = f"in {level} {nearest[1]}, the best of {len(tried)}: " if level else ""
        tried.sort(key=lambda each: -each.fitting)
        return replace(nearest[2], message=where + nearest[2].message, domains=tuple(tried), holds=False)

    def _alone(self, gang: Gang, trial: Trial, domains: Mapping[str, NodeSet]) -> Decision:
        """The stages of a job that run one after another are placed side by side, which may be more than it needs."""
        undo, level = trial.savepoint(), gang.topology.required
        decision = in_best_domain(gang, trial, level, domains)
        awaited = {id(x): x for pod in gang.pods if (x := self.scenario.awaited.get(pod.key))}
        ended = {key for each in awaited.values() for key in each.ended}
        if decision.fits or not ended:
            return decision
        undo()
        last = [pod for pod in gang.pods if pod.key not in ended]
        rest = replace(gang, pod_sets=pod_sets_of(last), min_count=len(last) + len(gang.bound))
        if in_best_domain(rest, trial, level, domains).fits:
            undo()
            return Decision.undecided(f"{decision.message}; it might fit once its earlier jobs have ended")
        return decision

    def _with_parts(self, gang: Gang, trial: Trial) -> Decision:
        """Its other pods, and those that a queue only releases, must all fit too."""
        rest, doubt = {pod.key: pod for pod in gang.pods}, None
        for part in gang.subgroups:
            decision = trial.run(part)
            if decision.verdict is Verdict.UNDECIDED:
                doubt = doubt or decision
            elif not decision.fits:
                return decision
            rest |= {pod.key: pod for pod in decision.released}
            left = (x for x in part.pods if x.key not in trial.placed and x.key not in trial.refused)
            if (refused := [x for x in part.pods if x.key in trial.refused and x.key not in trial.placed]) or (
                not decision.released and not doubt and (refused := list(left))
            ):
                message = f"the pod {refused[0].name} of the {part} gets no node, and the {gang} needs all"
                return Decision(Verdict.DOES_NOT_FIT, message, domains=decision.domains, blocker=decision.blocker)
        if doubt:
            return replace(doubt, released=())
        pods = [pod for key, pod in rest.items() if key not in trial.placed]
        return place_gang(Gang(gang.kind, gang.namespace, gang.name, pod_sets_of(pods), len(pods), self.name), trial)


def _by_attribute(snapshot: Snapshot, name: str) -> dict[str, NodeSet]:
    """The nodes by a device attribute, such as `torId`, if all of a node's own devices that have it agree.

    A node label of that name comes first.
    """
    if any(name in each.node.metadata.labels for each in snapshot.nodes.values()):
        return {}
    values: dict[str, set[str]] = defaultdict(set)
    for indexed in snapshot.inventory.slices:
        spec = indexed.spec
        prefix = f"{spec.driver}/"
        spellings = (name, name.removeprefix(prefix) if "/" in name else prefix + name)
        for device in spec.devices:
            for found in filter(None, map(device.attributes.get, spellings)):
                if (value := found.string if found.int_value is None else str(found.int_value)) is not None:
                    values[spec.node_name or device.node_name].add(value)
    domains: dict[str, NodeSet] = defaultdict(int)
    for node, own in values.items():
        if len(own) == 1 and (bit := snapshot.named([node])):
            domains[min(own)] |= bit
    return dict(sorted(domains.items()))

"""What a gang's scheduler is, and the transaction in which it counts and places pods."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple

from kubedevice.allocator import AllocationError, MissingClass
from kubedevice.model.codec import content_key
from kubedevice.model.core import Pod
from kubedevice.model.custom_kinds import CustomObject
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.model.unknown_fields import newer_spec_field
from kubedevice.model.workloads import Workload
from kubedevice.scheduling.claims import MissingClaim, owns
from kubedevice.scheduling.gang import Blocker, Decision, Gang, PodSet
from kubedevice.scheduling.node_counts import UNLIMITED, NodeCounts
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Verdict
from kubedevice.scheduling.profile import Profile
from kubedevice.scheduling.retries import waits_for_pods
from kubedevice.scheduling.snapshot import NodeSet, Snapshot, is_assumed
from kubedevice.scheduling.topology import Topology
from kubedevice.simulation.admission.priority import with_priority
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.jobs import ExpandedJob
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.scenario import Scenario, of_kind
from kubedevice.simulation.workloads import Expander, WorkloadId, id_of
from kubedevice.system.caches import by_identity


class GangScheduler(ABC):
    """One project's way of declaring and placing gangs. An instance serves one playing of a scenario."""

    name: ClassVar[str]
    api_groups: ClassVar[tuple[str, ...]] = ()
    """Those of its queues, groups and topologies."""
    profile: Profile | None = None
    """How it filters and scores nodes, if it binds pods itself. None leaves that to the pod's kube-scheduler."""
    reads_pod_groups = False
    """Whether it has taken account of the group that the pods name for kube-scheduler or its Coscheduling plugin."""
    preempts = True
    """Whether a gang that is refused, and would fit without the less important pods, is undecided."""
    creates_refused_pods = True
    """Whether the pods of a gang that it refuses exist, and so count against a ResourceQuota."""

    def __init__(self, planner: Planner) -> None:
        self.scenario: Scenario = planner.scenario
        self.listers = planner.snapshot.listers
        self.workloads = {id_of(each): each for each in of_kind(Workload, self.scenario.others)}
        self._expander = Expander(list(self.workloads.values()), [], [])

    @cached_property
    def newer_field(self) -> str:
        """Why none of its answers is certain, if one of its objects has a field that we do not know."""
        custom = of_kind(CustomObject, self.scenario.others)
        return newer_spec_field(each for each in custom if kind_of(type(each)).group in self.api_groups)

    def owner_of(self, pod: Pod) -> WorkloadId:
        """The workload that a person made, or else the pod itself."""
        scenario = self.scenario
        if workload := scenario.made_by.get(pod.key):
            return scenario.top_of(workload)
        owner = scenario.job_of.get(pod.key) or self._expander.top_owner(pod) or id_of(pod)
        return scenario.top_of(scenario.jobs[owner].workload) if owner in scenario.jobs else owner

    def job_of(self, pod: Pod) -> ExpandedJob | None:
        """The job of a custom kind that the pod belongs to."""
        return self.scenario.jobs.get(self.owner_of(pod)) if pod.key in self.scenario.job_of else None

    @abstractmethod
    def gangs(self, waiting: Sequence[Pod]) -> Iterable[Gang]:
        """Its gangs among those pods, which are in the order of their turns."""

    @abstractmethod
    def place(self, gang: Gang, trial: "Trial") -> Decision:
        """Places the pods in the trial. It may be asked many times, so it changes nothing else.

        What it has placed is undone for it if the gang does not fit.
        """

    def priority(self, gang: Gang) -> int | None:
        """The gang may preempt pods of less than this. None if it never preempts."""
        pods = (each.pods[0] for part in gang.tree() for each in part.pod_sets if each.pods)
        specs = [with_priority(pod.spec, self.listers) for pod in pods] if self.preempts else []
        return max((each.priority or 0 for each in specs if each.preemption_policy != "Never"), default=None)

    def admitted(self, gang: Gang, decision: Decision, trial: "Trial") -> None:
        """Notes a gang that has not been refused, or that `holds`. Give `trial.snapshot.on_undo` the way back."""
        return


class Placed(NamedTuple):
    """How many of some pods got a node, and the first that got none."""

    number: int
    blocker: Blocker | None


class _Shared:
    """What all the trials on one snapshot share."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.counts: dict[Hashable, NodeCounts] = {}
        self.levels: dict[str, Topology] = {}
        self.assumed = [name for name, each in snapshot.nodes.items() if is_assumed(each.node)]


class Trial:
    """Counts and places pods for real, inside a transaction of the planner's snapshot."""

    def __init__(self, planner: Planner, schedulers: Mapping[str, GangScheduler]) -> None:
        self.planner, self.snapshot, self._schedulers = planner, planner.snapshot, schedulers
        self.nodes: NodeSet = self.snapshot.all_nodes
        """No pod is counted or placed on any other."""
        self.placed: dict[NamespacedName, tuple[Pod, Outcome]] = {}
        """In the order of their placing."""
        self.refused: dict[NamespacedName, Outcome] = {}
        """Why each pod that was tried and has no node has none."""
        self.admissions: list[tuple[Gang, Decision]] = []
        self.doubt: Outcome | None = None
        """The first pod that may have been refused wrongly, even if that has been undone."""
        self.retries = False
        """Whether `place_sets` gives a pod another try once others are placed, which its affinity may wait for."""
        self._shared = self.snapshot.shared(_Shared)

    def run(self, gang: Gang) -> Decision:
        """Has the gang's own scheduler place it."""
        scheduler, undo, retries = self._schedulers[gang.scheduler], self.savepoint(), self.retries
        with self.planner.framework.for_gang(scheduler.profile, scheduler.reads_pod_groups):
            decision = scheduler.place(gang, self)
        self.retries = retries
        if scheduler.newer_field and decision.verdict is not Verdict.UNDECIDED:
            decision = replace(decision, verdict=Verdict.UNDECIDED, message=scheduler.newer_field, code=NOT_EVALUATED)
        if decision.holds or decision.verdict in (Verdict.FITS, Verdict.UNDECIDED):
            scheduler.admitted(gang, decision, self)
            self.admissions.append((gang, decision))
            self.snapshot.on_undo(self.admissions.pop)
        else:
            undo()
        return decision

    def savepoint(self) -> Callable[[], None]:
        """Returns what undoes all that is done from now on."""
        return self.snapshot.savepoint()

    @contextmanager
    def confined(self, nodes: NodeSet) -> Iterator[None]:
        """Keeps all that is counted and placed in the block to those nodes."""
        before, self.nodes = self.nodes, self.nodes & nodes
        try:
            yield
        finally:
            self.nodes = before

    def domains(self, level: str) -> dict[str, NodeSet]:
        """The nodes by their value of a label, in the order of the values."""
        if level not in self._shared.levels:
            self._shared.levels[level] = Topology(self.snapshot, level)
        if self._shared.assumed and len(self.snapshot.nodes) > 1:
            message = f"the input lacks the Node {some(self._shared.assumed)}, whose {level} is then unknown; add it"
            self.doubt = self.doubt or Outcome(Verdict.UNDECIDED, message)
        found = self._shared.levels[level].domains
        return {name: nodes for name in sorted(found) if (nodes := found[name] & self.nodes)}

    def counts(self, pod: Pod, nodes: NodeSet = -1, with_devices: bool = True) -> dict[str, int]:
        """The most copies of the pod that each node could take now, by name, for those that take any.

        For a pod that is refused whatever the node they are unlimited, so that placing it tells why.
        """
        if counter := self.counter(pod, with_devices):
            return counter.on(nodes & self.nodes)
        return {node.name: UNLIMITED for node in self.snapshot.nodes_in(nodes & self.nodes)}

    def counter(self, pod: Pod, with_devices: bool = True) -> NodeCounts | None:
        """What counts the pod's copies. Pods that share one vie for the same room."""
        framework = self.planner.framework
        with suppress(Refused, MissingClaim, MissingClass, AllocationError):
            pod = self.planner.creation.admitted(pod)[0]
            # A claim that pods share is allocated once, and not for each copy.
            claims = {k: v for k, v in self.planner.claims_of(pod).items() if v.status.allocation or owns(pod, v)}
            ranking = framework.ranking(pod, claims)
            key = ranking.table, with_devices and ranking.devices
            if key not in self._shared.counts:
                self._shared.counts[key] = NodeCounts(ranking, framework.budget, with_devices)
            return self._shared.counts[key]
        return None

    def place(self, pod: Pod, nodes: NodeSet = -1) -> Outcome:
        """Gives the pod the best of those nodes, with its devices, if any takes it. No pod is preempted."""
        key, outcome = pod.key, self.planner.decide(pod, may_preempt=False, within=nodes & self.nodes)
        if outcome.node:
            self.planner.commit(pod, outcome)
            self.placed[key] = pod, outcome
            self.refused.pop(key, None)
            self.snapshot.on_undo(lambda: self.placed.pop(key))
        else:
            self.refused[key] = outcome
            self.snapshot.on_undo(lambda: self.refused.pop(key, None))
            if outcome.verdict is Verdict.UNDECIDED:
                self.doubt = self.doubt or outcome
        return outcome

    def place_sets(self, pod_sets: Iterable[PodSet], nodes: NodeSet = -1) -> Placed:
        """Places each pod in turn. After a refusal, the rest of its set are tried only if they may fare better."""
        before, left = len(self.placed), [each.pods for each in pod_sets]
        while True:
            start = len(self.placed)
            left = [rest for pods in left if (rest := self._place_like(pods, nodes))]
            may_change = (waits_for_pods(self.refused[pods[0].key]) for pods in left)
            if not (self.retries and len(self.placed) > start and any(may_change)):
                blocker = Blocker(left[0][0], self.refused[left[0][0].key]) if left else None
                return Placed(len(self.placed) - before, blocker)

    def _place_like(self, pods: tuple[Pod, ...], nodes: NodeSet) -> tuple[Pod, ...]:
        """Returns those that have no node."""
        refused = []
        for index, pod in enumerate(pods):
            if not (outcome := self.place(pod, nodes)).node:
                refused.append(pod)
                if not (waits_for_pods(outcome) or any(each.claim_name(pod.name) for each in pod.spec.volumes)):
                    return *refused, *pods[index + 1 :]
        return tuple(refused)


def pod_sets_of(pods: Iterable[Pod]) -> tuple[PodSet, ...]:
    """Sorts pods into sets of those that agree in their spec, in the order of each set's first."""
    key_of = by_identity(content_key)
    found: dict[Hashable, list[Pod]] = defaultdict(list)
    for pod in pods:
        found[key_of(pod.spec)].append(pod)
    return tuple(PodSet(each[0].name, tuple(each)) for each in found.values())

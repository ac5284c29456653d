"""Decides on a queued job as Kueue does: the queue, then flavors and quota, then domains."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, permutations
from typing import NamedTuple

from msgspec import structs

from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.custom.kueue import ResourceFlavor, Workload, WorkloadPriorityClass
from kubedevice.model.quantity import NANO
from kubedevice.scheduling.gang import Decision, Gang
from kubedevice.scheduling.outcome import NOT_EVALUATED, Verdict
from kubedevice.scheduling.snapshot import is_assumed
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.gangs.kueue.capacity import Capacity
from kubedevice.simulation.gangs.kueue.doubts import Doubts
from kubedevice.simulation.gangs.kueue.flavors import Ask, Attempt, attempts, with_flavors
from kubedevice.simulation.gangs.kueue.jobs import ADMISSION_GATE, KUEUE, Queued, QueuedJobs
from kubedevice.simulation.gangs.kueue.queues import Queue, Settled, configuration_of, find_queue, needed, refusal
from kubedevice.simulation.gangs.kueue.quota import QuotaLeft
from kubedevice.simulation.gangs.kueue.requests import Cost, cost_of
from kubedevice.simulation.gangs.kueue.topology import Assigned, assign_domains, bind
from kubedevice.simulation.gangs.kueue.topology_request import PREFIX
from kubedevice.simulation.gangs.kueue.usage import Admitted, Usage, stored_admissions, with_topology
from kubedevice.simulation.gangs.trial import GangScheduler, Trial
from kubedevice.simulation.planner import Planner

_ADDED_CONTAINERS = ("init-pytorch", "wait-gcs-ready")
"""Init containers that controllers add to their pods, and so Kueue does not see."""
_MOST_ORDERS = 24


class _Admission(NamedTuple):
    """What Kueue would give a job."""

    asks: Sequence[Ask]
    attempt: Attempt
    assigned: Sequence[Assigned]

    @property
    def essence(self) -> object:
        domains = {each.ask.name: [leaf.selector for leaf in each.leaves] for each in self.assigned}
        return self.attempt.flavors, domains, {each.name: len(each.pods) for each in self.asks}


class Kueue(GangScheduler):
    """Admits the jobs that name a LocalQueue, or whose namespace has a default one."""

    name = KUEUE
    api_groups = ("kueue.x-k8s.io",)
    preempts = False
    creates_refused_pods = False

    def __init__(self, planner: Planner) -> None:
        super().__init__(planner)
        self._configuration, self._classes = configuration_of(self.listers), planner.snapshot.classes
        self._jobs = QueuedJobs(self.scenario, self.listers, self.owner_of)
        self._doubts = Doubts(self.scenario, self.listers)
        pods = self._jobs.admitted_pods()
        stored = list(stored_admissions(self.scenario, planner.snapshot, pods, lambda x: self._cost(x, x.spec).amounts))
        self._usage, self._certain = Usage(stored), Usage(stored)
        """With the jobs that are undecided, and without them."""
        self._with_topology = with_topology(self.listers.list(Workload))
        self._heads: dict[str, dict[int, tuple[int, str]]] = defaultdict(dict)
        """By StrictFIFO queue and by turn, the priority and name of each job that was seen to wait there."""

    def gangs(self, waiting: Sequence[Pod]) -> Iterable[Gang]:
        return self._jobs.gangs(waiting)

    def admitted(self, gang: Gang, decision: Decision, trial: Trial) -> None:
        if isinstance(held := decision.details, Admitted):
            for usage in (self._usage,) if decision.verdict is Verdict.UNDECIDED else (self._usage, self._certain):
                usage.add(held)
                trial.snapshot.on_undo(partial(usage.add, held, -1))

    def place(self, gang: Gang, trial: Trial) -> Decision:
        job: Queued = gang.details
        queue = None
        try:
            if job.settled:
                raise Settled(job.settled)
            queue = find_queue(trial.snapshot.listers, gang.namespace, job.queue)
            if queue.cluster_queue.metadata.resource_version and not self._configuration:
                self.listers.assumed["ConfigMap kueue-manager-config"] = None
            return self._place(gang, queue, trial)
        except Settled as settled:
            if (decision := settled.decision).verdict is Verdict.DOES_NOT_FIT:
                return decision
            held = Admitted(queue.cluster_queue.name, None, turn=job.turn) if queue and not decision.fits else None
            return replace(decision, released=tuple(as_started(gang.pods, [])), details=held)

    def _place(self, gang: Gang, queue: Queue, trial: Trial) -> Decision:
        """Raises Settled."""
        job: Queued = gang.details
        asks, doubt = self._asks(gang, queue, trial)
        priority, name = self._priority(job, asks, trial), queue.cluster_queue.name
        for turn, (other, head) in self._heads[name].items():
            if turn < job.turn and other >= priority and not self._usage.turns[turn]:
                return refusal(f"{queue} is StrictFIFO, and the {head} waits ahead of it", "queue-order")

        def admit(asks: Sequence[Ask], usage: Usage = self._usage) -> _Admission | Decision:
            left = QuotaLeft(queue.cluster_queue, trial.snapshot.listers, usage, priority)
            return self._most_pods(asks, gang.min_count, queue, left, usage, trial)

        found = admit(asks)
        if job.is_pod_group and len(asks) > 1 and (queue.levels or queue.has_choices):
            # Kueue orders a group's pod sets by a hash of what the cluster's admission makes of them.
            orders = list(islice(permutations(asks), 1, _MOST_ORDERS + 1))
            if len(orders) == _MOST_ORDERS or any(_differ(found, admit(each), False) for each in orders):
                raise Settled(
                    Decision.undecided("it depends on the order in which Kueue takes the group's unlike pods")
                )
        if self._usage.jobs > self._certain.jobs and _differ(found, admit(asks, self._certain), True):
            raise Settled(
                Decision.undecided(f"it depends on whether {queue} admits an earlier job, which is undecided")
            )
        if isinstance(found, Decision):
            if found.verdict is Verdict.UNDECIDED:
                raise Settled(found)
            if doubt := self._doubts.of_refusal(gang, queue):
                raise Settled(_doubted(found, f"{found.message}; {doubt}"))
            if queue.cluster_queue.spec.queueing_strategy == "StrictFIFO":
                self._heads[name][job.turn] = priority, str(gang)
            return found
        if self._usage.of_unknown_size[name]:
            doubt = doubt or f"an earlier job in {queue} is undecided, and may take the quota"
        is_sized = not doubt
        doubt = doubt or found.attempt.doubt or self._doubts.of_admission(gang, queue, priority, found.attempt.quota)
        decision = self._start(gang, found, trial)
        held = Admitted(name, found.attempt.quota if is_sized else None, priority, decision.details, job.turn)
        return replace(_doubted(decision, doubt) if doubt else decision, details=held)

    def flavor_choices(self, gang: Gang, queue: Queue, trial: Trial) -> list[tuple[list[Ask], Attempt]]:
        """Each way in which the job surely gets flavors and quota, whatever room there is."""
        if gang.details.settled:
            return []
        try:
            asks, doubt = self._asks(gang, queue, trial)
            priority = self._priority(gang.details, asks, trial)
        except Settled:
            return []
        left = QuotaLeft(queue.cluster_queue, trial.snapshot.listers, self._usage, priority)
        return [(asks, each) for each in attempts(asks, queue, left) if not (doubt or each.doubt or each.refusal)]

    def quota_in_use(self, queue: Queue) -> Counter[tuple[str, str]]:
        """By flavor and resource."""
        return self._usage.quota[queue.cluster_queue.name]

    def _cost(self, pod: Pod, spec: PodSpec) -> Cost:
        return cost_of(spec, pod.namespace, self.scenario.templates, self._classes, self._configuration)

    def _asks(self, gang: Gang, queue: Queue, trial: Trial) -> tuple[list[Ask], str]:
        """The pod sets, and what may be missing from their cost. Raises Settled."""
        job: Queued = gang.details
        covered = [name for each in queue.cluster_queue.spec.resource_groups for name in each.covered_resources]
        is_lenient = self._configuration and self._configuration.resources.quota_check_strategy == "IgnoreUndeclared"
        asks, doubt = [], ""
        for pod_set in (each for each in gang.pod_sets if each.pods or each.name in job.models):
            pod = pod_set.pods[0] if pod_set.pods else job.models[pod_set.name]
            try:
                spec = trial.planner.creation.admitted(pod)[0].spec
            except Refused as refused:
                raise Settled(Decision.of(refused.outcome())) from None
            if any(each.name in _ADDED_CONTAINERS for each in spec.init_containers):
                written = tuple(each for each in spec.init_containers if each.name not in _ADDED_CONTAINERS)
                spec = structs.replace(spec, init_containers=written)
            cost = self._cost(pod, spec)
            uncovered = [name for name, amount in cost.amounts.items() if amount and name not in covered]
            if cost.refusal or (uncovered and pod_set.pods and not is_lenient):
                raise Settled(refusal(cost.refusal or f"it requests {uncovered[0]}, which {queue} does not cover"))
            amounts = {name: amount for name, amount in (cost.amounts | {"pods": NANO}).items() if name in covered}
            if cost.doubt and len(queue.flavors) != 1:
                raise Settled(Decision.undecided(cost.doubt))
            if cost.doubt:  # its devices can only be of the one flavor, and can only take more of the quota
                amounts, doubt = dict.fromkeys(covered, 0) | amounts, doubt or cost.doubt
            request = job.requests[pod_set.name]._replace(constraint=pod_set.topology)
            seen = structs.replace(pod.spec, priority=spec.priority)
            asks.append(Ask(pod_set.name, pod_set.pods, seen, request, trial.snapshot.requests(spec), amounts))
        return asks, doubt

    def _priority(self, job: Queued, asks: Sequence[Ask], trial: Trial) -> int:
        """Raises Settled."""
        if name := job.metadata.labels.get(PREFIX + "priority-class"):
            return needed(trial.snapshot.listers, WorkloadPriorityClass, name).value
        if default := trial.snapshot.listers.get(WorkloadPriorityClass, "default"):
            return default.value
        named = [each for each in asks if each.spec.priority_class_name] or asks
        return (named[0].spec.priority or 0) if named else 0

    def _most_pods(
        self, asks: Sequence[Ask], least: int, queue: Queue, left: QuotaLeft, usage: Usage, trial: Trial
    ) -> _Admission | Decision:
        """All the pods, or of a Job that allows it as many as are admitted."""

        def without(spare: int) -> _Admission | Decision:
            return self._admit([asks[0]._replace(pods=asks[0].pods[:-spare])], queue, left, usage, trial)

        found = self._admit(asks, queue, left, usage, trial)
        if len(asks) != 1 or not isinstance(found, Decision) or found.verdict is Verdict.UNDECIDED:
            return found
        spares = range(1, len(asks[0].pods) - least + 1)
        index = bisect_left(spares, True, key=lambda each: isinstance(without(each), _Admission))
        return without(spares[index]) if index < len(spares) else found

    def _admit(
        self, asks: Sequence[Ask], queue: Queue, left: QuotaLeft, usage: Usage, trial: Trial
    ) -> _Admission | Decision:
        refusals, doubt = [], ""
        for attempt in attempts(asks, queue, left):
            doubt = doubt or attempt.doubt
            if attempt.refusal:
                refusals.append(attempt.refusal)
                continue
            if queue.levels and all(is_assumed(each) for each in self.scenario.nodes):
                trial.snapshot.listers.assumed["Nodes of Kueue's topology"] = None
                return _Admission(asks, attempt, [])
            found = assign_domains(asks, attempt.flavors, queue, Capacity(usage.reserved, self._with_topology), trial)
            if not isinstance(found, Decision):
                return _Admission(asks, attempt, found)
            if found.domains and left.may_preempt:
                emptied = assign_domains(asks, attempt.flavors, queue, Capacity({}, (), is_emptied=True), trial)
                if not isinstance(emptied, Decision):
                    return _doubted(found, f"{found.message}; it may preempt other jobs, which we do not model")
            refusals.append(found)
        # A later pass sees only the later flavors, so a lack of room says more than its lack of quota does.
        nearest = max(refusals, key=lambda each: each.domains[0].fitting if each.domains else -1)
        return _doubted(nearest, doubt) if doubt and queue.has_choices else nearest

    def _start(self, gang: Gang, admission: _Admission, trial: Trial) -> Decision:
        """Places the pods that have domains, and releases the others. `details` is what stays reserved."""
        flavors, assigned = admission.attempt.flavors, {each.ask.name for each in admission.assigned}
        started = {ask.name: list(as_started(ask.pods, flavors[ask.name])) for ask in admission.asks}
        binding = bind(
            admission.assigned, [pod for name in started if name in assigned for pod in started[name]], trial
        )
        released = tuple(pod for name, pods in started.items() if name not in assigned for pod in pods)
        blocked = (x for x in admission.assigned if binding.blocker and binding.blocker.pod in started[x.ask.name])
        domains = next((each.domains for each in (*blocked, *admission.assigned)), ())
        decision = Decision(Verdict.FITS, domains=domains, released=released, details=binding.reserved)
        if not binding.message:
            return decision
        decision = replace(decision, verdict=Verdict.DOES_NOT_FIT, message=binding.message, code="queue-assignment")
        decision = replace(decision, blocker=binding.blocker, holds=True)
        if binding.may_preempt:
            return _doubted(decision, f"{binding.message}; it may preempt pods there, which we do not model for gangs")
        return decision


def _doubted(decision: Decision, message: str) -> Decision:
    return replace(decision, verdict=Verdict.UNDECIDED, message=message, code=NOT_EVALUATED)


def _differ(one: _Admission | Decision, other: _Admission | Decision, in_domains: bool) -> bool:
    if isinstance(one, Decision) or isinstance(other, Decision):
        return not (isinstance(one, Decision) and isinstance(other, Decision) and one.verdict is other.verdict)
    return one.essence != other.essence if in_domains else one.attempt.flavors != other.attempt.flavors


def as_started(pods: Iterable[Pod], flavors: Sequence[ResourceFlavor]) -> Iterator[Pod]:
    """The pods as Kueue lets them start. Those that share a spec still do."""
    specs: dict[int, PodSpec] = {}
    for pod in pods:
        if id(pod.spec) not in specs:
            gates = tuple(each for each in pod.spec.scheduling_gates if each.name != ADMISSION_GATE)
            specs[id(pod.spec)] = with_flavors(structs.replace(pod.spec, scheduling_gates=gates), flavors)
        yield structs.replace(pod, spec=specs[id(pod.spec)])

"""What evicting a running pod meets: its disruption budget, its local data, and whether it is created again."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.claims import ResourceClaimTemplate
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName, OwnerReference, true_condition
from kubedevice.model.phrases import counted, some
from kubedevice.model.policy import SYSTEM_PRIORITIES, PodDisruptionBudget, PriorityClass, RuntimeClass
from kubedevice.model.workloads import Job, PodFailurePolicy, StatefulSet, Workload
from kubedevice.scheduling.disruption import desired_healthy
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.topology import PodQuery, QueryIndex
from kubedevice.simulation.replacement import controller_workload, replacement_spec
from kubedevice.simulation.rollout.revisions import ordinal_of
from kubedevice.simulation.scenario import Scenario

_RECREATING = ("ReplicaSet", "Deployment", "StatefulSet", "DaemonSet", "Job")
_BACKOFF_LIMIT = 6
_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_KILLED = (137, 143)
"""The exit codes of a container that SIGKILL or SIGTERM ends."""


class Code(StrEnum):
    """The kinds of obstacle."""

    NO_CONTROLLER = "no-controller"
    EMPTY_DIR = "local-storage"
    BUDGET = "disruption-budget"
    UNREACHABLE = "node-unreachable"
    PERMISSION = "permission"
    NOT_RECREATED = "not-recreated"
    LOCAL_VOLUME = "local-volume"
    TOLERATES_CORDON = "tolerates-cordon"
    ORDER = "eviction-order"


class Obstacle(NamedTuple):
    """Why a pod cannot be evicted, or would not come back."""

    code: Code
    message: str
    is_certain: bool = True
    """If false, it rests on something that we do not evaluate."""


NO_CONTROLLER = Obstacle(Code.NO_CONTROLLER, "it has no controller, so nothing would create it again")


class _BudgetStatus(NamedTuple):
    """A budget's status."""

    healthy: int
    desired: int
    allowed: int


def is_ready(pod: Pod) -> bool:
    """A bound pod that was written by hand, with no conditions, is meant to be ready."""
    status, is_by_hand = pod.status, not any(each.type == "Ready" for each in pod.status.conditions)
    is_running = bool(true_condition(status.conditions, "Ready")) or (is_by_hand and status.phase in ("", "Running"))
    return is_running and bool(pod.spec.node_name) and not pod.metadata.deletion_timestamp


def local_data(pod: Pod) -> Obstacle | None:
    """What `kubectl drain` refuses to delete unless it is told to."""
    if names := [each.name for each in pod.spec.volumes if each.empty_dir is not None]:
        return Obstacle(Code.EMPTY_DIR, f"it would lose the data in its emptyDir volume {some(names)}")
    return None


class Evictions:
    """The rules for evicting a scenario's pods. Each method takes a pod as the input has it, with its status."""

    def __init__(self, scenario: Scenario, listers: Listers) -> None:
        self._scenario, self._listers = scenario, listers
        self._budgets = QueryIndex[PodDisruptionBudget]()
        for each in listers.list(PodDisruptionBudget):
            if each.spec.selector is not None:  # unlike preemption, an eviction takes an empty one to select all
                self._budgets.add(PodQuery(frozenset([each.namespace]), each.spec.selector.terms()), each)
        self._statuses: dict[NamespacedName, _BudgetStatus] = {}
        self._members: dict[str, dict[NamespacedName, list[Pod]]] = {}

    def budget_of(self, pod: Pod) -> PodDisruptionBudget | None:
        """The budget that its eviction uses up until its replacement is ready."""
        return next(self._budgets.matching(pod), None) if is_ready(pod) else None

    def allowed(self, budget: PodDisruptionBudget) -> int:
        """How many of its ready pods may be away at once."""
        return self._status(budget).allowed

    def refusal(self, pod: Pod, away: int = 0) -> Obstacle | None:
        """Why the Eviction API refuses, while that many evicted pods of its budget have no ready replacement."""
        if pod.status.phase == "Pending" or pod.finished or pod.metadata.deletion_timestamp:
            return None
        budgets = sorted(self._budgets.matching(pod), key=lambda each: each.name)
        if len(budgets) > 1:
            names = some([each.name for each in budgets])
            return Obstacle(Code.BUDGET, f"no pod with several PodDisruptionBudgets is evicted: it has {names}")
        if not budgets:
            return None
        budget, (healthy, desired, allowed) = budgets[0], self._status(budgets[0])
        is_lenient = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow" or healthy - away >= desired > 0
        if allowed > away or (is_lenient and not is_ready(pod)):
            return None
        subject = f"the PodDisruptionBudget {budget.full_name}"
        if allowed:
            message = f"{subject} allows {counted(allowed, 'disruption')}, used up by pods that do not come back"
        else:
            figures = f": it wants {counted(desired, 'ready pod')} and has {healthy}" * (0 < desired >= healthy)
            message = f"{subject} allows no disruption{figures}"
        return Obstacle(Code.BUDGET, message)

    def not_recreated(self, pod: Pod, earlier: int = 0, pending: Container[NamespacedName] = ()) -> Obstacle | None:
        """Why no replacement would come, once that many other pods of its controller have been evicted.

        `pending` are the evicted pods whose replacements get no node.
        A Job or StatefulSet that the input lacks is taken to replace its pods.
        """
        owner = pod.controller
        if not owner:
            return NO_CONTROLLER
        if (workload := controller_workload(pod, self._listers)) and (obstacle := _of_controller(workload)):
            return obstacle
        if deleted := next(self._deleted_needs(replace(pod, spec=replacement_spec(pod, self._listers))), ""):
            return Obstacle(Code.NOT_RECREATED, f"its {deleted} has been deleted, so no replacement would start")
        if isinstance(workload, Job):
            return _job_failure(workload, pod, earlier)
        if owner.kind == "StatefulSet" and (blocker := next(self._unready_predecessors(pod, owner, pending), None)):
            message = f"its StatefulSet would not create it again until {blocker.name} is ready"
            return Obstacle(Code.NOT_RECREATED, message)
        if owner.kind not in _RECREATING and pod.key not in self._scenario.job_of:
            message = f"we do not know whether its {owner.kind} would create it again"
            return Obstacle(Code.NOT_RECREATED, message, is_certain=False)
        return None

    def _deleted_needs(self, pod: Pod) -> Iterator[str]:
        """What the pod names, and the cluster is known not to have."""
        spec, scenario = pod.spec, self._scenario
        for kind, name in ((PriorityClass, spec.priority_class_name), (RuntimeClass, spec.runtime_class_name)):
            if (
                name
                and name not in SYSTEM_PRIORITIES
                and self._listers.has_all(kind)
                and not self._listers.get(kind, name)
            ):
                yield f"{kind.__name__} {name}"
        for name in filter(None, (each.resource_claim_template_name for each in spec.resource_claims)):
            if ResourceClaimTemplate in scenario.listed and (pod.namespace, name) not in scenario.templates:
                yield f"ResourceClaimTemplate {name}"

    def _unready_predecessors(
        self, pod: Pod, owner: OwnerReference, pending: Container[NamespacedName]
    ) -> Iterator[Pod]:
        workload = self._listers.get(StatefulSet, owner.name, pod.namespace)
        if workload and workload.spec.pod_management_policy != "Parallel":
            for each in self._by_controller[pod.namespace, owner.kind, owner.name]:
                is_before = ordinal_of(each.name) < ordinal_of(pod.name)
                if is_before and (each.key in pending if each.key in self._scenario.displaced else not is_ready(each)):
                    yield each

    def _status(self, budget: PodDisruptionBudget) -> _BudgetStatus:
        if budget.key not in self._statuses:
            self._statuses[budget.key] = self._current_status(budget)
        return self._statuses[budget.key]

    def _current_status(self, budget: PodDisruptionBudget) -> _BudgetStatus:
        """The one that it has, unless that is missing or is for an earlier spec."""
        status = budget.status
        is_stated = status.observed_generation or status.disruptions_allowed or status.desired_healthy
        if is_stated and status.observed_generation >= budget.metadata.generation:
            return _BudgetStatus(status.current_healthy, status.desired_healthy, max(0, status.disruptions_allowed))
        pods = self._pods_of(budget)
        healthy = sum(map(is_ready, pods))
        desired = desired_healthy(budget, Counter(filter(None, (each.controller for each in pods))), self._listers)
        return _BudgetStatus(healthy, desired or 0, 0 if desired is None else max(0, healthy - desired))

    def _pods_of(self, budget: PodDisruptionBudget) -> list[Pod]:
        if (members := self._members.get(budget.namespace)) is None:
            members = self._members[budget.namespace] = defaultdict(list)
            for pod in self._existing[budget.namespace]:
                for each in self._budgets.matching(pod):
                    members[each.key].append(pod)
        return members[budget.key]

    @cached_property
    def _existing(self) -> dict[str, list[Pod]]:
        """By namespace, the pods that the cluster has before anything is evicted."""
        scenario, found = self._scenario, defaultdict[str, list[Pod]](list)
        for pod in (*scenario.displaced.values(), *(each for each in scenario.pods if each.key in scenario.stored)):
            written = scenario.pinned.get(pod.key) if pod.key not in scenario.displaced else None
            found[pod.namespace].append(Pod(pod.metadata, written, pod.status) if written else pod)
        return found

    @cached_property
    def _by_controller(self) -> dict[tuple[str, str, str], list[Pod]]:
        found: dict[tuple[str, str, str], list[Pod]] = defaultdict(list)
        for pod in (each for pods in self._existing.values() for each in pods):
            if owner := pod.controller:
                found[pod.namespace, owner.kind, owner.name].append(pod)
        return found


def _of_controller(workload: Workload) -> Obstacle | None:
    """Why it would replace none of its pods on another node."""
    spec, subject = workload.spec, f"its {type(workload).__name__}"
    if workload.metadata.deletion_timestamp or spec.suspend:
        return Obstacle(Code.NOT_RECREATED, f"{subject} is {'suspended' if spec.suspend else 'being deleted'}")
    if isinstance(workload, Job) and spec.completions is None and workload.status.succeeded:
        return Obstacle(Code.NOT_RECREATED, f"{subject} creates no more pods, since one of them has succeeded")
    if spec.template.spec.node_name:
        return Obstacle(Code.NOT_RECREATED, f"the template of {subject} names its node, so it cannot move")
    if gates := [each.name for each in spec.template.spec.scheduling_gates]:
        message = f"its replacement would wait until something removes the scheduling gate {some(gates)}"
        return Obstacle(Code.NOT_RECREATED, message, is_certain=False)
    return None


def _job_failure(job: Job, pod: Pod, earlier: int) -> Obstacle | None:
    """An evicted pod counts as one that failed, which may be the end of its Job."""
    spec, subject = job.spec, f"the Job {job.full_name}"
    action, is_certain = _failure_action(spec.pod_failure_policy or PodFailurePolicy())
    if action == "Ignore":
        return None
    per_index, failures = spec.backoff_limit_per_index, pod.metadata.annotations.get(_INDEX_FAILURES, "0")
    limit = _BACKOFF_LIMIT if spec.backoff_limit is None and per_index is None else spec.backoff_limit
    if action in ("FailJob", "FailIndex"):
        cause = f"the podFailurePolicy of {subject} has the action {action} for {'it' if is_certain else 'a kill'}"
    elif limit is not None and job.status.failed + earlier >= limit:
        cause = f"its eviction counts as a failure, and takes {subject} past its backoffLimit of {limit}"
    elif per_index is not None and (int(failures) if failures.isdecimal() else 0) >= per_index:
        cause = f"its eviction counts as a failure, and is past the backoffLimitPerIndex of {subject}"
    else:
        return None
    if (owner := job.controller) and owner.kind != "CronJob":
        return Obstacle(Code.NOT_RECREATED, f"{cause}; we do not model how its {owner.kind} recovers", is_certain=False)
    return Obstacle(Code.NOT_RECREATED, f"{cause}, so it {'would' if is_certain else 'may'} not come back", is_certain)


def _failure_action(policy: PodFailurePolicy) -> tuple[str, bool]:
    """What the policy does about an evicted pod, and whether that holds whatever its containers exit with."""
    is_certain = True
    for rule in policy.rules:
        if any(each.type == "DisruptionTarget" and each.status in ("", "True") for each in rule.on_pod_conditions):
            return rule.action, is_certain or rule.action == "Ignore"
        codes = rule.on_exit_codes
        if codes and any((each in codes.values) == (codes.operator == "In") for each in _KILLED):
            if rule.action in ("FailJob", "FailIndex"):
                return rule.action, False
            is_certain = False
    return "Count", is_certain

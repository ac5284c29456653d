"""The scheduling cycle: from a pod and its claims to a node and devices."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import structs

from kubedevice.allocator import DEFAULT_BUDGET, AllocationError, MissingClass, allocations
from kubedevice.cel import CompileError
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.codec import content_key
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.claim_costs import claim_statuses
from kubedevice.scheduling.claims import EXTENDED_RESOURCES, claim_for_extended_resources, is_free_for
from kubedevice.scheduling.interface import Plugin
from kubedevice.scheduling.outcome import NOT_EVALUATED, ExtendedClaim, NodeFit, Outcome, Status, Verdict
from kubedevice.scheduling.plugins import PLUGINS
from kubedevice.scheduling.plugins.dynamic_resources import CLAIM_ELSEWHERE, OUT_OF_STEPS, DynamicResources, wants_of
from kubedevice.scheduling.plugins.node_allocatable import DeviceCosts, NodeAllocatable
from kubedevice.scheduling.pod_info import PodInfo
from kubedevice.scheduling.preemption import Priorities, VictimQueue, preempt
from kubedevice.scheduling.profile import DEFAULT_SCHEDULER, Profile
from kubedevice.scheduling.ranking import DeviceTable, FindDevices, FixedAnswers, NodeTable, Ranking, tally
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot, union
from kubedevice.system.caches import by_identity

if TYPE_CHECKING:
    from kubedevice.scheduling.pack import Packer

T = TypeVar("T")

POD_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
"""It names a pod's group for the Coscheduling plugin."""
_MOST_CACHED = 1024
_HURRIED_STEPS = 2000
_HURRIED_NODES = 64
_TRIAL_BUDGET = 100_000


class TakesLong(Exception):
    """A decision cannot be had in a hurry. What was learned on the way is kept."""


def _distinct(claims: Mapping[str, ResourceClaim]) -> list[ResourceClaim]:
    return list({claim.name: claim for claim in claims.values()}.values() if len(claims) > 1 else claims.values())


class Framework:
    """Runs the plugins over a snapshot. What it learns of one pod serves the next with the same signature."""

    def __init__(
        self,
        snapshot: Snapshot,
        budget: int = DEFAULT_BUDGET,
        profiles: Mapping[str, Profile] | None = None,
        plugins: Sequence[type[Plugin]] = PLUGINS,
    ) -> None:
        """`budget` bounds the search for one pod's devices on one node. `profiles` are by scheduler name."""
        self.snapshot, self.budget, self._plugins = snapshot, budget, plugins
        self._profiles = profiles or {DEFAULT_SCHEDULER: Profile()}
        self._fallback = self._profiles.get(DEFAULT_SCHEDULER) or Profile()
        self._gates = [each for each in plugins if each.pre_enqueue is not Plugin.pre_enqueue]
        self._signatures = by_identity(lambda *parts: list[bytes]())
        self._cache: dict[Hashable, Any] = {}
        """Rankings and their tables, the least recently used first."""
        self._gang_profile: Profile | None = None
        self._knows_group = False
        self.is_in_plain_group: Callable[[Pod], bool] = lambda pod: False
        """Whether the pod's group has no bearing on where it goes."""
        self.packer: Packer | None = None
        """Under `--policy pack`, it chooses among the nodes and devices that would do."""

    @cached_property
    def _costs(self) -> DeviceCosts:
        return self.snapshot.shared(DeviceCosts)

    @contextmanager
    def for_gang(self, profile: Profile | None, knows_group: bool) -> Iterator[None]:
        """In the block, any profile that is given serves every pod, and the caller may answer for their pod groups."""
        before = self._gang_profile, self._knows_group
        self._gang_profile, self._knows_group = profile, knows_group
        try:
            yield
        finally:
            self._gang_profile, self._knows_group = before

    def profile(self, pod: Pod) -> Profile:
        return self._gang_profile or self._profiles.get(pod.spec.scheduler_name or DEFAULT_SCHEDULER, self._fallback)

    def pod_info(self, candidate: Candidate) -> PodInfo:
        """Sets the plugins up for the pod, as the snapshot is now. Raises MissingClass."""
        profile = self.profile(candidate.pod)
        plugins = [each(candidate, self.snapshot, profile) for each in self._plugins]
        pod_info = PodInfo(plugins, candidate, self.snapshot, profile)
        pod_info.pre_filter()
        return pod_info

    def signature(self, pod: Pod, claims: Sequence[ResourceClaim]) -> bytes:
        """All that the plugins read of the pod. Pods that agree in it can go to the same nodes."""
        meta = pod.metadata
        # The claim of an ephemeral volume goes by the pod's name.
        identity = meta if pod.spec.volumes and any(each.ephemeral for each in pod.spec.volumes) else meta.namespace
        has_costs = self._costs.nodes
        wants = [each.status.allocation or each.spec for each in claims] if has_costs else wants_of(claims)
        known = self._signatures(pod.spec, identity, meta.labels or None, meta.owner_references, *wants)
        if not known:
            parts = [each.sign(pod, claims) for each in self._plugins]
            parts += [NodeAllocatable.sign(pod, claims)] if has_costs else []
            known.append(content_key((pod.spec.scheduler_name, pod.priority, parts)))
        return known[0]

    def pre_enqueue(self, pod: Pod, claims: Sequence[ResourceClaim]) -> Outcome | None:
        """Why the pod must wait whatever the nodes are like, if it must."""
        disabled = self.profile(pod).disabled_filters
        for plugin in self._gates:
            if (outcome := plugin.pre_enqueue(pod, claims)) and plugin.__name__ not in disabled:
                return outcome
        return self._claim_obstacle(pod, claims) if self._costs.nodes else None

    def _claim_obstacle(self, pod: Pod, claims: Sequence[ResourceClaim]) -> Outcome | None:
        found = (self._costs.obstacle(each, not is_free_for(pod, each)) for each in claims)
        return next(filter(None, found), None) if self._costs.nodes else None

    def not_evaluated(self, pod: Pod) -> str:
        """What could change the answer for the pod and is not modelled, or nothing."""
        if (name := pod.spec.scheduler_name or DEFAULT_SCHEDULER) not in self._profiles and not self._gang_profile:
            hint = "if it is a profile of kube-scheduler, pass its --scheduler-config"
            return f"the pod is for the scheduler {name}, which we do not model; {hint}"
        if unknown := self.profile(pod).not_evaluated:
            return f"we do not model what the scheduler's configuration has: {'; '.join(unknown)}"
        is_grouped = (pod.spec.scheduling_group or pod.spec.workload_ref) and not self.is_in_plain_group(pod)
        if (is_grouped or POD_GROUP_LABEL in pod.metadata.labels) and not self._knows_group:
            return "the pod belongs to a pod group, which is not evaluated for this question"
        return ""

    def ranking(self, pod: Pod, claims: Mapping[str, ResourceClaim]) -> Ranking:
        """That of all the pods with its signature. Raises MissingClass."""
        key = self.signature(pod, _distinct(claims)), self._gang_profile
        return self._cached(key, lambda: self._ranking(Candidate.of(pod, claims)))

    def schedule_pod(
        self,
        pod: Pod,
        claims: Mapping[str, ResourceClaim],
        hurry: bool = False,
        may_preempt: bool = True,
        within: NodeSet = -1,
    ) -> Outcome:
        """Chooses the pod's node, devices and victims, and leaves the snapshot as it is.

        `claims` is by the pod's name for each. In a hurry it gives the same answer, or raises TakesLong.
        A pod that is kept `within` some nodes preempts none.
        """
        outcome = self._schedule(pod, claims, hurry, may_preempt and within == -1, within)
        if outcome.verdict is not Verdict.FITS:
            outcome = replace(outcome, claims=claims)
        # An extender or an unknown plugin may also find room where we find none.
        is_open = outcome.verdict is Verdict.FITS or (outcome.misses and self.profile(pod).not_evaluated)
        if is_open and (doubt := self.not_evaluated(pod)):
            return replace(outcome, verdict=Verdict.UNDECIDED, message=doubt, code=NOT_EVALUATED)
        return outcome

    def _schedule(
        self, pod: Pod, claims: Mapping[str, ResourceClaim], hurry: bool, may_preempt: bool, within: NodeSet
    ) -> Outcome:
        distinct = _distinct(claims)
        if waiting := self.pre_enqueue(pod, distinct):
            return waiting
        pending = [claim for claim in distinct if not claim.status.allocation]
        try:
            key = self.signature(pod, distinct), self._gang_profile
            if hurry and key not in self._cache:
                raise TakesLong  # its selectors may have to see every device
            ranking = self._cached(key, lambda: self._ranking(Candidate.of(pod, claims)))
            pod_info, ranking.pod_info.pod = ranking.pod_info, pod
            if refused := pod_info.pre_filter():
                return refused
            found = ranking.best(find_devices := self._finding(pod_info, hurry), within)
        except MissingClass as missing:
            return Outcome(Verdict.DOES_NOT_FIT, str(missing), code="missing-class")
        except AllocationError as error:
            owner = f"claim {pending[error.claim].full_name}" if error.claim < len(pending) else "extended resources"
            return Outcome(Verdict.ERROR, f"{owner}: {error}")
        if isinstance(found, tuple):
            found = self.packer.best(ranking, within, *found) if self.packer else found
            return self._unless_in_doubt(self._fits(pod_info, claims, pending, *found), ranking, find_devices)
        statuses = tally(found)
        may_preempt &= pod_info.profile.preempts and pod.spec.preemption_policy != "Never"
        if may_preempt and OUT_OF_STEPS not in statuses and self.snapshot.shared(Priorities).has_below(pod.priority):
            if hurry:
                raise TakesLong
            queues = (
                self._cached((ranking.table, pod.priority), lambda: VictimQueue.local(ranking.table, pod.priority)),
                self._cached((ranking, pod.priority), lambda: VictimQueue.full(ranking, find_devices)),
            )
            if chosen := preempt(ranking, found, *queues, find_devices):
                node, fit, victims = chosen
                fit = self.packer.devices(ranking, node, fit) if self.packer else fit
                outcome = replace(self._fits(pod_info, claims, pending, node, fit), victims=victims, misses=statuses)
                return self._unless_in_doubt(outcome, ranking, find_devices)
        return self._unless_in_doubt(self.no_node(statuses), ranking, find_devices)

    def _unless_in_doubt(self, outcome: Outcome, ranking: Ranking, find_devices: FindDevices) -> Outcome:
        if doubt := ranking.not_evaluated(self.snapshot.nodes.get(outcome.node), find_devices):
            return replace(outcome, verdict=Verdict.UNDECIDED, message=doubt, code=NOT_EVALUATED)
        return outcome

    def node_for(self, candidate: Candidate, node_name: str = "") -> str:
        """Where a changed pod would fit once its releases and evictions are made, or nothing. It undoes them again.

        Given a node, only that one is tried. No pod is preempted.
        """
        if candidate.spec.scheduling_gates or self._claim_obstacle(candidate.pod, candidate.claims):
            return ""
        snapshot, budget = self.snapshot, min(self.budget, _TRIAL_BUDGET)
        with snapshot.transaction(), suppress(MissingClass, AllocationError, CompileError):
            self.make_way(candidate)
            key = PodInfo, self.signature(candidate.pod, candidate.claims), self._gang_profile
            pod_info = self._cached(key, lambda: self.pod_info(candidate))
            pod_info.pod = candidate.pod
            if pod_info.pre_filter():
                return ""
            if node_name and not isinstance(pod_info.try_node(snapshot.nodes[node_name], budget), NodeFit):
                return ""
            for name in pod_info.risky_nodes() if node_name else ():
                pod_info.try_node(snapshot.nodes[name], budget)  # an error there would still stop the pod
            if node_name and not pod_info.doubters:
                return node_name
            ranking = Ranking(pod_info, self._node_table(pod_info, candidate), DeviceTable(pod_info.devices, snapshot))
            find_devices = partial(pod_info.find_devices, budget=budget)
            if not node_name and isinstance(found := ranking.best(find_devices), tuple):
                node_name = found[0].name
            if node_name and not ranking.not_evaluated(snapshot.nodes[node_name], find_devices):
                return node_name
        return ""

    def refused(self, pod_info: PodInfo, nodes: NodeSet) -> dict[Plugin, NodeSet]:
        """The filters that refuse any of the nodes, each with those. Devices and nominated pods are left aside."""
        found = {}
        for plugin in pod_info.filters:
            refusals = (self._fixed_answers(plugin) if plugin.ignores_pods else plugin).refusals(nodes)
            if refused := nodes & union(having for having, _ in refusals):
                found[plugin] = refused
        return found

    def unavailable_claims(self, pod: Pod, claims: Mapping[str, ResourceClaim]) -> set[NamespacedName]:
        """The pod's allocated claims that keep it from a node which has all else that it needs."""
        candidate, found = Candidate.of(pod, claims), set()
        with suppress(MissingClass, AllocationError):
            pod_info = self.pod_info(candidate)
            for node in self.snapshot.nodes.values():
                if pod_info.filter(node) is CLAIM_ELSEWHERE:
                    fit = pod_info.devices.allocate(node, self.budget)
                    if isinstance(fit, NodeFit) and not pod_info.filter_cost(node, fit):
                        found |= {candidate.claims[index].key for index in pod_info.devices.unavailable_on(node)}
        return found

    def make_way(self, candidate: Candidate) -> None:
        """Does to other pods and claims what a fix asks. Call it in a transaction."""
        for key in candidate.released:
            self.snapshot.set_allocation(key, None)
        for key in candidate.evicted:
            self.snapshot.remove_pod(key)
        if candidate.shares_affinity:
            self._share_affinity(candidate.pod)

    def _share_affinity(self, edited: Pod) -> None:
        """A pod that is in the cluster already keeps the affinity that it was made with."""
        for key, node in list(self.snapshot.node_of.items()):
            pod = node.pods[key]
            if key[0] == edited.namespace and pod.controller == edited.controller and not pod.metadata.resource_version:
                self.snapshot.remove_pod(key)
                spec = structs.replace(pod.spec, affinity=edited.spec.affinity)
                self.snapshot.add_pod(structs.replace(pod, spec=spec), node.name)

    def no_node(self, statuses: Counter[Status]) -> Outcome:
        """The outcome for a pod that every node has refused."""
        verdict = Verdict.UNDECIDED if OUT_OF_STEPS in statuses else Verdict.DOES_NOT_FIT
        messages = Counter[str]()
        for status, number in statuses.items():
            messages[status.message] += number
        counts = ", ".join(f"{number} {message}" for message, number in sorted(messages.items()))
        nodes = len(self.snapshot.nodes)
        message = f"0/{nodes} nodes are available: {counts}" if nodes else "there are no nodes"
        return Outcome(verdict, message, misses=statuses)

    def _finding(self, pod_info: PodInfo, hurry: bool) -> FindDevices:
        if not hurry:
            return partial(pod_info.find_devices, budget=self.budget)
        tried = count()

        def find_briefly(node: NodeInfo) -> NodeFit | Status:
            answer = pod_info.find_devices(node, min(self.budget, _HURRIED_STEPS))
            if answer is OUT_OF_STEPS or next(tried) == _HURRIED_NODES:
                raise TakesLong
            return answer

        return find_briefly

    def _cached(self, key: Hashable, make: Callable[[], T]) -> T:
        value: T = self._cache.pop(key, None) or make()
        self._cache[key] = value
        if len(self._cache) > _MOST_CACHED:
            del self._cache[next(iter(self._cache))]
        return value

    def _ranking(self, candidate: Candidate) -> Ranking:
        """Pods that differ in other ways still share the table of their claims, and that of their node-local needs."""
        pod, snapshot, profile = candidate.pod, self.snapshot, self.profile(candidate.pod)
        key = profile, content_key(DynamicResources.sign(pod, candidate.claims))
        devices = self._cached(key, lambda: DeviceTable(DynamicResources(candidate, snapshot, profile), snapshot))
        plugins = [devices.plugin if x is DynamicResources else x(candidate, snapshot, profile) for x in self._plugins]
        pod_info = PodInfo(plugins, candidate, snapshot, profile)
        return Ranking(pod_info, self._node_table(pod_info, candidate), devices)

    def _node_table(self, pod_info: PodInfo, candidate: Candidate) -> NodeTable:
        local = (each for each in pod_info.active if each.node_local)
        parts = [(type(each).__name__, each.sign(candidate.pod, candidate.claims)) for each in local]
        key = NodeTable, pod_info.profile, content_key(parts)
        return self._cached(key, lambda: NodeTable(pod_info, self._fixed_answers))

    def _fixed_answers(self, plugin: Plugin) -> FixedAnswers:
        """Those of a plugin that `ignores_pods`."""
        key = type(plugin), plugin.profile, content_key(plugin.sign(plugin.candidate.pod, plugin.candidate.claims))
        return self._cached(key, lambda: FixedAnswers(plugin))

    def _fits(
        self,
        pod_info: PodInfo,
        claims: Mapping[str, ResourceClaim],
        pending: list[ResourceClaim],
        node: NodeInfo,
        fit: NodeFit,
    ) -> Outcome:
        extended = None
        if fit.mappings:
            claim = claim_for_extended_resources(pod_info.pod, fit.demand.claims[-1], self.snapshot.claims)
            extended = ExtendedClaim(claim, fit.mappings)
            claims, pending = {**claims, EXTENDED_RESOURCES: claim}, [*pending, claim]
        names, view = [claim.full_name for claim in pending], self.snapshot.inventory.view(node.name)
        fresh = allocations(fit.demand, view, fit.solution, names)
        by_entry = {key: x.status.allocation or fresh[names.index(x.full_name)] for key, x in claims.items()}
        outcome = Outcome(Verdict.FITS, node=node.name, allocations=by_entry, claims=claims, extended=extended, fit=fit)
        for plugin in pod_info.reservers:
            outcome.updates += tuple(plugin.reserve(node))
        if costly := self._costs.devices:
            spec, release = pod_info.pod.spec, self.snapshot.configuration.release
            outcome.node_allocatable = claim_statuses(spec, claims, by_entry, costly, release, fit.mappings)
        return outcome

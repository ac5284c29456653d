"""Places a scenario's pods one after another, in memory."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, cast

from msgspec.structs import replace

from kubedevice.allocator import DEFAULT_BUDGET, Inventory
from kubedevice.model.claims import ClaimStatus, ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.policy import PriorityClass
from kubedevice.model.releases import DRA_PREEMPTION
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.claims import (
    MissingClaim,
    claim_for_extended_resources,
    claim_from_template,
    consumer,
    existing_claims,
    outlives_consumers,
    owns,
)
from kubedevice.scheduling.extended_resources import extended_requests
from kubedevice.scheduling.framework import Framework
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Verdict
from kubedevice.scheduling.plugins.dynamic_resources import CANNOT_ALLOCATE
from kubedevice.scheduling.plugins.node_allocatable import DeviceCosts
from kubedevice.scheduling.profile import Profile
from kubedevice.scheduling.snapshot import NodeSet, Snapshot
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.creation import Creation
from kubedevice.simulation.deallocation import Deallocation
from kubedevice.simulation.scenario import Scenario
from kubedevice.simulation.unknown_fields import UnknownFields
from kubedevice.simulation.volumes import VolumeControllers
from kubedevice.simulation.workloads import as_copy, replacement

if TYPE_CHECKING:
    from kubedevice.model.custom.pod_groups import PodGroup
    from kubedevice.simulation.job_order import JobOrder


class Pending(NamedTuple):
    """A pod that admission has passed, with its claims by its name for each."""

    pod: Pod
    claims: dict[str, ResourceClaim]
    doubt: str
    """Why the input does not settle that it is admitted, if it does not."""
    deallocated: tuple[NamespacedName, ...] = ()
    """The claims that the scheduler deallocates first. `claims` has them so already."""


class Planner:
    """Stands in for the control plane: it admits a pod, makes its claims, asks the scheduler, and binds it."""

    def __init__(
        self,
        scenario: Scenario,
        budget: int = DEFAULT_BUDGET,
        profiles: Mapping[str, Profile] | None = None,
        policy: str = "default",
    ) -> None:
        self.scenario, self._profiles, self.policy = scenario, profiles, policy
        self.doubts: dict[NamespacedName, str] = {}
        """Why those pods are undecided, whatever the scheduler says."""
        for job in (each for each in scenario.jobs.values() if each.outcome):
            made = (key for each in job.members for key in each.pods if key in scenario.made_by)
            self.doubts |= dict.fromkeys(made, job.outcome.message if job.outcome else "")
        self.decided: dict[NamespacedName, Outcome] = {}
        """What a gang's scheduler has settled for the pod whose turn comes next."""
        self.not_created: set[NamespacedName] = set()
        """The pods of jobs that a queue keeps suspended."""
        self.imposed: dict[NamespacedName, dict[str, str]] = {}
        """The node selectors that a queue has added to pods, which no fix can take away."""
        self._awaited = dict(scenario.awaited)
        self._order: JobOrder | None = None
        self._claim_keys: dict[NamespacedName, list[NamespacedName]] = {}
        inventory = Inventory(scenario.nodes, scenario.slices, scenario.classes, scenario.rules, scenario.configuration)
        self.snapshot = Snapshot(inventory, dict(scenario.claims), scenario.listers())
        self.framework = Framework(self.snapshot, budget, profiles)
        self.framework.is_in_plain_group = self._is_in_plain_group
        self.unknown_fields = UnknownFields(scenario, self.snapshot)
        self._volumes = VolumeControllers(self.snapshot)
        self.creation = Creation(scenario, self.snapshot, scenario.configuration.release)
        self.creation.quotas.on_undo = self.snapshot.on_undo
        if scenario.awaited:
            from kubedevice.simulation import job_order

            self._order = job_order.JobOrder(self._awaited, self.snapshot)
        for key, claim in scenario.claims.items():
            self.snapshot.set_allocation(key, claim.status.allocation)
        for pod in scenario.pods:
            if not pod.spec.node_name:
                self.snapshot.nominate(pod)
        if policy == "pack":
            from kubedevice.scheduling.pack import Packer

            self.framework.packer = Packer(self.snapshot, budget, self._pods_with_claims())

    def _pods_with_claims(self) -> Iterator[tuple[Pod, dict[str, ResourceClaim]]]:
        for pod in self.scenario.pods:
            with suppress(MissingClaim):
                yield pod, self.claims_of(pod)

    def leave_order_to_gangs(self, members: Iterable[NamespacedName]) -> None:
        """Those pods no longer wait for others of their job, since a gang's scheduler has an order of its own."""
        for key in members if self._order else ():
            self._awaited.pop(key, None)

    def restarted(self, scenario: Scenario | None = None) -> "Planner":
        """Another planner, which has placed nothing yet, for that scenario or for the same."""
        other = Planner(scenario or self.scenario, self.framework.budget, self._profiles, self.policy)
        other.leave_order_to_gangs(self.scenario.awaited.keys() - self._awaited.keys())
        return other

    def _group_of(self, pod: Pod) -> "PodGroup | None":
        named = pod.spec.scheduling_group
        return self.scenario.pod_groups.get((pod.namespace, named.pod_group_name)) if named else None

    def _is_in_plain_group(self, pod: Pod) -> bool:
        return bool((group := self._group_of(pod)) and group.is_plain and not self._lacks_group_claims(pod))

    def _lacks_group_claims(self, pod: Pod) -> bool:
        """A pod that is made afresh from a template has yet to be given the claims of its group."""
        group = self._group_of(pod)
        from_templates = (each for each in pod.spec.resource_claims if each.resource_claim_template_name)
        return bool(group and any(each in group.spec.resource_claims for each in from_templates))

    def _grouped_victim(self, outcome: Outcome) -> str:
        for victim in (each for each in outcome.victims if each.spec.scheduling_group):
            if not (group := self._group_of(victim)) or group.bears_on_preemption:
                return f"it would preempt {victim.full_name}, and we do not model what that pod's group makes of that"
        return ""

    def claims_of(self, pod: Pod) -> dict[str, ResourceClaim]:
        """The pod's claims by its name for each, with new ones from its templates. Raises MissingClaim."""
        if not (pod.spec.resource_claims or pod.status.extended_resource_claim_status):
            return {}
        claims, templates = self.snapshot.claims, self.scenario.templates
        found = existing_claims(pod, claims, templates)
        for entry in pod.spec.resource_claims:
            if entry.name in found and not found[entry.name]:
                found[entry.name] = claim_from_template(pod, entry, templates, claims)
        return cast("dict[str, ResourceClaim]", found)

    def decide(self, pod: Pod, may_preempt: bool = True, within: NodeSet = -1) -> Outcome:
        """Says where a pod as it is written goes, or where it is already. It holds nothing until `commit`."""
        if self.decided and (outcome := self.decided.pop(pod.key, None)):
            self._volumes.make_claims(pod)
            return outcome
        if isinstance(pending := self.admit(pod), Outcome):
            return pending
        may_preempt &= pod.key not in self.scenario.early
        schedule = partial(self.framework.schedule_pod, may_preempt=may_preempt, within=within)
        if pending.deallocated:
            with self.snapshot.transaction():
                self.deallocate(pending)
                outcome = schedule(pending.pod, pending.claims)
        else:
            outcome = schedule(pending.pod, pending.claims)
        return self.review(pending, outcome, may_preempt)

    def restore(self, pod: Pod) -> bool:
        """Does what `decide` and `commit` would for a stored pod that has its node and no claims, as most of a dump's.

        For any other it does nothing, and returns False.
        """
        spec, status = pod.spec, pod.status
        if spec.resource_claims or status.extended_resource_claim_status or status.nominated_node_name or self._order:
            return False
        if not (spec.node_name and pod.metadata.resource_version and self.creation.has_passed(pod)):
            return False
        self.creation.record(pod, ())
        self.snapshot.add_pod(pod, spec.node_name)
        return True

    def admit(self, pod: Pod) -> Pending | Outcome:
        """Does all that comes before scheduling. An outcome is for a pod that is refused, or is bound already."""
        if self._order and (held_back := self._order.refusal(pod)):
            return held_back
        self._volumes.make_claims(pod)
        try:
            pod, doubt = self.creation.admitted(pod)
            claims = self.claims_of(pod)
            if pod.spec.node_name:
                held = {name: claim.status.allocation for name, claim in claims.items() if claim.status.allocation}
                return Outcome(Verdict.FITS, node=pod.spec.node_name, allocations=held, claims=claims)
            claim_doubt = self.creation.check(pod, claims.values())
        except MissingClaim as missing:
            return Outcome(Verdict.DOES_NOT_FIT, str(missing), code="missing-claim")
        except Refused as refusal:
            return refusal.outcome()
        pending = Pending(pod, claims, doubt or claim_doubt or self.doubts.get(pod.key, ""))
        for claim in claims.values():
            if claim.status.allocation:
                return self._with_allocated_claims(pending)
        return pending

    def _with_allocated_claims(self, pending: Pending) -> Pending | Outcome:
        """Takes account of the reservations that only the input knows, and of what the scheduler deallocates."""
        pod, claims = pending.pod, pending.claims
        for claim in claims.values():
            if claim.key in self._shared_with_unknown_pods and (
                refusal := self.snapshot.shared(DeviceCosts).obstacle(claim, is_shared=True)
            ):
                return refusal
        idle = {each.key for each in claims.values() if self._is_idle(each, pod)}
        if not idle or pod.key in self.scenario.early or not self.framework.profile(pod).deallocates:
            return pending
        deallocation = Deallocation(self.framework, pod, claims, idle)
        doubt = pending.doubt or deallocation.doubt
        return Pending(pod, deallocation.claims, doubt, deallocation.keys)

    def _is_idle(self, claim: ResourceClaim, pod: Pod) -> bool:
        """Whether it is allocated, and the scheduler may undo that since no other pod has reserved it."""
        allocation, others = claim.status.allocation, set(self.scenario.consumers.get(claim.key, ())) - {pod.name}
        if not allocation or allocation.controller or outlives_consumers(claim) or claim.status.reserved_for:
            return False
        return not others or others <= {each.name for each in self.scenario.ended if each.namespace == pod.namespace}

    def deallocate(self, pending: Pending) -> None:
        """Frees the devices of the claims that the scheduler deallocates for the pod."""
        for key in pending.deallocated:
            self.snapshot.set_claim(replace(self.snapshot.claims[key], status=ClaimStatus()))

    def review(self, pending: Pending, outcome: Outcome, may_preempt: bool) -> Outcome:
        """The scheduler's outcome, unless a quota refuses the claim that it makes, or admission left a doubt."""
        pod, doubt = pending.pod, pending.doubt
        if outcome.extended:
            try:
                doubt = self.creation.check(pod, outcome.claims.values()) or doubt
            except Refused as refusal:
                return refusal.outcome()
        if not doubt and self._order and outcome.verdict is Verdict.DOES_NOT_FIT and outcome.misses:
            schedule = partial(self.framework.schedule_pod, pod, pending.claims, may_preempt=False)
            doubt = self._order.doubt(pod, self.delete, lambda: bool(schedule().node))
        if not doubt and outcome.misses and pod.spec.scheduling_group and self._lacks_group_claims(pod):
            message = "the pod would share a claim of its group, which is not evaluated for this question"
            return Outcome(Verdict.UNDECIDED, message, code=NOT_EVALUATED)
        if not doubt and may_preempt and outcome.misses:
            doubt = self._unknown_priority(pod, outcome) or self._grouped_victim(outcome)
        if not doubt and (outcome.node or CANNOT_ALLOCATE in outcome.misses or outcome.verdict is Verdict.ERROR):
            doubt = self.unknown_fields.doubt(pod, pending.claims.values(), outcome.node)
        if not doubt and may_preempt and not outcome.node and CANNOT_ALLOCATE in outcome.misses:
            doubt = self._device_preemption(pod)
        if doubt:
            return dataclasses.replace(outcome, verdict=Verdict.UNDECIDED, message=doubt, code=NOT_EVALUATED)
        return outcome

    def after_preemption(self, victim: Pod, by: Pod, outcome: Outcome) -> Pod | Outcome:
        """The pod that takes a victim's turn, or else the victim's last outcome. `outcome` is that of `by`."""
        if outcome.verdict is not Verdict.FITS:
            return Outcome(Verdict.UNDECIDED, f"it is preempted if {by.full_name} is scheduled, which is undecided")
        if given := self.scenario.pinned.get(victim.key):  # its controller does not pin the next
            own = {"affinity": given.affinity, "node_name": given.node_name, "tolerations": given.tolerations}
            victim = replace(victim, spec=replace(victim.spec, **own))
        if again := replacement(victim):
            return as_copy(again)
        return Outcome(Verdict.DOES_NOT_FIT, f"it is preempted by {by.full_name}, and no controller creates it again")

    @cached_property
    def _has_idle_claims(self) -> bool:
        return any(each.status.allocation and not each.status.reserved_for for each in self.scenario.claims.values())

    @cached_property
    def _shared_with_unknown_pods(self) -> set[NamespacedName]:
        """The claims that are reserved for a pod which the input lacks."""
        scenario = self.scenario
        known = {pod.key for pod in (*scenario.pods, *scenario.ended)} | scenario.displaced.keys()
        return {key for key, names in scenario.consumers.items() if any((key[0], x) not in known for x in names)}

    def _unknown_priority(self, pod: Pod, outcome: Outcome) -> str:
        """A stored pod that states only its class leaves open whom it may preempt, and who may preempt it."""
        if not any(each.resolvable for each in outcome.misses):
            return ""
        for each in (pod, *outcome.victims):
            name = each.spec.priority_class_name if each.spec.priority is None else ""
            if name and self.snapshot.listers.absent(PriorityClass, name, "", ""):
                return (
                    f'pod {each.full_name} states no priority, and the input lacks its PriorityClass "{name}"; add it'
                )
        return ""

    def _device_preemption(self, pod: Pod) -> str:
        """With its gate, the scheduler may take devices from less important pods."""
        if not self.scenario.configuration.enables(DRA_PREEMPTION) or pod.spec.preemption_policy == "Never":
            return ""
        for each in (each for node in self.snapshot.nodes.values() for each in node.pods.values()):
            if each.priority < pod.priority and (self._claim_keys.get(each.key) or any(each.claim_keys())):
                return f"with {DRA_PREEMPTION.name}, which we do not model, it may get the devices of {each.full_name}"
        return ""

    @contextmanager
    def trial(self, candidate: Candidate) -> Iterator[Candidate]:
        """Takes a pod as a fix would write it through admission, with its other edits in force. Raises Refused."""
        with self.snapshot.transaction():
            for each in candidate.edited:
                self.snapshot.update(each)
            pod = self.creation.admitted(candidate.pod)[0]
            self.creation.check(pod, candidate.claims, candidate.evicted)
            yield candidate._replace(pod=pod)

    def node_for(self, written: Candidate, node_name: str = "") -> str:
        """Where a changed pod would certainly fit, or nothing. Given a node, only that one is tried."""
        if not self.imposed.get(written.pod.key, {}).items() <= written.pod.spec.node_selector.items():
            return ""
        with suppress(Refused), self.trial(written) as candidate:
            pod = candidate.pod
            if self.creation.admitted(written.pod)[1] or self.framework.not_evaluated(pod):
                return ""
            if self.creation.check(pod, candidate.claims, candidate.evicted):
                return ""
            if found := self.framework.node_for(candidate, node_name):
                if self.unknown_fields.doubt(pod, candidate.claims, found):
                    return ""
                snapshot, node = self.snapshot, self.snapshot.nodes[found]
                classes = {k: v for k, v in snapshot.classes.items() if snapshot.is_from_class(k, node)}
                spec, _ = extended_requests(pod.spec, classes, snapshot.configuration.release)
                if spec.devices.requests:
                    claim = claim_for_extended_resources(pod, spec, self.snapshot.claims)
                    if self.creation.check(pod, [*candidate.claims, claim], candidate.evicted):
                        return ""
            return found
        return ""

    def leave_pending(self, pod: Pod) -> None:
        """Creates a pod that gets no node, unless admission refuses it. It then uses quota, and nothing else."""
        if pod.key in self.not_created or (self._order and self._order.refusal(pod)):
            return
        if self._has_idle_claims and isinstance(pending := self.admit(pod), Pending):
            self.deallocate(pending)
        self.snapshot.nominate(pod, keep_room=False)
        if pod.namespace in self.creation.quotas.namespaces:
            claims: dict[str, ResourceClaim] = {}
            with suppress(MissingClaim):
                claims = self.claims_of(pod)
            with suppress(Refused):
                self.creation.record(self.creation.admitted(pod)[0], claims.values())

    def commit(self, pod: Pod, outcome: Outcome) -> None:
        """Creates the pod, evicts the outcome's victims, and gives the pod its node and devices."""
        pod = self.creation.admitted(pod)[0]
        self.creation.record(pod, outcome.claims.values())
        for victim in outcome.victims:
            self.delete(victim)
        if pod.status.nominated_node_name:
            self.snapshot.nominate(pod, keep_room=False)
        self.snapshot.add_pod(outcome.charged(pod), outcome.node)
        self._claim_keys[pod.key] = [claim.key for claim in outcome.claims.values()]
        self.snapshot.on_undo(lambda: self._claim_keys.pop(pod.key, None))
        for name, claim in outcome.claims.items():
            if outcome.victims and claim.status.allocation:
                claim = self.snapshot.claims[claim.key]  # a victim may have shared it
            self.snapshot.reserve(claim, outcome.allocations[name], pod)
        for each in outcome.updates:
            self.snapshot.update(each)

    def delete(self, pod: Pod) -> None:
        """Frees a pod's room and quota, and the devices of the claims that no other pod uses."""
        self.snapshot.nominate(pod, keep_room=False)
        if node := self.snapshot.node_of.get(pod.key):
            pod = node.pods[pod.key]  # it may be the replacement of a victim
        self.snapshot.remove_pod(pod.key)
        self.creation.delete(pod)
        claims = self.snapshot.claims
        own = [key for key in pod.claim_keys() if key in claims and owns(pod, claims[key])]
        keys = self._claim_keys.pop(pod.key, own)
        self.snapshot.on_undo(lambda: self._claim_keys.update({pod.key: keys}))
        for key in keys:
            claim = claims[key]
            others = tuple(each for each in claim.status.reserved_for if each != consumer(pod))
            is_kept = others or outlives_consumers(claim) or key in self._shared_with_unknown_pods
            status = replace(claim.status, reserved_for=others) if is_kept else ClaimStatus()
            self.snapshot.set_claim(replace(claim, status=status))

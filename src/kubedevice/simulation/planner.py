"""Places a scenario's pods one after another, in memory."""

from collections.abc import Mapping

from msgspec.structs import replace

from kubedevice.allocator import DEFAULT_BUDGET, Inventory
from kubedevice.model.claims import ClaimStatus, ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.claims import (
    MissingClaim,
    claim_from_template,
    consumer,
    existing_claims,
    outlives_consumers,
)
from kubedevice.scheduling.framework import Framework
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.scheduling.profile import Profile
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.scenario import Scenario
from kubedevice.simulation.volumes import VolumeControllers


class Planner:
    """Stands in for the control plane: it makes a pod's claims, asks the scheduler, and binds the pod."""

    def __init__(
        self, scenario: Scenario, budget: int = DEFAULT_BUDGET, profiles: Mapping[str, Profile] | None = None
    ) -> None:
        self.scenario = scenario
        self._claim_keys: dict[NamespacedName, list[NamespacedName]] = {}
        inventory = Inventory(scenario.nodes, scenario.slices, scenario.classes, scenario.rules)
        self.snapshot = Snapshot(inventory, dict(scenario.claims), scenario.listers())
        self.framework = Framework(self.snapshot, budget, profiles)
        self._volumes = VolumeControllers(self.snapshot)
        for key, claim in scenario.claims.items():
            self.snapshot.set_allocation(key, claim.status.allocation)
        for pod in scenario.pods:
            if not pod.spec.node_name:
                self.snapshot.nominate(pod)

    def claims_of(self, pod: Pod) -> dict[str, ResourceClaim]:
        """The pod's claims by its name for each, with new ones from its templates. Raises MissingClaim."""
        claims, templates = self.snapshot.claims, self.scenario.templates
        entries = {entry.name: entry for entry in pod.spec.resource_claims}
        return {
            name: claim or claim_from_template(pod, entries[name], templates, claims)
            for name, claim in existing_claims(pod, claims, templates).items()
        }

    def decide(self, pod: Pod, may_preempt: bool = True) -> Outcome:
        """Says where the pod goes, or where it is already. It holds nothing there until `commit`."""
        self._volumes.make_claims(pod)
        try:
            claims = self.claims_of(pod)
        except MissingClaim as missing:
            return Outcome(Verdict.DOES_NOT_FIT, str(missing), code="missing-claim")
        if not pod.spec.node_name:
            return self.framework.schedule_pod(
                pod, claims, may_preempt=may_preempt and pod.key not in self.scenario.early
            )
        held = {name: claim.status.allocation for name, claim in claims.items() if claim.status.allocation}
        return Outcome(Verdict.FITS, node=pod.spec.node_name, allocations=held, claims=claims)

    def commit(self, pod: Pod, outcome: Outcome) -> None:
        """Evicts the outcome's victims, and gives the pod its node and devices."""
        for victim in outcome.victims:
            self._evict(victim)
        self.snapshot.nominate(pod, keep_room=False)
        self.snapshot.add_pod(pod, outcome.node)
        self._claim_keys[pod.key] = [claim.key for claim in outcome.claims.values()]
        for name, claim in outcome.claims.items():
            if outcome.victims and claim.status.allocation:
                claim = self.snapshot.claims[claim.key]  # a victim may have shared it
            self.snapshot.reserve(claim, outcome.allocations[name], pod)
        for each in outcome.updates:
            self.snapshot.update(each)

    def _evict(self, pod: Pod) -> None:
        self.snapshot.remove_pod(pod.key)
        for key in self._claim_keys.get(pod.key, ()):
            claim = self.snapshot.claims[key]
            others = tuple(each for each in claim.status.reserved_for if each != consumer(pod))
            is_kept = others or outlives_consumers(claim)
            status = replace(claim.status, reserved_for=others) if is_kept else ClaimStatus()
            self.snapshot.set_claim(replace(claim, status=status))

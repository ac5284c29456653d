"""Places a scenario's pods one after another, in memory."""

from kubedevice.allocator import DEFAULT_BUDGET, Inventory
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.scheduling.claims import MissingClaim, claim_from_template, existing_claims
from kubedevice.scheduling.framework import Framework
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.scenario import Scenario


class Planner:
    """Stands in for the control plane: it makes a pod's claims, asks the scheduler, and binds the pod."""

    def __init__(self, scenario: Scenario, budget: int = DEFAULT_BUDGET) -> None:
        self.scenario = scenario
        inventory = Inventory(scenario.nodes, scenario.slices, scenario.classes, scenario.rules)
        self.snapshot = Snapshot(inventory, dict(scenario.claims))
        self.framework = Framework(self.snapshot, budget)
        for key, claim in scenario.claims.items():
            self.snapshot.set_allocation(key, claim.status.allocation)

    def claims_of(self, pod: Pod) -> dict[str, ResourceClaim]:
        """The pod's claims by its name for each, with new ones from its templates. Raises MissingClaim."""
        claims, templates = self.snapshot.claims, self.scenario.templates
        entries = {entry.name: entry for entry in pod.spec.resource_claims}
        return {
            name: claim or claim_from_template(pod, entries[name], templates, claims)
            for name, claim in existing_claims(pod, claims, templates).items()
        }

    def decide(self, pod: Pod) -> Outcome:
        """Says where the pod goes, or where it is already. It holds nothing there until `commit`."""
        try:
            claims = self.claims_of(pod)
        except MissingClaim as missing:
            return Outcome(Verdict.DOES_NOT_FIT, str(missing), code="missing-claim")
        if not pod.spec.node_name:
            return self.framework.schedule_pod(pod, claims)
        held = {name: claim.status.allocation for name, claim in claims.items() if claim.status.allocation}
        return Outcome(Verdict.FITS, node=pod.spec.node_name, allocations=held, claims=claims)

    def commit(self, pod: Pod, outcome: Outcome) -> None:
        """Gives the pod the node and devices of an outcome that fits."""
        self.snapshot.add_pod(pod, outcome.node)
        for name, claim in outcome.claims.items():
            self.snapshot.reserve(claim, outcome.allocations[name], pod)

"""Places a scenario's pods one after another, in memory."""

from collections.abc import Iterator

from msgspec.structs import replace

from kubedevice.allocator.inventory import Inventory
from kubedevice.allocator.search import DEFAULT_BUDGET
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.placement.claims import EXTENDED_RESOURCES, MissingClaim, claim_from_template, existing_claims
from kubedevice.placement.dumps import reserved
from kubedevice.placement.outcome import Outcome, Verdict
from kubedevice.placement.placer import Placer
from kubedevice.placement.scenario import Scenario


class Planner:
    def __init__(self, scenario: Scenario, budget: int = DEFAULT_BUDGET) -> None:
        self.scenario = scenario
        self.claims = dict(scenario.claims)
        inventory = Inventory(scenario.nodes, scenario.slices, scenario.classes, scenario.rules)
        self.placer = Placer(inventory, self.claims, budget)
        for key, claim in self.claims.items():
            self.placer.set_allocation(key, claim.status.allocation)

    def place_all(self) -> Iterator[tuple[Pod, Outcome]]:
        for pod in self.scenario.turns():
            yield pod, self.place(pod)

    def claims_of(self, pod: Pod) -> dict[str, ResourceClaim]:
        """Raises MissingClaim."""
        templates = self.scenario.templates
        entries = {entry.name: entry for entry in pod.spec.resource_claims}
        return {
            name: claim or claim_from_template(pod, entries[name], templates, self.claims)
            for name, claim in existing_claims(pod, self.claims, templates).items()
        }

    def place(self, pod: Pod) -> Outcome:
        try:
            claims = self.claims_of(pod)
        except MissingClaim as missing:
            return Outcome(Verdict.DOES_NOT_FIT, str(missing))
        if pod.spec.node_name:
            held = {name: claim.status.allocation for name, claim in claims.items() if claim.status.allocation}
            outcome = Outcome(Verdict.FITS, node=pod.spec.node_name, allocations=held)
        else:
            outcome = self.placer.decide(pod, claims)
        if outcome.verdict is Verdict.FITS:
            self._commit(
                pod, claims | {EXTENDED_RESOURCES: outcome.extended.claim} if outcome.extended else claims, outcome
            )
        return outcome

    def _commit(self, pod: Pod, claims: dict[str, ResourceClaim], outcome: Outcome) -> None:
        self.placer.add_pod(pod, outcome.node)
        for name, claim in claims.items():
            allocation = outcome.allocations[name]
            self.claims[claim.key] = reserved(replace(claim, status=replace(claim.status, allocation=allocation)), pod)
            self.placer.set_allocation(claim.key, allocation)

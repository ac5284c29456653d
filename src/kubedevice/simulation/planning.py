"""Places a scenario's pods one after another, in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from kubedevice.allocator.inventory import Inventory
from kubedevice.allocator.search import DEFAULT_BUDGET
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.claims import MissingClaim, claim_from_template, existing_claims
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.dumps import reserved
from kubedevice.simulation.scenario import Scenario


class Planner:
    def __init__(self, scenario: Scenario, budget: int = DEFAULT_BUDGET) -> None:
        self.scenario = scenario
        self.claims = dict(scenario.claims)
        inventory = Inventory(scenario.nodes, scenario.slices, scenario.classes, scenario.rules)
        self.snapshot = Snapshot(inventory, self.claims, budget)
        self._undo: dict[NamespacedName, ResourceClaim | None] | None = None
        for key, claim in self.claims.items():
            self.snapshot.set_allocation(key, claim.status.allocation)

    def claims_of(self, pod: Pod) -> dict[str, ResourceClaim]:
        """Raises MissingClaim."""
        templates = self.scenario.templates
        entries = {entry.name: entry for entry in pod.spec.resource_claims}
        return {
            name: claim or claim_from_template(pod, entries[name], templates, self.claims)
            for name, claim in existing_claims(pod, self.claims, templates).items()
        }

    def decide(self, pod: Pod) -> Outcome:
        """Takes nothing."""
        try:
            claims = self.claims_of(pod)
        except MissingClaim as missing:
            return Outcome(Verdict.DOES_NOT_FIT, str(missing), code="missing-claim")
        if not pod.spec.node_name:
            return self.snapshot.decide(pod, claims)
        held = {name: claim.status.allocation for name, claim in claims.items() if claim.status.allocation}
        return Outcome(Verdict.FITS, node=pod.spec.node_name, allocations=held, claims=claims)

    def commit(self, pod: Pod, outcome: Outcome) -> None:
        self.snapshot.add_pod(pod, outcome.node)
        for name, claim in outcome.claims.items():
            allocation = outcome.allocations[name]
            if self._undo is not None:
                self._undo.setdefault(claim.key, self.claims.get(claim.key))
            self.claims[claim.key] = reserved(replace(claim, status=replace(claim.status, allocation=allocation)), pod)
            self.snapshot.set_allocation(claim.key, allocation)

    @contextmanager
    def trying_out(self) -> Iterator[None]:
        """What is placed inside is taken back at the end."""
        self._undo, pods = {}, set(self.snapshot.node_of)
        try:
            yield
        finally:
            for key in self.snapshot.node_of.keys() - pods:
                self.snapshot.remove_pod(key)
            for key, before in self._undo.items():
                self.snapshot.set_allocation(key, before.status.allocation if before else None)
                if before:
                    self.claims[key] = before
                else:
                    del self.claims[key]
            self._undo = None

"""Finds the pods whose answer a field could change that a newer API server has stored, and that we do not know."""

from collections.abc import Iterable, Iterator

from kubedevice.allocator import in_turn
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.meta import Object
from kubedevice.model.unknown_fields import ANNOTATION, unknown_fields
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.scenario import Scenario

_DECISIVE = ("spec.", "status.allocation.")


def _doubt(obj: Object, within: tuple[str, ...] = _DECISIVE) -> str:
    if ANNOTATION not in obj.metadata.annotations:
        return ""
    paths = [each for each in unknown_fields(obj) if each.startswith(within)]
    subject = f"{type(obj).__name__} {obj.full_name}"
    return f"{subject} has {paths[0]} from a newer Kubernetes, which may change the answer" if paths else ""


class UnknownFields:
    """The unknown fields of a scenario's stored objects."""

    def __init__(self, scenario: Scenario, snapshot: Snapshot) -> None:
        self._templates, self._snapshot = scenario.templates, snapshot
        self._allocated = {key for key, claim in scenario.claims.items() if claim.status.allocation}
        self._of_rules = list(filter(None, map(_doubt, scenario.rules)))
        self._of_pools = {(x.spec.driver, x.spec.pool.name): doubt for x in scenario.slices if (doubt := _doubt(x))}
        for claim in scenario.claims.values():  # an allocation may take more from its pools than we see
            if (doubt := _doubt(claim, ("status.allocation.",))) and claim.status.allocation:
                self._of_pools |= {(x.driver, x.pool): doubt for x in claim.status.allocation.devices.results}
        others = (scenario.pods, scenario.classes, scenario.claims.values(), scenario.templates.values())
        self._are_any = any((self._of_rules, self._of_pools, *(any(map(_doubt, each)) for each in others)))

    def doubt(self, pod: Pod, claims: Iterable[ResourceClaim], node_name: str = "") -> str:
        """What could overturn the answer for the pod on that node, or on any, or else nothing."""
        return next(filter(None, self._doubts(pod, list(claims), node_name)), "") if self._are_any else ""

    def _doubts(self, pod: Pod, claims: list[ResourceClaim], node_name: str) -> Iterator[str]:
        snapshot, inventory = self._snapshot, self._snapshot.inventory
        keys = ((pod.namespace, each.resource_claim_template_name) for each in pod.spec.resource_claims)
        yield from map(_doubt, (pod, *claims, *filter(None, map(self._templates.get, keys))))
        # What the plan has allocated for an earlier pod is as doubtful for this one.
        unsettled = (each for each in claims if not (each.status.allocation and each.key in self._allocated))
        requests = (request for each in unsettled for request in each.spec.devices.requests)
        names = {spec.device_class_name for request in requests for _, spec in request.alternatives()}
        names.update(snapshot.classes.get(resource, "") for resource in snapshot.requests(pod.spec))
        for wanted in filter(None, map(inventory.classes.get, sorted(names))):
            yield _doubt(wanted)
            yield from self._of_rules
            selections = [inventory.selections.of(each.cel.expression) for each in wanted.spec.selectors]
            for pool in inventory.view(node_name).pools if node_name else inventory.pools.values():
                doubt = self._of_pools.get((pool.driver, pool.name))
                if doubt and any(in_turn(selections, each)[0] for each in pool.slices):
                    yield doubt

"""The scheduler's half of classic DRA, in which drivers allocate claims once they have agreed with it on a node."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.controllers.context import Informers
from kubedevice.kube import Client, NotFound
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import NodeSelector, Pod
from kubedevice.model.legacy.v1alpha2 import MAX_NODES, PodSchedulingContext, SchedulingSpec
from kubedevice.model.meta import ObjectMeta, OwnerReference
from kubedevice.model.selectors import selects
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.framework import Framework
from kubedevice.scheduling.outcome import Outcome, Status, Verdict
from kubedevice.scheduling.plugins.dynamic_resources import DECLINED, UNSUITABLE
from kubedevice.scheduling.snapshot import Snapshot

Claims = Mapping[str, ResourceClaim]
"""By the pod's name for each."""


class Proposal(NamedTuple):
    """What the scheduler puts to the drivers."""

    spec: SchedulingSpec

    def message(self, nodes: int) -> str:
        purpose = "" if self.spec.selected_node else " to provide information"
        return f"0/{nodes} nodes are available: 1 waiting for resource driver{purpose}."


def left_to_drivers(claims: Claims) -> Claims:
    return {name: claim for name, claim in claims.items() if claim.spec.controller and not claim.status.allocation}


def propose(framework: Framework, pod: Pod, claims: Claims, context: PodSchedulingContext) -> Proposal | Outcome:
    """Chooses the nodes to offer the drivers that must allocate some of the claims. An outcome is a refusal."""
    theirs = left_to_drivers(claims)
    ours = {name: claim for name, claim in claims.items() if name not in theirs}
    outcome = framework.pre_enqueue(pod, list(theirs.values())) or framework.schedule_pod(pod, ours, may_preempt=False)
    if not outcome.node:
        return outcome
    reach = _class_reach(framework.snapshot, theirs)
    if isinstance(reach, Outcome):
        return reach
    answers = {each.name: each.unsuitable_nodes for each in context.status.resource_claims if each.name in theirs}
    declined = set[str]().union(*answers.values())
    snapshot, pod_info = framework.snapshot, framework.pod_info(Candidate.of(pod, ours))
    before, fitting, misses = context.spec, [], Counter[Status]()
    asked = set(before.potential_nodes)

    def rank(name: str) -> tuple[bool, bool, int, str]:
        return name != before.selected_node, name not in asked, len(snapshot.nodes[name].pods), name

    for name in sorted(snapshot.nodes, key=rank):
        if not all(selects(each, snapshot.nodes[name].node) for each in reach):
            misses[UNSUITABLE] += 1
        elif isinstance(status := pod_info.try_node(snapshot.nodes[name], framework.budget), Status):
            misses[status] += 1
        elif name in declined:
            misses[DECLINED] += 1
        else:
            fitting.append(name)
            if len(fitting) == MAX_NODES:
                break
    if not fitting:
        return framework.no_node(misses)
    # A driver reports only on the nodes in the list, so one that is dropped from it would seem suitable again.
    potential = before.potential_nodes if asked.issuperset(fitting) else tuple(sorted(fitting))
    is_informed = len(theirs) == 1 or answers.keys() == theirs.keys()
    return Proposal(SchedulingSpec(fitting[0] if is_informed else "", potential))


def _class_reach(snapshot: Snapshot, claims: Claims) -> list[NodeSelector] | Outcome:
    reach = []
    for request in (request for claim in claims.values() for request in claim.spec.devices.requests):
        for name, request_spec in request.alternatives():
            if (found := snapshot.inventory.classes.get(request_spec.device_class_name)) is None:
                message = f"request {name}: device class {request_spec.device_class_name} does not exist"
                return Outcome(Verdict.DOES_NOT_FIT, message)
            reach += [found.spec.suitable_nodes] if found.spec.suitable_nodes else []
    return reach


class PodSchedulingContexts:
    """Reads and writes the pods' PodSchedulingContexts. Making this adds their informer."""

    def __init__(self, client: Client, informers: Informers) -> None:
        self._client = client
        self._stored = informers.informer(PodSchedulingContext).objects

    def of(self, pod: Pod) -> PodSchedulingContext:
        """Returns the pod's, or a blank one if it has none yet."""
        owner = OwnerReference("v1", "Pod", pod.name, pod.metadata.uid, True, True)
        stored = self._stored.get(pod.key)
        if stored and any(each.uid == owner.uid for each in stored.metadata.owner_references):
            return stored
        return PodSchedulingContext(ObjectMeta(pod.name, namespace=pod.namespace, owner_references=(owner,)))

    async def write(self, context: PodSchedulingContext, spec: SchedulingSpec) -> None:
        if spec != context.spec:
            await (self._client.update if context.metadata.uid else self._client.create)(replace(context, spec=spec))

    async def unselect(self, pod: Pod) -> None:
        context = self.of(pod)
        await self.write(context, replace(context.spec, selected_node=""))

    async def remove(self, pod: Pod) -> None:
        if uid := self.of(pod).metadata.uid:
            with suppress(NotFound):
                await self._client.delete(PodSchedulingContext, pod.name, pod.namespace, uid)

"""What `why` says of the objects behind a pod's trouble: quotas, limit ranges, runtime classes and priorities."""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial

from msgspec.structs import replace

from kubedevice.allocator.explain import Stage
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.names import is_extended_resource
from kubedevice.model.phrases import some
from kubedevice.model.policy import LimitRange, ResourceQuota, RuntimeClass
from kubedevice.model.quantity import Quantity
from kubedevice.model.releases import DRA_PREEMPTION
from kubedevice.model.resources import pod_requests, quantity_of
from kubedevice.scheduling.candidate import Candidate, Change, FixKind, FixSequence
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.plugins.node_resources_fit import lowering
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.admission import runtime_class
from kubedevice.simulation.admission.limit_ranger import ANNOTATION, recorded_defaults, stating
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.admission.resource_quota import QuotaExceeded
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.claim_fixes import whole_claim_fixes
from kubedevice.simulation.why.deletions import may_delete
from kubedevice.simulation.why.holders import holders_of
from kubedevice.simulation.why.node_misses import NodeMiss
from kubedevice.simulation.why.objections import DEEPEST_CUT

Origin = tuple[str, FixSequence]
"""Where part of a pod came from that its author did not write, and how to be rid of it."""


def sign(pod: Pod) -> Hashable:
    """What these notes and fixes read of an admitted pod, beyond what the scheduler does."""
    spec, meta = pod.spec, pod.metadata
    classes = spec.runtime_class_name, spec.priority_class_name, spec.preemption_policy
    return classes, meta.namespace, meta.annotations.get(ANNOTATION), bool(meta.resource_version)


def origins(pod: Pod, miss: NodeMiss, snapshot: Snapshot) -> Iterator[Origin]:
    """What admission gave the pod, of all that keeps it off the node."""
    runtime = snapshot.listers.get(RuntimeClass, pod.spec.runtime_class_name)
    for each in miss.refusals:
        subject = each.topic[0] if isinstance(each.topic, tuple) else each.topic
        if each.code in ("device-plugin", "node-resource"):
            yield from _of_amount(pod, str(subject), snapshot.listers)
        elif each.code == "node-selector" and runtime and subject in runtime.scheduling.node_selector:
            yield f"the RuntimeClass {runtime.name} adds the selector on {subject}", [runtime_class.without(runtime)]
    for resource in sorted(snapshot.requests(pod.spec).keys() & snapshot.classes.keys()) if miss.devices else ():
        yield from _of_amount(pod, resource, snapshot.listers)


def _of_amount(pod: Pod, resource: str, listers: Listers) -> Iterator[Origin]:
    for each in recorded_defaults(pod, sorted(listers.list(LimitRange, pod.namespace), key=lambda x: x.name)):
        if (each.field, each.resource) == ("request", resource):
            text = f"the LimitRange {each.source.full_name} gives container {each.container} {each.amount} by default"
            items = [item for item in each.source.spec.limits if item.type == "Container"]
            if not any(resource in item.default | item.default_request or resource not in item.max for item in items):
                text += ", since a maximum is also the default"
            yield text, [stating(each.container, resource, None, Quantity(0))] * is_extended_resource(resource)
    runtime = listers.get(RuntimeClass, pod.spec.runtime_class_name)
    if runtime and (overhead := pod.spec.overhead.get(resource)):
        yield (
            f"{overhead} of {resource} is overhead of the RuntimeClass {runtime.name}",
            [runtime_class.without(runtime)],
        )


def toleration_note(pod: Pod, miss: NodeMiss, snapshot: Snapshot) -> Iterator[str]:
    """A stored pod has been through admission, and so shows whether its cluster has the plugin."""
    wanted = snapshot.requests(pod.spec)
    for taint in () if pod.metadata.resource_version else snapshot.nodes[miss.name].node.spec.taints:
        is_named_after_it = is_extended_resource(taint.key) and taint.key in wanted and taint.effect == "NoSchedule"
        if is_named_after_it and not pod.spec.tolerates(taint):
            yield (
                f"clusters with the admission plugin ExtendedResourceToleration let a pod that asks for {taint.key} "
                "tolerate that by themselves"
            )


def quota_users(planner: Planner, candidate: Candidate) -> list[str]:
    """For a pod over its quota: what admission added to the amount that it asks for, and who has used the rest."""
    try:
        with planner.trial(candidate):
            return []
    except QuotaExceeded as refusal:
        pod, listers = refusal.obj, planner.snapshot.listers
        resources = dict.fromkeys(map(_resource_in, refusal.requested))
        added = [text for each in resources if isinstance(pod, Pod) for text, _ in _of_amount(pod, each, listers)]
        users = [
            f"{'pod' if isinstance(obj, Pod) else 'claim'} {obj.full_name} uses {quantity_of(amount)}"
            for obj, amount in planner.creation.quotas.holders(refusal.quota, min(refusal.requested))
        ]
        return [*added, some(users)] if users else added
    except Refused:
        return []


def refusal_fixes(planner: Planner, candidate: Candidate, refusal: Refused) -> list[FixSequence]:
    """The changes that might get a pod, as it is written, through admission."""
    if not isinstance(refusal, QuotaExceeded):
        return list(refusal.fixes)
    sequences, obj = list[FixSequence](), refusal.obj
    if isinstance(obj, Pod):
        for name, wanted in refusal.requested.items():
            resource, left = _resource_in(name), refusal.quota.spec.hard[name].nanos - refusal.used[name]
            sequences += (fixes for _, fixes in _of_amount(obj, resource, planner.snapshot.listers))
            if name.startswith("limits."):
                sequences.append(_lower_limit(obj, resource, wanted - left))
            elif resource in pod_requests(obj.spec) and resource != "pods":
                sequences.append(lowering(obj.spec, resource, left))
    elif isinstance(obj, ResourceClaim):
        pending = [each.key for each in candidate.claims[: len(candidate.pending)]]
        sequences += whole_claim_fixes(candidate, pending.index(obj.key)) if obj.key in pending else ()
    return [*filter(None, [*sequences, [_raising(refusal)], _deleting(planner, candidate, refusal)])]


def _resource_in(name: str) -> str:
    return name.removeprefix("requests.").removeprefix("limits.")


def _lower_limit(pod: Pod, resource: str, excess: int) -> FixSequence:
    largest = max(pod.spec.containers, key=lambda each: each.resources.limits.get(resource, Quantity(0)))
    limit = quantity_of(largest.resources.limits.get(resource, Quantity(0)).nanos - excess)
    request = limit if largest.resources.requests.get(resource, limit) > limit else None
    return (
        [stating(largest.name, resource, request, limit)]
        if limit.nanos * DEEPEST_CUT >= excess + limit.nanos > 0
        else []
    )


def _raising(refusal: QuotaExceeded) -> Change:
    hard = {name: quantity_of(refusal.used[name] + amount) for name, amount in refusal.requested.items()}
    what = " and ".join(f"{name} to {amount}" for name, amount in hard.items())
    return Change(
        f"in the ResourceQuota {refusal.quota.full_name}, raise {what}",
        partial(_with_hard, refusal.quota, hard),
        FixKind.RAISE_QUOTA,
    )


def _with_hard(quota: ResourceQuota, hard: dict[str, Quantity], candidate: Candidate) -> Candidate:
    earlier = [each for each in candidate.edited if isinstance(each, ResourceQuota) and each.key == quota.key]
    spec = (earlier or [quota])[-1].spec
    return candidate._replace(edited=(*candidate.edited, replace(quota, spec=replace(spec, hard=spec.hard | hard))))


def _deleting(planner: Planner, candidate: Candidate, refusal: QuotaExceeded) -> FixSequence:
    """The fewest pods that free enough, of those that may be deleted."""
    quotas, doomed = planner.creation.quotas, dict[NamespacedName, None]()
    own = planner.creation.admitted(candidate.pod)[0]
    for name, wanted in refusal.requested.items():
        uses = Counter[NamespacedName]()
        for obj, amount in quotas.holders(refusal.quota, name):
            owner = obj.controller if isinstance(obj, ResourceClaim) else None
            pod = quotas.counted(Pod, (obj.namespace, owner.name)) if owner else obj
            if isinstance(pod, Pod) and pod.key not in candidate.evicted and may_delete(planner, own, [pod.key]):
                uses[pod.key] += amount
        excess = refusal.used[name] + wanted - refusal.quota.spec.hard[name].nanos - sum(uses[key] for key in doomed)
        for key, amount in uses.most_common():
            if excess > 0 and key not in doomed:
                doomed[key], excess = None, excess - amount
    text = ", and ".join(f"delete pod {'/'.join(key)}" for key in doomed)
    change = Change(text, lambda each: each._replace(evicted=each.evicted | doomed.keys()), FixKind.DELETE_POD)
    return [change] if doomed else []


def preemption_note(planner: Planner, candidate: Candidate, miss: NodeMiss) -> Iterator[str]:
    """Why the pod does not take what less important pods hold on the node."""
    pod, snapshot = candidate.pod, planner.snapshot
    if miss.devices and miss.devices.stage >= Stage.FREE:
        keys = {
            key for _, change in holders_of(planner, candidate, miss)[""] for key in change.apply(candidate).evicted
        }
        holders = [snapshot.node_of[key].pods[key] for key in sorted(keys) if key in snapshot.node_of]
        lower = [each.full_name for each in holders if each.priority < pod.priority]
        if lower and not snapshot.configuration.enables(DRA_PREEMPTION):
            yield f"preemption frees no DRA device, so priority {pod.priority} does not help against {some(lower)}"
    elif pod.spec.preemption_policy == "Never" and any(each.resource for each in miss.refusals):
        residents = snapshot.nodes[miss.name].pods.values()
        if any(each.priority < pod.priority for each in residents):
            source = f"the PriorityClass {name}" if (name := pod.spec.priority_class_name) else "the pod"
            yield f"less important pods are not preempted, since {source} has preemptionPolicy: Never"

"""What an account may not see of a cluster, and which of our answers stand in spite of that."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Namespace, Node, Pod, PodAffinity, PodAffinityTerm, PodSpec
from kubedevice.model.kinds import kind_of
from kubedevice.model.labels import LabelSelector
from kubedevice.model.meta import Object
from kubedevice.model.names import is_extended_resource
from kubedevice.model.policy import (
    SYSTEM_PRIORITIES,
    LimitRange,
    PodDisruptionBudget,
    PriorityClass,
    ResourceQuota,
    RuntimeClass,
    Service,
)
from kubedevice.model.resources import pod_requests
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.model.storage import (
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)
from kubedevice.model.volumes import Volume
from kubedevice.model.workloads import Deployment, ReplicaSet, StatefulSet
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Verdict
from kubedevice.simulation.admission import dynamic, pod_security
from kubedevice.simulation.reason import Reason


class Gap(NamedTuple):
    """A kind that the account may not list."""

    kind: type[Object]
    namespace: str = ""
    """Empty for the whole cluster."""

    def __str__(self) -> str:
        kind = kind_of(self.kind)
        scope = f" in the namespace {self.namespace}" if self.namespace else " in all namespaces" * kind.namespaced
        return kind.resource + scope


class NotTried(Gap):
    """A kind that the account may not list everywhere, in a namespace where it did not try."""

    def __str__(self) -> str:
        return str(Gap(self.kind))


class NotInDump(Gap):
    """A kind of which a dump says nothing, because the release that wrote it did not read that kind."""


def permission_reason(gaps: Sequence[Gap]) -> Reason:
    forbidden = ", ".join(dict.fromkeys(str(each) for each in gaps if not isinstance(each, NotInDump)))
    lacking = ", ".join(str(each) for each in gaps if isinstance(each, NotInDump))
    parts = forbidden and f"this account may not list {forbidden}", lacking and f"the dump lacks {lacking}"
    return Reason("permission", "; ".join(filter(None, parts)))


_NODES = (Gap(Node), Gap(Pod))
_DEVICES = (Gap(ResourceSlice), Gap(DeviceClass), Gap(ResourceClaim), Gap(DeviceTaintRule))


def device_gaps(gaps: Iterable[Gap]) -> list[Gap]:
    """Those that hide a node, a device or a holder."""
    return [gap for gap in gaps if gap in (*_NODES, *_DEVICES)]


# With one of these hidden, a pod may seem not to fit when it does. Any other can only make it seem to fit.
_NODE_SUPPLY = (Node, ResourceSlice, DeviceClass, Namespace, CSIStorageCapacity)
_OTHER_SUPPLY = (PriorityClass, RuntimeClass, PersistentVolume, StorageClass)


class Hidden(NamedTuple):
    """The gaps that bear on one pod."""

    gaps: Sequence[Gap] = ()
    verdict_stands: bool = True
    """Whether it would be the same if everything could be seen."""

    def can_explain(self, outcome: Outcome) -> bool:
        """Without the nodes, the slices still tell much."""
        is_blind = any(gap.kind in (ResourceSlice, DeviceClass) or _is_own_claim(gap) for gap in self.gaps)
        is_blind |= outcome.code is not None  # it may be about an object that is only hidden
        return outcome.verdict is not Verdict.FITS and (self.verdict_stands or not is_blind)


_NOTHING_HIDDEN = Hidden()


def _is_own_claim(gap: Gap) -> bool:
    return gap.kind in (ResourceClaim, ResourceClaimTemplate, PersistentVolumeClaim) and bool(gap.namespace)


class Visibility:
    """Tells which of an account's gaps could change the answer for a pod."""

    def __init__(self, gaps: Sequence[Gap], listers: Listers, pods: Sequence[Pod]) -> None:
        self._gaps, self._listers, self._pods = {gap: gap for gap in gaps}, listers, pods

    def gaps_for(self, pod: Pod, outcome: Outcome | None = None) -> list[Gap]:
        """Without an outcome, those that bear on the pod if it is to preempt nobody."""
        read = dict.fromkeys(self._read_for(pod, outcome) if self._gaps else ())
        return [self._gaps[each] for each in read if each in self._gaps]

    def hidden(self, pod: Pod, outcome: Outcome) -> Hidden:
        if pod.spec.node_name or not self._gaps or not (gaps := self.gaps_for(pod, outcome)):
            return _NOTHING_HIDDEN
        return Hidden(gaps, outcome.verdict is not Verdict.FITS and not any(_may_help(x, pod, outcome) for x in gaps))

    def _read_for(self, pod: Pod, outcome: Outcome | None) -> Iterator[Gap]:
        """The lists that admission and the scheduler consult for the pod."""
        spec, namespace = pod.spec, pod.namespace
        yield from _NODES
        if self._wants_devices(pod):
            yield from _DEVICES
        if spec.resource_claims:
            yield from (Gap(ResourceClaim, namespace), Gap(ResourceClaimTemplate, namespace))
        if not pod.metadata.resource_version:
            yield from self._admission(pod, outcome)
        elif any(pod.claim_name(each) is None for each in spec.resource_claims):
            yield Gap(ResourceQuota, namespace)
        if outcome and outcome.victims:
            yield Gap(PodDisruptionBudget)
            yield from self._scales()
        if self._repel_by_namespace or any(map(_selects_namespaces, _terms(spec))):
            yield Gap(Namespace)
        if pod.metadata.labels and not spec.topology_spread_constraints:  # it is spread by default
            yield Gap(Service, namespace)
            owner = pod.controller.kind if pod.controller and pod.metadata.resource_version else ""
            yield from (Gap(kind, namespace) for kind in (ReplicaSet, StatefulSet) if kind.__name__ == owner)
        for volume in spec.volumes:
            yield from self._storage(volume, namespace)

    def _scales(self) -> Iterator[Gap]:
        """A budget that has no status yet is worked out from how many replicas its pods' workloads want."""
        for budget in self._listers.list(PodDisruptionBudget):
            if not budget.status.observed_generation:
                yield from (Gap(kind, budget.namespace) for kind in (Deployment, ReplicaSet, StatefulSet))

    def _wants_devices(self, pod: Pod) -> bool:
        limits = (item for each in self._listers.list(LimitRange, pod.namespace) for item in each.spec.limits)
        names = (*pod_requests(pod.spec), *(name for item in limits for name in item.default_requests))
        return bool(pod.spec.resource_claims) or any(map(is_extended_resource, names))

    def _admission(self, pod: Pod, outcome: Outcome | None) -> Iterator[Gap]:
        yield from (Gap(LimitRange, pod.namespace), Gap(ResourceQuota, pod.namespace))
        controllers = self._listers.list(dynamic.Controller)
        if pod_security.violations(pod, "baseline") or any(each.selects_namespaces for each in controllers):
            yield Gap(Namespace)
        if pod.spec.runtime_class_name:
            yield Gap(RuntimeClass)
        if pod.spec.priority_class_name not in SYSTEM_PRIORITIES and self._priority_counts(pod, outcome):
            yield Gap(PriorityClass)

    def _priority_counts(self, pod: Pod, outcome: Outcome | None) -> bool:
        """A pod that names no class gets the default one, which changes nothing where there is room for it."""
        scopes = (x for each in self._listers.list(ResourceQuota, pod.namespace) for x in each.spec.requirements)
        return (
            bool(pod.spec.priority_class_name or pod.spec.priority or self._has_nominees)
            or any(each.scope_name == "PriorityClass" for each in scopes)
            or any(each.resolvable for each in (outcome.misses if outcome else ()))
        )

    def _storage(self, volume: Volume, namespace: str) -> Iterator[Gap]:
        if not volume.bears_on_scheduling:
            return
        if volume.persistent_volume_claim or volume.ephemeral:
            yield (own := Gap(PersistentVolumeClaim, namespace))
            name = volume.persistent_volume_claim.claim_name if volume.persistent_volume_claim else ""
            claim = self._listers.get(PersistentVolumeClaim, name, namespace)
            if name and not claim and own not in self._gaps and not self._has_claim_templates:
                return
            yield Gap(PersistentVolume)
            if not (claim and claim.spec.volume_name):
                yield from (Gap(StorageClass), Gap(CSIDriver))
                if any(each.spec.storage_capacity for each in self._listers.list(CSIDriver)):
                    yield Gap(CSIStorageCapacity)
        yield Gap(CSINode)
        if self._has_attach_limits:
            yield from (Gap(PersistentVolume), Gap(PersistentVolumeClaim), Gap(VolumeAttachment))

    @cached_property
    def _repel_by_namespace(self) -> bool:
        """Whether some pod keeps others away by the labels of their namespace."""
        antis = (pod.spec.affinity.pod_anti_affinity for pod in self._pods if pod.spec.affinity)
        terms = (term for each in antis if each for term in each.required_during_scheduling_ignored_during_execution)
        return any(map(_selects_namespaces, terms))

    @cached_property
    def _has_nominees(self) -> bool:
        return any(pod.status.nominated_node_name for pod in self._pods)

    @cached_property
    def _has_claim_templates(self) -> bool:
        return any(each.spec.volume_claim_templates for each in self._listers.list(StatefulSet))

    @cached_property
    def _has_attach_limits(self) -> bool:
        drivers = (driver for each in self._listers.list(CSINode) for driver in each.spec.drivers)
        return any(each.allocatable and each.allocatable.count is not None for each in drivers)


def _terms(spec: PodSpec) -> Iterator[PodAffinityTerm]:
    for each in filter(None, (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity)) if spec.affinity else ():
        yield from each.required_during_scheduling_ignored_during_execution
        yield from (x.pod_affinity_term for x in each.preferred_during_scheduling_ignored_during_execution)


def _selects_namespaces(term: PodAffinityTerm) -> bool:
    return term.namespace_selector not in (None, LabelSelector())


def _may_help(gap: Gap, pod: Pod, outcome: Outcome) -> bool:
    """Whether a hidden object could undo the refusal."""
    if outcome.code in ("scheduling-gates", "claim-deleted", "claim-full"):
        return False
    if outcome.code == "missing-claim":
        return _is_own_claim(gap)
    if outcome.code == "missing-class":
        return gap.kind is DeviceClass
    if gap.kind in _OTHER_SUPPLY or _is_own_claim(gap):
        return True
    if outcome.code:  # no node was looked at. A quota may want a limit that a LimitRange fills in.
        return gap.kind is LimitRange
    company = (pod.spec.affinity and pod.spec.affinity.pod_affinity) or PodAffinity()
    needs_company = bool(company.required_during_scheduling_ignored_during_execution)
    return gap.kind in _NODE_SUPPLY or (gap.kind is Pod and needs_company)


class Evidence(NamedTuple):
    """What is known of a pod besides our own answer."""

    hidden: Hidden
    said: Reason | None = None
    """The real scheduler's refusal."""
    is_current: bool = False
    """Whether it refused the pod in the very cluster that we judge, with no change that could help."""


def reconcile(outcome: Outcome, evidence: Evidence) -> tuple[Outcome, list[Reason]]:
    """The outcome to report, and the reasons that follow ours."""
    (gaps, verdict_stands), said, is_current = evidence
    permission = [permission_reason(gaps)] if gaps else []
    if not verdict_stands:
        reasons = [said, *permission] if said else permission
        verdict = Verdict.DOES_NOT_FIT if said and is_current else Verdict.UNDECIDED
        return Outcome(verdict, "; ".join(each.message for each in reasons)), reasons
    if said and outcome.verdict is Verdict.FITS and is_current:
        doubt = Reason(
            NOT_EVALUATED,
            f"we find room on {outcome.node}, so the scheduler is about to try again, or has a configuration that we "
            "lack; pass its --scheduler-config",
        )
        return Outcome(Verdict.UNDECIDED, f"{said.message}; {doubt.message}", code=NOT_EVALUATED), [said, doubt]
    if said and outcome.code == NOT_EVALUATED and is_current:
        return Outcome(Verdict.DOES_NOT_FIT, f"{said.message}; {outcome.message}"), [said, *permission]
    if said and (outcome.verdict is Verdict.FITS or outcome.code == NOT_EVALUATED):
        return outcome, [said, *permission]  # its word is out of date, as the question changes the cluster
    return outcome, permission

"""How the server treats each kind. Whatever differs between kinds is a column here."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import msgspec

from kubedevice.apiserver.kinds import columns, defaults, strategies
from kubedevice.apiserver.kinds.columns import Column
from kubedevice.model import names, policy, storage
from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import ConfigMap, Event, Lease, Namespace, Node, Pod
from kubedevice.model.kinds import Kind, kind_of
from kubedevice.model.legacy import v1alpha2
from kubedevice.model.legacy.v1alpha2 import PodSchedulingContext
from kubedevice.model.meta import Json, Object
from kubedevice.model.pool_status import ResourcePoolStatusRequest
from kubedevice.model.problems import Problem
from kubedevice.model.releases import Release
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.model.workloads import CronJob, DaemonSet, Deployment, Job, ReplicaSet, StatefulSet

_REFERENCE_FIELDS = ("apiVersion", "kind", "namespace", "name", "uid", "resourceVersion", "fieldPath")
_SPEC = ("spec",)
_NAME_AND_AGE = columns.between_name_and_age()
_RBAC, _ADMISSION = "rbac.authorization.k8s.io", "admissionregistration.k8s.io"


@dataclass(frozen=True, eq=False)
class Resource:
    """One kind as the server serves it: its names, its subresources, and the rules that are its own."""

    kind: Kind
    short_names: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    subresources: tuple[str, ...] = ()
    columns: tuple[Column, ...] = _NAME_AND_AGE
    fields: tuple[str, ...] = ()
    """What field selectors may name, besides name and namespace."""
    only_in: Mapping[str, Callable[[Release], bool]] = field(default_factory=dict)
    """Those of the subresources and fields that not every release has, each with the test for it."""
    index: str = "metadata.name"
    """The field by which many clients select at once. Their lists and watches touch only what matches it."""
    modelled: bool = False
    """Whether the model has every field. If so the object is stored in canonical form, otherwise as it was sent."""
    name_rule: names.NameCheck = names.dns_subdomain
    generation_of: tuple[str, ...] = ()
    """The fields whose changes `metadata.generation` counts."""
    first_status: Json | None = None
    """What replaces the status of a new object."""
    default: Callable[[Json], Json] = field(default=lambda sent: sent)
    """Defaults that the model does not fill in."""
    settle: Callable[[Json, Json | None], Json] = field(default=lambda new, old: new)
    """The server's own changes to an object that is about to replace `old`."""
    check: Callable[[Json, Json | None], Iterable[Problem]] = field(default=lambda new, old: ())
    """Rules about fields that the model does not have."""
    grace_seconds: Callable[[Json, int | None], int] = field(default=lambda stored, requested: 0)
    """How long a deleted object stays, for someone else to finish its deletion."""
    returns_deleted: bool = True
    """Whether a deletion is answered with the object, rather than with a Status."""
    propagation: str = "Background"
    """What becomes of dependents unless the deletion says."""
    alias: Kind | None = None
    """Another name under which the same objects are served."""

    @cached_property
    def id(self) -> str:
        """Its name in a data directory, with the version in which it is stored."""
        return f"{self.kind.api_version()}/{self.kind.plural}"

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (self.kind, self.alias) if self.alias else (self.kind,)

    @cached_property
    def selectable(self) -> tuple[str, ...]:
        return "metadata.namespace", "metadata.name", *self.fields

    @cached_property
    def index_position(self) -> int:
        return self.selectable.index(self.index)

    def has(self, subresource_or_field: str, release: Release) -> bool:
        return subresource_or_field not in self.only_in or self.only_in[subresource_or_field](release)

    def subresources_in(self, release: Release) -> tuple[str, ...]:
        return tuple(each for each in self.subresources if self.has(each, release))


def _plain(group: str, name: str, plural: str, namespaced: bool = True) -> Kind:
    """Makes a kind that is not in the model."""
    made = msgspec.defstruct(name, [], bases=(Object,), frozen=True, forbid_unknown_fields=False)
    assert issubclass(made, Object)
    return Kind(made, group, ("v1",), plural, namespaced)


_with_status = partial(Resource, subresources=("status",), first_status={})
_workload = partial(_with_status, categories=("all",), generation_of=_SPEC, returns_deleted=False)
_apps = partial(_workload, subresources=("scale", "status"), check=strategies.check_selector)

NAMESPACES = Resource(
    kind_of(Namespace),
    short_names=("ns",),
    subresources=("status",),
    columns=columns.NAMESPACE,
    fields=("status.phase",),
    name_rule=names.dns_label,
    first_status={"phase": "Active"},
    settle=strategies.label_namespace,
)
PODS = Resource(
    kind_of(Pod),
    short_names=("po",),
    categories=("all",),
    subresources=("binding", "status"),
    columns=columns.POD,
    fields=("spec.nodeName", "spec.restartPolicy", "spec.schedulerName", "spec.serviceAccountName", "status.phase"),
    index="spec.nodeName",
    generation_of=_SPEC,
    first_status={"phase": "Pending"},
    default=defaults.pod,
    settle=strategies.settle_pod,
    check=strategies.check_pod,
    grace_seconds=strategies.pod_grace_seconds,
)
_CORE = (
    NAMESPACES,
    PODS,
    Resource(
        kind_of(Node),
        short_names=("no",),
        subresources=("status",),
        columns=columns.NODE,
        default=defaults.node,
        returns_deleted=False,
    ),
    Resource(
        kind_of(Event),
        short_names=("ev",),
        columns=columns.EVENT,
        fields=("reason", "reportingComponent", "type", *(f"involvedObject.{each}" for each in _REFERENCE_FIELDS)),
        index="involvedObject.name",
        name_rule=names.path_segment,
        returns_deleted=False,
    ),
    Resource(
        kind_of(ConfigMap),
        short_names=("cm",),
        columns=columns.CONFIG_MAP,
        check=strategies.check_frozen_data,
        returns_deleted=False,
    ),
    Resource(kind_of(Lease), columns=columns.LEASE, returns_deleted=False),
)
_WORKLOADS = (
    _apps(
        kind_of(Deployment),
        short_names=("deploy",),
        columns=columns.DEPLOYMENT,
        generation_of=("spec", "metadata.annotations"),
        default=defaults.deployment,
    ),
    _apps(kind_of(ReplicaSet), short_names=("rs",), columns=columns.REPLICA_SET, default=defaults.replica_set),
    _apps(kind_of(StatefulSet), short_names=("sts",), default=defaults.stateful_set),
    _apps(kind_of(DaemonSet), short_names=("ds",), subresources=("status",), default=defaults.daemon_set),
    _workload(
        kind_of(Job),
        columns=columns.JOB,
        default=defaults.job,
        settle=strategies.label_new_job,
        check=strategies.check_job,
        propagation="Orphan",
    ),
    _workload(kind_of(CronJob), short_names=("cj",), default=defaults.cron_job),
)
TAINT_RULES = Resource(
    kind_of(DeviceTaintRule),
    subresources=("status",),
    only_in={"status": lambda release: release.has_taint_rule_status},
    columns=columns.TAINT_RULE,
    modelled=True,
    generation_of=_SPEC,
    settle=strategies.without_status_at_first,
)
_DEVICES = (
    Resource(kind_of(DeviceClass), modelled=True, generation_of=_SPEC),
    _with_status(
        kind_of(ResourceClaim),
        columns=columns.CLAIM,
        modelled=True,
        settle=strategies.drop_status_of_released_devices,
    ),
    Resource(kind_of(ResourceClaimTemplate), modelled=True),
    Resource(
        kind_of(ResourceSlice),
        columns=columns.SLICE,
        fields=("spec.nodeName", "spec.driver", "spec.pool.name"),
        only_in={"spec.pool.name": lambda release: release.selects_slices_by_pool},
        index="spec.nodeName",
        modelled=True,
        generation_of=_SPEC,
    ),
    TAINT_RULES,
    Resource(
        kind_of(ResourcePoolStatusRequest),
        subresources=("status",),
        columns=columns.POOL_STATUS_REQUEST,
        modelled=True,
        settle=strategies.without_status_at_first,
    ),
)
_POLICY = (
    Resource(kind_of(policy.Service), short_names=("svc",), categories=("all",)),
    _with_status(
        kind_of(policy.PodDisruptionBudget),
        short_names=("pdb",),
        columns=columns.DISRUPTION_BUDGET,
        generation_of=_SPEC,
        name_rule=names.path_segment,
        returns_deleted=False,
    ),
    Resource(
        kind_of(policy.PriorityClass),
        short_names=("pc",),
        columns=columns.PRIORITY_CLASS,
        default=defaults.priority_class,
        check=strategies.unchanging("value", "preemptionPolicy"),
        returns_deleted=False,
    ),
    Resource(
        kind_of(policy.RuntimeClass),
        columns=columns.RUNTIME_CLASS,
        check=strategies.unchanging("handler"),
        returns_deleted=False,
    ),
    Resource(kind_of(policy.LimitRange), short_names=("limits",), default=defaults.limit_range, returns_deleted=False),
    _with_status(kind_of(policy.ResourceQuota), short_names=("quota",)),
)
_STORAGE = (
    _with_status(
        kind_of(storage.PersistentVolume),
        short_names=("pv",),
        columns=columns.VOLUME,
        first_status={"phase": "Pending"},
        default=defaults.persistent_volume,
    ),
    _with_status(
        kind_of(storage.PersistentVolumeClaim),
        short_names=("pvc",),
        columns=columns.VOLUME_CLAIM,
        first_status={"phase": "Pending"},
        default=defaults.persistent_volume_claim,
    ),
    Resource(
        kind_of(storage.StorageClass),
        short_names=("sc",),
        columns=columns.STORAGE_CLASS,
        default=defaults.storage_class,
        check=strategies.unchanging("provisioner", "volumeBindingMode"),
    ),
    Resource(kind_of(storage.CSINode)),
    Resource(kind_of(storage.CSIDriver)),
    Resource(kind_of(storage.CSIStorageCapacity), returns_deleted=False),
    _with_status(kind_of(storage.VolumeAttachment), first_status={"attached": False}),
)
_LEGACY = (
    Resource(kind_of(v1alpha2.ResourceClass), columns=columns.RESOURCE_CLASS, modelled=True),
    _with_status(kind_of(v1alpha2.ResourceClaim), columns=columns.CLAIM_OF_1_30, modelled=True),
    Resource(kind_of(v1alpha2.ResourceClaimTemplate), columns=columns.TEMPLATE_OF_1_30, modelled=True),
    Resource(kind_of(v1alpha2.ResourceClaimParameters), columns=columns.PARAMETERS, modelled=True),
    Resource(kind_of(v1alpha2.ResourceClassParameters), columns=columns.PARAMETERS, modelled=True),
    Resource(
        kind_of(v1alpha2.ResourceSlice),
        columns=columns.SLICE_OF_1_30,
        fields=("nodeName", "driverName"),
        index="nodeName",
        alias=kind_of(v1alpha2.NodeResourceSlice),
        modelled=True,
    ),
    _with_status(kind_of(PodSchedulingContext), columns=columns.SCHEDULING_CONTEXT, modelled=True),
)
_ONLY_STORED = (  # what comes with drivers and samples, and means nothing here
    Resource(
        _plain("", "Secret", "secrets"), fields=("type",), check=strategies.check_frozen_data, returns_deleted=False
    ),
    Resource(_plain("", "ServiceAccount", "serviceaccounts"), short_names=("sa",)),
    *(
        Resource(_plain(*row), name_rule=names.path_segment, returns_deleted=False)
        for row in (
            (_RBAC, "ClusterRole", "clusterroles", False),
            (_RBAC, "ClusterRoleBinding", "clusterrolebindings", False),
            (_RBAC, "Role", "roles", True),
            (_RBAC, "RoleBinding", "rolebindings", True),
            (_ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", False),
            (_ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", False),
        )
    ),
)
RESOURCES = (*_CORE, *_WORKLOADS, *_DEVICES, *_POLICY, *_STORAGE, *_LEGACY, *_ONLY_STORED)
BY_TYPE = {
    (kind.api_version(version), kind.name): each
    for each in RESOURCES
    for kind in each.kinds
    for version in kind.all_versions
}
"""By `apiVersion` and `kind`."""

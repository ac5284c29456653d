"""The kinds that we model, and where the API serves them."""

from collections.abc import Iterable
from functools import cache

from msgspec import Struct

from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import ConfigMap, Event, Lease, Namespace, Node, Pod, ServiceAccount
from kubedevice.model.custom_kinds import CUSTOM_KINDS, CustomKind, CustomObject
from kubedevice.model.meta import Object
from kubedevice.model.policy import LimitRange, PodDisruptionBudget, PriorityClass, ResourceQuota, RuntimeClass, Service
from kubedevice.model.pool_status import ResourcePoolStatusRequest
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
from kubedevice.model.workloads import CronJob, DaemonSet, Deployment, Job, ReplicaSet, StatefulSet

RESOURCE_GROUP = "resource.k8s.io"
RESOURCE_VERSIONS = ("v1", "v1beta2", "v1beta1")


class Kind(Struct, frozen=True):
    """A kind of object: its Python type, and the group, versions and resource under which the API serves it."""

    type: type[Object]
    group: str
    versions: tuple[str, ...]
    """Newest first. The typed value has the shape of the first."""
    plural: str
    namespaced: bool
    retired_versions: tuple[str, ...] = ()
    """Those that only releases before 1.34 serve."""

    @property
    def all_versions(self) -> tuple[str, ...]:
        return self.versions + self.retired_versions

    @property
    def name(self) -> str:
        return self.type.__name__

    @property
    def resource(self) -> str:
        """The plural with its group, as kubectl and RBAC errors name it."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def api_version(self, version: str | None = None) -> str:
        version = version or self.versions[0]
        return f"{self.group}/{version}" if self.group else version


def _dra_kind(object_type: type[Object], plural: str, namespaced: bool) -> Kind:
    return Kind(object_type, RESOURCE_GROUP, RESOURCE_VERSIONS, plural, namespaced, retired_versions=("v1alpha3",))


KINDS = (
    Kind(Namespace, "", ("v1",), "namespaces", namespaced=False),
    Kind(Node, "", ("v1",), "nodes", namespaced=False),
    Kind(Pod, "", ("v1",), "pods", namespaced=True),
    Kind(Event, "", ("v1",), "events", namespaced=True),
    _dra_kind(DeviceClass, "deviceclasses", namespaced=False),
    _dra_kind(ResourceClaim, "resourceclaims", namespaced=True),
    _dra_kind(ResourceClaimTemplate, "resourceclaimtemplates", namespaced=True),
    _dra_kind(ResourceSlice, "resourceslices", namespaced=False),
    Kind(DeviceTaintRule, RESOURCE_GROUP, ("v1", "v1beta2", "v1alpha3"), "devicetaintrules", namespaced=False),
)
WORKLOAD_KINDS = (
    Kind(Deployment, "apps", ("v1",), "deployments", namespaced=True),
    Kind(ReplicaSet, "apps", ("v1",), "replicasets", namespaced=True),
    Kind(StatefulSet, "apps", ("v1",), "statefulsets", namespaced=True),
    Kind(DaemonSet, "apps", ("v1",), "daemonsets", namespaced=True),
    Kind(Job, "batch", ("v1",), "jobs", namespaced=True),
    Kind(CronJob, "batch", ("v1",), "cronjobs", namespaced=True),
)
POLICY_KINDS = (
    Kind(Service, "", ("v1",), "services", namespaced=True),
    Kind(PodDisruptionBudget, "policy", ("v1",), "poddisruptionbudgets", namespaced=True),
    Kind(PriorityClass, "scheduling.k8s.io", ("v1",), "priorityclasses", namespaced=False),
    Kind(RuntimeClass, "node.k8s.io", ("v1",), "runtimeclasses", namespaced=False),
    Kind(LimitRange, "", ("v1",), "limitranges", namespaced=True),
    Kind(ResourceQuota, "", ("v1",), "resourcequotas", namespaced=True),
)
"""Those of `model.policy`."""
STORAGE_KINDS = (
    Kind(PersistentVolume, "", ("v1",), "persistentvolumes", namespaced=False),
    Kind(PersistentVolumeClaim, "", ("v1",), "persistentvolumeclaims", namespaced=True),
    Kind(StorageClass, "storage.k8s.io", ("v1",), "storageclasses", namespaced=False),
    Kind(CSINode, "storage.k8s.io", ("v1",), "csinodes", namespaced=False),
    Kind(CSIDriver, "storage.k8s.io", ("v1",), "csidrivers", namespaced=False),
    Kind(CSIStorageCapacity, "storage.k8s.io", ("v1",), "csistoragecapacities", namespaced=True),
    Kind(VolumeAttachment, "storage.k8s.io", ("v1",), "volumeattachments", namespaced=False),
)
"""Those of `model.storage`."""
POOL_STATUS_REQUESTS = Kind(
    ResourcePoolStatusRequest, RESOURCE_GROUP, ("v1alpha3",), "resourcepoolstatusrequests", namespaced=False
)
"""It asks the cluster a question, and has no bearing on an allocation."""
_CLIENT_ONLY = (
    Kind(ConfigMap, "", ("v1",), "configmaps", namespaced=True),
    Kind(ServiceAccount, "", ("v1",), "serviceaccounts", namespaced=True),
    Kind(Lease, "coordination.k8s.io", ("v1",), "leases", namespaced=True),
)
"""In manifests and in our API server they are carried as they come."""
_READ = (*KINDS, *WORKLOAD_KINDS, *POLICY_KINDS, *STORAGE_KINDS, POOL_STATUS_REQUESTS)
_BY_TYPE = {kind.type: kind for kind in (*_READ, *_CLIENT_ONLY)}


def _by_api_version(kinds: Iterable[Kind]) -> dict[tuple[str, str], Kind]:
    return {(kind.api_version(version), kind.name): kind for kind in kinds for version in kind.all_versions}


SERVED = _by_api_version(_READ)
"""The kinds by `apiVersion` and `kind`, without the legacy ones."""


@cache
def legacy_kinds() -> dict[tuple[str, str], Kind]:
    """The kinds that only 1.30 and 1.31 have, as in `SERVED`. Their types are loaded only when this is called."""
    from kubedevice.model.legacy import v1alpha2

    def of_1_30(object_type: type[Object], plural: str, namespaced: bool) -> Kind:
        return Kind(object_type, RESOURCE_GROUP, ("v1alpha2",), plural, namespaced)

    kinds = (
        of_1_30(v1alpha2.ResourceClass, "resourceclasses", namespaced=False),
        of_1_30(v1alpha2.ResourceClaim, "resourceclaims", namespaced=True),
        of_1_30(v1alpha2.ResourceClaimTemplate, "resourceclaimtemplates", namespaced=True),
        of_1_30(v1alpha2.ResourceClaimParameters, "resourceclaimparameters", namespaced=True),
        of_1_30(v1alpha2.ResourceClassParameters, "resourceclassparameters", namespaced=True),
        of_1_30(v1alpha2.ResourceSlice, "resourceslices", namespaced=False),
        of_1_30(v1alpha2.NodeResourceSlice, "noderesourceslices", namespaced=False),
        Kind(v1alpha2.PodSchedulingContext, RESOURCE_GROUP, ("v1alpha3", "v1alpha2"), "podschedulingcontexts", True),
    )
    return _by_api_version(kinds)


_CUSTOM = {(f"{each.group}/{version}", each.name): each for each in CUSTOM_KINDS for version in each.versions}
_CUSTOM_BY_CLASS = {(each.module, each.name): each for each in CUSTOM_KINDS}


@cache
def _loaded(custom: CustomKind) -> Kind:
    return Kind(custom.load(), custom.group, custom.versions, custom.plural, custom.namespaced)


def find_custom_kind(api_version: str, name: str) -> Kind | None:
    """The one of `CUSTOM_KINDS` with that `apiVersion` and `kind`. Its type is loaded now."""
    custom = _CUSTOM.get((api_version, name))
    return _loaded(custom) if custom else None


def kind_of(object_type: type[Object]) -> Kind:
    """The kind whose objects have this type."""
    if issubclass(object_type, CustomObject):
        return _loaded(_CUSTOM_BY_CLASS[object_type.__module__.rpartition(".")[2], object_type.__name__])
    return _BY_TYPE.get(object_type) or {kind.type: kind for kind in legacy_kinds().values()}[object_type]


def find_kind(api_version: str, name: str) -> Kind | None:
    """The kind of an object with that `apiVersion` and `kind`, which may be a legacy one."""
    kind = SERVED.get((api_version, name))
    if kind or not api_version.startswith(f"{RESOURCE_GROUP}/v1alpha"):
        return kind
    return legacy_kinds().get((api_version, name))

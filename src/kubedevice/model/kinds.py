"""The kinds that we model, and where the API serves them."""

from msgspec import Struct

from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.coordination import ConfigMap, Lease
from kubedevice.model.core import Event, Namespace, Node, Pod
from kubedevice.model.meta import Object
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.model.workloads import CronJob, DaemonSet, Deployment, Job, ReplicaSet, StatefulSet

RESOURCE_GROUP = "resource.k8s.io"
RESOURCE_VERSIONS = ("v1", "v1beta2", "v1beta1")


class Kind(Struct, frozen=True):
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
_CLIENT_ONLY = (
    Kind(ConfigMap, "", ("v1",), "configmaps", namespaced=True),
    Kind(Lease, "coordination.k8s.io", ("v1",), "leases", namespaced=True),
)
"""In manifests and in our API server they are carried as they come."""
_BY_TYPE = {kind.type: kind for kind in (*KINDS, *WORKLOAD_KINDS, *_CLIENT_ONLY)}
SERVED = {
    (kind.api_version(version), kind.name): kind for kind in (*KINDS, *WORKLOAD_KINDS) for version in kind.all_versions
}
"""By `apiVersion` and `kind`, without the alpha kinds."""


def kind_of(object_type: type[Object]) -> Kind:
    if kind := _BY_TYPE.get(object_type):
        return kind
    from kubedevice.model.legacy.kinds import BY_TYPE

    return BY_TYPE[object_type]


def find_kind(api_version: str, name: str) -> Kind | None:
    """The kind of an object with that `apiVersion` and `kind`, the alpha kinds included."""
    kind = SERVED.get((api_version, name))
    if kind or not api_version.startswith(f"{RESOURCE_GROUP}/v1alpha"):
        return kind
    from kubedevice.model.legacy import kinds

    return kinds.SERVED.get((api_version, name))

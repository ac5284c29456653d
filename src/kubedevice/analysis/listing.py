"""What was read from a cluster, whether just now or into a dump: its objects, and which lists they came from."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from kubedevice.analysis.permissions import Gap, NotInDump, NotTried
from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Event, Namespace, Node, Pod, ServiceAccount
from kubedevice.model.custom_kinds import CUSTOM_KINDS
from kubedevice.model.kinds import POLICY_KINDS, STORAGE_KINDS, kind_of
from kubedevice.model.meta import Json, NamespacedName, Object, StrictStruct
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.model.workloads import CronJob, DaemonSet, Deployment, Job, ReplicaSet, StatefulSet

LISTED_KINDS: tuple[type[Object], ...] = (
    *(Node, Namespace, DeviceClass, DeviceTaintRule, ResourceSlice),
    *(kind.type for kind in (*POLICY_KINDS, *STORAGE_KINDS)),
    *(ResourceClaimTemplate, ResourceClaim, Pod),
    *(ReplicaSet, StatefulSet, Deployment, DaemonSet, Job, CronJob),
)
"""Those that are listed in all namespaces. Events are listed only where a pod or a workload may be stuck."""


class Scope(StrictStruct, frozen=True):
    """One list: a resource, as kubectl names it, in one namespace or in the whole cluster."""

    resource: str
    namespace: str = ""

    @staticmethod
    def of(kind: type[Object], namespace: str = "") -> "Scope":
        return Scope(kind_of(kind).resource, namespace)


@dataclass
class Listing:
    """A cluster's objects, as far as the account may see them."""

    namespace: str
    """The one for objects that name none."""
    server_version: str = ""
    objects: list[Object] = field(default_factory=list, repr=False)
    """`asyncio.run` takes the repr of what it returns, which for a fleet would last longer than reading it."""
    listed: list[Scope] = field(default_factory=list)
    """A resource that the cluster does not serve counts as listed, since it has no objects."""
    forbidden: list[Scope] = field(default_factory=list)
    failed: list[Scope] = field(default_factory=list)
    """The custom kinds that the cluster could not list, as when a conversion webhook is down."""
    service_accounts: list[NamespacedName] = field(default_factory=list)
    """They are apart from `LISTED_KINDS`, since no answer is held back for want of them."""
    config_policies: list[Json] = field(default_factory=list, repr=False)
    """The admission policies that `manifests` printed for drivers' configs, and their bindings."""

    def has_service_accounts(self, namespace: str) -> bool:
        return Scope.of(ServiceAccount) in self.listed or Scope.of(ServiceAccount, namespace) in self.listed

    def kinds(self) -> set[type[Object]]:
        """Those that were listed anywhere. `gaps` tells where they were not."""
        resources = {each.resource for each in self.listed}
        return {kind for kind in LISTED_KINDS if kind_of(kind).resource in resources}

    def unlisted(self, namespaces: Collection[str]) -> Iterator[tuple[tuple[str, str], str]]:
        """The lists of custom kinds that are unknown, by resource and namespace, each with why.

        They are no `gaps`, since they bear only on what names such an object.
        """
        listed, forbidden = set(self.listed), set(self.forbidden)
        for kind in (each for each in CUSTOM_KINDS if Scope(each.resource) not in listed):
            cause = "this account may not list" if Scope(kind.resource) in forbidden else "the dump lacks"
            cause = "the cluster failed to list" if Scope(kind.resource) in self.failed else cause
            for namespace in ("", *(namespaces if kind.namespaced else ())):
                if Scope(kind.resource, namespace) not in listed:
                    where = f" in the namespace {namespace}" if namespace else " in all namespaces" * kind.namespaced
                    yield (kind.resource, namespace), f"{cause} {kind.resource}{where}"

    def gaps(self, namespaces: Collection[str]) -> Iterator[Gap]:
        """What is unknown of the whole cluster, and of those namespaces."""
        listed, forbidden = set(self.listed), set(self.forbidden)

        for kind in LISTED_KINDS:
            is_forbidden = Scope.of(kind) in forbidden
            if not is_forbidden and Scope.of(kind) in listed:
                continue
            for namespace in ("", *sorted(namespaces if kind_of(kind).namespaced else ())):
                if (scope := Scope.of(kind, namespace)) in forbidden:
                    yield Gap(kind, namespace)
                elif scope not in listed:
                    yield (NotTried if is_forbidden else NotInDump)(kind, namespace)
        yield from (Gap(Event, each.namespace) for each in self.forbidden if each.resource == kind_of(Event).resource)

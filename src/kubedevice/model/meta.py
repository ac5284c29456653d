"""What every Kubernetes object has, and the base classes of all typed values."""

from typing import Any

import msgspec

Json = dict[str, Any]
NamespacedName = tuple[str, str]
"""An object's namespace and name. The namespace is empty for a cluster-scoped kind."""
TRANSLATED = "kubedevice.io/translated"
"""The annotation on a modern object that stands for a legacy one. See `legacy.translation`."""

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
"""The annotation in which `kubectl apply` keeps the manifest."""


class StrictStruct(
    msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True, gc=False
):
    """The base of a type whose every field we know. An empty string, zero or empty collection means unset."""


class PartialStruct(StrictStruct, frozen=True, forbid_unknown_fields=False):
    """The base of a type that we model only as far as devices need.

    Encoding one loses the other fields, so patch its object and never replace it.
    """


class OwnerReference(StrictStruct, frozen=True):
    """A meta/v1 OwnerReference."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    block_owner_deletion: bool = False


class ObjectMeta(StrictStruct, frozen=True):
    """A meta/v1 ObjectMeta."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str = ""
    deletion_timestamp: str = ""
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()
    managed_fields: tuple[Json, ...] = ()
    self_link: str = ""


class Condition(PartialStruct, frozen=True):
    """A meta/v1 Condition. It also stands for the conditions of pods and workloads."""

    type: str = ""
    status: str = ""
    observed_generation: int = 0
    last_transition_time: str = ""
    reason: str = ""
    message: str = ""


def true_condition(conditions: tuple[Condition, ...], *types: str) -> str:
    """The first of the conditions that has one of those types and is true, by its type. Empty if none is."""
    return next((each.type for each in conditions if each.type in types and each.status == "True"), "")


class Object(StrictStruct, frozen=True):
    """The base of every top-level object. Its kind is its class name; `codec` adds `apiVersion` and `kind`."""

    metadata: ObjectMeta = ObjectMeta()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def key(self) -> NamespacedName:
        """Namespace and name: unique within a kind."""
        return self.metadata.namespace, self.metadata.name

    @property
    def controller(self) -> OwnerReference | None:
        """The owner that manages it, and would create it again."""
        for each in self.metadata.owner_references:
            if each.controller:
                return each
        return None

    @property
    def full_name(self) -> str:
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name


class LegacyObject(Object, frozen=True):
    """The base of the kinds that only Kubernetes 1.30 or 1.31 has, which are in `legacy.v1alpha2`."""

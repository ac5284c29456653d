"""What every Kubernetes object has, and the base classes of all typed values."""

from typing import Any

import msgspec

Json = dict[str, Any]
NamespacedName = tuple[str, str]
"""An object's namespace and name. The namespace is empty for a cluster-scoped kind."""
TRANSLATED = "kubedevice.io/translated"
"""An annotation on a modern object that stands for one of the alpha API. See `alpha.notes`."""


class StrictStruct(
    msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True, gc=False
):
    """A type of which we know every field. An empty string, zero or empty collection means unset."""


class PartialStruct(StrictStruct, frozen=True, forbid_unknown_fields=False):
    """A type of which we model only what devices need. Encoding one loses the rest: patch it, never replace it."""


class OwnerReference(StrictStruct, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    block_owner_deletion: bool = False


class ObjectMeta(StrictStruct, frozen=True):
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
    type: str = ""
    status: str = ""
    observed_generation: int = 0
    last_transition_time: str = ""
    reason: str = ""
    message: str = ""


class Object(StrictStruct, frozen=True):
    """A top-level object. Its kind is its class name; `codec` adds and removes `apiVersion` and `kind`."""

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
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class LegacyObject(Object, frozen=True):
    """Of a kind that only Kubernetes 1.30 or 1.31 has. All that we know about it is in the package `alpha`."""

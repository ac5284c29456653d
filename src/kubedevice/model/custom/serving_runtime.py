"""KServe's runtimes: which one serves a model, and how a service's fields are laid over it."""

from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from kubedevice.model.core import Affinity, Container, LocalReference, PodClaim, PodSpec, Toleration
from kubedevice.model.custom_kinds import CustomObject, CustomStruct
from kubedevice.model.meta import Json, ObjectMeta
from kubedevice.model.volumes import Volume

S = TypeVar("S", bound=Struct)

_PROTOCOLS = ("v1", "v2", "grpc-v1", "grpc-v2")
_MERGE_KEYS = {"ports": "container_port"} | dict.fromkeys(
    ("env", "image_pull_secrets", "resource_claims", "volumes"), "name"
)


class ModelFormat(CustomStruct, frozen=True):
    name: str = ""
    version: str | None = None


class SupportedFormat(ModelFormat, frozen=True):
    auto_select: bool = False
    priority: int | None = None


class RuntimePod(CustomStruct, frozen=True):
    """The fields that a runtime gives a pod."""

    metadata: ObjectMeta = ObjectMeta()
    """Its `labels` and `annotations`."""
    containers: tuple[Container, ...] = ()
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[Volume, ...] = ()
    image_pull_secrets: tuple[LocalReference, ...] = ()
    scheduler_name: str = ""
    resource_claims: tuple[PodClaim, ...] = ()
    host_ipc: bool = field(default=False, name="hostIPC")
    unread = "annotations labels"

    def pod_spec(self, overlay: PodSpec, containers: Iterable[Container]) -> PodSpec:
        own = PodSpec(**{name: getattr(self, name) for name in RuntimePod.__struct_fields__[1:]})
        return replace(merged(own, overlay), containers=tuple(containers))

    def container(self, name: str) -> Container | None:
        return next((each for each in self.containers if each.name == name), None)


class RuntimeWorkers(RuntimePod, frozen=True):
    pipeline_parallel_size: int = 1
    tensor_parallel_size: int = 1
    size: int | None = None
    """The number of workers in earlier releases."""


class RuntimeSpec(RuntimePod, frozen=True):
    supported_model_formats: tuple[SupportedFormat, ...] = ()
    protocol_versions: tuple[str, ...] = ()
    multi_model: bool = False
    disabled: bool = False
    worker_spec: RuntimeWorkers | None = None
    unread = "builtInAdapter grpcDataEndpoint grpcEndpoint httpDataEndpoint replicas storageHelper"

    def supports(self, wanted: ModelFormat, is_named: bool) -> bool:
        return any(
            each.name == wanted.name and wanted.version in (None, each.version) and (is_named or each.auto_select)
            for each in self.supported_model_formats
        )

    def speaks(self, protocol: str) -> bool:
        return not protocol or not self.protocol_versions or protocol in self.protocol_versions


class Runtime(CustomObject, frozen=True):
    """What the two kinds of runtime have in common."""

    spec: RuntimeSpec = RuntimeSpec()

    @classmethod
    def in_newest_shape(cls, raw: Json) -> Json:
        if not isinstance(spec := raw.get("spec"), dict):
            return raw
        return raw | {"spec": with_metadata(spec) | {"workerSpec": with_metadata(spec.get("workerSpec"))}}


class ServingRuntime(Runtime, frozen=True):
    """A serving.kserve.io ServingRuntime."""


class ClusterServingRuntime(Runtime, frozen=True):
    """A serving.kserve.io ClusterServingRuntime."""


def with_metadata(raw: Any) -> Any:
    """Gathers the `labels` and `annotations` that stand beside a pod's fields, so that a dump redacts them."""
    if not isinstance(raw, dict) or "metadata" in raw:
        return raw
    return raw | {"metadata": {key: raw[key] for key in ("labels", "annotations") if key in raw}}


def selected(runtimes: Iterable[Runtime], wanted: ModelFormat, protocol: str, has_workers: bool) -> Runtime | None:
    """The one with the highest priority, then the oldest protocol, then the newest, then the first by name."""

    def rank(runtime: Runtime) -> tuple[bool, int, int]:
        priority = next(each.priority for each in runtime.spec.supported_model_formats if each.name == wanted.name)
        protocols = (index for index, each in enumerate(_PROTOCOLS) if each in runtime.spec.protocol_versions)
        return priority is None, -(priority or 0), min(protocols, default=len(_PROTOCOLS))

    able = [
        each
        for each in sorted(runtimes, key=lambda each: each.name)
        if not each.spec.disabled and not each.spec.multi_model and bool(each.spec.worker_spec) == has_workers
        if each.spec.supports(wanted, is_named=False) and each.spec.speaks(protocol or "v1")
    ]
    # One that is not stored yet will be the newest.
    able.sort(key=lambda each: each.metadata.creation_timestamp or "9", reverse=True)
    return min(able, key=rank, default=None)


def merged(base: S, overlay: S) -> S:
    """A strategic merge patch of a container or a pod's spec. The overlay may be of a wider type."""
    unset, changes = type(base)(), {}
    for name in base.__struct_fields__:
        old, new = getattr(base, name), getattr(overlay, name)
        if new == getattr(unset, name):
            continue
        if isinstance(new, dict):
            new = (old or {}) | new
        elif isinstance(new, Struct) and old is not None:
            new = merged(old, new)
        elif key := _MERGE_KEYS.get(name):
            new = tuple({getattr(each, key): each for each in (*old, *new)}.values())
        changes[name] = new
    return replace(base, **changes)

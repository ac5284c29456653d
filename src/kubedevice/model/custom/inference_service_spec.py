"""The spec of KServe's InferenceService, with its webhook's defaults and without the fields that can hold secrets."""

from collections.abc import Iterator
from typing import Any, ClassVar

from msgspec.structs import replace

from kubedevice.model.core import Container, PodSpec
from kubedevice.model.custom.additions import resources
from kubedevice.model.custom.fingerprint import fingerprint
from kubedevice.model.custom.kserve_webhook import without_secrets
from kubedevice.model.custom.serving_runtime import ModelFormat, merged, with_metadata
from kubedevice.model.custom_kinds import CustomStruct
from kubedevice.model.meta import LAST_APPLIED, Json, ObjectMeta
from kubedevice.model.pod_template import PodTemplate

CONTAINER = "kserve-container"
MODE = "serving.kserve.io/deploymentMode"
_COMPONENTS = ("predictor", "transformer", "explainer")
_FRAMEWORKS = (
    "sklearn",
    "tensorflow",
    "xgboost",
    "pytorch",
    "triton",
    "onnx",
    "huggingface",
    "pmml",
    "lightgbm",
    "paddle",
)
"""The older way to name a model's format: a field of the predictor."""
_DEFAULT_RESOURCES = resources("1", "2Gi")
_NOT_IN_FINGERPRINT = (
    *("minReplicas", "maxReplicas", "resources"),  # compared as typed values
    *("protocolVersion", MODE, "modelFormat", LAST_APPLIED),  # filled in by the server
)


class Model(Container, frozen=True):
    model_format: ModelFormat = ModelFormat()
    runtime: str = ""
    protocol_version: str = ""
    unread: ClassVar[str] = "confidential runtimeVersion storage storageUri"


class Explainer(Container, frozen=True):
    unread: ClassVar[str] = "config runtimeVersion storage storageUri type"


class Workers(PodSpec, frozen=True):
    pipeline_parallel_size: int | None = None
    tensor_parallel_size: int | None = None
    size: int | None = None
    """The number of workers in earlier releases."""


class Component(PodSpec, frozen=True):
    """A predictor, a transformer or an explainer."""

    name: str = ""
    min_replicas: int = 1
    max_replicas: int = 0
    model: Model | None = None
    art: Explainer | None = None
    worker_spec: Workers | None = None
    storage_container_name: str = ""
    metadata: ObjectMeta = ObjectMeta()
    """Its `labels` and `annotations`."""
    model_sources: tuple[str, ...] = ()
    """All its storage URIs, as `without_secrets` leaves them."""
    has_agent: bool = False
    """Whether it gets the sidecar that logs, batches or pulls models."""
    unread: ClassVar[str] = """alibi annotations autoScaling batcher canaryTrafficPercent containerConcurrency
        deploymentStrategy labels logger scaleMetric scaleMetricType scaleTarget storageUris timeout"""

    def own_containers(self) -> tuple[Container, ...]:
        """Those that it has if no runtime serves it."""
        first, *others = (self.art,) if self.art else self.containers or (Container(),)
        name = first.name if first.name and any(each.name == CONTAINER for each in others) else CONTAINER
        image = first.image or ("" if self.containers else "kserve/art-explainer")
        return replace(first, name=name, image=image, resources=merged(_DEFAULT_RESOURCES, first.resources)), *others


class Canary(CustomStruct, frozen=True):
    traffic_percent: int = 0
    unread = "predictor"


class InferenceServiceSpec(CustomStruct, frozen=True):
    predictor: Component
    transformer: Component | None = None
    explainer: Component | None = None
    canary: tuple[Canary, ...] = ()
    fingerprint: PodTemplate = PodTemplate()

    def components(self) -> dict[str, Component]:
        return {name: each for name in _COMPONENTS if (each := getattr(self, name))}


def as_read(raw: Json) -> Json:
    """The unchecked JSON of a service, with the fields that the types above have beyond the API's."""
    if not isinstance(spec := raw.get("spec"), dict) or "fingerprint" in spec:
        return raw
    components = {name: _with_model(spec[name]) for name in _COMPONENTS if isinstance(spec.get(name), dict)}
    meta = [_at(raw, "metadata", "labels") or {}, _at(raw, "metadata", "annotations") or {}]
    whole = fingerprint([components, *meta], _NOT_IN_FINGERPRINT)
    read = {name: _component(each) for name, each in components.items()}
    return raw | {"spec": spec | read | {"fingerprint": whole}}


def _with_model(component: Json) -> Json:
    """Moves a framework's field to `model`, and gives that its default protocol."""
    framework = next((name for name in _FRAMEWORKS if isinstance(component.get(name), dict)), "")
    model = component[framework] | {"modelFormat": {"name": framework}} if framework else component.get("model")
    if not isinstance(model, dict):
        return component
    if framework in ("huggingface", "onnx") or _at(model, "modelFormat", "name") in ("triton", "vLLM"):
        model = {"protocolVersion": "v2"} | model
    return {key: each for key, each in component.items() if key != framework} | {"model": model}


def _component(raw: Json) -> Json:
    uris = [each for each in _uris(raw) if each and isinstance(each, str)]
    sources = list(map(without_secrets, uris))
    # Without a model of its own, the agent pulls those that TrainedModels name.
    pulls = _variable(raw, "MULTI_MODEL_SERVER") == "true"
    if raw.get("model") and not raw.get("containers"):
        pulls = not uris and _at(raw, "model", "modelFormat", "name") != "huggingface"
    has_agent = pulls or any(raw.get(name) is not None for name in ("logger", "batcher"))
    return {**with_metadata(raw), "modelSources": [] if pulls else sources, "hasAgent": has_agent}


def _uris(raw: Json) -> Iterator[Any]:
    for name in ("model", "art"):
        yield _at(raw, name, "storageUri") or (_at(raw, name, "storage", "path") and "s3://")
    yield None if raw.get("model") else _variable(raw, "STORAGE_URI")
    yield from (_at(each, "uri") for each in _items(raw.get("storageUris")))


def _variable(raw: Json, name: str) -> Any:
    variables = (each for container in _items(raw.get("containers"))[:1] for each in _items(_at(container, "env")))
    return next((each.get("value") for each in variables if _at(each, "name") == name), None)


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _at(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value

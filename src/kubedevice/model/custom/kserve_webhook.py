"""What KServe's pod webhook and Knative add to a service's pods, with the settings that they are installed with."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kubedevice.model.core import Container, PodSpec, Resources
from kubedevice.model.custom.additions import (
    resources,
    with_containers,
    with_init_container,
    with_port,
    with_volume_claim,
)
from kubedevice.model.custom.serving_runtime import merged
from kubedevice.model.custom_kinds import CustomObject, CustomStruct
from kubedevice.model.quantity import Quantity
from kubedevice.model.security import Capabilities, SecurityContext, SecurityProfile

_SMALL = resources("100m", "100Mi", "1", "1Gi")
_INITIALIZER = Container("storage-initializer", "kserve/storage-initializer", resources=_SMALL)
AGENT = with_port(Container("agent", "kserve/agent", resources=_SMALL), "agent-port", 9081)
QUEUE_PROXY = Container(
    "queue-proxy",
    "knative/queue",
    resources=Resources(requests={"cpu": Quantity.parse("25m")}),
    security_context=SecurityContext(
        allow_privilege_escalation=False,
        run_as_non_root=True,
        capabilities=Capabilities(drop=("ALL",)),
        seccomp_profile=SecurityProfile("RuntimeDefault"),
    ),
)


class UriFormat(CustomStruct, frozen=True):
    prefix: str = ""
    regex: str = ""


class StorageContainerSpec(CustomStruct, frozen=True):
    container: Container = Container()
    supported_uri_formats: tuple[UriFormat, ...] = ()
    workload_type: str = "initContainer"
    unread = "supportsMultiModelDownload"


class ClusterStorageContainer(CustomObject, frozen=True):
    """A serving.kserve.io ClusterStorageContainer, which changes the init container that downloads a model."""

    spec: StorageContainerSpec = StorageContainerSpec()
    disabled: bool = False

    def may_download(self, scheme: str) -> bool:
        """Only the scheme of a model's URI is kept, so only that is compared."""
        patterns = ((each.prefix or each.regex).lstrip("^") for each in self.spec.supported_uri_formats)
        is_used = not self.disabled and self.spec.workload_type == "initContainer"
        return is_used and any(each.startswith(scheme) for each in patterns)


def without_secrets(uri: str) -> str:
    """The scheme of a model's URI, and the name of the claim if it is on a volume. A URL can hold a token."""
    scheme, separator, rest = uri.partition("://")
    return f"{scheme}://{rest.partition('/')[0] if scheme == 'pvc' else ''}" if separator else "file://"


def with_models(spec: PodSpec, sources: Sequence[str], downloaders: Sequence[ClusterStorageContainer]) -> PodSpec:
    """The pod with the volumes and containers that bring its models. `sources` are as `without_secrets` leaves them."""
    download = ""
    for index, source in enumerate(sources):
        scheme, _, claim = source.partition("://")
        suffix = f"-{index}" if index else ""
        if scheme == "pvc":
            spec = with_volume_claim(spec, f"kserve-pvc-source{suffix}", claim)
        elif scheme in ("oci", "oci+modelcar"):
            car = Container(f"modelcar{suffix}", "model", resources=resources("10m", "15Mi"))
            spec = with_init_container(with_containers(spec, car), replace(car, name=f"modelcar-init{suffix}"))
        elif scheme != "oci+native":
            download = download or scheme
    if not download or any(each.name == _INITIALIZER.name for each in spec.init_containers):
        return spec
    able = (each.spec.container for each in sorted(downloaders, key=lambda x: x.name) if each.may_download(download))
    return with_init_container(spec, replace(merged(_INITIALIZER, next(able, _INITIALIZER)), name=_INITIALIZER.name))


def with_accelerator(spec: PodSpec, annotations: Mapping[str, str]) -> PodSpec:
    wanted = annotations.get("serving.kserve.io/gke-accelerator")
    if wanted is None or not any("nvidia.com/gpu" in each.resources.limits for each in spec.containers):
        return spec
    return replace(spec, node_selector=spec.node_selector | {"cloud.google.com/gke-accelerator": wanted})

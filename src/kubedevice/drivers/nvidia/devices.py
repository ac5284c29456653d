"""GPUs and MIG devices as plain values, and their names and attributes in NVIDIA's DRA driver and device plugin."""

import re
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from kubedevice.drivers.sysfs import numa_nodes_of, pci_attributes
from kubedevice.model.quantity import Quantity
from kubedevice.model.semver import Version
from kubedevice.sdk.api.devices import Amount, Device


class NvmlError(Exception):
    """A call about one GPU failed."""


class GpuLost(NvmlError):
    """The GPU has fallen off the bus."""


class ResetRequired(NvmlError):
    """The GPU refuses calls until it is reset."""


class Mig(Struct, frozen=True, kw_only=True):
    """A MIG device, as NVML describes it."""

    uuid: str
    index: int
    gpu_instance: int
    compute_instance: int
    profile: str
    profile_id: int
    slices: range
    """The parent's memory slices that it occupies."""
    is_whole_instance: bool
    memory: int
    engines: Mapping[str, int]


class Gpu(Struct, frozen=True, kw_only=True):
    """A GPU, as NVML describes it. None stands for NOT_SUPPORTED, which Jetson and WSL often answer."""

    uuid: str | None
    index: int
    minor: int | None
    number: int = 0
    """In its name: the minor number, if it has one."""
    product: str | None
    brand: str | None
    architecture: str | None
    addressing_mode: str | None
    compute_capability: str | None
    driver_version: str | None
    cuda_version: str | None
    bus_id: str | None
    memory: int | None
    """None where the GPU uses the system's."""
    mig_mode: bool | None
    migs: tuple[Mig, ...] | None

    @property
    def key(self) -> str:
        """What its faults are kept under."""
        return self.uuid or f"index-{self.index}"


class Part(Struct, frozen=True):
    """What can be given out: a whole GPU, or one of its MIG devices."""

    gpu: Gpu
    mig: Mig | None = None

    @property
    def uuid(self) -> str | None:
        return (self.mig or self.gpu).uuid


class Recovery(Struct, frozen=True):
    """What NVML says that a GPU needs. In each field, None means that it does not say."""

    action: int | None
    """0 for nothing."""
    refuses_calls: bool | None = None
    """With RESET_REQUIRED, which is all that older drivers have."""


def parts_of(gpu: Gpu) -> list[Part]:
    """Lists what a GPU offers. CUDA cannot use a GPU as a whole while MIG mode is on."""
    return [Part(gpu, mig) for mig in gpu.migs or ()] if gpu.mig_mode else [Part(gpu)]


def completed(gpu: Gpu, known: Iterable[Gpu]) -> Gpu:
    """Fills in what a GPU did not answer this time, so that a gap neither renames it nor ends its MIG mode."""
    for earlier in known:
        if earlier.uuid == gpu.uuid if gpu.uuid else earlier.index == gpu.index:
            answers = {name: value for name, value in asdict(gpu).items() if value is not None}
            return replace(earlier, **answers | {"number": earlier.number})
    return replace(gpu, number=gpu.index)


def merged(known: Iterable[Gpu], found: Iterable[Gpu]) -> dict[int, Gpu]:
    """Numbers the GPUs. One that is no longer found stays, so that its pods and its taint can be seen."""
    latest = {gpu.key: gpu for gpu in found}
    gpus = [*(gpu for gpu in known if gpu.key not in latest), *latest.values()]
    numbered = {gpu.minor: gpu for gpu in gpus if gpu.minor is not None}
    for gpu in gpus:
        if gpu.minor is None:
            numbered[next(each for each in count(gpu.number) if each not in numbered)] = gpu
    return {number: replace(gpu, number=number) for number, gpu in sorted(numbered.items())}


DRIVER = "gpu.nvidia.com"
GPU_RESOURCE = "nvidia.com/gpu"
GPU_CLASS = "gpu.nvidia.com"
SINGLE_CLASS = "single.gpu.nvidia.com"
"""Whole GPUs and MIG devices alike, for the MIG strategy `single`."""
CLASSES = {
    f"{kind}.nvidia.com": f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == '{kind}'"
    for kind in ("gpu", "mig")
}


def name_of(part: Part) -> str:
    """The device's name, such as `gpu-0` or `gpu-0-mig-1g5gb-19-0`."""
    name = f"gpu-{part.gpu.number}"
    if mig := part.mig:
        profile = re.sub("[^a-z0-9]", "-", mig.profile.lower().replace(".", ""))
        name += f"-mig-{profile}-{mig.profile_id}-{mig.slices.start}"
        if not mig.is_whole_instance:  # NVIDIA's scheme has no names for these
            name += f"-ci{mig.compute_instance}"
    return name


def device_of(part: Part, sys_root: Path, *, resource_per_profile: bool) -> Device:
    """Describes a GPU or MIG device for the SDK."""
    gpu, mig = part.gpu, part.mig
    attributes: dict[str, str | int | Version | None] = {
        "type": "mig" if mig else "gpu",
        "uuid": part.uuid,
        "productName": gpu.product,
        "brand": gpu.brand,
        "architecture": gpu.architecture,
        "cudaComputeCapability": _version(gpu.compute_capability),
        "driverVersion": _version(gpu.driver_version),
        "cudaDriverVersion": _version(gpu.cuda_version),
        "addressingMode": gpu.addressing_mode,
        **({"parentUUID": gpu.uuid, "profile": mig.profile} if mig else {}),
        **pci_attributes(gpu.bus_id or "", sys_root),
    }
    memory = (mig or gpu).memory
    capacity: dict[str, Amount] = {"memory": _in_binary_units(memory)} if memory else {}
    if mig:
        capacity |= {**mig.engines, **{f"memorySlice{each}": 1 for each in mig.slices}}
    return Device(
        name_of(part),
        attributes={name: value for name, value in attributes.items() if value is not None},
        capacity=capacity,
        numa_nodes=numa_nodes_of(gpu.bus_id or "", sys_root),
        resource=f"nvidia.com/mig-{mig.profile.replace('+', '.')}" if mig and resource_per_profile else GPU_RESOURCE,
        plugin_id=part.uuid or "",
        # MIG mode can change under a pod. A MIG device's pod has its GPU's node, so neither is given beside the other.
        hardware=[mig.uuid, gpu.key] if mig else [gpu.key],
        shares_hardware=mig is not None,
    )


def _version(text: str | None) -> Version | None:
    """A semantic version has three numbers and no leading zeros, unlike 535.104.05 or 12.4."""
    numbers = [*map(int, re.findall("[0-9]+", text or ""))]
    return Version(".".join(map(str, [*numbers, 0, 0][:3]))) if numbers else None


def _in_binary_units(size: int) -> Quantity:
    return Quantity.parse(f"{size >> 10}Ki" if size % 1024 == 0 else str(size))

"""What NVML says of the hardware, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass


class NvmlError(Exception):
    """A call about one GPU failed."""


class GpuLost(NvmlError):
    """The GPU has fallen off the bus."""


@dataclass(frozen=True, kw_only=True)
class Mig:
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


@dataclass(frozen=True, kw_only=True)
class Gpu:
    handle: object
    """Kept, because a look-up by UUID fails when any GPU of the node is lost."""
    uuid: str
    index: int
    minor: int
    product: str
    brand: str
    architecture: str
    addressing_mode: str | None
    compute_capability: str
    driver_version: str
    cuda_version: str
    bus_id: str
    memory: int | None
    """None where the GPU uses the system's."""
    migs: tuple[Mig, ...] | None
    """None unless MIG mode is on."""


@dataclass(frozen=True)
class Part:
    """What can be given out: a whole GPU, or one of its MIG devices."""

    gpu: Gpu
    mig: Mig | None = None

    @property
    def uuid(self) -> str:
        return (self.mig or self.gpu).uuid


def parts_of(gpu: Gpu) -> list[Part]:
    """CUDA cannot use a GPU as a whole while MIG mode is on."""
    return [Part(gpu)] if gpu.migs is None else [Part(gpu, mig) for mig in gpu.migs]

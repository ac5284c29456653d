"""What NVML says of the hardware, as plain values."""

from collections.abc import Mapping

from msgspec import Struct


class NvmlError(Exception):
    """A call about one GPU failed."""


class GpuLost(NvmlError):
    """The GPU has fallen off the bus."""


class Mig(Struct, frozen=True, kw_only=True):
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


class Part(Struct, frozen=True):
    """What can be given out: a whole GPU, or one of its MIG devices."""

    gpu: Gpu
    mig: Mig | None = None

    @property
    def uuid(self) -> str:
        return (self.mig or self.gpu).uuid


def parts_of(gpu: Gpu) -> list[Part]:
    """CUDA cannot use a GPU as a whole while MIG mode is on."""
    return [Part(gpu)] if gpu.migs is None else [Part(gpu, mig) for mig in gpu.migs]

"""What NVML says of the hardware, as plain values."""

from collections.abc import Iterable, Mapping
from itertools import count

from msgspec import Struct
from msgspec.structs import asdict, replace


class NvmlError(Exception):
    """A call about one GPU failed."""


class GpuLost(NvmlError):
    """The GPU has fallen off the bus."""


class ResetRequired(NvmlError):
    """The GPU refuses calls until it is reset."""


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
    """None stands for NOT_SUPPORTED, which Jetson and WSL answer to many questions."""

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
    """CUDA cannot use a GPU as a whole while MIG mode is on."""
    return [Part(gpu, mig) for mig in gpu.migs or ()] if gpu.mig_mode else [Part(gpu)]


def completed(gpu: Gpu, known: Iterable[Gpu]) -> Gpu:
    """With its earlier answers in place of missing ones, so that those neither rename it nor end its MIG mode."""
    for earlier in known:
        if earlier.uuid == gpu.uuid if gpu.uuid else earlier.index == gpu.index:
            answers = {name: value for name, value in asdict(gpu).items() if value is not None}
            return replace(earlier, **answers | {"number": earlier.number})
    return replace(gpu, number=gpu.index)


def merged(known: Iterable[Gpu], found: Iterable[Gpu]) -> dict[int, Gpu]:
    """By number. One that is not found stays, so that its pods and its taint can be seen."""
    latest = {gpu.key: gpu for gpu in found}
    gpus = [*(gpu for gpu in known if gpu.key not in latest), *latest.values()]
    numbered = {gpu.minor: gpu for gpu in gpus if gpu.minor is not None}
    for gpu in gpus:
        if gpu.minor is None:
            numbered[next(each for each in count(gpu.number) if each not in numbered)] = gpu
    return {number: replace(gpu, number=number) for number, gpu in sorted(numbered.items())}

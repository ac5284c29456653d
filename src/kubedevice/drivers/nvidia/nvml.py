"""All calls of NVML, through nvidia-ml-py. Each may block. Importing this module needs that package."""

import ctypes
import platform
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pynvml

from kubedevice.drivers.nvidia.devices import Gpu, GpuLost, Mig, NvmlError, Recovery, ResetRequired

# fmt: off
_BRANDS = dict(enumerate((
    "Unknown", "Quadro", "Tesla", "NVS", "Grid", "GeForce", "Titan", "NvidiaVApps", "NvidiaVPC", "NvidiaVCS",
    "NvidiaVWS", "NvidiaCloudGaming", "QuadroRTX", "NvidiaRTX", "Nvidia", "GeForceRTX", "TitanRTX",
)))
_ARCHITECTURES = {
    2: "Kepler", 3: "Maxwell", 4: "Pascal", 5: "Volta", 6: "Turing", 7: "Ampere", 8: "Ada Lovelace", 9: "Hopper",
    10: "Blackwell", 13: "Rubin",
}
# fmt: on
_ADDRESSING_MODES = {0: "None", 1: "HMM", 2: "ATS"}
_UNSUPPORTED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_ERRORS = {
    pynvml.NVML_ERROR_GPU_IS_LOST: GpuLost,
    pynvml.NVML_ERROR_GPU_NOT_FOUND: GpuLost,
    pynvml.NVML_ERROR_RESET_REQUIRED: ResetRequired,
}
_NO_INSTANCE = 0xFFFFFFFF
_LIBRARY = "libnvidia-ml.so.1"
_ADVICE = {
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "NVIDIA's kernel module is not loaded, or /dev/nvidiactl is out of reach",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        f"{_LIBRARY} and NVIDIA's kernel module differ in version. Reboot the node if the driver was upgraded"
    ),
}


class Nvml:
    """The library. While it is open it is attached to every GPU, and none of them can be reset.

    All other methods are for use inside `opened`, from any thread, and raise NvmlError.
    """

    def __init__(self, driver_root: Path) -> None:
        self._driver_root = driver_root
        self._lock = threading.Lock()
        self._users = 0
        self._handles: dict[str, object] = {}
        """Until it is closed. A GPU that is lost cannot be looked up, but an earlier handle says what happened."""

    @contextmanager
    def opened(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                _start(self._driver_root)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._handles.clear()
                    with suppress(pynvml.NVMLError):
                        pynvml.nvmlShutdown()

    def count_gpus(self) -> int:
        with _our_errors():
            return int(pynvml.nvmlDeviceGetCount())

    def read_gpu(self, index: int) -> Gpu:
        with _our_errors():
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            gpu = _gpu(handle, index)
        self._handles[gpu.key] = handle
        return gpu

    def read_again(self, gpu: Gpu) -> Gpu:
        with _our_errors():
            return _gpu(self._handle(gpu), gpu.index)

    def recovery(self, gpu: Gpu) -> Recovery:
        reset = int(pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET)
        try:
            with _our_errors():
                handle = self._handle(gpu)
                answers = _memory(handle) is not None  # finds a lost GPU also where the action is unknown
        except ResetRequired:
            return Recovery(reset, refuses_calls=True)
        try:
            with _our_errors():
                return Recovery(_recovery_action(handle), refuses_calls=False if answers else None)
        except ResetRequired:
            return Recovery(reset)

    def xid_events(self, gpu: Gpu, wait_seconds: float) -> Generator[tuple[int, int | None] | None]:
        """Each XID with the GPU instance that it names, if any, and None after each quiet `wait_seconds`.

        It ends if the GPU reports no XIDs.
        """
        with _our_errors():
            try:
                yield from _xid_events(self._handle(gpu), int(wait_seconds * 1000))
            except pynvml.NVMLError as error:
                if error.value not in _UNSUPPORTED:
                    raise

    def _handle(self, gpu: Gpu) -> object:
        """Not by NVML's look-up by UUID, which fails when any GPU is lost. Indexes shift when one has gone."""
        if handle := self._handles.get(gpu.key):
            return handle
        failures = {}
        for index in sorted(range(pynvml.nvmlDeviceGetCount()), key=lambda each: each != gpu.index):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                uuid = _optional(pynvml.nvmlDeviceGetUUID, handle)
            except pynvml.NVMLError as error:
                failures[index] = error
                continue
            if uuid == gpu.uuid if uuid else index == gpu.index:
                self._handles[gpu.key] = handle
                return handle
        raise failures.get(gpu.index) or GpuLost("NVML no longer lists it")


def _start(driver_root: Path) -> None:
    try:
        _load(driver_root)
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise NvmlError(_ADVICE.get(error.value) or f"NVML does not start: {error}") from None


def _load(driver_root: Path) -> None:
    """The binding asks for the library by name, and gets the one that is loaded already."""
    directories = ("usr/lib64", f"usr/lib/{platform.machine()}-linux-gnu", "lib64")
    for path in (_LIBRARY, *(f"{driver_root}/{each}/{_LIBRARY}" for each in directories)):
        with suppress(OSError):
            ctypes.CDLL(path)
            return
    raise NvmlError(
        f"{_LIBRARY} was not found, neither on the library path nor under {driver_root}. "
        "Install NVIDIA's driver, or put the library's directory in LD_LIBRARY_PATH"
    )


@contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        raise _ERRORS.get(error.value, NvmlError)(str(error)) from None


def _unless(codes: tuple[int, ...], function: Callable[..., Any], *arguments: object) -> Any:
    """None in place of those errors."""
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        if error.value in codes:
            return None
        raise


def _optional(function: Callable[..., Any], *arguments: object) -> Any:
    return _unless(_UNSUPPORTED, function, *arguments)


def _gpu(handle: object, index: int) -> Gpu:
    cuda = _optional(pynvml.nvmlSystemGetCudaDriverVersion)
    brand = _optional(pynvml.nvmlDeviceGetBrand, handle)
    architecture = _optional(pynvml.nvmlDeviceGetArchitecture, handle)
    capability = _optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    pci = _optional(pynvml.nvmlDeviceGetPciInfo, handle)
    modes = _optional(pynvml.nvmlDeviceGetMigMode, handle)
    mig_mode = None if modes is None else modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    return Gpu(
        uuid=_optional(pynvml.nvmlDeviceGetUUID, handle),
        index=index,
        minor=_optional(pynvml.nvmlDeviceGetMinorNumber, handle),
        product=_optional(pynvml.nvmlDeviceGetName, handle),
        brand=None if brand is None else _BRANDS.get(brand, "Unknown"),
        architecture=None if architecture is None else _ARCHITECTURES.get(architecture, "Unknown"),
        addressing_mode=_ADDRESSING_MODES.get(_optional(pynvml.nvmlDeviceGetAddressingMode, handle)),
        compute_capability=None if capability is None else "{}.{}".format(*capability),
        driver_version=_optional(pynvml.nvmlSystemGetDriverVersion),
        cuda_version=None if cuda is None else f"{cuda // 1000}.{cuda % 1000 // 10}",
        bus_id=None if pci is None else pci.busId,
        memory=_memory(handle),
        mig_mode=mig_mode,
        migs=tuple(_migs(handle)) if mig_mode else None,
    )


def _memory(handle: object) -> int | None:
    """In MIG mode, only a privileged caller may ask."""
    memory = _unless((*_UNSUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION), pynvml.nvmlDeviceGetMemoryInfo, handle)
    return None if memory is None else int(memory.total)


def _migs(parent: object) -> Iterator[Mig]:
    absent = (pynvml.NVML_ERROR_INVALID_ARGUMENT, pynvml.NVML_ERROR_NOT_FOUND)
    # They are asked for by a constant, but an instance names its profile by an id that differs between models.
    asked = (
        _unless(absent + _UNSUPPORTED, pynvml.nvmlDeviceGetGpuInstanceProfileInfo, parent, constant)
        for constant in range(pynvml.NVML_GPU_INSTANCE_PROFILE_COUNT)
    )
    profiles = {each.id: each for each in asked if each is not None}
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent)):
        if handle := _unless(absent, pynvml.nvmlDeviceGetMigDeviceHandleByIndex, parent, index):
            yield _mig(parent, handle, index, profiles)


def _mig(parent: object, handle: object, index: int, profiles: dict[int, Any]) -> Mig:
    instance_id = pynvml.nvmlDeviceGetGpuInstanceId(handle)
    instance = pynvml.nvmlGpuInstanceGetInfo(pynvml.nvmlDeviceGetGpuInstanceById(parent, instance_id))
    if (profile := profiles.get(instance.profileId)) is None:
        raise NvmlError(f"its MIG profile {instance.profileId} is unknown. Upgrade nvidia-ml-py")
    own = pynvml.nvmlDeviceGetAttributes(handle)
    is_whole = own.computeInstanceSliceCount == own.gpuInstanceSliceCount
    return Mig(
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        index=index,
        gpu_instance=instance_id,
        compute_instance=pynvml.nvmlDeviceGetComputeInstanceId(handle),
        profile=("" if is_whole else f"{own.computeInstanceSliceCount}c.") + profile.name.removeprefix("MIG "),
        profile_id=profile.id,
        slices=range(instance.placement.start, instance.placement.start + instance.placement.size),
        is_whole_instance=is_whole,
        memory=profile.memorySizeMB << 20,
        engines={
            "multiprocessors": profile.multiprocessorCount if is_whole else own.multiprocessorCount,
            "copyEngines": profile.copyEngineCount,
            "decoders": profile.decoderCount,
            "encoders": profile.encoderCount,
            "jpegEngines": profile.jpegCount,
            "ofaEngines": profile.ofaCount,
        },
    )


def _recovery_action(handle: object) -> int | None:
    silent = (*_UNSUPPORTED, pynvml.NVML_ERROR_INVALID_ARGUMENT, pynvml.NVML_ERROR_NO_PERMISSION)
    fields = _unless(silent, pynvml.nvmlDeviceGetFieldValues, handle, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    if fields is None or fields[0].nvmlReturn in silent:
        return None
    if fields[0].nvmlReturn != pynvml.NVML_SUCCESS:
        raise pynvml.NVMLError(fields[0].nvmlReturn)
    return int(fields[0].value.uiVal)


def _xid_events(handle: object, milliseconds: int) -> Iterator[tuple[int, int | None] | None]:
    kind = pynvml.nvmlEventTypeXidCriticalError
    if not kind & pynvml.nvmlDeviceGetSupportedEventTypes(handle):
        return
    events = pynvml.nvmlEventSetCreate()
    try:
        pynvml.nvmlDeviceRegisterEvents(handle, kind, events)
        while True:
            event = _unless((pynvml.NVML_ERROR_TIMEOUT,), pynvml.nvmlEventSetWait, events, milliseconds)
            if event is None:
                yield None
            else:
                yield event.eventData, None if event.gpuInstanceId == _NO_INSTANCE else event.gpuInstanceId
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlEventSetFree(events)

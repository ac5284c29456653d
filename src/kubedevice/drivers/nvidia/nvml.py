"""All calls of NVML, through nvidia-ml-py. Each may block. Importing this module needs that package."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pynvml

from kubedevice.driver.errors import DriverError
from kubedevice.drivers.nvidia.hardware import Gpu, GpuLost, Mig, NvmlError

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
_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_GPU_NOT_FOUND)
_NO_INSTANCE = 0xFFFFFFFF
_ADVICE = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
        "libnvidia-ml.so.1 was not found. Install NVIDIA's driver, or put the library's directory in LD_LIBRARY_PATH"
    ),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "NVIDIA's kernel module is not loaded, or /dev/nvidiactl is out of reach",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "libnvidia-ml.so.1 and NVIDIA's kernel module differ in version. Reboot the node if the driver was upgraded"
    ),
}


def start() -> None:
    """Raises DriverError."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise DriverError(_ADVICE.get(error.value) or f"NVML does not start: {error}") from None


@contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        raise (GpuLost if error.value in _LOST else NvmlError)(str(error)) from None


def _unless(codes: tuple[int, ...], function: Callable[..., Any], *arguments: object) -> Any:
    """None in place of those errors."""
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        if error.value in codes:
            return None
        raise


@_our_errors()
def count_gpus() -> int:
    return int(pynvml.nvmlDeviceGetCount())


@_our_errors()
def read_gpu(index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    cuda = pynvml.nvmlSystemGetCudaDriverVersion()
    mig_mode = _unless(_UNSUPPORTED, pynvml.nvmlDeviceGetMigMode, handle)
    addressing = _unless(_UNSUPPORTED, pynvml.nvmlDeviceGetAddressingMode, handle)
    return Gpu(
        handle=handle,
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        index=index,
        minor=pynvml.nvmlDeviceGetMinorNumber(handle),
        product=pynvml.nvmlDeviceGetName(handle),
        brand=_BRANDS.get(pynvml.nvmlDeviceGetBrand(handle), "Unknown"),
        architecture=_ARCHITECTURES.get(pynvml.nvmlDeviceGetArchitecture(handle), "Unknown"),
        addressing_mode=_ADDRESSING_MODES.get(addressing),
        compute_capability="{}.{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(handle)),
        driver_version=pynvml.nvmlSystemGetDriverVersion(),
        cuda_version=f"{cuda // 1000}.{cuda % 1000 // 10}",
        bus_id=pynvml.nvmlDeviceGetPciInfo(handle).busId,
        memory=_memory(handle),
        migs=tuple(_migs(handle)) if mig_mode and mig_mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE else None,
    )


def _memory(handle: object) -> int | None:
    """In MIG mode, only a privileged caller may ask."""
    memory = _unless((*_UNSUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION), pynvml.nvmlDeviceGetMemoryInfo, handle)
    return None if memory is None else int(memory.total)


def _migs(parent: object) -> Iterator[Mig]:
    absent = (*_UNSUPPORTED, pynvml.NVML_ERROR_INVALID_ARGUMENT, pynvml.NVML_ERROR_NOT_FOUND)
    # They are asked for by a constant, but an instance names its profile by an id that differs between models.
    asked = (
        _unless(absent, pynvml.nvmlDeviceGetGpuInstanceProfileInfo, parent, constant)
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


@_our_errors()
def recovery_action(gpu: Gpu) -> int | None:
    """None if this GPU or driver does not say."""
    try:
        _memory(gpu.handle)  # finds a lost GPU also where the field is unknown
        [field] = pynvml.nvmlDeviceGetFieldValues(gpu.handle, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
        if field.nvmlReturn != pynvml.NVML_SUCCESS:
            raise pynvml.NVMLError(field.nvmlReturn)
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_RESET_REQUIRED:
            return int(pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET)
        if error.value in (*_UNSUPPORTED, pynvml.NVML_ERROR_INVALID_ARGUMENT, pynvml.NVML_ERROR_NO_PERMISSION):
            return None
        raise
    return int(field.value.uiVal)


def xid_events(gpu: Gpu, wait_seconds: float) -> Iterator[tuple[int, int | None] | None]:
    """Each XID with the GPU instance that it names, if any, and None after each quiet `wait_seconds`.

    It ends at once if the GPU reports no XIDs.
    """
    with _our_errors():
        kind = pynvml.nvmlEventTypeXidCriticalError
        if not kind & (_unless(_UNSUPPORTED, pynvml.nvmlDeviceGetSupportedEventTypes, gpu.handle) or 0):
            return
        events = pynvml.nvmlEventSetCreate()
        try:
            pynvml.nvmlDeviceRegisterEvents(gpu.handle, kind, events)
            while True:
                event = _unless((pynvml.NVML_ERROR_TIMEOUT,), pynvml.nvmlEventSetWait, events, int(wait_seconds * 1000))
                if event is None:
                    yield None
                else:
                    yield event.eventData, None if event.gpuInstanceId == _NO_INSTANCE else event.gpuInstanceId
        finally:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(events)

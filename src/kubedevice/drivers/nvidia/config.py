"""NVIDIA's opaque parameters. Only those that ask for what a GPU does anyway are accepted."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from kubedevice.model.meta import StrictStruct
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Grant

_KINDS = {"gpu": "GpuConfig", "mig": "MigDeviceConfig"}


class _TimeSlicing(StrictStruct, frozen=True):
    interval: Literal["Default", "Short", "Medium", "Long"] = "Default"


class _Sharing(StrictStruct, frozen=True):
    strategy: Literal["TimeSlicing", "MPS"]
    time_slicing_config: _TimeSlicing | None = None
    mps_config: dict[str, Any] | None = None


class _Config(StrictStruct, frozen=True):
    api_version: Literal["resource.nvidia.com/v1beta1"]
    kind: Literal["GpuConfig", "MigDeviceConfig", "VfioDeviceConfig"]
    sharing: _Sharing | None = None
    iommu: dict[str, Any] | None = None


def check_config(grant: Grant) -> None:
    """Refuses opaque parameters that we do not implement.

    All must be well formed, and the last for this kind of device counts. Raises DriverError.
    """
    kind = _KINDS[str(grant.device.attributes["type"])]
    configs = [_parse(each) for each in grant.configs]
    if any(each.kind == "VfioDeviceConfig" or each.iommu is not None for each in configs):
        raise _not_implemented("VFIO passthrough")
    # A claim for both kinds of device may have a config for each, or for one. So a harmless one may be left over.
    for config in [each for each in configs if each.kind == kind][-1:] or configs:
        if sharing := config.sharing:
            if sharing.strategy == "MPS" or sharing.mps_config is not None:
                raise _not_implemented(f"MPS, which the {config.kind} asks for,")
            if (interval := (sharing.time_slicing_config or _TimeSlicing()).interval) != "Default":
                raise _not_implemented(f"the time slicing interval {interval}, which the {config.kind} asks for,")


def _parse(parameters: Mapping[str, Any]) -> _Config:
    try:
        return msgspec.convert(parameters, _Config)
    except msgspec.ValidationError as error:
        expected = "a GpuConfig or MigDeviceConfig of resource.nvidia.com/v1beta1"
        raise DriverError(f"the opaque parameters are not {expected}: {error}") from None


def _not_implemented(what: str) -> DriverError:
    return DriverError(f"{what} is not implemented by this driver. Remove that config, or use NVIDIA's own DRA driver")

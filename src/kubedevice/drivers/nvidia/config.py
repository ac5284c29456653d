"""NVIDIA's opaque parameters. Only those that ask for what a GPU does anyway are accepted."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from kubedevice.model.meta import StrictStruct
from kubedevice.model.problems import FieldPath
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Grant
from kubedevice.sdk.state.config import ConfigError, convert_config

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
    try:
        _check([_parse(each) for each in grant.configs], _KINDS[str(grant.device.attributes["type"])])
    except ConfigError as error:
        raise DriverError(str(error)) from None


def check_for_named_kinds(parameters: Sequence[Mapping[str, Any]]) -> None:
    """The same before there is a device, for each kind of device that the configs name. Raises ConfigError."""
    configs = [_parse(each) for each in parameters]
    for each in configs:
        _check(configs, each.kind)


def _check(configs: list[_Config], kind: str) -> None:
    for config in configs:
        if config.kind == "VfioDeviceConfig" or config.iommu is not None:
            raise _not_implemented(("kind" if config.iommu is None else "iommu",), "VFIO passthrough")
    # A claim for both kinds of device may have a config for each, or for one. So a harmless one may be left over.
    for config in [each for each in configs if each.kind == kind][-1:] or configs:
        if sharing := config.sharing:
            if sharing.strategy == "MPS" or sharing.mps_config is not None:
                path = ("sharing", "strategy" if sharing.strategy == "MPS" else "mpsConfig")
                raise _not_implemented(path, f"MPS, which the {config.kind} asks for,")
            if (interval := (sharing.time_slicing_config or _TimeSlicing()).interval) != "Default":
                what = f"the time slicing interval {interval}, which the {config.kind} asks for,"
                raise _not_implemented(("sharing", "timeSlicingConfig", "interval"), what)


def _parse(parameters: Mapping[str, Any]) -> _Config:
    try:
        return convert_config(parameters, _Config)
    except ConfigError as error:
        expected = "a GpuConfig or MigDeviceConfig of resource.nvidia.com/v1beta1"
        raise ConfigError(
            error.path, f"the opaque parameters are not {expected}: {error.problem}", error.below
        ) from None


def _not_implemented(path: FieldPath, what: str) -> ConfigError:
    advice = "Remove that config, or use NVIDIA's own DRA driver"
    return ConfigError((), f"{what} is not implemented by this driver. {advice}", path)

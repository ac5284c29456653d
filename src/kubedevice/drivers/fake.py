"""GPUs that do not exist, named and configured as those of Kubernetes' example driver, whose manifests they run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from kubedevice.model.meta import StrictStruct
from kubedevice.model.names import stable_uid
from kubedevice.model.quantity import NANO, Quantity
from kubedevice.model.semver import Version
from kubedevice.sdk.api.devices import Amount, Capacity, Counters, Device
from kubedevice.sdk.api.driver import Driver
from kubedevice.sdk.api.edits import Edits
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Grant
from kubedevice.sdk.state.config import ConfigError, convert_config

_WHOLE = {"memory": Quantity.parse("80Gi"), "compute": Quantity.parse("100")}
_STEPS = {"memory": Quantity.parse("1Gi"), "compute": Quantity.parse("1")}
_INTERVALS = ("Default", "Short", "Medium", "Long")


class FakeGpus(Driver):
    """A driver of made-up GPUs.

    `partitions` offers each GPU also in that many equal parts. `shared` lets claims take part of a capacity.
    """

    name = "gpu.example.com"

    def __init__(self, num_devices: int = 8, partitions: int = 0, shared: bool = False) -> None:
        if num_devices < 0 or partitions < 0:
            raise DriverError("num_devices and partitions cannot be negative")
        if (
            shared
            and partitions
            and any(each < _STEPS[name] + _STEPS[name] for name, each in _part(partitions).items())
        ):
            raise DriverError(f"{partitions} partitions are too small to be shared")
        self._num_devices = num_devices
        self._partitions = partitions
        self._shared = shared

    async def discover(self) -> list[Device]:
        return [device for index in range(self._num_devices) for device in self._gpu(index)]

    async def prepare_claim(self, grants: Sequence[Grant]) -> list[Edits]:
        common = {
            "KUBERNETES_NODE_NAME": self.node_name,
            "DRA_RESOURCE_DRIVER_NAME": self.name,
            "DRA_ADMIN_ACCESS": "true" if any(grant.admin for grant in grants) else "false",
        }
        return [Edits(env=common | _variables(grant)) for grant in grants]

    def _gpu(self, index: int) -> Iterator[Device]:
        name = f"gpu-{index}"
        attributes: dict[str, str | int | Version] = {
            "index": index,
            "uuid": f"gpu-{stable_uid(self.node_name, name)}",
            "model": "LATEST-GPU-MODEL",
            "driverVersion": Version("1.0.0"),
        }

        def device(suffix: str, size: Mapping[str, Quantity], **more: int) -> Device:
            return Device(
                name + suffix,
                attributes=attributes | more,
                capacity={each: self._capacity(amount, _STEPS[each]) for each, amount in size.items()},
                counters=[Counters(f"{name}-counters", total=_WHOLE, used=size)] if self._partitions else [],
                shared=self._shared,
            )

        if not self._partitions:
            yield device("", _WHOLE)
            return
        for part in range(self._partitions):
            yield device(f"-partition-{part}", _part(self._partitions), partition=part, partitionable=True)
        yield device("-full", _WHOLE, full=True, partitionable=True)

    def _capacity(self, amount: Quantity, step: Quantity) -> Amount | Capacity:
        if not self._shared:
            return amount
        most = Quantity(amount.nanos - amount.nanos % step.nanos, amount.notation)
        return Capacity(amount, default=most, min=step, max=most, step=step)


def _part(partitions: int) -> dict[str, Quantity]:
    return {name: Quantity(int(whole) // partitions * NANO, whole.notation) for name, whole in _WHOLE.items()}


def _variables(grant: Grant) -> dict[str, str]:
    full_name = grant.device.name.upper().replace("-", "_")
    prefix = f"GPU_DEVICE_{full_name.removeprefix('GPU_')}"
    try:
        settings = sharing_settings(grant.configs)
    except ConfigError as error:
        raise DriverError(f"invalid GpuConfig: {error}") from None
    settings |= {name.upper(): str(amount) for name, amount in grant.capacity.items()}
    claim = {f"GPU_DEVICE_{full_name}_RESOURCE_CLAIM": grant.claim.uid} if grant.claim else {}
    return claim | {prefix: grant.device.name} | {f"{prefix}_{name}": value for name, value in settings.items()}


class _TimeSlicing(StrictStruct, frozen=True):
    interval: str = ""


class _SpacePartitioning(StrictStruct, frozen=True):
    partition_count: int = 0


class _Sharing(StrictStruct, frozen=True):
    strategy: str = ""
    time_slicing_config: _TimeSlicing | None = None
    space_partitioning_config: _SpacePartitioning | None = None


class _GpuConfig(StrictStruct, frozen=True):
    api_version: Literal["gpu.resource.example.com/v1alpha1"]
    kind: Literal["GpuConfig"]
    sharing: _Sharing | None = None


def sharing_settings(configs: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Every config must be well formed, but only the last counts. Raises ConfigError."""
    parsed = [convert_config(each, _GpuConfig) for each in configs]
    sharing = (parsed[-1].sharing if parsed else None) or _Sharing("TimeSlicing")
    return {"SHARING_STRATEGY": sharing.strategy} | _strategy_settings(sharing)


def _strategy_settings(sharing: _Sharing) -> dict[str, str]:
    if sharing.strategy == "TimeSlicing":
        if sharing.space_partitioning_config:
            raise _invalid("sharing.spacePartitioningConfig", "does not go with the strategy TimeSlicing")
        interval = (sharing.time_slicing_config or _TimeSlicing("Default")).interval
        if interval not in _INTERVALS:
            raise _invalid("sharing.timeSlicingConfig.interval", f"is {interval!r}, not one of {', '.join(_INTERVALS)}")
        return {"TIMESLICE_INTERVAL": interval}
    if sharing.strategy == "SpacePartitioning":
        if sharing.time_slicing_config:
            raise _invalid("sharing.timeSlicingConfig", "does not go with the strategy SpacePartitioning")
        count = (sharing.space_partitioning_config or _SpacePartitioning(1)).partition_count
        if count < 0:
            raise _invalid("sharing.spacePartitioningConfig.partitionCount", f"is {count}, but cannot be negative")
        return {"PARTITION_COUNT": str(count)}
    raise _invalid("sharing.strategy", f"is {sharing.strategy!r}, not TimeSlicing or SpacePartitioning")


def _invalid(field: str, problem: str) -> ConfigError:
    return ConfigError((), f"{field} {problem}", tuple(field.split(".")))

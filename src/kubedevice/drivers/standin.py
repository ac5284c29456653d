"""A driver for devices that are known only from their slices, so that any cluster's dump runs end to end."""

import hashlib
import re
from collections.abc import Mapping

from kubedevice.model.slices import SliceDevice
from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.driver import Proxy
from kubedevice.sdk.api.edits import Edits
from kubedevice.sdk.api.grants import Grant


class StandIn(Proxy):
    """A driver that prepares devices which it knows only from their slices.

    Gives each device a variable such as `STANDIN_GPU_0_1A2B3C4D=<driver>/<pool>/gpu-0`, and nothing else.
    """

    def __init__(self, name: str, devices: Mapping[tuple[str, str], SliceDevice]) -> None:
        """`devices` is by pool and device name."""
        self.name = name
        self._devices = devices

    def find(self, pool: str, name: str) -> Device:
        """A claim may hold a device that no slice lists any more, and then we cannot say that it is exclusive."""
        listed = self._devices.get((pool, name))
        return Device(name, shared=listed is None or listed.allow_multiple_allocations)

    async def prepare(self, grant: Grant) -> Edits:
        full_name = f"{self.name}/{grant.pool}/{grant.device.name}"
        # One container may get namesakes from other pools and drivers.
        digest = hashlib.sha256(full_name.encode()).hexdigest()[:8]
        return Edits(env={re.sub(r"[^A-Z0-9]", "_", f"standin_{grant.device.name}_{digest}".upper()): full_name})

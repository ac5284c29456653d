"""The driver. Its plain methods run in threads, which keeps NVML off the event loop."""

import re
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from kubedevice.cdi.files import host_directories
from kubedevice.drivers.nvidia.config import check_config
from kubedevice.drivers.nvidia.devices import CLASSES, DRIVER, GPU_CLASS, GPU_RESOURCE, SINGLE_CLASS, Part, device_of
from kubedevice.drivers.nvidia.edits import (
    OPERATOR_DRIVER_ROOT,
    MigCapabilities,
    edits_for,
    read_capabilities,
    read_specs,
)
from kubedevice.drivers.nvidia.node import GpuNode
from kubedevice.drivers.nvidia.watch import XidWatcher
from kubedevice.drivers.nvidia.xids import APPLICATION_XIDS, XidJournal
from kubedevice.sdk.api.devices import Device, Health
from kubedevice.sdk.api.driver import Driver, HostPath
from kubedevice.sdk.api.edits import Edits
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Grant
from kubedevice.system.clock import current_boot_id
from kubedevice.system.tasks import in_daemon_thread

if TYPE_CHECKING:
    from kubedevice.drivers.nvidia.nvml import Nvml


class NvidiaGpus(Driver):
    """A driver for the node's NVIDIA GPUs and MIG devices.

    NVML is loaded by the first `discover`, so that manifests can be printed on a machine without it.
    """

    name = DRIVER

    def __init__(
        self,
        mig_strategy: str = "mixed",
        ignored_xids: str = APPLICATION_XIDS,
        host_root: str = "/",
        driver_root: str = OPERATOR_DRIVER_ROOT,
    ) -> None:
        if mig_strategy not in ("mixed", "single"):
            raise DriverError(f"mig_strategy is mixed or single, not {mig_strategy!r}")
        if not re.fullmatch(r"[0-9,\s]*", ignored_xids):
            raise DriverError(f"ignored_xids is a list of numbers such as {APPLICATION_XIDS}, not {ignored_xids!r}")
        if not driver_root.startswith("/") or not Path(driver_root).name:
            raise DriverError(f"driver_root is a directory such as {OPERATOR_DRIVER_ROOT}, not {driver_root!r}")
        # No mount propagation, which not every node allows: until the driver root is there we exit, and are restarted.
        self.host_paths = [
            HostPath(each, type="DirectoryOrCreate", read_only=True)
            for each in ("/etc/cdi", "/var/run/cdi", driver_root)
        ]
        self._resource_per_profile = mig_strategy == "mixed"
        self._ignored_xids = {int(each) for each in re.findall("[0-9]+", ignored_xids)}
        self._host_root, self._driver_root = Path(host_root), Path(driver_root)

    @cached_property
    def _nvml(self) -> "Nvml":
        try:
            from kubedevice.drivers.nvidia.nvml import Nvml
        except ModuleNotFoundError as error:
            if error.name != "pynvml":
                raise
            raise DriverError("the package nvidia-ml-py is missing: pip install 'kubedevice[nvidia]'") from None
        return Nvml(self._driver_root)

    @cached_property
    def _node(self) -> GpuNode:
        journal = XidJournal(self.state_directory() / "xids.json", current_boot_id())
        is_wsl = (self._host_root / "dev/dxg").exists()
        return GpuNode(self._nvml, journal, self._ignored_xids, self.health_interval, is_wsl)

    def device_classes(self) -> Mapping[str, str]:
        return CLASSES if self._resource_per_profile else CLASSES | {SINGLE_CLASS: f"device.driver == '{DRIVER}'"}

    def extended_resources(self) -> Mapping[str, str]:
        """The same devices as the device plugin API has under that name."""
        return {GPU_CLASS if self._resource_per_profile else SINGLE_CLASS: GPU_RESOURCE}

    def plugin_resources(self) -> Sequence[str]:
        return (GPU_RESOURCE,)

    def discover(self) -> list[Device]:
        sys_root, per_profile = self._host_root / "sys", self._resource_per_profile
        return [device_of(part, sys_root, resource_per_profile=per_profile) for part in self._node.scan()]

    def prepare_claim(self, grants: Sequence[Grant]) -> list[Edits]:
        for grant in grants:
            check_config(grant)
        parts = [self._part(grant) for grant in grants]
        specs = read_specs(host_directories())
        has_mig = any(part.mig for part in parts)
        capabilities = read_capabilities(self._host_root / "proc") if has_mig else MigCapabilities()
        return [edits_for(part, specs, self._node.other_minors(part.gpu), capabilities) for part in parts]

    def health(self, device: Device) -> Health:
        return self._node.health(device.name)

    async def watch_devices(self) -> None:
        watcher = XidWatcher(self._node, self._nvml, self._host_root / "dev/kmsg", self.health_interval, self.rescan)
        stop = threading.Event()
        try:
            await in_daemon_thread(lambda: watcher.run(stop), "xids")
        finally:
            stop.set()

    def _part(self, grant: Grant) -> Part:
        if grant.admin:  # whoever comes to repair a GPU needs it even if it does not answer
            return self._node.last_seen(grant.device.name)
        try:
            return self._node.read_afresh(grant.device.name)
        except DriverError:
            self.rescan()
            raise

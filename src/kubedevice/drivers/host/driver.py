"""The host driver: it keeps the last scan, turns its units into devices, and watches for changes."""

import asyncio
import logging
import os
import re
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kubedevice.drivers.host.config import Config, read_host_config
from kubedevice.drivers.host.edits import edits_for
from kubedevice.drivers.host.globs import compile_glob
from kubedevice.drivers.host.machine import HostMounts, Machine
from kubedevice.drivers.host.scan import Names, Unit, empty_groups, name_units, scan
from kubedevice.model.problems import InputError
from kubedevice.sdk.api.devices import Device, Health
from kubedevice.sdk.api.driver import Driver
from kubedevice.sdk.api.edits import Edits
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Grant
from kubedevice.system.fswatch import DirectoryWatcher
from kubedevice.system.tasks import in_daemon_thread

log = logging.getLogger(__name__)

WatchedGlobs = Mapping[str, Collection[str]]
_BURST_SECONDS = 0.01
_SETTLE_SECONDS = 0.25
_IDLE_SHARE_OF_CPU = 0.0003
_MOST_INTERVALS = 6


async def keep_scanning(look: Callable[[], Awaitable[WatchedGlobs]], interval: float) -> None:
    """Calls `look` at once when inotify tells of a change, and now and then in any case.

    `look` returns the directories and globs on which its result depends. Where looks are costly, the periodic ones
    come less often than `interval`.
    """
    with DirectoryWatcher() as watcher:
        had_event = has_warned = False
        while True:
            started = time.process_time()
            is_new = watcher.follow({path: list(map(compile_glob, globs)) for path, globs in (await look()).items()})
            # A directory that is missing is no loss, since its parent is watched.
            errors = [each for each in watcher.errors if not isinstance(each, FileNotFoundError | NotADirectoryError)]
            if errors and not has_warned:
                log.warning("inotify failed, so some changes are seen only by the periodic scan: %s", errors[0])
                has_warned = True
            if not is_new:
                affordable = min((time.process_time() - started) / _IDLE_SHARE_OF_CPU, _MOST_INTERVALS * interval)
                # A node goes before its entry in sysfs does, so an event is followed by a second look.
                had_event = await _comes(watcher.changed, _SETTLE_SECONDS if had_event else max(interval, affordable))


async def _comes(event: asyncio.Event, seconds: float) -> bool:
    try:
        async with asyncio.timeout(seconds):
            await event.wait()
    except TimeoutError:
        return False
    await asyncio.sleep(_BURST_SECONDS)
    event.clear()
    return True


_NUMA_NODE = "resource.kubernetes.io/numaNode"
_LONGEST_ATTRIBUTE = 64
_HEAD_START_SECONDS = 0.2
"""For publishing, before inotify is loaded, which runs ldconfig. The first look finds what came meanwhile."""


class HostDevices(Driver):
    """A driver that offers the node's device files, USB devices and PCI functions that a config matches."""

    health_interval = 60.0  # a scan finds faults, and asks for the check itself
    health_hold_down = 5.0

    def __init__(
        self,
        config: str | Path | Config,
        *,
        domain: str | None = None,
        dev_root: str | Path = "/dev",
        sys_root: str | Path = "/sys",
        scan_interval: float = 5.0,
    ) -> None:
        """The roots are where this process sees the node's /dev and /sys. Raises InputError."""
        if not 0 < scan_interval < float("inf"):
            raise InputError(f"scan_interval must be a positive number of seconds, not {scan_interval}")
        self.config = config if isinstance(config, Config) else read_host_config(config, domain)
        self.name = self.config.domain
        self._roots = (
            Path(os.path.realpath(dev_root)),
            Path(os.path.realpath(sys_root)),
            HostMounts.from_environment(os.environ),
        )
        self._scan_interval = scan_interval
        self._scanning = threading.Lock()
        self._units: list[Unit] = []
        self._names: Names = {}
        self._offered: dict[str, tuple[Unit, int]] = {}
        """By device name: the unit, and which copy of it."""

    def device_classes(self) -> dict[str, str]:
        ours = f'device.driver == "{self.name}"'
        return {self.name: ours} | {
            f"{entry.name}.{self.name}": f'{ours} && device.attributes["{self.name}"].type == "{entry.name}"'
            for entry in self.config.devices
        }

    def plugin_resources(self) -> list[str]:
        return [f"{self.name}/{entry.name}" for entry in self.config.devices]

    def discover(self) -> list[Device]:
        with self._scanning:
            self._units = self._scan(Machine(*self._roots))
            self._names = name_units(self._units, self._names)
            self._offered = {
                f"{self._names[unit.key]}-{copy}": (unit, copy)
                for unit in self._units
                for copy in range(unit.group.count)
            }
            return [self._device(name, unit, copy) for name, (unit, copy) in self._offered.items()]

    def empty_groups(self) -> list[str]:
        """Says why each group that gives no device does not."""
        return list(empty_groups(self.config, Machine(*self._roots)))

    async def health(self, device: Device) -> Health:
        if device.name not in self._offered:
            return Health("unknown", "it is gone")
        fault = self._offered[device.name][0].fault
        return Health("unhealthy", fault) if fault else Health()

    async def watch_devices(self) -> None:
        await asyncio.sleep(_HEAD_START_SECONDS)
        await keep_scanning(lambda: in_daemon_thread(self._look, "scan"), self._scan_interval)

    def prepare_claim(self, grants: Sequence[Grant]) -> list[Edits]:
        offered, machine = self._offered, Machine(*self._roots)
        if gone := [grant.device.name for grant in grants if grant.device.name not in offered]:
            raise DriverError(f"the device {gone[0]} is gone")
        units = [offered[grant.device.name][0] for grant in grants]
        over_dra = any(grant.claim for grant in grants)
        needs_cdi = self._served_with.plugin_response == "cdi" or any(unit.group.any_user for unit in units)
        return [
            replace(edits_for(unit, machine, over_dra=over_dra, needs_cdi=needs_cdi), env=self._addresses(unit, units))
            for unit in units
        ]

    def _scan(self, machine: Machine) -> list[Unit]:
        """Identical USB devices are offered singly only where DRA alone is served."""
        settings = self._served_with
        expands = settings.serves_dra or settings.plugin_response == "cdi"
        return scan(self.config, machine, dra_only=not settings.serves_device_plugin, expands=expands)

    def _look(self) -> WatchedGlobs:
        machine = Machine(*self._roots)
        with self._scanning:
            if self._scan(machine) != self._units:
                self.rescan()
        return machine.watched

    def _device(self, name: str, unit: Unit, copy: int) -> Device:
        attributes = {key: _fitted(value) for key, value in unit.attributes.items() if value != ""}
        return Device(
            name,
            attributes={"type": unit.entry, **attributes},
            numa_nodes=[int(attributes[_NUMA_NODE])] if _NUMA_NODE in attributes else [],
            resource=f"{self.name}/{unit.entry}",
            plugin_id=unit.plugin_id(copy),
            hardware=unit.hardware,
            shares_hardware=unit.group.count > 1,
        )

    def _addresses(self, unit: Unit, units: Sequence[Unit]) -> dict[str, str]:
        """In the variable that DPDK applications know from the SR-IOV device plugin."""
        if not unit.pci_directory:
            return {}
        addresses = (each.pci_directory.name for each in units if each.pci_directory and each.entry == unit.entry)
        return {re.sub(r"\W", "_", f"PCIDEVICE_{self.name}_{unit.entry}".upper()): ",".join(dict.fromkeys(addresses))}


def _fitted(value: str | int) -> str | int:
    """A device's odd or long strings must not make it invalid."""
    if isinstance(value, int):
        return value
    return value.replace("\0", "").encode(errors="replace")[:_LONGEST_ATTRIBUTE].decode(errors="ignore")

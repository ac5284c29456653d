"""The node's NVIDIA CDI specs, as a runtime would find them."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from kubedevice.cdi.files import SUFFIXES, read_spec
from kubedevice.cdi.spec import CdiError, ContainerEdits, Spec
from kubedevice.drivers.nvidia.hardware import Gpu
from kubedevice.drivers.nvidia.naming import DRIVER
from kubedevice.sdk.state.prepared import cdi_file_prefix

KINDS = ("nvidia.com/gpu", "k8s.device-plugin.nvidia.com/gpu")
"""The container toolkit's, and the one that NVIDIA's device plugin leaves."""
MANAGEMENT_KIND = "management.nvidia.com/gpu"
"""The GPU Operator's, for its own pods. Its one device, `all`, has every GPU."""
OPERATOR_DRIVER_ROOT = "/run/nvidia/driver"
_OUR_CLAIMS = cdi_file_prefix(DRIVER)
# Tegra's and WSL's libcuda.so.1.1 is named for no driver version.
_LIBRARY = re.compile(r".*/lib(?:cuda|nvidia-ml)\.so\.([0-9]{3,}\.[0-9.]+)")


class Entry(Struct, frozen=True):
    path: Path
    edits: ContainerEdits
    shared: ContainerEdits


class UnusableSpec(Exception):
    """A spec cannot give one device."""


class StaleSpec(UnusableSpec):
    """Writing it anew would help."""

    def __init__(self, entry: Entry, reason: str) -> None:
        super().__init__(f"{entry.path} is out of date: {reason}")
        self.entry = entry


class Specs(Struct, frozen=True):
    directories: Sequence[Path]
    entries: dict[str, list[Entry]]
    """By CDI id. A runtime refuses an id that has several."""
    problems: list[str]

    def names(self, kind: str) -> list[str]:
        return [each.removeprefix(f"{kind}=") for each in self.entries if each.startswith(f"{kind}=")]

    def entry(self, kind: str, name: str) -> Entry:
        """Raises UnusableSpec."""
        first, *others = self.entries[f"{kind}={name}"]
        if others:
            raise UnusableSpec(f"{kind}={name} is in both {first.path} and {others[0].path}. Remove one of them")
        return first


def other_driver(entry: Entry, gpu: Gpu) -> str:
    """How the entry's libraries differ from the running driver, if both are known and they do."""
    mounts = (*entry.shared.mounts, *entry.edits.mounts)
    versions = {match[1] for each in mounts if (match := _LIBRARY.fullmatch(each.host_path))}
    if versions and gpu.driver_version and gpu.driver_version not in versions:
        return f"has the libraries of driver {min(versions)}, but the node runs {gpu.driver_version}"
    return ""


def read_specs(directories: Sequence[Path]) -> Specs:
    specs = Specs(directories, {}, [])
    for directory in directories:
        found = defaultdict(list)
        for path in _spec_files(directory):
            try:
                status = path.stat()
                spec = _read(path, (status.st_ino, status.st_ctime_ns, status.st_size))
            except (CdiError, OSError) as error:
                if isinstance(error, CdiError) or "nvidia" in path.name:
                    specs.problems.append(f"{path} cannot be used: {error}")
                continue
            if spec and spec.kind in (*KINDS, MANAGEMENT_KIND):
                for device in spec.devices:
                    found[spec.id_of(device)].append(Entry(path, device.container_edits, spec.container_edits))
        specs.entries.update(found)
    return specs


def _spec_files(directory: Path) -> list[Path]:
    with suppress(OSError):
        paths = (directory / name for name in os.listdir(directory) if not name.startswith(_OUR_CLAIMS))
        return sorted(path for path in paths if path.suffix in SUFFIXES)
    return []


@lru_cache(maxsize=1024)
def _read(path: Path, _stamp: tuple[int, int, int]) -> Spec | None:
    """Most files are those of other drivers' claims, and not worth parsing."""
    return read_spec(path) if KINDS[0].encode() in path.read_bytes() else None

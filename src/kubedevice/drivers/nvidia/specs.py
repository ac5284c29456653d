"""The node's NVIDIA CDI specs, as a runtime would find them."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from kubedevice.cdi.files import SUFFIXES, read_spec
from kubedevice.cdi.spec import CdiError, ContainerEdits, Spec
from kubedevice.driver.holdings import cdi_file_prefix
from kubedevice.drivers.nvidia.naming import DRIVER

KINDS = ("nvidia.com/gpu", "k8s.device-plugin.nvidia.com/gpu")
"""The container toolkit's, and the one that NVIDIA's device plugin leaves."""
_OUR_CLAIMS = cdi_file_prefix(DRIVER)


class Entry(Struct, frozen=True):
    path: Path
    edits: ContainerEdits
    shared: ContainerEdits


class Specs(Struct, frozen=True):
    directories: Sequence[Path]
    entries: dict[str, list[Entry]]
    """By CDI id. A runtime refuses an id that has several."""
    problems: list[str]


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
            if spec and spec.kind in KINDS:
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

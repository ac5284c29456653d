"""Where a node keeps its plugin sockets, driver state and CDI files."""

import hashlib
import os
import re
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

MAX_SOCKET_PATH = 107 if sys.platform == "linux" else 103
_TAG = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


class NodePaths(NamedTuple):
    """The directories of a node, by default those of a real one.

    Runtimes read all of `cdi_dirs`, and a later one wins. Drivers write to the last.
    """

    kubelet_dir: Path = Path("/var/lib/kubelet")
    cdi_dirs: tuple[Path, ...] = (Path("/etc/cdi"), Path("/var/run/cdi"))
    device_plugins: Path = Path("/var/lib/kubelet/device-plugins")
    """The kubelet uses this one whatever its own directory is."""
    nri_socket: Path = Path("/var/run/nri/nri.sock")

    @staticmethod
    def under(root: Path) -> "NodePaths":
        """A node that lives wholly in one directory."""
        return NodePaths(root, (root / "cdi",), root / "device-plugins", root / "nri.sock")

    @property
    def registry(self) -> Path:
        return self.kubelet_dir / "plugins_registry"

    @property
    def plugins(self) -> Path:
        return self.kubelet_dir / "plugins"

    @property
    def pod_resources_socket(self) -> Path:
        return self.kubelet_dir / "pod-resources" / "kubelet.sock"

    @property
    def cdi_dir(self) -> Path:
        return self.cdi_dirs[-1]

    def driver_dir(self, driver: str) -> Path:
        return self.plugins / driver

    def instance_tag(self, driver: str, instance: str) -> str:
        """What stands for an instance in the names of its sockets: itself, or a digest if that would not do."""
        fits = _TAG.fullmatch(instance) and fits_socket(self.registry / f"{driver}-{instance}-reg.sock")
        return instance if fits or not instance else _digest(instance)[:8]

    def registration_socket(self, driver: str, tag: str = "") -> Path:
        customary = self.registry / f"{_tagged(driver, tag)}-reg.sock"
        return customary if fits_socket(customary) else self.registry / f"{_tagged(_digest(driver), tag)}.sock"

    def dra_socket(self, driver: str, tag: str = "") -> Path:
        customary = self.driver_dir(driver) / f"{_tagged('dra', tag)}.sock"
        return customary if fits_socket(customary) else self.plugins / f"{_tagged(_digest(driver), tag)}.sock"

    def instance_tags(self, driver: str) -> set[str]:
        """Of the driver's instances, dead or alive, that have a DRA socket. One without a name has the empty tag."""
        tags = set()
        for directory, pattern in _dra_socket_names(self, driver):
            with suppress(OSError):
                found = map(pattern.fullmatch, os.listdir(directory))
                tags |= {each[1] or "" for each in found if each}
        return tags


@lru_cache(16)  # a daemon asks every few seconds
def _dra_socket_names(paths: NodePaths, driver: str) -> tuple[tuple[str, re.Pattern[str]], ...]:
    """Each directory that may hold one, and the pattern of their names there."""
    homes = (paths.driver_dir(driver), "dra"), (paths.plugins, _digest(driver))
    return tuple((str(directory), re.compile(rf"{stem}(?:-(.+))?\.sock")) for directory, stem in homes)


def _tagged(stem: str, tag: str) -> str:
    return f"{stem}-{tag}" if tag else stem


def fits_socket(path: Path) -> bool:
    return len(os.fsencode(path.absolute())) <= MAX_SOCKET_PATH


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:10]

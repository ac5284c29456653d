"""Where a node keeps its plugin sockets, driver state and CDI files."""

import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

MAX_SOCKET_PATH = 107 if sys.platform == "linux" else 103


@dataclass(frozen=True, slots=True)
class NodePaths:
    """The defaults are those of a real node.

    Runtimes read all of `cdi_dirs`, and a later one wins. Drivers write to the last.
    """

    kubelet_dir: Path = Path("/var/lib/kubelet")
    cdi_dirs: tuple[Path, ...] = (Path("/etc/cdi"), Path("/var/run/cdi"))
    device_plugins: Path = Path("/var/lib/kubelet/device-plugins")
    """The kubelet uses this one whatever its own directory is."""

    @staticmethod
    def under(root: Path) -> "NodePaths":
        """A node that lives wholly in one directory."""
        return NodePaths(root, (root / "cdi",), root / "device-plugins")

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

    def registration_socket(self, driver: str) -> Path:
        customary = self.registry / f"{driver}-reg.sock"
        return customary if fits_socket(customary) else self.registry / f"{_digest(driver)}.sock"

    def dra_socket(self, driver: str) -> Path:
        customary = self.driver_dir(driver) / "dra.sock"
        return customary if fits_socket(customary) else self.plugins / f"{_digest(driver)}.sock"


def fits_socket(path: Path) -> bool:
    return len(os.fsencode(path.absolute())) <= MAX_SOCKET_PATH


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:10]

"""The device nodes through which NVIDIA's kernel module grants a MIG device."""

import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from kubedevice.drivers.nvidia.hardware import Part
from kubedevice.drivers.sysfs import read_value

CAPABILITY_NODE = "/dev/nvidia-caps/nvidia-cap"
"""Followed by the minor number."""


class Capabilities(Struct, frozen=True):
    major: int | None = None
    minors: Mapping[str, str] = {}

    def minors_of(self, part: Part) -> list[int]:
        """Of a MIG device's GPU instance and compute instance. Empty for a whole GPU, or if they are not known."""
        if not (mig := part.mig):
            return []
        instance = f"gpu{part.gpu.minor}/gi{mig.gpu_instance}"
        names = (f"{instance}/access", f"{instance}/ci{mig.compute_instance}/access")
        return [int(self.minors[each]) for each in names] if all(each in self.minors for each in names) else []


def read_capabilities(proc: Path) -> Capabilities:
    major = re.search(r"^ *([0-9]+) nvidia-caps$", read_value(proc / "devices"), re.MULTILINE)
    table = read_value(proc / "driver/nvidia-caps/mig-minors").split()
    return Capabilities(int(major[1]) if major else None, dict(zip(table[::2], table[1::2], strict=False)))

"""A driver with a set-up that spans a claim: all of a claim's lockers share one scratch directory.

Its methods block, so they are plain `def`. Try `--driver-option count=2`.
"""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kubedevice import Device, Driver, Edits, Grant, HostPath, Status


class Lockers(Driver):
    name = "lockers.example.com"

    def __init__(self, count: int = 4, root: str = "") -> None:
        self.count = count
        self.root = Path(root or tempfile.gettempdir())
        # Once deployed, it needs the node's directory. Its pod has no TMPDIR.
        self.host_paths = [HostPath(self.root.absolute() if root else "/tmp", type="DirectoryOrCreate")]

    def discover(self) -> list[Device]:
        return [Device(f"locker-{i}", attributes={"number": i}) for i in range(self.count)]

    def prepare_claim(self, grants: Sequence[Grant]) -> list[Edits]:
        scratch = self.scratch(grants)
        scratch.mkdir(exist_ok=True)  # after a reboot or a crash, this is called again
        names = ",".join(grant.device.name for grant in grants)
        edits = Edits(env={"LOCKERS": names}, mounts={"/scratch": scratch}, status=Status(data={"path": str(scratch)}))
        return [edits] * len(grants)

    def unprepare_claim(self, grants: Sequence[Grant]) -> None:
        if self.scratch(grants).exists():
            shutil.rmtree(self.scratch(grants))

    def scratch(self, grants: Sequence[Grant]) -> Path:
        return self.root / f"lockers-{grants[0].id}"

"""FPGA cards, offered whole or by region. The scheduler holds a pod back until its bitstream is loaded.

The cards are simulated: what is loaded is a file under `--driver-option root=DIR`.
"""

import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kubedevice import Counters, Device, Driver, Edits, Grant, HostPath, Mount, Status

REGIONS = 4
REGIONS_NEEDED = {"blank": 1, "aes": 1, "fft": 1, "video": REGIONS}


@dataclass(frozen=True)
class FpgaConfig:
    bitstream: Literal["blank", "aes", "fft", "video"] = "blank"


class Fpgas(Driver):
    name = "fpga.example.com"
    config_type = FpgaConfig

    def __init__(self, cards: int = 2, load_seconds: float = 0.2, root: str = "") -> None:
        self.cards = cards
        self.load_seconds = load_seconds
        self.root = Path(root or Path(tempfile.gettempdir(), f"fpga-example-{os.getuid()}"))
        # Once deployed, it needs the node's directory. Its pod has no TMPDIR.
        self.host_paths = [HostPath(self.root.absolute() if root else "/tmp", type="DirectoryOrCreate")]

    def discover(self) -> list[Device]:
        self.root.mkdir(mode=0o700, exist_ok=True)
        sizes = {f"region-{i}": 1 for i in range(REGIONS)} | {"whole": REGIONS}
        return [
            Device(
                f"fpga-{card}-{part}",
                attributes={"card": card, "regions": size},
                counters=[Counters(f"fpga-{card}", total={"regions": REGIONS}, used={"regions": size})],
                binding_conditions=["fpga.example.com/Loaded"],
                binding_failure_conditions=["fpga.example.com/LoadFailed"],
            )
            for card in range(self.cards)
            for part, size in sizes.items()
        ]

    def bind(self, grant: Grant) -> None:
        bitstream = grant.config.bitstream
        if REGIONS_NEEDED[bitstream] > grant.device.attributes["regions"]:
            raise ValueError(f"the bitstream {bitstream} does not fit {grant.device.name}")
        time.sleep(self.load_seconds)
        (self.root / grant.id).write_text(bitstream)

    def prepare(self, grant: Grant) -> Edits:
        return Edits(
            env={"FPGA": grant.device.name, "FPGA_BITSTREAM": grant.config.bitstream},
            mounts=[Mount(f"/fpga/{grant.device.name}", host_path=self.root / grant.id, read_only=True)],
            status=Status(data={"bitstream": grant.config.bitstream}),
        )

    def unprepare(self, grant: Grant) -> None:
        (self.root / grant.id).unlink(missing_ok=True)

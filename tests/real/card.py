"""A driver for these tests: a card, whole or in halves. Each prepared device is a file, which `stuck` keeps there."""

from pathlib import Path

from kubedevice import Counters, Device, Driver, Edits
from kubedevice.sdk.api.settings import DEFAULTS

# Tests cannot wait ten minutes for the garbage collector.
DEFAULTS.timings.gc_interval = 0.5


class Card(Driver):
    name = "card.example.com"

    def __init__(self, root, sizes="whole=2,half=1"):
        self.root, self.sizes = Path(root), dict(each.split("=") for each in sizes.split(","))

    def discover(self):
        return [
            Device(name, attributes={"part": name}, counters=[Counters("card", total={"n": 2}, used={"n": size})])
            for name, size in self.sizes.items()
        ]

    def prepare(self, grant):
        (self.root / grant.device.name).touch()
        return Edits(env={"PART": grant.device.name})

    def unprepare(self, grant):
        if (self.root / "stuck").exists():
            raise OSError("the card is busy")
        (self.root / grant.device.name).unlink(missing_ok=True)

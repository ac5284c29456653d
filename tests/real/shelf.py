"""A driver for these tests. Each file in a directory is a device, which is faulty unless the file is empty."""

import asyncio
from pathlib import Path

from kubedevice import Device, Driver, Edits, Health


class Shelf(Driver):
    name = "shelf.example.com"
    health_interval = 0.1
    health_hold_down = 0.5

    def __init__(self, root, build="first"):
        self.root, self.build = Path(root), build

    def discover(self):
        return [Device(each.name, attributes={"build": self.build}) for each in sorted(self.root.iterdir())]

    async def watch_devices(self):
        while True:
            await asyncio.sleep(0.1)
            self.rescan()

    def health(self, device):
        fault = (self.root / device.name).read_text()
        return Health("unhealthy", fault) if fault else Health()

    def prepare(self, grant):
        return Edits(env={f"DEVICE_{grant.device.name}": self.build})

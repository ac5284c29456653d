"""A driver for these tests, whose ports learn their address from a file after their pod has started."""

import asyncio
from pathlib import Path

from kubedevice import Device, Driver, Edits, Status


class Ports(Driver):
    name = "ports.example.com"
    device_metadata = True

    def __init__(self, lease):
        self.lease, self.grants = Path(lease), []

    def discover(self):
        return [Device(f"port-{i}", attributes={"index": i}) for i in range(3)]

    def prepare(self, grant):
        self.grants.append(grant)
        return Edits()

    async def watch_devices(self):
        while not (self.lease.exists() and self.grants):
            await asyncio.sleep(0.1)
        self.update_metadata(self.grants[0], status=Status(interface="net1", ips=["192.0.2.7/24"]))

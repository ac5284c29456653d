"""The smallest driver: four dice, each of which is /dev/urandom under another name."""

from kubedevice import Device, Driver, Edits, Grant


class Dice(Driver):
    name = "dice.example.com"

    async def discover(self) -> list[Device]:
        return [Device(f"die-{i}", attributes={"sides": 6}, capacity={"rolls": "1k"}) for i in range(4)]

    async def prepare(self, grant: Grant) -> Edits:
        return Edits(device_nodes={"/dev/die": "/dev/urandom"}, env={"DIE": grant.device.name})

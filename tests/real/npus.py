"""Three cards as Huawei's DRA driver would publish them, under names that do not give their numbers away."""

from kubedevice import Device, Driver, Edits, Grant


class Npus(Driver):
    name = "npu.huawei.com"

    async def discover(self) -> list[Device]:
        return [Device(name, attributes={"physicId": card}) for card, name in enumerate("abc")]

    async def prepare(self, grant: Grant) -> Edits:
        return Edits(env={"CARD": grant.device.name})

"""Disks on a storage network. They belong to no node, and are attached to whichever one gets the pod.

kubedevice run --driver examples/fabric.py -f examples/fabric-pod.yaml

The network is simulated by the directory `fabric`: while a disk is attached, a file of its name holds the node's name.
"""

from pathlib import Path

from kubedevice import Controller, Device, Driver, Edits, Grant, Nodes, Pool

NAME = "fabric.example.com"
FABRIC = "/tmp/fabric.example.com"


class Fabric(Controller):
    """Runs once in the cluster, and talks to the storage array."""

    name = NAME

    def __init__(self, fabric: str = FABRIC, disks: int = 4) -> None:
        self.fabric, self.disks = Path(fabric), disks

    def discover(self) -> list[Pool]:
        disks = [
            Device(
                f"disk-{index}",
                attributes={"serial": f"SN{index:04}"},
                capacity={"size": "100Gi"},
                binding_conditions=["Attached"],
                binding_failure_conditions=["AttachFailed"],
            )
            for index in range(self.disks)
        ]
        return [Pool("array-a", disks, nodes=Nodes())]  # or Nodes(labels={"example.com/fabric": "a"})

    def bind(self, grant: Grant, node: str) -> dict[str, int]:
        self.fabric.mkdir(parents=True, exist_ok=True)
        (self.fabric / grant.device.name).write_text(node)
        return {"lun": int(grant.device.name.removeprefix("disk-"))}

    def unbind(self, grant: Grant, node: str) -> None:
        (self.fabric / grant.device.name).unlink(missing_ok=True)


class Disks(Driver):
    """Runs on each node, and gives an attached disk to containers."""

    name = NAME

    def prepare(self, grant: Grant) -> Edits:
        disk, attributes = grant.device.name.upper().replace("-", "_"), grant.device.attributes
        return Edits(env={f"{disk}_SERIAL": str(attributes["serial"]), f"{disk}_LUN": str(attributes["lun"])})

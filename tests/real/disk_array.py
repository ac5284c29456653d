"""A disk array for test_controller.py. `root/log` has each call, and a file such as `root/stop in-bind` halts one."""

import os
import time
from pathlib import Path

from kubedevice import Controller, Device, Driver, Edits, Nodes, Pool

NAME = "array.example.com"


class Array(Controller):
    name = NAME

    def __init__(self, root: str, replica: str = "only"):
        self.root, self.replica = Path(root), replica

    def discover(self):
        conditions = {"binding_conditions": ["Attached"], "binding_failure_conditions": ["Failed"]}
        disk = Device("disk", attributes={"kind": "disk", "by": self.replica}, **conditions)
        reaches = {
            "named": Nodes(names=["far-1", "far-2"]),
            "labelled": Nodes(labels="rack in (b)"),
            "here": Nodes(names=[os.environ["NODE_NAME"]]),
        }
        others = [Device(name, attributes={"kind": name}) for name in reaches]
        return [Pool("disks", [disk]), Pool("racks/a", others, nodes=reaches)]

    def step(self, name):
        with (self.root / "log").open("a") as log:
            print(self.replica, name, file=log)
        while (self.root / f"stop {name}").exists():
            time.sleep(0.01)
        if (failure := self.root / f"fail {name}").exists():
            failure.unlink()
            raise OSError("the array is busy")

    def bind(self, grant, node):
        self.step("in-bind")
        (self.root / "attached").write_text(node)
        self.step("attached")
        return {"lun": 7}

    def unbind(self, grant, node):
        self.step("in-unbind")
        (self.root / "attached").unlink(missing_ok=True)
        self.step("detached")


class Disks(Driver):
    name = NAME

    def __init__(self, root: str):
        self.root = Path(root)

    def prepare(self, grant):
        attached = self.root / "attached"
        node = attached.read_text() if attached.exists() else "nowhere"
        return Edits(env={"DISK": " ".join(map(str, (grant.pool, node, grant.device.attributes.get("lun"))))})

    def unprepare(self, grant):
        (self.root / "unpreparing").touch()
        while (self.root / "stop unprepare").exists():
            time.sleep(0.01)

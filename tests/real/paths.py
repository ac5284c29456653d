"""A driver for these tests. Each device hands out another kind of host path."""

from pathlib import Path

from kubedevice import Device, Driver, Edits, Hook


class Paths(Driver):
    name = "paths.example.com"
    host_paths = ["/run/shared"]

    def __init__(self):
        Path("/tmp/early").mkdir(exist_ok=True)

    def discover(self):
        return [Device(name, attributes={"kind": name}, resource=f"{self.name}/{name}") for name in CASES]

    def device_classes(self):
        return {f"{name}.{self.name}": f'device.attributes["{self.name}"].kind == "{name}"' for name in CASES}

    def prepare(self, grant):
        return CASES[grant.device.name]()


def made(path):
    Path(path).mkdir(exist_ok=True)
    return path


def linked(path, target):
    Path(path).unlink(missing_ok=True)
    Path(path).symlink_to(target)
    return path


CASES = {
    "private": lambda: Edits(mounts={"/a": made("/tmp/private")}),
    "early": lambda: Edits(mounts={"/a": "/tmp/early"}),
    "link": lambda: Edits(device_nodes={"/dev/a": linked("/tmp/link", "/dev/null")}),
    "hook": lambda: Edits(hooks=[Hook("createRuntime", path=__file__)]),
    "absent": lambda: Edits(mounts={"/a": "/run/shared/absent"}),
    "node": lambda: Edits(device_nodes=["/dev/absent"]),
    # Made in a declared directory; on the node but not in this pod; and in both the image and the node.
    "good": lambda: Edits(mounts={"/a": made("/run/shared/made"), "/b": "/run/unmounted", "/c": "/usr/local"}),
}

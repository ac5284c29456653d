"""A CPU driver for Linux: a container runs on the CPUs that it has claimed, and all others are kept off them.

The first `reserved` CPUs are never given out, so that the others always have one. Leave the kubelet's CPU manager
policy at `none`.
"""

from collections.abc import Sequence
from pathlib import Path

from kubedevice import Adjustment, Container, Device, Driver, Grant


def cpus_of(grants: Sequence[Grant]) -> set[int]:
    return {int(each.device.name.removeprefix("cpu-")) for each in grants}


class Cpus(Driver):
    name = "cpus.example.com"

    def __init__(self, reserved: int = 1, root: str = "/sys/devices/system/cpu") -> None:
        if reserved < 1:
            raise ValueError("reserved must be at least 1")
        self.reserved, self.root = reserved, Path(root)
        self.online: list[int] = []

    def discover(self) -> list[Device]:
        self.online = sorted(int(each.parent.name[3:]) for each in self.root.glob("cpu[0-9]*/topology"))
        return [self.device(number) for number in self.online[self.reserved :]]

    def device(self, number: int) -> Device:
        path = self.root / f"cpu{number}"
        node = next((int(each.name[4:]) for each in path.glob("node[0-9]*")), 0)
        siblings = (path / "topology/thread_siblings_list").read_text().strip()
        return Device(f"cpu-{number}", attributes={"core": siblings, "numaNode": node}, numa_nodes=[node])

    def adjust_container(self, grants: Sequence[Grant], container: Container) -> Adjustment:
        """It is asked again for every container when one with CPUs comes or goes, so it keeps no state."""
        if grants:
            nodes = {node for each in grants for node in each.device.numa_nodes}
            return Adjustment(cpus=cpus_of(grants), memory_nodes=nodes)
        taken = cpus_of([grant for other in container.others for grant in other.grants])
        return Adjustment(cpus=set(self.online) - taken)

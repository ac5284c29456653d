"""Network cards whose bandwidth several pods share, each through a port with an address of its own.

The cards are simulated: a port is a symbolic link from its address to its grant, under `--driver-option root=DIR`.
links.py shows how to move a real link into the pod.
"""

import ipaddress
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from kubedevice import Capacity, Condition, Device, Driver, Edits, Grant, HostPath, Status


@dataclass(frozen=True)
class PortConfig:
    # The admission policy covers what is declared here. It could not run a `__post_init__`.
    interface_name: Annotated[str, Meta(pattern=r"^[a-z][a-z0-9]{0,14}\Z")] = "net1"
    mtu: Annotated[int, Meta(ge=576, le=9000)] = 1500


class Nics(Driver):
    name = "nic.example.com"
    config_type = PortConfig

    def __init__(self, cards: int = 2, subnet: str = "192.0.2.0/24", root: str = "") -> None:
        self.cards = cards
        self.subnet = ipaddress.IPv4Network(subnet)
        self.root = Path(root or Path(tempfile.gettempdir(), f"nic-example-{os.getuid()}"))
        # Once deployed, it needs the node's directory. Its pod has no TMPDIR.
        self.host_paths = [HostPath(self.root.absolute() if root else "/tmp", type="DirectoryOrCreate")]

    def discover(self) -> list[Device]:
        self.root.mkdir(mode=0o700, exist_ok=True)
        bandwidth = Capacity("100G", default="1G", min="1G", max="100G", step="1G")
        return [Device(f"nic-{i}", capacity={"bandwidth": bandwidth}, shared=True) for i in range(self.cards)]

    def prepare(self, grant: Grant) -> Edits:
        config: PortConfig = grant.config
        address = ipaddress.IPv4Address((self.port_of(grant) or self.add_port(grant)).name)
        rate = f"{int(grant.capacity.get('bandwidth', 100 * 10**9)) // 10**9}G"
        status = Status(
            conditions=[Condition("Ready", reason="LinkUp")],
            interface=config.interface_name,
            ips=[f"{address}/{self.subnet.prefixlen}"],
            hardware_address=f"02:00:{address.packed.hex(':')}",
            data={"mtu": config.mtu, "bandwidth": rate},
        )
        prefix = config.interface_name.upper()
        return Edits(env={f"{prefix}_ADDRESS": str(address), f"{prefix}_BANDWIDTH": rate}, status=status)

    def unprepare(self, grant: Grant) -> None:
        if port := self.port_of(grant):
            port.unlink()

    def port_of(self, grant: Grant) -> Path | None:
        """Asking the hardware makes `prepare` and `unprepare` safe to repeat."""
        for port in self.root.iterdir():
            with suppress(FileNotFoundError):  # just removed, for a claim on another card
                if os.readlink(port) == grant.id:
                    return port
        return None

    def add_port(self, grant: Grant) -> Path:
        for address in self.subnet.hosts():
            with suppress(FileExistsError):
                (port := self.root / str(address)).symlink_to(grant.id)
                return port
        raise RuntimeError(f"{self.subnet} has no free address")

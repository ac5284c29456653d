"""A network driver: it moves a link into the pod, gives it an address, and takes it back.

Its links are veths that it creates, so it needs root, `ip` and `nsenter`. The other end of each stays on the host, with
the first address of its subnet. They remain until `ip link delete`, as a card's ports would.
"""

import ipaddress
import json
import os
import subprocess
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from kubedevice import Condition, Device, Driver, Grant, Pod, Status


@dataclass(frozen=True)
class LinkConfig:
    interface_name: Annotated[str, Meta(pattern="^[a-z][a-z0-9]{0,14}$")] | None = None


def ip(*arguments: str, inside: str = "") -> str:
    command = [*(["nsenter", f"--net={inside}"] if inside else []), "ip", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"ip {' '.join(arguments)}: {done.stderr.strip()}")
    return done.stdout


def links(inside: str = "") -> dict[str, dict[str, str]]:
    """By alias, which stays when a link is moved or renamed."""
    return {each.get("ifalias", ""): each for each in json.loads(ip("-json", "link", inside=inside))}


class Links(Driver):
    name = "links.example.com"
    config_type = LinkConfig
    host_network = True

    def __init__(self, count: int = 2, network: str = "198.18.0.0/24") -> None:
        subnets = ipaddress.IPv4Network(network).subnets(new_prefix=30)
        self.subnets = {f"kd{i}": subnet for i, subnet in zip(range(count), subnets, strict=False)}

    def discover(self) -> list[Device]:
        """A link that is in a pod is still ours, so the end that stays on the host is what counts."""
        present = {each["ifname"] for each in json.loads(ip("-json", "link"))}
        for name, subnet in self.subnets.items():
            if (peer := f"{name}-host") not in present:
                ip("link", "add", name, "type", "veth", "peer", "name", peer)
            ip("address", "replace", f"{subnet[1]}/30", "dev", peer)
            ip("link", "set", peer, "up")
        return [Device(name, attributes={"gateway": str(subnet[1])}) for name, subnet in self.subnets.items()]

    def sandbox_started(self, grant: Grant, pod: Pod) -> Status:
        if not (namespace := pod.network_namespace):
            raise ValueError("a pod in the host's network cannot have a link of its own")
        name, address = grant.device.name, f"{self.subnets[grant.device.name][2]}/30"
        interface = grant.config.interface_name or name
        ip("link", "set", name, "alias", name)
        ip("link", "set", name, "netns", namespace, "name", interface)
        ip("address", "add", address, "dev", interface, inside=namespace)
        ip("link", "set", interface, "up", inside=namespace)
        return Status(
            conditions=[Condition("Ready", reason="LinkUp")],
            interface=interface,
            ips=[address],
            hardware_address=links(namespace)[name]["address"],
        )

    def sandbox_stopping(self, grant: Grant, pod: Pod) -> None:
        """Asking the kernel makes this safe to repeat, and after a start that came only halfway."""
        name, namespace = grant.device.name, pod.network_namespace
        if namespace and (link := links(namespace).get(name)):
            ip("link", "set", link["ifname"], "netns", str(os.getpid()), "name", name, inside=namespace)

"""Keeps apart the pods that want the same port of their node."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod, PodSpec
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.scheduling.interface import Explanation, Plugin
from kubedevice.scheduling.outcome import Status
from kubedevice.scheduling.snapshot import NodeInfo

_ANY_ADDRESS = "0.0.0.0"


class _HostPort(NamedTuple):
    number: int
    protocol: str
    address: str

    def clashes_with(self, other: "_HostPort") -> bool:
        return self[:2] == other[:2] and (
            self.address == other.address or _ANY_ADDRESS in (self.address, other.address)
        )


def _host_ports(spec: PodSpec) -> list[_HostPort]:
    """With `hostNetwork` every container port is one. An init container has ended by then, unless it is a sidecar."""
    return [
        _HostPort(number, port.protocol or "TCP", port.host_ip or _ANY_ADDRESS)
        for container in (*(each for each in spec.init_containers if each.is_sidecar), *spec.containers)
        for port in container.ports
        if (number := port.host_port or port.container_port * spec.host_network)
    ]


class NodePorts(Plugin):
    """Refuses a node on which another pod has one of this pod's host ports."""

    node_local = True

    @staticmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        return _host_ports(pod.spec)

    def set_up(self) -> None:
        self._wanted = _host_ports(self.spec)
        self.skips_filter = not self._wanted

    def _clashes(self, node: NodeInfo) -> Iterator[tuple[_HostPort, Pod]]:
        for pod in node.pods.values():
            yield from (
                (each, pod) for held in _host_ports(pod.spec) for each in self._wanted if each.clashes_with(held)
            )

    def filter(self, node: NodeInfo) -> Status | None:
        if any(self._clashes(node)):
            return Status("node(s) didn't have free ports for the requested pod ports", resolvable=True)
        return None

    def allows_one_copy_a_node(self) -> bool:
        return True

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        for port, holder in dict(self._clashes(node)).items():
            message = f"pod {holder.full_name} has the host port {port.number}/{port.protocol}"
            if self.spec.host_network:
                message += ", and with hostNetwork every containerPort is a host port"
            containers = (*self.spec.init_containers, *self.spec.containers)
            is_stated = any(each.host_port == port.number for container in containers for each in container.ports)
            steps = ["do without hostNetwork"] * self.spec.host_network + [f"drop hostPort {port.number}"] * is_stated
            text = " and ".join(steps)
            yield Explanation(
                "host-port", port, message, [Change(text, partial(_without_port, port.number), FixKind.DROP_HOST_PORT)]
            )


def _without_port(number: int, candidate: Candidate) -> Candidate:
    spec = candidate.spec
    containers, init_containers = (
        tuple(replace(each, ports=tuple(x for x in each.ports if x.host_port != number)) for each in group)
        for group in (spec.containers, spec.init_containers)
    )
    return candidate.with_spec(containers=containers, init_containers=init_containers, host_network=False)

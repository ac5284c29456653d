"""What a driver hears of pods and containers through NRI, and how it adjusts a container."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from kubedevice.sdk.api.grants import Grant


@dataclass(frozen=True, kw_only=True)
class Pod:
    """A pod on this node, as the container runtime knows it."""

    uid: str
    namespace: str
    name: str
    network_namespace: str = ""
    """In the two sandbox methods, a path for `ip link set netns`, `nsenter` or `setns`.

    It is empty if the pod is in the host's network, or if the namespace is gone, as after a reboot.
    """
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Container:
    """A container that runs, or is being created. It is not limited in `cpus` or `memory_nodes` while that is empty."""

    id: str
    name: str
    pod: Pod
    grants: Sequence[Grant] = ()
    cpus: frozenset[int] = frozenset()
    memory_nodes: frozenset[int] = frozenset()
    others: "Sequence[Container]" = field(default=(), repr=False, compare=False)
    """The node's other containers. Their own `others` is empty."""


@dataclass(frozen=True, kw_only=True)
class Adjustment:
    """The CPUs and NUMA memory nodes that a container may use: the result of `adjust_container`.

    None leaves a setting as it is.
    """

    cpus: Collection[int] | None = None
    memory_nodes: Collection[int] | None = None
    others: "Mapping[str, Adjustment]" = field(default_factory=dict)
    """For other containers, by id. What their own calls set comes first."""

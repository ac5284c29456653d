"""What operators add to the pods that they make."""

from itertools import chain

from msgspec.structs import replace

from kubedevice.model.core import Container, ContainerPort, PodSpec, Resources
from kubedevice.model.quantity import Quantity
from kubedevice.model.validation import pods
from kubedevice.model.volumes import ClaimSource, Volume


def resources(cpu: str, memory: str, cpu_limit: str = "", memory_limit: str = "") -> Resources:
    """A limit that is left out equals the request."""
    return Resources(
        limits={"cpu": Quantity.parse(cpu_limit or cpu), "memory": Quantity.parse(memory_limit or memory)},
        requests={"cpu": Quantity.parse(cpu), "memory": Quantity.parse(memory)},
    )


def with_containers(spec: PodSpec, *containers: Container) -> PodSpec:
    return replace(spec, containers=(*spec.containers, *containers))


def with_init_container(spec: PodSpec, container: Container) -> PodSpec:
    return replace(spec, init_containers=(*spec.init_containers, container))


def with_volume_claim(spec: PodSpec, volume: str, claim: str) -> PodSpec:
    return replace(spec, volumes=(*spec.volumes, Volume(name=volume, persistent_volume_claim=ClaimSource(claim))))


def with_port(container: Container, name: str, number: int) -> Container:
    """With `hostNetwork` the port is taken on the node, so that two such pods cannot share one."""
    return replace(container, ports=(*container.ports, ContainerPort(name, number)))


def refusal_of(name: str, spec: PodSpec) -> str:
    """Why the API server refuses the finished pods of that pod set, or nothing."""
    problem = next(chain(pods.pod_spec(("spec",), spec), pods.new_pod_spec(("spec",), spec)), None)
    return f'the API server refuses the pods of "{name}": {problem}' if problem else ""

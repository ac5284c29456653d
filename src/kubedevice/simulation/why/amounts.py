"""Shows and lowers what a pod's containers request."""

from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from kubedevice.model.core import Container, PodSpec, Resources
from kubedevice.model.names import is_extended_resource
from kubedevice.model.quantity import NANO, Notation, Quantity
from kubedevice.model.resources import container_requests
from kubedevice.simulation.why.candidate import Candidate, Change, FixSequence

_MEBI = NANO << 20


def _is_in_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")


def amount_of(resource: str, nanos: int) -> Quantity:
    """Rounded down to what people write: mebibytes, millicores or whole devices."""
    unit = NANO // 1000 if resource == "cpu" else _MEBI if _is_in_bytes(resource) and nanos >= _MEBI else NANO
    return Quantity(nanos - nanos % unit, Notation.BINARY if _is_in_bytes(resource) else Notation.DECIMAL)


def lowering(spec: PodSpec, resource: str, total: int) -> FixSequence:
    """To `total` for the pod. Containers that run together shrink in proportion, or the largest alone if that does."""
    total -= spec.overhead[resource].nanos if resource in spec.overhead else 0
    asked = {each.name: container_requests(each).get(resource, 0) for each in (*spec.init_containers, *spec.containers)}
    early = [each.name for each in spec.init_containers if not each.is_sidecar]
    lasting = {name: amount for name, amount in asked.items() if name not in early}
    lowered = {name: total for name in early if asked[name] > total}
    if (excess := sum(lasting.values()) - total) > 0:
        largest = max(lasting, key=lasting.__getitem__)
        shares = {name: amount * total // sum(lasting.values()) for name, amount in lasting.items() if amount}
        lowered |= {largest: lasting[largest] - excess} if lasting[largest] > 2 * excess or len(shares) == 1 else shares
    amounts = {name: amount_of(resource, nanos) for name, nanos in lowered.items()}
    if not amounts or min(each.nanos for each in amounts.values()) <= 0:
        return []
    steps = (
        f"in container {name}, ask for {each} of {resource}, not {amount_of(resource, asked[name])}"
        for name, each in amounts.items()
    )
    return [Change(", and ".join(steps), partial(_with_amounts, resource, resource, amounts))]


def renaming(spec: PodSpec, old: str, new: str) -> FixSequence:
    asked = {each.name: container_requests(each).get(old, 0) for each in (*spec.init_containers, *spec.containers)}
    amounts = {name: Quantity(nanos) for name, nanos in asked.items() if nanos}
    return [Change(f"ask for {new}, not {old}", partial(_with_amounts, old, new, amounts))]


def _with_amounts(old: str, new: str, amounts: Mapping[str, Quantity], candidate: Candidate) -> Candidate:
    def edited(container: Container) -> Container:
        if container.name not in amounts:
            return container
        limits, requests = container.resources.limits, container.resources.requests
        if is_extended_resource(old):
            limits, requests = ({k: v for k, v in each.items() if k != old} for each in (limits, requests))
            limits |= {new: amounts[container.name]}
        return replace(
            container,
            resources=Resources(limits, requests | {new: amounts[container.name]}, container.resources.claims),
        )

    spec = candidate.spec
    return candidate.with_spec(
        containers=tuple(map(edited, spec.containers)), init_containers=tuple(map(edited, spec.init_containers))
    )

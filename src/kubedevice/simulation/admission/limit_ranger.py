"""The LimitRanger plugin, which gives containers their namespace's defaults, and holds pods and claims to bounds."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.core import Container, Pod, PodSpec, Resources
from kubedevice.model.names import is_extended_resource
from kubedevice.model.policy import LimitRange, LimitRangeItem
from kubedevice.model.quantity import NANO, Quantity
from kubedevice.model.resources import container_requests, pod_limits, pod_requests, quantity_of
from kubedevice.model.storage import PersistentVolumeClaim
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.simulation.admission.refusal import Refused

CODE = "limit-range"
ANNOTATION = "kubernetes.io/limit-ranger"
_ANNOTATED = re.compile(r"(?:set:|;) ([^;]+) (request|limit) for (?:init )?container ([^;]+)")
_MILLI = NANO // 1000
_POD_LEVEL = ("cpu", "memory")

Amounts = Mapping[str, Quantity]


class Default(NamedTuple):
    """A `request` or `limit`, as `field` says, that a LimitRange gives a container."""

    source: LimitRange
    container: str
    field: str
    resource: str
    amount: Quantity


class _Violation(NamedTuple):
    message: str
    resource: str
    request: Quantity | None = None
    """With `limit`, the nearest amounts that keep the bound."""
    limit: Quantity | None = None


def _defaults_of(source: LimitRange) -> dict[tuple[str, str], Quantity]:
    """What it gives a container that states nothing, by field and resource."""
    return {
        (field, name): amount
        for item in source.spec.limits
        for field, amounts in (("limit", item.default_limits), ("request", item.default_requests))
        for name, amount in amounts.items()
    }


def _offers(ranges: Sequence[LimitRange]) -> dict[tuple[str, str], tuple[LimitRange, Quantity]]:
    return {key: (each, amount) for each in reversed(ranges) for key, amount in _defaults_of(each).items()}


def defaults_for(spec: PodSpec, ranges: Sequence[LimitRange]) -> list[Default]:
    """What the pod's containers leave out and the ranges supply. A stated limit is also the request."""
    return [
        Default(source, container.name, field, name, amount)
        for (field, name), (source, amount) in _offers(ranges).items()
        for container in (*spec.containers, *spec.init_containers)
        if name not in container.resources.limits and (field == "limit" or name not in container.resources.requests)
    ]


def disagreement(defaults: Sequence[Default], ranges: Sequence[LimitRange]) -> str:
    """The API server goes through a namespace's ranges in no fixed order, so two defaults leave the pod's open."""
    for other in ranges[1:]:
        offers = _defaults_of(other)
        for each in defaults:
            if offers.get((each.field, each.resource), each.amount) != each.amount:
                return (
                    f"the LimitRanges {each.source.full_name} and {other.full_name} have different defaults for the "
                    f"{each.resource} {each.field}, and either may apply; state it in container {each.container}"
                )
    return ""


def with_defaults(spec: PodSpec, defaults: Sequence[Default]) -> PodSpec:
    if not defaults:
        return spec
    if spec.resources and spec.resources.limits:
        # The pod's own requests are derived from its containers as they were written.
        totals = pod_requests(replace(spec, overhead={}))
        derived = {name: quantity_of(totals[name]) for name in _POD_LEVEL if name in totals}
        spec = replace(spec, resources=replace(spec.resources, requests=derived | spec.resources.requests))
    added: dict[tuple[str, str], dict[str, Quantity]] = {}
    for each in defaults:
        added.setdefault((each.container, each.field), {})[each.resource] = each.amount

    def filled(container: Container) -> Container:
        given, name = container.resources, container.name
        requests = given.limits | given.requests | added.get((name, "request"), {})
        limits = given.limits | added.get((name, "limit"), {})
        return replace(container, resources=replace(given, limits=limits, requests=requests))

    containers, init_containers = (tuple(map(filled, each)) for each in (spec.containers, spec.init_containers))
    return replace(spec, containers=containers, init_containers=init_containers)


def annotations_for(spec: PodSpec, defaults: Sequence[Default]) -> dict[str, str]:
    """The record that the plugin leaves on a pod of the defaults that it gave."""
    parts = [
        f"{', '.join(names)} {field} for {kind} {container.name}"
        for kind, containers in (("container", spec.containers), ("init container", spec.init_containers))
        for container in (containers if defaults else ())
        for field in ("request", "limit")
        if (names := sorted(x.resource for x in defaults if (x.container, x.field) == (container.name, field)))
    ]
    return {ANNOTATION: f"LimitRanger plugin set: {'; '.join(parts)}"} if parts else {}


def recorded_defaults(pod: Pod, ranges: Sequence[LimitRange]) -> list[Default]:
    """The defaults that an admitted pod's annotation records, as far as one of the ranges still has them."""
    offers = _offers(ranges)
    return [
        Default(offer[0], container, field, name, offer[1])
        for names, field, container in _ANNOTATED.findall(pod.metadata.annotations.get(ANNOTATION, ""))
        for name in names.split(", ")
        if (offer := offers.get((field, name)))
    ]


def validate_defaults(spec: PodSpec, defaults: Sequence[Default]) -> None:
    """Raises Refused if a default is at odds with what the pod states."""
    places = {
        container.name: (f"spec.{field}[{index}].resources", container.resources)
        for field, containers in (("containers", spec.containers), ("initContainers", spec.init_containers))
        for index, container in enumerate(containers if defaults else ())
    }
    for each in defaults:
        (path, own), name = places[each.container], each.resource
        request, limit = own.requests[name], own.limits.get(name)
        is_exact = is_extended_resource(name) or name.startswith("hugepages-")
        if limit is None and is_exact:
            message = f"{path}.limits: Required value: Limit must be set for non overcommitable resources"
        elif limit is not None and (request != limit if is_exact else request > limit):
            relation = "equal to" if is_exact else "less than or equal to"
            message = f'{path}.requests: Invalid value: "{request}": must be {relation} {name} limit of {limit}'
        elif not (message := _beyond_pod_level(spec, each)):
            continue
        fix = stating(each.container, name, request, request)
        raise Refused(CODE, message, each.source, [[fix]], is_invalid=True)


def _beyond_pod_level(spec: PodSpec, default: Default) -> str:
    if not spec.resources:
        return ""
    name = default.resource
    if default.field == "limit":
        if default.amount > (limit := spec.resources.limits.get(name, default.amount)):
            where = f"spec.containers[{default.container}].resources.limits[{name}]"
            return f'{where}: Invalid value: "{default.amount}": must be less than or equal to pod limits of {limit}'
        return ""
    total = quantity_of(pod_requests(replace(spec, resources=None, overhead={})).get(name, 0))
    if total > (request := spec.resources.requests.get(name, total)):
        rule = f"must be greater than or equal to aggregate container requests of {total}"
        return f'spec.resources.requests[{name}]: Invalid value: "{request}": {rule}'
    return ""


def validate_pod(spec: PodSpec, source: LimitRange) -> None:
    """Raises Refused if a container, or the pod as a whole, is out of the range's bounds."""
    found: list[tuple[str, _Violation]] = []
    for item in source.spec.limits:
        for container in (*spec.containers, *spec.init_containers) if item.type == "Container" else ():
            own = container.resources
            found += ((container.name, each) for each in _violations(item, own.limits | own.requests, own.limits))
        if item.type == "Pod":
            totals = _totals(spec)
            found += (_in_largest_container(spec, each, *totals) for each in _violations(item, *totals))
    if found:
        fixes = [[stating(name, each.resource, each.request, each.limit)] for name, each in found if any(each[2:])]
        raise Refused(CODE, _aggregate([each.message for _, each in found]), source, fixes)


def validate_volume_claim(claim: PersistentVolumeClaim, source: LimitRange) -> None:
    """Raises Refused if the claim's size is out of the range's bounds."""
    requests, messages = claim.spec.resources.requests, list[str]()
    for item in (each for each in source.spec.limits if each.type == "PersistentVolumeClaim"):
        messages += (each.message for each in _too_low(item, requests, {}))
        for name, most in item.max.items():
            rule = f"maximum {name} usage per {item.type} is {most}"
            if name not in requests:
                messages.append(f"{rule}.  No request is specified")
            elif requests[name] > most:
                messages.append(f"{rule}, but request is {requests[name]}")
    if messages:
        raise Refused(CODE, _aggregate(messages), source, subject=f"the PersistentVolumeClaim {claim.name}")


def _totals(spec: PodSpec) -> tuple[Amounts, Amounts]:
    """The pod's requests and limits, without its overhead. A stated zero counts as stated."""
    spec, containers = replace(spec, overhead={}), (*spec.containers, *spec.init_containers)
    requests = {name: 0 for each in containers for name in container_requests(each)} | pod_requests(spec)
    limits = {name: 0 for each in containers for name in each.resources.limits} | pod_limits(spec)
    return {k: quantity_of(v) for k, v in requests.items()}, {k: quantity_of(v) for k, v in limits.items()}


def _in_largest_container(
    spec: PodSpec, violation: _Violation, requests: Amounts, limits: Amounts
) -> tuple[str, _Violation]:
    """Turns the amounts that the pod should have into those of one container, with the others as they are."""
    name, zero = violation.resource, Quantity(0)
    largest = max(spec.containers, key=lambda each: container_requests(each).get(name, 0))
    own = largest.resources
    request, limit = (
        total and max(zero, total - now.get(name, zero) + stated.get(name, zero))
        for total, now, stated in (
            (violation.request, requests, own.limits | own.requests),
            (violation.limit, limits, own.limits),
        )
    )
    return largest.name, violation._replace(request=request, limit=limit)


def _violations(item: LimitRangeItem, requests: Amounts, limits: Amounts) -> Iterator[_Violation]:
    yield from _too_low(item, requests, limits)
    for name, most in item.max.items():
        rule, request, limit = f"maximum {name} usage per {item.type} is {most}", requests.get(name), limits.get(name)
        lowered = most if request is not None and request > most else None
        if limit is None:
            yield _Violation(f"{rule}.  No limit is specified", name, lowered, most)
        elif limit > most:
            yield _Violation(f"{rule}, but limit is {limit}", name, lowered, most)
        elif lowered is not None:
            yield _Violation(f"{rule}, but request is {request}", name, lowered)
    for name, ratio in item.max_limit_request_ratio.items():
        rule = f"{name} max limit to request ratio per {item.type} is {ratio}"
        request, limit = requests.get(name), limits.get(name)
        if request is None or not request.nanos:
            yield _Violation(f"{rule}, but no request is specified or request is 0", name)
        elif limit is None or not limit.nanos:
            yield _Violation(f"{rule}, but no limit is specified or limit is 0", name, limit=request)
        elif limit.nanos * NANO > ratio.nanos * request.nanos:
            most_nanos = request.nanos * ratio.nanos // NANO
            allowed = quantity_of(most_nanos - most_nanos % (_MILLI if name == "cpu" else NANO))
            yield _Violation(f"{rule}, but provided ratio is {limit.nanos / request.nanos:f}", name, limit=allowed)


def _too_low(item: LimitRangeItem, requests: Amounts, limits: Amounts) -> Iterator[_Violation]:
    for name, least in item.min.items():
        rule, request, limit = f"minimum {name} usage per {item.type} is {least}", requests.get(name), limits.get(name)
        raised = least if limit is not None and limit < least else None
        if request is None:
            yield _Violation(f"{rule}.  No request is specified", name, least, raised)
        elif request < least:
            yield _Violation(f"{rule}, but request is {request}", name, least, raised)
        elif raised is not None:
            yield _Violation(f"{rule}, but limit is {limit}", name, limit=raised)


def _aggregate(messages: list[str]) -> str:
    distinct = list(dict.fromkeys(messages))
    return distinct[0] if len(distinct) == 1 else f"[{', '.join(distinct)}]"


def stating(container: str, resource: str, request: Quantity | None, limit: Quantity | None) -> Change:
    """Writes a request, a limit or both into a container."""
    if is_extended_resource(resource):
        request = limit = limit or request
    amounts = [f"{field} to {amount}" for field, amount in (("request", request), ("limit", limit)) if amount]
    what = f"request and limit to {limit}" if request == limit else " and its ".join(amounts)
    stated = Resources({resource: limit} if limit else {}, {resource: request} if request else {})
    return Change(
        f"in container {container}, set the {resource} {what}",
        partial(_with_stated, container, stated),
        FixKind.STATE_AMOUNT,
    )


def _with_stated(name: str, stated: Resources, candidate: Candidate) -> Candidate:
    def edited(container: Container) -> Container:
        own = container.resources
        merged = Resources(own.limits | stated.limits, own.requests | stated.requests, own.claims)
        return replace(container, resources=merged) if container.name == name else container

    spec = candidate.spec
    return candidate.with_spec(
        containers=tuple(map(edited, spec.containers)), init_containers=tuple(map(edited, spec.init_containers))
    )

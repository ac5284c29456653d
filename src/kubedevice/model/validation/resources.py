"""Validation of the resources that containers and whole pods ask for."""

from collections.abc import Mapping
from functools import lru_cache

from msgspec.structs import replace

from kubedevice.model import names
from kubedevice.model.core import PodSpec, Resources
from kubedevice.model.problems import FieldPath, MapKey, forbidden, invalid, required, unsupported
from kubedevice.model.quantity import NANO, Quantity
from kubedevice.model.resources import pod_level_requests, pod_limits, quantity_of, requests_of_containers
from kubedevice.model.validation import rules
from kubedevice.model.validation.rules import Problems

_STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_HUGE_PAGES = "hugepages-"
COUNTED = (
    "configmaps",
    "persistentvolumeclaims",
    "pods",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
    "services.loadbalancers",
    "services.nodeports",
)
"""The standard resources that are numbers of objects."""


@lru_cache(maxsize=4096)
def container_resource_name(text: str) -> str:
    if text.startswith("requests.") and names.is_extended_resource(text):
        return 'must not begin with "requests.", which is for quotas'
    if "/" in text or text in _STANDARD_RESOURCES or text.startswith(_HUGE_PAGES):
        return names.label_key(text)
    return "must be cpu, memory, ephemeral-storage, hugepages-<size>, or have a domain, as in example.com/gpu"


def _amount_flaw(name: str, given: Quantity) -> str:
    if given.nanos < 0:
        return "must not be negative"
    is_split = given.nanos % NANO and (names.is_extended_resource(name) or name in COUNTED)
    return "must be a whole number" if is_split else ""


def amount(path: FieldPath, name: str, given: Quantity) -> Problems:
    if flaw := _amount_flaw(name, given):
        yield invalid(path, given, flaw)


def requirements(path: FieldPath, resources: Resources) -> Problems:
    for field, amounts in (("limits", resources.limits), ("requests", resources.requests)):
        for name, given in amounts.items():
            if container_resource_name(name) or _amount_flaw(name, given):
                yield from rules.name((*path, field, MapKey(name)), name, container_resource_name)
                yield from amount((*path, field, MapKey(name)), name, given)
    for name, given in resources.requests.items():
        limit, is_extended = resources.limits.get(name), names.is_extended_resource(name)
        if is_extended and limit is None:
            yield required((*path, "limits"), f"the extended resource {name} needs a limit equal to its request")
        elif is_extended and given != limit:
            yield invalid((*path, "requests", MapKey(name)), given, "an extended resource needs an equal limit")
        elif limit is not None and given.nanos > limit.nanos:
            yield invalid((*path, "requests", MapKey(name)), given, f"must not exceed the limit of {limit}")


def huge_pages(path: FieldPath, resources: Resources) -> Problems:
    asked = resources.limits | resources.requests
    if not (sizes := [name for name in asked if name.startswith(_HUGE_PAGES)]):
        return
    if "cpu" not in asked and "memory" not in asked:
        yield forbidden(path, "huge pages need a request or limit of cpu or memory beside them")
    for name in sizes:
        limit, request = resources.limits.get(name), resources.requests.get(name)
        for field, given in (("limits", limit), ("requests", request)):
            if given is not None and not _is_whole_pages(name, given):
                yield invalid((*path, field, MapKey(name)), given, f"must be a whole number of {name}")
        if limit is None:
            yield required((*path, "limits"), f"{name} needs a limit equal to its request")
        elif request is not None and request < limit:
            yield invalid((*path, "requests", MapKey(name)), request, "huge pages need an equal limit")


def _is_whole_pages(name: str, given: Quantity) -> bool:
    try:
        size = Quantity.parse(name.removeprefix(_HUGE_PAGES))
    except ValueError:
        return False
    return size.nanos > 0 and size.nanos % NANO == 0 and int(given) % int(size) == 0


def overhead(path: FieldPath, amounts: dict[str, Quantity]) -> Problems:
    """It follows the rules for a container's limits."""
    for problem in (*requirements(path, Resources(amounts)), *huge_pages(path, Resources(amounts))):
        yield problem._replace(path=(*path, *problem.path[len(path) + 1 :]))


def pod_level(path: FieldPath, spec: PodSpec, own: Resources) -> Problems:
    """The rules for a pod's own `resources`, beyond those for a container's. `path` is that of its spec."""
    here = (*path, "resources")
    if spec.os.name == "windows":
        yield forbidden(here, "a Windows pod cannot have pod-level resources")
        return
    for field, amounts in (("limits", own.limits), ("requests", own.requests)):
        for name in amounts:
            if name not in ("cpu", "memory") and not name.startswith(_HUGE_PAGES) and not container_resource_name(name):
                problem = unsupported((*here, field, MapKey(name)), name, ("cpu", _HUGE_PAGES, "memory"))
                yield problem._replace(message=f"{problem.message}; it belongs under a container's resources")
    yield from huge_pages(here, own)
    yield from _covers((*here, "requests"), own.requests, _written_requests(spec))
    pages = {name: limit for name, limit in own.limits.items() if name.startswith(_HUGE_PAGES)}
    yield from _covers((*here, "limits"), pages, _limits_of_containers(spec))
    for index, container in enumerate(spec.containers):
        for name, limit in container.resources.limits.items():
            if limit > own.limits.get(name, limit):
                where = (*path, "containers", index, "resources", "limits", MapKey(name))
                yield invalid(where, limit, f"must not exceed the pod's limit of {own.limits[name]}")


def _covers(path: FieldPath, amounts: Mapping[str, Quantity], of_containers: Mapping[str, int]) -> Problems:
    for name, given in amounts.items():
        if name in of_containers and given.nanos < of_containers[name]:
            detail = f"must be at least the {quantity_of(of_containers[name])} of the containers together"
            yield invalid((*path, MapKey(name)), given, detail)


def _written_requests(spec: PodSpec) -> dict[str, int]:
    """In a template, a limit does not stand in for a request yet."""
    containers, init_containers = (
        tuple(replace(each, resources=Resources(requests=each.resources.requests)) for each in group)
        for group in (spec.containers, spec.init_containers)
    )
    return requests_of_containers(PodSpec(containers, init_containers))


def _limits_of_containers(spec: PodSpec) -> dict[str, int]:
    return pod_limits(PodSpec(spec.containers, spec.init_containers))


def defaulted_pod_level(spec: PodSpec, own: Resources) -> Problems:
    """What shows only once the API server has filled in a new pod's requests."""
    if any(pod_level(("spec",), spec, own)):
        return
    yield from _covers(("spec", "resources", "requests"), own.requests, requests_of_containers(spec))
    for name, nanos in pod_level_requests(spec).items():
        if name in own.limits and name not in own.requests and nanos > own.limits[name].nanos:
            detail = f"the containers together request more than the pod's limit of {own.limits[name]}"
            yield invalid(("spec", "resources", "requests", MapKey(name)), quantity_of(nanos), detail)

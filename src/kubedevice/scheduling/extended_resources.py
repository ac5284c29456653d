"""Extended resources that a DeviceClass serves: which class that is, and the requests that stand in for them."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from kubedevice.model.claims import ClaimSpec, DeviceClaim, ExactRequest, Request
from kubedevice.model.configuration import UNNAMED, Configuration
from kubedevice.model.core import PodSpec, RequestMapping
from kubedevice.model.quantity import NANO
from kubedevice.model.releases import EXTENDED_RESOURCE, Release
from kubedevice.model.resources import container_requests
from kubedevice.model.slices import CapacityRequirements, DeviceClass

IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"


def classes_by_resource(classes: Collection[DeviceClass], configuration: Configuration = UNNAMED) -> dict[str, str]:
    """The class that serves each extended resource. On a clash the newest wins, then the first by name."""
    if not configuration.enables(EXTENDED_RESOURCE):
        return {}
    by_name = sorted(classes, key=lambda each: each.name, reverse=True)
    losers_first = sorted(by_name, key=lambda each: each.metadata.creation_timestamp)
    named = {each.spec.extended_resource_name: each.name for each in losers_first if each.spec.extended_resource_name}
    if configuration.release.has_implicit_extended_resources or not configuration.is_named:
        named |= {IMPLICIT_RESOURCE + each.name: each.name for each in classes}
    return named


def capacity_of(device_class: DeviceClass) -> CapacityRequirements | None:
    """What each unit of the class's extended resource asks of a device, if it is not the whole of it."""
    return request.capacity if (request := device_class.spec.extended_resource_request) else None


class _Need(NamedTuple):
    """What one container asks of one resource."""

    position: int
    """The container's, counting the init containers first."""
    container: str
    resource: str
    request: str
    devices: int
    ends_early: bool
    """Whether it is an init container that ends before the next container starts."""


def extended_requests(
    spec: PodSpec, classes: Mapping[str, str], release: Release, capacities: Mapping[str, CapacityRequirements] = {}
) -> tuple[ClaimSpec, tuple[RequestMapping, ...]]:
    """The requests for the pod's resources that `classes` maps to a class, and which container uses each.

    `capacities` go by resource. The mappings begin with one for each request, in the same order.
    """
    needs, borrowed = list(_needs(spec, classes)), list[RequestMapping]()
    if release.reuses_devices_of_init_containers:
        needs, borrowed = _with_reuse(needs)
    requests = []
    for each in needs:
        class_name, capacity = classes[each.resource], capacities.get(each.resource)
        exactly = ExactRequest(class_name, allocation_mode="ExactCount", count=each.devices, capacity=capacity)
        requests.append(Request(each.request, exactly))
    own = (RequestMapping(each.container, each.resource, each.request) for each in needs)
    return ClaimSpec(DeviceClaim(tuple(requests))), (*own, *borrowed)


def _needs(spec: PodSpec, classes: Mapping[str, str]) -> Iterator[_Need]:
    for position, container in enumerate((*spec.init_containers, *spec.containers)):
        ends_early = position < len(spec.init_containers) and not container.is_sidecar
        for index, (resource, amount) in enumerate(sorted(container_requests(container).items())):
            if resource in classes and amount:
                request = f"container-{position}-request-{index}"
                yield _Need(position, container.name, resource, request, amount // NANO, ends_early)


def _with_reuse(needs: list[_Need]) -> tuple[list[_Need], list[RequestMapping]]:
    """An init container borrows the devices of the containers that start later and keep running.

    Those that this leaves short share one request for the most that any lacks.
    """
    lasting, short, borrowed = [each for each in needs if not each.ends_early], [], []
    for need in (each for each in needs if each.ends_early):
        lacking = need.devices
        for lender in lasting:
            if lacking > 0 and lender.resource == need.resource and lender.position > need.position:
                borrowed.append(RequestMapping(need.container, need.resource, lender.request))
                lacking -= lender.devices
        if lacking > 0:
            short.append(need._replace(devices=lacking))
    largest = {each.resource: each for each in sorted(short, key=lambda each: (each.devices, -each.position))}
    sharing = (each for each in short if each is not largest[each.resource])
    borrowed += (RequestMapping(each.container, each.resource, largest[each.resource].request) for each in sharing)
    return sorted([*lasting, *largest.values()], key=lambda each: each.request), borrowed

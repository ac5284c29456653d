"""Between 1.30's resource handles and modern allocations.

A claim's own parameters are the config for all requests, and a request's are the config that names it.
"""

from collections.abc import Collection, Iterator
from typing import Any

from kubedevice.model.alpha import v1alpha2
from kubedevice.model.claims import Allocation, AllocationConfig, DeviceAllocation, DeviceResult
from kubedevice.model.core import NodeSelector, NodeSelectorTerm, Requirement
from kubedevice.model.matching import only_node
from kubedevice.model.slices import Opaque


def request_name(driver: str, index: int, drivers: Collection[str]) -> str:
    """1.30's requests have only a position, in their driver's list."""
    return f"request-{index}" if len(drivers) == 1 else f"driver-{sorted(drivers).index(driver)}-request-{index}"


def opaque(driver: str, parameters: Any) -> list[Opaque]:
    """Nothing, unless they are an object."""
    return [Opaque(driver, parameters)] if isinstance(parameters, dict) else []


def modern_allocation(allocation: v1alpha2.Allocation, controller: str) -> Allocation:
    handles = [(each.driver_name, data) for each in allocation.resource_handles if (data := each.structured_data)]
    drivers = {driver for driver, _ in handles}
    results = [
        DeviceResult(request_name(driver, index, drivers), driver, data.node_name, result.named_resources.name)
        for driver, data in handles
        for index, result in enumerate(data.results)
        if result.named_resources
    ]
    config = (each for driver, data in handles for each in _config(driver, data, drivers))
    devices = DeviceAllocation(tuple(results), tuple(config))
    return Allocation(devices, allocation.available_on_nodes, controller=controller)


def _config(driver: str, data: v1alpha2.StructuredData, drivers: Collection[str]) -> Iterator[AllocationConfig]:
    yield from (AllocationConfig("FromClass", (), each) for each in opaque(driver, data.vendor_class_parameters))
    yield from (AllocationConfig("FromClaim", (), each) for each in opaque(driver, data.vendor_claim_parameters))
    for index, result in enumerate(data.results):
        for each in opaque(driver, result.vendor_request_parameters):
            yield AllocationConfig("FromClaim", (request_name(driver, index, drivers),), each)


def alpha_allocation(allocation: Allocation, shareable: bool) -> v1alpha2.Allocation:
    drivers = dict.fromkeys(each.driver for each in allocation.devices.results)
    handles = (v1alpha2.ResourceHandle(each, structured_data=_data(each, allocation.devices)) for each in drivers)
    return v1alpha2.Allocation(tuple(handles), _reach(allocation), shareable)


def _reach(allocation: Allocation) -> NodeSelector | None:
    """1.30 names a node by its label."""
    results = allocation.devices.results
    if results and allocation.node_selector == only_node(results[0].pool):
        return NodeSelector((NodeSelectorTerm((Requirement("kubernetes.io/hostname", "In", (results[0].pool,)),)),))
    return allocation.node_selector


def _data(driver: str, devices: DeviceAllocation) -> v1alpha2.StructuredData:
    own = [each for each in devices.results if each.driver == driver]
    parameters = {
        (each.source, *(each.requests if each.source == "FromClaim" else ())): each.opaque.parameters
        for each in devices.config
        if each.opaque.driver == driver
    }
    results = (
        v1alpha2.Result(parameters.get(("FromClaim", each.request)), v1alpha2.InstanceReference(each.device))
        for each in own
    )
    of_class, of_claim = parameters.get(("FromClass",)), parameters.get(("FromClaim",))
    return v1alpha2.StructuredData(of_class, of_claim, own[0].pool, tuple(results))

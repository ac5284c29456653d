"""What the API server holds before the first pod is submitted."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from msgspec import structs

from kubedevice.model.meta import Object
from kubedevice.placement.scenario import Scenario


def with_drivers(scenario: Scenario, drivers: Collection[str], node_name: str) -> tuple[Scenario, list[str]]:
    """Each driver publishes its own slices in place of the input's. Also returns warnings."""
    superseded = {(driver, node_name) for driver in drivers}
    slices = [each for each in scenario.slices if (each.spec.driver, each.spec.node_name) not in superseded]
    warnings = [
        f"the input's slices of {driver} on {node_name} are replaced by those that the driver publishes"
        for driver, _ in sorted(superseded & {(each.spec.driver, each.spec.node_name) for each in scenario.slices})
    ]
    return replace(scenario, slices=slices), warnings


def initial_objects(scenario: Scenario) -> Iterator[Object]:
    yield from (*scenario.namespaces, *scenario.nodes, *scenario.classes, *scenario.slices, *scenario.rules)
    yield from (*scenario.templates.values(), *scenario.claims.values())
    for pod in scenario.pods:
        if pod.spec.node_name:
            # One that is terminating still holds its devices, and is to keep them to the end of the run.
            yield structs.replace(pod, metadata=structs.replace(pod.metadata, deletion_timestamp=""))

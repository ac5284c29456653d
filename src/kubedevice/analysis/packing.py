"""Measures how much a plan places, so that one policy can be held against another."""

from collections import defaultdict
from collections.abc import Iterator

from kubedevice.allocator import Pool
from kubedevice.analysis.answers import Packing, Plan
from kubedevice.model.claims import DeviceResult
from kubedevice.model.names import is_extended_resource
from kubedevice.model.quantity import NANO
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot
from kubedevice.simulation.workloads import belongs_to_its_node, uses_devices


def packing(plan: Plan, snapshot: Snapshot) -> Packing:
    """`snapshot` is as the plan leaves it."""
    placed = [pod for pod in plan.pods if pod.fits and plan.is_asked_about(pod)]
    devices: dict[str, float] = defaultdict(float)
    # Pods that share a claim have the same results.
    held = (x for pod in placed for each in pod.allocations.values() for x in each.devices.results)
    for result in {(x.driver, x.pool, x.device, x.share_id): x for x in held if not x.admin_access}.values():
        if pool := snapshot.inventory.pools.get((result.driver, result.pool)):
            devices[result.driver] += _part(result, pool)
    for pod in placed:
        if node := snapshot.node_of.get(key := (pod.namespace, pod.name)):
            for name, amount in node.requests[key][0].items():
                if is_extended_resource(name) and not snapshot.is_from_class(name, node):
                    devices[name] += amount / NANO
    rounded = {name: round(amount, 2) for name, amount in sorted(devices.items()) if amount}
    return Packing(len(placed), rounded, sum(map(_is_in_use, snapshot.nodes.values())))


def _is_in_use(node: NodeInfo) -> bool:
    return any(uses_devices(pod) and not belongs_to_its_node(pod) for pod in node.pods.values())


def _part(result: DeviceResult, pool: Pool) -> float:
    """How much of a whole device it is: its largest part of any counter, times its largest part of any capacity."""
    specs = [each.spec for each in pool.slices]
    device = next((x for spec in specs for x in spec.devices if x.name == result.device), None)
    if device is None:
        return 1
    sets = {each.name: each.counters for spec in specs for each in spec.shared_counters}

    def of_counters() -> Iterator[float]:
        for use in device.consumes_counters:
            for name, taken in use.counters.items():
                if taken.value and (whole := sets.get(use.counter_set, {}).get(name)) and whole.value.nanos:
                    yield taken.value.nanos / whole.value.nanos

    sizes = {name: each.value.nanos for name, each in device.capacity.items()}
    of_capacity = (amount.nanos / sizes[name] for name, amount in result.consumed_capacity.items() if sizes.get(name))
    return max(of_counters(), default=1) * max(of_capacity, default=1)

"""Tries a drain's replacements in other orders, since kubectl evicts all the pods at once."""

from collections.abc import Sequence

from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.names import is_extended_resource
from kubedevice.model.quantity import NANO
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.queue import SchedulingQueue


def unlucky_pods(queue: SchedulingQueue, evicted: Sequence[Pod]) -> dict[NamespacedName, str]:
    """The pods that have a node, and would get none in some other order, each with a message. The queue is empty."""
    planner, keys = queue.planner, {pod.key for pod in evicted} - set(queue.gangs.gang_of if queue.gangs else ())
    pods = [pod for pod in planner.scenario.pods if pod.key in keys and pod.key in planner.snapshot.node_of]
    if len({(pod.namespace, pod.controller or pod.name) for pod in pods}) < 2:
        return {}
    by_size = sorted(pods, key=lambda pod: _size(pod, planner.snapshot))
    orders = {"smaller pods are": by_size, "larger pods are": by_size[::-1], "other pods are": pods[::-1]}
    found: dict[NamespacedName, str] = {}
    for first, order in orders.items():
        for pod in _left_pending(planner, order):
            found.setdefault(pod.key, f"it gets no node if {first} evicted first, and kubectl keeps to no order")
    return found


def _size(pod: Pod, snapshot: Snapshot) -> tuple[int, int, int]:
    """Its devices, CPU and memory."""
    requests = snapshot.node_of[pod.key].requests[pod.key][0]
    held = (snapshot.claims[key].status.allocation for key in pod.claim_keys() if key in snapshot.claims)
    devices = sum(len(each.devices.results) for each in held if each)
    devices += sum(amount // NANO for name, amount in requests.items() if is_extended_resource(name))
    return devices, requests.get("cpu", 0), requests.get("memory", 0)


def _left_pending(planner: Planner, order: Sequence[Pod]) -> list[Pod]:
    snapshot = planner.snapshot
    with snapshot.transaction():
        for pod in order:
            planner.delete(pod)
        # A pod has another turn if it is preempted, or if later pods may satisfy its affinity or its spread.
        waiting, tried = list(order), set[frozenset[NamespacedName]]()
        while waiting and (keys := frozenset(pod.key for pod in waiting)) not in tried:
            tried.add(keys)
            for pod in waiting:
                if (outcome := planner.decide(pod)).node:
                    planner.commit(pod, outcome)
            waiting = [pod for pod in order if pod.key not in snapshot.node_of]
        return waiting

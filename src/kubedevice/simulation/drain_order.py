"""Tries a drain's replacements in other orders, since kubectl evicts all the pods at once."""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import count, islice, permutations

from kubedevice.model.codec import content_key
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.names import is_extended_resource
from kubedevice.model.quantity import NANO
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.planner import Planner

_PLACEMENTS = 1000
"""How many the orders may take together. That is enough for every order of five pods."""


def pending_in_other_orders(planner: Planner, evicted: Sequence[Pod]) -> set[NamespacedName]:
    """The pods whose replacements have a node now, and would get none if they came in some other order."""
    keys = {pod.key for pod in evicted}
    pods = [pod for pod in planner.scenario.pods if pod.key in keys and pod.key in planner.snapshot.node_of]
    sizes = {pod.key: _size(pod, planner.snapshot) for pod in pods}
    if len({(x.namespace, x.controller or x.name, sizes[x.key], content_key(x.spec.node_selector)) for x in pods}) < 2:
        return set()
    by_size = sorted(pods, key=lambda pod: sizes[pod.key])
    return {pod.key for order in _orders(by_size) for pod in _left_pending(planner, order)}


def _orders(by_size: list[Pod]) -> Iterator[Sequence[Pod]]:
    most = _PLACEMENTS // len(by_size)
    if most >= len(by_size) and math.factorial(len(by_size)) <= most:
        yield from permutations(by_size)
    else:
        # The first is the worst for a scheduler that spreads.
        yield from (by_size, by_size[::-1])
        yield from islice((random.Random(seed).sample(by_size, len(by_size)) for seed in count()), most)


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

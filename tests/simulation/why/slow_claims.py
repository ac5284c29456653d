"""Claims that fit, and that a depth-first search takes very long over."""

from tests.simulation.why.cases import NUMA, wanting
from tests.support.manifests import A, device, wish

_GPUS = [device(f"gpu-{i}", {"fast": i < 12, "kind": "gpu", "numa": i // 12}) for i in range(24)]
_NIC = device("nic", {"fast": False, "kind": "nic", "numa": 1})


def greedy_first(order=(0, 1), narrower=None):
    """The first request takes the devices that the second needs."""
    wishes = [wish(12, narrower), wish(12, f"{A}.fast")]
    return wanting(_GPUS, *(wishes[each] for each in order))


def nic_last(order=(0, 1), narrower=None):
    """Only the second NUMA node has a NIC."""
    wishes = [wish(12, " && ".join(filter(None, [f'{A}.kind == "gpu"', narrower]))), wish(1, f'{A}.kind == "nic"')]
    return wanting([*_GPUS, _NIC], *(wishes[each] for each in order), constraints=[{"matchAttribute": NUMA}])

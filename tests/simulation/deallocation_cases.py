"""Pods whose claims are allocated out of their reach. tests/real/test_deallocation.py puts them to a real scheduler."""

from tests.support.manifests import claim, device_class, gpus, holding, node, pod, resource_slice, wish

CLOSED = node(taints=[{"key": "closed", "effect": "NoSchedule"}])
FIRST = device_class(), resource_slice(gpus(2))
SECOND = node("node-2"), resource_slice(gpus(2), "node-2")
IDLE = holding("c", "gpu-1")

# The objects, of which the pod p is the last; its node; and the devices that the claim c has in the end.
CASES = {
    "out of reach": ([CLOSED, *FIRST, *SECOND, IDLE, pod("p", ["c"])], "node-2", ["node-2/gpu-0"]),
    "within reach": ([node(), *FIRST, *SECOND, IDLE, pod("p", ["c"])], "node-1", ["node-1/gpu-1"]),
    "two claims": (
        [CLOSED, *FIRST, *SECOND, IDLE, holding("d", "gpu-0"), pod("p", ["c", "d"])],
        "node-2",
        ["node-2/gpu-0"],
    ),
    "in vain": ([CLOSED, *FIRST, node("node-2"), IDLE, pod("p", ["c"])], "", []),
    "no node gets as far as the claim": ([CLOSED, *FIRST, IDLE, pod("p", ["c"])], "", ["node-1/gpu-1"]),
    "another claim fails first": (
        [CLOSED, *FIRST, *SECOND, IDLE, claim("d", wish(3)), pod("p", ["c", "d"])],
        "",
        ["node-1/gpu-1"],
    ),
}

import pytest

from kubedevice.scheduling.profile import ScoringStrategy
from tests.support.manifests import node, pod, running
from tests.support.scheduling import container, fitting, scores_of

NPU = "example.com/npu"
NODE = node(room={"cpu": "1", "memory": "1000Mi", NPU: "4"})


def asking(**requests):
    return {"containers": [container(**requests)]}


def resizing(reason, actual, allocated):
    """A pod whose spec now asks for 500m."""
    held = {"name": "main", "resources": {"requests": {"cpu": actual}}, "allocatedResources": {"cpu": allocated}}
    pending = {"type": "PodResizePending", "status": "True", "reason": reason}
    return running("old", status={"containerStatuses": [held], "conditions": [pending]}, **asking(cpu="500m"))


FILTERS = {
    "a deferred resize holds the new amount": ([resizing("Deferred", "100m", "100m")], asking(cpu="501m"), False),
    "an infeasible one does not": ([resizing("Infeasible", "100m", "100m")], asking(cpu="900m"), True),
    "a shrinking pod holds the old amount": ([resizing("Deferred", "700m", "500m")], asking(cpu="301m"), False),
    "or what the kubelet has allocated": ([resizing("Deferred", "500m", "700m")], asking(cpu="301m"), False),
    "a pod that is being deleted holds its room": (
        [running("old", meta={"deletionTimestamp": "2024-01-01T00:00:00Z"}, **asking(cpu="1"))],
        asking(cpu="1m"),
        False,
    ),
    "nothing is asked of a node that is overfull": ([running("old", **asking(cpu="2"))], asking(cpu="0"), True),
    "fractions of a byte are rounded up": ([running("old", **asking(memory="0.1Mi"))], asking(memory="999.9Mi"), False),
    "a node that lists no ephemeral storage has none": ([], asking(**{"ephemeral-storage": "1Gi"}), False),
    "a pod's limit is its request": ([], {"resources": {"limits": {"cpu": "2"}}}, False),
    "unless its containers have one": ([], asking(cpu="1") | {"resources": {"limits": {"cpu": "2"}}}, True),
}


@pytest.mark.parametrize(("others", "spec", "fits"), FILTERS.values(), ids=FILTERS)
def test_filter(others, spec, fits):
    assert bool(fitting(NODE, *others, pod("new", **spec))) == fits


@pytest.mark.parametrize("profile", [{"ignored_resources": {NPU}}, {"ignored_resource_groups": {"example.com"}}])
def test_an_ignored_resource_does_not_refuse(profile):
    objects = NODE, pod("new", limits={NPU: "5"})
    assert (fitting(*objects), fitting(*objects, **profile)) == ("", "node-1")


NOTHING = asking(cpu="0", memory="0")
TWO = [container("a", cpu="200m"), container("b")]
SCORES = {
    "an absent request counts as 100m and 200Mi": (None, asking(), 85),
    "a request of zero as zero": (None, NOTHING, 100),
    "so do those of a running pod": (asking(), NOTHING, 85),
    "an init container counts if it asks for more": (
        None,
        NOTHING | {"initContainers": [container("i", cpu="500m")]},
        65,
    ),
    "a sidecar adds": (None, asking() | {"initContainers": [container("i", sidecar=True)]}, 70),
    "overhead adds": (NOTHING | {"overhead": {"cpu": "200m"}}, NOTHING, 90),
    "the new pod's own requests do not count": (None, asking() | {"resources": {"requests": {"cpu": "1"}}}, 85),
    "a running pod's do": (asking() | {"resources": {"requests": {"cpu": "500m"}}}, NOTHING, 65),
    "and then what one container requests has no default in another": (
        {"containers": TWO, "resources": {"requests": {"memory": "100Mi"}}},
        NOTHING,
        85,
    ),
    "what is overfull by the defaults scores 0": (asking(cpu="1", memory="0"), asking(memory="0"), 50),
}


@pytest.mark.parametrize(("old", "new", "score"), SCORES.values(), ids=SCORES)
def test_least_allocated(old, new, score):
    others = [running("old", **old)] if old else []
    assert scores_of("NodeResourcesFit", NODE, *others, pod("new", **new)) == [score]


EVEN = (("cpu", 1), ("memory", 1))
STRATEGIES = [
    (ScoringStrategy("LeastAllocated", (("cpu", 3), ("memory", 1))), 0, 78),
    (ScoringStrategy("MostAllocated"), 0, 32),
    (ScoringStrategy("MostAllocated", (("cpu", 1), (NPU, 3))), 0, 10),
    (ScoringStrategy("MostAllocated", (("cpu", 1), (NPU, 3))), 2, 40),
    (ScoringStrategy("RequestedToCapacityRatio", EVEN, ((0, 0), (100, 10))), 0, 33),
    (ScoringStrategy("RequestedToCapacityRatio", EVEN, ((20, 0), (50, 8))), 0, 80),
    (ScoringStrategy("RequestedToCapacityRatio", EVEN, ((0, 10), (70, 0))), 0, 54),
]


@pytest.mark.parametrize(("strategy", "npus", "score"), STRATEGIES)
def test_scoring_strategy(strategy, npus, score):
    new = pod("new", limits={"cpu": "100m", "memory": "550Mi", NPU: str(npus)})
    assert scores_of("NodeResourcesFit", NODE, new, scoring_strategy=strategy) == [score]

import pytest

from kubedevice.model.releases import RELEASES
from tests.support.manifests import node, pod, running
from tests.support.scheduling import scores_of

NPU = "example.com/npu"
THREE = {"balanced_resources": ("cpu", "memory", NPU)}
CASES = {
    "even": ({}, {"limits": {"cpu": "4", "memory": "4Gi"}}, {}, 100),
    "uneven, with no default for an absent request": ({}, {"limits": {"cpu": "4"}}, {}, 75),
    "the pod evens the node out": ({"memory": "4Gi"}, {"limits": {"cpu": "4"}}, {}, 100),
    "a pod that requests nothing is not scored": ({"memory": "4Gi"}, {}, {}, 0),
    "the pod's own requests count": ({}, {"resources": {"requests": {"cpu": "8"}}}, {}, 50),
    "a device counts if the pod wants one": ({}, {"limits": {NPU: "4"}}, THREE, 52),
    "and not otherwise": ({NPU: "4"}, {"limits": {"cpu": "4"}}, THREE, 75),
    "1.36 scores a gain": ({"memory": "4Gi"}, {"limits": {"cpu": "4"}}, {"release": RELEASES[36]}, 87),
    "and a loss": ({}, {"limits": {"cpu": "4"}}, {"release": RELEASES[36]}, 62),
}


@pytest.mark.parametrize(("held", "spec", "profile", "score"), CASES.values(), ids=CASES)
def test_score(held, spec, profile, score):
    objects = node(room={NPU: "4"}), running("old", limits=held), pod("new", **spec)
    assert scores_of("NodeResourcesBalancedAllocation", *objects, **profile) == [score]

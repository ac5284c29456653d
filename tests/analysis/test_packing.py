import pytest

import kubedevice
from tests.support.manifests import DRIVER, claim, device, device_class, gpus, node, pod, resource_slice, running, wish
from tests.support.policies import GPU

SHARED = [device("gpu-0", capacity={"memory": 80}, allowMultipleAllocations=True)]
HALVES = [device(f"half-{i}", uses={"card": {"memory": 40, "cores": 3}}) for i in range(2)]
CASES = {
    "whole": (resource_slice(gpus(4)), wish(3), 3),
    "a share": (resource_slice(SHARED), wish(capacity={"memory": "20"}), 0.25),
    "a partition": (resource_slice(HALVES, counters={"card": {"memory": 80, "cores": 7}}), wish(), 0.5),
}


@pytest.mark.parametrize(("published", "wanted", "devices"), CASES.values(), ids=CASES)
def test_a_claim_that_pods_share_counts_once_and_as_its_part_of_a_device(published, wanted, devices):
    pods = [pod(name, ["c"]) for name in "ab"]
    plan = kubedevice.plan(node(), device_class(), published, claim("c", wanted), pods, policy="pack")
    assert plan.packing == dict.fromkeys(("pack", "default"), kubedevice.Packing(2, {DRIVER: devices}, 1))


def test_only_what_is_asked_about_counts_as_placed():
    nodes = [node(name, room={GPU: "4"}) for name in "abc"]
    pods = [running("old", "a", limits={GPU: 1}), pod("new", limits={GPU: 2})]
    assert kubedevice.plan(nodes, pods, policy="pack").to_dict()["packing"] == {
        "pack": {"pods": 1, "devices": {GPU: 2}, "nodes": 1},
        "default": {"pods": 1, "devices": {GPU: 2}, "nodes": 2},
    }

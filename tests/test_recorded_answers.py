"""Scenarios with recorded answers.

`cases/random` has the answers of a brute-force search, each confirmed by kube-scheduler 1.34.3 or by upstream's 1.36.3
allocator, as it says. Those of `cases/hard` are true by construction. `cases/placement` has what Kubernetes 1.34.3 did
with one new pod: its verdict, best nodes, scores and victims. The public manifests are not ours to include.
"""

import json
from pathlib import Path

import pytest

import kubedevice

CASES = Path(__file__).with_name("cases")
PUBLIC = Path(__file__).parents[2] / "shared" / "cases" / "real"
if_present = pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public manifests are not beside this checkout")


def devices(allocations):
    return sorted(
        (claim, result["request"], result["driver"], result["pool"], result["device"])
        for claim, allocation in allocations.items()
        for result in allocation["devices"].get("results", [])
    )


@pytest.mark.parametrize(
    "folder", [CASES / "random", CASES / "hard", pytest.param(PUBLIC, marks=if_present)], ids=lambda each: each.name
)
def test_plan_agrees(folder):
    paths = sorted(folder.glob("*.answer.json"))
    assert paths
    for path in paths:
        answer = json.loads(path.read_text())
        plan = kubedevice.plan(path.parent / name for name in answer["files"]).to_dict()
        for pod, expected in zip(plan["pods"], answer["pods"], strict=True):
            assert (pod["name"], pod["verdict"]) == (expected["name"], expected["verdict"]), path.name
            if answer["compare"] == "devices" and "node" in pod:
                got = pod["node"], devices(pod["allocations"])
                assert got == (expected["node"], devices(expected["allocations"])), path.name


@pytest.mark.parametrize(
    "topic", ["admission", "affinity", "ports", "preemption", "quota", "scores", "spread", "volumes"]
)
def test_placement_agrees(topic):
    paths = sorted((CASES / "placement").glob(f"{topic}-*.answer.json"))
    assert paths
    for path in paths:
        answer = json.loads(path.read_text())
        [expected] = answer["pods"]
        pods = kubedevice.plan((path.parent / name for name in answer["files"]), release="1.34").to_dict()["pods"]
        [pod] = [
            each for each in pods if (each["namespace"], each["name"]) == (expected["namespace"], expected["name"])
        ]
        assert pod["verdict"] == expected["verdict"], path.name
        assert pod.get("node") in expected.get("nodes", [None]), path.name
        assert sorted(pod.get("preempts", [])) == expected.get("preempts", []), path.name

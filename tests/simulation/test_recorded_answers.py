"""Public manifests and random problems with the real scheduler's answers. They are not ours to keep in the project."""

import json
from pathlib import Path

import pytest

import kubedevice

CASES = Path(__file__).parents[3] / "shared" / "cases"


def devices(allocations):
    return sorted(
        (claim, result["request"], result["driver"], result["pool"], result["device"])
        for claim, allocation in allocations.items()
        for result in allocation["devices"].get("results", [])
    )


@pytest.mark.skipif(not CASES.is_dir(), reason="the recorded answers are not beside this checkout")
@pytest.mark.parametrize("folder", ["real", "random", "hard"])
def test_plan_agrees(folder):
    paths = sorted((CASES / folder).glob("*.answer.json"))
    assert paths
    for path in paths:
        answer = json.loads(path.read_text())
        plan = kubedevice.plan(path.parent / name for name in answer["files"]).to_dict()
        for pod, expected in zip(plan["pods"], answer["pods"], strict=True):
            assert (pod["name"], pod["verdict"]) == (expected["name"], expected["verdict"]), path.name
            if answer["compare"] == "devices" and "node" in pod:
                got = pod["node"], devices(pod["allocations"])
                assert got == (expected["node"], devices(expected["allocations"])), path.name

"""Public manifests and random problems with the real scheduler's answers. They are not ours to keep in the project."""

import json
from pathlib import Path

import pytest

from kubedevice.model.reading.files import read_files
from kubedevice.questions.inputs import gather
from kubedevice.model.codec import to_json
from kubedevice.placement.planning import Planner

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
        files = read_files(path.parent / name for name in answer["files"])
        scenario = gather(files, None, None).scenario(34)
        for (pod, outcome), expected in zip(Planner(scenario).place_all(), answer["pods"], strict=True):
            assert (pod.name, outcome.verdict) == (expected["name"], expected["verdict"]), path.name
            if answer["compare"] == "devices" and outcome.node:
                got = outcome.node, devices(to_json(outcome.allocations))
                assert got == (expected["node"], devices(expected["allocations"])), path.name

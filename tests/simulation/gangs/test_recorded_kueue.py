"""Holds our answers against what the real Kueue did. An answer's `source` names its revision."""

import json
from collections import Counter
from pathlib import Path

import pytest

import kubedevice

CASES = sorted((Path(__file__).parents[2] / "cases" / "kueue").glob("*.answer.json"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.name.removesuffix(".answer.json"))
def test_the_verdict_and_the_nodes_are_kueue_s(path):
    answer = json.loads(path.read_text())
    plan = kubedevice.plan([path.parent / name for name in answer["files"]])
    for expected in answer["workloads"]:
        [got] = (each for each in plan.workloads if each.name == expected["name"])
        assert (got.verdict, got.wanted) == (expected["verdict"], expected["wanted"])
        assert Counter(pod.node for pod in plan.pods if pod.name in got.pods and pod.fits) == expected.get("nodes", {})

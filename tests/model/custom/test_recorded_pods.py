"""Holds each kind's pods against those that its real controller made. An answer's `source` names the controller."""

import json
from pathlib import Path

import pytest

import kubedevice
from kubedevice.analysis.inputs import gather
from kubedevice.manifests.sources import files_of

CASES = sorted((Path(__file__).parents[2] / "cases" / "kinds").glob("*.answer.json"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.name.removesuffix(".answer.json"))
def test_the_pods_and_the_verdict_are_the_real_ones(path):
    answer = json.loads(path.read_text())
    files = [path.parent / name for name in answer["files"]]
    plans = {(each.kind, each.name): each for each in kubedevice.plan(files).workloads}
    pods = {pod.name: pod for pod in gather(files_of(files), None, None).scenario().pods}
    for expected in answer["workloads"]:
        got = plans[expected["kind"], expected["name"]]
        assert (got.verdict, got.wanted) == (expected["verdict"], expected["wanted"])
        if got.fits:
            assert sorted(got.pods) == sorted(pod["name"] for pod in expected["pods"])
        for pod in expected.get("pods", ()):
            assert pods[pod["name"]].metadata.labels == pod["labels"]

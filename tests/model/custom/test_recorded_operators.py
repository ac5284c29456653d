"""Holds our pods against those that the real operators made on Kubernetes 1.34.3."""

import json
from pathlib import Path

import pytest

from kubedevice.model.codec import encode
from kubedevice.model.problems import InputError
from tests.model.custom.operator_cases import CASES, summary
from tests.support.manifests import scenario_of

ANSWERS = json.loads((Path(__file__).parent / "operator_answers.json").read_text())
"""By case, the pods, or `refused` if the API server or a webhook did not store the object."""


def pods_of(objects):
    try:
        scenario = scenario_of(*objects)
    except InputError:
        return "refused"
    if any(job.outcome and job.outcome.verdict == "does-not-fit" for job in scenario.jobs.values()):
        return []
    return sorted((summary(encode(pod)) for pod in scenario.pods), key=json.dumps)


@pytest.mark.parametrize("name", CASES)
def test_the_pods_are_the_real_ones(name):
    assert pods_of(CASES[name]) == ANSWERS[name]

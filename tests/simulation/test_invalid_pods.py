import pytest

import kubedevice
from tests.model.objects import CONTAINER, deployment, pod

SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway", "matchLabelKeys": ["app"]}


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        (
            {"hostNetwork": True, "containers": [CONTAINER | {"ports": [{"containerPort": 80}] * 2}]},
            "ports[1].hostPort",
        ),
        (
            {"topologySpreadConstraints": [SPREAD | {"labelSelector": {"matchLabels": {"app": "sample"}}}]},
            "matchLabelKeys[0]",
        ),
    ],
)
@pytest.mark.parametrize("is_template", [False, True])
def test_a_pod_may_be_invalid_only_as_it_is_created(spec, field, is_template):
    bare = pod(**spec) | {"metadata": {"name": "sample", "labels": {"app": "sample"}}}
    [found] = kubedevice.plan(deployment(spec) if is_template else bare, explain=True).to_dict()["pods"]
    assert found["verdict"] == "does-not-fit"
    assert [(each["code"], field in each["message"]) for each in found["reasons"]] == [("invalid-pod", True)]

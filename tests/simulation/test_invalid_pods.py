import pytest

import kubedevice
from tests.model.objects import CONTAINER, deployment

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
def test_a_valid_template_may_make_pods_that_are_not(spec, field):
    [pod] = kubedevice.plan(deployment(spec), explain=True).to_dict()["pods"]
    assert pod["verdict"] == "does-not-fit"
    assert [(each["code"], field in each["message"]) for each in pod["reasons"]] == [("invalid-pod", True)]

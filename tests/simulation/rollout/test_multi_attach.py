"""A rolling update whose old and new pods share a volume."""

import pytest

import kubedevice
from tests.support.dumps import dump
from tests.support.rollouts import RECREATE, app, edit, gpu_nodes, rolling, stored
from tests.support.storage import pair

MODELS = {"volumes": [{"name": "models", "persistentVolumeClaim": {"claimName": "data"}}]}


@pytest.mark.parametrize(
    ("gpus", "mode", "strategy", "verdict"),
    [
        ((1, 1), "ReadWriteOnce", None, "undecided"),
        ((1, 1), "ReadWriteMany", None, "fits"),
        ((2, 0), "ReadWriteOnce", None, "fits"),
        ((1, 1), "ReadWriteOnce", RECREATE, "fits"),
        ((1, 1), "ReadWriteOnce", rolling(maxUnavailable=1), "fits"),
    ],
)
def test_a_volume_that_the_old_pod_keeps_on_another_node_leaves_the_rollout_open(gpus, mode, strategy, verdict):
    cluster = dump(*gpu_nodes(*gpus), *pair(modes=[mode]), *stored(app(1, **MODELS), "n0"))
    [found] = kubedevice.plan(cluster, [edit(1, fields=strategy, **MODELS)]).workloads
    assert found.verdict == verdict
    assert ("ReadWriteOnce claim data" in found.message) == (verdict == "undecided")

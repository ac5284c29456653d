"""What a workload keeps where its manifest is silent."""

import json

import pytest

import kubedevice
from kubedevice.model.meta import LAST_APPLIED
from tests.support.dumps import dump, redumped
from tests.support.rollouts import RECREATE, STATEFUL, app, edit, gpu_nodes, rolling, stored, updating

CAUTIOUS, PAUSED = rolling(maxUnavailable=0), {"paused": True}
CASES = {
    # The spec that was last applied, the stored workload, the manifest, and the answer on four GPUs.
    "replicas that were applied": ({"replicas": 0}, app(0), edit(None, gpus=8), "does-not-fit", 1),
    "replicas of an autoscaler": ({}, app(3), edit(None), "fits", 3),
    "a pause that was applied": (PAUSED, app(1, fields=PAUSED), edit(1), "fits", 1),
    "a pause that was patched in": ({}, app(1, fields=PAUSED), edit(1), "undecided", 1),
    "amounts that were applied": (CAUTIOUS, app(4, fields=CAUTIOUS), edit(4), "fits", 4),
    "amounts that were patched in": ({"strategy": {}}, app(4, fields=CAUTIOUS), edit(4), "does-not-fit", 4),
    "Recreate that was applied": (RECREATE, app(1, fields=RECREATE), edit(1, gpus=4), "does-not-fit", 1),
    "Recreate that was patched in": ({}, app(1, fields=RECREATE), edit(1, gpus=4), "fits", 1),
    "a partition": ({}, app(1, STATEFUL, updating(partition=5), gpus=3), edit(2, STATEFUL), "does-not-fit", 2),
    "a broken record": ([], app(4, fields=CAUTIOUS), edit(4), "undecided", 4),
}


@pytest.mark.parametrize("name", CASES)
def test_a_field_that_is_left_out(name):
    applied, before, after, *expected = CASES[name]
    workload, *rest = stored(before, *["n0"] * before["spec"]["replicas"])
    record = {"annotations": {LAST_APPLIED: json.dumps({"spec": applied})}}
    objects = [*gpu_nodes(4), workload | {"metadata": workload["metadata"] | record}, *rest]
    for cluster in (dump(*objects), redumped(*objects)):
        [found] = kubedevice.plan(cluster, after).workloads
        assert [found.verdict, found.wanted] == expected

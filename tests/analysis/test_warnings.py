"""`plan` and `why` warn only of what can bear on the answer."""

import pytest

import kubedevice
from tests.support.dumps import dump
from tests.support.manifests import claim, device, manifest, node, pod, resource_slice, running, template, wish

STORED = {"resourceVersion": "1"}
TEAM = {"namespace": "team"}
ADMIN = wish(adminAccess=True)
TAINTED = [device("gpu-0", taints=[{"key": "k", "effect": "NoSchedule"}])]


def job_set(meta):
    spec = {"template": {"spec": pod("p")["spec"]}}
    return {"apiVersion": "example.com/v1", "kind": "Training", "metadata": {"name": "t"} | meta, "spec": spec}


CASES = {
    "a namespace where none is declared": ([pod("q", meta=TEAM)], None),
    "the namespace of a running pod": ([manifest("Namespace", "a"), running("q", meta=TEAM | STORED)], None),
    "a namespace that may not exist": ([manifest("Namespace", "a"), pod("q", meta=TEAM)], "assuming it exists"),
    "a namespace that the cluster lacks": ([dump(), pod("q", meta=TEAM)], None),
    "a new claim with admin access": ([claim("c", ADMIN, meta=TEAM)], "allows admin access"),
    "a stored claim with admin access": ([claim("c", ADMIN, meta=TEAM | STORED)], None),
    "a stored template with admin access": (
        [template("t", ADMIN) | {"metadata": {"name": "t"} | TEAM | STORED}],
        "allows admin access",
    ),
    "a new slice that needs a gate": ([resource_slice(TAINTED)], "DRADeviceTaints"),
    "a stored slice that needs a gate": ([resource_slice(TAINTED) | {"metadata": {"name": "s"} | STORED}], None),
    "a new workload that we cannot expand": ([job_set({})], "cannot expand"),
    "a stored workload that we cannot expand": ([job_set(STORED)], None),
    "a stored pod whose node is gone": ([pod("q", meta=STORED, nodeName="gone")], None),
}


@pytest.mark.parametrize("name", CASES)
def test_warnings_about_the_rest_of_the_input(name):
    objects, expected = CASES[name]
    warnings = kubedevice.plan(*objects, node(), pod("p"), release="1.34").warnings
    assert [expected in each for each in warnings] == [True] if expected else not warnings

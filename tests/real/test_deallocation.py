"""Holds the deallocation of idle claims against a real kube-scheduler. Run it inside tools/realcluster.

Leave DRADeviceBindingConditions off. With it, 1.34 cannot reserve an allocation that lacks a timestamp, as ours do.
"""

import pytest

from tests.real.test_fixes import Cluster, until
from tests.simulation.deallocation_cases import CASES
from tests.support.manifests import claim
from tests.support.raw_api import raw_api

pytestmark = pytest.mark.real


@pytest.fixture
def cluster():
    with raw_api() as call:
        yield (cluster := Cluster(call))
        cluster.clear()


def is_settled(pod):
    """Bound, or refused with no claim left to deallocate."""
    conditions = pod["status"].get("conditions", [])
    return pod["spec"].get("nodeName") or any("still not schedulable" in x.get("message", "") for x in conditions)


@pytest.mark.parametrize(("objects", "where", "held"), CASES.values(), ids=CASES)
def test_what_becomes_of_the_pod_and_its_claim(cluster, objects, where, held):
    for each in objects:
        cluster.create(each)
    until(lambda: is_settled(cluster.get(objects[-1])))
    allocation = cluster.get(claim("c"))["status"].get("allocation", {"devices": {"results": []}})
    assert (cluster.node_of(objects[-1]) or "") == where
    assert [f"{each['pool']}/{each['device']}" for each in allocation["devices"]["results"]] == held

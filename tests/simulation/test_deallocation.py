import pytest

import kubedevice
from kubedevice.simulation.planner import Planner
from tests.simulation.deallocation_cases import CASES, CLOSED, FIRST, IDLE, SECOND
from tests.support.manifests import device_class, gpus, holding, node, pod, resource_slice, scenario_of
from tests.support.scheduling import outcome_of


@pytest.mark.parametrize(("objects", "where", "held"), CASES.values(), ids=CASES)
def test_what_becomes_of_the_pod_and_its_claim(objects, where, held):
    planner = Planner(scenario_of(*objects))
    [asking] = planner.scenario.pods
    if (outcome := planner.decide(asking)).node:
        planner.commit(asking, outcome)
    else:
        planner.leave_pending(asking)
    allocation = planner.snapshot.inventory.holdings.get(("default", "c"))
    results = allocation.devices.results if allocation else ()
    assert (outcome.verdict, outcome.node) == ("fits" if where else "does-not-fit", where)
    assert [f"{each.pool}/{each.device}" for each in results] == held


@pytest.mark.parametrize(("users", "where"), [(["new"], "node-2"), (["other"], ""), (["new", "other"], "")])
def test_a_reservation_for_another_pod_keeps_the_allocation(users, where):
    held, asking = holding("c", "gpu-1", reserved_for=users), pod("new", ["c"], meta={"uid": "uid-new"})
    assert outcome_of(CLOSED, *FIRST, *SECOND, held, asking).node == where


def test_a_profile_without_the_post_filter_keeps_it():
    assert outcome_of(CLOSED, *FIRST, *SECOND, IDLE, pod("new", ["c"]), deallocates=False).verdict == "does-not-fit"


def test_a_fix_counts_on_the_devices_that_were_freed():
    objects = CLOSED, device_class(), resource_slice(gpus(1)), node("node-2"), holding("c", "gpu-0"), pod("p", ["c"])
    fixes = [fix for each in kubedevice.plan(*objects, explain=True).pods[0].reasons for fix in each.fixes]
    assert fixes == ["let the pod tolerate the taint closed:NoSchedule (fits on node-1)"]


def test_an_order_that_decides_is_undecided():
    """Deallocating d lets the pod go to node-1. If c is drawn first, it cannot be allocated again."""
    both = holding("c", "gone-0", "gone-1"), holding("d", "gpu-0", pool="node-2")
    slices = resource_slice(gpus(1)), resource_slice(gpus(1), "node-2")
    outcome = outcome_of(node(), node("node-2"), device_class(), *slices, *both, pod("new", ["c", "d"]))
    assert (outcome.verdict, "random order" in outcome.message) == ("undecided", True)

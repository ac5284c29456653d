import pytest

from kubedevice.simulation.planner import Planner
from tests.support.manifests import device_class, gpus, node, place, pod, resource_slice, scenario_of, template, wish


def state(snapshot):
    nodes = {name: (dict(each.left), set(each.pods)) for name, each in snapshot.nodes.items()}
    free = [each.held_whole for each in snapshot.inventory.slices]
    emptiest = [each.name for each in snapshot.emptiest_first(snapshot.all_nodes)]
    return nodes, free, emptiest, dict(snapshot.claims), set(snapshot.node_of), snapshot.generation


@pytest.fixture
def planner():
    world = device_class(), node("a"), node("b"), resource_slice(gpus(2), "a"), template("t", wish())
    return Planner(scenario_of(*world, *(pod(name, templates=["t"], limits={"cpu": "1"}) for name in "pqr")))


def test_transactions_nest_and_undo_everything(planner):
    snapshot, (p, q, r) = planner.snapshot, planner.scenario.pods
    [held] = place(planner, p).claims.values()
    outside = state(snapshot)
    with snapshot.transaction():
        place(planner, q)
        between = state(snapshot)
        assert planner.decide(r).verdict == "does-not-fit"
        with snapshot.transaction():
            snapshot.remove_pod(p.key)
            snapshot.set_allocation(held.key, None)
            assert place(planner, r).verdict == "fits"
            assert state(snapshot) not in (between, outside)
        assert state(snapshot) == between
        assert planner.decide(r).verdict == "does-not-fit"
    assert state(snapshot) == outside
    assert planner.decide(r).verdict == "fits"


def test_an_error_undoes_a_transaction_too(planner):
    def fail():
        with planner.snapshot.transaction():
            place(planner, planner.scenario.pods[0])
            raise KeyError

    before = state(planner.snapshot)
    with pytest.raises(KeyError):
        fail()
    assert state(planner.snapshot) == before

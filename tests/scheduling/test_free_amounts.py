import random

import pytest

from kubedevice.model.quantity import NANO
from kubedevice.scheduling.free_amounts import FreeAmounts, is_short_of
from kubedevice.scheduling.snapshot import union
from kubedevice.simulation.planner import Planner
from tests.support.manifests import node, pod, scenario_of

GPU = "example.com/gpu"


@pytest.mark.parametrize("resource", ["cpu", GPU])
def test_the_order_follows_pods_that_come_and_go(resource):
    dice = random.Random(1)
    nodes = [node(f"n{i}", room={resource: str(dice.randint(0, 9))} if i % 7 else {}) for i in range(60)]
    pods = [pod(f"p{i}", limits={resource: str(dice.randint(1, 3))}) for i in range(80)]
    planner = Planner(scenario_of(*nodes, *pods))
    snapshot, every = planner.snapshot, list(planner.snapshot.nodes.values())
    free = snapshot.shared(FreeAmounts, resource)

    def check():
        amount = dice.randint(1, 5) * NANO
        assert free.short_of(amount) == union(x.bit for x in every if is_short_of(x, resource, amount))
        counts = {x.name: copies for copies, having in free.by_copies(amount, 3) for x in snapshot.list_nodes(having)}
        assert counts == {x.name: n for x in every if resource in x.left and (n := x.left[resource] // amount) <= 3}

    for each in planner.scenario.pods:
        with snapshot.transaction():
            snapshot.add_pod(each, dice.choice(every).name)
            check()
        check()
        snapshot.add_pod(each, dice.choice(every).name)

import random

import pytest

from tests.support.gangs import fleet, job, nodes_of, planned
from tests.support.manifests import running


@pytest.mark.parametrize("seed", range(40))
def test_counts_rule_out_no_domain_that_takes_the_gang(seed):
    """Each domain is also tried without a gang, through a nodeSelector."""
    dice = random.Random(seed)
    racks = {rack: [dice.randint(0, 5) for _ in range(dice.randint(1, 3))] for rack in "abcde"}
    busy = [running(f"busy-{rack}", f"{rack}0", limits={"cpu": str(dice.randint(0, 8))}) for rack in racks]
    apart = {"labelSelector": {"matchLabels": {"app": "w"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    spec = {"limits": {"cpu": str(dice.randint(1, 4))}} | dice.choice([{}, {"affinity": affinity}])
    size, objects = (dice.randint(2, 5), dice.choice([1, 2])), [*fleet(**racks), *busy]
    taking = {rack for rack in racks if planned(*objects, job(*size, nodeSelector={"rack": rack}, **spec)).fits}
    plan = planned(*objects, job(*size, **spec), within="rack")
    chosen = {name[0] for name in nodes_of(plan, "w")}
    assert (plan.fits, len(chosen)) == (bool(taking), int(bool(taking)))
    assert chosen <= taking

import pytest

from tests.support.manifests import node, pod
from tests.support.scheduling import scores_of


def avoided(name, *keys):
    return node(name, taints=[{"key": each, "effect": "PreferNoSchedule"} for each in keys])


@pytest.mark.parametrize(
    ("tolerations", "scores"),
    [
        ([], [300, 201, 0]),
        ([{"key": "x", "operator": "Exists"}], [300, 300, 0]),
        ([{"key": "y", "effect": "PreferNoSchedule"}], [300, 150, 0]),
        ([{"key": "x", "effect": "NoSchedule"}], [300, 201, 0]),
        ([{"operator": "Exists"}], [300, 300, 300]),
    ],
)
def test_score(tolerations, scores):
    nodes = avoided("a"), avoided("b", "x"), avoided("c", "x", "y", "z")
    assert scores_of("TaintToleration", *nodes, pod("new", tolerations=tolerations)) == scores

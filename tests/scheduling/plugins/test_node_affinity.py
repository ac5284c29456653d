import pytest

from kubedevice.model.codec import from_json
from kubedevice.model.core import NodeAffinity
from tests.support.manifests import node, pod
from tests.support.random_placement import PREFERRED, REQUIRED
from tests.support.scheduling import fitting, scores_of

NODES = node("a", {"size": "1"}), node("b", {"size": "2"}), node("c")


def size(operator, *values):
    return {"matchExpressions": [{"key": "size", "operator": operator, "values": list(values)}]}


def named(operator, name):
    return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]}


def requiring(*terms):
    return {REQUIRED: {"nodeSelectorTerms": list(terms)}}


def preferring(*terms):
    return {PREFERRED: [{"weight": weight, "preference": term} for weight, term in terms]}


@pytest.mark.parametrize(
    ("own", "added", "nodes"),
    [
        (requiring(size("NotIn", "1")), {}, "b c"),
        (requiring(size("Lt", "2"), size("DoesNotExist")), {}, "a c"),
        (requiring(named("In", "a"), named("In", "c")), {}, "a c"),
        (requiring(named("In", "a"), size("In", "2")), {}, "a b"),
        (requiring(named("NotIn", "a")), {}, "b c"),
        (requiring({}), {}, ""),
        ({}, requiring(size("Exists")), "a b"),
        (requiring(size("NotIn", "1")), requiring(size("Exists")), "b"),
    ],
)
def test_filter(own, added, nodes):
    new = pod("new", affinity={"nodeAffinity": own})
    assert fitting(*NODES, new, added_affinity=from_json(NodeAffinity, added)) == nodes


@pytest.mark.parametrize(
    ("own", "added", "scores"),
    [
        (preferring((1, size("In", "2"))), {}, [0, 200, 0]),
        (preferring((10, size("Exists")), (20, size("Gt", "1"))), {}, [66, 200, 0]),
        (preferring((10, {})), {}, [0, 0, 0]),
        (preferring((10, named("In", "c"))), preferring((40, size("In", "1"))), [200, 0, 50]),
        (preferring((10, size("Exists")), (90, size("In", "1"))) | requiring(size("NotIn", "1")), {}, [200, 0]),
    ],
)
def test_score(own, added, scores):
    new = pod("new", affinity={"nodeAffinity": own})
    assert scores_of("NodeAffinity", *NODES, new, added_affinity=from_json(NodeAffinity, added)) == scores

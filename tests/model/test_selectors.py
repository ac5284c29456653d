import pytest

from kubedevice.model.core import Node, NodeSelector, NodeSelectorTerm, Requirement
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.selectors import only_node, selects

NODE = Node(ObjectMeta(name="node-1", labels={"zone": "a", "cards": "8"}))
HOLDS, FAILS = Requirement("zone", "Exists"), Requirement("rack", "Exists")


def any_of(*terms):
    return NodeSelector(tuple(map(NodeSelectorTerm, terms)))


@pytest.mark.parametrize(
    ("key", "operator", "values", "expected"),
    [
        ("zone", "In", "ab", True),
        ("zone", "In", "b", False),
        ("rack", "In", "a", False),
        ("zone", "NotIn", "a", False),
        ("zone", "NotIn", "b", True),
        ("rack", "NotIn", "a", True),
        ("zone", "Exists", "", True),
        ("rack", "Exists", "", False),
        ("zone", "DoesNotExist", "", False),
        ("rack", "DoesNotExist", "", True),
        ("cards", "Gt", "7", True),
        ("cards", "Gt", "8", False),
        ("cards", "Lt", ["10"], True),
        ("cards", "Lt", "8", False),
        ("cards", "Lt", "x", False),
        ("zone", "Gt", "0", False),
        ("rack", "Lt", "1", False),
    ],
)
def test_operator(key, operator, values, expected):
    assert selects(any_of((Requirement(key, operator, tuple(values)),)), NODE) is expected


@pytest.mark.parametrize(
    ("selector", "known", "unknown"),
    [
        (any_of(), False, False),
        (any_of(()), False, False),
        (any_of((HOLDS, FAILS)), False, True),
        (any_of((FAILS,), (HOLDS,)), True, True),
        (only_node("node-1"), True, True),
        (only_node("node-2"), False, False),
    ],
)
def test_terms_with_known_and_unknown_labels(selector, known, unknown):
    assert (selects(selector, NODE), selects(selector, NODE, any_labels=True)) == (known, unknown)

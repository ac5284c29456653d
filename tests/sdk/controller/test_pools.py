"""What a controller's `discover` may return, and the selectors that come of it."""

import pytest

from kubedevice import Device, Nodes, Pool
from kubedevice.model.core import HOSTNAME, Node
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.selectors import selects
from kubedevice.sdk.controller.pools import valid_pools
from kubedevice.sdk.controller.publisher import desired_pools
from tests.support.pools import bound_device

GOOD = Device("good")
NODES = {
    "a.example.com": {HOSTNAME: "a", "rack": "1"},
    "a.example.org": {HOSTNAME: "a", "rack": "2"},
    "b": {HOSTNAME: "b", "rack": "2"},
    "c": {},
}
HOSTNAMES = {name: labels.get(HOSTNAME, "") for name, labels in NODES.items()}


@pytest.mark.parametrize(
    ("pool", "problem"),
    [
        (Pool("Upper", [GOOD]), "the pool 'Upper' is left out: its name must be lower-case"),
        (Pool("p/a.per-device", [GOOD]), "keeps names that end in .per-device"),
        (Pool("p" * 250, [GOOD], nodes={"good": Nodes()}), "which it may need, must be no more than 253"),
        (Pool("first", []), "an earlier pool has the same name"),
        (Pool("p", GOOD), "devices must be a list, not Device"),
        (Pool("p", [GOOD], nodes=["b"]), "nodes must be Nodes, not list"),
        (Pool("p", [GOOD], nodes=Nodes(names="b")), "Nodes.names must be a list, not str"),
        (Pool("p", [GOOD], nodes=Nodes(names=["b c"])), "the node name 'b c' must"),
        (Pool("p", [GOOD], nodes=Nodes(labels={"rack": 1})), "Nodes.labels[rack] must be str, not int"),
        (Pool("p", [GOOD], nodes=Nodes(labels={"a b": "1"})), "the label a b=1"),
        (Pool("p", [GOOD], nodes=Nodes(labels="rack in a")), "invalid label selector"),
        (Pool("p", [GOOD], nodes={}), "in the pool p, the device 'good' is left out: Pool.nodes does not say"),
        (Pool("p", [Device("Bad")]), "in the pool p, the device 'Bad' is left out"),
        (Pool("p", [bound_device("d", shared=True)]), "cannot be both shared and bound"),
        (Pool("p", [GOOD], nodes=Nodes(names=[])), "no node reaches it"),
        (Pool("p", [GOOD], nodes=Nodes(names=["c", "absent"])), "none of its nodes exists and has the label"),
        (Pool("b", [GOOD]), "the pool b is left out: a node has that name"),
    ],
)
def test_what_is_wrong_is_named_and_costs_nothing_else(pool, problem):
    valid, problems = valid_pools([Pool("first", [GOOD]), pool])
    desired, notes = desired_pools(valid, HOSTNAMES)
    [message] = problems + notes
    assert problem in message
    assert [(name, device) for name, each in desired.items() for device in each.selectors] == [("first", "good")]


@pytest.mark.parametrize(
    ("nodes", "reached"),
    [
        (Nodes(), list(NODES)),
        (Nodes(names=["c"]), ["c"]),
        (Nodes(names=["a.example.com", "b", "absent"]), ["a.example.com", "b"]),
        (Nodes(names=["a.example.com", "b"], labels={"rack": "2"}), ["b"]),
        (Nodes(labels={"rack": "2"}), ["a.example.org", "b"]),
        (Nodes(labels="rack, rack notin (2)"), ["a.example.com"]),
        (Nodes(labels="!rack"), ["c"]),
        (Nodes(labels="rack>1"), ["a.example.org", "b"]),
    ],
)
def test_a_selector_selects_the_nodes_that_were_meant(nodes, reached):
    desired, _ = desired_pools(valid_pools([Pool("p", [GOOD], nodes=nodes)])[0], HOSTNAMES)
    selector = desired["p"].selectors["good"]
    all_nodes = (Node(ObjectMeta(name, labels=labels)) for name, labels in NODES.items())
    assert [each.name for each in all_nodes if not selector or selects(selector, each)] == reached


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        (Device("a", hardware=["x"]), Device("a", hardware=["x"]), [0, 0]),
        (bound_device("a", hardware=["x"]), Device("a", hardware=["x"], shares_hardware=True), [1, 0]),
        (*[Device("a", hardware=["x"], shares_hardware=True)] * 2, [1, 1]),
        (Device("a", hardware=["x"]), Device("a", hardware=["y"]), [1, 1]),
    ],
)
def test_hardware_that_nothing_would_guard_is_not_offered_twice(first, second, kept):
    valid, problems = valid_pools([Pool("p", [first]), Pool("q", [second])])
    assert [len(each.devices) for each in valid.values()] == kept
    assert ["has the hardware x too" in each for each in problems] == [True] * kept.count(0)

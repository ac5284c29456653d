import pytest

from kubedevice.kubelet.devices.manager import Need, affinity, choose, shortlist

FREE = {"a": (0,), "b": (1,), "c": (1,), "d": (1,), "e": (2,), "f": ()}


@pytest.mark.parametrize(
    ("needs", "expected"),
    [
        ([Need(1, [], FREE)], [0]),
        ([Need(2, [], FREE)], [1]),
        ([Need(4, [], FREE)], [0, 1]),
        ([Need(6, [], FREE)], [0, 1, 2]),
        ([Need(1, [], FREE), Need(1, [], {"nic": (2,)})], [2]),
        ([Need(2, [], FREE), Need(1, [], {"nowhere": ()})], [1]),
        ([Need(2, ["z"], FREE, [(2,)])], [2]),
        ([Need(1, [], {"nowhere": ()})], []),
        ([Need(30, [], {str(node): (node,) for node in range(64)})], [*range(64)]),
    ],
)
def test_the_fewest_numa_nodes_serve_a_container(needs, expected):
    assert [*affinity(needs)] == expected


@pytest.mark.parametrize(
    ("need", "must_align", "preferred", "expected"),
    [
        (Need(2, [], FREE), False, "", "bc"),
        (Need(2, [], FREE), False, "fa", "fa"),
        (Need(2, [], FREE), True, "fad", "db"),
        (Need(4, [], FREE), True, "f", "bcdf"),
        (Need(2, [], FREE), False, "xee", "eb"),
        (Need(2, ["z"], FREE), False, "de", "zd"),
    ],
)
def test_a_preference_counts_among_the_candidates_only(need, must_align, preferred, expected):
    assert "".join(choose(shortlist(need, [1], must_align), need.total, preferred)) == expected

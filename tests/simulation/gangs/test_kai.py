import pytest

from tests.simulation.gangs.kai_cases import CASES, FLEET, HALF, WHOLE
from tests.support.batch_schedulers import bound, bound_and_racks, kai_group, kai_pods, kai_queue
from tests.support.gangs import planned


@pytest.mark.parametrize(("objects", "count", "racks"), CASES.values(), ids=CASES)
def test_pods_are_bound_as_kai_binds_them(objects, count, racks):
    found = bound_and_racks(objects)
    assert found == (count, found[1] if racks is None else racks)


def marked(field, values):
    return [each | {"metadata": each["metadata"] | {field: each["metadata"][field] | values}} for each in kai_pods(1)]


def on_each_node(asks):
    return [kai_group(1, "old"), *bound(kai_pods(6, "old", **asks), "a0", "a1", "b0", "b1", "c0", "c1")]


UNDECIDED = {
    "has pods that wait too": [
        kai_queue(quota=1),
        kai_queue("r"),
        kai_group(2),
        *kai_pods(2),
        kai_group(9, "other", "r"),
        *kai_pods(9, "other"),
    ],
    "if KAI preempted": [kai_queue(), kai_group(1, priorityClassName="build"), *kai_pods(1), *on_each_node(WHOLE)],
    "a share of a GPU": [kai_queue(), kai_group(1), *marked("annotations", {"gpu-fraction": "0.5"})],
    "a node pool": [kai_queue(), kai_group(1), *marked("labels", {"kai.scheduler/node-pool": "x"})],
    "moved preemptible pods": [kai_queue(), kai_group(1), *kai_pods(1, cpu=8), *on_each_node(HALF)],
}


@pytest.mark.parametrize(("says", "objects"), UNDECIDED.items(), ids=UNDECIDED)
def test_what_is_undecided(says, objects):
    first = next(each for each in planned(*FLEET, *objects).pods if each.name == "g-w-0")
    assert first.verdict == "undecided"
    assert says in first.message

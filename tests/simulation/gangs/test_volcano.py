import pytest

from tests.simulation.gangs.volcano_cases import CASES
from tests.support.gangs import planned


@pytest.mark.parametrize(("objects", "count", "racks"), CASES.values(), ids=CASES)
def test_pods_are_bound_as_volcano_binds_them(objects, count, racks):
    running = {each["metadata"]["name"] for each in objects if each["kind"] == "Pod" and "nodeName" in each["spec"]}
    pods = [each for each in planned(*objects).pods if each.name not in running]
    assert {each.verdict for each in pods} <= {"fits", "does-not-fit"}
    nodes = [each.node for each in pods if each.fits]
    assert len(nodes) == count
    assert racks in (None, len({each[0] for each in nodes}))

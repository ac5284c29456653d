import pytest

from tests.simulation.gangs.kai_cases import CASES
from tests.support.batch_schedulers import bound_and_racks


@pytest.mark.parametrize(("objects", "count", "racks"), CASES.values(), ids=CASES)
def test_pods_are_bound_as_kai_binds_them(objects, count, racks):
    found = bound_and_racks(objects)
    assert found == (count, found[1] if racks is None else racks)

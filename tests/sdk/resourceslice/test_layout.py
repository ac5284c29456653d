import pytest

from kubedevice import Counters, Device
from kubedevice.model.releases import RELEASES
from kubedevice.sdk.resourceslice.desired import lay_out
from kubedevice.sdk.resourceslice.devices import valid_devices


def devices(count, *sets, size=1):
    amounts = {f"c{index}": 1 for index in range(size)}
    counters = [Counters(name, total=amounts, used=amounts) for name in sets]
    return [Device(f"d{'-'.join(sets)}-{index}", counters=counters) for index in range(count)]


@pytest.mark.parametrize(
    ("given", "expected", "left_out"),
    [
        ([], [(0, "")], ""),
        (devices(128), [(128, "")], ""),
        (devices(257), [(128, ""), (128, ""), (1, "")], ""),
        (devices(127) + devices(2, "a"), [(127, ""), (2, "a")], ""),
        (devices(1, "a", size=20) + devices(1, "b", size=20), [(1, "a"), (1, "b")], ""),
        (devices(100, "a", size=10) + devices(10, "b", size=10), [(100, "a"), (10, "b")], ""),
        (devices(60, "a") + devices(60, "b") + devices(60, "c") + devices(1, "a", "c"), [(121, "ac"), (60, "b")], ""),
        (devices(129, "a") + devices(1), [(1, "")], "more than 128 devices"),
    ],
    ids=["none", "full", "split", "group kept whole", "counters", "uses", "linked sets", "too large"],
)
def test_slices_keep_to_the_limits_with_counters_beside_their_devices(given, expected, left_out):
    slices, problems = lay_out(valid_devices(given)[0])
    assert [(len(each.devices), "".join(found.name for found in each.counter_sets)) for each in slices] == expected
    assert [each.partition("cannot hold ")[2] for each in problems] == ([left_out] if left_out else [])


@pytest.mark.parametrize(
    ("given", "expected", "left_out"),
    [
        ([], [(0, "")], 0),
        (devices(129), [(128, ""), (1, "")], 0),
        (devices(129, "a"), [(64, ""), (64, ""), (1, ""), (0, "a")], 0),
        (devices(70) + devices(1, "a"), [(70, ""), (1, ""), (0, "a")], 0),
        ([each for name in "abcdefghi" for each in devices(1, name)], [(9, ""), (0, "abcdefgh"), (0, "i")], 0),
        (devices(1, "a", "b", "c") + devices(1, "a", "b"), [(1, ""), (0, "ab")], 1),
    ],
)
def test_from_1_35_counters_have_slices_of_their_own(given, expected, left_out):
    slices, problems = lay_out(valid_devices(given)[0], release=RELEASES[35])
    assert [(len(each.devices), "".join(found.name for found in each.counter_sets)) for each in slices] == expected
    assert len(problems) == left_out

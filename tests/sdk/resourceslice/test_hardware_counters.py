from itertools import combinations

import pytest

from kubedevice import Counters, Device
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.releases import PARTITIONS, RELEASES
from kubedevice.model.slices import PoolReference, ResourceSlice, SliceSpec
from kubedevice.model.validation.objects import validate
from kubedevice.sdk.resourceslice.desired import DesiredDevices, lay_out, publishable
from kubedevice.sdk.resourceslice.devices import valid_devices
from tests.support.drivers import TWO_NAMES, copies

ADAPTER = [Device("usb", hardware=["u", "0", "1"]), Device("tty0", hardware=["0"]), Device("tty1", hardware=["1"])]
OWN = Device("own", hardware=["/dev/x"], counters=[Counters("card", total={"n": 1}, used={"n": 1})])
HUB = [Device("hub", hardware=[*map(str, range(33))]), *(Device(f"p{i}", hardware=[str(i)]) for i in range(33))]


def published(devices, gates=(PARTITIONS,), overlapped=()):
    offers, notes = publishable(DesiredDevices(valid_devices(devices)[0], overlapped=overlapped), gates, ())
    assert notes == []
    return offers


def fit_together(offers):
    """As the scheduler adds counters up."""
    left = {(each.name, key): it.value for x in offers for each in x.counter_sets for key, it in each.counters.items()}
    for use in (use for each in offers for use in each.entry.consumes_counters):
        for name, counter in use.counters.items():
            left[use.counter_set, name] -= counter.value
    return all(each.nanos >= 0 for each in left.values())


@pytest.mark.parametrize(
    ("devices", "excluded"),
    [
        (TWO_NAMES, ["serial-0 zigbee-0"]),
        (ADAPTER, ["usb tty0", "usb tty1"]),
        ([*copies("a", 1), *copies("b", 2)], ["a-0 b-0", "a-0 b-1"]),
        ([*copies("a", 2), *copies("b", 2)], []),
    ],
)
@pytest.mark.parametrize("release", [34, 35])
def test_the_scheduler_sees_which_devices_exclude_each_other(devices, excluded, release):
    offers = published(devices)
    assert [
        f"{a.entry.name} {b.entry.name}" for a, b in combinations(offers, 2) if not fit_together([a, b])
    ] == excluded
    slices, problems = lay_out(offers, RELEASES[release])
    pool = PoolReference("node", 1, len(slices))
    specs = (SliceSpec("a.b", pool, "node", devices=each.devices, shared_counters=each.counter_sets) for each in slices)
    assert [*problems, *(problem for each in specs for problem in validate(ResourceSlice(ObjectMeta("s"), each)))] == []


@pytest.mark.parametrize(
    ("devices", "gates"),
    [
        (TWO_NAMES, ()),
        ([*copies("a", 1), *copies("b", 200)], [PARTITIONS]),
        (HUB, [PARTITIONS]),
        ([OWN, TWO_NAMES[0]], [PARTITIONS]),
    ],
    ids=["no gate", "too many devices", "too many counters", "counters of its own"],
)
def test_without_counters_all_are_published_until_another_has_their_hardware(devices, gates):
    names = [each.name for each in devices]
    assert [each.entry.name for each in published(devices, gates)] == names
    assert lay_out(published(devices, gates))[1] == []
    assert [each.entry.name for each in published(devices, gates, overlapped=names[:1])] == names[1:]


def test_with_counters_the_scheduler_is_left_to_it():
    assert len(published(TWO_NAMES, overlapped=["serial-0"])) == 2

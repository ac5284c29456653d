import pytest

from kubedevice import Capacity, Counters, Device, Taint
from kubedevice.model.releases import BINDING_CONDITIONS, CONSUMABLE_CAPACITY, PARTITIONS, TAINTS
from kubedevice.sdk.resourceslice.desired import DesiredDevices, gates_of, publishable
from kubedevice.sdk.resourceslice.devices import slice_taint, valid_devices

ALL = {TAINTS, PARTITIONS, CONSUMABLE_CAPACITY, BINDING_CONDITIONS}
CARD = [
    Device(name, counters=[Counters("card", total={"slots": 2}, used={"slots": used})])
    for name, used in [("whole", 2), ("left", 1), ("right", 1)]
]
SHARED = Device("s", shared=True, capacity={"memory": Capacity(8, default=1, min=1)})
LATE = Device("l", binding_conditions=["Ready"], binding_failure_conditions=["Failed"])
TAINTED = Device("t", taints=[Taint("hot")])
CROWDED = Device("c", taints=[Taint(f"t{index}") for index in range(4)])


def offered(devices, off=None, faulty=(), held=(), taken=()):
    desired = DesiredDevices(valid_devices(devices)[0], {name: slice_taint(Taint("sick")) for name in faulty}, taken)
    return publishable(desired, ALL - {off}, held)


@pytest.mark.parametrize(
    ("devices", "state", "names", "note"),
    [
        ([*CARD, SHARED, LATE, TAINTED], {"faulty": ["s"]}, "whole left right s l t", ""),
        ([SHARED, LATE], {"taken": ["l"]}, "s", ""),
        (CARD, {"off": PARTITIONS}, "whole", "overlap others are left out: left, right"),
        (CARD[::-1], {"off": PARTITIONS}, "right left", "left out: whole"),
        (CARD, {"off": PARTITIONS, "held": ["right"]}, "left right", "left out: whole"),
        ([SHARED, LATE, TAINTED], {"off": TAINTS, "faulty": ["s"]}, "l", "withdrawn: s, t"),
        ([CROWDED, LATE], {"faulty": ["c"]}, "l", "no room for one more taint"),
        ([SHARED], {"off": CONSUMABLE_CAPACITY}, "s", "one claim at a time: s"),
        ([LATE], {"off": BINDING_CONDITIONS}, "l", "without waiting"),
    ],
)
def test_what_is_published(devices, state, names, note):
    offers, notes = offered(devices, **state)
    assert [each.entry.name for each in offers] == names.split()
    assert state.get("off") not in gates_of(each.entry for each in offers)
    assert [note in each for each in notes] == ([True] if note else [])


def test_a_shared_device_that_cannot_be_shared_loses_its_policy():
    [offer], _ = offered([SHARED], off=CONSUMABLE_CAPACITY)
    assert offer.entry.capacity["memory"].request_policy is None


@pytest.mark.parametrize(("faulty", "slots"), [(["left"], 1), (["left", "whole"], 0)])
def test_what_a_withdrawn_partition_draws_stays_drawn(faulty, slots):
    offers, _ = offered(CARD, off=TAINTS, faulty=faulty)
    assert {int(each.counter_sets[0].counters["slots"].value) for each in offers} == {slots}


def test_withdrawing_a_device_does_not_bring_out_those_that_overlap_it():
    desired = DesiredDevices(valid_devices(CARD)[0], {"whole": slice_taint(Taint("sick"))})
    assert publishable(desired, (), ())[0] == []

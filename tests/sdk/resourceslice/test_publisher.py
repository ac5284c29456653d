import pytest

from kubedevice.model import names
from kubedevice.model.core import Taint
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.slices import PoolReference, ResourceSlice, SliceDevice, SliceSpec
from kubedevice.sdk.resourceslice.desired import Content
from kubedevice.sdk.resourceslice.publisher import Changes, plan_changes, slice_name


def stored(name, device, generation=5, count=2, **fields):
    pool = PoolReference("node", generation, count)
    return ResourceSlice(ObjectMeta(name), SliceSpec("d", pool, "node", devices=(SliceDevice(device, **fields),)))


def content(device, **fields):
    return Content((SliceDevice(device, **fields),))


@pytest.mark.parametrize(
    ("found", "deleted", "updated", "created", "generation"),
    [
        ([], "", "", "01", 1),
        ([stored("0", "a"), stored("1", "b")], "", "", "", None),
        ([stored("0", "a"), stored("1", "x")], "", "1", "", 5),
        ([stored("0", "x"), stored("1", "y")], "", "01", "", 6),
        ([stored("0", "a")], "", "0", "1", 6),
        ([stored("0", "a"), stored("1", "b"), stored("2", "c")], "2", "01", "", 6),
        ([stored("0", "a"), stored("1", "b", generation=4)], "", "1", "", 5),
    ],
    ids=["new", "same", "one changed", "two changed", "one wiped", "one too many", "interrupted"],
)
def test_changes(found, deleted, updated, created, generation):
    changes = plan_changes("d", "node", {"0": content("a"), "1": content("b")}, found, {})
    written = ["".join(each.name for each in group) for group in (changes.delete, changes.update, changes.create)]
    assert written == [deleted, updated, created]
    assert all(each.spec.pool == PoolReference("node", generation, 2) for each in changes.update + changes.create)


def test_what_the_server_dropped_is_not_sent_again_until_the_devices_change():
    sent, kept = content("a", taints=(Taint("hot"),)), content("a")
    found, trimmed = [stored("0", "a", count=1)], {"0": (sent, kept)}
    assert plan_changes("d", "node", {"0": sent}, found, trimmed) == Changes()
    assert plan_changes("d", "node", {"0": content("b")}, found, trimmed).update


def test_a_taint_that_stays_keeps_its_time():
    old = Taint("hot", time_added="2026-01-01T00:00:00Z")
    wanted = {"0": content("a", taints=(Taint("hot"), Taint("new")))}
    [update] = plan_changes("d", "node", wanted, [stored("0", "a", count=1, taints=(old,))], {}).update
    assert update.spec.devices[0].taints == (old, Taint("new"))


def test_slice_names_are_valid_and_distinct():
    long_node = ".".join(["n"] * 127)
    owners = [("a-b", "c"), ("a", "b-c"), ("A", "b-c"), ("d", long_node), ("dd", long_node)]
    found = {slice_name(driver, node, 0) for driver, node in owners}
    assert len(found) == len(owners)
    assert not any(map(names.dns_subdomain, found))

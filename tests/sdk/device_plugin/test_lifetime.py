import pytest

from kubedevice import Device
from kubedevice.sdk.device_plugin import lifetime
from kubedevice.sdk.device_plugin.lifetime import (
    Allocation,
    KubeletCheckpoint,
    PodResourcesSnapshot,
    gives_way,
    has_ended,
)
from kubedevice.wire.pod_resources import ContainerResources, PluginDevices, PodResources

GRANTED = 100
NAMED, STUCK = (
    KubeletCheckpoint(frozenset({("r", frozenset("a"))})),
    KubeletCheckpoint(frozenset({("r", frozenset("a"))}), can_refresh=False),
)
STALE, FRESH = KubeletCheckpoint(frozenset()), KubeletCheckpoint(frozenset(), as_of=GRANTED + 2)


def after(*lists, **fields):
    """Each list is pods' names, with `*` if they are listed with the device. The first is long before the grant."""
    lease, census = Allocation("uid", {("r", "a"): Device("a")}, GRANTED, **fields), PodResourcesSnapshot("node", 0)
    holding = (ContainerResources("main", (PluginDevices("r", ("a",)),)),)
    for index, names in enumerate(lists):
        pods = [PodResources("ns", each.strip("*"), holding if "*" in each else ()) for each in names.split()]
        census.record(pods, GRANTED + index if index else 0)
        census.observe([lease] if index else [])
    return lease, census if lists else None


# name: the lists, the checkpoint, the lease's age; whether it has ended, and whether it gives way to an Allocate
CASES = {
    "listed": (["old", "old p*"], None, 60, False, False),
    "listed, whatever the checkpoint says": (["old", "old p*"], FRESH, 60, False, False),
    "no longer listed": (["old", "old p*", "old"], None, 3, True, True),
    "no longer listed, though not yet written": (["old", "old p*", "old"], NAMED, 3, True, True),
    "an init container that is recorded": (["old", "old p", "old"], NAMED, 60, False, False),
    "an init container that is not, beside a bystander": (["old", "old p q", "old q"], FRESH, 3, True, True),
    "an old checkpoint proves nothing": (["old", "old p"], STALE, 3, False, False),
    "nor does one that cannot be refreshed": (["old", "old p", "old"], STUCK, 60, True, False),
    "the checkpoint alone": ([], FRESH, 3, True, True),
    "no word at all, early": ([], None, 3, False, False),
    "no word at all, late": ([], None, 60, False, True),
    "inferred: its pod is there": (["old", "old p"], None, 60, False, True),
    "inferred: its pod is gone": (["old", "old p", "old"], None, 60, True, True),
    "inferred: gone at once": (["old", "old p", "old"], None, 3, False, True),
    "inferred: a pod is back under its name": (["web-0", "web-0"], None, 60, False, True),
    "a kubelet that knows only static pods": (["s-node", "s-node*", "s-node"], None, 60, False, True),
}


@pytest.mark.parametrize(("lists", "record", "age", "ended", "yields"), CASES.values(), ids=CASES)
def test_what_becomes_of_a_lease(lists, record, age, ended, yields):
    evidence = *after(*lists), record, GRANTED + age
    assert (has_ended(*evidence), gives_way(*evidence)) == (ended, yields)


def test_a_device_that_the_kubelet_has_named_as_free_is_undone_before_its_reuse():
    evidence = *after("old", "old p", was_offered=True), NAMED, GRANTED + 1
    assert (has_ended(*evidence), gives_way(*evidence)) == (False, True)


def test_a_pod_that_is_back_under_its_name_is_a_witness_beside_a_new_one():
    assert not has_ended(*after("web-0", "web-0 q", "web-0", forerunners=frozenset({"ns/web-0"})), None, GRANTED + 60)


@pytest.mark.parametrize(("record", "ended"), [(NAMED, False), (FRESH, True), (STUCK, False), (None, False)])
def test_a_kubelet_that_has_long_known_no_pods_may_be_cut_off(record, ended):
    lease, _ = after("old", "old p*")
    (restarted := PodResourcesSnapshot("node", GRANTED)).record([], GRANTED + 600)
    assert has_ended(lease, restarted, record, GRANTED + 600) == ended


def test_an_early_list_does_not_become_complete_by_waiting(monkeypatch):
    monkeypatch.setattr(lifetime, "SETTLE_SECONDS", 2)
    lease, _ = after("old", "old p*")
    restarted, some = PodResourcesSnapshot("node", GRANTED), [PodResources("ns", "old", ())]
    restarted.record(some, GRANTED + 10)
    assert not has_ended(lease, restarted, None, GRANTED + 600)
    restarted.record(some, GRANTED + 12)
    assert has_ended(lease, restarted, None, GRANTED + 12)

import pytest

from kubedevice import Device
from kubedevice.sdk.api.settings import Timings
from kubedevice.sdk.device_plugin.lifetime import Allocation, Evidence, KubeletCheckpoint, PodResourcesSnapshot
from kubedevice.wire.pod_resources import ContainerResources, PluginDevices, PodResources

GRANTED, TIMINGS = 100, Timings(pod_sync=0, recording=0.1)
NAMED, STUCK = (
    KubeletCheckpoint(frozenset({("r", frozenset("a"))})),
    KubeletCheckpoint(frozenset({("r", frozenset("a"))}), can_refresh=False),
)
STALE, FRESH = KubeletCheckpoint(frozenset()), KubeletCheckpoint(frozenset(), as_of=GRANTED + 2)


def has_ended(allocation, snapshot, checkpoint, now):
    return Evidence(snapshot, checkpoint, now, TIMINGS).has_ended(allocation)


def gives_way(allocation, snapshot, checkpoint, now):
    return Evidence(snapshot, checkpoint, now, TIMINGS).gives_way(allocation)


def after(*lists, **fields):
    """Each list is pods' names, with `*` if they are listed with the device. The first is long before the grant."""
    allocation, snapshot = (
        Allocation("uid", {("r", "a"): Device("a")}, GRANTED, **fields),
        PodResourcesSnapshot("node", 0, TIMINGS),
    )
    containers = (ContainerResources("main", (PluginDevices("r", ("a",)),)),)
    for index, names in enumerate(lists):
        pods = [PodResources("ns", each.strip("*"), containers if "*" in each else ()) for each in names.split()]
        snapshot.update(pods, GRANTED + index if index else 0)
        snapshot.observe([allocation] if index else [])
    return allocation, snapshot if lists else None


# name: the lists, the checkpoint, the allocation's age; whether it has ended, and whether it gives way to an Allocate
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


@pytest.mark.parametrize(("lists", "checkpoint", "age", "ended", "yields"), CASES.values(), ids=CASES)
def test_what_becomes_of_an_allocation(lists, checkpoint, age, ended, yields):
    evidence = *after(*lists), checkpoint, GRANTED + age
    assert (has_ended(*evidence), gives_way(*evidence)) == (ended, yields)


def test_a_device_that_the_kubelet_has_named_as_free_is_undone_before_its_reuse():
    evidence = *after("old", "old p", was_offered=True), NAMED, GRANTED + 1
    assert (has_ended(*evidence), gives_way(*evidence)) == (False, True)


def test_a_pod_that_is_back_under_its_name_is_an_owner_beside_a_new_one():
    assert not has_ended(
        *after("web-0", "web-0 q", "web-0", earlier_owners=frozenset({"ns/web-0"})), None, GRANTED + 60
    )


@pytest.mark.parametrize(("checkpoint", "ended"), [(NAMED, False), (FRESH, True), (STUCK, False), (None, False)])
def test_a_kubelet_that_has_long_known_no_pods_may_be_cut_off(checkpoint, ended):
    allocation, _ = after("old", "old p*")
    (restarted := PodResourcesSnapshot("node", GRANTED, TIMINGS)).update([], GRANTED + 600)
    assert has_ended(allocation, restarted, checkpoint, GRANTED + 600) == ended


def test_an_early_list_does_not_become_complete_by_waiting():
    allocation, _ = after("old", "old p*")
    restarted, some = PodResourcesSnapshot("node", GRANTED, Timings(pod_sync=2)), [PodResources("ns", "old", ())]
    restarted.update(some, GRANTED + 10)
    assert not has_ended(allocation, restarted, None, GRANTED + 600)
    restarted.update(some, GRANTED + 12)
    assert has_ended(allocation, restarted, None, GRANTED + 12)

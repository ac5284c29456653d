import pytest

from kubedevice.usage.devices import DeviceUse, Holder, State, Usage
from kubedevice.usage.report import Selection, report
from tests.support.manifests import (
    DRIVER,
    A,
    device,
    device_class,
    gpus,
    holding,
    manifest,
    node,
    resource_slice,
    running,
    selectors,
)
from tests.usage.samples import GPU, MODES, ONE, PARTS, RULE, SHARED, share, usage_of

NIC = "nic.example.com"
NICS = resource_slice([device("nic-0"), device("nic-1")], driver=NIC)
FIRST = manifest("DeviceClass", "first", spec={"selectors": selectors(f"{A}.index == 0")})
FOUR = [resource_slice(gpus(4)), device_class()]
HELD = holding("c", "gpu-0", reserved_for="p")


def down(taint, **spec):
    return node(taints=[{"key": f"node.kubernetes.io/{taint}", "effect": "NoSchedule"}], **spec)


def ready(status):
    host = node()
    host["status"]["conditions"] = [{"type": "Ready", "status": status}]
    return host


def totals(objects, **selection):
    found = report(usage_of(*objects), Selection(**selection)).totals
    assert all(each.devices == sum(each.states.values()) for each in found)
    return {each.class_name: {mark: n for mark, n in each.states.items() if n} for each in found}


TOTALS = {
    "NICs are not added to GPUs": (
        [*FOUR, NICS, device_class("nic", NIC), node(room={GPU: "3"})],
        {"gpu": {"free": 4}, "nic": {"free": 2}, GPU: {"free": 3}},
    ),
    "in no class": ([ONE, NICS], {f"{DRIVER} (no class)": {"free": 1}, f"{NIC} (no class)": {"free": 2}}),
    "in two classes": ([*FOUR, FIRST], {"first + gpu": {"free": 1}, "gpu": {"free": 3}}),
    "a class of everything": (
        [ONE, NICS, manifest("DeviceClass", "any", spec={})],
        {f"any ({DRIVER})": {"free": 1}, f"any ({NIC})": {"free": 2}},
    ),
    "in no slice": ([device_class(), HELD], {"gpu": {"held": 1}}),
    "tainted and held": ([*FOUR, HELD, RULE], {"gpu": {"tainted-held": 1, "free": 3}}),
    "cordoned": ([*FOUR, HELD, node(unschedulable=True)], {"gpu": {"held": 1, "cordoned": 3}}),
    "a plugin's, cordoned": ([node(room={GPU: "3"}, unschedulable=True)], {GPU: {"cordoned": 3}}),
    "unreachable and cordoned": ([*FOUR, down("unreachable", unschedulable=True)], {"gpu": {"unreachable": 4}}),
    "not ready": ([*FOUR, down("not-ready")], {"gpu": {"unreachable": 4}}),
    "silent, and not tainted yet": ([*FOUR, ready("Unknown")], {"gpu": {"unreachable": 4}}),
    "ready": ([*FOUR, ready("True")], {"gpu": {"free": 4}}),
}


@pytest.mark.parametrize(("objects", "expected"), TOTALS.values(), ids=TOTALS)
def test_totals(objects, expected):
    assert totals(objects) == expected


def test_a_class_selects_all_its_devices_and_a_resource_the_class_that_serves_it():
    assert totals([*FOUR, FIRST], classes=["gpu"]) == {"gpu": {"free": 4}}
    assert totals([*FOUR, FIRST], classes=["first"]) == {"first": {"free": 1}}
    objects = [ONE, NICS, device_class(extendedResourceName=GPU), node("other", room={GPU: "2"})]
    assert totals(objects, classes=[GPU]) == {"gpu": {"free": 1}, GPU: {"free": 2}}


@pytest.mark.parametrize(
    ("objects", "free", "at_once"),
    [([PARTS], 3, 2), ([PARTS, holding("c", "a")], 1, 1), ([MODES], 4, 2), ([ONE], 1, 1)],
)
def test_free_partitions_that_overlap_count_once(objects, free, at_once):
    [total] = report(usage_of(*objects), Selection()).totals
    assert (total.states["free"], total.free_at_once) == (free, at_once)


def member(name, kind="", owner="", claims=("c",), **labels):
    references = [{"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": True}]
    return running(name, meta={"labels": labels, "ownerReferences": references if kind else []}, claims=claims)


GROUP = holding("c", "gpu-0", reserved_for="p")
GROUP["status"]["reservedFor"].append(
    {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "g", "uid": "g"}
)
GROUPS = {
    "the top workload": (
        [*FOUR, holding("c", "gpu-0", "gpu-1"), member("p", "ReplicaSet", "web-5d8f", **{"pod-template-hash": "5d8f"})],
        "owner",
        [("Deployment default/web", 2, 1)],
    ),
    "a claim of two pods of one workload": (
        [ONE, holding("c", "gpu-0"), member("p", "Job", "j"), member("q", "Job", "j")],
        "owner",
        [("Job default/j", 1, 2)],
    ),
    "a claim of several teams": (
        [ONE, holding("c", "gpu-0"), member("p", team="a"), member("q", team="a"), member("r", team=""), member("s")],
        "label=team",
        [("a", 0.5, 2), ("", 0.25, 1), (None, 0.25, 1)],
    ),
    "shares": (
        [SHARED, share("p", "5"), share("q", "4")],
        "owner",
        [("Pod default/p", 0.5, 1), ("Pod default/q", 0.4, 1)],
    ),
    "shares of more than all": ([SHARED, share("p", "8"), share("q", "8")], "namespace", [("default", 1, 2)]),
    "admin access": (
        [*FOUR, HELD, holding("watch", "gpu-0", "gpu-1", reserved_for="m", adminAccess=True)],
        "owner",
        [("Pod default/p", 1, 1)],
    ),
    "a claim without pods": ([ONE, holding("c", "gpu-0")], "owner", [("ResourceClaim default/c", 1, 0)]),
    "a claim of a pod group": ([ONE, GROUP], "owner", [("Pod default/p", 1, 1)]),
    "a plugin's": ([node(room={GPU: "8"}), running("p", limits={GPU: 3})], "namespace", [("default", 3, 1)]),
}


@pytest.mark.parametrize(("objects", "by", "expected"), GROUPS.values(), ids=GROUPS)
def test_groups_add_up_to_what_is_allocated(objects, by, expected):
    found = report(usage_of(*objects), Selection(), by)
    assert [(each.name, each.allocated, each.pods) for each in found.groups] == expected
    assert sum(each.allocated for each in found.groups) == pytest.approx(found.totals[0].allocated)


def test_a_namespace_is_charged_only_its_share():
    found = report(
        usage_of(SHARED, share("p", "5"), share("q", "4", meta={"namespace": "b"})),
        Selection(namespace="b"),
        "namespace",
    )
    assert ([(each.name, each.allocated) for each in found.groups], found.totals[0].allocated) == ([("b", 0.4)], 0.4)
    assert found.fragmentation is None


def test_a_pod_that_a_kubelet_lists_for_two_containers_counts_once():
    holders = [Holder(space, ("p",), container=name) for space, name in ("ax", "ay", "bx")]
    usage = Usage([DeviceUse("n", "d", State.HELD, tuple(holders), (), resource=GPU)], [])
    assert [each.allocated for each in report(usage, Selection(), "namespace").groups] == [0.5, 0.5]


@pytest.mark.parametrize(
    ("selection", "by", "says"),
    [
        (Selection(classes=["gpus"]), "", 'no device is of the class or resource "gpus"; did you mean "gpu"?'),
        (Selection(namespace="defualt"), "", 'the namespace "defualt" holds no device; did you mean "default"?'),
        (Selection(), "label=teams", 'no pod that holds a device has the label "teams"; did you mean "team"?'),
    ],
)
def test_a_name_that_matches_nothing_is_named(selection, by, says):
    assert report(usage_of(*FOUR, HELD, member("p", team="a")), selection, by).usage.warnings == [says]

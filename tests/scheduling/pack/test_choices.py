"""Where `pack` puts pods. In each row of the first table, the default policy leaves out a pod that `pack` places."""

import random

import pytest

import kubedevice
from kubedevice.scheduling import pack
from kubedevice.scheduling.pack import shapes
from tests.scheduling.pack.builders import PLUGIN, asking, partitioned, plugin, profile, shared, units, whole
from tests.support.manifests import (
    DRIVER,
    A,
    device,
    device_class,
    holding,
    manifest,
    node,
    plan,
    resource_slice,
    running,
    template,
    wish,
)

ONE_NUMA_NODE = [{"matchAttribute": f"{DRIVER}/numa"}]
TEMPLATES = [
    device_class(),
    device_class("nic", "nic.example.com"),
    *(template(f"x{count}", wish(count)) for count in (1, 2, 4)),
    *(template(f"near{count}", wish(count), constraints=ONE_NUMA_NODE) for count in (2, 4)),
    *(template(f"u{amount}", units(amount)) for amount in range(1, 11)),
    *(template(f"mig-{name}", profile(name)) for name in ("1g", "2g", "4g")),
    template("new", wish(1, f'{A}.model == "new"')),
    template("new-or-any", [wish(1, f'{A}.model == "new"'), wish(1)]),
    template("with-nic", wish(1), wish(1, of="nic")),
]
NICS = resource_slice([device(f"nic-{i}") for i in range(9)], on=None, driver="nic.example.com", allNodes=True)


def pods(*templates):
    return [asking(f"p{number}", each) for number, each in enumerate(templates)]


def places(*objects, policy="pack"):
    """Each new pod's node and devices, as in "a:gpu-0,gpu-1", or else "-"."""

    def place(outcome):
        devices = ",".join(x.device for each in outcome.allocations.values() for x in each.devices.results)
        return f"{outcome.node}:{devices}".rstrip(":") or "-"

    return " ".join(place(each) for name, each in plan(*TEMPLATES, *objects, policy=policy).items() if name[0] == "p")


BETTER = {
    "a whole node is kept for a large pod": (
        [*whole("a", 2), *whole("b", 2), *pods("x1", "x1", "x2")],
        "a:gpu-0 a:gpu-1 b:gpu-0,gpu-1",
    ),
    "a NUMA node is kept whole": (
        [*whole("a", 8), holding("held", "gpu-4", pool="a"), *pods("x1", "near4")],
        "a:gpu-5 a:gpu-0,gpu-1,gpu-2,gpu-3",
    ),
    "a pair is taken where no more than a pair is left": (
        [*whole("a", 8), holding("held", "gpu-4", "gpu-6", pool="a"), *pods("near2", "near4")],
        "a:gpu-5,gpu-7 a:gpu-0,gpu-1,gpu-2,gpu-3",
    ),
    "a model is left to the pod that needs it": (
        [*whole("a", 1, model="new"), *whole("b", 1, model="old"), *pods("x1", "new")],
        "b:gpu-0 a:gpu-0",
    ),
    "a pod without devices keeps off the CPUs that devices need": (
        [*whole("a", 1, cpu=8), node("b", room={"cpu": "6"}), asking("p0", cpu=6), asking("p1", "x1", cpu=4)],
        "b a:gpu-0",
    ),
    "a pod with much CPU goes where that strands no device": (
        [
            *whole("a", 4, cpu=10),
            *whole("b", 1, cpu=9),
            asking("p0", "x1", cpu=9),
            *(asking(f"p{i}", "x1", cpu=2) for i in (1, 2, 3, 4)),
        ],
        "b:gpu-0 a:gpu-0 a:gpu-1 a:gpu-2 a:gpu-3",
    ),
    "a device plugin's node is kept whole": (
        [*plugin("a", 2), *plugin("b", 2), *(asking(f"p{i}", of_plugin=n) for i, n in enumerate((1, 1, 2)))],
        "a a b",
    ),
    "a node is left to the pod that selects it": (
        [
            *plugin("a", 1, labels={"model": "new"}),
            *plugin("b", 1),
            asking("p0", of_plugin=1),
            asking("p1", of_plugin=1, nodeSelector={"model": "new"}),
        ],
        "b a",
    ),
    "a class serves an extended resource": (
        [
            device_class("plain", extendedResourceName=PLUGIN),
            *whole("a", 2),
            *whole("b", 2),
            *(asking(f"p{i}", of_plugin=n) for i, n in enumerate((1, 1, 2))),
        ],
        "a:gpu-0 a:gpu-1 b:gpu-0,gpu-1",
    ),
    "a share goes to the device that it fills": (
        [*shared("a", 2), *pods("u5", "u7", "u3", "u5")],
        "a:gpu-0 a:gpu-1 a:gpu-1 a:gpu-0",
    ),
    "shares of one device leave another whole": (
        [*shared("a", 1), *shared("b", 1), *pods("u4", "u4", "u10")],
        "a:gpu-0 a:gpu-0 b:gpu-0",
    ),
    "a small partition goes beside another": (
        [*partitioned("a", 1), holding("held", "c0-1g-2", pool="a"), *pods("mig-1g", "mig-2g")],
        "a:c0-1g-3 a:c0-2g-0",
    ),
    "a card is kept whole": (
        [*partitioned("a", 2), holding("held", "c1-1g-0", pool="a"), *pods("mig-2g", "mig-4g")],
        "a:c1-2g-2 a:c0-4g-0",
    ),
    "devices of all nodes come with those of one": (
        [*whole("a", 2), *whole("b", 2), NICS, *pods("with-nic", "with-nic", "x2")],
        "a:gpu-0,nic-0 a:gpu-1,nic-1 b:gpu-0,gpu-1",
    ),
}


@pytest.mark.parametrize(("objects", "expected"), BETTER.values(), ids=BETTER)
def test_pack_places_what_the_default_policy_strands(objects, expected):
    assert places(*objects) == expected
    assert "-" in places(*objects, policy="default").split()


def apart(name):
    term = {"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": "host"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return asking(name, "x1", meta={"labels": {"app": "x"}}, affinity=affinity)


def priority(name, value):
    return manifest("PriorityClass", name, value=value)


RULES = {
    "a used node is filled before an empty one": (
        [*whole("a", 2), *whole("b", 4), holding("held", "gpu-0", pool="b"), *pods("x1", "x1")],
        "b:gpu-1 b:gpu-2",
    ),
    "so it is where no pod wants devices": ([node("a"), node("b"), *pods(None, None, None)], "a a a"),
    "the first alternative outweighs what it strands": (
        [*whole("a", 1, model="old"), *whole("b", 2, model="new"), *pods("new-or-any", "x2", "new-or-any")],
        "b:gpu-0 - b:gpu-1",
    ),
    "the second alternative serves when the first has run out": (
        [*whole("a", 1, model="old"), *whole("b", 1, model="new"), *pods("new-or-any", "new-or-any")],
        "b:gpu-0 a:gpu-0",
    ),
    "anti-affinity holds": (
        [*whole("a", 2, labels={"host": "a"}), *whole("b", 2, labels={"host": "b"}), *map(apart, ("p0", "p1", "p2"))],
        "a:gpu-0 b:gpu-0 -",
    ),
    "a nominated pod goes to its node": (
        [*whole("a", 1), *whole("b", 2), asking("p0", "x1") | {"status": {"nominatedNodeName": "b"}}],
        "b:gpu-0",
    ),
    "a pod that preempts gets the devices that strand the least": (
        [
            *whole("a", 8, cpu=4),
            holding("held", "gpu-4", pool="a"),
            priority("high", 9),
            running("low", "a", containers=asking("", cpu=4)["spec"]["containers"]),
            asking("p0", "x1", priorityClassName="high"),
            asking("p1", "near4"),
        ],
        "a:gpu-5 a:gpu-0,gpu-1,gpu-2,gpu-3",
    ),
    "a shape whose class is missing counts for nothing": (
        [*whole("a", 1), template("odd", wish(of="absent")), *pods("odd", "x1")],
        "- a:gpu-0",
    ),
}


@pytest.mark.parametrize(("objects", "expected"), RULES.values(), ids=RULES)
def test_pack_keeps_to_the_rules(objects, expected):
    assert places(*objects) == expected


def test_the_shapes_of_running_pods_count():
    cluster = [*whole("a", 1, model="new"), *whole("b", 1, model="old"), *whole("c", 1, model="new")]
    held = holding("held", "gpu-0", pool="c", reserved_for=["old"])
    held["spec"] = TEMPLATES[-3]["spec"]["spec"]
    assert places(*cluster, held, *pods("x1")) == "a:gpu-0"
    assert places(*cluster, held, running("old", "c", claims=["held"]), *pods("x1")) == "b:gpu-0"


@pytest.mark.parametrize("most_shapes", [3, 64])
def test_the_order_of_later_pods_makes_no_difference(monkeypatch, most_shapes):
    monkeypatch.setattr(shapes, "MOST_SHAPES", most_shapes)
    dice = random.Random(1)
    cluster = [*shared("a", 3, cpu=20), *shared("b", 2, cpu=30), *shared("c", 4)]
    asked = [asking(f"p{i}", f"u{dice.randint(1, 10)}", cpu=dice.randint(1, 8)) for i in range(24)]
    first = {tuple(places(*cluster, *asked[:10], *dice.sample(asked[10:], 14)).split()[:10]) for _ in range(4)}
    assert len(first) == 1


def test_a_sample_of_the_shapes_keeps_the_largest(monkeypatch):
    monkeypatch.setattr(shapes, "MOST_SHAPES", 2)
    cluster = [*whole("a", 8), holding("held", "gpu-4", pool="a")]
    assert places(*cluster, *pods("x1", "near2", "near4")) == "a:gpu-5 a:gpu-6,gpu-7 a:gpu-0,gpu-1,gpu-2,gpu-3"


def test_only_the_fullest_nodes_are_compared(monkeypatch):
    objects = [*whole("a", 4), holding("held", "gpu-0", "gpu-1", pool="a"), *whole("b", 1), *pods("x1", "x2")]
    assert places(*objects) == "b:gpu-0 a:gpu-2,gpu-3"
    monkeypatch.setattr(pack, "MOST_COMPARED", 1)
    assert places(*objects) == "a:gpu-2 -"


def test_a_gang_is_packed_whole_or_not_at_all():
    def job(name, count, of):
        spec = asking("", of)["spec"] | {"restartPolicy": "Never"}
        return manifest("Job", name, spec={"parallelism": count, "completions": count, "template": {"spec": spec}})

    objects = [*TEMPLATES, *whole("a", 2), *whole("b", 2), job("j1", 2, "x1"), job("j2", 3, "x1"), job("j3", 1, "x2")]
    answer = kubedevice.plan(objects, gang=True, policy="pack").to_dict()
    assert [each.get("node") for each in answer["pods"]] == ["a", "a", None, None, None, "b"]

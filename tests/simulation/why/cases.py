"""Pods that are stuck, each with what `why` must say. The pod is named p."""

from typing import NamedTuple

from tests.support.manifests import (
    DRIVER,
    A,
    claim,
    device,
    device_class,
    gpus,
    holding,
    manifest,
    node,
    pod,
    resource_slice,
    running,
    wish,
)

C = f'device.capacity["{DRIVER}"]'
NUMA = f"{DRIVER}/numa"
BROKEN = {"key": "example.com/broken", "value": "ecc", "effect": "NoSchedule"}


class Case(NamedTuple):
    objects: list
    code: str
    says: str
    fixes: tuple[str, ...] = ()


def wanting(devices, *wishes, others=(), counters=None, **claim_fields):
    published = resource_slice(devices, counters=counters)
    return [node(), device_class(), published, *others, claim("c", *wishes, **claim_fields), pod("p", ["c"])]


def sized(*gibibytes):
    return [device(f"gpu-{i}", {"model": "A100"}, {"memory": f"{each}Gi"}) for i, each in enumerate(gibibytes)]


def on_numa(*numbers):
    return [device(f"gpu-{i}", {"numa": each, "index": i}) for i, each in enumerate(numbers)]


def parts(**sizes):
    return [device(name, {"size": size}, uses={"card": {"memory": f"{size}Gi"}}) for name, size in sizes.items()]


def asking(limits, *others, **room):
    return [node(room=room.pop("room", None), **room), *others, pod("p", limits=limits)]


CARD = {"card": {"memory": "80Gi"}}
NIC = [device("nic", capacity={"bandwidth": "10G"}, allowMultipleAllocations=True)]
SHARE = {"shareID": "11111111-1111-4111-a111-111111111111", "consumedCapacity": {"bandwidth": "7G"}}

CASES = {
    "too little memory": Case(
        wanting(sized(40, 80), wish(where=f'{A}.model == "A100" && {C}.memory.compareTo(quantity("100Gi")) >= 0')),
        "selector",
        "request r0: memory: wants 100Gi or more; the largest is 80Gi",
        ('.memory.compareTo(quantity("80Gi")) >= 0`',),
    ),
    "too few are large enough": Case(
        wanting(sized(40, 40, 80), wish(2, f'{C}.memory.isGreaterThan(quantity("64Gi"))')),
        "selector",
        "wants 2 devices and finds 1: memory: wants more than 64Gi; devices have 40Gi, 80Gi",
        ("ask for 1 device, not 2", 'quantity("40Gi")) >= 0'),
    ),
    "a value in the wrong case": Case(
        wanting(sized(40), wish(where=f'{A}.model == "a100"')),
        "selector",
        'model: wants "a100"; devices have "A100"; did you mean "A100"?',
        ('.model == "A100"`',),
    ),
    "a value of the wrong type": Case(
        wanting(gpus(2), wish(where=f'{A}.index == "1"')), "selector", "an int, not a string", (".index == 1`",)
    ),
    "a selector of no simple shape": Case(
        wanting(sized(40), wish(where=f'{A}.model.startsWith("H")')), "selector", 'model is "A100"', ("drop `",)
    ),
    "a mistyped attribute": Case(
        wanting(sized(40), wish(where=f'{A}.modle == "A100"')),
        "selector-error",
        'did you mean "model"?',
        (f"read `{A}.model` in place of",),
    ),
    "a mistyped attribute behind has": Case(
        wanting(sized(40), wish(where=f'has({A}.modle) && {A}.modle == "A100"')),
        "selector",
        'no device has the attribute gpu.example.com/modle; did you mean "model"?',
        (f"{A}.model",),
    ),
    "a mistyped domain": Case(
        wanting(sized(40), wish(where='device.attributes["gpu.exmaple.com"].model == "A100"')),
        "selector-error",
        'did you mean "gpu.example.com/model"?',
        (f"read `{A}.model`",),
    ),
    "a capacity read as an attribute": Case(
        wanting(sized(40), wish(where=f'{A}.memory.isGreaterThan(quantity("1Gi"))')),
        "selector-error",
        f"did you mean {C}.memory?",
        (f"read `{C}.memory`",),
    ),
    "an attribute that only some have": Case(
        wanting([device("bare"), *sized(40)], wish(where=f'{A}.model == "A100"')),
        "selector-error",
        "no such key: model",
        (f'begin the selector with `"model" in {A} &&`',),
    ),
    "a mistyped class": Case(
        wanting(gpus(1), wish(of="gpus")), "missing-class", 'did you mean "gpu"?', ("use the device class gpu",)
    ),
    "a class for another driver": Case(
        wanting(gpus(1), wish(of="x"), others=[device_class("x", "gpu.example.org")]),
        "class",
        'class x: driver: wants "gpu.example.org"; devices have "gpu.example.com"',
        ("use the device class gpu",),
    ),
    "no devices": Case([node(), device_class(), claim("c", wish()), pod("p", ["c"])], "no-devices", "no driver"),
    "too few devices": Case(
        wanting(gpus(2), wish(4)), "too-few-devices", "the node has only 2", ("ask for 2 devices, not 4",)
    ),
    "held devices": Case(
        wanting(gpus(3), wish(2), others=[holding("a", "gpu-0", reserved_for=["x"]), holding("b", "gpu-1")]),
        "in-use",
        "1 of the 3 that match is free; claim default/a (pod x) holds gpu-0, claim default/b (no pod) holds gpu-1",
        ("ask for 1 device, not 2", "release claim default/a (pod x) (fits"),
    ),
    "all, with one held": Case(
        wanting(gpus(2), wish("all"), others=[holding("a", "gpu-1")]),
        "in-use",
        "wants all 2 devices",
        ("ask for 1 device, not all", "release claim default/a"),
    ),
    "a tainted device": Case(
        wanting([device("gpu-0", taints=[BROKEN])], wish()),
        "device-taint",
        "does not tolerate the taint example.com/broken=ecc:NoSchedule on gpu-0",
        ("tolerate the taint example.com/broken=ecc:NoSchedule",),
    ),
    "competing requests": Case(
        wanting(gpus(4), wish(2, f"{A}.index < 3"), wish(2, f"{A}.index < 2"), wish(where=f"{A}.index == 3")),
        "competing-requests",
        "request r0, request r1 compete: together they want 4 devices, and can use only 3",
        ("in request r0, ask for 1 device, not 2", "in request r1, ask for 1 device, not 2"),
    ),
    "no value has enough": Case(
        wanting(on_numa(0, 1, 1, 2), wish(3), constraints=[{"matchAttribute": NUMA}]),
        "constraint",
        "3 devices must share a value; the best is numa = 1, with 2 free",
        ("ask for 2 devices, not 3", f"drop the constraint on {NUMA}"),
    ),
    "no value serves both requests": Case(
        wanting(
            on_numa(0, 1),
            wish(where=f"{A}.index == 0"),
            wish(where=f"{A}.index == 1"),
            constraints=[{"matchAttribute": NUMA}],
        ),
        "constraint",
        "the best is numa = 0, where request r1 wants 1 and finds 0",
        ("drop the constraint",),
    ),
    "too few different values": Case(
        wanting(on_numa(0, 0, 1), wish(3), constraints=[{"distinctAttribute": NUMA}]),
        "constraint",
        "3 different values are needed, and the free devices have 2 (0, 1)",
        ("ask for 2 devices, not 3", "drop the constraint"),
    ),
    "a constraint on a mistyped attribute": Case(
        wanting(on_numa(0, 0), wish(2), constraints=[{"matchAttribute": f"{DRIVER}/nuna"}]),
        "constraint",
        'did you mean "numa"?',
        (f"on {NUMA} (fits",),
    ),
    "a counter that another claim holds": Case(
        wanting(parts(half=40, whole=80), wish(where=f"{A}.size == 80"), others=[holding("a", "half")], counters=CARD),
        "counters",
        "counter memory (a device takes 80Gi; card has 40Gi of 80Gi left); claim default/a (no pod) holds half",
        ("release claim default/a",),
    ),
    "a counter that the requests exhaust": Case(
        wanting(parts(a=40, b=40, c=40), wish(3), counters=CARD),
        "counters",
        "together the devices take too much of counter memory",
        ("ask for 2 devices, not 3",),
    ),
    "more capacity than there is": Case(
        wanting(NIC, wish(capacity={"bandwidth": "25G"})),
        "capacity",
        "bandwidth: wants 25G; the largest is 10G",
        ("ask for 10G of bandwidth, not 25G",),
    ),
    "a mistyped capacity": Case(
        wanting(NIC, wish(capacity={"bandwith": "1G"})),
        "capacity",
        'did you mean "bandwidth"?',
        ("ask for bandwidth, not bandwith",),
    ),
    "capacity that shares hold": Case(
        wanting(NIC, wish(capacity={"bandwidth": "5G"}), others=[holding("a", "nic", **SHARE)]),
        "capacity-in-use",
        "(a share takes 5G; nic has 3G of 10G left); claim default/a (no pod) holds nic",
        ("ask for 3G of bandwidth, not 5G", "release claim default/a"),
    ),
    "the nearest alternative": Case(
        wanting(gpus(2), [wish(where=f"{A}.index > 5"), wish(2)], others=[holding("a", "gpu-0")]),
        "in-use",
        "request r0/a1 wants 2 devices",
        ("in request r0/a1, ask for 1 device, not 2",),
    ),
    "two changes at once": Case(
        wanting([device("gpu-0", {"index": 0}, taints=[BROKEN])], wish(where=f"{A}.index > 0")),
        "selector",
        "the largest is 0",
        ("tolerate the taint example.com/broken=ecc:NoSchedule, and in request r0, change",),
    ),
    "more than a claim may have": Case(
        wanting(gpus(40), wish(20), wish(20)), "claim-limit", "limit of 32", ("ask for 12 devices, not 20",)
    ),
    "all under a constraint": Case(
        wanting(on_numa(0, 1), wish("all"), constraints=[{"matchAttribute": NUMA}]), "constraint", "", ("drop the",)
    ),
    "one obstacle behind another": Case(
        wanting(gpus(2), wish(3), wish(2)),
        "too-few-devices",
        "",
        ("in request r0, ask for 1 device, not 3, and in request r1, ask for 1 device, not 2",),
    ),
    "a mistyped class and too many": Case(
        wanting(gpus(2), wish(3, of="gpus")), "missing-class", "", ("class gpu, and in request r0, ask for 2 devices",)
    ),
    "two mistyped attributes": Case(
        wanting(on_numa(0), wish(where=f"{A}.nuna == 0 && {A}.indx == 0")),
        "selector-error",
        'did you mean "numa"?',
        (f"in place of `{A}.indx`, and read `{A}.numa`",),
    ),
    "a string taken for a version": Case(
        wanting(sized(1), wish(where=f'{A}.model.isLessThan(semver("1.0.0"))')), "selector-error", "model is a string"
    ),
    "a value among several": Case(
        wanting(sized(1), wish(where=f'{A}.model in ["a100", "x"]')), "selector", 'mean "A100"', ('== "A100"`',)
    ),
    "a later condition": Case(
        wanting(on_numa(0, 1), wish(where=f"{A}.numa == 0 && {A}.index > 0")),
        "selector",
        "among the devices that pass its earlier conditions: index: wants more than 0; the largest is 0",
    ),
    "a taint from a rule": Case(
        wanting(
            gpus(1),
            wish(),
            others=[
                manifest("DeviceTaintRule", "repair", spec={"taint": BROKEN, "deviceSelector": {"pool": "node-1"}})
            ],
        ),
        "device-taint",
        "(from the DeviceTaintRule repair)",
    ),
    "an extended resource from a class": Case(
        asking({"example.com/gpu": 3}, device_class(extendedResourceName="example.com/gpu"), resource_slice(gpus(2))),
        "too-few-devices",
        "example.com/gpu in container main wants 3 devices",
        ("ask for 2 of example.com/gpu, not 3",),
    ),
    "a large init container": Case(
        [node(), pod("p", initContainers=[{"name": "load", "image": "x", "resources": {"limits": {"cpu": "9"}}}])],
        "node-resource",
        "wants 9 of cpu",
        ("in container load, ask for 8 of cpu, not 9",),
    ),
    "a node that is down": Case(
        asking(
            {}, taints=[{"key": "node.kubernetes.io/unreachable", "effect": x} for x in ("NoSchedule", "NoExecute")]
        ),
        "node-down",
        "unreachable",
    ),
    "a mistyped label": Case(
        [node(labels={"pool": "gpu-large"}), pod("p", nodeSelector={"pool": "gpu-lrage"})],
        "node-selector",
        "",
        ("select pool=gpu-large",),
    ),
    "a missing claim": Case([node(), pod("p", ["c"])], "missing-claim", 'could not find ResourceClaim "default/c"'),
    "a device plugin's resource": Case(
        asking({"example.com/gpu": 2}, running("x", limits={"example.com/gpu": 3}), room={"example.com/gpu": "4"}),
        "device-plugin",
        "wants 2 of example.com/gpu; 4 allocatable, 3 held; pod default/x holds 3",
        ("in container main, ask for 1 of example.com/gpu, not 2", "delete pod default/x"),
    ),
    "a mistyped resource": Case(
        asking({"example.com/gpus": 1}, room={"example.com/gpu": "4"}),
        "device-plugin",
        'does not offer; did you mean "example.com/gpu"?',
        ("ask for example.com/gpu, not example.com/gpus",),
    ),
    "memory": Case(
        asking({"memory": "6Gi"}, running("x", limits={"memory": "1Gi"}), running("y", limits={"memory": "4Gi"})),
        "node-resource",
        "wants 6Gi of memory; 8Gi allocatable, 5Gi held; pod default/y holds 4Gi",
        ("ask for 3Gi of memory, not 6Gi", "delete pod default/y (fits"),
    ),
    "a node's taint": Case(
        asking({}, taints=[BROKEN]), "node-taint", "example.com/broken=ecc:NoSchedule", ("let the pod tolerate",)
    ),
    "a cordon": Case(asking({}, unschedulable=True), "cordoned", "cordoned", ("uncordon node-1",)),
    "a node selector": Case(
        [node(labels={"zone": "a"}), pod("p", nodeSelector={"zone": "b"})],
        "node-selector",
        "the pod selects zone=b; the node has a",
        ("drop zone",),
    ),
    "a scheduling gate": Case(
        [node(), pod("p", schedulingGates=[{"name": "example.com/queue"}])],
        "scheduling-gates",
        "example.com/queue",
        ("remove the scheduling gates",),
    ),
}

"""What the allocator must answer for one pod on node-1 in 1.34. `defect` marks where Kubernetes breaks its promise."""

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
    selectors,
    wish,
)

NO, ERROR = "does-not-fit", "error"
SPANNING = [resource_slice(gpus(1), of=2), resource_slice([device("far")], "node-2", "b", "node-1", of=2)]
SHARE = "0f8fad5b-d9cb-469f-a165-70867728950e"


class Case(NamedTuple):
    objects: list
    expected: str
    defect: str


def case(world, *wishes, gives, defect="", also=(), **devices):
    """`world` is a list of devices for one slice, or of manifests. `also` are further claims of the pod."""
    world = world if world and "kind" in world[0] else [resource_slice(world)]
    claims = [claim("c", *wishes, **devices), *also]
    names = [each["metadata"]["name"] for each in claims]
    return Case([node(labels={"rack": "a"}), device_class(), *world, *claims, pod("p", names)], gives, defect)


def with_values(*values):
    return [device(f"gpu-{i}", {} if value is None else {"numa": value}) for i, value in enumerate(values)]


def tainted(effect="NoSchedule"):
    return [device("gpu-0", taints=[{"key": "sick", "value": "very", "effect": effect}]), device("gpu-1")]


def shared(name="gpu-0", policy=None, **fields):
    capacity = {"value": "10Gi"} | ({"requestPolicy": policy} if policy else {})
    return device(name, capacity={"memory": capacity}, allowMultipleAllocations=True, **fields)


def memory(amount, count=1, **fields):
    return wish(count, capacity={"memory": amount}, **fields)


def rule(**selector):
    spec = {"taint": {"key": "sick", "effect": "NoSchedule"}}
    return manifest("DeviceTaintRule", "rule", spec=spec | {"deviceSelector": selector})


def in_rack(name):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": [name]}]}]}


MATCH, DISTINCT = [{"matchAttribute": f"{DRIVER}/numa"}], [{"distinctAttribute": f"{DRIVER}/numa"}]
CARD = {"card": {"slots": 2}}
PARTS = [device(name, uses={"card": {"slots": n}}) for name, n in (("whole", 2), ("half-0", 1), ("half-1", 1))]
HALF_KNOWN = [device("gpu-0", {"index": 0}), device("gpu-1")]
WAITS = {"bindingConditions": ["example.com/ready"], "bindingFailureConditions": ["example.com/failed"]}
STEPS = {"default": "2Gi", "validRange": {"min": "2Gi", "step": "2Gi", "max": "8Gi"}}
MAP_ORDER = "1.34 takes pools and slices in no fixed order"

CASES = {
    "first devices in order": case(gpus(3), wish(2), gives="r0=gpu-0 r0=gpu-1"),
    "too few": case(gpus(2), wish(3), gives=NO),
    "no requests": case(gpus(1), gives="fits"),
    "selector": case(gpus(3), wish(1, f"{A}.index > 1"), gives="r0=gpu-2"),
    "class selects the driver": case([resource_slice(gpus(1), driver="other.example.com")], wish(), gives=NO),
    "backtracks over requests": case(gpus(2), wish(), wish(1, f"{A}.index == 0"), gives="r0=gpu-1 r1=gpu-0"),
    "backtracks over claims": case(
        gpus(2), wish(), also=[claim("d", wish(1, f"{A}.index == 0"))], gives="r0=gpu-1 r0=gpu-0"
    ),
    "held": case([resource_slice(gpus(2)), holding("h", "gpu-0")], wish(), gives="r0=gpu-1"),
    "held for an admin is free": case(
        [resource_slice(gpus(2)), holding("h", "gpu-0", adminAccess=True)], wish(), gives="r0=gpu-0"
    ),
    "33 devices": case(gpus(40), wish(16), wish(17), gives=ERROR),
    "33 devices in an alternative": case(gpus(40), [wish(33), wish(1)], gives="r0/a1=gpu-0"),
    # Errors are lazy.
    "error reached": case(HALF_KNOWN, wish(2, f"{A}.index >= 0"), gives=ERROR),
    "error not reached": case(HALF_KNOWN, wish(1, f"{A}.index >= 0"), gives="r0=gpu-0"),
    "error on a held device": case(
        [resource_slice(HALF_KNOWN), holding("h", "gpu-1")], wish(2, f"{A}.index >= 0"), gives=NO
    ),
    "error on a picked device": case(HALF_KNOWN[::-1], wish(), wish(1, f"{A}.index >= 0"), gives="r0=gpu-1 r1=gpu-0"),
    "error behind an impossible request": case(HALF_KNOWN, wish(3), wish(1, f"{A}.nothing"), gives=NO),
    "error before an impossible request": case(HALF_KNOWN, wish(1, f"{A}.index >= 0"), wish(3), gives=ERROR),
    "error on a tainted device": case(tainted()[:1], wish(1, f"{A}.nothing"), gives=ERROR),
    # All
    "all": case(gpus(3), wish("all", f"{A}.index > 0"), gives="r0=gpu-1 r0=gpu-2"),
    "all of nothing": case(gpus(1), wish("all", "false"), gives=NO),
    "all with one held": case([resource_slice(gpus(2)), holding("h", "gpu-1")], wish("all"), gives=NO),
    "all with one tainted": case(tainted(), wish("all"), gives=NO),
    "all of an incomplete pool": case([resource_slice(gpus(1), of=2)], wish("all"), gives=ERROR),
    "all of a pool that the node reaches in part": case(SPANNING, wish("all"), gives=ERROR),
    "one of a pool that the node reaches in part": case(SPANNING, wish(), gives="r0=gpu-0"),
    "all against a constraint": case(with_values(0, 1), wish("all"), constraints=MATCH, gives=ERROR),
    "all evaluates every device": case(HALF_KNOWN, [wish(), wish("all", f"{A}.index == 0")], gives=ERROR),
    "all as a later alternative": case(
        gpus(2), [wish(1, "false"), wish("all")], gives="r0/a1=gpu-0 r0/a1=gpu-1", defect="stops after one device"
    ),
    # firstAvailable
    "first alternative": case(gpus(2), [wish(2), wish(1)], gives="r0/a0=gpu-0 r0/a0=gpu-1"),
    "alternative yields to a later request": case(gpus(2), [wish(2), wish(1)], wish(), gives="r0/a1=gpu-0 r1=gpu-1"),
    "earlier devices outrank a later alternative": case(
        gpus(2), wish(), [wish(1, f"{A}.index == 0"), wish()], gives="r0=gpu-0 r1/a1=gpu-1"
    ),
    "every alternative's class must exist": case(gpus(1), [wish(), wish(of="absent")], gives=NO),
    # Admin access
    "admin takes held devices": case(
        [resource_slice(gpus(2)), holding("h", "gpu-0")], wish("all", adminAccess=True), gives="r0=gpu-0 r0=gpu-1"
    ),
    "admin avoids its own claim's picks": case(gpus(2), wish(), wish(adminAccess=True), gives="r0=gpu-0 r1=gpu-1"),
    "admin takes another claim's picks": case(
        gpus(1), wish(), also=[claim("d", wish(adminAccess=True))], gives="r0=gpu-0 r0=gpu-0"
    ),
    "admin blocks later claims": case(gpus(1), wish(adminAccess=True), also=[claim("d", wish())], gives=NO),
    "admin ignores counters": case(
        [resource_slice(PARTS, counters=CARD), holding("h", "whole")],
        wish(adminAccess=True),
        gives="r0=whole",
        defect="charges admin access",
    ),
    # Constraints
    "match": case(with_values(0, 1, 1), wish(2), constraints=MATCH, gives="r0=gpu-1 r0=gpu-2"),
    "match needs the attribute": case(with_values(None, 1), wish(), constraints=MATCH, gives="r0=gpu-1"),
    "match compares types": case(with_values(1, True, "1"), wish(2), constraints=MATCH, gives=NO),
    "match compares versions as text": case(
        with_values({"version": "1.0.0+a"}, {"version": "1.0.0+b"}), wish(2), constraints=MATCH, gives=NO
    ),
    "match covers named requests": case(
        with_values(0, 1, 0),
        *[wish()] * 3,
        constraints=[MATCH[0] | {"requests": ["r0", "r1"]}],
        gives="r0=gpu-0 r1=gpu-2 r2=gpu-1",
    ),
    "match covers one alternative": case(
        with_values(0, 1),
        [wish(2), wish(2)],
        constraints=[MATCH[0] | {"requests": ["r0/a0"]}],
        gives="r0/a1=gpu-0 r0/a1=gpu-1",
    ),
    "match on lists": case(
        with_values({"ints": [0, 1]}, {"ints": [2]}, 1),
        wish(2),
        constraints=MATCH,
        gives="r0=gpu-0 r0=gpu-2",
        defect="lists came in 1.36",
    ),
    "distinct": case(
        with_values(1, 2, 1, 3),
        wish(3),
        constraints=DISTINCT,
        gives="r0=gpu-0 r0=gpu-1 r0=gpu-3",
        defect="equal values pass",
    ),
    # Taints
    "taint": case(tainted(), wish(), gives="r0=gpu-1"),
    "taint tolerated": case(tainted(), wish(tolerations=[{"key": "sick", "value": "very"}]), gives="r0=gpu-0"),
    "taint of another value": case(tainted(), wish(tolerations=[{"key": "sick", "value": "a-bit"}]), gives="r0=gpu-1"),
    "taint of another effect": case(
        tainted("NoExecute"), wish(tolerations=[{"operator": "Exists", "effect": "NoSchedule"}]), gives="r0=gpu-1"
    ),
    "taint that only informs": case(tainted("None"), wish(), gives="r0=gpu-0", defect="the effect came in 1.35"),
    "rule by name": case([resource_slice(gpus(2)), rule(pool="node-1", device="gpu-0")], wish(), gives="r0=gpu-1"),
    "rule for another driver": case([resource_slice(gpus(1)), rule(driver="a.example.com")], wish(), gives="r0=gpu-0"),
    "rule by selector": case(
        [resource_slice(HALF_KNOWN), rule(selectors=selectors(f"{A}.index == 0"))], wish(), gives="r0=gpu-1"
    ),
    "rule for everything": case([resource_slice(gpus(2)), rule()], wish(), gives=NO),
    # Counters
    "counters": case([resource_slice(PARTS, counters=CARD)], wish(2), gives="r0=half-0 r0=half-1"),
    "counters run out": case([resource_slice(PARTS, counters=CARD)], wish(3), gives=NO),
    "counters of held devices": case(
        [resource_slice(PARTS, counters=CARD), holding("h", "half-1")], wish(), gives="r0=half-0"
    ),
    "counters in a slice of their own": case(
        [resource_slice(PARTS, of=2), resource_slice([], name="counters", of=2, counters=CARD)],
        wish(2),
        gives="r0=half-0 r0=half-1",
        defect="the layout of 1.35",
    ),
    "counters that nothing defines": case([resource_slice(PARTS)], wish(), gives=ERROR, defect="the layout of 1.35"),
    "an overdraft blocks the slice": case(
        [
            resource_slice([*PARTS, device("apart", uses={"other": {"x": 1}})], counters=CARD | {"other": {"x": 1}}),
            holding("h", "whole", "half-0"),
        ],
        wish(),
        gives=NO,
    ),
    # Capacity
    "capacity filters a whole device": case(
        [device("small", capacity={"memory": "1Gi"}), device("none"), device("large", capacity={"memory": "8Gi"})],
        memory("2Gi"),
        gives="r0=large",
        defect="checks the wrong device",
    ),
    "shares": case([shared()], memory("4Gi"), memory("6Gi"), gives="r0=gpu-0 r1=gpu-0"),
    "shares run out": case([shared()], memory("4Gi"), memory("7Gi"), gives=NO),
    "an unrequested capacity goes whole": case([shared()], wish(), memory("1Ki"), gives=NO),
    "stored shares": case(
        [resource_slice([shared()]), holding("h", "gpu-0", shareID=SHARE, consumedCapacity={"memory": "7Gi"})],
        memory("4Gi"),
        gives=NO,
    ),
    "a stored result without a share holds it all": case(
        [resource_slice([shared()]), holding("h", "gpu-0")], memory("1Gi"), gives=NO
    ),
    "shares round up": case([shared(policy=STEPS)], memory("5Gi"), memory("5Gi"), gives=NO),
    "share above the range": case([shared(policy=STEPS)], memory("9Gi"), gives=NO),
    "one request needs different devices": case([shared()], memory("1Gi", 2), gives=NO, defect="takes it twice"),
    "capacity by its full name": case(
        [shared()], wish(capacity={f"{DRIVER}/memory": "1Gi"}), gives="r0=gpu-0", defect="compares names literally"
    ),
    "shares draw counters once": case(
        [resource_slice([shared(uses=CARD)], counters=CARD)],
        memory("1Gi"),
        memory("1Gi"),
        gives="r0=gpu-0 r1=gpu-0",
        defect="charges every share",
    ),
    "stored shares draw counters": case(
        [
            resource_slice([PARTS[1], shared(uses=CARD)], counters=CARD),
            holding("h", "gpu-0", shareID=SHARE, consumedCapacity={"memory": "1Gi"}),
        ],
        [wish(1, "device.allowMultipleAllocations == false"), memory("1Gi")],
        gives="r0/a1=gpu-0",
        defect="overcommits",
    ),
    # Pools
    "only the newest generation": case(
        [resource_slice([device("old")], name="a"), resource_slice([device("new")], name="b", generation=2)],
        wish(),
        gives="r0=new",
    ),
    "an incomplete pool serves counts": case([resource_slice(gpus(1), of=2)], wish(), gives="r0=gpu-0"),
    "a device published twice": case([resource_slice(gpus(1), name=name, of=2) for name in "ab"], wish(), gives=ERROR),
    "slices by name, bytewise": case(
        [resource_slice([device(f"in-{name}")], name=name, of=2) for name in ("s-2", "s-10")],
        wish(),
        gives="r0=in-s-10",
        defect=MAP_ORDER,
    ),
    "binding conditions go last": case(
        [resource_slice([device("waits", **WAITS)], pool="a"), resource_slice([device("ready")], pool="b")],
        wish(),
        gives="r0=ready",
    ),
    "slice for all nodes": case([resource_slice(gpus(1), None, allNodes=True)], wish(), gives="r0=gpu-0"),
    "slice for this rack": case([resource_slice(gpus(1), None, nodeSelector=in_rack("a"))], wish(), gives="r0=gpu-0"),
    "slice for another rack": case([resource_slice(gpus(1), None, nodeSelector=in_rack("b"))], wish(), gives=NO),
    "devices choose their nodes": case(
        [
            resource_slice(
                [device("far", nodeSelector=in_rack("b")), device("near", nodeName="node-1")],
                None,
                perDeviceNodeSelection=True,
            )
        ],
        wish(),
        gives="r0=near",
    ),
}

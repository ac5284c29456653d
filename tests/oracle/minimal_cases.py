"""Small cases: one for each defect of upstream's allocator, with the answer that the API promises, and rare ones."""

from collections.abc import Collection
from typing import NamedTuple

from tests.oracle.defects import Defect
from tests.oracle.generator import (
    ADMIN_NAMESPACE,
    GATES,
    GPU,
    HOSTNAME,
    NIC,
    Case,
    gate_states,
    manifest,
    pod_with_claims,
)

SHAREABLE = {"allowMultipleAllocations": True, "capacity": {"cores": {"value": "8"}}}
CARD = {"sharedCounters": [{"name": "card", "counters": {"memory": {"value": "8Gi"}}}]}
WHOLE_CARD = {"consumesCounters": [{"counterSet": "card", "counters": {"memory": {"value": "8Gi"}}}]}
ALL = {"allocationMode": "All"}


class MinimalCase(NamedTuple):
    """One pod with one claim, for the first of two nodes. Its objects are stored, so they keep gated fields."""

    objects: list[dict]
    requests: list[dict]
    promised: str = ""
    constraint: dict | None = None
    gates_off: Collection[str] = ()
    """The others are on, and so are the locked ones."""
    first_release: str = "1.35"

    def case(self, release):
        flags = {gate: gate not in self.gates_off or state == "=" for gate, state in gate_states(release).items()}
        nodes = [manifest("Node", name, "v1", status={"allocatable": {"pods": "110"}}) for name in ("node", "other")]
        for each in nodes:
            each["metadata"]["labels"] = {HOSTNAME: each["metadata"]["name"]}
        classes = [
            manifest("DeviceClass", each, spec={"selectors": [{"cel": {"expression": f'device.driver == "{each}"'}}]})
            for each in (GPU, NIC)
        ]
        devices = {"requests": self.requests, "constraints": [self.constraint] if self.constraint else []}
        claim, pod = pod_with_claims("pod", [{"devices": devices}], "node")
        stored = [each | {"metadata": each["metadata"] | {"resourceVersion": "1"}} for each in (*self.objects, claim)]
        return Case(release, flags, [*nodes, ADMIN_NAMESPACE, *classes, *stored, pod])


def pool(*devices, counters=None, driver=GPU, node="node", generation=1, missing_slices=0, **fields):
    named = [{"name": f"dev-{i}", "attributes": {}, "capacity": {}} | each for i, each in enumerate(devices)]
    specs = [{"devices": named, **fields}, *([counters] if counters else [])]
    common = {"name": "pool", "generation": generation, "resourceSliceCount": len(specs) + missing_slices}
    return [
        manifest(
            "ResourceSlice", f"{node}-{driver}-{i}", spec={"driver": driver, "pool": common, "nodeName": node, **x}
        )
        for i, x in enumerate(specs)
    ]


def held(cores=None, device="dev-0"):
    """A claim that has the device, or so many of its cores."""
    result = {"request": "r", "driver": GPU, "pool": "pool", "device": device}
    if cores:
        result |= {"shareID": "00000000-0000-4000-8000-000000000000", "consumedCapacity": {"cores": cores}}
    status = {"allocation": {"devices": {"results": [result]}}}
    return manifest("ResourceClaim", f"held-{device}", spec={"devices": {"requests": [request()]}}, status=status)


def request(name="r", driver=GPU, **fields):
    return {"name": name, "exactly": {"deviceClassName": driver, **fields}}


def alternatives(first, second):
    return {"name": "r", "firstAvailable": [{"name": "a", **first}, {"name": "b", **second}]}


def cores(amount, name="cores"):
    return {"requests": {name: amount}}


def part(*groups):
    use = {"counterSet": "card", "counters": {"memory": {"value": "1Gi"}}}
    return {"consumesCounters": [use | ({"compatibilityGroups": list(groups)} if groups else {})]}


def numa(*values):
    return {"attributes": {"numa": {"ints": list(values)} if len(values) > 1 else {"int": values[0]}}}


_CASES = {
    Defect.ADMIN_IS_CHARGED: MinimalCase(
        [*pool(WHOLE_CARD, counters=CARD), held()], [request(adminAccess=True)], "r=gpu/pool/dev-0 adminAccess"
    ),
    Defect.LITERAL_CAPACITY_NAMES: MinimalCase(
        pool({"capacity": {"cores": {"value": "8"}}}),
        [request(capacity=cores("1", f"{GPU}/cores"))],
        "r=gpu/pool/dev-0",
    ),
    Defect.OLD_GENERATION: MinimalCase([*pool({}), *pool({}, node="other", generation=2)], [request()], "does-not-fit"),
    Defect.CAPACITY_REQUEST_IGNORED: MinimalCase(
        pool({"capacity": {"cores": {"value": "8"}}}), [request(capacity=cores("9"))], "error", gates_off=GATES
    ),
    Defect.HELD_GROUPS_IGNORED: MinimalCase(
        [*pool(part("mig"), part(), part("mig"), counters=CARD), held(), held(device="dev-1")],
        [request()],
        "does-not-fit",
        first_release="1.37",
    ),
    Defect.ALL_SKIPS_FULL_DEVICES: MinimalCase(
        [*pool(SHAREABLE, SHAREABLE), held("8")], [request(**ALL)], "does-not-fit"
    ),
    Defect.DISTINCT_FORGETS: MinimalCase(
        pool(numa(0), numa(1), numa(0)), [request(count=3)], "does-not-fit", {"distinctAttribute": f"{GPU}/numa"}
    ),
    Defect.MATCH_STAYS_NARROWED: MinimalCase(
        pool(numa(0, 1), numa(0), numa(1), numa(1)),
        [request(count=3)],
        "r=gpu/pool/dev-0, r=gpu/pool/dev-2, r=gpu/pool/dev-3",
        {"matchAttribute": f"{GPU}/numa"},
        first_release="1.36",
    ),
    Defect.DEVICE_TWICE: MinimalCase(pool(SHAREABLE), [request(count=2, capacity=cores("1"))], "does-not-fit"),
    Defect.COUNTERS_LEAK: MinimalCase(
        pool(WHOLE_CARD | {"taints": [{"key": "example.com/hot", "effect": "NoSchedule"}]}, WHOLE_CARD, counters=CARD),
        [request()],
        "r=gpu/pool/dev-1",
    ),
    Defect.CONSTRAINT_LEAKS: MinimalCase(
        [
            *pool(SHAREABLE | {"attributes": {"example.com/numa": {"int": 0}}}),
            *pool({"attributes": {"example.com/numa": {"int": 1}}}, driver=NIC),
        ],
        [request("s"), alternatives({"deviceClassName": GPU, **ALL}, {"deviceClassName": NIC})],
        "s=gpu/pool/dev-0 shareID cores:8, r/b=nic/pool/dev-0",
        {"matchAttribute": "example.com/numa", "requests": ["r"]},
    ),
    Defect.SHARES_PAY_NO_COUNTERS: MinimalCase(
        [*pool(WHOLE_CARD | SHAREABLE, WHOLE_CARD, counters=CARD), held("8")], [request()], "does-not-fit"
    ),
    Defect.POOL_NAMES_COLLIDE: MinimalCase(
        [*pool(WHOLE_CARD, counters=CARD), *pool(WHOLE_CARD, counters=CARD, driver=NIC)],
        [request(), request("s", NIC)],
        "r=gpu/pool/dev-0, s=nic/pool/dev-0",
    ),
    Defect.ALL_CHANGES_ALTERNATIVE: MinimalCase(
        pool({}, {}),
        [alternatives({"deviceClassName": NIC}, {"deviceClassName": GPU, **ALL})],
        "r/b=gpu/pool/dev-0, r/b=gpu/pool/dev-1",
    ),
    Defect.ALL_MIXES_SELECTORS: MinimalCase(
        pool({}), [alternatives({"deviceClassName": NIC, **ALL}, {"deviceClassName": GPU, **ALL})], "r/b=gpu/pool/dev-0"
    ),
}
_DISTANT_COUNTERS = [*pool({}), *pool(WHOLE_CARD, counters=CARD, driver=NIC, node="other", missing_slices=1)]
_DISTINCT = {"distinctAttribute": f"{GPU}/numa"}
_NO_LISTS = {"gates_off": ("DRAListTypeAttributes",), "first_release": "1.37"}
# No defects: we give upstream's answer. Random cases seldom come to these.
RARE_CASES = {
    "counters-of-other-nodes": MinimalCase(_DISTANT_COUNTERS, [request(**ALL)]),
    "counters-of-other-nodes-in-stable": MinimalCase(
        _DISTANT_COUNTERS, [request(**ALL)], gates_off={*GATES} - {"DRAPartitionableDevices"}
    ),
    "distinct-without-gate": MinimalCase(
        pool(numa(0), numa(0), numa(1)),
        [request(count=2)],
        constraint=_DISTINCT,
        gates_off=("DRAConsumableCapacity", "DRAFractionalCapacityRange"),
    ),
    "skipping-without-gate": MinimalCase(
        pool({}, skipNodeOperations=["*"]), [request()], gates_off=GATES, first_release="1.37"
    ),
    "gated-list-first": MinimalCase(pool(numa(0, 1), numa(0)), [request(count=2)], constraint=_DISTINCT, **_NO_LISTS),
    "gated-list-last": MinimalCase(pool(numa(2), numa(0, 1)), [request(count=2)], constraint=_DISTINCT, **_NO_LISTS),
    "gated-list-for-first-request": MinimalCase(
        pool(numa(2), numa(0, 1)), [request(), request("s")], constraint=_DISTINCT, **_NO_LISTS
    ),
}
MINIMAL_CASES = {defect.label: case for defect, case in _CASES.items()} | RARE_CASES

"""What the allocator does in each release, under that release's gates."""

import pytest

import kubedevice
from kubedevice.model.codec import to_json
from kubedevice.model.configuration import configuration_of
from kubedevice.model.releases import RELEASES
from tests.allocator.cases import (
    CARD,
    DISTINCT,
    ERROR,
    MATCH,
    NO,
    PARTS,
    SHARE,
    WAITS,
    case,
    memory,
    rule,
    shared,
    tainted,
    with_values,
)
from tests.support.manifests import (
    DRIVER,
    A,
    brief,
    claim,
    device,
    device_class,
    gpus,
    holding,
    node,
    plan,
    pod,
    resource_slice,
    template,
    wish,
)

GROUPS, DERIVED = "DRADeviceCompatibilityGroups=true", "DRADerivedAttributes=true"
LISTS, BY_REQUEST = "DRAListTypeAttributes=true", "DRASharedConsumableCapacity=true"
SKIPPING = "DRAOptionalNodeOperations=true"


def objects(world, *wishes, **devices):
    return case(world, *wishes, gives="", **devices).objects


def with_counters(devices, counters=CARD, **spec):
    return [resource_slice(devices, of=2, **spec), resource_slice([], name="counters", of=2, counters=counters, **spec)]


def grouped(*groups, **spec):
    devices = [device(f"gpu-{i}", {"index": i}, uses={"card": {"slots": 1}}) for i in range(len(groups))]
    for each, own in zip(devices, groups, strict=True):
        each["consumesCounters"][0]["compatibilityGroups"] = list(own)
    return with_counters(devices, {"card": {"slots": 8}}, **spec)


def deriving(expression, count=1, where=None):
    return wish(count, where, derivedAttributes=[{"name": f"{DRIVER}/numa", "expression": expression}])


def functions(count=3, **fields):
    """They take what their request asks for from a link of 100, in steps of 10."""
    uses = {"link": {"rate": {"valueFrom": {"capacityName": "rate"}}}}
    policy = {"default": "10", "validRange": {"min": "10", "step": "10"}}
    link = {"link": {"rate": {"value": "100", "consumptionPolicy": policy}}}
    return with_counters([device(f"vf-{i}", uses=uses, **fields) for i in range(count)], link)


def rate(amount, count=1):
    return wish(count, capacity={"rate": amount})


def declaring(found):
    found[0]["status"]["declaredFeatures"] = ["DRAOptionalNodeOperations"]
    return found


INCOMPLETE = [resource_slice(gpus(1), of=2)]
INVALID = [resource_slice(gpus(1), name=name, of=2) for name in "ab"]
SPARE = resource_slice([device("spare")], pool="spare")
ELSEWHERE = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "far", "operator": "Exists"}]}]}
LATE = [resource_slice([device("waits", **WAITS), *gpus(1)]), SPARE]
SKIPS = [resource_slice(gpus(1), skipNodeOperations=["*"])]
LISTED = with_values({"ints": [0, 1]}, {"ints": [1]})
SHARED_LIST = [device("a", {"numa": {"ints": [0, 1]}}, allowMultipleAllocations=True)]
TENTHS = [shared(policy={"default": "100m", "validRange": {"min": "100m", "step": "100m"}})]
TENTHS[0]["capacity"]["memory"]["value"] = "1"
BOTH = "r0=gpu-0 r0=gpu-1"
RESULT = {"consumedCounters": [{"counterSet": "link", "counters": {"rate": "70"}}]}

# The objects, the gates that are set, and the answer by release.
ROWS = {
    "an incomplete pool": (objects(INCOMPLETE, wish()), "", {34: "r0=gpu-0", 35: NO, 38: NO}),
    "beside an incomplete pool": (objects([*INCOMPLETE, SPARE], wish()), "", {34: "r0=gpu-0", 35: "r0=spare"}),
    "no selector runs on an incomplete pool": (objects(INCOMPLETE, wish(1, f"{A}.none")), "", {34: ERROR, 35: NO}),
    "an invalid pool": (objects(INVALID, wish()), "", {34: ERROR, 35: NO}),
    "beside an invalid pool": (objects([*INVALID, SPARE], wish()), "", {34: ERROR, 35: "r0=spare"}),
    "all beside an incomplete pool": (objects([*INCOMPLETE, SPARE], wish("all")), "", {34: ERROR, 37: ERROR, 38: NO}),
    "all as an unused alternative": (objects([*INVALID, SPARE], [wish(), wish("all")]), "", {37: ERROR, 38: NO}),
    "all, and an incomplete pool with counters on another node": (
        objects(
            [SPARE, resource_slice([], None, "far", "far", of=2, counters=CARD, nodeSelector=ELSEWHERE)], wish("all")
        ),
        "",
        {35: "r0=spare", 36: ERROR, 37: "r0=spare"},
    ),
    "a pool that spans nodes": (
        objects([*INCOMPLETE, resource_slice([device("far")], "node-2", "b", "node-1", of=2)], wish("all")),
        "",
        {34: ERROR, 35: "r0=gpu-0"},
    ),
    "one pool name on two nodes": (
        objects([resource_slice(gpus(1), on, on, "same") for on in ("node-1", "node-2")], wish()),
        "",
        {34: "r0=gpu-0", 35: "r0=gpu-0"},
    ),
    "which names the same devices": (
        objects(
            [
                *(resource_slice(gpus(1), on, on, "same") for on in ("node-1", "node-2")),
                holding("h", "gpu-0", pool="same"),
            ],
            wish(),
        ),
        "",
        {34: NO, 35: NO},
    ),
    "counters in a slice too many, which the node does not see": (
        objects([resource_slice(PARTS), resource_slice([], "node-2", "b", "node-1", counters=CARD)], wish()),
        "",
        {36: NO, 37: NO},
    ),
    "counters beside devices": (objects([resource_slice(PARTS, counters=CARD)], wish()), "", {36: NO}),
    "a counter set twice": (
        objects(
            [resource_slice(gpus(1), of=3), *(resource_slice([], name=each, of=3, counters=CARD) for each in "ab")],
            wish(),
        ),
        "",
        {36: NO},
    ),
    "slices with binding conditions": (
        objects([resource_slice([device("waits", **WAITS)], name="a", of=2), resource_slice(gpus(1), of=2)], wish()),
        "DRADeviceBindingConditions=true",
        {35: "r0=gpu-0", 36: "r0=waits"},
    ),
    "admin access and a later claim": (
        objects(gpus(1), wish(adminAccess=True), also=[claim("d", wish())]),
        "",
        {34: NO, 35: "r0=gpu-0 r0=gpu-0"},
    ),
    "build metadata": (
        objects(with_values({"version": "1.0.0+a"}, {"version": "1.0.0+b"}), wish(2), constraints=MATCH),
        "",
        {37: NO, 38: BOTH},
    ),
    # A gate is off, and an object has its field all the same.
    "taints": (objects(tainted(), wish()), "", {35: "r0=gpu-0", 36: "r0=gpu-1"}),
    "a taint rule": (objects([resource_slice(gpus(1)), rule()], wish()), "", {34: "r0=gpu-0", 37: NO}),
    "counters": (objects(with_counters([*PARTS, device("plain")]), wish()), "", {35: "r0=plain", 36: "r0=whole"}),
    "all with counters": (objects(with_counters([PARTS[0], device("plain")]), wish("all")), "", {35: NO}),
    "nodes by device": (
        objects([resource_slice([device("a", nodeName="node-1")], None, perDeviceNodeSelection=True)], wish()),
        "",
        {35: NO, 36: "r0=a"},
    ),
    "binding conditions": (objects([device("a", **WAITS)], wish()), "", {35: NO, 36: "r0=a"}),
    "a pool with binding conditions, in the simplest allocator": (objects(LATE, wish()), "", {35: "r0=gpu-0"}),
    "and in the others": (objects(LATE, wish()), "DRAConsumableCapacity=true", {35: "r0=spare"}),
    "sharing": (objects([device("a", allowMultipleAllocations=True)], wish(), wish()), "", {35: NO, 36: "r0=a r1=a"}),
    "a stored share": (
        objects(
            [resource_slice([device("a", allowMultipleAllocations=True)]), holding("h", "a", shareID=SHARE)], wish()
        ),
        "",
        {35: NO, 36: "r0=a"},
    ),
    "a capacity request": (objects([shared()], memory("1Gi")), "", {35: ERROR, 36: "r0=gpu-0"}),
    "distinctAttribute": (objects(with_values(0, 1), wish(2), constraints=DISTINCT), "", {35: ERROR, 36: BOTH}),
    "admin access": (objects(gpus(1), wish(adminAccess=True)), "DRAAdminAccess=false", {34: ERROR}),
    "admin access before its gate": (objects(gpus(1), wish(adminAccess=True)), "", {31: "r0=gpu-0"}),
    "alternatives": (objects(gpus(1), [wish()]), "DRAPrioritizedList=false", {34: ERROR}),
    "lists": (objects(LISTED, wish(2), constraints=MATCH), LISTS, {36: BOTH, 38: BOTH}),
    "lists without their gate": (
        objects(LISTED, wish(2), constraints=MATCH),
        "DRAListTypeAttributes=false",
        {36: ERROR, 37: NO, 38: ERROR},
    ),
    "one list without its gate": (objects(LISTED, wish(), constraints=MATCH), "", {37: "r0=gpu-0"}),
    "one shared list without its gate": (objects(SHARED_LIST, wish(), constraints=MATCH), "", {37: "r0=a"}),
    "two shares of it": (objects(SHARED_LIST, wish(), wish(), constraints=MATCH), "", {37: NO}),
    "all comes to a constraint before a full device": (
        objects([shared() | {"attributes": {"numa": {"int": 0}}}], wish(), wish("all"), constraints=DISTINCT),
        "",
        {36: ERROR, 37: ERROR},
    ),
    # Fractional ranges
    "tenths": (objects(TENTHS, memory("150m"), memory("800m")), "", {36: NO, 38: "r0=gpu-0 r1=gpu-0"}),
    "tenths round up": (objects(TENTHS, memory("250m"), memory("750m")), "DRAFractionalCapacityRange=true", {37: NO}),
    "less than a thousandth": (objects(TENTHS, memory("150500u")), "", {36: "r0=gpu-0", 38: ERROR}),
    "both spellings": (objects([shared()], wish(capacity={"memory": "1", f"{DRIVER}/memory": "2"})), "", {38: ERROR}),
    # Compatibility groups
    "a group in common": (objects(grouped("a", "b", "ab"), wish(2)), GROUPS, {37: "r0=gpu-0 r0=gpu-2"}),
    "any two, but not three": (objects(grouped("ab", "bc", "ac"), wish(3)), GROUPS, {37: NO}),
    "no group goes with none": (objects(grouped("", "a", ""), wish(2)), GROUPS, {37: "r0=gpu-0 r0=gpu-2"}),
    "groups in use": (objects([*grouped("a", "b", "b"), holding("h", "gpu-2")], wish()), GROUPS, {37: "r0=gpu-1"}),
    "groups of another set": (
        objects(
            [
                *grouped("a"),
                resource_slice([device("b", uses=CARD)], pool="z", name="z", of=2),
                resource_slice([], pool="z", name="zc", of=2, counters=CARD),
            ],
            wish(2),
        ),
        GROUPS,
        {37: "r0=gpu-0 r0=b"},
    ),
    "admin access ignores groups": (objects(grouped("a", "b"), wish(2, adminAccess=True)), GROUPS, {38: BOTH}),
    "groups without their gate": (objects(grouped("a", ""), wish()), "", {37: NO}),
    # Derived attributes
    "derived": (objects(gpus(4), deriving(f"{A}.index % 2", 2), constraints=MATCH), DERIVED, {37: "r0=gpu-0 r0=gpu-2"}),
    "derived without its gate": (objects(gpus(1), deriving("1"), constraints=MATCH), "", {37: ERROR}),
    "it hides what is published": (
        objects(with_values(0, 1), deriving("7", 2), constraints=MATCH),
        DERIVED,
        {37: BOTH},
    ),
    "two requests derive differently": (
        objects(gpus(4), deriving(f"{A}.index - 3"), deriving(f"{A}.index"), constraints=MATCH),
        DERIVED,
        {37: "r0=gpu-3 r1=gpu-0"},
    ),
    "derived against published": (
        objects(with_values(0, 5, 7), deriving("7"), wish(), constraints=MATCH),
        DERIVED,
        {37: "r0=gpu-0 r1=gpu-2"},
    ),
    "a derived list": (
        objects(gpus(3), deriving(f"[int({A}.index), {A}.index + 1]", 2), constraints=DISTINCT),
        f"{DERIVED},{LISTS}",
        {37: "r0=gpu-0 r0=gpu-2"},
    ),
    "it fails": (objects(with_values(0, None), deriving(f"{A}.numa", 2), constraints=MATCH), DERIVED, {37: ERROR}),
    "it would fail on a later device": (
        objects(with_values(0, None), deriving(f"{A}.numa"), constraints=MATCH),
        DERIVED,
        {37: "r0=gpu-0"},
    ),
    "it would fail on a tainted device": (
        objects(tainted()[:1], deriving(f"{A}.numa"), constraints=MATCH),
        DERIVED,
        {37: NO},
    ),
    # Skipped node operations
    "skipping": (declaring(objects(SKIPS, wish())), SKIPPING, {37: "r0=gpu-0"}),
    "skipping on a node that cannot": (objects(SKIPS, wish()), SKIPPING, {37: NO}),
    "skipping without its gate": (
        declaring(objects(SKIPS, wish())),
        f"{LISTS},DRAOptionalNodeOperations=false",
        {37: NO, 38: NO},
    ),
    "which only the experimental allocator notices": (objects(SKIPS, wish()), "", {37: "r0=gpu-0"}),
    # Counters that depend on the request
    "by request": (objects(functions(), rate("45", 2)), BY_REQUEST, {38: "r0=vf-0 r0=vf-1"}),
    "by request, rounded up": (objects(functions(), rate("31", 3)), BY_REQUEST, {38: NO}),
    "by request, in use": (objects([*functions(), holding("h", "vf-0", **RESULT)], rate("40")), BY_REQUEST, {38: NO}),
    "each share pays": (
        objects(functions(1, allowMultipleAllocations=True), rate("60"), rate("50")),
        BY_REQUEST,
        {38: NO},
    ),
    "by request without its gate": (objects(functions(), wish()), "", {38: NO}),
}


def outcome(found, minor, gates=""):
    return plan(*found, configuration=configuration_of(RELEASES[minor], gates))["p"]


@pytest.mark.parametrize("name", ROWS)
def test_answer(name):
    found, gates, expected = ROWS[name]
    assert {minor: brief(outcome(found, minor, gates)) for minor in expected} == expected


def devices(found, minor, gates=""):
    return to_json(outcome(found, minor, gates).allocations["c"])["devices"]


def test_results_carry_skipped_operations_and_consumed_counters():
    assert devices(ROWS["skipping"][0], 37, SKIPPING)["results"][0]["skipNodeOperations"] == ["*"]
    [result] = devices(objects(functions(), rate("61")), 38, BY_REQUEST)["results"]
    assert result["consumedCounters"] == RESULT["consumedCounters"]


def test_admin_access_gets_no_share_from_1_38():
    found = objects([shared()], memory("1Gi", adminAccess=True))
    assert ["shareID" in devices(found, minor)["results"][0] for minor in (37, 38)] == [True, False]


def test_config_for_every_request_names_none_from_1_37():
    found = objects(gpus(1), wish(), config=[{"requests": ["r0"], "opaque": {"driver": DRIVER, "parameters": {}}}])
    assert [devices(found, minor)["config"][0].get("requests") for minor in (36, 37)] == [["r0"], None]


def test_an_invalid_pool_fails_only_its_node():
    found = objects(INVALID, wish())
    assert "1 invalid resource pools were encountered" in outcome(found, 35).message
    assert outcome([*found, node("node-2"), resource_slice(gpus(1), "node-2")], 35).node == "node-2"


def test_a_failing_derived_attribute_stops_a_pod_that_fits_elsewhere():
    elsewhere = [node("node-0"), resource_slice(with_values(0, 0), "node-0")]
    assert brief(outcome([*ROWS["it fails"][0], *elsewhere], 37, DERIVED)) == ERROR


def test_pods_take_and_keep_the_groups_of_a_counter_set():
    pods = [pod(f"p{i}", templates=["t"]) for i in range(3)]
    placed = plan(node(), device_class(), *grouped("ab", "c", "b", "a"), template("t", wish()), *pods)
    assert [brief(each) for each in placed.values()] == ["r0=gpu-0", "r0=gpu-2", NO]


TWO_SORTS = objects(grouped("a", "b"), wish(1, f"{A}.index == 0"), wish(1, f"{A}.index == 1"))
REASONS = [
    (
        ROWS["an incomplete pool"][0],
        "incomplete-pool",
        f"that match: pool {DRIVER}/node-1 is incomplete: it announces 2",
    ),
    (objects(with_counters(PARTS)[:1], wish()), "incomplete-pool", "it announces 2 slices, and has 1"),
    (ROWS["an invalid pool"][0], "invalid-pool", "is invalid: duplicate device name gpu-0"),
    (ROWS["all as an unused alternative"][0], "invalid-pool", "r0/a1: asks for all devices, but pool"),
    (ROWS["skipping on a node that cannot"][0], "node-feature", "does not declare the feature DRAOptionalNodeOp"),
    (
        objects([*grouped("a", "b"), holding("h", "gpu-1")], wish()),
        "compatibility-group",
        "gpu-0 is in the compatibility group a, and the devices in use on card are in the compatibility group b; ",
    ),
    (
        TWO_SORTS,
        "compatibility-group",
        "(card) need a compatibility group in common: request r0 has a; request r1 has b",
    ),
    (
        objects(gpus(2), deriving(f"{A}.index + 5"), deriving(f"{A}.index"), constraints=MATCH),
        "constraint",
        "/numa (a derived attribute) cannot hold for",
    ),
    (objects(gpus(2), deriving(f"{A}.index + 5", 2), constraints=MATCH), "constraint", "the best is numa = 5, with 1"),
    (ROWS["it fails"][0], "derived-attribute", "/numa: CEL runtime error: no such key: numa (request r0, device"),
    (objects(functions(), rate("110")), "capacity", "rate: wants 110; the largest is 100"),
    (ROWS["by request, in use"][0], "counters", "counter rate (a device takes 40; link has 30 of 100 left)"),
    (ROWS["by request, rounded up"][0], "counters", "counter rate (a device takes 40; link has 100 of 100 left)"),
]


@pytest.mark.parametrize(("found", "code", "says"), REASONS)
def test_the_first_reason_names_the_cause(found, code, says):
    first = kubedevice.plan(found, explain=True).pods[-1].reasons[0]
    assert first.code == code
    assert says in first.message


@pytest.mark.parametrize("constraints", [MATCH, DISTINCT])
def test_why_names_the_gate_of_a_list_that_a_constraint_refuses(constraints):
    found = objects(SHARED_LIST, wish(), wish(), constraints=constraints)
    for each in found:
        each["metadata"]["resourceVersion"] = "1"
    planned = kubedevice.plan(found, explain=True, release="1.37", feature_gates={"DRAListTypeAttributes": False})
    assert any("DRAListTypeAttributes is off" in each.message for each in planned.pods[-1].reasons)


@pytest.mark.parametrize(("gates", "is_bound"), [("", False), ("DRAConsumableCapacity=true", True)])
def test_the_simplest_allocator_ignores_binds_to_node(gates, is_bound):
    found = objects([resource_slice([device("a", bindsToNode=True)], None, allNodes=True)], wish())
    [allocation] = outcome(found, 35, gates).allocations.values()
    assert bool(allocation.node_selector) == is_bound

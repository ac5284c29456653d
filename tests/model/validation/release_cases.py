"""Rows for the rules in which releases differ, and for the fields that came after 1.34."""

from tests.model.objects import DRIVER, RESULT, claim, request, resource, resource_slice, template
from tests.model.validation.cases import alternatives, card, claim_requesting, counters, device, numbered, policy


def use(counter_set="card", count=1, **fields):
    return {"counterSet": counter_set, "counters": counters(*numbered(count)), **fields}


def slice_using(devices, count=1, **spec):
    entries = [{"name": name, "consumesCounters": [use(count=count)]} for name in numbered(devices)]
    return resource_slice(devices=entries, **spec)


def many(count, **first):
    return resource_slice(devices=[{"name": "first", **first}, *({"name": each} for each in numbered(count - 1))])


def taints(count, effect="NoSchedule"):
    return [{"key": key, "effect": effect} for key in numbered(count)]


def rule(effect="NoSchedule", **selector):
    return resource("DeviceTaintRule", {"deviceSelector": selector, "taint": taints(1, effect)[0]}, "v1alpha3")


def deriving(*expressions, names=None, used=None, of=()):
    names = names or [f"derived/{each}" for each in numbered(len(expressions))]
    derived = [{"name": name, "expression": each} for name, each in zip(names, expressions, strict=True)]
    constraints = [{"matchAttribute": name, "requests": list(of)} for name in dict.fromkeys(used or names)]
    return claim(requests=[request(derivedAttributes=derived), request("other")], constraints=constraints[:32])


def costing(name="cpu", **cost):
    return device(capacity={"cores": {"value": "8"}}, nodeAllocatableResources={name: cost})


def costing_in_1_36(name="cpu", **cost):
    return device(capacity={"cores": {"value": "8"}}, nodeAllocatableResourceMappings={name: cost})


def grouped(*groups):
    return device(consumesCounters=[use(compatibilityGroups=list(groups))])


def typed_as(attributes, name=f"{DRIVER}/profile"):
    entries = [{"name": "whole"}, {"name": "part", "attributes": attributes, "consumesCounters": [use()]}]
    return resource_slice(devices=entries, partitionTypeAttribute=name)


def drawing(**counter):
    return device(consumesCounters=[{"counterSet": "card", "counters": {"n0": counter}}])


def counter_with(**fields):
    return resource_slice(
        sharedCounters=[{"name": "a", "counters": {"c": {"value": "4", "consumptionPolicy": fields}}}]
    )


def pool_request(**spec):
    return resource("ResourcePoolStatusRequest", {"driver": DRIVER, **spec}, "v1alpha3")


WITH_COUNTERS = slice_using(1, sharedCounters=[card()])
OLD, NEW, NONE = (34,), (35, 36, 37, 38), ()
WHOLE, FRACTIONAL = (34, 35, 36), (37, 38)
THREE_SETS = device(consumesCounters=[use(each) for each in numbered(3)])

BY_RELEASE = {
    "counters beside devices": (WITH_COUNTERS, NEW, "spec.sharedCounters: Forbidden: only one of"),
    "counters in another slice": (slice_using(64), OLD, "counterSet: Invalid value"),
    "8 counter sets": (resource_slice(sharedCounters=[card(x) for x in numbered(8)]), NONE, ""),
    "9 counter sets": (resource_slice(sharedCounters=[card(x) for x in numbered(9)]), NEW, "at most 8"),
    "32 shared counters": (resource_slice(sharedCounters=[card("a", 16), card("b", 16)]), NONE, ""),
    "33 shared counters": (resource_slice(sharedCounters=[card("a", 17), card("b", 16)]), OLD, "exceed 32"),
    "1024 consumed": (slice_using(32, 32, sharedCounters=[card(count=32)]), NEW, "only one of"),
    "1056 consumed": (slice_using(33, 32, sharedCounters=[card(count=32)]), OLD + NEW, "Kubernetes 1.3"),
    "3 sets for a device": (THREE_SETS, OLD + NEW, "consumesCounters"),
    "128 plain devices": (many(128), NONE, ""),
    "64 devices with a taint": (many(64, taints=taints(1)), NONE, ""),
    "65 devices with a taint": (many(65, taints=taints(1)), NEW, "at most 64 items if a device has taints"),
    "65 devices with counters": (slice_using(65), OLD + NEW, "spec.devices"),
    "65 devices with a list": (many(65, attributes={"a": {"ints": [1]}}), OLD + NEW, "spec.devices"),
    "4 taints": (device(taints=taints(4)), NONE, ""),
    "5 taints": (device(taints=taints(5)), OLD, "at most 4"),
    "a taint with no effect": (device(taints=taints(1, "None")), OLD, 'Unsupported value: "None"'),
    "a rule with no effect": (rule("None"), OLD, "spec.taint.effect"),
    "a toleration of no effect": (claim_requesting(tolerations=taints(1, "None")), OLD, "tolerations[0].effect"),
    "the same in a template's alternative": (
        template(requests=alternatives("a", tolerations=taints(1, "None"))),
        OLD,
        "spec.spec.devices.requests[0].firstAvailable[0].tolerations[0].effect",
    ),
    "a rule's selectors": (rule(selectors=[{"cel": {"expression": "true"}}]), NEW, "selectors: unknown field"),
    "a rule's class": (rule(deviceClassName="gpu"), NEW, "deviceClassName: unknown field"),
    "a rule for all": (rule(all=True), (34, 35, 36, 37), "all: unknown field"),
    "values that round alike": (policy(default="0.5", validValues=["0.25", "0.5"]), WHOLE, "Duplicate value"),
    "fractional steps": (policy(default="1.5", validRange={"min": "0.5", "step": "0.5"}), NONE, ""),
    "on the steps only when rounded": (
        policy(default="1.3", validRange={"min": "0.5", "step": "0.5"}),
        FRACTIONAL,
        "whole number of steps",
    ),
    "off the steps when rounded": (policy(default="2", validRange={"min": "0.5", "step": "1.5"}), WHOLE, "rounded up"),
    "finer than thousandths": (policy(default="1", validRange={"min": "100u"}), FRACTIONAL, "thousandths"),
    "node resources of 1.36": (costing_in_1_36(), (34, 35, 37, 38), "Mappings: unknown field"),
    "node resources of 1.37": (costing(overhead={"perPod": "1"}), (34, 35, 36), "Resources: unknown field"),
    "storage as a node resource": (
        costing("ephemeral-storage", overhead={"perPod": "1"}),
        (34, 35, 36, 37),
        "nodeAllocatableResources",
    ),
    "derived attributes": (deriving("1"), (34, 35, 36), "derivedAttributes: unknown field"),
    "compatibility groups": (grouped("mig"), (34, 35, 36), "compatibilityGroups: unknown field"),
    "skipped operations": (resource_slice(skipNodeOperations=["*"]), (34, 35, 36), "Operations: unknown field"),
    "a partition type": (typed_as({"profile": {"string": "a"}}), (34, 35, 36), "Attribute: unknown field"),
    "a counter's policy": (counter_with(default="1"), (34, 35, 36, 37), "unknown field"),
    "a requested counter": (drawing(valueFrom={"capacityName": "c"}), (34, 35, 36, 37), "unknown field"),
    "a class's capacity": (
        resource("DeviceClass", {"extendedResourceName": "a.com/b", "extendedResourceRequest": {}}),
        (34, 35, 36, 37),
        "extendedResourceRequest: unknown field",
    ),
    "a malformed capacity name": (claim_requesting(capacity={"requests": {"a b": "1"}}), (38,), "requests[a b]"),
    "a huge version": (device(attributes={"v": {"version": f"{2**63}.0.0"}}), (38,), "64 bits"),
}
"""The object, the releases from 1.34 that refuse it with all their gates on, and what they say."""

_ALL = "device.attributes.all(a, device.attributes[a].all(b, device.capacity.all(c, c == b)))"
_ALTERNATIVES = alternatives("a", "b", derivedAttributes=[{"name": "d/n", "expression": "1"}])


def _constrained(*requests):
    return claim(requests=_ALTERNATIVES, constraints=[{"distinctAttribute": "d/n", "requests": list(requests)}])


def _result(**fields):
    return claim() | {"status": {"allocation": {"devices": {"results": [RESULT | fields]}}}}


LATER_FIELDS = {
    "48 values": (device(attributes={"a": {"ints": [1] * 47}, "b": {"int": 1}}), ""),
    "49 values": (device(attributes={"a": {"ints": [1] * 48}, "b": {"int": 1}}), "must not exceed 48"),
    "per device": (costing(mapping={"deviceMultiplier": "2"}, overhead={"perContainer": "0"}), ""),
    "per capacity": (costing("hugepages-2Mi", mapping={"capacityKey": "cores", "capacityMultiplier": "1"}), ""),
    "an extended resource": (costing("a.com/b", overhead={"perPod": "1"}), "a resource of the node itself"),
    "no cost": (costing(), "at least one of `mapping`"),
    "an empty mapping": (costing(mapping={}), "exactly one of `capacityKey`, `deviceMultiplier`"),
    "both multipliers": (
        costing(mapping={"capacityKey": "cores", "capacityMultiplier": "1", "deviceMultiplier": "1"}),
        "exactly one of",
    ),
    "a key alone": (costing(mapping={"capacityKey": "cores"}), "capacityMultiplier: Required"),
    "a multiplier alone": (costing(mapping={"capacityMultiplier": "1"}), "capacityKey: Required"),
    "an unknown key": (costing(mapping={"capacityKey": "core", "capacityMultiplier": "1"}), 'mean "cores"'),
    "a multiplier of zero": (costing(mapping={"deviceMultiplier": "0"}), "must be positive"),
    "an empty overhead": (costing(overhead={}), "at least one of `perPod`"),
    "a negative overhead": (costing(overhead={"perPod": "-1"}), "must not be negative"),
    "a key of 1.36": (costing_in_1_36(capacityKey="cores"), ""),
    "an unknown key of 1.36": (costing_in_1_36(capacityKey="x"), "capacityKey: Not found"),
    "a negative multiplier of 1.36": (costing_in_1_36(allocationMultiplier="-1"), "must be positive"),
    "2 groups": (grouped("a", "b"), ""),
    "3 groups": (grouped("a", "b", "c"), "at most 2"),
    "a group twice": (grouped("a", "a"), "Duplicate value"),
    "a group's name": (grouped("MIG"), "compatibilityGroups[0]: Invalid"),
    "each type of derived value": (deriving("1", "'a'", "true", "semver('1.0.0')", "['a']", "device.driver"), ""),
    "a derived double": (deriving("1.5"), "must evaluate to a primitive scalar"),
    "a derived syntax error": (deriving("1 +"), "derivedAttributes[0].expression: compilation failed"),
    "no expression": (deriving(""), "expression: Required"),
    "no domain": (deriving("1", names=["numa"], used=["a/numa"]), "derivedAttributes[0].name: Invalid"),
    "a name twice": (deriving("1", "2", names=["a/b", "a/b"]), "Duplicate value"),
    "an unused name": (deriving("1", names=["d/numa"], used=["d/nuam"]), "attribute of a constraint"),
    "used for another request": (deriving("1", of=["other"]), "attribute of a constraint"),
    "used for the whole request": (_constrained("gpu"), ""),
    "used for one alternative": (_constrained("gpu/a"), "firstAvailable[1].derivedAttributes[0].name"),
    "32 derived": (deriving(*["1"] * 32), ""),
    "33 derived": (deriving(*["1"] * 33), "at most 32"),
    "one costly expression": (deriving(_ALL), ""),
    "several of them": (deriving(*[_ALL] * 8), "spec.devices: Forbidden: too complex"),
    "skipping all": (resource_slice(skipNodeOperations=["*", "NodePrepareResources"]), ""),
    "skipping unprepare": (resource_slice(skipNodeOperations=["NodeUnprepareResources"]), ""),
    "skipping prepare": (resource_slice(skipNodeOperations=["NodePrepareResources"]), "cannot be skipped unless"),
    "the same in a result": (_result(skipNodeOperations=["NodePrepareResources"]), "cannot be skipped unless"),
    "an unknown operation": (resource_slice(skipNodeOperations=["Prepare"]), "Unsupported value"),
    "an operation twice": (resource_slice(skipNodeOperations=["*", "*"]), "Duplicate value"),
    "a type with its domain": (typed_as({f"{DRIVER}/profile": {"string": "a"}}), ""),
    "a type of another domain": (typed_as({"profile": {"string": "a"}}, "a.com/profile"), "[a.com/profile]: Required"),
    "a type that is a number": (typed_as({"profile": {"int": 1}}), "must be a string"),
    "a type without a domain": (typed_as({"profile": {"string": "a"}}, "profile"), "partitionTypeAttribute: Invalid"),
    "a type without partitions": (resource_slice(partitionTypeAttribute="a.com/b"), "may only be set"),
    "no amount": (drawing(), "value: Required"),
    "two amounts": (drawing(value="0", valueFrom={"capacityName": "c"}), "exactly one of `value`, `valueFrom`"),
    "no capacity to take it from": (drawing(valueFrom={}), "capacityName: Required"),
    "a policy above its counter": (counter_with(default="5", validValues=["5"]), "must not exceed"),
    "all and a driver": (rule(all=True, driver=DRIVER), "all: Forbidden"),
    "a pool request": (pool_request(poolName="a/b", limit=1000), ""),
    "its driver": (pool_request(driver=""), "driver: Required"),
    "its limit": (pool_request(limit=0), "from 1 to 1000"),
    "its answer": (pool_request() | {"status": {"poolCount": 1, "pools": [{"generation": 1}]}}, "poolName: Required"),
}
"""The object and what its error says, or nothing if it is valid."""

"""One row for each validation rule and its boundary. The tests on real Kubernetes use them too."""

from typing import NamedTuple

from tests.model.objects import (
    CONTAINER,
    DRIVER,
    OPAQUE,
    RESULT,
    claim,
    cron_job,
    deployment,
    job,
    manifest,
    pod,
    request,
    resource,
    resource_slice,
    template,
)

SAME = "the same"


class Case(NamedTuple):
    raw: dict
    field: str | None = None
    """The first field at fault, or None if the object is valid."""
    real: str | None = SAME
    """What Kubernetes 1.34 says instead: it names another field, refuses what a later release allows or what we
    refuse only at admission, or (None) stores an object that breaks the API's documented rules and has no clear
    meaning."""


def claim_requesting(**exactly):
    return claim(requests=[request(**exactly)])


def alternatives(*names, **fields):
    options = [{"name": name, "deviceClassName": "gpu", **fields} for name in names]
    return [{"name": "gpu", "firstAvailable": options}]


def cel(expression):
    return [{"cel": {"expression": expression}}]


def numbered(count):
    return [f"n{index}" for index in range(count)]


def device(**fields):
    return resource_slice(devices=[{"name": "gpu-0", **fields}])


def roaming_device(**fields):
    return resource_slice(nodeName=None, perDeviceNodeSelection=True, devices=[{"name": "gpu-0", **fields}])


def attribute(**value):
    return device(attributes={"a": value})


def policy(**fields):
    return device(allowMultipleAllocations=True, capacity={"c": {"value": "10", "requestPolicy": fields}})


def counters(*names):
    return {name: {"value": "1"} for name in names}


def card(name="card", count=1):
    return {"name": name, "counters": counters(*numbered(count))}


def partition(*uses, sets=None):
    consumes = [{"counterSet": name, "counters": counters(counter)} for name, counter in uses]
    return resource_slice(sharedCounters=sets, devices=[{"name": "gpu-0", "consumesCounters": consumes}])


def taints(count=1, **fields):
    return [{"key": key, "effect": "NoSchedule", **fields} for key in numbered(count)]


def binding(conditions, failures):
    return device(bindingConditions=conditions, bindingFailureConditions=failures)


def selector(key="zone", operator="In", values=("a",), of="matchExpressions", terms=1):
    return {"nodeSelectorTerms": [{of: [{"key": key, "operator": operator, "values": list(values)}]}] * terms}


def selecting(**fields):
    return resource_slice(nodeName=None, nodeSelector=selector(**fields))


def pool(**fields):
    return resource_slice(pool={"name": "pool", "generation": 1, "resourceSliceCount": 1, **fields})


def device_class(**spec):
    return resource("DeviceClass", spec)


def rule(**spec):
    return resource("DeviceTaintRule", {"taint": taints()[0], **spec}, "v1alpha3")


def allocated(results=(RESULT,), config=(), **status):
    return claim() | {
        "status": {"allocation": {"devices": {"results": list(results), "config": list(config)}}, **status}
    }


def consumers(*uids):
    return [{"resource": "pods", "name": "user", "uid": uid} for uid in uids]


def reported(count=1, **fields):
    return allocated(devices=[{"driver": DRIVER, "pool": "pool", "device": "gpu-0", **fields}] * count)


def conditions(count):
    fields = {"status": "True", "reason": "Done", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    return [{"type": name, **fields} for name in numbered(count)]


def using(**resources):
    return pod(containers=[CONTAINER | {"resources": resources}], resourceClaims=[ENTRY])


def node(*items):
    return manifest("v1", "Node", {"taints": list(items)})


ENTRY = {"name": "gpu", "resourceClaimName": "gpu"}
MODEL = f"{DRIVER}/model"
REQUEST = "spec.devices.requests[0]"
EXACTLY = f"{REQUEST}.exactly"
CONSTRAINT = "spec.devices.constraints[0]"
DEVICE = "spec.devices[0]"
POLICY = f"{DEVICE}.capacity[c].requestPolicy"
TERM = "spec.nodeSelector.nodeSelectorTerms[0]"
RESULTS = "status.allocation.devices.results"
NETWORK = "status.devices[0].networkData"
RESOURCES = "spec.containers[0].resources"
AFFINITY = "requiredDuringSchedulingIgnoredDuringExecution"

METADATA = {
    "no name": Case(resource("DeviceClass", {}, name=""), "metadata.name"),
    "name in upper case": Case(resource("DeviceClass", {}, name="Gpu"), "metadata.name"),
    "name of 253 characters": Case(resource("DeviceClass", {}, name="a" * 253)),
    "name of 254 characters": Case(resource("DeviceClass", {}, name="a" * 254), "metadata.name"),
    "namespace with a dot": Case(manifest("v1", "Namespace", {}, name="a.b"), "metadata.name"),
    "bad label key": Case(resource("DeviceClass", {}, labels={"a b": "c"}), "metadata.labels[a b]"),
    "bad label value": Case(resource("DeviceClass", {}, labels={"a": "b c"}), "metadata.labels[a]"),
    "annotation key in upper case": Case(resource("DeviceClass", {}, annotations={"Example.com/A": "b c"})),
    "bad annotation key": Case(resource("DeviceClass", {}, annotations={"a b": ""}), "metadata.annotations[a b]"),
}

CLAIMS = {
    "plain claim": Case(claim()),
    "no requests": Case(claim(requests=[])),
    "32 requests": Case(claim(requests=[request(name) for name in numbered(32)])),
    "33 requests": Case(claim(requests=[request(name) for name in numbered(33)]), "spec.devices.requests"),
    "repeated request": Case(claim(requests=[request(), request()]), "spec.devices.requests[1].name"),
    "bad request name": Case(claim(requests=[request("GPU")]), f"{REQUEST}.name"),
    "request for nothing": Case(claim(requests=[{"name": "gpu"}]), REQUEST),
    "request of both forms": Case(claim(requests=[request() | alternatives("a")[0]]), REQUEST),
    "no class": Case(claim_requesting(deviceClassName=""), f"{EXACTLY}.deviceClassName"),
    "bad class": Case(claim_requesting(deviceClassName="a_b"), f"{EXACTLY}.deviceClassName"),
    "unknown mode": Case(claim_requesting(allocationMode="Some"), f"{EXACTLY}.allocationMode"),
    "all": Case(claim_requesting(allocationMode="All")),
    "all with a count": Case(claim_requesting(allocationMode="All", count=2), f"{EXACTLY}.count"),
    "count of zero": Case(claim_requesting(count=0)),
    "negative count": Case(claim_requesting(count=-1), f"{EXACTLY}.count"),
    "count beyond the results of one claim": Case(claim_requesting(count=33)),
    "32 selectors": Case(claim_requesting(selectors=cel("true") * 32)),
    "33 selectors": Case(claim_requesting(selectors=cel("true") * 33), f"{EXACTLY}.selectors"),
    "empty selector": Case(claim_requesting(selectors=cel("")), f"{EXACTLY}.selectors[0].cel.expression"),
    "broken selector": Case(claim_requesting(selectors=cel("1 +")), f"{EXACTLY}.selectors[0].cel.expression"),
    "longest selector": Case(claim_requesting(selectors=cel("true".ljust(10240)))),
    "too long a selector": Case(
        claim_requesting(selectors=cel("true".ljust(10241))), f"{EXACTLY}.selectors[0].cel.expression"
    ),
    "8 alternatives": Case(claim(requests=alternatives(*numbered(8)))),
    "9 alternatives": Case(claim(requests=alternatives(*numbered(9))), f"{REQUEST}.firstAvailable"),
    "repeated alternative": Case(claim(requests=alternatives("a", "a")), f"{REQUEST}.firstAvailable[1].name"),
    "bad alternative name": Case(claim(requests=alternatives("A")), f"{REQUEST}.firstAvailable[0].name"),
    "bad alternative count": Case(claim(requests=alternatives("a", count=-1)), f"{REQUEST}.firstAvailable[0].count"),
    "17 tolerations": Case(claim_requesting(tolerations=taints(17))),
    "toleration without a key": Case(claim_requesting(tolerations=[{"value": "a"}])),
    "bad toleration key": Case(claim_requesting(tolerations=taints(key="a b")), f"{EXACTLY}.tolerations[0].key"),
    "bad toleration value": Case(claim_requesting(tolerations=taints(value="a b")), f"{EXACTLY}.tolerations[0].value"),
    "Exists with a value": Case(
        claim_requesting(tolerations=taints(operator="Exists", value="a")), f"{EXACTLY}.tolerations[0].value"
    ),
    "Gt on a device": Case(
        claim_requesting(tolerations=taints(operator="Gt", value="1")), f"{EXACTLY}.tolerations[0].operator"
    ),
    "a node's effect": Case(
        claim_requesting(tolerations=taints(effect="PreferNoSchedule")), f"{EXACTLY}.tolerations[0].effect"
    ),
    "capacity request": Case(claim_requesting(capacity={"requests": {"memory": "1Gi"}})),
    "capacity that no device can have": Case(claim_requesting(capacity={"requests": {"a-b": "1"}})),
    "negative capacity": Case(
        claim_requesting(capacity={"requests": {"a": "-1"}}), f"{EXACTLY}.capacity.requests[a]", real=None
    ),
    "constraint on an alternative": Case(
        claim(requests=alternatives("a"), constraints=[{"requests": ["gpu/a"], "matchAttribute": MODEL}])
    ),
    "33 constraints": Case(claim(constraints=[{"matchAttribute": MODEL}] * 33), "spec.devices.constraints"),
    "empty constraint": Case(claim(constraints=[{}]), CONSTRAINT),
    "match and distinct": Case(
        claim(constraints=[{"matchAttribute": MODEL, "distinctAttribute": MODEL}]), CONSTRAINT, real=None
    ),
    "match without a domain": Case(claim(constraints=[{"matchAttribute": "model"}]), f"{CONSTRAINT}.matchAttribute"),
    "distinct without a domain": Case(
        claim(constraints=[{"distinctAttribute": "a"}]), f"{CONSTRAINT}.distinctAttribute"
    ),
    "unknown reference": Case(
        claim(constraints=[{"requests": ["cpu"], "matchAttribute": MODEL}]), f"{CONSTRAINT}.requests[0]"
    ),
    "repeated reference": Case(
        claim(config=[{"requests": ["gpu"] * 2, "opaque": OPAQUE}]), "spec.devices.config[0].requests[1]"
    ),
    "33 configs": Case(claim(config=[{"opaque": OPAQUE}] * 33), "spec.devices.config"),
    "empty config": Case(claim(config=[{}]), "spec.devices.config[0].opaque"),
    "config without a driver": Case(
        claim(config=[{"opaque": {"parameters": {}}}]), "spec.devices.config[0].opaque.driver"
    ),
    "config without parameters": Case(
        claim(config=[{"opaque": {"driver": DRIVER}}]), "spec.devices.config[0].opaque.parameters"
    ),
    "largest parameters": Case(claim(config=[{"opaque": OPAQUE | {"parameters": {"a": "x" * 10232}}}])),
    "too large parameters": Case(
        claim(config=[{"opaque": OPAQUE | {"parameters": {"a": "x" * 10233}}}]),
        "spec.devices.config[0].opaque.parameters",
    ),
    "template with labels": Case(template({"labels": {"a": "b"}, "annotations": {"c": "d"}})),
    "template with a bad label": Case(template({"labels": {"a": "b c"}}), "spec.metadata.labels[a]"),
    "template that names its claims": Case(template({"name": "mine"}), "spec.metadata.name"),
    "template with a bad request": Case(
        template(requests=[request(count=-1)]), "spec.spec.devices.requests[0].exactly.count"
    ),
    "v1beta1 request": Case(
        resource("ResourceClaim", {"devices": {"requests": [{"name": "a", "deviceClassName": "b"}]}}, "v1beta1")
    ),
    "v1beta1 request for nothing": Case(
        resource("ResourceClaim", {"devices": {"requests": [{"name": "a"}]}}, "v1beta1"), REQUEST
    ),
}

STATUSES = {
    "reserved claim": Case(allocated(reservedFor=consumers(*numbered(256)))),
    "257 consumers": Case(allocated(reservedFor=consumers(*numbered(257))), "status.reservedFor"),
    "repeated consumer": Case(
        allocated(reservedFor=consumers("a", "a")), "status.reservedFor[1]", real="status.reservedFor[1].uid"
    ),
    "consumer without a uid": Case(allocated(reservedFor=consumers("")), "status.reservedFor[0].uid"),
    "reserved but not allocated": Case(claim() | {"status": {"reservedFor": consumers("a")}}, "status.reservedFor"),
    "33 results": Case(allocated([RESULT] * 33), RESULTS),
    "result of no request": Case(allocated([RESULT | {"request": "cpu"}]), f"{RESULTS}[0].request"),
    "result without a driver": Case(allocated([RESULT | {"driver": ""}]), f"{RESULTS}[0].driver"),
    "result with a bad pool": Case(allocated([RESULT | {"pool": "a//b"}]), f"{RESULTS}[0].pool"),
    "result with a bad device": Case(allocated([RESULT | {"device": "a.b"}]), f"{RESULTS}[0].device"),
    "64 allocation configs": Case(allocated(config=[{"source": "FromClass", "opaque": OPAQUE}] * 64)),
    "65 allocation configs": Case(
        allocated(config=[{"source": "FromClass", "opaque": OPAQUE}] * 65), "status.allocation.devices.config"
    ),
    "unknown config source": Case(
        allocated(config=[{"source": "Me", "opaque": OPAQUE}]), "status.allocation.devices.config[0].source"
    ),
    "device status": Case(reported(conditions=conditions(8), networkData={"ips": ["10.9.8.7/24", "fd00::1/64"]})),
    "status of another device": Case(reported(device="gpu-1"), "status.devices[0]"),
    "repeated device status": Case(reported(2), "status.devices[1]", real="status.devices[1].deviceID"),
    "9 conditions": Case(reported(conditions=conditions(9)), "status.devices[0].conditions"),
    "too large status data": Case(reported(data={"a": "x" * 10240}), "status.devices[0].data"),
    "address without a prefix": Case(reported(networkData={"ips": ["10.9.8.7"]}), f"{NETWORK}.ips[0]"),
    "not an address": Case(reported(networkData={"ips": ["here/24"]}), f"{NETWORK}.ips[0]"),
    "repeated address": Case(reported(networkData={"ips": ["10.9.8.7/24"] * 2}), f"{NETWORK}.ips[1]"),
    "17 addresses": Case(reported(networkData={"ips": [f"10.9.8.{i}/24" for i in range(17)]}), f"{NETWORK}.ips"),
    "long interface name": Case(reported(networkData={"interfaceName": "x" * 257}), f"{NETWORK}.interfaceName"),
    "long hardware address": Case(reported(networkData={"hardwareAddress": "x" * 129}), f"{NETWORK}.hardwareAddress"),
}

SLICES = {
    "empty slice": Case(resource_slice()),
    "no driver": Case(resource_slice(driver=""), "spec.driver"),
    "driver in upper case": Case(resource_slice(driver="GPU.example.com")),
    "driver of 64 characters": Case(resource_slice(driver="a" * 64), "spec.driver"),
    "pool with slashes": Case(pool(name="rack.1/node")),
    "pool that ends in a slash": Case(pool(name="rack/"), "spec.pool.name"),
    "generation of zero": Case(pool(generation=0)),
    "negative generation": Case(pool(generation=-1), "spec.pool.generation"),
    "no slice count": Case(pool(resourceSliceCount=0), "spec.pool.resourceSliceCount"),
    "slice for no node": Case(resource_slice(nodeName=None), "spec"),
    "one node and all nodes": Case(resource_slice(allNodes=True), "spec"),
    "one node and not all nodes": Case(resource_slice(allNodes=False), real="spec.allNodes"),
    "bad node name": Case(resource_slice(nodeName="Node"), "spec.nodeName"),
    "node selector": Case(selecting()),
    "no term": Case(selecting(terms=0), "spec.nodeSelector.nodeSelectorTerms"),
    "two terms": Case(selecting(terms=2), "spec.nodeSelector.nodeSelectorTerms"),
    "bad selector key": Case(selecting(key="a b"), f"{TERM}.matchExpressions[0].key"),
    "bad selector value": Case(selecting(values=["a b"]), f"{TERM}.matchExpressions[0].values[0]"),
    "unknown operator": Case(selecting(operator="Is"), f"{TERM}.matchExpressions[0].operator"),
    "In nothing": Case(selecting(values=[]), f"{TERM}.matchExpressions[0].values"),
    "Exists with values": Case(selecting(operator="Exists"), f"{TERM}.matchExpressions[0].values"),
    "Gt two values": Case(selecting(operator="Gt", values="12"), f"{TERM}.matchExpressions[0].values"),
    "field other than the name": Case(selecting(of="matchFields"), f"{TERM}.matchFields[0].key"),
    "field with Gt": Case(
        selecting(of="matchFields", key="metadata.name", operator="Gt"), f"{TERM}.matchFields[0].operator"
    ),
    "field with two names": Case(
        selecting(of="matchFields", key="metadata.name", values="ab"), f"{TERM}.matchFields[0].values"
    ),
    "field with a bad name": Case(
        selecting(of="matchFields", key="metadata.name", values="A"), f"{TERM}.matchFields[0].values[0]"
    ),
    "128 devices": Case(resource_slice(devices=[{"name": name} for name in numbered(128)])),
    "129 devices": Case(resource_slice(devices=[{"name": name} for name in numbered(129)]), "spec.devices"),
    "repeated device": Case(resource_slice(devices=[{"name": "a"}] * 2), "spec.devices[1].name"),
    "bad device name": Case(device(name="GPU-0"), f"{DEVICE}.name"),
    "v1beta1 device": Case(resource_slice("v1beta1", devices=[{"name": "a", "basic": {"capacity": counters("c")}}])),
    "32 attributes and capacities": Case(
        device(attributes={name: {"int": 1} for name in numbered(31)}, capacity=counters("c"))
    ),
    "33 attributes and capacities": Case(
        device(attributes={name: {"int": 1} for name in numbered(32)}, capacity=counters("c")), DEVICE
    ),
    "attribute name with a dash": Case(device(attributes={"a-b": {"int": 1}}), f"{DEVICE}.attributes[a-b]"),
    "attribute name of 33 characters": Case(
        device(attributes={"a" * 33: {"int": 1}}), f"{DEVICE}.attributes[{'a' * 33}]"
    ),
    "bad attribute domain": Case(device(attributes={"a_b/c": {"int": 1}}), f"{DEVICE}.attributes[a_b/c]"),
    "attribute without a value": Case(attribute(), f"{DEVICE}.attributes[a]"),
    "attribute with two values": Case(attribute(int=0, bool=False), f"{DEVICE}.attributes[a]"),
    "empty string": Case(attribute(string="")),
    "string of 64 bytes": Case(attribute(string="é" * 32)),
    "string of 65 bytes": Case(attribute(string="é" * 32 + "e"), f"{DEVICE}.attributes[a].string"),
    "version": Case(attribute(version="1.2.3-rc.1+build")),
    "short version": Case(attribute(version="1.2"), f"{DEVICE}.attributes[a].version"),
    "long version": Case(attribute(version="1.2.3-" + "a" * 59), f"{DEVICE}.attributes[a].version"),
    "list attribute of 1.36": Case(attribute(strings=["a"]), real=f"{DEVICE}.attributes[a]"),
    "empty list attribute": Case(attribute(ints=[]), f"{DEVICE}.attributes[a]"),
    "bad device capacity name": Case(device(capacity=counters("a-b")), f"{DEVICE}.capacity[a-b]"),
    "device with its own node": Case(roaming_device(nodeName="node-1")),
    "device with two terms": Case(
        roaming_device(nodeSelector=selector(terms=2)), f"{DEVICE}.nodeSelector.nodeSelectorTerms", real=None
    ),
    "device that names no node": Case(roaming_device(), DEVICE),
    "device that may not name a node": Case(device(allNodes=True), DEVICE),
    "4 taints": Case(device(taints=taints(4))),
    "16 taints of 1.35": Case(device(taints=taints(16)), real=f"{DEVICE}.taints"),
    "17 taints": Case(device(taints=taints(17)), f"{DEVICE}.taints"),
    "effect None of 1.35": Case(device(taints=taints(effect="None")), real=f"{DEVICE}.taints[0].effect"),
    "taint without a key": Case(device(taints=taints(key="")), f"{DEVICE}.taints[0].key"),
    "bad taint value": Case(device(taints=taints(value="a b")), f"{DEVICE}.taints[0].value"),
    "taint without an effect": Case(device(taints=taints(effect="")), f"{DEVICE}.taints[0].effect"),
    "unknown effect": Case(device(taints=taints(effect="Evict")), f"{DEVICE}.taints[0].effect"),
    "counters in the slice": Case(partition(("card", "n0"), sets=[card()])),
    "counters in another slice, as in 1.35": Case(
        partition(("card", "n0")), real=f"{DEVICE}.consumesCounters[0].counterSet"
    ),
    "more counters in a slice, as in 1.35": Case(
        resource_slice(sharedCounters=[card("a", 32), card("b", 32)]), real="spec.sharedCounters"
    ),
    "33 counters in a set": Case(
        resource_slice(sharedCounters=[card(count=33)]), "spec.sharedCounters[0].counters", real="spec.sharedCounters"
    ),
    "33 counter sets": Case(
        resource_slice(sharedCounters=[card(name) for name in numbered(33)]), "spec.sharedCounters"
    ),
    "empty counter set": Case(resource_slice(sharedCounters=[card(count=0)]), "spec.sharedCounters[0].counters"),
    "repeated counter set": Case(resource_slice(sharedCounters=[card(), card()]), "spec.sharedCounters[1].name"),
    "bad counter set name": Case(resource_slice(sharedCounters=[card("A")]), "spec.sharedCounters[0].name"),
    "bad counter name": Case(
        resource_slice(sharedCounters=[{"name": "a", "counters": counters("B")}]), "spec.sharedCounters[0].counters[B]"
    ),
    "unknown counter set": Case(partition(("other", "n0"), sets=[card()]), f"{DEVICE}.consumesCounters[0].counterSet"),
    "unknown counter": Case(partition(("card", "n1"), sets=[card()]), f"{DEVICE}.consumesCounters[0].counters"),
    "set consumed twice": Case(
        partition(("card", "n0"), ("card", "n0"), sets=[card()]), f"{DEVICE}.consumesCounters[1].counterSet"
    ),
    "binding conditions": Case(binding(numbered(4), ["Failed"])),
    "5 binding conditions": Case(binding(numbered(5), ["Failed"]), f"{DEVICE}.bindingConditions"),
    "no failure conditions": Case(binding(["Ready"], []), f"{DEVICE}.bindingFailureConditions"),
    "repeated condition": Case(binding(["Ready"] * 2, ["Failed"]), f"{DEVICE}.bindingConditions[1]"),
    "bad condition": Case(binding(["a b"], ["Failed"]), f"{DEVICE}.bindingConditions[0]"),
    "condition in both lists": Case(binding(["Ready"], ["Ready"]), f"{DEVICE}.bindingFailureConditions[0]"),
    "policy of an unshared device": Case(
        device(capacity={"c": {"value": "1", "requestPolicy": {"default": "1"}}}), POLICY
    ),
    "default alone": Case(policy(default="1")),
    "values and a range": Case(policy(default="1", validValues=["1"], validRange={"min": "1"}), POLICY),
    "values without a default": Case(policy(validValues=["1"]), f"{POLICY}.default"),
    "10 values": Case(policy(default="1", validValues=list(range(1, 11)))),
    "11 values": Case(policy(default="1", validValues=list(range(11))), f"{POLICY}.validValues"),
    "descending values": Case(policy(default="1", validValues=["2", "1"]), f"{POLICY}.validValues[1]"),
    "repeated value": Case(policy(default="1", validValues=["1", "1000m"]), f"{POLICY}.validValues[1]"),
    "value beyond the capacity": Case(policy(default="1", validValues=["1", "11"]), f"{POLICY}.validValues[1]"),
    "default not among the values": Case(policy(default="3", validValues=["1"]), f"{POLICY}.validValues"),
    "range": Case(policy(default="3", validRange={"min": "1", "max": "9", "step": "2"})),
    "range without min": Case(policy(default="1", validRange={}), f"{POLICY}.validRange.min"),
    "max beyond the capacity": Case(
        policy(default="1", validRange={"min": "1", "max": "11"}), f"{POLICY}.validRange.max"
    ),
    "default below min": Case(policy(default="1", validRange={"min": "2"}), f"{POLICY}.validRange.min"),
    "default above max": Case(policy(default="3", validRange={"min": "1", "max": "2"}), f"{POLICY}.validRange.max"),
    "step beyond the capacity": Case(
        policy(default="1", validRange={"min": "1", "step": "10"}), f"{POLICY}.validRange.step"
    ),
    "default between steps": Case(
        policy(default="2", validRange={"min": "1", "step": "2"}), f"{POLICY}.validRange.step"
    ),
    "max between steps": Case(
        policy(default="1", validRange={"min": "1", "max": "4", "step": "2"}), f"{POLICY}.validRange.step"
    ),
}

CLASSES_AND_RULES = {
    "class": Case(device_class(selectors=cel("true"), config=[{"opaque": OPAQUE}], extendedResourceName="a.com/gpu")),
    "class selector that is no condition": Case(device_class(selectors=cel("1")), "spec.selectors[0].cel.expression"),
    "33 class configs": Case(device_class(config=[{"opaque": OPAQUE}] * 33), "spec.config"),
    "empty class config": Case(device_class(config=[{}]), "spec.config[0].opaque"),
    "extended resource without a domain": Case(device_class(extendedResourceName="gpu"), "spec.extendedResourceName"),
    "extended resource of Kubernetes": Case(
        device_class(extendedResourceName="kubernetes.io/gpu"), "spec.extendedResourceName"
    ),
    "rule": Case(rule(deviceSelector={"driver": DRIVER, "pool": "a/b", "device": "c"})),
    "rule without an effect": Case(rule(taint={"key": "a"}), "spec.taint.effect"),
    **{
        f"rule with a bad {field}": Case(rule(deviceSelector={field: "a_b"}), f"spec.deviceSelector.{field}")
        for field in ("deviceClassName", "driver", "pool", "device")
    },
    "rule with a bad selector": Case(
        rule(deviceSelector={"selectors": cel("(")}), "spec.deviceSelector.selectors[0].cel.expression"
    ),
}

PODS = {
    "pod with a claim": Case(using(claims=[{"name": "gpu"}])),
    "no containers": Case(pod(containers=[]), "spec.containers"),
    "bad container name": Case(pod(containers=[CONTAINER | {"name": "A"}]), "spec.containers[0].name"),
    "repeated container": Case(pod(containers=[CONTAINER] * 2), "spec.containers[1].name"),
    "repeated entry": Case(pod(resourceClaims=[ENTRY] * 2), "spec.resourceClaims[1].name"),
    "bad entry name": Case(pod(resourceClaims=[ENTRY | {"name": "a.b"}]), "spec.resourceClaims[0].name"),
    "entry without a source": Case(pod(resourceClaims=[{"name": "gpu"}]), "spec.resourceClaims[0]"),
    "entry with two sources": Case(
        pod(resourceClaims=[ENTRY | {"resourceClaimTemplateName": "a"}]), "spec.resourceClaims[0]"
    ),
    "bad claim name": Case(
        pod(resourceClaims=[ENTRY | {"resourceClaimName": "A"}]), "spec.resourceClaims[0].resourceClaimName"
    ),
    "unknown entry": Case(using(claims=[{"name": "gpus"}]), f"{RESOURCES}.claims[0].name"),
    "entry used twice": Case(using(claims=[{"name": "gpu"}] * 2), f"{RESOURCES}.claims[1]"),
    "two requests of an entry": Case(using(claims=[{"name": "gpu", "request": name} for name in "ab"])),
    "an entry and one of its requests": Case(
        using(claims=[{"name": "gpu"}, {"name": "gpu", "request": "a"}]), f"{RESOURCES}.claims[1]"
    ),
    "a request and its whole entry": Case(
        using(claims=[{"name": "gpu", "request": "a"}, {"name": "gpu"}]), f"{RESOURCES}.claims[1]"
    ),
    "bad request of an entry": Case(
        using(claims=[{"name": "gpu", "request": "a/b"}]), f"{RESOURCES}.claims[0].request"
    ),
    "claims of the whole pod": Case(
        pod(resources={"claims": [{"name": "gpu"}]}, resourceClaims=[ENTRY]), "spec.resources.claims"
    ),
    "resources": Case(using(limits={"cpu": 2, "hugepages-2Mi": "2Mi", "a.com/gpu": 1}, requests={"cpu": "500m"})),
    "resource without a domain": Case(using(limits={"gpu": 1}), f"{RESOURCES}.limits[gpu]"),
    "negative amount": Case(using(requests={"cpu": -1}), f"{RESOURCES}.requests[cpu]"),
    "half a device": Case(using(limits={"a.com/gpu": 0.5}), f"{RESOURCES}.limits[a.com/gpu]"),
    "request above its limit": Case(using(limits={"cpu": 1}, requests={"cpu": 2}), f"{RESOURCES}.requests[cpu]"),
    "device request below its limit": Case(
        using(limits={"a.com/gpu": 2}, requests={"a.com/gpu": 1}), f"{RESOURCES}.requests[a.com/gpu]"
    ),
    "device request without a limit": Case(using(requests={"a.com/gpu": 1}), f"{RESOURCES}.limits"),
    "pod on a bad node": Case(pod(nodeName="A"), "spec.nodeName"),
    "bad node label": Case(pod(nodeSelector={"a": "b c"}), "spec.nodeSelector[a]"),
    "affinity without terms": Case(
        pod(affinity={"nodeAffinity": {AFFINITY: {}}}), f"spec.affinity.nodeAffinity.{AFFINITY}.nodeSelectorTerms"
    ),
    "pod that tolerates everything": Case(pod(tolerations=[{"operator": "Exists"}])),
    "Equal without a key": Case(pod(tolerations=[{"value": "a"}]), "spec.tolerations[0].operator"),
    "seconds without NoExecute": Case(pod(tolerations=taints(tolerationSeconds=1)), "spec.tolerations[0].effect"),
    "Gt of 1.35": Case(pod(tolerations=taints(operator="Gt", value="1")), real="spec.tolerations[0].operator"),
    "Gt a word": Case(
        pod(tolerations=taints(operator="Gt", value="a")),
        "spec.tolerations[0].value",
        real="spec.tolerations[0].operator",
    ),
    "deployment": Case(deployment(replicas=0)),
    "negative replicas": Case(deployment(replicas=-1), "spec.replicas"),
    "negative parallelism": Case(job(parallelism=-1), "spec.parallelism"),
    "deployment with a bad pod": Case(
        deployment({"resourceClaims": [{"name": "a"}]}), "spec.template.spec.resourceClaims[0]"
    ),
    "cron job with a bad pod": Case(cron_job({"containers": []}), "spec.jobTemplate.spec.template.spec.containers"),
    "tainted node": Case(node(*taints(2, effect="PreferNoSchedule"))),
    "node taint with a bad key": Case(node(*taints(key="a b")), "spec.taints[0].key", real="metadata.taints[0].key"),
    "node taint with a bad value": Case(
        node(*taints(value="a b")), "spec.taints[0].value", real="metadata.taints[0].value"
    ),
    "node taint with a device's effect": Case(
        node(*taints(effect="None")), "spec.taints[0].effect", real="metadata.taints[0].effect"
    ),
    "repeated node taint": Case(node(*taints() * 2), "spec.taints[1]", real="metadata.taints[1]"),
}

REQUIRED, PREFERRED = (f"{how}DuringSchedulingIgnoredDuringExecution" for how in ("required", "preferred"))
TERM, LIKED = f"spec.affinity.podAntiAffinity.{REQUIRED}[0]", f"spec.affinity.nodeAffinity.{PREFERRED}[0]"
SPREAD, PORT = "spec.topologySpreadConstraints[0]", "spec.containers[0].ports[0]"
WEB = {"matchLabels": {"app": "web"}}


def labelled(raw):
    return raw | {"metadata": raw["metadata"] | {"labels": {"app": "web", "version": "1"}}}


def apart(**term):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone", "labelSelector": WEB} | term]}}}


def liking(weight=1, **requirement):
    [term] = selector(**requirement)["nodeSelectorTerms"]
    return pod(affinity={"nodeAffinity": {PREFERRED: [{"weight": weight, "preference": term}]}})


def spread(*more, **fields):
    first = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": WEB} | fields
    return labelled(pod(topologySpreadConstraints=[first, *(first | each for each in more)]))


def listening(*ports, field="containers", name="main", **spec):
    return {field: [CONTAINER | {"name": name, "ports": [{"containerPort": 80} | each for each in ports]}], **spec}


def early(*ports, **spec):
    return pod(**listening(*ports, field="initContainers", name="early", **spec))


def budget(**spec):
    return manifest("policy/v1", "PodDisruptionBudget", {"selector": WEB} | spec)


PLACEMENT = {
    "heaviest preference": Case(liking(100)),
    "too heavy a preference": Case(liking(101), f"{LIKED}.weight"),
    "preference without weight": Case(liking(0), f"{LIKED}.weight"),
    "preference for what is no label value": Case(liking(values=["a b"])),
    "preference with a bad operator": Case(liking(operator="Is"), f"{LIKED}.preference.matchExpressions[0].operator"),
    "preference for a node's name": Case(liking(key="metadata.name", of="matchFields")),
    "preference for another field": Case(liking(of="matchFields"), f"{LIKED}.preference.matchFields[0].key"),
    "empty preference": Case(pod(affinity={"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": {}}]}})),
    "empty affinities": Case(pod(affinity={"nodeAffinity": {}, "podAffinity": {}, "podAntiAffinity": {REQUIRED: []}})),
    "pod affinity without weight": Case(
        pod(affinity={"podAffinity": {PREFERRED: [{"podAffinityTerm": {"topologyKey": "zone"}}]}}),
        f"spec.affinity.podAffinity.{PREFERRED}[0].weight",
    ),
    "term without selector": Case(pod(**apart(labelSelector=None))),
    "term with empty selectors": Case(pod(**apart(labelSelector={}, namespaceSelector={}, namespaces=["a", "a"]))),
    "term without topology key": Case(pod(**apart(topologyKey="")), f"{TERM}.topologyKey"),
    "term with a bad topology key": Case(pod(**apart(topologyKey="a b")), f"{TERM}.topologyKey"),
    "term with a bad namespace": Case(pod(**apart(namespaces=["A"])), f"{TERM}.namespaces[0]", f"{TERM}.namespace"),
    "term that compares numbers": Case(
        pod(**apart(namespaceSelector=selector(operator="Gt", values=["1"])["nodeSelectorTerms"][0])),
        f"{TERM}.namespaceSelector.matchExpressions[0].operator",
    ),
    "label keys": Case(labelled(pod(**apart(matchLabelKeys=["version", "absent"], mismatchLabelKeys=["app"])))),
    "label keys without selector": Case(
        pod(**apart(labelSelector=None, mismatchLabelKeys=["a"])), f"{TERM}.mismatchLabelKeys"
    ),
    "bad label key": Case(pod(**apart(matchLabelKeys=["a b"])), f"{TERM}.matchLabelKeys[0]"),
    "label key to match and mismatch": Case(
        pod(**apart(matchLabelKeys=["a"], mismatchLabelKeys=["a"])), f"{TERM}.matchLabelKeys[0]"
    ),
    "label key in the selector": Case(labelled(pod(**apart(matchLabelKeys=["app"]))), real=f"{TERM}[0]"),
    "label key in the selector and not on the pod": Case(pod(**apart(matchLabelKeys=["app"]))),
    "label key in a template's selector": Case(deployment(apart(matchLabelKeys=["app"]))),
    "spread with every field": Case(
        spread(minDomains=1, nodeAffinityPolicy="Ignore", nodeTaintsPolicy="Honor", matchLabelKeys=["version"])
    ),
    "spread without selector": Case(spread(labelSelector=None)),
    "spread over what is no label key": Case(spread(topologyKey="a b")),
    "spread without key": Case(spread(topologyKey=""), f"{SPREAD}.topologyKey"),
    "spread without skew": Case(spread(maxSkew=0), f"{SPREAD}.maxSkew"),
    "spread without action": Case(spread(whenUnsatisfiable=""), f"{SPREAD}.whenUnsatisfiable"),
    "spread both hard and soft": Case(spread({"whenUnsatisfiable": "ScheduleAnyway"})),
    "repeated spread": Case(
        spread({}), "spec.topologySpreadConstraints[1]", f"{SPREAD}.{{topologyKey, whenUnsatisfiable}}"
    ),
    "no domains": Case(spread(minDomains=0), f"{SPREAD}.minDomains"),
    "domains of a soft spread": Case(spread(minDomains=1, whenUnsatisfiable="ScheduleAnyway"), f"{SPREAD}.minDomains"),
    "bad inclusion policy": Case(spread(nodeTaintsPolicy="honor"), f"{SPREAD}.nodeTaintsPolicy"),
    "spread's label key in the selector": Case(spread(matchLabelKeys=["app"]), real=f"{SPREAD}[0]"),
    "bad preemption policy": Case(deployment({"preemptionPolicy": "Always"}), "spec.template.spec.preemptionPolicy"),
    "highest port": Case(pod(**listening({"containerPort": 65535, "hostPort": 65535, "protocol": "SCTP"}))),
    "no container port": Case(pod(**listening({"containerPort": 0})), f"{PORT}.containerPort"),
    "too high a host port": Case(pod(**listening({"hostPort": 65536})), f"{PORT}.hostPort"),
    "bad protocol": Case(pod(**listening({"protocol": "tcp"})), f"{PORT}.protocol"),
    "repeated container port": Case(pod(**listening({}, {}))),
    "repeated host port": Case(pod(**listening(*[{"hostPort": 80}] * 2)), "spec.containers[0].ports[1].hostPort"),
    "host port on several addresses and protocols": Case(
        pod(**listening({"hostPort": 80}, {"hostPort": 80, "hostIP": "0.0.0.0"}, {"hostPort": 80, "protocol": "UDP"}))
    ),
    "host port of an init container and a container": Case(early({"hostPort": 80}, **listening({"hostPort": 80}))),
    "repeated host port of an init container": Case(
        early(*[{"hostPort": 80}] * 2), "spec.initContainers[0].ports[1].hostPort"
    ),
    "other port on the host's network": Case(pod(**listening({"hostPort": 81}, hostNetwork=True)), f"{PORT}.hostPort"),
    "init container's other port on the host's network": Case(early({"hostPort": 81}, hostNetwork=True)),
    "repeated port on the host's network": Case(
        pod(**listening({}, {}, hostNetwork=True)), real="spec.containers[0].ports[1].hostPort"
    ),
    "template's repeated port on the host's network": Case(deployment(listening({}, {}, hostNetwork=True))),
    "budget with nothing": Case(manifest("policy/v1", "PodDisruptionBudget", {})),
    "budget of all": Case(budget(minAvailable="0100%")),
    "budget of more than all": Case(budget(minAvailable="101%"), "spec.minAvailable"),
    "budget of a number in quotes": Case(budget(maxUnavailable="1"), "spec.maxUnavailable"),
    "negative budget": Case(budget(maxUnavailable=-1), "spec.maxUnavailable"),
    "budget with both amounts": Case(budget(minAvailable=0, maxUnavailable=0), "spec"),
}

CASES = METADATA | CLAIMS | STATUSES | SLICES | CLASSES_AND_RULES | PODS | PLACEMENT


WRONG_SHAPES = {
    "number for a string": (attribute(string=1), "attributes[a].string: expected a string, got 1; put it in quotes"),
    "boolean for a number": (attribute(int=True), "attributes[a].int: expected a whole number, got true"),
    "fraction": (attribute(int=1.5), "attributes[a].int: expected a whole number, got 1.5"),
    "string for a boolean": (device(allNodes="true"), 'allNodes: expected true or false, got "true"'),
    "mapping for a list": (device(taints={}), "taints: expected a list, got a mapping"),
    "list for a mapping": (device(attributes=[]), "attributes: expected a mapping, got a list"),
    "capacity without a value": (device(capacity={"a": {}}), "capacity[a].value: Required value"),
    "bad quantity": (device(capacity={"a": {"value": "1GB"}}), "capacity[a].value: '1GB' is not a quantity"),
    "list for a quantity": (device(capacity={"a": {"value": [1]}}), "capacity[a].value: expected a quantity"),
}

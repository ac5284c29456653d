"""Takes one feature out of a list of manifests."""

import json
from collections import Counter

from tests.oracle.generator import FAILING_SELECTORS, FEATURES, GPU, NIC, expression

_FIELDS = {
    "adminAccess": ["adminAccess"],
    "counters": ["sharedCounters", "consumesCounters"],
    "consumable capacity": ["allowMultipleAllocations", "requestPolicy"],
    "binding conditions": ["bindingConditions", "bindingFailureConditions", "bindsToNode"],
    "taints": ["taints", "tolerations"],
    "tolerations": ["tolerations"],
    "capacity policies": ["requestPolicy"],
    "derivedAttributes": ["derivedAttributes"],
    "compatibilityGroups": ["compatibilityGroups"],
    "skipNodeOperations": ["skipNodeOperations"],
    "All": ["allocationMode"],
}
COUNTED = [*FEATURES, "tolerations", "capacity policies"]
_FAILING = {expression(text, driver) for text in FAILING_SELECTORS for driver in (GPU, NIC)}


def without(feature, manifests):
    """For a feature whose objects stay valid, this is what the API server stores while its gate is off."""
    manifests = json.loads(json.dumps(manifests), object_hook=lambda fields: _edited(feature, fields))
    slices = [each for each in manifests if each["kind"] == "ResourceSlice"]
    unwanted = []
    match feature:
        case "allocated devices":
            unwanted = [each for each in manifests if "allocation" in each.get("status", {})]
        case "taint rules":
            unwanted = [each for each in manifests if each["kind"] == "DeviceTaintRule"]
        case "generations":
            unwanted = [each for each in slices if each["spec"]["pool"]["generation"] != 2]
        case "invalid pools":
            for each in slices:
                if each["metadata"]["name"].endswith("-flawed"):
                    each["spec"].pop("devices", None)
                    each["spec"].pop("sharedCounters", None)
        case "incomplete pools":
            sizes = Counter(map(_generation_of, slices))
            for each in slices:
                each["spec"]["pool"]["resourceSliceCount"] = sizes[_generation_of(each)]
    return [each for each in manifests if each not in unwanted]


def _generation_of(resource_slice):
    spec = resource_slice["spec"]
    return spec["driver"], spec["pool"]["name"], spec["pool"]["generation"]


def _edited(feature, fields):
    """One JSON object at any depth, without the feature."""
    for name in _FIELDS.get(feature, ()):
        fields.pop(name, None)
    match feature, fields:
        case "selectors", {"deviceClassName": _}:
            fields.pop("selectors", None)
        case "failing selectors", {"expression": text} if text in _FAILING:
            fields["expression"] = "true"
        case "consumable capacity", {"deviceClassName": _}:
            fields.pop("capacity", None)
        case "matchAttribute" | "distinctAttribute", {"constraints": constraints}:
            fields["constraints"] = [each for each in constraints if feature not in each]
        case "firstAvailable", {"firstAvailable": alternatives}:
            del alternatives[1:]
        case "perDeviceNodeSelection", {"perDeviceNodeSelection": _}:
            for device in fields["devices"]:
                device.pop("nodeName", None)
                device.pop("nodeSelector", None)
                device["allNodes"] = True
        case "list attributes", {"ints": values} | {"strings": values} | {"bools": values} | {"versions": values}:
            del values[1:]
        case "fractional ranges", {"validRange": limits} if any(each.endswith("m") for each in limits.values()):
            del fields["validRange"]
    return fields

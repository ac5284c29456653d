"""Objects of Kubernetes 1.30, and small claims with what its scheduler gives each."""

from typing import NamedTuple

V1ALPHA2 = "resource.k8s.io/v1alpha2"
GROUP = "resource.k8s.io"
INSTANCES = {
    "a.small": {"memory": {"quantity": "8Gi"}, "index": {"int": 0}, "model": {"string": "s"}, "ecc": {"bool": False}},
    "b.large": {
        "memory": {"quantity": "80Gi"},
        "index": {"int": 1},
        "model": {"string": "l"},
        "ecc": {"bool": True},
        "driver.version": {"version": "1.2.3"},
        "links": {"intSlice": {"ints": [3, 4]}},
        "modes": {"stringSlice": {"strings": ["fast"]}},
    },
}


def alpha(kind, name, **fields):
    return {"apiVersion": V1ALPHA2, "kind": kind, "metadata": {"name": name}, **fields}


def resource_class(name, driver, **fields):
    return alpha("ResourceClass", name, **{"driverName": driver, "structuredParameters": True} | fields)


def resource_slice(name, driver, node, instances=INSTANCES):
    listed = [
        {"name": each, "attributes": [{"name": key, **value} for key, value in attributes.items()]}
        for each, attributes in instances.items()
    ]
    return alpha("ResourceSlice", name, nodeName=node, driverName=driver, namedResources={"instances": listed})


def requests(driver, *selectors, **fields):
    return {"driverName": driver, "requests": [{"namedResources": {"selector": each}} for each in selectors], **fields}


def claim(name, class_name, parameters=None, **fields):
    """`parameters` is the name of a ResourceClaimParameters."""
    reference = {"apiGroup": GROUP, "kind": "ResourceClaimParameters", "name": parameters}
    spec = {"resourceClassName": class_name, **({"parametersRef": reference} if parameters else {}), **fields}
    return alpha("ResourceClaim", name, spec=spec)


def pod(name, node=None, **source):
    spec = {
        "containers": [{"name": "main", "image": "localhost/busybox:test", "resources": {"claims": [{"name": "it"}]}}],
        "resourceClaims": [{"name": "it", "source": source}],
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
        **({"nodeSelector": {"kubernetes.io/hostname": node}} if node else {}),
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def node(name):
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"allocatable": {"pods": "110"}}}


class Case(NamedTuple):
    objects: list
    """For a claim that has the case's name. Its drivers are the case's own."""
    devices: list | None
    """None if the pod must wait."""


def _selecting(name, *selectors, devices, of_class=None, more=(), **claim_fields):
    driver = f"{name}.example.com"
    objects = [
        resource_slice(name, driver, "far"),
        resource_class(name, driver, **of_class or {}),
        *([alpha("ResourceClaimParameters", name, driverRequests=[requests(driver, *selectors)])] if selectors else []),
        *more,
        claim(name, name, name if selectors else None, **claim_fields),
    ]
    return name, Case(objects, devices)


def _class_parameters(name, **fields):
    reference = {"apiGroup": GROUP, "kind": "ResourceClassParameters", "name": name, "namespace": "default"}
    return {"of_class": {"parametersRef": reference}, "more": [alpha("ResourceClassParameters", name, **fields)]}


def _generated(name, *copies, devices):
    source = {"apiGroup": "example.com", "kind": "Wish", "name": name}
    wanted = [requests(f"{name}.example.com", "attributes.bool.ecc")]
    more = [alpha("ResourceClaimParameters", each, generatedFrom=source, driverRequests=wanted) for each in copies]
    return _selecting(name, devices=devices, more=more, parametersRef=source)


def _with_vendor_parameters(name):
    driver, other = f"{name}.example.com", f"other.{name}.example.com"
    own = requests(driver, "true", "true", vendorParameters={"of": "claim"})
    own["requests"][1]["vendorParameters"] = {"of": "request"}
    setup = _class_parameters(
        name,
        vendorParameters=[{"driverName": each, "parameters": {"of": each}} for each in (driver, other)],
        filters=[{"driverName": other, "namedResources": {"selector": "attributes.int.index == 1"}}],
    )
    setup["more"] += [
        resource_slice(f"other-{name}", other, "far"),
        alpha("ResourceClaimParameters", name, shareable=True, driverRequests=[own, requests(other, "true")]),
    ]
    reference = {"apiGroup": GROUP, "kind": "ResourceClaimParameters", "name": name}
    return _selecting(name, devices=["a.small", "b.large", "b.large"], parametersRef=reference, **setup)


_ELSEWHERE = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}]}
_LARGE = ["b.large"]
CASES = dict(
    [
        _selecting("plain", devices=["a.small"]),
        _selecting("quantity", 'attributes.quantity["memory"].isGreaterThan(quantity("10Gi"))', devices=_LARGE),
        _selecting("scalars", 'attributes.string.model == "l" && attributes.int.index > 0', devices=_LARGE),
        _selecting(
            "version",
            '"driver.version" in attributes.version && attributes.version["driver.version"].major() == 1',
            devices=_LARGE,
        ),
        _selecting(
            "lists",
            'attributes.bool.ecc && attributes.intslice.links.sum() == 7 && "fast" in attributes.stringslice.modes',
            devices=_LARGE,
        ),
        _selecting("by-type", '"index" in attributes.string || size(attributes.int) != 1', devices=None),
        _selecting("two", "attributes.bool.ecc", "true", devices=["b.large", "a.small"]),
        _selecting("three", "true", "true", "true", devices=None),
        _selecting("error", "attributes.intslice.links[0] == 3", devices=None),
        _selecting("error-unseen", "!attributes.bool.ecc || attributes.int.absent == 1", devices=["a.small"]),
        _selecting("immediate", devices=["a.small"], allocationMode="Immediate"),
        _selecting("unsuitable", devices=None, of_class={"suitableNodes": _ELSEWHERE}),
        _selecting(
            "filter",
            devices=_LARGE,
            **_class_parameters(
                "filter",
                filters=[{"driverName": "filter.example.com", "namedResources": {"selector": "attributes.bool.ecc"}}],
            ),
        ),
        _generated("generated", "copy", devices=_LARGE),
        _generated("not-generated", devices=None),
        _generated("twice-generated", "first", "second", devices=_LARGE),
        _with_vendor_parameters("vendor"),
    ]
)


def everything():
    """The objects of all cases, and their pods."""
    objects = [node("far"), *(each for case in CASES.values() for each in case.objects)]
    return objects, [pod(name, "far", resourceClaimName=name) for name in CASES]


def handles_in(stored_claim):
    """By driver, without the nulls that only Kubernetes writes."""
    handles = (stored_claim.get("status", {}).get("allocation") or {}).get("resourceHandles", [])
    return {each["driverName"]: without_nulls(each["structuredData"]) for each in handles}


def devices_in(stored_claim):
    handles = sorted(handles_in(stored_claim).items(), key=lambda each: len(each[0]))
    return [each["namedResources"]["name"] for _, data in handles for each in data["results"]] or None


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


def _parameters(*entries, **fields):
    return alpha("ResourceClaimParameters", "bad", driverRequests=list(entries), **fields)


def _instances(instances):
    return resource_slice("bad", "d", "n", instances)


_SELECTOR = "driverRequests[0].requests[0].namedResources.selector: "
INVALID = [
    (resource_class("bad", ""), "driverName: Required value"),
    (resource_class("bad", "d" * 64), "driverName: Too long"),
    (resource_class("bad", "d", parametersRef={"name": "n"}), "parametersRef.kind: Required value"),
    (resource_class("bad", "d", suitableNodes={"nodeSelectorTerms": []}), "suitableNodes.nodeSelectorTerms: Required"),
    (claim("bad", "Upper"), "spec.resourceClassName: Invalid value"),
    (claim("bad", ""), "spec.resourceClassName: Invalid value"),
    (claim("bad", "c", allocationMode="Soon"), "spec.allocationMode: Unsupported value"),
    (_parameters(requests("d")), "driverRequests[0].requests: Required value"),
    (_parameters(requests("d", "true"), requests("d", "true")), "driverRequests[1].driverName: Duplicate value"),
    (_parameters({"driverName": "d", "requests": [{}]}), "driverRequests[0].requests[0]: Required value"),
    (_parameters(requests("d", "")), _SELECTOR + "Required value"),
    (_parameters(requests("d", 'device.driver == "d"')), _SELECTOR),
    (_parameters(requests("d", "attributes.int.index")), _SELECTOR),
    (_parameters(requests("d", 'attributes.int.index == "1"')), _SELECTOR),
    (_parameters(requests("d", "attributes.intSlice.links[0] == 1")), _SELECTOR),
    (_parameters(generatedFrom={"kind": "K"}), "generatedFrom.name: Required value"),
    (alpha("ResourceClassParameters", "bad", filters=[{"driverName": "d"}]), "filters[0]: Required value"),
    (alpha("ResourceClassParameters", "bad", vendorParameters=[{"driverName": "d"}] * 2), "[1].driverName: Duplicate"),
    (alpha("ResourceSlice", "bad", driverName="d"), "Required value: exactly one structured model"),
    (resource_slice("bad", "d", "Upper"), "nodeName: Invalid value"),
    (_instances({"Upper": {}}), "instances[0].name: Invalid value"),
    (_instances({"i": {"camelCase": {"int": 1}}}), "attributes[0].name: Invalid value"),
    (_instances({"i": {"a": {}}}), "attributes[0]: Required value"),
    (_instances({"i": {"a": {"int": 1, "bool": True}}}), "attributes[0]: Invalid value"),
    (_instances({"i": {"a": {"version": "v1"}}}), "attributes[0].version: Invalid value"),
    (alpha("PodSchedulingContext", "bad", spec={"potentialNodes": ["a", "a"]}), "spec.potentialNodes[1]: Duplicate"),
]
"""Objects that the API server refuses, each with a part of its complaint."""

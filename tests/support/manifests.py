"""Short ways to write manifests, and to plan them in this process."""

import json
from dataclasses import replace

from kubedevice.cel import check_selector
from kubedevice.manifests.files import InputFile
from kubedevice.manifests.loader import read_manifests
from kubedevice.model.configuration import UNNAMED
from kubedevice.model.kinds import SERVED
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.scenario import build_scenario

DRIVER = "gpu.example.com"
A = f'device.attributes["{DRIVER}"]'
_API_VERSIONS = {kind.name: kind.api_version() for kind in SERVED.values()}
_API_VERSIONS["DeviceTaintRule"] = "resource.k8s.io/v1alpha3"


def manifest(kind, name, meta=None, **fields):
    metadata = {"name": name} | (meta or {})
    return {"apiVersion": _API_VERSIONS.get(kind, "resource.k8s.io/v1"), "kind": kind, "metadata": metadata, **fields}


def node(name="node-1", labels=None, room=None, **spec):
    room = {"cpu": "8", "memory": "8Gi", "pods": "110"} | (room or {})
    return manifest("Node", name, {"labels": labels or {}}, spec=spec, status={"allocatable": room, "capacity": room})


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name="gpu", driver=DRIVER, **spec):
    return manifest("DeviceClass", name, spec={"selectors": selectors(f'device.driver == "{driver}"'), **spec})


def device(name, attributes=None, capacity=None, uses=None, **fields):
    """`uses` is {counter set: {counter: amount}}. An attribute or capacity that is a dict is taken as it is."""
    types = {bool: "bool", int: "int", str: "string"}
    fields["attributes"] = {k: v if type(v) is dict else {types[type(v)]: v} for k, v in (attributes or {}).items()}
    fields["capacity"] = _values(capacity or {})
    if uses:
        fields["consumesCounters"] = [{"counterSet": each, "counters": _values(v)} for each, v in uses.items()]
    return {"name": name, **fields}


def _values(amounts):
    return {name: value if type(value) is dict else {"value": str(value)} for name, value in amounts.items()}


def gpus(count, **attributes):
    return [device(f"gpu-{i}", {"index": i} | attributes) for i in range(count)]


def resource_slice(
    devices, on="node-1", name=None, pool=None, driver=DRIVER, generation=1, of=1, counters=None, **spec
):
    """`on` is a node's name, or None if `spec` says where the slice is."""
    pool = pool or on or "shared"
    spec |= {"driver": driver, "pool": {"name": pool, "generation": generation, "resourceSliceCount": of}}
    spec |= {"nodeName": on} if on else {}
    spec |= {"devices": devices} if devices else {}
    if counters:
        spec["sharedCounters"] = [{"name": each, "counters": _values(v)} for each, v in counters.items()]
    return manifest("ResourceSlice", name or f"{pool}-{driver}", spec=spec)


def wish(count=1, where=None, of="gpu", capacity=None, **fields):
    """`count` may be "all"."""
    fields |= {"allocationMode": "All"} if count == "all" else {"count": count}
    fields |= {"selectors": selectors(where)} if where else {}
    fields |= {"capacity": {"requests": capacity}} if capacity else {}
    return {"deviceClassName": of, **fields}


def claim_spec(*wishes, **devices):
    """Requests are named r0, r1… A list of wishes is a `firstAvailable` with the alternatives a0, a1…"""
    requests = [
        {"name": f"r{i}"}
        | (
            {"exactly": each}
            if type(each) is dict
            else {"firstAvailable": [{"name": f"a{j}", **w} for j, w in enumerate(each)]}
        )
        for i, each in enumerate(wishes)
    ]
    return {"devices": {"requests": requests, **devices}}


def claim(name, *wishes, meta=None, status=None, **devices):
    return manifest("ResourceClaim", name, meta, spec=claim_spec(*wishes, **devices), status=status or {})


def holding(name, *devices, pool="node-1", meta=None, reserved_for=(), **result):
    """A claim that is allocated already."""
    results = [{"request": "r0", "driver": DRIVER, "pool": pool, "device": each, **result} for each in devices]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [pool]}]}
    status = {
        "allocation": {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}},
        "reservedFor": [{"resource": "pods", "name": each, "uid": f"uid-{each}"} for each in reserved_for],
    }
    return claim(name, wish(len(devices)), meta=meta, status=status)


def template(name, *wishes, **devices):
    return manifest("ResourceClaimTemplate", name, spec={"spec": claim_spec(*wishes, **devices)})


def pod_spec(claims=(), templates=(), limits=None, **spec):
    entries = [{"name": each, "resourceClaimName": each} for each in claims]
    entries += [{"name": each, "resourceClaimTemplateName": each} for each in templates]
    resources = {"claims": [{"name": each["name"]} for each in entries], "limits": limits or {}}
    return {
        "containers": [{"name": "main", "image": "busybox", "resources": resources}],
        "resourceClaims": entries,
    } | spec


def pod(name, claims=(), templates=(), meta=None, status=None, **spec):
    return manifest("Pod", name, meta, spec=pod_spec(claims, templates, **spec), status=status or {})


def running(name, on="node-1", phase="Running", meta=None, status=None, **spec):
    """A pod as a dump has it."""
    meta = {"uid": f"uid-{name}", "resourceVersion": "7"} | (meta or {})
    return pod(name, meta=meta, status={"phase": phase} | (status or {}), nodeName=on, **spec)


def as_json(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)}, indent=1)


def scenario_of(*objects, extra_nodes=()):
    return build_scenario(read_manifests([InputFile("input.json", as_json(objects))], check_selector), extra_nodes)


def plan(*objects, configuration=UNNAMED, **options):
    """Outcomes by pod name, in the order of placing."""
    planner = Planner(replace(scenario_of(*objects), configuration=configuration), **options)
    return {each.name: place(planner, each) for each in planner.scenario.turns()}


def place(planner, pod):
    outcome = planner.decide(pod)
    if outcome.verdict == "fits":
        planner.commit(pod, outcome)
    return outcome


def brief(outcome):
    """The devices, as in "r0=gpu-0 r1=gpu-1", or else the verdict."""
    results = [each for allocation in outcome.allocations.values() for each in allocation.devices.results]
    return " ".join(f"{each.request}={each.device}" for each in results) or outcome.verdict.value

"""Conversion between API versions, on raw JSON. The input may be of any shape, and is never changed."""

from collections.abc import Callable
from typing import Any

from kubedevice.model.meta import Json
from kubedevice.model.problems import FieldPath, Problem, unknown_field, wrong_type
from kubedevice.model.releases import CONTROL_PLANE_CONTROLLER, Release

# v1beta2 equals v1. In these two, requests are flat and devices keep all but the name under `basic`. In v1alpha3, a
# capacity is also a bare quantity.
_V1ALPHA3 = "resource.k8s.io/v1alpha3"
FLAT_VERSIONS = ("resource.k8s.io/v1beta1", _V1ALPHA3)
_REQUESTS = {
    "ResourceClaim": ("spec", "devices", "requests"),
    "ResourceClaimTemplate": ("spec", "spec", "devices", "requests"),
}
_POD_CLAIMS: dict[str, tuple[str, ...]] = {
    "Pod": ("spec", "resourceClaims"),
    "CronJob": ("spec", "jobTemplate", "spec", "template", "spec", "resourceClaims"),
    **dict.fromkeys(
        ("DaemonSet", "Deployment", "Job", "ReplicaSet", "StatefulSet"), ("spec", "template", "spec", "resourceClaims")
    ),
}
_DEVICES = ("spec", "devices")
_REQUEST_FIELDS = ("name", "firstAvailable")
LEGACY_FIELDS = {**CONTROL_PLANE_CONTROLLER.fields, "ResourceClaimTemplate": ("spec.spec.controller",)}
"""What v1alpha3 had in 1.31 for control-plane controllers. The typed values have room for it."""

_Rewrite = Callable[[Json, FieldPath], Json]


def convert(raw: Json, version: str) -> Json:
    """The same object in another version of its group."""
    group = str(raw.get("apiVersion", "")).rpartition("/")[0]
    target = f"{group}/{version}" if group else version
    if raw.get("apiVersion") == target:
        return raw
    converted = to_newest(raw, [])
    if target in FLAT_VERSIONS:
        converted = _rewrite_kind(
            converted, _flatten_request, _nest_v1alpha3_device if target == _V1ALPHA3 else _nest_device
        )
    return converted | {"apiVersion": target}


def to_newest(raw: Json, problems: list[Problem]) -> Json:
    """The object in the shape of v1. Fields that its own version lacks are left out and added to `problems`."""
    if pod_claims := _POD_CLAIMS.get(str(raw.get("kind"))):
        return _rewrite(raw, pod_claims, _inline_claim_source)
    if raw.get("apiVersion") not in FLAT_VERSIONS:
        return raw
    version = raw["apiVersion"].rpartition("/")[2]

    def nest_request(request: Json, path: FieldPath) -> Json:
        if "exactly" in request:
            problems.append(unknown_field((*path, "exactly"), f"; {version} has its fields directly in the request"))
        nested = {key: value for key, value in request.items() if key in _REQUEST_FIELDS}
        rest = {key: value for key, value in request.items() if key not in (*_REQUEST_FIELDS, "exactly")}
        return nested | {"exactly": rest} if any(rest.values()) else nested

    def flatten_device(device: Json, path: FieldPath) -> Json:
        strays = (key for key in device if key not in ("name", "basic"))
        problems.extend(
            unknown_field((*path, key), f"; {version} has all but the name under `basic`") for key in strays
        )
        basic = device.get("basic")
        if not isinstance(basic, dict | None):
            problems.append(wrong_type((*path, "basic"), "a mapping", basic))
        flat = (basic if isinstance(basic, dict) else {}) | {"name": device.get("name")}
        return _with_capacities(flat, lambda amount: {"value": amount}) if raw["apiVersion"] == _V1ALPHA3 else flat

    return _rewrite_kind(raw, nest_request, flatten_device)


def with_inline_claim_sources(raw: Json, pod_spec: tuple[str, ...]) -> Json:
    """A copy in which the pod spec at that path names its claims as releases after 1.30 do."""
    return _rewrite(raw, (*pod_spec, "resourceClaims"), _inline_claim_source)


def with_claim_sources(raw: Json) -> Json:
    """A pod or workload as Kubernetes 1.30 spells it. Other kinds are returned as they are."""

    def nest(entry: Json, _: FieldPath) -> Json:
        return {"name": entry.get("name"), "source": {key: value for key, value in entry.items() if key != "name"}}

    return _rewrite(raw, _POD_CLAIMS[raw["kind"]], nest) if raw["kind"] in _POD_CLAIMS else raw


def without_legacy_fields(raw: Json, problems: list[Problem], release: Release | None = None) -> Json:
    """Removes the fields that only the v1alpha3 of 1.31 has, and reports each as unknown.

    Without a `release`, an object in v1alpha3 may be of 1.31, and keeps them.
    """
    version = raw.get("apiVersion")
    if version == "resource.k8s.io/v1alpha2" or (version == _V1ALPHA3 and (release is None or release.has_classic_dra)):
        return raw
    for path in (tuple(each.split(".")) for each in LEGACY_FIELDS.get(raw["kind"], ())):
        if (rest := without_field(raw, path)) is not raw:
            problems.append(unknown_field(path, "; only Kubernetes 1.31 has it, in v1alpha3"))
            raw = rest
    return raw


def without_field(raw: Json, path: tuple[str, ...]) -> Json:
    """A copy without the field at `path`, or `raw` itself if it has no such field."""
    name, inner = path[0], raw.get(path[0])
    if len(path) == 1:
        return {key: value for key, value in raw.items() if key != name} if name in raw else raw
    if isinstance(inner, dict) and (rest := without_field(inner, path[1:])) is not inner:
        return raw | {name: rest}
    return raw


def written_path(raw: Json, path: FieldPath) -> FieldPath:
    """Where a field of the v1 shape stands in `raw`, so that a message names what the user wrote."""
    if raw.get("apiVersion") not in FLAT_VERSIONS:
        return path
    if requests := _REQUESTS.get(raw["kind"]):
        depth = len(requests) + 1
        if path[: len(requests)] == requests and path[depth : depth + 1] == ("exactly",) and path[depth + 1 :]:
            return path[:depth] + path[depth + 1 :]
    elif raw["kind"] == "ResourceSlice" and path[:2] == _DEVICES and len(path) > 3 and path[3] not in ("name", "basic"):
        device = raw["spec"]["devices"][path[2]] or {}
        is_stray = len(path) == 4 and path[3] in device
        if raw["apiVersion"] == _V1ALPHA3 and path[3] == "capacity":
            path = path[:5]
        return path if is_stray else (*path[:3], "basic", *path[3:])
    return path


def _rewrite_kind(raw: Json, request: _Rewrite, device: _Rewrite) -> Json:
    kind = raw.get("kind")
    if kind in _REQUESTS:
        return _rewrite(raw, _REQUESTS[kind], request)
    return _rewrite(raw, _DEVICES, device) if kind == "ResourceSlice" else raw


def _rewrite(raw: Json, path: tuple[str, ...], change: _Rewrite) -> Json:
    """A copy with `change` applied to each item of the list at `path`, if there is one."""

    def descend(value: Any, depth: int) -> Any:
        if depth == len(path) and isinstance(value, list | tuple):
            return [change(item, (*path, i)) if isinstance(item, dict) else item for i, item in enumerate(value)]
        if depth < len(path) and isinstance(value, dict) and path[depth] in value:
            return value | {path[depth]: descend(value[path[depth]], depth + 1)}
        return value

    rewritten: Json = descend(raw, 0)
    return rewritten


def _flatten_request(request: Json, _: FieldPath) -> Json:
    return {key: value for key, value in request.items() if key != "exactly"} | dict(request.get("exactly") or {})


def _nest_device(device: Json, _: FieldPath) -> Json:
    return {"name": device.get("name"), "basic": {key: value for key, value in device.items() if key != "name"}}


def _nest_v1alpha3_device(device: Json, path: FieldPath) -> Json:
    """A request policy is lost: no release that serves v1alpha3 has one."""
    bare = _with_capacities(device, lambda entry: entry.get("value") if isinstance(entry, dict) else entry)
    return _nest_device(bare, path)


def _with_capacities(device: Json, change: Callable[[Any], Any]) -> Json:
    if not isinstance(capacity := device.get("capacity"), dict):
        return device
    return device | {"capacity": {name: change(each) for name, each in capacity.items()}}


def _inline_claim_source(entry: Json, _: FieldPath) -> Json:
    """Up to Kubernetes 1.30, a pod names its claim or template under `source`."""
    source = entry.get("source")
    return {key: value for key, value in entry.items() if key != "source"} | source if type(source) is dict else entry

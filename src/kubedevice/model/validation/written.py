"""Validation of what a typed value does not show: an empty string, the width of a number, or a volume's sources."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from kubedevice.model.configuration import Configuration
from kubedevice.model.meta import Json
from kubedevice.model.problems import (
    FieldPath,
    Problem,
    did_you_mean,
    forbidden,
    invalid,
    not_found,
    required,
    unknown_field,
    unsupported,
)
from kubedevice.model.releases import COMPARING_TOLERATIONS
from kubedevice.model.validation.pods import RESTART_POLICIES
from kubedevice.model.validation.rules import Problems

VOLUME_SOURCES = """emptyDir hostPath gitRepo gcePersistentDisk awsElasticBlockStore secret nfs iscsi glusterfs flocker
    persistentVolumeClaim rbd cinder cephfs quobyte downwardAPI fc flexVolume configMap azureFile vsphereVolume
    photonPersistentDisk portworxVolume azureDisk storageos projected scaleIO csi ephemeral image"""
"""In the order in which the API server looks at them."""
PERSISTENT_SOURCES = """hostPath gcePersistentDisk awsElasticBlockStore glusterfs flocker nfs rbd quobyte cephfs iscsi
    cinder fc flexVolume azureFile vsphereVolume photonPersistentDisk portworxVolume azureDisk scaleIO local storageos
    csi"""
_NOT_EMPTY = {
    "": ("preemptionPolicy", "volumeBindingMode"),
    "spec": ("completionMode", "preemptionPolicy", "runtimeClassName", "volumeMode"),
    "resourceClaims": ("resourceClaimName", "resourceClaimTemplateName"),
    "topologySpreadConstraints": ("nodeAffinityPolicy", "nodeTaintsPolicy"),
}
"""By the field that holds them, the optional fields for which an empty string does not mean unset."""
_INT32 = {
    "": ("value",),
    "spec": ("completions", "maxUnavailable", "minAvailable", "parallelism", "priority", "replicas"),
    "allocatable": ("count",),
    "ordinals": ("start",),
    "rollingUpdate": ("maxSurge", "maxUnavailable", "partition"),
    "topologySpreadConstraints": ("maxSkew", "minDomains"),
}
_LEADING_THERE = {
    *_NOT_EMPTY,
    *_INT32,
    "containers",
    "drivers",
    "initContainers",
    "os",
    "ephemeral",
    "jobTemplate",
    "strategy",
    "template",
    "tolerations",
    "updateStrategy",
    "volumeClaimTemplate",
    "volumeClaimTemplates",
    "volumes",
} - {""}


def values(value: Json, path: FieldPath = ()) -> Problems:
    """The problems with an object, or with the part of one that stands at `path`."""
    for here, holder, fields in _mappings(value, path):
        for name in _NOT_EMPTY.get(holder, ()):
            if fields.get(name) == "":
                yield invalid((*here, name), "", "must not be empty; leave it out instead")
        for name in _INT32.get(holder, ()):
            if isinstance(number := fields.get(name), int | float) and not -(2**31) <= number < 2**31:
                yield invalid((*here, name), number, "must fit in 32 bits")
        if holder == "volumes" and len(fields) > 2:
            yield from _one_source(here, fields, VOLUME_SOURCES)
        elif holder == "os" and not fields.get("name"):
            yield required((*here, "name"))


def _mappings(value: Json, path: FieldPath) -> list[tuple[FieldPath, str, Json]]:
    """The mappings on the way to the fields above, each with its path and the name of the field that holds it."""
    found = [(path, str(path[-1]) if path else "", value)]
    for here, _, fields in found:  # which grows meanwhile
        for name, item in fields.items():
            if name not in _LEADING_THERE:
                continue
            if isinstance(item, dict):
                found.append(((*here, name), name, item))
            elif isinstance(item, list):
                found += [((*here, name, index), name, x) for index, x in enumerate(item) if isinstance(x, dict)]
    return found


def _one_source(path: FieldPath, fields: Json, sources: str) -> Problems:
    given = [name for name in sources.split() if fields.get(name) is not None]
    for name in given[1:]:
        yield forbidden((*path, name), f"a volume has one source, and this one has `{given[0]}` already")


def _persistent_source(spec: Json) -> Problems:
    yield from _one_source(("spec",), spec, PERSISTENT_SOURCES)
    if all(spec.get(name) is None for name in PERSISTENT_SOURCES.split()):
        yield required(("spec",), "a volume needs a source, such as `csi`, `local` or `nfs`")
    if spec.get("local") is not None and spec.get("nodeAffinity") is None:
        yield required(("spec", "nodeAffinity"), "a local volume must say which node it is on")


def new_object(raw: Json) -> Problems:
    """The problems with a new object, whose modelled fields have their types."""
    if raw["apiVersion"].startswith("resource.k8s.io/"):
        return
    yield from values(raw)
    yield from _mounts(raw)
    if raw["kind"] == "PersistentVolume":
        yield from _persistent_source(raw.get("spec") or {})
    elif raw["kind"] == "CronJob" and not (raw.get("spec") or {}).get("schedule"):
        yield required(("spec", "schedule"))


def _mounts(raw: Json) -> Problems:
    """Each mount of a volume that its pod lacks."""
    volumes: dict[str, None] = {}
    for path, holder, fields in _mappings(raw, ()):
        if holder == "spec":
            claims = [each.get("metadata") or {} for each in _items(fields, "volumeClaimTemplates")]
            volumes |= dict.fromkeys(str(each.get("name") or "") for each in (*claims, *_items(fields, "volumes")))
        elif holder in ("containers", "initContainers"):
            for field in ("volumeMounts", "volumeDevices"):
                for index, mount in enumerate(_items(fields, field)):
                    if (name := str(mount.get("name") or "")) not in volumes:
                        detail = "must be a name in the pod's volumes" + did_you_mean(name, volumes)
                        yield not_found((*path, field, index, "name"), name, detail)


def _items(fields: Json, name: str) -> list[Json]:
    items = fields.get(name)
    return [each if isinstance(each, dict) else {} for each in items] if isinstance(items, list) else []


class ReleaseBound(NamedTuple):
    """A field or a value that only some releases take."""

    problem: Problem
    is_taken: Callable[[Configuration], bool]


def release_bound(value: Json, path: FieldPath = ()) -> Iterator[ReleaseBound]:
    """Those in an object, or in the part of one that stands at `path`."""
    for here, holder, fields in _mappings(value, path):
        if holder == "resourceClaims" and "source" in fields:
            hint = " since Kubernetes 1.31; put what it holds beside `name`"
            yield ReleaseBound(unknown_field((*here, "source"), hint), lambda x: x.release.nests_claim_source)
        elif holder == "tolerations" and fields.get("operator") in ("Gt", "Lt"):
            detail = f"needs the feature gate {COMPARING_TOLERATIONS.name}, which Kubernetes 1.35 and later can turn on"
            problem = invalid((*here, "operator"), fields["operator"], detail)
            yield ReleaseBound(problem, lambda x: x.enables(COMPARING_TOLERATIONS))
        elif holder in ("containers", "initContainers") and fields.get("restartPolicy") is not None:
            yield from _restart_policy((*here, "restartPolicy"), fields["restartPolicy"], holder == "initContainers")


def _restart_policy(path: FieldPath, policy: object, is_init: bool) -> Iterator[ReleaseBound]:
    if policy not in RESTART_POLICIES:
        problem = unsupported(path, policy, RESTART_POLICIES)
        yield ReleaseBound(problem, lambda x: x.release.drops_container_restart_policies)
    elif policy != "Always" or not is_init:
        problem = forbidden(path, 'before Kubernetes 1.34 only an init container can have it, and only as "Always"')
        yield ReleaseBound(problem, lambda x: x.release.takes_container_restart_policies)

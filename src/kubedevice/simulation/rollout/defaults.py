"""Takes the API server's defaults out of a pod template's JSON, so that two templates can be compared.

A field that is not named here is compared as it stands. For most, even `false` or `{}` differs from leaving it out.
"""

from contextlib import suppress
from typing import Any

from kubedevice.model.meta import Json
from kubedevice.model.quantity import Quantity
from kubedevice.model.resources import rounded_up
from kubedevice.scheduling.profile import DEFAULT_SCHEDULER

_CONTAINER = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File", "resources": {}}
_PROBE = {"failureThreshold": 3, "periodSeconds": 10, "successThreshold": 1, "timeoutSeconds": 1}
_FILES = {"defaultMode": 0o644}
_DEFAULTS: dict[str, Json] = {
    "": {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": DEFAULT_SCHEDULER,
        "securityContext": {},
        "terminationGracePeriodSeconds": 30,
    },
    "containers": _CONTAINER,
    "initContainers": _CONTAINER,
    "livenessProbe": _PROBE,
    "readinessProbe": _PROBE,
    "startupProbe": _PROBE,
    "httpGet": {"path": "/", "scheme": "HTTP"},
    "ports": {"protocol": "TCP"},
    "fieldRef": {"apiVersion": "v1"},
    "resourceFieldRef": {"divisor": 0},
    "volumes": {"emptyDir": {}},
    "configMap": _FILES,
    "downwardAPI": _FILES,
    "projected": _FILES,
    "secret": _FILES,
    "serviceAccountToken": {"expirationSeconds": 3600},
    "volumeClaimTemplate": {"metadata": {}},
    "spec": {"volumeMode": "Filesystem", "resources": {}},
    "azureDisk": {"cachingMode": "ReadWrite", "fsType": "ext4", "kind": "Shared"},
    "iscsi": {"iscsiInterface": "default"},
    "rbd": {"keyring": "/etc/ceph/keyring", "pool": "rbd", "user": "admin"},
    "scaleIO": {"fsType": "xfs", "storageMode": "ThinProvisioned"},
}
"""By the field that holds them, the values that the server fills in. The pod's spec is held by none."""
_UNSET_IF_ZERO = {
    *_PROBE,
    "chapAuthDiscovery",
    "chapAuthSession",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostPort",
    "initialDelaySeconds",
    "lun",
    "partition",
    "readOnly",
    "seconds",
    "sslEnabled",
    "stdin",
    "stdinOnce",
    "tty",
}
_KEPT_IF_ZERO = {("csi", "fsType"), ("csi", "readOnly"), ("spec", "storageClassName")}
_AMOUNTS = {"limits", "overhead", "requests"}
_MAPS = {*_AMOUNTS, "annotations", "labels", "matchLabels", "nodeSelector", "options", "volumeAttributes"}
"""Their keys are not fields, and an empty value in them counts."""


def normal_pod_spec(raw: Json) -> Json:
    """The same JSON for all the ways to write one template's spec."""
    spec: Json = without_defaults(raw, "")
    if account := spec.pop("serviceAccount", None):
        spec.setdefault("serviceAccountName", account)
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        if container:
            container.setdefault("imagePullPolicy", _pull_policy(container.get("image", "")))
    for volume in spec.get("volumes", ()):
        if volume and isinstance(image := volume.get("image"), dict):
            image.setdefault("pullPolicy", _pull_policy(str(image.get("reference"))))
    return spec


def _pull_policy(image: str) -> str:
    name, _, digest = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or not (tag or digest) else "IfNotPresent"


def without_defaults(value: Any, name: str) -> Any:
    """A copy of the value of the named field, without what is unset or a default, and with quantities as numbers."""
    if isinstance(value, list):
        return [without_defaults(each, name) for each in value]
    with suppress(ValueError):
        if name in _AMOUNTS and isinstance(value, dict):
            return rounded_up({resource: Quantity.decode(each or 0).nanos for resource, each in value.items()})
        if name in ("divisor", "sizeLimit") and value is not None:
            return Quantity.decode(value).nanos
    if not isinstance(value, dict) or name in _MAPS:
        return value
    fields = {field: without_defaults(each, field) for field, each in value.items()}
    return {field: each for field, each in fields.items() if not _is_unset(name, field, each)}


def _is_unset(holder: str, field: str, value: Any) -> bool:
    if value is None or value == [] or value == _DEFAULTS.get(holder, {}).get(field):
        return True
    if value or (holder, field) in _KEPT_IF_ZERO:
        return False
    return value == "" or field in _UNSET_IF_ZERO or field in _MAPS

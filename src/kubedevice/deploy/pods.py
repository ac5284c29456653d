"""Parts of a pod that all of our daemons have."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from kubedevice.model.meta import Json

IMAGE = "localhost/kubedevice:latest"
"""What the Dockerfile's instructions build. With a bare name, a node would pull whatever Docker Hub has under it."""
PORT = 8080
MEMORY_REQUEST, MEMORY_LIMIT = "64Mi", "128Mi"


class HostPath(NamedTuple):
    """Mounted at the path that it has on the node."""

    path: str
    type: str = "DirectoryOrCreate"
    read_only: bool = False


def labels_for(instance: str) -> Json:
    return {"app.kubernetes.io/name": "kubedevice", "app.kubernetes.io/instance": instance}


def literal(argument: str) -> str:
    """The kubelet would expand `$(NAME)`, and halve `$$`."""
    return argument.replace("$", "$$")


def from_field(variable: str, field: str) -> Json:
    return {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": field}}}


def probes(port: int | str) -> Json:
    def probe(path: str, period: int, failures: int) -> Json:
        check = {"httpGet": {"path": path, "port": port}}
        return check | {"periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}

    # Two minutes for a driver's constructor, which runs before anything listens.
    return {
        "startupProbe": probe("/healthz", 1, 120),
        "livenessProbe": probe("/healthz", 10, 6),
        "readinessProbe": probe("/readyz", 5, 3),
    }


def security_context(privileged: bool) -> Json:
    """Even without privileges it is root, who owns the kubelet's directories. SELinux opens those to `spc_t`."""
    if privileged:
        return {"privileged": True}
    return {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
        "seLinuxOptions": {"type": "spc_t"},
    }


def mount_host_paths(pod: Json, container: Json, paths: Iterable[HostPath]) -> None:
    """Adds those that the container does not see yet."""
    volumes, mounts = pod.setdefault("volumes", []), container.setdefault("volumeMounts", [])
    for each in paths:
        if not any(_shows(mount, volumes, each) for mount in mounts):
            name = unused_name(PurePosixPath(each.path).name, [volume["name"] for volume in volumes])
            volumes.append({"name": name, "hostPath": {"path": each.path} | ({"type": each.type} if each.type else {})})
            mounts.append({"name": name, "mountPath": each.path} | ({"readOnly": True} if each.read_only else {}))


def _shows(mount: Json, volumes: list[Json], wanted: HostPath) -> bool:
    place, path = PurePosixPath(mount["mountPath"]), PurePosixPath(wanted.path)
    sources = [
        PurePosixPath(each["hostPath"]["path"])
        for each in volumes
        if each["name"] == mount["name"] and "hostPath" in each
    ]
    is_usable = wanted.read_only or not mount.get("readOnly")
    return place == path or (place in path.parents and place in sources and is_usable)


def unused_name(text: str, taken: list[str]) -> str:
    """A DNS label that resembles the text."""
    stem = re.sub("[^a-z0-9]+", "-", text.lower())[:56].strip("-") or "host"
    return next(name for name in (stem, *(f"{stem}-{n + 2}" for n in range(len(taken)))) if name not in taken)

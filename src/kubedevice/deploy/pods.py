"""Parts of a pod that all of our daemons have."""

import hashlib
from collections.abc import Mapping

from kubedevice.model.meta import Json
from kubedevice.system.telemetry.probe_server import Address

IMAGE = "localhost/kubedevice:latest"
"""What the Dockerfile's instructions build. With a bare name, a node would pull whatever Docker Hub has under it."""
PORT = 8080
MEMORY_REQUEST, MEMORY_LIMIT = "96Mi", "192Mi"


def labels_for(instance: str) -> Json:
    """The labels that all objects of one daemon carry."""
    return {"app.kubernetes.io/name": "kubedevice", "app.kubernetes.io/instance": instance}


def literal(argument: str) -> str:
    """Escapes an argument or a value, in which the kubelet would expand `$(NAME)` and halve `$$`."""
    return argument.replace("$", "$$")


def variables(values: Mapping[str, str]) -> list[Json]:
    return [{"name": name, "value": literal(value)} for name, value in values.items()]


def from_field(variable: str, field: str) -> Json:
    return {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": field}}}


def loopback_address(name: str) -> Address:
    """For a pod in the node's network: a host and port that no other name is likely to get.

    The port is above those that Linux picks for connections, and those of NodePort services.
    """
    digest = hashlib.sha256(name.encode()).digest()
    host = ".".join(str(1 + each % 254) for each in digest[:3])
    return Address(f"127.{host}", 61000 + int.from_bytes(digest[3:7]) % 4500)


def probes(port: int | str, host: str = "") -> Json:
    """A container's startup, liveness and readiness probes."""

    def probe(path: str, period: int, failures: int) -> Json:
        check = {"httpGet": {"path": path, "port": port} | ({"host": host} if host else {})}
        return check | {"periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}

    # Two minutes for a driver's constructor, which runs before anything listens.
    return {
        "startupProbe": probe("/healthz", 1, 120),
        "livenessProbe": probe("/healthz", 10, 6),
        "readinessProbe": probe("/readyz", 5, 3),
    }


def security_context(privileged: bool) -> Json:
    """A daemon's securityContext.

    Even without privileges it is root, who owns the kubelet's directories. SELinux opens those to `spc_t`.
    """
    if privileged:
        return {"privileged": True}
    return {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
        "seLinuxOptions": {"type": "spc_t"},
    }


def container(name: str, image: str, command: str, arguments: list[str]) -> Json:
    """The first fields of a container that runs `kubedevice COMMAND`, with its logs in JSON."""
    run = {"command": ["kubedevice", *command.split()], "args": [*arguments, "--log-format=json"]}
    return {"name": name, "image": image, "imagePullPolicy": "IfNotPresent", **run}


def controller_pod(account: str, labels: Json, container: Json) -> Json:
    """The pod of a controller, which needs nothing of its node. Those with the `labels` prefer different nodes."""
    container = {
        **container,
        "ports": [{"name": "http", "containerPort": PORT}],
        **probes("http"),
        "resources": {"requests": {"cpu": "10m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
            "runAsNonRoot": True,
            "runAsUser": 65534,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}}
    return {
        "serviceAccountName": account,
        "affinity": {
            "podAntiAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]
            }
        },
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "containers": [container],
    }

"""The DaemonSet and RBAC of `usage export`."""

from kubedevice.deploy import pods
from kubedevice.deploy.drivers import Installation
from kubedevice.deploy.mounts import mount_host_paths
from kubedevice.deploy.rbac import Rule, account_objects
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.meta import Json
from kubedevice.sdk.api.driver import HostPath

NAME = "kubedevice-usage"
_READ = ("list", "watch")
_RULES = (
    Rule("", "pods", _READ),
    Rule(RESOURCE_GROUP, "resourceclaims", ("get",)),
    *(Rule(RESOURCE_GROUP, each, _READ) for each in ("resourceslices", "deviceclasses", "devicetaintrules")),
)


def exporter_objects(installation: Installation) -> list[Json]:
    """Builds the usage exporter's objects."""
    labels, socket = pods.labels_for("usage"), installation.paths.pod_resources_socket
    arguments = [pods.literal(f"--socket={socket}"), f"--listen=:{pods.PORT}"]
    container = {
        **pods.container("exporter", installation.image, "usage export", arguments),
        "env": [pods.from_field("NODE_NAME", "spec.nodeName")],
        "ports": [{"name": "metrics", "containerPort": pods.PORT}],
        **pods.probes("metrics"),
        "resources": {"requests": {"cpu": "10m", "memory": "96Mi"}, "limits": {"memory": "512Mi"}},
        "securityContext": pods.security_context(privileged=False),
    }
    pod: Json = {
        "serviceAccountName": NAME,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
    }
    installation.place(pod)
    # The directory, since a restart of the kubelet replaces the socket.
    mount_host_paths(pod, container, [HostPath(socket.parent, type="Directory", read_only=True)])
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    metadata = {"name": NAME, "namespace": installation.namespace, "labels": labels}
    daemon_set = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec}
    return [*account_objects(NAME, installation.namespace, labels, _RULES), daemon_set]

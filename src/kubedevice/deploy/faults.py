"""The Deployment and RBAC of `faults watch`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kubedevice.deploy import pods
from kubedevice.deploy.drivers import Installation
from kubedevice.deploy.rbac import Rule, account_objects, role_objects
from kubedevice.faults.rules import NODE_TAINT_KEYS
from kubedevice.faults.sources import CLUSTERD_NAMESPACE
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.meta import Json

NAME = "kubedevice-faults"
_READ = ("list", "watch")


def controller_objects(flags: Sequence[str], options: Mapping[str, Any], installation: Installation) -> list[Json]:
    """Builds the fault controller's objects. `options` are what the flags mean."""
    namespace, labels = installation.namespace, pods.labels_for("faults")
    objects = account_objects(NAME, namespace, labels, _cluster_rules(options))
    lease = [
        Rule("coordination.k8s.io", "leases", ("create",)),
        Rule("coordination.k8s.io", "leases", ("get", "update"), (NAME,)),
    ]
    objects += role_objects(NAME, namespace, (namespace, NAME), labels, lease)
    if options["clusterd"]:
        objects += role_objects(
            f"{NAME}-reports", CLUSTERD_NAMESPACE, (namespace, NAME), labels, [Rule("", "configmaps", _READ)]
        )
    arguments = [*map(pods.literal, flags), f"--namespace={namespace}", f"--listen=:{pods.PORT}"]
    pod = pods.controller_pod(NAME, labels, pods.container("controller", installation.image, "faults watch", arguments))
    installation.place(pod)
    if options["taint_nodes"]:
        # Or its own taints could leave it nowhere to run, and nobody would lift them.
        pod["tolerations"] = [{"key": key, "operator": "Exists"} for key in NODE_TAINT_KEYS]
    spec = {
        "replicas": 1 if options["dry_run"] or options["no_leader_election"] else 2,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    metadata = {"name": NAME, "namespace": namespace, "labels": labels}
    return [*objects, {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}]


def _cluster_rules(options: Mapping[str, Any]) -> Iterator[Rule]:
    writes = not options["dry_run"]
    if not options["clusterd"]:
        yield Rule("", "configmaps", _READ)
    # It takes its own taints off nodes again even after --taint-nodes is dropped, but only if it still may.
    yield Rule("", "nodes", _READ + ("get", "patch") * (writes and options["taint_nodes"]))
    yield Rule("", "pods", ("list",))
    yield Rule(RESOURCE_GROUP, "resourceclaims", ("get",))
    yield Rule(RESOURCE_GROUP, "resourceslices", _READ)
    yield Rule(RESOURCE_GROUP, "devicetaintrules", _READ + ("get", "create", "update", "delete") * writes)
    if writes:
        yield Rule("", "events", ("create", "get", "patch"))

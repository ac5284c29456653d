"""Builds a Controller's Deployment and account, and the account of a node's driver that prepares its devices.

Both write Leases, and RBAC cannot keep them to their own. In kube-system they could otherwise take the scheduler's.
"""

import json
from collections.abc import Iterable

from kubedevice.deploy import pods, rbac
from kubedevice.deploy.rbac import Confinement, Rule
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.meta import Json
from kubedevice.sdk.state.attachments import DRIVER_LABEL, NODE_ANNOTATION

_LEASES = "coordination.k8s.io", "leases"
_READ = "get", "list", "watch"

_POOL_SLICES = (
    "[object, oldObject].all(each, each == null"
    " || (each.spec.driver == variables.driver && each.spec.?nodeName.orValue('') == ''))"
)
# A node's own device always ties the allocation to that node, and so does one that has binding conditions.
_MAY_BE_HERE = (
    "oldObject.?status.?allocation.?nodeSelector.?nodeSelectorTerms.orValue([]).all(term,"
    " term.?matchFields.orValue([]).all(field, field.operator != 'In' || variables.node in field.values))"
)
_ONLY_THE_HOLDER = "object.spec.?holderIdentity.orValue('') in ['', variables.node]" + "".join(
    f" && object.metadata.?{each} == oldObject.metadata.?{each}"
    for each in ("labels", "annotations", "finalizers", "ownerReferences")
)


def pod_labels(driver: str) -> Json:
    """Of the controller's pods, which the DaemonSet's selector must not match."""
    return pods.labels_for(driver.lower()) | {"app.kubernetes.io/name": "kubedevice-controller"}


def deployment(metadata: Json, driver: str, image: str, arguments: list[str]) -> Json:
    """Two replicas, of which one leads. They have the account of the Deployment's name."""
    container = pods.container("controller", image, "serve", ["--controller", *arguments, f"--listen=:{pods.PORT}"])
    container |= {
        "env": [pods.from_field("POD_UID", "metadata.uid")],
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod = pods.controller_pod(metadata["name"], labels := pod_labels(driver), container)
    # Pods that wait for its devices must not be able to preempt it.
    pod |= {"priorityClassName": "system-cluster-critical", "volumes": [{"name": "tmp", "emptyDir": {}}]}
    spec = {
        "replicas": 2,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def controller_access(account: str, namespace: str, driver: str, labels: Json) -> list[Json]:
    """The controller's account, with its roles and the policy that confines it."""
    leader = json.dumps(f"{driver.lower()}-controller")
    own_leases = (
        f"[object, oldObject].all(each, each == null || each.metadata.name == {leader} || {_is_record('each', driver)})"
    )
    limits = [
        Confinement(rbac.SLICE_WRITES, _POOL_SLICES, f"may write only the slices of {driver} that name no node"),
        rbac.own_status(f"may report only on the devices of {driver}"),
        rbac.own_events(driver),
        Confinement(
            rbac.resource_rule(*_LEASES, "CREATE", "UPDATE", "DELETE"),
            own_leases,
            f"may write only the leases of {driver}",
        ),
    ]
    policy = rbac.policy_spec(account, namespace, rbac.variables_for(driver, "true", {}), limits)
    rules = [
        Rule(RESOURCE_GROUP, "resourceslices", ("list", "watch", "create", "update", "delete")),
        Rule(RESOURCE_GROUP, "resourceclaims", _READ),
        Rule(RESOURCE_GROUP, "resourceclaims/status", ("patch",)),
        _on_any_node(driver),
        Rule("", "events", ("get", "create", "patch")),
        Rule("", "nodes", _READ),
        Rule("", "pods", ("get",)),
    ]
    leases = Rule(*_LEASES, (*_READ, "create", "update", "delete"))
    return [*rbac.admission_objects(account, labels, policy), *_account(account, namespace, labels, rules, leases)]


def node_access(account: str, namespace: str, driver: str, labels: Json, rules: Iterable[Rule]) -> list[Json]:
    """The account of the node's driver. Besides its usual `rules`, it may hold what is attached to its own node."""
    is_here = f"oldObject.metadata.?annotations[?{json.dumps(NODE_ANNOTATION)}].orValue('') == variables.node"
    holding = Confinement(
        rbac.resource_rule(*_LEASES, "UPDATE"),
        f"{_is_record('oldObject', driver)} && {is_here} && {_ONLY_THE_HOLDER}",
        f"may only hold and release the attachments of {driver} on its own node",
    )
    return [
        *rbac.policy_objects(account, namespace, driver, labels, _MAY_BE_HERE, [holding]),
        *_account(
            account, namespace, labels, [*rules, _on_any_node(driver)], Rule(*_LEASES, ("get", "list", "update"))
        ),
    ]


def _account(name: str, namespace: str, labels: Json, rules: Iterable[Rule], leases: Rule) -> list[Json]:
    in_namespace = rbac.role_objects(name, namespace, (namespace, name), labels, [leases])
    return [*rbac.account_objects(name, namespace, labels, rules), *in_namespace]


def _on_any_node(driver: str) -> Rule:
    """From 1.36 on, for the status of a device whose allocation need not name the writer's node."""
    return Rule(RESOURCE_GROUP, "resourceclaims/driver", ("arbitrary-node:patch",), (driver,))


def _is_record(lease: str, driver: str) -> str:
    return f"{lease}.metadata.?labels[?{json.dumps(DRIVER_LABEL)}].orValue('') == {json.dumps(driver.lower())}"

"""A daemon's ServiceAccount and roles, and the ValidatingAdmissionPolicy that confines a driver's account.

RBAC cannot keep an account to its own driver and node, so the policy does. Every release on which we serve DRA has
the kind, and names a pod's node in its token.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.meta import Json

_RBAC = "rbac.authorization.k8s.io"


class Rule(NamedTuple):
    """One rule of a Role or ClusterRole."""

    group: str
    resource: str
    verbs: tuple[str, ...]
    names: tuple[str, ...] = ()

    def as_json(self) -> Json:
        rule = {"apiGroups": [self.group], "resources": [self.resource], "verbs": list(self.verbs)}
        return rule | ({"resourceNames": list(self.names)} if self.names else {})


def account_objects(name: str, namespace: str, labels: Json, rules: Iterable[Rule]) -> list[Json]:
    """A ServiceAccount with a ClusterRole of the same name."""
    metadata = {"name": name, "labels": labels}
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace} | metadata},
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "ClusterRole",
            "metadata": metadata,
            "rules": [each.as_json() for each in rules],
        },
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        },
    ]


def role_objects(
    name: str, namespace: str, account: tuple[str, str], labels: Json, rules: Iterable[Rule]
) -> list[Json]:
    """What an account, given by namespace and name, may do in one namespace."""
    head = {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": name, "namespace": namespace, "labels": labels}}
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": account[1], "namespace": account[0]}],
    }
    return [
        {"kind": "Role", **head, "rules": [each.as_json() for each in rules]},
        {"kind": "RoleBinding", **head, **binding},
    ]


_ADMISSION = "admissionregistration.k8s.io/v1"
_NODE_OF_TOKEN = "authentication.kubernetes.io/node-name"

# 1.30 has a slice's owner at its top. A pool in another node's name would supersede that node's.
_OWN_SLICES = (
    "[object, oldObject].all(each, each == null || (has(each.spec)"
    " ? each.spec.driver == variables.driver && each.spec.?nodeName.orValue('') == variables.node"
    " : each.driverName == variables.driver && each.?nodeName.orValue('') == variables.node))"
    " && (object == null || !has(object.spec) || object.spec.pool.name == variables.node)"
)
_OWN_STATUS = (
    "object.?status.?allocation == oldObject.?status.?allocation"
    " && object.?status.?reservedFor == oldObject.?status.?reservedFor"
    " && object.?status.?deallocationRequested == oldObject.?status.?deallocationRequested"
    " && variables.othersNow.all(each, each in variables.othersBefore)"
    " && variables.othersBefore.all(each, each in variables.othersNow)"
)
_OWN_EVENTS = "[object, oldObject].all(each, each == null || each.?source.?component.orValue('') == variables.driver)"


class Confinement(NamedTuple):
    """What a policy lets an account write of one resource."""

    rule: Json
    expression: str
    complaint: str


def policy_objects(
    account: str,
    namespace: str,
    driver: str,
    labels: Json,
    own: str = "each.pool == variables.node",
    more: Sequence[Confinement] = (),
) -> list[Json]:
    """The policy for the account of a node's driver, and its binding.

    `own` tells which of the driver's entries in a claim's status are the node's.
    """
    node = {"node": f"request.userInfo.?extra[?{json.dumps(_NODE_OF_TOKEN)}].orValue([''])[0]"}
    limits = [
        Confinement(SLICE_WRITES, _OWN_SLICES, f"may write only the slices of {driver} on its own node"),
        own_status(f"may report only on the devices of {driver} on its own node"),
        own_events(driver),
        *more,
    ]
    spec = policy_spec(account, namespace, variables_for(driver, own, node), limits)
    spec["validations"].insert(
        0, _validation("variables.node != ''", "needs the token of a pod on a node, or one bound to a Node")
    )
    return admission_objects(account, labels, spec)


def variables_for(driver: str, own: str, more: Mapping[str, str]) -> dict[str, str]:
    """The variables that `own_status` and `own_events` read."""
    others = f".?status.?devices.orValue([]).filter(each, each.driver != variables.driver || !({own}))"
    return {"driver": json.dumps(driver), **more, "othersNow": f"object{others}", "othersBefore": f"oldObject{others}"}


def own_status(complaint: str) -> Confinement:
    return Confinement(resource_rule(RESOURCE_GROUP, "resourceclaims/status", "UPDATE"), _OWN_STATUS, complaint)


def own_events(driver: str) -> Confinement:
    rule = resource_rule("", "events", "CREATE", "UPDATE")
    return Confinement(rule, _OWN_EVENTS, f"may write only events whose source is {driver}")


def policy_spec(account: str, namespace: str, variables: Mapping[str, str], limits: Sequence[Confinement]) -> Json:
    """Of a policy that judges this account and nobody else."""
    user = f"system:serviceaccount:{namespace}:{account}"
    return {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [each.rule for each in limits]},
        "matchConditions": [{"name": "account", "expression": f"request.userInfo.username == {json.dumps(user)}"}],
        "variables": [{"name": name, "expression": expression} for name, expression in variables.items()],
        "validations": [_validation(_on(each.rule, each.expression), each.complaint) for each in limits],
    }


def admission_objects(name: str, labels: Json, spec: Json) -> list[Json]:
    """A ValidatingAdmissionPolicy, and the binding with which it denies requests."""
    metadata = {"name": name, "labels": labels}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        {"apiVersion": _ADMISSION, "kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": spec},
        {"apiVersion": _ADMISSION, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata, "spec": binding},
    ]


def resource_rule(group: str, resource: str, *operations: str) -> Json:
    return {"apiGroups": [group], "apiVersions": ["*"], "operations": list(operations), "resources": [resource]}


SLICE_WRITES = resource_rule(RESOURCE_GROUP, "resourceslices", "CREATE", "UPDATE", "DELETE")


def _on(rule: Json, expression: str) -> str:
    resource = rule["resources"][0].partition("/")[0]
    return f"request.resource.resource != '{resource}' || ({expression})"


def _validation(expression: str, complaint: str) -> Json:
    return {"expression": expression, "message": f"this account {complaint}", "reason": "Forbidden"}

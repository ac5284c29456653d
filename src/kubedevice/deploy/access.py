"""An account for a daemon, and what it may do."""

from collections.abc import Iterable
from typing import NamedTuple

from kubedevice.model.meta import Json

_RBAC = "rbac.authorization.k8s.io"


class Rule(NamedTuple):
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

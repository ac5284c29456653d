"""An account for a daemon, and what it may do."""

from collections.abc import Sequence
from typing import NamedTuple

from kubedevice.model.meta import Json

_RBAC = "rbac.authorization.k8s.io"


class Rule(NamedTuple):
    group: str
    resource: str
    verbs: tuple[str, ...]


def account_objects(name: str, namespace: str, labels: Json, rules: Sequence[Rule]) -> list[Json]:
    """A ServiceAccount with a ClusterRole of the same name."""
    metadata = {"name": name, "labels": labels}
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace} | metadata},
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "ClusterRole",
            "metadata": metadata,
            "rules": [
                {"apiGroups": [each.group], "resources": [each.resource], "verbs": list(each.verbs)} for each in rules
            ],
        },
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        },
    ]

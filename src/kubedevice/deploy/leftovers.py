"""What earlier manifests have left in a cluster, which `kubectl apply` and `kubectl delete` do not know of."""

from collections.abc import Iterator, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from kubedevice.deploy import pod_monitors
from kubedevice.deploy.controller import pod_labels
from kubedevice.kube import ApiError
from kubedevice.kube.kubeconfig import find_target
from kubedevice.kube.transport import Transport
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.meta import Json
from kubedevice.model.problems import InputError

_RBAC, _ADMISSION = ["rbac.authorization.k8s.io/v1"], ["admissionregistration.k8s.io/v1"]
_V1ALPHA2 = [f"{RESOURCE_GROUP}/v1alpha2"]
_OF_AN_ACCOUNT = {
    "ClusterRoleBinding": ("clusterrolebindings", _RBAC),
    "ClusterRole": ("clusterroles", _RBAC),
    "RoleBinding": ("rolebindings", _RBAC),
    "Role": ("roles", _RBAC),
    "ServiceAccount": ("serviceaccounts", ["v1"]),
    "ValidatingAdmissionPolicyBinding": ("validatingadmissionpolicybindings", _ADMISSION),
    "ValidatingAdmissionPolicy": ("validatingadmissionpolicies", _ADMISSION),
}
"""By kind: the resource, and the versions to try. Rights go before the policy that confines them."""
_NAMESPACED = ("RoleBinding", "Role", "ServiceAccount")
_KINDS = {
    "Deployment": ("deployments", ["apps/v1"]),
    **_OF_AN_ACCOUNT,
    "PodMonitor": ("podmonitors", [pod_monitors.API_VERSION]),
    "ConfigMap": ("configmaps", ["v1"]),
    "DeviceClass": ("deviceclasses", [f"{RESOURCE_GROUP}/{each}" for each in ("v1", "v1beta2", "v1beta1", "v1alpha3")]),
    "ResourceClass": ("resourceclasses", _V1ALPHA2),
    "ResourceClassParameters": ("resourceclassparameters", _V1ALPHA2),
}
_EQUAL_ONCE_ROLLED_OUT = {
    "DaemonSet": ("desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"),
    "Deployment": ("replicas", "updatedReplicas", "availableReplicas"),
}


class Installed(NamedTuple):
    """What a cluster has of a driver's earlier manifests."""

    labelled: Sequence[Json]
    """The driver's objects, other than its DaemonSet."""
    daemon_sets: Sequence[Json]
    revisions: Sequence[Json]
    replica_sets: Sequence[Json] = ()
    """The revisions of its controller's Deployment."""


async def read_installed(labels: Json, kubeconfig: Path | None, context: str | None) -> Installed:
    """Lists the objects with these labels, and all DaemonSets and their revisions. Raises InputError."""
    transport = Transport(find_target(kubeconfig, context))
    ours = _selector(labels)

    async def listed(version: str, resource: str, selector: str = "") -> list[Json]:
        path = f"/{'apis' if '/' in version else 'api'}/{version}/{resource}"
        return (await transport.call("GET", path, {"labelSelector": selector}))["items"] or []

    async def of_kind(kind: str, resource: str, versions: Sequence[str]) -> list[Json]:
        for version in versions:
            try:
                return [each | {"apiVersion": version, "kind": kind} for each in await listed(version, resource, ours)]
            except ApiError as error:
                if error.code != HTTPStatus.NOT_FOUND:
                    raise
        return []

    try:
        labelled = [each for kind, where in _KINDS.items() for each in await of_kind(kind, *where)]
        daemon_sets, revisions = await listed("apps/v1", "daemonsets"), await listed("apps/v1", "controllerrevisions")
        of_controller = _selector(pod_labels(labels["app.kubernetes.io/instance"]))
        return Installed(labelled, daemon_sets, revisions, await listed("apps/v1", "replicasets", of_controller))
    except ApiError as error:
        raise InputError(f"cannot read the cluster: {error}") from None
    finally:
        await transport.close()


def leftovers(printed: Sequence[Json], labels: Json, installed: Installed) -> list[Json]:
    """References to what is neither printed nor named by a revision to which `kubectl rollout undo` could return.

    Raises InputError unless each printed workload is the only one of its kind, and is either rolled out or gone.
    """
    wanted = {_key(each): each for each in printed}
    accounts = {_key(each)[1:] for each in installed.labelled if each["kind"] == "ServiceAccount"}
    kept = set(wanted)
    for live in (each for each in installed.labelled if each["kind"] == "Deployment"):
        if (key := _key(live)) in wanted:
            _require_rolled_out(live, wanted[key])
            _require_applied(printed, installed)
            kept.update(it for each in installed.replica_sets for it in _named_by(_pod(each), key[1]))
        elif key[1] not in {namespace for _, namespace, _ in wanted}:
            raise InputError(f"the Deployment {key[1]}/{key[2]} runs this controller too, and may have attachments")
    for live in installed.daemon_sets:
        _, namespace, name = key = _key(live | {"kind": "DaemonSet"})
        has_labels = labels.items() <= (live["metadata"].get("labels") or {}).items()
        if key in wanted:
            _require_rolled_out(live, wanted[key])
            _require_applied(printed, installed)
            kept.update(each for pod in _history(live, installed.revisions) for each in _named_by(pod, namespace))
        elif has_labels or (namespace, _pod(live).get("serviceAccountName")) in accounts:
            raise InputError(
                f"the DaemonSet {namespace}/{name} runs this driver too, and may need what these manifests lack"
            )
    return [_reference(each) for each in installed.labelled if _key(each) not in kept]


def _selector(labels: Json) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


def _key(obj: Json) -> tuple[str, str, str]:
    metadata = obj.get("metadata") or {}
    return obj["kind"], metadata.get("namespace", ""), metadata.get("name", "")


def _reference(obj: Json) -> Json:
    metadata = {key: obj["metadata"][key] for key in ("name", "namespace") if key in obj["metadata"]}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata}


def _pod(owner: Json) -> Json:
    pod: Json = owner["spec"]["template"]["spec"]
    return pod


def _history(daemon_set: Json, revisions: Sequence[Json]) -> Iterator[Json]:
    yield _pod(daemon_set)
    for each in revisions:
        if daemon_set["metadata"]["uid"] in [owner["uid"] for owner in each["metadata"].get("ownerReferences") or ()]:
            yield _pod(each["data"])


def _config_maps(pod: Json) -> set[str]:
    return {each["configMap"]["name"] for each in pod.get("volumes") or () if each.get("configMap")}


def _named_by(pod: Json, namespace: str) -> Iterator[tuple[str, str, str]]:
    yield from (("ConfigMap", namespace, each) for each in _config_maps(pod))
    if account := pod.get("serviceAccountName"):
        yield from ((kind, namespace if kind in _NAMESPACED else "", account) for kind in _OF_AN_ACCOUNT)


def _require_applied(printed: Sequence[Json], installed: Installed) -> None:
    """Options such as `--release` change the classes and not the pods. Those in use would pass for leftovers."""
    there = set(map(_key, installed.labelled))
    for kind, _, name in (key for key in map(_key, printed) if key[0] in _KINDS and key not in there):
        raise InputError(f"the cluster has no {kind} {name}, so it does not run these manifests: apply them first")


def _require_rolled_out(live: Json, printed: Json) -> None:
    """Otherwise pods of another revision run, whose classes are not those printed."""
    kind, status, pod = printed["kind"], live.get("status") or {}, _pod(live)
    what = f"the {kind} {live['metadata']['name']}"
    arguments = {each["name"]: each.get("args") for each in pod["containers"]}
    has_arguments = all(arguments.get(each["name"]) == each.get("args") for each in _pod(printed)["containers"])
    if not has_arguments or not _config_maps(_pod(printed)) <= _config_maps(pod):
        raise InputError(f"{what} does not run what these manifests describe: apply them first")
    counts = {status.get(each, 0) for each in _EQUAL_ONCE_ROLLED_OUT[kind]}
    if status.get("observedGeneration") != live["metadata"]["generation"] or len(counts) > 1:
        raise InputError(f"{what} is not rolled out: wait for `kubectl rollout status`")

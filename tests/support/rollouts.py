"""Workloads that ask for GPUs, their strategies, and the objects that a cluster has for one that runs."""

from tests.support.manifests import manifest, node, running
from tests.support.policies import GPU, replicas

DEPLOYMENT, STATEFUL, DAEMONS = "Deployment", "StatefulSet", "DaemonSet"
RECREATE = {"strategy": {"type": "Recreate"}}
ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}
PARALLEL = {"podManagementPolicy": "Parallel"}
APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"labelSelector": {"matchLabels": {"app": "w"}}, "topologyKey": "kubernetes.io/hostname"}
        ]
    }
}


def rolling(**amounts):
    return {"strategy": {"rollingUpdate": amounts}}


def updating(**amounts):
    """For a StatefulSet or DaemonSet."""
    return {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": amounts}}


def gpu_nodes(*gpus):
    names = [f"n{index}" for index in range(len(gpus))]
    return [node(x, {"kubernetes.io/hostname": x}, {GPU: str(count)}) for x, count in zip(names, gpus, strict=True)]


def app(count, kind=DEPLOYMENT, fields=None, image="app:1", gpus=1, container=None, **spec):
    """A workload named `w`. With no count it states no `replicas`."""
    made = replicas(count, kind, fields=fields, limits={GPU: gpus} if gpus else {}, **spec)
    made["spec"]["template"]["spec"]["containers"][0] |= {"image": image} | (container or {})
    if count is None or kind == DAEMONS:
        del made["spec"]["replicas"]
    return made


def edit(count, kind=DEPLOYMENT, fields=None, **spec):
    """The workload of `app` with another image."""
    return app(count, kind, fields, "app:2", **spec)


def pods_of(workload, *nodes, revision="old", first=0, meta=None, status=None):
    """A stored pod for each node. Where the node is None, the pod is pending."""
    kind, template = workload["kind"], workload["spec"]["template"]
    owner_kind, owner = ("ReplicaSet", f"w-{revision}") if kind == DEPLOYMENT else (kind, "w")
    label = "pod-template-hash" if kind == DEPLOYMENT else "controller-revision-hash"
    reference = {"apiVersion": "apps/v1", "kind": owner_kind, "name": owner, "uid": owner, "controller": True}
    meta = {"labels": {"app": "w", label: revision}, "ownerReferences": [reference]} | (meta or {})
    stem = "w" if kind == STATEFUL else f"w-{revision}"
    pods = []
    for index, on in enumerate(nodes, first):
        pod = running(f"{stem}-{index}", on, "Running" if on else "Pending", meta, status)
        pods.append(pod | {"spec": template["spec"] | ({"nodeName": on} if on else {})})
    return pods


def replica_set_of(deployment, revision="old"):
    owner = {"apiVersion": "apps/v1", "kind": DEPLOYMENT, "name": "w", "uid": "w", "controller": True}
    return manifest("ReplicaSet", f"w-{revision}", {"ownerReferences": [owner]}, spec=deployment["spec"])


def stored(workload, *nodes, **options):
    """The workload with its ReplicaSet, if it has one, and its pods. They are to go into a dump."""
    sets = [replica_set_of(workload)] if workload["kind"] == DEPLOYMENT else []
    return [workload, *sets, *pods_of(workload, *nodes, **options)]

"""A small cluster with the nodes `a` and `b`, for `--live` and `dump`, and the pods to ask it about."""

from tests.support.manifests import manifest, pod, pod_spec

HIDDEN_TEXT = "hunter2"
WEB = {"app": "web"}


def _object(api_version, kind, name, **fields):
    return manifest(kind, name, **fields) | {"apiVersion": api_version}


def on(node):
    return {"kubernetes.io/hostname": node}


def _volume(claim):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]


_ON_B = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["b"]}]}
_STORAGE = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
POLICIES = [
    _object("v1", "Secret", "password", stringData={"password": HIDDEN_TEXT}),
    _object("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000),
    _object("v1", "ResourceQuota", "gpus", spec={"hard": {"gpu.deviceclass.resource.k8s.io/devices": "1"}}),
    _object("v1", "Service", "web", spec={"selector": WEB, "ports": [{"port": 80}]}),
    _object("storage.k8s.io/v1", "StorageClass", "local", provisioner="kubernetes.io/no-provisioner"),
    _object(
        "v1",
        "PersistentVolume",
        "disk",
        spec=_STORAGE
        | {"capacity": {"storage": "1Gi"}, "local": {"path": "/mnt"}}
        | {"nodeAffinity": {"required": {"nodeSelectorTerms": [_ON_B]}}},
    ),
    _object("v1", "PersistentVolumeClaim", "data", spec=_STORAGE | {"resources": {"requests": {"storage": "1Gi"}}}),
]


def workload(kind="Deployment"):
    """It takes most of the node `a`, and has a password wherever people put one."""
    spec = pod_spec(limits={"cpu": "6"}, nodeSelector=on("a"))
    spec["containers"][0] |= {"env": [{"name": "PASSWORD", "value": HIDDEN_TEXT}], "args": [HIDDEN_TEXT]}
    spec["initContainers"] = [{"name": "init", "image": "busybox", "env": [{"name": "A", "value": HIDDEN_TEXT}]}]
    notes = {"annotations": {"kubernetes.io/change-cause": f"kubectl set env PASSWORD={HIDDEN_TEXT}"}}
    template = {"metadata": {"labels": WEB} | notes, "spec": spec}
    return manifest(kind, "web", notes, spec={"selector": {"matchLabels": WEB}, "template": template})


_NOT_WITH_WEB = [{"labelSelector": {"matchLabels": WEB}, "topologyKey": "kubernetes.io/hostname"}]
ASKED = [
    pod("apart", affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": _NOT_WITH_WEB}}),
    pod("reader", volumes=_volume("data")),
    pod("first", templates=["gpu"]),
    pod("second", templates=["gpu"]),
    pod("no-claim", volumes=_volume("absent")),
    pod("urgent", limits={"cpu": "4"}, priorityClassName="high", nodeSelector=on("a")),
]

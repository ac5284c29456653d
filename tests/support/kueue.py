"""Manifests of Kueue's kinds, and of jobs for them."""

from tests.support.jobs import GPU, custom, pod_template
from tests.support.manifests import manifest, node

K = "kueue.x-k8s.io/"
HOST = "kubernetes.io/hostname"
QUEUED = {"labels": {K + "queue-name": "q"}}


def kueue(kind, name, meta=None, status=None, **spec):
    return custom(K + "v1beta2", kind, name, spec, meta, **({"status": status} if status else {}))


def racks(**sizes):
    """Each rack is a list of its nodes' numbers of GPUs. Its letter is its pool, and all are in one block."""
    return [
        node(f"{rack}{index}", {"block": "x", "rack": rack, "pool": rack, HOST: f"{rack}{index}"}, {GPU: str(gpus)})
        for rack, nodes in sizes.items()
        for index, gpus in enumerate(nodes)
    ]


def flavor(name="f", pool=None, levels=None, **spec):
    """A list of it and of its topology, if it has `levels`."""
    spec |= {"nodeLabels": {"pool": pool} if pool else {"block": "x"}} | ({"topologyName": name} if levels else {})
    topology = [kueue("Topology", name, levels=[{"nodeLabel": each} for each in levels])] if levels else []
    return [kueue("ResourceFlavor", name, **spec), *topology]


def cluster_queue(quotas=None, name="cq", resource=GPU, limits=None, **fields):
    """`quotas` are by flavor."""
    flavors = [
        {"name": key, "resources": [{"name": resource, "nominalQuota": amount} | (limits or {})]}
        for key, amount in (quotas or {"f": 100}).items()
    ]
    groups = [{"coveredResources": [resource], "flavors": flavors}]
    return kueue("ClusterQueue", name, **{"namespaceSelector": {}, "resourceGroups": groups} | fields)


def local_queue(name="q", **spec):
    return kueue("LocalQueue", name, clusterQueue="cq", **spec)


def configuration(**settings):
    return {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", **settings}


def asking(gpus=1, container="main", spec=None, **annotations):
    """A pod template. `required_topology` stands for the annotation `podset-required-topology`, and so on."""
    own = {f"{K}podset-{key.replace('_', '-')}": str(value) for key, value in annotations.items()}
    return pod_template(gpus, container, **spec or {}) | {"metadata": {"annotations": own}}


def job(pods, template=None, name="j", meta=QUEUED, **spec):
    template = template or asking()
    template = template | {"spec": template["spec"] | {"restartPolicy": "Never"}}
    return manifest("Job", name, meta, spec={"parallelism": pods, "template": template} | spec)


def workload(gpus, name="old", queue="cq", assignment=None, pods=1, conditions=(), owner=None, **spec):
    """A stored Workload, which is admitted in the flavor `f` unless it has no `queue`."""
    given = {"flavors": {GPU: "f"}, "resourceUsage": {GPU: gpus * pods}, "count": pods}
    given |= {"topologyAssignment": assignment} if assignment else {}
    status = {"conditions": list(conditions)}
    status |= {"admission": {"clusterQueue": queue, "podSetAssignments": [given]}} if queue else {}
    pod_sets = [{"count": pods, "template": pod_template(gpus)}]
    return kueue(
        "Workload", name, {"resourceVersion": "1"} | (owner or {}), status, queueName="q", podSets=pod_sets, **spec
    )

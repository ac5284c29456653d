"""The objects of Volcano and KAI, and pods for them, to go with the fleets in `gangs`."""

from tests.support.gangs import planned
from tests.support.manifests import manifest, pod, pod_spec
from tests.support.operators import ray_cluster, workers


def _object(api_version, kind, name, spec, **more):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec} | more


def asking(cpu, **more):
    requests = {"cpu": str(cpu)} | more
    return [{"name": "main", "image": "app", "resources": {"requests": requests, "limits": requests} if cpu else {}}]


def pod_group(least, name="g", **spec):
    return _object("scheduling.volcano.sh/v1beta1", "PodGroup", name, {"minMember": least} | spec)


def queue(name, state="Open", **spec):
    return _object("scheduling.volcano.sh/v1beta1", "Queue", name, spec, status={"state": state})


def tier(highest, mode="hard"):
    key = "highestTierName" if isinstance(highest, str) else "highestTierAllowed"
    return {"networkTopology": {"mode": mode} | ({} if highest is None else {key: highest})}


def hyper_node(name, tier, *selectors, type="Node", **spec):
    members = [{"type": type, "selector": each} for each in selectors]
    return _object("topology.volcano.sh/v1alpha1", "HyperNode", name, {"tier": tier, "members": members} | spec)


def hyper_nodes(*blocks):
    """Each block is a string of its racks' letters. The racks are of tier 1, and the blocks of tier 2."""
    racks = [hyper_node(x, 1, {"labelMatch": {"matchLabels": {"rack": x}}}, tierName="rack") for x in "".join(blocks)]
    above = [hyper_node(f"{x}-up", 2, *({"exactMatch": {"name": y}} for y in x), type="HyperNode") for x in blocks]
    return [*racks, *above]


def tasks(count, of="g", role="w", gpus=1, cpu=1, size=0, **spec):
    """Pods in one of Volcano's PodGroups. With a `size`, the label `part` puts that many in each subgroup."""
    annotations = {"scheduling.k8s.io/group-name": of, "volcano.sh/task-spec": role}
    spec |= {"templates": [f"g{gpus}"] if gpus else [], "containers": asking(cpu), "schedulerName": "volcano"}
    labels = [{"part": str(index // size)} if size else {} for index in range(count)]
    return [
        pod(f"{of}-{role}-{index}", meta={"annotations": annotations, "labels": labels[index]}, **spec)
        for index in range(count)
    ]


def parts(size, least, **more):
    policy = {"name": "p", "subGroupSize": size, "minSubGroups": least, "matchLabelKeys": ["part"]}
    return {"subGroupPolicy": [policy | more]}


def kai_group(least, name="g", queue="q", **spec):
    return _object("scheduling.run.ai/v2alpha2", "PodGroup", name, {"minMember": least, "queue": queue} | spec)


def kai_queue(name="q", quota=-1, limit=-1, **spec):
    """`quota` and `limit` are of GPUs."""
    free = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
    resources = {"gpu": free | {"quota": quota, "limit": limit}, "cpu": free, "memory": free}
    return _object("scheduling.run.ai/v2", "Queue", name, {"resources": resources} | spec)


def kai_topology(*levels):
    return _object("kai.scheduler/v1alpha1", "Topology", "t", {"levels": [{"nodeLabel": each} for each in levels]})


def kai_levels(required="", preferred="", topology="t"):
    levels = {"requiredTopologyLevel": required, "preferredTopologyLevel": preferred}
    return {"topologyConstraint": {"topology": topology} | levels}


def kai_pods(count, of="g", part="", gpus=1, cpu=1, **spec):
    meta = {"annotations": {"pod-group-name": of}, "labels": {"kai.scheduler/subgroup-name": part} if part else {}}
    spec = {"templates": [f"g{gpus}"] if gpus else [], "containers": asking(cpu)} | spec
    return [pod(f"{of}-{part or 'w'}-{i}", meta=meta, schedulerName="kai-scheduler", **spec) for i in range(count)]


def bound(pods, *nodes):
    """Those pods as a dump has them once they run on those nodes."""
    return [
        each
        | {
            "metadata": each["metadata"] | {"uid": each["metadata"]["name"], "resourceVersion": "1"},
            "spec": each["spec"] | {"nodeName": node},
            "status": {"phase": "Running"},
        }
        for each, node in zip(pods, nodes, strict=False)
    ]


def template_for(scheduler, gpus=1, cpu=1, meta=None, **spec):
    spec = pod_spec(templates=[f"g{gpus}"] if gpus else [], containers=asking(cpu), schedulerName=scheduler, **spec)
    return {"metadata": meta or {}, "spec": spec}


def workload(kind, count, template, meta=None, **spec):
    """A Job, Deployment or StatefulSet named `w`."""
    if kind == "Job":
        template = template | {"spec": template["spec"] | {"restartPolicy": "Never"}}
        spec |= {"parallelism": count, "completions": count}
    else:
        template = template | {"metadata": template["metadata"] | {"labels": {"app": "w"}}}
        spec |= {"replicas": count, "selector": {"matchLabels": {"app": "w"}}}
    return manifest(kind, "w", meta, spec={"template": template} | spec)


def ray(count, meta, **group):
    """A RayCluster whose head needs no GPU, and whose workers need one each."""
    return ray_cluster(workers(replicas=count, template=template_for(""), **group), meta=meta)


def bound_and_racks(objects):
    """How many of the waiting pods get a node, and in how many racks. None may be undecided."""
    running = {each["metadata"]["name"] for each in objects if each["kind"] == "Pod" and "nodeName" in each["spec"]}
    pods = [each for each in planned(*objects).pods if each.name not in running]
    assert {each.verdict for each in pods} <= {"fits", "does-not-fit"}
    nodes = [each.node for each in pods if each.fits]
    return len(nodes), len({each[0] for each in nodes})

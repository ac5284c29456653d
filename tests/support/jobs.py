"""Manifests of the custom kinds of job, and what their controllers store."""

from tests.support.manifests import manifest, node, pod_spec, running

GPU = "example.com/gpu"
JOBSET = "jobset.sigs.k8s.io/"
LWS = "leaderworkerset.sigs.k8s.io/"


def custom(api_version, kind, name, spec, meta=None, **fields):
    return manifest(kind, name, meta, spec=spec, **fields) | {"apiVersion": api_version}


def gpu_nodes(*racks):
    """One node with 8 GPUs for each rack that is named."""
    return [node(f"n{index}", {"rack": rack}, {GPU: "8"}) for index, rack in enumerate(racks)]


def pod_template(gpus=8, container="main", **spec):
    spec = pod_spec(limits={GPU: str(gpus)} if gpus else {}, **spec)
    spec["containers"][0]["name"] = container
    return {"spec": spec}


def replicated(name="w", pods=2, template=None, **fields):
    spec = {"parallelism": pods, "completions": pods, "template": template or pod_template()}
    return {"name": name, "template": {"spec": spec}} | fields


def jobset(*jobs, name="train", meta=None, status=None, **spec):
    spec = {"replicatedJobs": list(jobs or [replicated()])} | spec
    return custom("jobset.x-k8s.io/v1alpha2", "JobSet", name, spec, meta, status=status or {})


def lws(replicas=1, size=2, template=None, meta=None, group=None, **spec):
    group = {"size": size, "workerTemplate": template or pod_template()} | (group or {})
    spec = {"replicas": replicas, "leaderWorkerTemplate": group} | spec
    return custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "serve", spec, meta)


def pytorchjob(template=None, **counts):
    template = template or pod_template(container="pytorch")
    roles = {role: {"replicas": count, "template": template} for role, count in counts.items()}
    return custom("kubeflow.org/v1", "PyTorchJob", "train", {"pytorchReplicaSpecs": roles})


def runtime(name="torch"):
    job = replicated("node", 1, pod_template(1, "node"))
    job["template"]["metadata"] = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    spec = {"mlPolicy": {"torch": {}}, "template": {"spec": {"replicatedJobs": [job]}}}
    return custom("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", name, spec)


def trainjob(meta=None, trainer=None, **spec):
    trainer = {"numNodes": 2, "resourcesPerNode": {"limits": {GPU: "8"}}} | (trainer or {})
    spec = {"runtimeRef": {"name": "torch"}, "trainer": trainer} | spec
    return custom("trainer.kubeflow.org/v1alpha1", "TrainJob", "train", spec, meta)


def stored(obj, owner=None):
    meta = {"resourceVersion": "1", "uid": f"uid-{obj['kind']}"} | (owned_by(owner) if owner else {})
    return obj | {"metadata": obj["metadata"] | meta}


def owned_by(owner):
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"]}
    return {"ownerReferences": [reference | {"uid": f"uid-{owner['kind']}", "controller": True}]}


def running_jobset(name="w", container="main", owner=None, indexes=(0, 1)):
    """The stored JobSet `train` with its one Job of two pods, which are on n0 and n1."""
    labels = {JOBSET + "jobset-name": "train", JOBSET + "replicatedjob-name": name, JOBSET + "job-index": "0"}
    template = pod_template(container=container, restartPolicy="OnFailure")
    whole = stored(jobset(replicated(name, template=template)), owner)
    spec = {"parallelism": 2, "completions": 2, "template": template | {"metadata": {"labels": labels}}}
    job = stored(manifest("Job", f"train-{name}-0", spec=spec), whole)
    pods = []
    for index in indexes:
        meta = owned_by(job) | {"labels": labels | {"batch.kubernetes.io/job-completion-index": str(index)}}
        pods.append(running(f"train-{name}-0-{index}-abcde", f"n{index}", meta=meta, **template["spec"]))
    return [whole, job, *pods]

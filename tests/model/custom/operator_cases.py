"""What was given to the real KubeRay, Volcano and KServe. `operator_answers.json` has the pods that they made."""

import re

from kubedevice.model.quantity import Quantity
from tests.support.jobs import custom
from tests.support.manifests import manifest
from tests.support.operators import (
    inference_service,
    ray_cluster,
    ray_job,
    ray_service,
    serving_runtime,
    task,
    template,
    volcano_job,
    workers,
)

SMALL = {"requests": {"cpu": "50m"}}
RAY = {
    "groups": [ray_cluster(workers(), workers("Small", 1, template=template()))],
    "bounds": [
        ray_cluster(
            workers("low", 1, minReplicas=2),
            workers("high", 5, maxReplicas=1),
            workers("unset", None, minReplicas=1),
            workers("paused", suspend=True),
        )
    ],
    "hosts": [ray_cluster(workers(numOfHosts=2))],
    "labels": [
        ray_cluster(
            workers(
                replicas=1,
                labels={"a": "group", "ray.io/group": "x"},
                template=template(labels={"a": "pod", "app.kubernetes.io/name": "own", "ray.io/cluster": "x"}),
            ),
            meta={"labels": {"not": "inherited"}},
        )
    ],
    "long names": [ray_cluster(workers("group", 1), name="r" * 53)],
    "autoscaler": [ray_cluster(workers(replicas=1), enableInTreeAutoscaling=True)],
    "autoscaler options": [ray_cluster(enableInTreeAutoscaling=True, autoscalerOptions={"resources": SMALL})],
    "host network": [ray_cluster(workers(template=template(hostNetwork=True)))],
    "job": [ray_job(workers())],
    "own submitter": [ray_job(submitterPodTemplate=template(labels={"a": "b"}, restartPolicy="Never"))],
    "sidecar": [ray_job(workers(replicas=1), submissionMode="SidecarMode")],
    "http": [ray_job(submissionMode="HTTPMode")],
    "selector": [
        ray_cluster(name="shared"),
        ray_job(rayClusterSpec=None, clusterSelector={"ray.io/cluster": "shared"}),
    ],
    "service": [ray_service(workers())],
    "name too long": [ray_job(name="r" * 48)],
    "name with a dot": [ray_cluster(name="a.b")],
    "bounds crossed": [ray_cluster(workers(minReplicas=3, maxReplicas=2))],
    "paused with autoscaler": [ray_cluster(workers(suspend=True), enableInTreeAutoscaling=True)],
    "idle timeout": [ray_cluster(workers(idleTimeoutSeconds=5), enableInTreeAutoscaling=True)],
    "resources twice": [ray_cluster(head={"resources": {"CPU": "1"}, "rayStartParams": {"num-cpus": "1"}})],
    "token without version": [ray_cluster(authOptions={"mode": "token"})],
    "token": [ray_cluster(rayVersion="2.55.0", authOptions={"mode": "token", "enableK8sTokenAuth": True})],
    "no time": [ray_job(activeDeadlineSeconds=0)],
    "nested upgrade": [ray_job(cluster={"upgradeStrategy": {"type": "Recreate"}})],
    "ttl without shutdown": [ray_job(ttlSecondsAfterFinished=5)],
    "no cluster": [ray_job(rayClusterSpec=None)],
}

PARTITIONS = {"totalPartitions": 2, "partitionSize": 2}
CLAIM = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
AFTER = {"dependsOn": {"name": ["worker"]}}
VOLCANO = {
    "tasks": [volcano_job(task("ps", 1), task(), meta={"labels": {"volcano.sh/preemptable": "true", "a": "b"}})],
    "defaults": [volcano_job(task("", 1), {"template": template()})],
    "partitions": [volcano_job(task(replicas=4, partitionPolicy=PARTITIONS))],
    "priority": [
        manifest("PriorityClass", "high", value=5),
        volcano_job(task(), task("own", 1, template=template(schedulerName="other")), priorityClassName="high"),
    ],
    "volume": [volcano_job(task(), volumes=[{"mountPath": "/data", "volumeClaim": CLAIM}])],
    "pytorch": [volcano_job(task("master", 1), task(), plugins={"pytorch": ["--port=99", "--wait-master-enabled"]})],
    "mpi": [volcano_job(task("master", 1), task(), plugins={"mpi": []})],
    "ray": [volcano_job(task("head", 1, template=template("head")), task(), plugins={"ray": []})],
    "depends on": [volcano_job(task(), task("last", 1, **AFTER), minAvailable=2)],
    "no tasks": [volcano_job()],
    "same names": [volcano_job(task(), task())],
    "minimum too high": [volcano_job(task(), minAvailable=3)],
    "task minimum too high": [volcano_job(task(minAvailable=3))],
    "uneven partitions": [volcano_job(task(replicas=3, partitionPolicy=PARTITIONS))],
    "two tiers": [volcano_job(task(), networkTopology={"highestTierAllowed": 1, "highestTierName": "a"})],
    "circle": [volcano_job(task(**AFTER))],
    "unknown plugin": [volcano_job(task(), plugins={"horovod": []})],
    "mpi without master": [volcano_job(task(), plugins={"mpi": []})],
    "long name": [volcano_job(task(), name="t" * 55)],
}


def multi_node(pipeline, tensor, on_head=None, on_worker=None, **runtime):
    def requesting(gpus):
        return {"resources": {each: {"nvidia.com/gpu": str(gpus)} if gpus else {} for each in ("requests", "limits")}}

    spec = {"pipelineParallelSize": pipeline, "tensorParallelSize": tensor}
    spec["containers"] = [{"name": "worker-container"} | requesting(on_worker)]
    model = {"storageUri": "pvc://models/llama"} | requesting(on_head)
    return [
        serving_runtime(workerSpec=template("worker-container")["spec"], **runtime),
        inference_service(model, annotations={"serving.kserve.io/autoscalerClass": "none"}, workerSpec=spec),
    ]


OWN = [{"name": "any", "image": "app:1", "env": [{"name": "STORAGE_URI", "value": "s3://bucket/model"}]}]
DOWNLOADER = {
    "container": {"name": "storage-initializer", "image": "get:1", "resources": {"requests": {"memory": "1Gi"}}},
    "workloadType": "initContainer",
    "supportedUriFormats": [{"prefix": "hf://"}],
}
KSERVE = {
    "replicas": [serving_runtime(), inference_service({"storageUri": "hf://a/b"}, minReplicas=2)],
    "overlay": [
        serving_runtime(nodeSelector={"a": "1", "b": "1"}, tolerations=[{"key": "runtime"}], labels={"l": "runtime"}),
        inference_service(
            {"resources": SMALL}, nodeSelector={"b": "2"}, tolerations=[{"key": "own"}], labels={"l": "own"}
        ),
    ],
    "priority": [serving_runtime("a"), serving_runtime("b", cpu="2", format={"priority": 1}), inference_service()],
    "namespace first": [
        serving_runtime("a", format={"priority": 9}),
        serving_runtime("b", "ServingRuntime", cpu="2"),
        inference_service(),
    ],
    "named": [serving_runtime(format={"autoSelect": False}), inference_service({"runtime": "hf"})],
    "framework": [
        serving_runtime(protocolVersions=["v2"]),
        inference_service() | {"spec": {"predictor": {"huggingface": {}}}},
    ],
    "own containers": [
        inference_service() | {"spec": {"predictor": {"containers": OWN}, "transformer": {"containers": OWN}}}
    ],
    "agent and modelcar": [
        serving_runtime(),
        inference_service({"storageUri": "oci://model:1"}, logger={"mode": "all"}),
    ],
    "downloader": [
        serving_runtime(),
        custom("serving.kserve.io/v1alpha1", "ClusterStorageContainer", "hf", DOWNLOADER),
        inference_service({"storageUri": "hf://a/b"}),
    ],
    "workers": multi_node(2, 2),
    "workers that request": multi_node(2, 3, on_worker=4),
    "head that requests": multi_node(2, 2, on_head=2),
    "head that has all": multi_node(2, 2, 4, 2),
    "mp": multi_node(3, 2, annotations={"multinode/executor-backend": "mp"}),
    "too few GPUs": multi_node(2, 4, 1, 4),
    "not selected": [serving_runtime(format={"autoSelect": False}), inference_service()],
    "other protocol": [serving_runtime(protocolVersions=["v2"]), inference_service()],
    "disabled": [serving_runtime(disabled=True), inference_service({"runtime": "hf"})],
    "request above the limit": [serving_runtime(), inference_service({"resources": {"requests": {"cpu": "4"}}})],
    "bounds crossed": [serving_runtime(), inference_service(minReplicas=3, maxReplicas=2)],
}

CASES = {
    f"{operator}: {name}": objects
    for operator, cases in {"KubeRay": RAY, "Volcano": VOLCANO, "KServe": KSERVE}.items()
    for name, objects in cases.items()
}
_VARYING = ("controller-uid", "pod-template-hash", "isvc.generation", "worker-group-replica-name")


def summary(pod):
    """What placement reads of a pod's JSON, less what is random."""
    meta, spec = pod["metadata"], pod["spec"]

    def steady(text):
        return re.sub(r"^ray-(?!head$)[b-z0-9]{5}(?=-head|-worker|-gpu|$)", "ray-*", text)

    def container(each):
        resources = each.get("resources", {})
        requests = resources.get("limits", {}) | resources.get("requests", {})
        amounts = [f"{name}={Quantity.parse(amount)}" for name, amount in sorted(requests.items())]
        return " ".join([each["name"], *amounts, *(f":{port['containerPort']}" for port in each.get("ports", ()))])

    claims = [each["persistentVolumeClaim"] for each in spec.get("volumes", ()) if "persistentVolumeClaim" in each]
    labels = {key: steady(value) for key, value in meta["labels"].items() if not key.endswith(_VARYING)}
    found = {
        "name": meta["name"] if "volcano.sh/job-name" in labels else "",
        "labels": " ".join(f"{key}={value}" for key, value in sorted(labels.items())),
        "containers": list(map(container, spec["containers"])),
        "initContainers": list(map(container, spec.get("initContainers", ()))),
        "claims": [re.sub("-pvc-.*", "-pvc-*", each["claimName"]) for each in claims],
        "tolerations": [x["key"] for x in spec.get("tolerations", ()) if not x["key"].startswith("node.kubernetes")],
    } | {name: spec.get(name) for name in ("nodeSelector", "schedulerName", "priorityClassName")}
    return {name: each for name, each in found.items() if each and each != "default-scheduler"}

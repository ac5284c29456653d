"""Manifests of KubeRay's, Volcano's and KServe's kinds."""

from tests.support.jobs import GPU, custom


def template(container="main", gpus=0, labels=None, **spec):
    limits = {"cpu": "1"} | ({GPU: str(gpus)} if gpus else {})
    containers = [{"name": container, "image": "app:1", "resources": {"limits": limits}}]
    return {"metadata": {"labels": labels or {}}, "spec": {"containers": containers} | spec}


def workers(name="gpu", replicas=2, **fields):
    return {"groupName": name, "replicas": replicas, "template": template(gpus=8)} | fields


def ray_spec(*groups, head=None, **spec):
    return {"headGroupSpec": {"template": template()} | (head or {}), "workerGroupSpecs": list(groups)} | spec


def ray_cluster(*groups, name="ray", meta=None, **spec):
    return custom("ray.io/v1", "RayCluster", name, ray_spec(*groups, **spec), meta)


def ray_job(*groups, name="ray", cluster=None, **spec):
    spec = {"entrypoint": "true", "rayClusterSpec": ray_spec(*groups, **cluster or {})} | spec
    return custom("ray.io/v1", "RayJob", name, {key: each for key, each in spec.items() if each is not None})


def ray_service(*groups, **cluster):
    return custom("ray.io/v1", "RayService", "ray", {"rayClusterConfig": ray_spec(*groups, **cluster)})


def task(name="worker", replicas=2, **fields):
    return {"name": name, "replicas": replicas, "template": template(gpus=8, restartPolicy="Never")} | fields


def volcano_job(*tasks, name="train", meta=None, **spec):
    return custom("batch.volcano.sh/v1alpha1", "Job", name, {"tasks": list(tasks)} | spec, meta)


def serving_runtime(name="hf", kind="ClusterServingRuntime", meta=None, cpu="1", format=None, **spec):
    formats = [{"name": "huggingface", "version": "1", "autoSelect": True} | (format or {})]
    resources = {"requests": {"cpu": cpu, "memory": "1Gi"}, "limits": {"cpu": cpu, "memory": "1Gi"}}
    containers = [{"name": "kserve-container", "image": f"{name}:1", "resources": resources}]
    spec = {"supportedModelFormats": formats, "containers": containers} | spec
    return custom("serving.kserve.io/v1alpha1", kind, name, spec, meta)


def inference_service(model=None, mode="Standard", annotations=None, spec=None, **predictor):
    model = {"modelFormat": {"name": "huggingface"}, "resources": {"limits": {GPU: "8"}}} | (model or {})
    predictor = {key: each for key, each in ({"model": model} | predictor).items() if each is not None}
    annotations = ({"serving.kserve.io/deploymentMode": mode} if mode else {}) | (annotations or {})
    spec = {"predictor": predictor} | (spec or {})
    return custom("serving.kserve.io/v1beta1", "InferenceService", "llm", spec, {"annotations": annotations})

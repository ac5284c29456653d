"""Small valid manifests as raw JSON, and a way to read them."""

import json

from kubedevice.cel import check_selector
from kubedevice.manifests.files import decode_file
from kubedevice.manifests.findings import describe
from kubedevice.manifests.loader import Manifests, read_manifests

DRIVER = "gpu.example.com"
OPAQUE = {"driver": DRIVER, "parameters": {"mode": "fast"}}
CONTAINER = {"name": "main", "image": "busybox"}
RESULT = {"request": "gpu", "driver": DRIVER, "pool": "pool", "device": "gpu-0"}


def manifest(api_version, kind, spec, **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "sample", **metadata}, "spec": spec}


def resource(kind, spec, version="v1", **metadata):
    return manifest(f"resource.k8s.io/{version}", kind, spec, **metadata)


def request(name="gpu", **exactly):
    return {"name": name, "exactly": {"deviceClassName": "gpu", **exactly}}


def claim(**devices):
    return resource("ResourceClaim", {"devices": {"requests": [request()], **devices}})


def template(metadata=None, **devices):
    return resource("ResourceClaimTemplate", {"metadata": metadata or {}, "spec": claim(**devices)["spec"]})


def resource_slice(version="v1", **spec):
    pool = {"name": "pool", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "pool": pool, "nodeName": "node-1", **spec}
    return resource("ResourceSlice", {key: value for key, value in spec.items() if value is not None}, version)


def pod(**spec):
    return manifest("v1", "Pod", {"containers": [CONTAINER], **spec})


def deployment(pod_spec=None, **spec):
    labels = {"app": "sample"}
    made = {"metadata": {"labels": labels}, "spec": pod(**pod_spec or {})["spec"]}
    return manifest("apps/v1", "Deployment", {"selector": {"matchLabels": labels}, "template": made, **spec})


def job(pod_spec=None, **spec):
    made = {"spec": pod(restartPolicy="Never", **pod_spec or {})["spec"]}
    return manifest("batch/v1", "Job", {"template": made, **spec})


def cron_job(pod_spec=None, **spec):
    return manifest(
        "batch/v1", "CronJob", {"schedule": "@daily", "jobTemplate": {"spec": job(pod_spec, **spec)["spec"]}}
    )


def read(content: dict | str | bytes, name: str = "in.yaml") -> Manifests:
    text = json.dumps(content) if isinstance(content, dict) else content
    return read_manifests([decode_file(name, text.encode() if isinstance(text, str) else text)], check_selector)


def errors(content, name="in.yaml") -> list[str]:
    return describe([each for each in read(content, name).findings if each.is_error])


def warnings(content) -> list[str]:
    return describe([each for each in read(content).findings if not each.is_error])


def as_list(*items):
    return {"apiVersion": "v1", "kind": "List", "items": list(items)}

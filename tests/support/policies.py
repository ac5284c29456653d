"""Builds the objects that admission consults, and pods for them to act on."""

from tests.support.manifests import manifest, pod, pod_spec

GPU = "example.com/gpu"


def _object(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}} | fields


def priority_class(name, value, **fields):
    return _object("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def runtime_class(name="kata", overhead=None, **scheduling):
    fields = {"overhead": {"podFixed": overhead}} if overhead else {}
    return _object("node.k8s.io/v1", "RuntimeClass", name, handler=name, scheduling=scheduling, **fields)


def limit_range(of="Container", name="caps", **bounds):
    return _object("v1", "LimitRange", name, spec={"limits": [{"type": of, **bounds}]})


def quota(hard, used=None, name="team", **spec):
    return _object("v1", "ResourceQuota", name, spec={"hard": hard, **spec}, status={"used": used or {}})


def scope(name, operator, *values):
    return {"matchExpressions": [{"scopeName": name, "operator": operator, "values": list(values)}]}


def container(name="main", requests=None, limits=None, **fields):
    resources = {"requests": requests or {}, "limits": limits or {}}
    return {"name": name, "image": "busybox", "resources": resources, **fields}


def asking(requests=None, limits=None, name="new", **spec):
    """A pod whose one container has those amounts."""
    return pod(name, containers=[container("main", requests, limits)], **spec)


def replicas(count, kind="Deployment", name="w", meta=None, fields=None, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(**spec)}
    own = {"replicas": count, "selector": {"matchLabels": {"app": name}}, "template": template}
    if kind == "Job":
        own = {"parallelism": count, "template": template | {"spec": pod_spec(restartPolicy="Never", **spec)}}
    return manifest(kind, name, meta, spec=own | (fields or {}))

"""The `scale` subresource: a workload's replica count as an object of its own."""

from kubedevice.apiserver.errors import bad_request
from kubedevice.apiserver.kinds.columns import selector_text
from kubedevice.apiserver.raw import at, with_metadata
from kubedevice.model.meta import Json

GROUP, VERSION, KIND = "autoscaling", "v1", "Scale"
_IDENTITY = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")


def scale_of(workload: Json) -> Json:
    replicas = at(workload, "spec.replicas")
    return {
        "kind": KIND,
        "apiVersion": f"{GROUP}/{VERSION}",
        "metadata": {name: workload["metadata"][name] for name in _IDENTITY if name in workload["metadata"]},
        "spec": {"replicas": replicas} if replicas else {},
        "status": {"replicas": at(workload, "status.replicas") or 0, "selector": selector_text(workload)},
    }


def rescaled(workload: Json, scale: Json) -> Json:
    """The scale's name, uid and version carry over, to be checked as those of any update."""
    if scale.get("kind", KIND) != KIND:
        raise bad_request(f"the body must be a {KIND}")
    stated = {name: value for name in _IDENTITY if (value := at(scale, f"metadata.{name}"))}
    spec = workload.get("spec", {}) | {"replicas": at(scale, "spec.replicas") or 0}
    return with_metadata(workload, **stated) | {"spec": spec}

"""Annotations that ask for a gang or a topology, and that the cluster would store and ignore."""

from collections.abc import Container, Iterable, Iterator

from kubedevice.model.core import Pod
from kubedevice.model.custom_kinds import CustomWorkload
from kubedevice.model.meta import NamespacedName, Object, ObjectMeta
from kubedevice.model.problems import did_you_mean
from kubedevice.model.workloads import Workload

_POD_SET = "kueue.x-k8s.io/podset-"
_KUEUE = [
    _POD_SET + each
    for each in (
        "required-topology",
        "preferred-topology",
        "unconstrained-topology",
        "slice-required-topology",
        "slice-required-topology-constraints",
        "slice-size",
        "group-name",
    )
]
_UNHEEDED = dict.fromkeys(_KUEUE, "no queue of Kueue's manages its pods") | {
    "scheduling.k8s.io/group-name": "its pods lack `schedulerName: volcano`"
}


def misplaced(obj: Object) -> Iterator[str]:
    """About Kueue's annotations on a workload, or on the template of its Jobs."""
    if isinstance(obj, Workload | CustomWorkload):
        spec = getattr(obj, "spec", None)
        jobs = (getattr(spec, "job_template", None), *(x.template for x in getattr(spec, "replicated_jobs", ())))
        places: list[ObjectMeta] = [obj.metadata, *(each.metadata for each in jobs if each)]
        for key in (key for each in places for key in each.annotations if key in _KUEUE):
            yield f"the annotation {key} has no effect there; Kueue reads it on the pod template"


def ignored_annotations(
    objects: Iterable[Object], pods: Iterable[tuple[Object, Pod]], in_gangs: Container[NamespacedName]
) -> Iterator[str]:
    """The warnings for new objects and their pods, each of which comes with the object that it was made from."""
    for obj in objects:
        yield from (f"{_named(obj)}: {each}" for each in misplaced(obj))
    for obj, pod in pods:
        for key in pod.metadata.annotations:
            if key in _UNHEEDED and pod.key not in in_gangs:
                yield f"{_named(obj)}: the annotation {key} has no effect, since {_UNHEEDED[key]}"
            elif key.startswith(_POD_SET) and key not in _KUEUE:
                yield f"{_named(obj)}: the annotation {key} has no effect{did_you_mean(key, _KUEUE)}"


def _named(obj: Object) -> str:
    return f"{type(obj).__name__} {obj.full_name}"

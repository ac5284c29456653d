"""The pod that a controller creates in place of an evicted one, which follows the template that it has now."""

from msgspec.structs import replace

from kubedevice.model.core import Container, Pod, PodSpec
from kubedevice.model.policy import RuntimeClass
from kubedevice.model.resources import pod_requests
from kubedevice.model.workloads import Job, ReplicaSet, StatefulSet, Workload
from kubedevice.scheduling.listers import Listers
from kubedevice.simulation.rollout.edits import is_placed_alike
from kubedevice.simulation.rollout.merging import strategy_of
from kubedevice.simulation.rollout.revisions import ordinal_of
from kubedevice.simulation.workloads import named_pod, revision_of

_CONTROLLERS: dict[str, type[Workload]] = {"ReplicaSet": ReplicaSet, "StatefulSet": StatefulSet, "Job": Job}
_AUTOSCALED = ("cpu", "memory")


def controller_workload(pod: Pod, listers: Listers) -> Workload | None:
    """The workload from whose template its replacement is made. Below a StatefulSet's partition, there is none."""
    owner = pod.controller
    kind = _CONTROLLERS.get(owner.kind) if owner else None
    workload = listers.get(kind, owner.name, pod.namespace) if owner and kind else None
    if isinstance(workload, StatefulSet) and (rolling := strategy_of(workload).rolling_update):
        return workload if ordinal_of(pod.name) >= workload.spec.ordinals.start + rolling.partition else None
    return workload


def is_outdated(pod: Pod, listers: Listers) -> bool:
    """Whether its replacement would be of another revision, or would ask for something else."""
    if not (workload := controller_workload(pod, listers)):
        return False
    latest = workload.status.update_revision
    return bool(latest and revision_of(pod) not in ("", latest)) or not is_placed_alike(workload, pod)


def replacement_spec(pod: Pod, listers: Listers) -> PodSpec:
    """The pod's own, which shows what webhooks add, unless the template asks for something that it lacks."""
    workload = controller_workload(pod, listers)
    if not workload or is_placed_alike(workload, pod):
        return pod.spec
    spec = named_pod(pod.metadata, workload.spec.template.spec, pod.name, workload).spec
    before, stated = {each.name: each for each in pod.spec.containers}, {each.name for each in spec.containers}
    injected = () if isinstance(workload, StatefulSet) else (x for x in pod.spec.containers if x.name not in stated)
    containers = (*(_no_smaller(each, before.get(each.name, each)) for each in spec.containers), *injected)
    is_same_class = spec.priority_class_name == pod.spec.priority_class_name
    return replace(spec, containers=containers, priority=pod.spec.priority if is_same_class else spec.priority)


def with_sure_tolerations(pod: Pod, listers: Listers) -> PodSpec:
    """Its spec without the tolerations that only a webhook or a patch can have given it."""
    if not (workload := controller_workload(pod, listers)):
        return pod.spec
    stated, requests = workload.spec.template.spec.tolerations, pod_requests(pod.spec)
    if (runtime := listers.get(RuntimeClass, pod.spec.runtime_class_name)) and runtime.scheduling:
        stated += runtime.scheduling.tolerations
    keys = {each.key for each in stated} | requests.keys()  # ExtendedResourceToleration adds those of its devices
    sure = (x for x in pod.spec.tolerations if x.key in keys or x.key.startswith("node.kubernetes.io/"))
    return replace(pod.spec, tolerations=tuple(sure))


def _no_smaller(stated: Container, before: Container) -> Container:
    """An autoscaler's webhook that raised the old pod's CPU or memory would raise the new one's too."""
    requests, old = (each.resources.limits | each.resources.requests for each in (stated, before))
    raised = {
        name: old[name] for name in _AUTOSCALED if name in old and (name not in requests or old[name] > requests[name])
    }
    limits = {name: max(amount, raised.get(name, amount)) for name, amount in stated.resources.limits.items()}
    return replace(
        stated, resources=replace(stated.resources, limits=limits, requests=stated.resources.requests | raised)
    )

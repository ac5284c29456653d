"""The API server's default admission plugins that bear on placement, as functions over `Listers`.

`admit_pod` runs `limit_ranger`, `priority`, DefaultTolerationSeconds and `runtime_class` in the server's order.
`validate_pod` runs `service_account` and `pod_security`, and looks for `dynamic` admission. It is apart since it reads
the pod's metadata too. `resource_quota` comes last, and is apart since it counts what exists. `claim_policies` is
dynamic admission for what a pod needs. All raise `Refused`.
"""

from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.core import Namespace, Pod, PodSpec, Toleration
from kubedevice.model.policy import LimitRange
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.snapshot import assumed_namespace
from kubedevice.simulation.admission import (
    dynamic,
    limit_ranger,
    pod_security,
    priority,
    runtime_class,
    service_account,
)

_DEFAULT_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{condition}", "Exists", "", "NoExecute", 300)
    for condition in ("not-ready", "unreachable")
)


class Admitted(NamedTuple):
    """A pod's spec as the API server would store it."""

    spec: PodSpec
    doubt: str = ""
    """Why the input does not settle that it would, if it does not."""
    annotations: dict[str, str] = {}
    """Those that admission adds to the pod."""


def admit_pod(spec: PodSpec, namespace: str, listers: Listers, is_copy: bool = False) -> Admitted:
    """Admits a new pod, short of its quota. Raises Refused.

    A copy of a stored pod already has what its classes gave it, so it needs neither of them.
    """
    ranges = sorted(listers.list(LimitRange, namespace), key=lambda each: each.name)
    defaults = limit_ranger.defaults_for(spec, ranges)
    spec = limit_ranger.with_defaults(spec, defaults)
    if is_copy:
        spec, priority_doubt = priority.with_priority(spec, listers), ""
    else:
        spec, priority_doubt = priority.admit(spec, listers)
    spec = _with_default_tolerations(spec)
    spec, runtime_doubt = runtime_class.admit(spec, listers, is_copy)
    limit_ranger.validate_defaults(spec, defaults)
    for each in ranges:
        limit_ranger.validate_pod(spec, each)
    doubt = priority_doubt or runtime_doubt or limit_ranger.disagreement(defaults, ranges)
    return Admitted(spec, doubt, limit_ranger.annotations_for(spec, defaults))


def validate_pod(pod: Pod, listers: Listers) -> str:
    """Any doubt that a pod which `admit_pod` has passed would be created. Raises Refused."""
    service_account.validate(pod, listers)
    namespace = listers.get(Namespace, pod.namespace) or assumed_namespace(pod.namespace)
    if not (matching := [each for each in listers.list(dynamic.Controller) if each.may_match(pod, namespace)]):
        return pod_security.validate(pod, namespace)
    # One that changes the pod may make it meet the standard.
    if not any(each.is_mutating for each in matching):
        pod_security.validate(pod, namespace)
    return dynamic.not_evaluated(matching, "the pod")


def _with_default_tolerations(spec: PodSpec) -> PodSpec:
    keys = {each.key for each in spec.tolerations if each.effect in ("", "NoExecute")}
    added = () if "" in keys else tuple(each for each in _DEFAULT_TOLERATIONS if each.key not in keys)
    return replace(spec, tolerations=spec.tolerations + added) if added else spec

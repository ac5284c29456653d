"""Which pods a question is about."""

from collections.abc import Callable, Collection, Sequence

from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.permissions import Gap, permission_reason
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.model.problems import InputError, did_you_mean, quoted


def reported_pods(
    inputs: Inputs, pods: Sequence[Pod], is_in_trouble: Callable[[NamespacedName], bool]
) -> list[NamespacedName]:
    """All in the files. Of a live cluster's, only those that wait or are in trouble."""
    live = inputs.live_pods()
    return [
        pod.key
        for pod in pods
        if pod.key not in live
        or (
            (not pod.spec.node_name or is_in_trouble(pod.key))
            and (pod.namespace == inputs.namespace or not inputs.is_namespace_chosen)
        )
    ]


def named_pod(text: str, inputs: Inputs, known: Collection[NamespacedName]) -> NamespacedName:
    """Raises InputError."""
    namespace, _, name = text.removeprefix("pod/").removeprefix("pods/").rpartition("/")
    if (key := (namespace or inputs.namespace, name)) in known:
        return key
    namesakes = [each for each in known if each[1] == name]
    if len(namesakes) == 1 and not namespace and not inputs.is_namespace_chosen:
        return namesakes[0]
    full_name = quoted("/".join(key))
    if Gap(Pod, key[0]) in inputs.gaps or (Gap(Pod) in inputs.gaps and key[0] != inputs.namespace):
        raise InputError(f"cannot see the pod {full_name}: {permission_reason([Gap(Pod)]).message}; try -n {key[0]}")
    hint = did_you_mean("/".join(key), map("/".join, known))
    hint = f"; there is one in the namespace {some([each[0] for each in namesakes])}" if namesakes else hint
    raise InputError(f"there is no pod {full_name}{hint}")

"""Finds the workload that `why` is asked about as kubectl would name it, such as `deploy/web`."""

from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.permissions import permission_reason
from kubedevice.model.core import Pod
from kubedevice.model.custom_kinds import CUSTOM_KINDS, CustomWorkload
from kubedevice.model.kinds import kind_of
from kubedevice.model.phrases import some
from kubedevice.model.problems import InputError, did_you_mean, quoted
from kubedevice.model.workloads import CronJob, DaemonSet, Deployment, Job, ReplicaSet, StatefulSet, Workload

_SHORT_NAMES = {Deployment: "deploy", StatefulSet: "sts", DaemonSet: "ds", ReplicaSet: "rs", Job: "job", CronJob: "cj"}
_KINDS: dict[str, type[Workload]] = {
    word: kind
    for kind, short in _SHORT_NAMES.items()
    for word in (short, kind.__name__.lower(), kind.__name__.lower() + "s")
}


_CUSTOM_SHORT_NAMES = {"lws": "leaderworkersets", "vcjob": "jobs", "vj": "jobs", "isvc": "inferenceservices"}


def _kind_named(prefix: str) -> type[Workload] | type[CustomWorkload] | None:
    word, _, group = prefix.lower().partition(".")  # `kubectl get -o name` prints deployment.apps/web
    for each in CUSTOM_KINDS:
        is_named = _CUSTOM_SHORT_NAMES.get(word, word) in (each.name.lower(), each.plural)
        if is_named and (word not in _KINDS or group == each.group) and issubclass(kind := each.load(), CustomWorkload):
            return kind
    return _KINDS.get(word)


def named_workload(text: str, inputs: Inputs) -> Workload | CustomWorkload | None:
    """None if the text names a pod, which it does if a namespace called `jobs`, say, has it. Raises InputError."""
    prefix, _, name = text.partition("/")
    kind = _kind_named(prefix) if name else None
    if kind is None:
        return None
    objects = [*(each.object for each in inputs.manifests.items), *inputs.owners]
    if any(isinstance(each, Pod) and each.key == (prefix, name) for each in objects):
        return None
    known = {each.key: each for each in objects if isinstance(each, kind)}
    if found := known.get((inputs.namespace, name)):
        return found
    namesakes = [each for each in known.values() if each.name == name]
    if len(namesakes) == 1 and not inputs.is_namespace_chosen:
        return namesakes[0]
    subject = f"{kind.__name__} {quoted(f'{inputs.namespace}/{name}')}"
    if hidden := [gap for gap in inputs.gaps if gap.kind is kind and gap.namespace in ("", inputs.namespace)]:
        raise InputError(f"cannot see the {subject}: {permission_reason(hidden).message}")
    if why := (inputs.unlisted or {}).get((kind_of(kind).resource, inputs.namespace)):
        raise InputError(f"cannot see the {subject}: {why}")
    if namesakes:
        raise InputError(
            f"there is no {subject}; there is one in the namespace {some([x.namespace for x in namesakes])}"
        )
    neighbours = (each.name for each in known.values() if each.namespace == inputs.namespace)
    raise InputError(f"there is no {subject}{did_you_mean(name, neighbours)}")

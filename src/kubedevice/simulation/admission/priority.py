"""The Priority plugin, which gives a pod the priority and preemption policy of its PriorityClass."""

from functools import partial

from msgspec.structs import replace

from kubedevice.model.core import PodSpec
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.policy import SYSTEM_PRIORITIES, PriorityClass
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.scheduling.listers import Listers
from kubedevice.simulation.admission.refusal import Refused, absent_class

CODE = "priority-class"
_PREEMPTS = "PreemptLowerPriority"
_BUILT_IN = {name: PriorityClass(ObjectMeta(name), value) for name, value in SYSTEM_PRIORITIES.items()}
_NO_CLASS = PriorityClass()


def _class_of(spec: PodSpec, listers: Listers) -> PriorityClass | None:
    """The class that the pod names, or else the lowest global default. None if the named one is absent."""
    if name := spec.priority_class_name:
        return listers.get(PriorityClass, name) or _BUILT_IN.get(name)
    defaults = (each for each in listers.list(PriorityClass) if each.global_default)
    return min(defaults, key=lambda each: (each.value, each.name), default=_NO_CLASS)


def _with_class(spec: PodSpec, chosen: PriorityClass) -> PodSpec:
    policy = spec.preemption_policy or chosen.preemption_policy or _PREEMPTS
    return replace(spec, priority_class_name=chosen.name, priority=chosen.value, preemption_policy=policy)


def with_priority(spec: PodSpec, listers: Listers) -> PodSpec:
    """For a pod that has passed admission, but was written down without its `priority`."""
    chosen = _class_of(spec, listers) if spec.priority is None else None
    return _with_class(spec, chosen) if chosen and chosen.name else spec


def admit(spec: PodSpec, listers: Listers) -> tuple[PodSpec, str]:
    """The spec with its priority, and any doubt about that. Raises Refused."""
    chosen, name = _class_of(spec, listers), spec.priority_class_name
    if chosen is None:
        message = f"no PriorityClass with name {name} was found"
        return spec, absent_class(PriorityClass, name, listers, CODE, message, "priority_class_name")
    stated = (
        ("integer value of priority", spec.priority, chosen.value),
        ("string value of PreemptionPolicy", spec.preemption_policy or None, chosen.preemption_policy or _PREEMPTS),
    )
    for what, given, computed in stated:
        if given not in (None, computed):
            message = (
                f"the {what} ({given}) must not be provided in pod spec; "
                f"priority admission controller computed {computed} from the given PriorityClass name"
            )
            text = "leave the pod's priority and preemptionPolicy to a PriorityClass"
            fix = Change(text, partial(Candidate.with_spec, priority=None, preemption_policy=""), FixKind.DROP_PRIORITY)
            raise Refused(CODE, message, chosen if chosen.name else None, [[fix]])
    return _with_class(spec, chosen), ""

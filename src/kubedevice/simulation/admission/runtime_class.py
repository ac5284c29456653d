"""The RuntimeClass plugin, which gives a pod its runtime's overhead, node selector and tolerations."""

from functools import partial

from msgspec.structs import replace

from kubedevice.model.core import PodSpec
from kubedevice.model.policy import RuntimeClass
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.scheduling.listers import Listers
from kubedevice.simulation.admission.refusal import Refused, absent_class

CODE = "runtime-class"
_DROP_OVERHEAD = Change("drop the pod's overhead", partial(Candidate.with_spec, overhead={}), FixKind.DROP_OVERHEAD)


def admit(spec: PodSpec, listers: Listers, is_copy: bool) -> tuple[PodSpec, str]:
    """The spec with what its class adds, and any doubt about that. Raises Refused."""
    name = spec.runtime_class_name
    runtime = listers.get(RuntimeClass, name)
    if name and not runtime and not is_copy:
        message = f'pod rejected: RuntimeClass "{name}" not found'
        return spec, absent_class(RuntimeClass, name, listers, CODE, message, "runtime_class_name")
    overhead = runtime.overhead.pod_fixed if runtime else {}
    if spec.overhead and spec.overhead != overhead and not is_copy:
        mismatch = "Pod's Overhead doesn't match RuntimeClass's defined Overhead"
        message = mismatch if overhead else "Pod Overhead set without corresponding RuntimeClass defined Overhead"
        raise Refused(CODE, f"pod rejected: {message}", runtime, [[_DROP_OVERHEAD]])
    if not runtime:
        return spec, ""
    selector = runtime.scheduling.node_selector
    for key, value in selector.items():
        if (own := spec.node_selector.get(key, value)) != value:
            message = (
                f"conflict: runtimeClass.scheduling.nodeSelector[{key}] = {value}; pod.spec.nodeSelector[{key}] = {own}"
            )
            fix = Change(
                f"drop {key} from the pod's nodeSelector", partial(_without_label, key), FixKind.DROP_NODE_SELECTOR
            )
            raise Refused(CODE, message, runtime, [[fix], [without(runtime)]])
    tolerations = tuple(dict.fromkeys(spec.tolerations + runtime.scheduling.tolerations))
    return replace(spec, overhead=overhead, node_selector=spec.node_selector | selector, tolerations=tolerations), ""


def _without_label(key: str, candidate: Candidate) -> Candidate:
    return candidate.with_spec(node_selector={k: v for k, v in candidate.spec.node_selector.items() if k != key})


def without(runtime: RuntimeClass) -> Change:
    """Takes the class off the pod. A stored pod loses what the class gave it too."""

    def apply(candidate: Candidate) -> Candidate:
        spec, added = candidate.spec, runtime.scheduling
        if candidate.pod.metadata.resource_version:
            candidate = candidate.with_spec(
                node_selector={k: v for k, v in spec.node_selector.items() if k not in added.node_selector},
                tolerations=tuple(each for each in spec.tolerations if each not in added.tolerations),
            )
        return candidate.with_spec(runtime_class_name="", overhead={})

    caveat = f"the pod then runs under the default runtime, without the isolation or devices that {runtime.name} gives"
    return Change(f"do without the RuntimeClass {runtime.name}", apply, FixKind.DROP_CLASS_NAME, caveat)

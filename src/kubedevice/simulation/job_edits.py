"""Whether a manifest changes a custom workload that exists, and what that means for its verdict."""

from collections.abc import Sequence

from kubedevice.model.core import Pod
from kubedevice.model.custom_kinds import CustomWorkload
from kubedevice.model.pod_sets import PodSet
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.workloads import Workload, WorkloadSpec
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Verdict
from kubedevice.simulation.rollout.edits import could_have_made, is_same_template


def edit_outcome(
    written: CustomWorkload,
    stored: CustomWorkload | None,
    pod_sets: Sequence[tuple[PodSet, Sequence[Pod]]],
    listers: Listers,
) -> Outcome | None:
    """None if the pods that it has may stay. `pod_sets` are those of the manifest, each with its pods that exist."""
    kind = type(written).__name__
    if stored is None:
        if hidden := listers.why_unlisted(type(written), written.namespace):
            return Outcome(Verdict.UNDECIDED, f"we cannot tell whether it is edited: {hidden}", code="permission")
        is_edited = any(
            not could_have_made(Workload(spec=WorkloadSpec(each.template)), pod)
            for each, pods in pod_sets
            for pod in pods
            if not pod.is_done
        )
    else:
        old = {each.name: each for each in stored.expand(listers).pod_sets}
        new = {each.name: each for each, _ in pod_sets}
        is_edited = old.keys() != new.keys() or not all(
            _is_same(x.template, old[x.name].template) for x in new.values()
        )
        is_edited |= bool(written.immutable) and any(x.count != old.get(x.name, x).count for x in new.values())
    if not is_edited:
        return None
    message = f"it is edited, and we do not play what the controller of a {kind} then does with its pods"
    return Outcome(Verdict.UNDECIDED, message, code=NOT_EVALUATED)


def _is_same(one: PodTemplate, other: PodTemplate) -> bool:
    return is_same_template(one, other)

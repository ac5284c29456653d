"""Whether a manifest changes a custom workload that exists, and what that means for its verdict."""

from collections.abc import Sequence

from kubedevice.model.core import Pod
from kubedevice.model.custom_kinds import CustomWorkload
from kubedevice.model.pod_sets import PodSet
from kubedevice.model.workloads import Workload, WorkloadSpec
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Verdict
from kubedevice.simulation.rollout.edits import could_have_made, is_same_once_filled_in, is_same_template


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
        is_edited = old.keys() != new.keys() or not all(_is_same(each, old[name]) for name, each in new.items())
        is_edited |= bool(written.immutable) and any(x.count != old.get(x.name, x).count for x in new.values())
        is_edited = written.is_edit_of(stored, is_edited, is_same_template)
    if not is_edited:
        return None
    message = f"it is edited, and we do not play what the controller of a {kind} then does with its pods"
    if written.immutable:
        message = f"it differs from the {kind} that exists, and little in {written.immutable} may change"
        message += "; delete it and create it again"
    return Outcome(Verdict.UNDECIDED, message, code=NOT_EVALUATED)


def _is_same(one: PodSet, other: PodSet) -> bool:
    """Whether they make like pods, though perhaps not as many. The first stands for all."""
    if not one.count or not other.count:
        return True
    first, second = (each.replica(0)._replace(spec=None, owner=None) for each in (one, other))
    return first == second and is_same_once_filled_in(one.template, other.template)

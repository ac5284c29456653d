"""Whether a gang will ever have the pods that it needs to start."""

from kubedevice.model.custom.kubeflow import KubeflowJob
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import counted
from kubedevice.scheduling.gang import Decision, Gang
from kubedevice.scheduling.outcome import Verdict
from kubedevice.simulation.jobs import ExpandedJob
from kubedevice.simulation.scenario import Scenario
from kubedevice.system.caches import by_identity


def states_minimum(job: ExpandedJob | None) -> bool:
    """Whether it is a Kubeflow job with `minAvailable`."""
    policy = job.workload.spec.run_policy.scheduling_policy if job and isinstance(job.workload, KubeflowJob) else None
    return bool(policy and policy.min_available is not None)


def too_few(gang: Gang) -> Decision | None:
    """The refusal of a gang that has fewer pods than it needs, if it is one."""
    if (members := len(gang.pods) + len(gang.bound)) >= gang.min_count:
        return None
    message = f"the {gang} needs {counted(gang.min_count, 'pod')}, and has {members}"
    return Decision(Verdict.DOES_NOT_FIT, message, "gang-incomplete")


def never_complete(gang: Gang, scenario: Scenario) -> Decision | None:
    """The refusal of a gang that cannot have enough pods until some of them run, if it is one."""
    waiting = {pod.key for pod in gang.pods}
    later = _created_later(waiting, scenario)
    for part in gang.tree() if later else ():
        present = sum(pod.key not in later for pod in part.pods) + len(part.bound)
        whole = sum(any(pod.key not in later for pod in each.pods) or bool(each.bound) for each in part.subgroups)
        if present < part.min_count <= len(part.pods) + len(part.bound) or whole < part.min_subgroups:
            message = (
                f"the {part} waits for {counted(len(later), 'pod')} that will be created only once others of its pods "
                f"have run, such as {min(later)[1]}"
            )
            return Decision(Verdict.DOES_NOT_FIT, message, "gang-incomplete")
    return None


def _created_later(waiting: set[NamespacedName], scenario: Scenario) -> set[NamespacedName]:
    is_held = by_identity(lambda before: not waiting.isdisjoint(before.pods))
    return {key for key in waiting if key in scenario.awaited and is_held(scenario.awaited[key])}

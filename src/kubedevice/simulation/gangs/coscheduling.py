"""The gangs of the Coscheduling plugin of scheduler-plugins: its PodGroups, and those that operators make for it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kubedevice.model.core import Pod
from kubedevice.model.custom.coscheduling import PodGroup, PodGroupSpec
from kubedevice.model.custom.kubeflow import KubeflowJob
from kubedevice.model.custom.trainer import TrainJob
from kubedevice.model.meta import NamespacedName
from kubedevice.model.quantity import Quantity
from kubedevice.scheduling.framework import POD_GROUP_LABEL
from kubedevice.scheduling.gang import Decision, Gang
from kubedevice.scheduling.outcome import Verdict
from kubedevice.scheduling.plugins.node_resources_fit import amount_of
from kubedevice.scheduling.profile import Profile
from kubedevice.simulation.gangs.domains import place_gang
from kubedevice.simulation.gangs.startup import never_complete, states_minimum
from kubedevice.simulation.gangs.trial import GangScheduler, Trial, pod_sets_of
from kubedevice.simulation.jobs import ExpandedJob

SECOND_SCHEDULER = "scheduler-plugins-scheduler"
"""The name under which the project's chart installs a kube-scheduler with the plugin."""
_PROFILE = Profile()


class Coscheduling(GangScheduler):
    """Places the pods one by one, and lets none be bound until there are enough."""

    name = "coscheduling"
    api_groups = ("scheduling.x-k8s.io",)
    reads_pod_groups = True

    def gangs(self, waiting: Sequence[Pod]) -> Iterable[Gang]:
        asked = {key: spec for key, job in self.scenario.jobs.items() if (spec := self._asked_by(job))}
        members: dict[NamespacedName, list[Pod]] = defaultdict(list)
        made: dict[NamespacedName, PodGroupSpec] = {}
        for pod in (*waiting, *(each for each in self.scenario.pods if each.spec.node_name)):
            name, job = pod.metadata.labels.get(POD_GROUP_LABEL), self.scenario.job_of.get(pod.key)
            if job in asked and job and self._is_in_gang(pod, self.scenario.jobs[job]):
                made[pod.namespace, (name := name or job[2])] = asked[job]
            if name:
                members[pod.namespace, name].append(pod)
        for key, pods in members.items():
            if not (pending := [pod for pod in pods if not pod.spec.node_name]):
                continue
            group, message = self.listers.get(PodGroup, key[1], key[0]), f'there is no PodGroup "{key[1]}"'
            spec = group.spec if group else made.get(key)
            absent = None if spec else self.listers.absent(PodGroup, key[1], "missing-group", message, key[0])
            running = tuple(pod for pod in pods if pod.spec.node_name)
            spec = spec or PodGroupSpec(len(pods))
            details = Decision.of(absent) if absent else spec
            gang = Gang("PodGroup", *key, pod_sets_of(pending), spec.min_member, self.name, running=running)
            yield replace(gang, details=details, states_minimum=bool(group) or states_minimum(self.job_of(pods[0])))

    def _asked_by(self, job: ExpandedJob) -> PodGroupSpec | None:
        """The PodGroup that the job's operator makes, if its pods are for this plugin."""
        workload = job.workload
        if isinstance(workload, TrainJob):
            policy = (runtime := workload.runtime(self.listers)) and runtime.spec.pod_group_policy
            return PodGroupSpec(job.wanted) if policy and policy.coscheduling else None
        if isinstance(workload, KubeflowJob):
            stated = workload.spec.run_policy.scheduling_policy
            least = job.wanted if not stated or stated.min_available is None else stated.min_available
            return PodGroupSpec(least, (stated and stated.min_resources) or {})
        if type(workload).__name__ == "RayCluster" and "ray.io/gang-scheduling-enabled" in workload.metadata.labels:
            return PodGroupSpec(job.wanted)
        return None

    def _is_in_gang(self, pod: Pod, job: ExpandedJob) -> bool:
        """But for a TrainJob, it depends on a flag of the operator, of which the scheduler's name is the sign."""
        return (
            isinstance(job.workload, TrainJob)
            or pod.spec.scheduler_name == SECOND_SCHEDULER
            or job.workload.metadata.labels.get("ray.io/scheduler-name") == "scheduler-plugins"
        )

    def place(self, gang: Gang, trial: Trial) -> Decision:
        if isinstance(gang.details, Decision):
            return gang.details
        if refusal := never_complete(gang, self.scenario) or _lacking(gang, gang.details.min_resources, trial):
            return refusal
        is_second = all(pod.spec.scheduler_name == SECOND_SCHEDULER for pod in gang.pods)
        is_known = not trial.planner.framework.not_evaluated(gang.pods[0])
        trial.retries = True
        with trial.planner.framework.for_gang(_PROFILE if is_second and not is_known else None, True):
            return place_gang(gang, trial)


def _lacking(gang: Gang, resources: dict[str, Quantity], trial: Trial) -> Decision | None:
    """The plugin first adds up what all nodes have left, counting the gang's own pods as room. It sees no claims."""
    snapshot = trial.snapshot
    for name, wanted in resources.items():
        if name in ("cpu", "memory") and not all(name in node.left for node in snapshot.nodes.values()):
            continue  # a node that does not list it has no limit
        left = sum(node.left.get(name, 0) for node in snapshot.nodes.values())
        left += sum(snapshot.requests(pod.spec).get(name, 0) for pod in gang.bound)
        if name != "pods" and left < wanted.nanos:
            message = f"the {gang} has minResources of {wanted} {name}, and the nodes have {amount_of(name, left)} left"
            return Decision(Verdict.DOES_NOT_FIT, message)
    return None

"""What applying each workload's manifest does: it adds pods, starts a rollout, or is refused."""

import dataclasses
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Node, Pod
from kubedevice.model.meta import Object
from kubedevice.model.workloads import CronJob, DaemonSet, Job, Workload
from kubedevice.simulation.rollout.edits import could_have_made, immutable_fields, is_same_template
from kubedevice.simulation.rollout.merging import as_applied
from kubedevice.simulation.rollout.revisions import Rollout, RolloutFinder, replicas_of
from kubedevice.simulation.workloads import Expander, WorkloadId, id_of


class Applying:
    """Takes the input's workloads one at a time, and gathers what becomes of them."""

    def __init__(
        self,
        objects: Sequence[Object],
        replaced: Sequence[Object],
        workloads: Sequence[Workload],
        pods: Sequence[Pod],
        nodes: Sequence[Node],
    ) -> None:
        """`replaced` are the stored objects whose place some of the `objects` take."""
        self.workloads = workloads
        self.applied: set[WorkloadId] = set()
        self.wanted: dict[WorkloadId, int] = {}
        self.rollouts: dict[WorkloadId, Rollout] = {}
        self.refused_edits: dict[WorkloadId, str] = {}
        self._before = {id_of(each): each for each in replaced if isinstance(each, Workload)}
        stored = {id_of(each): each for each in workloads if each.metadata.resource_version} | self._before
        self.expander = Expander(workloads, pods if workloads else (), nodes)
        self._finder = RolloutFinder(self.expander, stored, nodes)
        self._changed_claims = _changed_claims(objects, replaced)
        self.warnings = [f"{each}; this answer assumes that you do" for each in self._changed_claims.values()]

    def apply(self, written: Workload) -> list[Pod]:
        """Returns the pods that the workload adds, unless it has a rollout. Raises TooManyPods."""
        key, expander = id_of(written), self.expander
        stored, pods = self._before.get(key), expander.pods_of(key)
        if not pods and is_recreated_by_helm(written):
            stored = None
        # A manifest that was saved from the cluster and then changed still has its `resourceVersion`.
        is_applied = not written.metadata.resource_version or bool(stored and stored.spec != written.spec)
        workload = _merged(written, stored, pods) if is_applied else written
        if is_applied and isinstance(written, CronJob) and _changes_its_jobs(written, stored, pods):
            expander.start_next_job(key)
        self._count(workload)
        if is_applied:
            self.applied.add(key)
            if fields := _immutable_fields(written, stored, pods):
                self.refused_edits[key] = _refusal(written, " and ".join(fields))
                return []
            if refusal := self._refused_claim(written):
                self.refused_edits[key] = refusal
        if not isinstance(workload, CronJob) and (rollout := self._finder.rollout(workload, is_applied)):
            expander.reserve(rollout.wanted)
            self.rollouts[key] = rollout
            return []
        return expander.missing_pods(workload)

    def follow_the_others(self, old_nodes: Collection[str]) -> None:
        """Notes the rollouts that are under way in a live cluster. An added node has copies of its daemons already."""
        for workload in self.workloads:
            if (key := id_of(workload)) in self.wanted:
                continue
            if isinstance(workload, DaemonSet):
                self.wanted[key] = len(self.expander.pods_of(key))
            else:
                self._count(workload)
            if rollout := self._finder.rollout(workload, False):
                nodes = [each for each in rollout.nodes if each in old_nodes]
                self.wanted[key] = len(nodes) if isinstance(workload, DaemonSet) else rollout.wanted
                self.rollouts[key] = dataclasses.replace(rollout, nodes=nodes, wanted=self.wanted[key])

    def _count(self, workload: Workload) -> None:
        expander = self.expander
        wanted = len(expander.daemon_nodes(workload)) if isinstance(workload, DaemonSet) else expander.wanted(workload)
        self.wanted[id_of(workload)] = max(0, wanted)

    def _refused_claim(self, workload: Workload) -> str:
        for entry in workload.pod_source[1].template.spec.resource_claims:
            kind = ResourceClaim if entry.resource_claim_name else ResourceClaimTemplate
            name = entry.resource_claim_name or entry.resource_claim_template_name
            if refusal := self._changed_claims.get((kind.__name__, workload.namespace, name)):
                return refusal
        return ""


def _merged(written: Workload, stored: Workload | None, pods: Sequence[Pod]) -> Workload:
    if stored:
        return as_applied(written, stored)
    if pods and written.spec.stated_replicas is None:
        return replace(written, spec=replace(written.spec, stated_replicas=replicas_of(pods)))
    return written


def _changes_its_jobs(written: CronJob, stored: Workload | None, pods: Sequence[Pod]) -> bool:
    """Without the stored CronJob or its pods, nothing shows that the next Job is like one that runs."""
    if not stored:
        return not pods or not could_have_made(written, pods[0])
    new, old = written.pod_source[1], stored.pod_source[1]
    is_resized = (new.parallelism, new.completions) != (old.parallelism, old.completions)
    return is_resized or not is_same_template(new.template, old.template)


def is_recreated_by_helm(workload: Object) -> bool:
    """Helm deletes what is left of a hook before it runs it again, unless the hook has another policy."""
    annotations = workload.metadata.annotations
    policy = annotations.get("helm.sh/hook-delete-policy", "before-hook-creation")
    return "helm.sh/hook" in annotations and "before-hook-creation" in policy


def _immutable_fields(written: Workload, stored: Workload | None, pods: Sequence[Pod]) -> list[str]:
    if stored:
        return list(immutable_fields(written, stored))
    if isinstance(written, Job) and pods and pods[0].controller and not could_have_made(written, pods[0]):
        return ["spec.template"]
    return []


def _changed_claims(objects: Sequence[Object], replaced: Sequence[Object]) -> dict[WorkloadId, str]:
    """The claims and claim templates whose spec the input changes, each with the API server's refusal."""
    before = {id_of(x): x.spec for x in replaced if isinstance(x, ResourceClaim | ResourceClaimTemplate)}
    claims = (each for each in objects if isinstance(each, ResourceClaim | ResourceClaimTemplate)) if before else ()
    return {id_of(each): _refusal(each, "spec") for each in claims if before.get(id_of(each), each.spec) != each.spec}


def _refusal(obj: Object, fields: str) -> str:
    what = f"{fields} of the {type(obj).__name__} {obj.full_name}"
    return f"the API server refuses to change the immutable {what}: delete it and create it again"

"""Volcano's tasks, tiers and queues, for `why`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from msgspec import structs

from kubedevice.model.core import Pod
from kubedevice.model.custom.volcano import Queue
from kubedevice.model.quantity import Quantity
from kubedevice.model.resources import quantity_of
from kubedevice.scheduling.gang import Gang, TopologyConstraint
from kubedevice.scheduling.snapshot import NodeSet
from kubedevice.simulation.gangs import batch
from kubedevice.simulation.gangs.trial import pod_sets_of
from kubedevice.simulation.gangs.volcano.groups import Group, role_of
from kubedevice.simulation.gangs.volcano.hyper_nodes import HyperNodes, level_of, tier_of
from kubedevice.simulation.gangs.volcano.scheduler import Volcano, reserved_by
from kubedevice.simulation.why.gangs.changes import GangChange
from kubedevice.simulation.why.gangs.rules import Rules


class VolcanoRules(Rules):
    """A level is a tier, and its domains are the HyperNodes of that tier and of those below."""

    def as_started(self, gang: Gang) -> Iterator[Gang]:
        """A task with a minimum becomes a subgroup. Where minimums cut across subgroups, all the pods are placed."""
        spec = cast(Group, gang.details).spec
        by_task = spec.min_task_member if sum(spec.min_task_member.values()) <= spec.min_member else {}
        if gang.subgroups and (by_task or len(spec.sub_group_policy) > 1):
            yield replace(gang, min_count=len(gang.pods) + len(gang.bound))
        elif by_task:
            tasks = defaultdict[str, list[Pod]](list)
            for pod in (*gang.pods, *gang.bound):
                tasks[role_of(pod)].append(pod)
            parts = tuple(_task(gang, name, pods, by_task.get(name, 0)) for name, pods in tasks.items())
            yield replace(gang, pod_sets=(), running=(), subgroups=parts, min_subgroups=len(parts))
        else:
            yield gang

    def domains(self, gang: Gang, level: str) -> Sequence[NodeSet]:
        levels = self.trial.snapshot.shared(HyperNodes).levels(TopologyConstraint(level))
        return [nodes for _, domains in levels for nodes in domains.values()]

    def wider_levels(self, gang: Gang, level: str) -> Sequence[str]:
        return [level_of(x) for x in sorted(self.trial.snapshot.shared(HyperNodes).tiers) if x > tier_of(level)]

    def widening(self, gang: Gang, level: str, wider: str) -> str:
        asked = f"the network topology of {level}"
        return f"in {asked}, allow {wider}" if wider else f"remove {asked}"

    def more_quota(self, gang: Gang) -> Iterator[GangChange]:
        queues, name = cast(Volcano, self.scheduler).queues(self.trial), cast(Group, gang.details).queue
        wanted = batch.total(batch.requests(pod, self.trial) for pod in gang.pods) | reserved_by(gang, self.trial)
        if more := {key: quantity_of(amount) for key, amount in queues.capability_for(name, wanted).items()}:
            what = " and ".join(f"of {key} to {amount}" for key, amount in more.items())
            apply = partial(self._updated, queues.get(name), more)
            yield GangChange(f'in the Queue "{name}", raise the capability {what}', apply)

    def _updated(self, queue: Queue, more: Mapping[str, Quantity], gang: Gang) -> Gang:
        spec = structs.replace(queue.spec, capability={**queue.spec.capability, **more})
        self.trial.snapshot.update(structs.replace(queue, spec=spec))
        return gang


def _task(gang: Gang, name: str, pods: Sequence[Pod], least: int) -> Gang:
    waiting, running = (x for x in pods if not x.spec.node_name), tuple(x for x in pods if x.spec.node_name)
    return Gang("task", gang.namespace, name, pod_sets_of(waiting), least, gang.scheduler, running=running)

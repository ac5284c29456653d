"""KAI's subgroups, Topologies and queues, for `why`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from msgspec import structs

from kubedevice.model.custom.kai import Queue, Topology
from kubedevice.model.quantity import NANO, Quantity
from kubedevice.scheduling.gang import Gang
from kubedevice.scheduling.snapshot import NodeSet
from kubedevice.simulation.gangs import batch
from kubedevice.simulation.gangs.kai.allocate import Trees
from kubedevice.simulation.gangs.kai.queues import Excess
from kubedevice.simulation.gangs.kai.scheduler import Kai, topology_of
from kubedevice.simulation.why.gangs.changes import GangChange, throughout
from kubedevice.simulation.why.gangs.rules import Rules


class KaiRules(Rules):
    """Every subgroup needs its least number of pods. The levels are those of the Topology that a part names."""

    def as_started(self, gang: Gang) -> Iterator[Gang]:
        yield throughout(gang, lambda part: replace(part, min_subgroups=len(part.subgroups)))

    def _levels(self, gang: Gang) -> dict[str, Mapping[str, NodeSet]]:
        """The narrowest first."""
        topology = self.trial.snapshot.listers.get(Topology, topology_of(gang))
        return dict(self.trial.snapshot.shared(Trees).levels(topology)) if topology else {}

    def domains(self, gang: Gang, level: str) -> Sequence[NodeSet]:
        return list(self._levels(gang).get(level, {}).values())

    def wider_levels(self, gang: Gang, level: str) -> Sequence[str]:
        names = list(filter(None, self._levels(gang)))
        return names[names.index(level) + 1 :] if level in names else []

    def widening(self, gang: Gang, level: str, wider: str) -> str:
        if wider or gang.topology.preferred:
            return super().widening(gang, level, wider)
        return f"remove the topology constraint that requires one {level}"

    def more_quota(self, gang: Gang) -> Iterator[GangChange]:
        queues = cast(Kai, self.scheduler).queues(self.trial)
        wanted = batch.total(queues.amounts(batch.admitted(pod, self.trial)) for pod in gang.pods)
        if found := list(queues.excesses(gang.details, wanted)):
            steps = (f'in the Queue "{x.queue.name}", raise the {x.field} of {x.resource} to {x.enough}' for x in found)
            yield GangChange(", and ".join(steps), partial(self._raised, found))

    def _raised(self, excesses: Sequence[Excess], gang: Gang) -> Gang:
        snapshot = self.trial.snapshot
        for each in excesses:
            queue = snapshot.listers.get(Queue, each.queue.name) or each.queue
            bounds = getattr(queue.spec.resources, each.resource)
            bounds = structs.replace(bounds, **{each.field: Quantity(each.enough * NANO)})
            resources = structs.replace(queue.spec.resources, **{each.resource: bounds})
            snapshot.update(structs.replace(queue, spec=structs.replace(queue.spec, resources=resources)))
        return gang

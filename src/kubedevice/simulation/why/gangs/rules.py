"""What `why` must know of a gang's scheduler besides its decisions: its levels, its quota and its edits of pods."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pkgutil import resolve_name

from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.gang import Gang
from kubedevice.scheduling.snapshot import NodeSet
from kubedevice.simulation.gangs.trial import GangScheduler, Trial
from kubedevice.simulation.gangs.whole import WholeWorkloads
from kubedevice.simulation.why.gangs.changes import GangChange

_SPECIAL = {"Kueue": "kueue:KueueRules", "volcano": "volcano:VolcanoRules", "kai-scheduler": "kai:KaiRules"}
"""By the name of a scheduler, where its rules are in this package."""
_NO_LEVELS = (
    "kubernetes.io/",
    "beta.kubernetes.io/",
    "node.kubernetes.io/",
    "node-role.",
    "feature.node.",
    "nvidia.com/",
)
"""How the labels begin that tell what a node is, rather than where."""
_CLIQUE = "nvidia.com/gpu.clique"


class Rules:
    """Those of a scheduler whose levels are node labels, and that has no queues."""

    def __init__(self, scheduler: GangScheduler, trial: Trial, schedulers: Mapping[str, GangScheduler]) -> None:
        self.scheduler, self.trial, self._schedulers = scheduler, trial, schedulers

    def as_started(self, gang: Gang) -> Iterator[Gang]:
        """Each way in which the gang could start if there were room, with all that its pods must then keep to."""
        parts = [
            each if each.scheduler == gang.scheduler else next(self._of(each).as_started(each), None)
            for each in gang.subgroups
        ]
        if all(parts):
            yield replace(gang, subgroups=tuple(filter(None, parts)))

    def domains(self, gang: Gang, level: str) -> Sequence[NodeSet]:
        """For one of the gangs that `as_started` gives, or a subgroup of it."""
        return list(self.trial.domains(level).values())

    def wider_levels(self, gang: Gang, level: str) -> Sequence[str]:
        """The labels each of whose domains is made of whole domains of the level, the narrowest first."""
        own, snapshot = self.domains(gang, level), self.trial.snapshot
        keys = {key for nodes in own for key in next(snapshot.nodes_in(nodes)).node.metadata.labels}
        counts = {}
        for key in (each for each in keys if each == _CLIQUE or not each.startswith(_NO_LEVELS)):
            values = [{node.node.metadata.labels.get(key) for node in snapshot.nodes_in(nodes)} for nodes in own]
            if all(len(each) == 1 for each in values):
                counts[key] = len(set().union(*values))
        return sorted((key for key, count in counts.items() if 1 < count < len(own)), key=lambda x: (-counts[x], x))

    def widening(self, gang: Gang, level: str, wider: str) -> str:
        """How to tell the user to ask for a wider level, or for none."""
        if gang.scheduler == WholeWorkloads.name:
            return f"ask for --within {wider}" if wider else "ask for --gang without --within"
        return f"require one {wider}, not one {level}" if wider else f"do not require one {level}"

    def more_quota(self, gang: Gang) -> Iterator[GangChange]:
        """Changes to its queue, each of which may be enough."""
        for each in gang.subgroups:
            yield from self._of(each).more_quota(each) if each.scheduler != gang.scheduler else ()

    def steering(self, gang: Gang, nodes: Mapping[NamespacedName, str]) -> list[GangChange]:
        """Changes that only this scheduler needs, to spread the pods as they are on those nodes."""
        parts = (each for each in gang.subgroups if each.scheduler != gang.scheduler)
        return [change for each in parts for change in self._of(each).steering(each, nodes)]

    def _of(self, gang: Gang) -> "Rules":
        return rules_of(gang, self.trial, self._schedulers)


def rules_of(gang: Gang, trial: Trial, schedulers: Mapping[str, GangScheduler]) -> Rules:
    name = _SPECIAL.get(gang.scheduler)
    kind: type[Rules] = resolve_name(f"{__package__}.{name}") if name else Rules
    return kind(schedulers[gang.scheduler], trial, schedulers)

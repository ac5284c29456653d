"""A gang, whichever project's objects declare it, and what its scheduler decides. All of it is plain data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from kubedevice.model.core import Pod
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Verdict
from kubedevice.scheduling.snapshot import NodeSet

GANG = "gang"
"""The code of a pod that gets no node because too few of its gang would."""


class TopologyConstraint(NamedTuple):
    """How close together some pods must be. A level is a node label, unless the gang's scheduler has its own."""

    required: str = ""
    preferred: str = ""
    slices: tuple[tuple[str, int], ...] = ()
    """Levels, the widest first, each with how many pods in a row must share one of its domains."""


ANYWHERE = TopologyConstraint()


@dataclass(frozen=True, eq=False)
class PodSet:
    """The waiting pods of one template. They differ in no more than names, labels, annotations and volumes."""

    name: str
    pods: tuple[Pod, ...]
    """As they are written, before admission."""
    topology: TopologyConstraint = ANYWHERE


@dataclass(frozen=True, eq=False)
class Gang:
    """Pods of which enough must be placed for any to be."""

    kind: str
    """Of the object that declares it, as are the namespace and the name."""
    namespace: str
    name: str
    pod_sets: tuple[PodSet, ...]
    min_count: int
    """How many of its pods must have a node, with those that run already and those of its subgroups."""
    scheduler: str
    """The name of the `GangScheduler` that places it."""
    topology: TopologyConstraint = ANYWHERE
    running: tuple[Pod, ...] = ()
    """Its members that are bound, apart from those of its subgroups."""
    subgroups: tuple["Gang", ...] = ()
    min_subgroups: int = 0
    details: Any = None
    """What only its scheduler reads, such as its queue."""
    states_minimum: bool = False
    """Whether a person wrote `min_count`, which then does not follow the number of pods."""
    has_fixed_size: bool = False
    """Whether it is one of a series of like subgroups, so that it cannot be made smaller alone."""

    @cached_property
    def pods(self) -> tuple[Pod, ...]:
        """All that wait, with those of its subgroups."""
        return tuple(pod for gang in self.tree() for each in gang.pod_sets for pod in each.pods)

    @cached_property
    def bound(self) -> tuple[Pod, ...]:
        """All that run, with those of its subgroups."""
        return tuple(pod for gang in self.tree() for pod in gang.running)

    @cached_property
    def least(self) -> int:
        """The fewest pods with which it could start, by its own count and by those of its subgroups."""
        return max(self.min_count, sum(sorted(each.least for each in self.subgroups)[: self.min_subgroups]))

    def tree(self) -> Iterator["Gang"]:
        yield self
        for each in self.subgroups:
            yield from each.tree()

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Domain(NamedTuple):
    """The nodes that have one value of a level, and how many of a gang's waiting pods they take."""

    level: str
    """Empty, like the name, for all the nodes."""
    name: str
    nodes: NodeSet
    fitting: int
    is_exact: bool = True
    """If false, the pods were counted and not placed, and at most that many fit."""


class Blocker(NamedTuple):
    """A pod that got no node, and why."""

    pod: Pod
    outcome: Outcome


@dataclass(frozen=True)
class Decision:
    """What a scheduler makes of a gang."""

    verdict: Verdict
    message: str = ""
    """Why, unless it fits."""
    code: str = GANG
    domains: tuple[Domain, ...] = ()
    """Those that were considered: first the chosen one, or else the nearest miss."""
    blocker: Blocker | None = None
    """The first pod that got no node in the first of the domains."""
    holds: bool = False
    """Whether the pods that were placed keep their nodes though the gang does not fit."""
    released: tuple[Pod, ...] = ()
    """Pods that now take ordinary turns, each as its scheduler has edited it."""
    details: Any = None
    """What only its scheduler reads, such as the quota that the gang takes."""

    @property
    def fits(self) -> bool:
        return self.verdict is Verdict.FITS

    @staticmethod
    def undecided(message: str) -> "Decision":
        return Decision(Verdict.UNDECIDED, message, NOT_EVALUATED)

    @staticmethod
    def of(outcome: Outcome) -> "Decision":
        """For a gang that is stopped as a pod would be, say by an object that is absent."""
        return Decision(outcome.verdict, outcome.message, outcome.code or GANG)

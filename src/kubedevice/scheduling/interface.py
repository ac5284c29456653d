"""What a scheduler plugin is, and the values that it returns."""

from collections.abc import Hashable, Iterable, Sequence
from typing import ClassVar, NamedTuple

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.scheduling.candidate import Candidate, FixSequence
from kubedevice.scheduling.outcome import NodeFit, Outcome, Status
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot


class Explanation(NamedTuple):
    """One thing that keeps a pod off a node, as `why` tells it."""

    code: str
    """The stable code of the reason."""
    topic: Hashable
    """Nodes with the same code and topic are reported together."""
    message: str
    fixes: FixSequence = []
    missing: int = 0
    """How much is lacking, by which the nearest node is found."""
    resource: str = ""
    """A resource that other pods hold, whose holders `why` then names."""


class Plugin:
    """One rule of scheduling. A subclass defines the methods that it needs.

    An instance is made for a pod, and then serves every pod with the same signature until something is removed from
    the snapshot. So it may read only those parts of a pod that some plugin's `sign` returns.
    """

    monotonic: ClassVar[bool] = False
    """Whether its refusals stay true, and its scores do not rise, while pods are only added. Only then are they cached.

    That holds for taints and resources. It does not hold for pod affinity or topology spread.
    """

    def __init__(self, candidate: Candidate, snapshot: Snapshot) -> None:
        self.candidate, self.spec, self.snapshot = candidate, candidate.spec, snapshot

    @staticmethod
    def pre_enqueue(pod: Pod, claims: Sequence[ResourceClaim]) -> Outcome | None:
        """Refuses the pod before any node is looked at. It is asked about every pod, whatever its signature."""
        return None

    @staticmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        """The parts of the pod that the plugin reads: its spec, namespace, labels and owners may count."""
        raise NotImplementedError

    def possible_nodes(self) -> tuple[set[str], Status] | None:
        """The only nodes that are worth a look, if the pod names them, and the status of all the others."""
        return None

    def pre_filter(self) -> None:
        """Works out what `filter` needs to know of the whole cluster. It is called again before each pod."""

    def filter(self, node: NodeInfo) -> Status | None:
        """Why the pod cannot run on the node, or None if it can."""
        return None

    def explain(self, node: NodeInfo) -> Iterable[Explanation]:
        """Everything for which `filter` refuses the node, with the changes that might help."""
        return ()

    def score(self, node: NodeInfo, fit: NodeFit) -> int:
        """How good a node is that passed every filter: 0 at best, and lower if it is worse."""
        return 0

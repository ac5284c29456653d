"""What a scheduler plugin is, and the values that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import ClassVar, NamedTuple

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.meta import Object
from kubedevice.scheduling.candidate import Candidate, FixSequence
from kubedevice.scheduling.outcome import Outcome, Status
from kubedevice.scheduling.profile import Profile
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot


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


Scores = dict[int, NodeSet]
"""Nodes by their score."""
MAX_SCORE = 100


class Plugin(ABC):
    """One rule of scheduling. A subclass defines `sign`, and whichever other methods it needs.

    An instance is made for a pod, and then serves every pod with the same signature. So it may read only those parts of
    a pod that its `sign` returns, and must read the snapshot anew in each call.
    """

    node_local: ClassVar[bool] = False
    """Whether `filter` and `score` read nothing that changes but the given node and its pods.

    Only then are their answers cached, until that node changes. It is false for pod affinity and topology spread.
    """
    ignores_pods: ClassVar[bool] = False
    """Whether a `node_local` one reads the Node alone. Its answers then hold for good."""
    weight: ClassVar[int] = 1
    """Of its score, in the default profile."""
    skips_filter = skips_score = False
    """An instance sets these where its pod gives it nothing to decide."""
    is_idle = False
    """`pre_filter` may set it while the cluster gives the plugin nothing to refuse or score."""
    reads_devices = False
    """A `node_local` instance sets it if its answer also depends on which of the node's devices are held."""

    def __init__(self, candidate: Candidate, snapshot: Snapshot, profile: Profile) -> None:
        self.candidate, self.spec, self.snapshot, self.profile = candidate, candidate.spec, snapshot, profile
        self.set_up()

    @staticmethod
    def pre_enqueue(pod: Pod, claims: Sequence[ResourceClaim]) -> Outcome | None:
        """Refuses the pod before any node is looked at. It is asked about every pod, whatever its signature."""
        return None

    @staticmethod
    @abstractmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        """The parts of the pod that the plugin reads: its spec, namespace, labels and owners may count.

        Its name and uid may count if it has an ephemeral volume.
        """

    def set_up(self) -> None:
        """Works out what follows from the pod alone."""
        return

    def possible_nodes(self) -> tuple[set[str], Status] | None:
        """The only nodes that are worth a look, if the pod names them, and the status of all the others."""
        return None

    def pre_filter(self) -> Outcome | None:
        """Works out what `filter` needs to know of the cluster as it is now. It may refuse the pod for every node."""
        return None

    def filter(self, node: NodeInfo) -> Status | None:
        """Why the pod cannot run on the node, or None if it can."""
        return None

    def explain(self, node: NodeInfo) -> Iterable[Explanation]:
        """Everything for which `filter` refuses the node, with the changes that might help."""
        status = self.filter(node)
        return [Explanation("filter", status, f"{type(self).__name__}: {status.message}")] if status else []

    def outline(self, node: NodeInfo) -> Iterable[Explanation]:
        """The same for one node of many, of which only the nearest are told. Messages and fixes may be left out."""
        return self.explain(node)

    def score(self, node: NodeInfo) -> int:
        """How good the node is: from 0 to 100, unless `normalize` makes it so."""
        return 0

    def score_each(self, nodes: Sequence[NodeInfo]) -> list[int]:
        """The same for many nodes. A plugin that scores for nearly every pod defines this instead, which is quicker."""
        return [self.score(node) for node in nodes]

    def normalize(self, scores: Scores) -> Scores:
        """Scales the scores of all the nodes that fit to the range from 0 to 100."""
        return scores

    def reserve(self, node: NodeInfo) -> Iterable[Object]:
        """The objects that change when the pod is bound to the node, as they are afterwards."""
        return ()

    def limits_copies(self) -> bool:
        """Whether copies of the pod can stand in each other's way here, other than by using up resources and devices.

        Where no plugin says so, `--headroom` counts the copies without placing each.
        """
        return True

    def allows_one_copy_a_node(self) -> bool:
        """Whether the only way in which it `limits_copies` is that no two can share a node."""
        return False

    def not_evaluated(self, node: NodeInfo | None, fitting: Callable[[], NodeSet]) -> str:
        """What it cannot know and could overturn the answer, which is that node or none, or else nothing.

        `fitting` works out anew which nodes would take the pod.
        """
        return ""

    # A plugin is asked about many nodes for each pod. It may define these to answer at once.

    def refusals(self, nodes: NodeSet) -> Iterable[tuple[NodeSet, Status]]:
        """What `filter` says of those nodes. Where the sets overlap, the first counts."""
        return ((node.bit, status) for node in self.snapshot.list_nodes(nodes) if (status := self.filter(node)))

    def scores(self, nodes: NodeSet) -> Scores:
        """The normalised scores, if those are the nodes that fit."""
        return self.normalize(self.raw_scores(nodes))

    def raw_scores(self, nodes: NodeSet) -> Scores:
        listed = self.snapshot.list_nodes(nodes)
        return regrouped(zip(self.score_each(listed), [node.bit for node in listed], strict=True))

    def tells_apart(self, nodes: NodeSet) -> bool:
        """Whether its scores may differ among any of those nodes."""
        return True

    def nodes_to_preempt_on(self, priority: int) -> NodeSet:
        """The nodes on which removing pods of less than that priority may change what `filter` says."""
        return self.snapshot.all_nodes

    def nodes_affected_by(self, changed: NodeSet) -> NodeSet:
        """The other nodes of which `filter` may say something new, now that pods have come to or left those."""
        return self.snapshot.all_nodes


def regrouped(scores: Iterable[tuple[int, NodeSet]]) -> Scores:
    """Joins the sets of nodes that have the same score, and drops the empty ones."""
    joined: Scores = {}
    for score, nodes in scores:
        if nodes:
            joined[score] = joined.get(score, 0) | nodes
    return joined


def scaled_to_highest(scores: Scores) -> Scores:
    """The highest score becomes 100, and the others keep their ratio to it."""
    highest = max(scores, default=0) or 1
    return regrouped((MAX_SCORE * score // highest, nodes) for score, nodes in scores.items())


def split(nodes: NodeSet, columns: Iterable[tuple[dict[int, NodeSet], float]]) -> dict[float, NodeSet]:
    """Groups the nodes by a weighted sum. Each column has nodes by a value, and a weight; one that it lacks adds 0."""
    totals: dict[float, NodeSet] = {0: nodes} if nodes else {}
    for column, weight in columns:
        before, totals = totals, {}
        for total, rest in before.items():
            for value, having in column.items():
                if both := rest & having:
                    rest ^= both
                    totals[total + value * weight] = totals.get(total + value * weight, 0) | both
            if rest:
                totals[total] = totals.get(total, 0) | rest
    return totals

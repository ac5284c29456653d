"""The pods that a job's controller creates only after others of the job run, or have ended."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.pod_sets import PodSet
from kubedevice.scheduling.outcome import DEPENDS_ON, Outcome, Verdict
from kubedevice.scheduling.snapshot import Snapshot


class Predecessors(NamedTuple):
    """The pods that must have had a node before some others are created. Those others share one."""

    pods: Sequence[NamespacedName]
    ended: Sequence[NamespacedName] = ()
    """Those of the job that have ended by then."""


def predecessors(pod_sets: Sequence[tuple[PodSet, Sequence[NamespacedName]]]) -> Iterator[Predecessors]:
    """Those of each pod set, given all with their pods."""
    pods = {each.name: keys for each, keys in pod_sets}
    ended: dict[str, set[str]] = {}
    for each, _ in pod_sets:
        awaited = (*each.after_ready, *each.after_complete)
        ended[each.name] = set(each.after_complete).union(*(ended.get(name, ()) for name in awaited))
        yield Predecessors(
            *([key for x in names for key in pods.get(x, ())] for names in (awaited, sorted(ended[each.name])))
        )


class JobOrder:
    """Holds a pod back until its predecessors have nodes."""

    def __init__(self, awaited: dict[NamespacedName, Predecessors], snapshot: Snapshot) -> None:
        self._awaited, self._snapshot = awaited, snapshot
        self._met: set[int] = set()
        self._doubts: dict[int, str] = {}

    def refusal(self, pod: Pod) -> Outcome | None:
        before = self._awaited.get(pod.key)
        if before is None or id(before) in self._met:
            return None
        if waiting := next((key for key in reversed(before.pods) if key not in self._snapshot.node_of), None):
            message = f"its controller creates it only after the pod {waiting[1]}, which gets no node"
            return Outcome(Verdict.DOES_NOT_FIT, message, code=DEPENDS_ON)
        self._met.add(id(before))
        self._snapshot.on_undo(lambda: self._met.discard(id(before)))
        return None

    def doubt(self, pod: Pod, delete: Callable[[Pod], None], fits: Callable[[], bool]) -> str:
        """For a pod that finds no room: pods keep theirs to the end of a plan, but its predecessors would not."""
        before, snapshot = self._awaited.get(pod.key), self._snapshot
        if not before or not before.ended:
            return ""
        if id(before) not in self._doubts:
            with snapshot.transaction():
                for key in filter(snapshot.node_of.__contains__, before.ended):
                    delete(snapshot.node_of[key].pods[key])
                message = (
                    f"it would fit once the pod {before.ended[0][1]} and its like have ended, and we let no pod end"
                )
                self._doubts[id(before)] = message if fits() else ""
        return self._doubts[id(before)]

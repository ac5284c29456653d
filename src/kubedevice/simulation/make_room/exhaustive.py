"""Tries every sequence of moves up to some length, but for those that the bounds rule out."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from math import inf

from kubedevice.scheduling.outcome import Outcome
from kubedevice.simulation.make_room.cluster import Cluster, Move, Turns, looks_beyond_node, size_of
from kubedevice.simulation.make_room.movable import Group, Movable
from kubedevice.simulation.make_room.waiting import Waiting

Answer = tuple[list[Move], Turns]
_State = frozenset[Hashable]
_MOST_PROBES = 4


def _traces(group: Group, outcomes: Sequence[Outcome]) -> Iterator[Hashable]:
    """What tells one state from another. Which of the moved pods has a whole device does not."""
    yield group, outcomes[0].node
    for allocation in (each for outcome in outcomes for each in outcome.allocations.values()):
        yield from ((x.driver, x.pool, x.device, group if x.share_id else None) for x in allocation.devices.results)


class Exhaustive:
    """The answers that move at most `size` pods. `least` bounds the moves that are still to be made."""

    def __init__(
        self, cluster: Cluster, movable: Movable, waiting: Waiting, least: Callable[[], float], size: int
    ) -> None:
        self._cluster, self._movable, self._waiting, self._least, self._size = cluster, movable, waiting, least, size
        cluster.spend(len(cluster.snapshot.node_of) / 4)
        self._groups = [each for each in dict.fromkeys(map(movable.group_of, movable.keys())) if each]
        # A replacement that lands can only take room from these.
        self._probes = list({id(x.spec): x for x in waiting.asked if not looks_beyond_node(x)}.values())[:_MOST_PROBES]
        self._done: set[_State] = set()
        self._answered: set[_State] = set()
        self.is_cut = False
        """Whether a longer sequence might have led somewhere."""

    def next_answer(self) -> Answer | None:
        """One that has not been given yet. The cluster is left as it is. Raises OutOfSteps."""
        return self._from(frozenset())

    def _from(self, state: _State) -> Answer | None:
        if state in self._done:
            return None
        cluster, left = self._cluster, self._size - size_of(self._cluster.moves)
        if state and state not in self._answered and self._probes_fit():
            self._answered.add(state)
            with cluster.snapshot.transaction():
                turns = self._waiting.place()
            if not turns.refused:
                return list(cluster.moves), turns
        self.is_cut |= not left
        for group in self._groups if left else ():
            if group not in cluster.moved and not self._movable.excess_of(group, cluster.moved):
                with cluster.snapshot.transaction():
                    if found := self._after(group, state, left - len(group.pods)):
                        return found
        self._done.add(state)
        return None

    def _after(self, group: Group, state: _State, left: int) -> Answer | None:
        cluster = self._cluster
        cluster.evict(group)
        if not (nodes := list(cluster.fitting(group.replacements[0], -1))):
            return None
        if not left and not self._probes_fit():
            self.is_cut = True
            return None
        if not self._is_in_reach(left):
            return None
        for node in nodes:
            with cluster.snapshot.transaction():
                if outcomes := cluster.land(group, node.bit):
                    after = state.union(_traces(group, outcomes))
                    if after not in self._done and self._is_in_reach(left) and (found := self._from(after)):
                        return found
        return None

    def _probes_fit(self) -> bool:
        return all(self._cluster.fits(pod, -1) for pod in self._probes)

    def _is_in_reach(self, left: int) -> bool:
        least = self._least()
        self.is_cut |= left < least < inf
        return least <= left

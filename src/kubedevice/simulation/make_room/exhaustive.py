"""Tries every sequence of moves up to some length, but for those that the bounds rule out."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from math import inf

from kubedevice.scheduling.outcome import Outcome
from kubedevice.simulation.make_room.affinity import looks_beyond_node
from kubedevice.simulation.make_room.movable import Group, Movable
from kubedevice.simulation.make_room.simulator import GroupMove, Simulator, size_of
from kubedevice.simulation.make_room.turns import Turns
from kubedevice.simulation.make_room.waiting import Waiting

Answer = tuple[list[GroupMove], Turns]
_State = frozenset[Hashable]
_MOST_PROBES = 4
"""So many unlike pods are tried singly before all are placed. That is a shortcut only while they are few."""


def _state_keys(group: Group, outcomes: Sequence[Outcome]) -> Iterator[Hashable]:
    """What tells one state from another. Which of the moved pods has a whole device does not."""
    yield group, outcomes[0].node
    for allocation in (each for outcome in outcomes for each in outcome.allocations.values()):
        yield from ((x.driver, x.pool, x.device, group if x.share_id else None) for x in allocation.devices.results)


class Exhaustive:
    """The answers that move at most `size` pods. `least` bounds the moves that are still to be made."""

    def __init__(
        self, simulator: Simulator, movable: Movable, waiting: Waiting, least: Callable[[], float], size: int
    ) -> None:
        self._simulator, self._movable, self._waiting, self._least, self._size = (
            simulator,
            movable,
            waiting,
            least,
            size,
        )
        simulator.spend(len(simulator.snapshot.node_of) / 4)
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
        simulator, left = self._simulator, self._size - size_of(self._simulator.moves)
        if state and state not in self._answered and self._probes_fit():
            self._answered.add(state)
            with simulator.snapshot.transaction():
                turns = self._waiting.place()
            if not turns.refused:
                return list(simulator.moves), turns
        self.is_cut |= not left
        for group in self._groups if left else ():
            if group not in simulator.moved and not self._movable.excess_of(group, simulator.moved):
                with simulator.snapshot.transaction():
                    if found := self._after(group, state, left - len(group.pods)):
                        return found
        self._done.add(state)
        return None

    def _after(self, group: Group, state: _State, left: int) -> Answer | None:
        simulator = self._simulator
        simulator.evict(group)
        if not (nodes := list(simulator.fitting(group.replacements[0], -1))):
            return None
        if not left and not self._probes_fit():
            self.is_cut = True
            return None
        if not self._is_in_reach(left):
            return None
        for node in nodes:
            with simulator.snapshot.transaction():
                if outcomes := simulator.land(group, node.bit):
                    after = state.union(_state_keys(group, outcomes))
                    if after not in self._done and self._is_in_reach(left) and (found := self._from(after)):
                        return found
        return None

    def _probes_fit(self) -> bool:
        return all(self._simulator.fits(pod, -1) for pod in self._probes)

    def _is_in_reach(self, left: int) -> bool:
        least = self._least()
        self.is_cut |= left < least < inf
        return least <= left

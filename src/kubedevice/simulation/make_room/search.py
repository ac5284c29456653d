"""The fewest moves with which some waiting pods fit: a quick answer first, and then every shorter one."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from math import inf

from kubedevice.model.core import Pod
from kubedevice.scheduling.gang import Gang
from kubedevice.scheduling.snapshot import NodeSet
from kubedevice.scheduling.topology import Topology
from kubedevice.simulation.make_room.bounds import Bounds
from kubedevice.simulation.make_room.causes import beyond_moves, in_the_way, refusals
from kubedevice.simulation.make_room.exhaustive import Exhaustive
from kubedevice.simulation.make_room.greedy import Greedy
from kubedevice.simulation.make_room.movable import Movable, pods_of
from kubedevice.simulation.make_room.simulator import GroupMove, OutOfSteps, Simulator, size_of
from kubedevice.simulation.make_room.steering import Steerer, Steering, Uncertain
from kubedevice.simulation.make_room.turns import Turns
from kubedevice.simulation.make_room.waiting import Waiting

GREEDY_STEPS, STEPS_A_POD, EXHAUSTIVE_STEPS = 20_000, 1_000, 60_000
"""The limits of the two searches, which keep a hopeless question to seconds. They count steps and not time, so that the
same input gives the same answer. The first has more steps for each pod that lacks room."""
_NODES_A_STEP = 10
"""Every step of the exhaustive search costs one more for that many nodes, since it cannot finish on a large cluster."""
_MOST_ROUNDS = 4
"""Each round repairs what the scheduler did with the room of the last, which need never settle."""
_SHORT_PASSES = 2
"""How many lengths are tried one by one before we ask whether any would do. Most answers are near the lower bound."""
_MOST_STARTS, _PODS_A_START = 8, 4
"""How many ways to make room for the first pod are carried through: one fewer for every so many pods, since each
start does the work for all of them again."""


@dataclass(frozen=True)
class Found:
    """The result of the search."""

    steering: Steering | None
    """None if no moves were found."""
    least: float
    """No fewer pods can be moved. It is infinite if no moves help."""
    causes: Sequence[str] = ()
    """Why there are no moves, if there are none."""


class Search:
    """Use it while only the running pods have nodes. It leaves the cluster as it finds it."""

    def __init__(self, simulator: Simulator, waiting: Waiting) -> None:
        self._simulator, self._snapshot, self._waiting = simulator, simulator.snapshot, waiting
        self._asked = waiting.asked
        admitted = {pod.key: each.pod_info.pod for pod in self._asked if (each := simulator.ranking(pod))}
        self._priorities = {key: pod.priority for key, pod in admitted.items()}
        lacking = [pod for key, pod in admitted.items() if key in waiting.before.refused] or self._asked
        self.movable = Movable(simulator.planner, max(lacking, key=lambda pod: pod.priority), waiting.pending)
        self._lowest = min(pod.priority for pod in lacking)
        self._bounds = Bounds(simulator, self.movable)
        self._greedy = Greedy(self._bounds, len(lacking))
        self._steerer: Steerer | None = None
        self._best: Steering | None = None
        self._size = inf
        """Of the best."""
        self._doubts: dict[str, None] = {}
        self._least_in_doubt = inf
        """The fewest moves that would do with luck."""
        self._stuck: Pod | None = None
        """The last pod for which the quick search found no room."""
        self._levels: dict[str, Sequence[NodeSet]] = {}

    def run(self) -> Found:
        simulator = self._simulator
        with self._snapshot.transaction():
            turns = self._waiting.place()
        if cause := beyond_moves(self._bounds, self._waiting, turns):
            return Found(None, inf, [cause])
        if shortage := self._bounds.shortage(self._waiting.wanted):
            return Found(None, inf, [f"capacity is short: {shortage}"])
        if not turns.refused:
            self._offer([], turns)
        least = max(self._least(), bool(turns.refused))
        if least < self._size:
            simulator.steps_left = GREEDY_STEPS + STEPS_A_POD * len(turns.refused)
            with suppress(OutOfSteps), self._snapshot.transaction():
                self._quickly(turns, least)
        simulator.steps_left = EXHAUSTIVE_STEPS / (1 + len(self._snapshot.nodes) // _NODES_A_STEP)
        obstacles = self._greedy.obstacles | self.movable.obstacles  # the search that follows asks about every pod
        least = min(self._deepening(least), self._least_in_doubt, least if self._waiting.has_given_up else inf)
        simulator.steps_left = inf
        if self._best or (self._doubts and not turns.refused):
            return Found(self._best, least, [] if self._best else list(self._doubts))
        stuck = self._stuck if len(self._waiting.arrangeable) > 1 else None
        obstacles = dict(refusals(simulator, self._greedy.unplaced)) | obstacles
        return Found(None, least, in_the_way(simulator, self._doubts, stuck, obstacles))

    def _deepening(self, first: float) -> float:
        """Tries ever longer sequences of moves, and returns the length below which there is no answer."""
        least = first
        with suppress(OutOfSteps), self._snapshot.transaction():
            while least < self._size:
                # Where there is no answer, one pass without a limit shows that sooner than a pass for each length.
                if not self._best and least == first + _SHORT_PASSES:
                    least = least if self._exhaustively(len(self._snapshot.node_of) + 1) else inf
                if least < self._size:
                    least = least + 1 if self._exhaustively(int(least)) else inf
        return min(least, self._size)

    def _least(self) -> float:
        """A lower bound on the moves that are still to be made."""
        least = self._bounds.least(self._asked)
        for gang in filter(None, dict.fromkeys(map(self._simulator.gang_of, self._asked))):
            if least < inf and (domains := self._domains(gang)):
                least = max(least, min(self._bounds.least(gang.pods, each) for each in domains))
        return least

    def _domains(self, gang: Gang) -> Sequence[NodeSet]:
        """Those of its required level, if that is a node label."""
        if (level := gang.topology.required) and level not in self._levels:
            self._levels[level] = [nodes for _, nodes in sorted(Topology(self._snapshot, level).domains.items())]
        return self._levels.get(level, ())

    def _offer(self, moves: Sequence[GroupMove], turns: Turns) -> None:
        """Keeps moves with which the pods get those turns, if they are sure to. The cluster must be as at the start."""
        if not self._is_fair(moves, turns):
            return
        steps_left, self._simulator.steps_left = self._simulator.steps_left, inf
        self._steerer = self._steerer or Steerer(self._bounds, self._waiting)
        try:
            self._best, self._size = self._steerer.steer(moves), size_of(moves)
        except Uncertain as doubt:
            self._doubts[str(doubt)] = None
            self._least_in_doubt = min(self._least_in_doubt, size_of(moves))
            steps_left -= 10 * (len(moves) + len(self._asked) + len(self._waiting.pending))
        self._simulator.steps_left = steps_left

    def _is_fair(self, moves: Sequence[GroupMove], turns: Turns) -> bool:
        """Whether each pod leaves for one at least as important, which comes to its node or sets off its chain."""
        highest: dict[str, int] = defaultdict(lambda: self._lowest)
        for key, (_, outcome) in turns.placed.items():
            highest[outcome.node] = max(highest[outcome.node], self._priorities.get(key, self._lowest))
        for group, to in reversed(moves):
            if any(pod.priority > highest[group.node.name] for pod in group.pods):
                return False
            highest[to.name] = max(highest[to.name], highest[group.node.name])
        return not self.movable.excess(pods_of([each.group for each in moves]))

    def _quickly(self, turns: Turns, least: float) -> None:
        """Tries the domains of the first gang that is refused, and in each the best ways to begin."""
        for nodes, bound in self._promising(turns):
            for start in range(max(1, _MOST_STARTS - len(turns.refused) // _PODS_A_START)):
                if self._size <= max(least, bound):
                    break
                with self._snapshot.transaction():
                    moves, after = self._in_rounds(turns, nodes, start)
                if moves is None:
                    break
                if not after.refused:
                    self._offer(moves, after)

    def _promising(self, turns: Turns) -> list[tuple[NodeSet, float]]:
        """The nodes to which the first gang that is refused might be confined, each with the least that this takes."""
        for gang, decision in turns.gangs.items():
            if not decision.fits and (domains := self._domains(gang) or [x.nodes for x in decision.domains if x.level]):
                bounds = [(each, self._bounds.least(gang.pods, each)) for each in domains]
                return sorted((each for each in bounds if each[1] < inf), key=lambda each: each[1])
        return [(-1, 0)]

    def _in_rounds(self, turns: Turns, nodes: NodeSet, start: int) -> tuple[list[GroupMove] | None, Turns]:
        """Makes room for the pods that are refused, and again if the scheduler then hands it to the wrong ones.

        It passes over the `start` best ways for the first pod, and has no moves if there is no further one.
        """
        simulator = self._simulator
        self._waiting.hints.clear()
        for _ in range(_MOST_ROUNDS):
            known = len(simulator.moves)
            for _ in range(_MOST_STARTS):
                with self._snapshot.transaction():
                    stuck = self._room_for_each(turns, nodes, start)
                    moves = simulator.moves[known:]
                self._stuck = stuck or self._stuck
                # Pods that could have gone elsewhere may have taken the few nodes that suit it.
                if not stuck or known or start or not self._waiting.put_first(stuck):
                    break
            if not moves and not known:
                return None, turns
            if not moves or not simulator.play(moves):
                break
            with self._snapshot.transaction():
                turns, start = self._waiting.place(), 0
            if not turns.refused:
                break
            nodes = next((each for each, _ in self._promising(turns) if each & nodes), -1)
        return list(simulator.moves), turns

    def _room_for_each(self, turns: Turns, nodes: NodeSet, start: int) -> Pod | None:
        """Gives the pods nodes one after another, and makes room for each that finds none. Returns one that fails."""
        simulator, waiting = self._simulator, self._waiting
        confined = next((gang for gang, decision in turns.gangs.items() if not decision.fits), None)
        first = {pod.key: (pod, -1) for pod in waiting.arrangeable}
        placed = {key: (pod, self._snapshot.named([x.node])) for key, (pod, x) in turns.placed.items()}
        refused = {key: (x, nodes if simulator.gang_of(x) is confined else -1) for key, (x, _) in turns.refused.items()}
        pods = {key: each for key, each in (first | placed | refused | first).items() if key in waiting.keys}
        if not refused.keys() & waiting.keys:
            pods |= {pod.key: (pod, -1) for pod in waiting.wanted if pod.key not in waiting.keys}
        for key, (pod, within) in pods.items():
            hint = waiting.hints.get(key, 0) & within
            if not (node := (hint and simulator.occupy(pod, hint)) or simulator.occupy(pod, within)):
                within = within if key in refused else -1
                options = self._greedy.options(pod, within, self._size - 1 - size_of(simulator.moves))
                moves, start = next(islice(options, start, None), None), 0
                if moves is None or not (simulator.play(moves) and (node := simulator.occupy(pod, within))):
                    return pod
            waiting.hints[key] = node
        return None

    def _exhaustively(self, most: int) -> bool:
        """Looks for an answer with at most that many moves. Returns whether one with more might exist."""
        search = Exhaustive(self._simulator, self.movable, self._waiting, self._least, most)
        while self._size > most and (found := search.next_answer()):
            self._offer(*found)
        return search.is_cut or bool(self._best)

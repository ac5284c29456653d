"""The pods that have no node, and whether those that must get one do."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.names import is_extended_resource
from kubedevice.model.quantity import NANO
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.scheduling.snapshot import NodeSet
from kubedevice.simulation.make_room.simulator import Simulator
from kubedevice.simulation.make_room.turns import Turns, take_turns

_MOST_RETRIES = 200
"""Arrangements grow exponentially with the pods. Past this many, the answer is no longer called proven."""


class Waiting:
    """Each list is in the order of the pods' turns. Make it while only the running pods have nodes."""

    def __init__(self, simulator: Simulator, pods: Sequence[Pod], asked: Collection[NamespacedName]) -> None:
        self._simulator = simulator
        gangs = {simulator.gang_of(pod) for pod in pods if pod.key in asked} - {None}
        self.keys = {pod.key for pod in pods if pod.key in asked or simulator.gang_of(pod) in gangs}
        self.asked = [pod for pod in pods if pod.key in self.keys]
        """Those that the room is for."""
        self.pending = [pod for pod in pods if pod.metadata.resource_version]
        """Those that the cluster has already, and that its scheduler tries whenever something changes."""
        with simulator.snapshot.transaction():
            self.before = take_turns(simulator, pods if self.keys else [], may_preempt=True)
            """What becomes of them all if nothing is moved."""
        others = [pod for pod in pods if pod.key not in self.keys and pod.key in self.before.placed]
        self.wanted = [*self.asked, *(pod for pod in others if not self.before.placed[pod.key][1].victims)]
        """Those that must fit in the end, since no pod is to lose the node that it would get."""
        wanted = {pod.key for pod in self.wanted}
        self.rest = [pod for pod in self.pending if pod.key not in wanted]
        """The other pending pods, which fit nowhere unless they preempt."""
        self.hints: dict[NamespacedName, NodeSet] = {}
        """Where room has been made for some."""
        self.has_given_up = False
        """Whether `place` has ever left an arrangement untried."""

    @cached_property
    def arrangeable(self) -> list[Pod]:
        """The pending pods that the steps can let in one by one, the largest first. Like ones gain nothing by that."""
        simulator = self._simulator
        loose = [pod for pod in self.asked if pod.metadata.resource_version and not simulator.gang_of(pod)]
        return sorted(loose, key=self._size, reverse=True) if len(set(map(simulator.ranking, loose))) > 1 else []

    def put_first(self, pod: Pod) -> bool:
        """Has an arrangeable pod choose before the others. Returns whether that is a change."""
        if not any(each is pod for each in self.arrangeable[1:]):
            return False
        self.arrangeable.sort(key=lambda each: each is not pod)
        self.hints.clear()
        return True

    def _size(self, pod: Pod) -> tuple[int, ...]:
        requests, ranking = self._simulator.snapshot.requests(pod.spec), self._simulator.ranking(pod)
        devices = sum(amount // NANO for name, amount in requests.items() if is_extended_resource(name))
        devices += ranking.devices.plugin.widest_demand.most_devices if ranking else 0
        return devices, requests.get("cpu", 0), requests.get("memory", 0)

    def place(self) -> Turns:
        """Places the wanted pods as `plan` would, or else in any arrangement in which all fit. Use a transaction."""
        simulator, undo = self._simulator, self._simulator.snapshot.savepoint()
        turns = take_turns(simulator, self.wanted)
        if not turns.refused or not self.arrangeable:
            return turns
        undo()
        return self._arranged() or turns

    def _arranged(self) -> Turns | None:
        """Backtracks over the nodes of the arrangeable pods. The others follow in their order."""
        pods, retries = self.arrangeable, 0
        keys = {pod.key for pod in pods}
        rest = [pod for pod in self.wanted if pod.key not in keys]
        choices, outcomes = [self._landings(pods[0])], list[Outcome]()
        while choices:
            del outcomes[len(choices) - 1 :]
            if retries > _MOST_RETRIES:
                self.has_given_up = True
                return None
            if not (outcome := next(choices[-1], None)):
                choices.pop()
                retries += 1
                continue
            outcomes.append(outcome)
            if len(choices) < len(pods):
                choices.append(self._landings(pods[len(choices)]))
            elif (turns := take_turns(self._simulator, rest)).refused:
                retries += 1
            else:
                placed = {pod.key: (pod, each) for pod, each in zip(pods, outcomes, strict=True)}
                return Turns(placed | turns.placed, gangs=turns.gangs, arranged=list(placed))
        return None

    def _landings(self, pod: Pod) -> Iterator[Outcome]:
        """Puts the pod on each node in turn that would take it. Going on undoes all that has been done since."""
        simulator, planner, left = self._simulator, self._simulator.planner, self._simulator.snapshot.all_nodes
        nodes = hint if (hint := self.hints.get(pod.key, 0)) and simulator.fits(pod, hint) else left
        while True:
            simulator.spend(2)
            undo = simulator.snapshot.savepoint()
            if (outcome := planner.decide(pod, may_preempt=False, within=nodes)).verdict is not Verdict.FITS:
                return
            planner.commit(pod, outcome)
            yield outcome
            undo()
            nodes = left = left & ~simulator.snapshot.nodes[outcome.node].bit

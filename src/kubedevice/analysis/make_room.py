"""`--make-room`: has the moves found once the running pods are in place, and makes them before any other pod's turn."""

from collections.abc import Collection, Sequence
from math import inf

from msgspec import structs

from kubedevice.analysis.answers import Move, Plan, PodPlan, Room
from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.permissions import Gap, Visibility, device_gaps, permission_reason
from kubedevice.analysis.room_steps import Steps
from kubedevice.analysis.stuck.pods import StuckPods
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import counted, some
from kubedevice.model.policy import PodDisruptionBudget
from kubedevice.model.workloads import Job, StatefulSet
from kubedevice.simulation.eviction import local_data
from kubedevice.simulation.make_room.search import Found, Search
from kubedevice.simulation.make_room.simulator import Simulator
from kubedevice.simulation.make_room.steering import Steering
from kubedevice.simulation.make_room.waiting import Waiting
from kubedevice.simulation.queue import SchedulingQueue
from kubedevice.simulation.workloads import belongs_to_its_node


class RoomMaker:
    """The part of one pass over the pods that makes room."""

    def __init__(
        self, inputs: Inputs, queue: SchedulingQueue, visibility: Visibility, stuck: StuckPods, kubectl: Sequence[str]
    ) -> None:
        self._inputs, self._queue, self._visibility, self._kubectl = inputs, queue, visibility, kubectl
        self._simulator, self._stuck = Simulator(queue.planner, queue.gangs), stuck
        self._moves: list[Move] = []
        self._room: Room | None = None
        self._warnings: list[str] = []
        self._served: set[NamespacedName] = set()
        """The pods that the steps get a node."""

    def make_room(self, asked: Collection[NamespacedName], found: dict[NamespacedName, PodPlan]) -> None:
        """For those of the pods that wait. It corrects what has been found for the pods that it moves."""
        waiting = Waiting(self._simulator, self._queue.waiting(), asked)
        if waiting.keys.isdisjoint(waiting.before.refused):
            return
        subject = some([pod.full_name for pod in waiting.asked if pod.key in waiting.before.refused])
        if gaps := device_gaps(self._inputs.gaps):
            self._room = Room(f"we cannot look for moves: {permission_reason(gaps).message}")
            return
        ending = self._ending()
        with self._simulator.snapshot.transaction():
            self._simulator.let_end(ending)
            waiting = Waiting(self._simulator, self._queue.waiting(), asked) if ending else waiting
            search = Search(self._simulator, waiting)
            result = search.run()
        if not result.steering:
            verb = "no moves make" if result.least == inf else "we found no moves that are sure to make"
            least = None if result.least == inf else int(result.least)
            self._room = Room(f"{verb} room for {subject}", tuple(result.causes), (), least is None, least)
        elif gaps := self._gaps(result.steering):
            self._room = Room(f"we cannot confirm any moves: {permission_reason(gaps).message}")
        else:
            self._simulator.let_end(ending)
            for pod in ending:
                self._queue.ended(pod)
            steps = Steps(self._simulator, search.movable, result.steering, self._kubectl)
            self._carry_out(result.steering, steps, found)
            self._room = self._described(result, steps, subject)
            self._served = waiting.keys
            self._queue.planner.decided |= result.steering.arranged
            for keys in (waiting.keys, *([key] for key in reversed(result.steering.arranged))):
                self._queue.bring_forward(keys)

    def _ending(self) -> list[Pod]:
        """The terminating pods whose room will come free: not one that is stuck, or that its node will have again."""
        nodes, leaving = self._simulator.snapshot.node_of, self._queue.planner.scenario.leaving
        pods = (nodes[key].pods[key] for key in sorted(leaving) if key in nodes)
        return [pod for pod in pods if not belongs_to_its_node(pod) and not self._stuck.failure(pod.key)]

    def doubt(self, plan: Plan) -> Room | None:
        """Why the moves do not count, if the plan that was made with them has more against one of their pods."""
        for pod in (x for x in plan.pods if (x.namespace, x.name) in self._served and not x.fits):
            return Room(f"we cannot confirm any moves for {pod.namespace}/{pod.name}", (pod.message,))
        return None

    def added_to(self, plan: Plan) -> Plan:
        room, scenario = self._room, self._queue.planner.scenario
        if plan.fits and not (room and room.steps):
            room = Room("no pod lacks room, so nothing has to move", proven=True, lower_bound=0)
        elif not room and scenario.applied & scenario.rollouts.keys():
            room = Room("we do not look for moves for the pods that a rollout creates")
        elif not room:
            room = Room("we found no pod that waits for room, so moves would not help")
        return structs.replace(plan, moves=tuple(self._moves), room=room, warnings=(*plan.warnings, *self._warnings))

    def _gaps(self, steering: Steering) -> list[Gap]:
        """What is hidden, and might keep a pod from being evicted or its replacement from a node."""
        pods = [pod for stage in steering.stages if stage.move for pod in stage.pods]
        found = [gap for pod in pods for gap in self._visibility.gaps_for(pod)]
        owners = {(pod.controller.kind, pod.namespace) for pod in pods if pod.controller}
        for gap in self._inputs.gaps if pods else ():
            is_owner = gap.kind in (Job, StatefulSet) and (gap.kind.__name__, gap.namespace) in owners
            found += [gap] if is_owner or gap.kind is PodDisruptionBudget else []
        return found

    def _carry_out(self, steering: Steering, steps: Steps, found: dict[NamespacedName, PodPlan]) -> None:
        simulator, losing = self._simulator, list[Pod]()
        for stage in steering.stages:
            if stage.move:
                group, to = stage.move
                simulator.evict(group)
                for old, new, outcome in zip(group.pods, stage.pods, simulator.land(group, to.bit), strict=True):
                    self._queue.moved(old, new, outcome)
                    self._moves.append(Move(old.full_name, group.node.name, to.name))
                    if old.key in found:
                        found[old.key] = PodPlan.of(old.key, outcome, None if found[old.key].reasons is None else ())
                losing += filter(local_data, group.pods)
            steps.add(stage)
        if losing:
            self._warnings.append(
                f"a move loses the data in the emptyDir volumes of {some([x.full_name for x in losing])}"
            )

    def _described(self, result: Found, steps: Steps, subject: str) -> Room:
        assert result.steering
        size, least = len(self._moves), int(result.least)
        ending = some([pod.full_name for pod, _ in result.steering.terminating]) if result.steering.terminating else ""
        if not size and ending:
            message = f"no pod has to move: there is room for {subject} once the terminating pods have ended"
        elif not size:
            message = f"no pod has to move, but other pending pods must be kept from the room for {subject}"
        elif least == size:
            message = (
                f"{counted(size, 'move')}, proven the fewest, {'makes' if size == 1 else 'make'} room for {subject}"
            )
        else:
            message = f"{counted(size, 'move')} {'makes' if size == 1 else 'make'} room for {subject}"
            message += f"; that is not proven the fewest, which is at least {least}"
        details = [f"the steps first wait for the end of {ending}"] if ending else []
        if result.steering.fit_already:
            details.append("a pending pod fits already on a node that the steps use, so they stop if it has gone there")
        free = tuple(pod.full_name for stage in result.steering.stages if stage.is_free for pod in stage.pods)
        return Room(message, tuple(details), steps.finished(), least == size, least, free)

"""The scheduling queue: whose turn it is, with further turns for victims, waiting pods and rollouts."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from kubedevice.model.codec import content_key
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.scheduling.outcome import DEPENDS_ON, NOT_EVALUATED, Outcome, Verdict
from kubedevice.scheduling.retries import waits_for_pods
from kubedevice.scheduling.topology import PodQuery, QueryIndex
from kubedevice.simulation.gang_schedulers import called_for
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.rollout.playing import Rollouts

if TYPE_CHECKING:
    from kubedevice.scheduling.gang import Gang
    from kubedevice.simulation.gangs.turns import Gangs

_EAGER_TRIES = 16
"""How often in a row waiting pods are tried in vain after deletions, before the gaps between their tries double."""


class Unschedulable(NamedTuple):
    """A pod whose refusal may yet be overturned."""

    pod: Pod
    outcome: Outcome
    placements: int
    """How many pods had been placed or deleted by then."""


def _awaited(pod: Pod) -> list[PodQuery]:
    """Queries that cover the pods that its required affinity and its hard spread constraints count."""
    affinity = pod.spec.affinity and pod.spec.affinity.pod_affinity
    terms = affinity.required_during_scheduling_ignored_during_execution if affinity else ()
    spread = (x for x in pod.spec.topology_spread_constraints if x.when_unsatisfiable == "DoNotSchedule")
    own = frozenset([pod.namespace])
    scopes = [(None if x.namespace_selector else frozenset(x.namespaces) or own, x.label_selector) for x in terms]
    scopes += ((own, each.label_selector) for each in spread)
    return [PodQuery(namespaces, selector.terms()) for namespaces, selector in scopes if selector]


class SchedulingQueue:
    """Yields each pod when its turn comes. Answer each with `placed` or `refused` before taking the next."""

    def __init__(self, planner: Planner, within: str | None = None) -> None:
        """With `within`, each new workload is a gang, inside one value of that node label unless it is empty."""
        self.planner, self.within, self._turns = planner, within, deque(planner.scenario.turns())
        self.gangs: Gangs | None = None
        if (schedulers := called_for(planner.scenario)) or within is not None:
            from kubedevice.simulation.gangs import turns

            self.gangs = turns.Gangs(planner, [x for x in self._turns if not x.spec.node_name], schedulers, within)
            planner.leave_order_to_gangs(self.gangs.gang_of)
        self._waiting_gangs: dict[Gang, None] = {}
        """Those that other pods may yet let in. They have their turn at the end."""
        self.victims: dict[NamespacedName, Pod] = {}
        """The pods that were preempted, each with the pod that took its place."""
        self.unschedulable: dict[NamespacedName, Unschedulable] = {}
        """Once the queue is empty, their outcomes are those of the final state."""
        self._placements = 0
        self._guesses = _Guesses(planner)
        # Replicas wait as a group, of which only the first is tried, and only after a pod that it counts is placed.
        self._groups: dict[Hashable, deque[NamespacedName]] = defaultdict(deque)
        self._sleeping: dict[PodQuery, dict[Hashable, None]] = {}
        self._queries = QueryIndex[PodQuery]()
        self._woken: dict[Hashable, None] = {}
        # The cluster's pending pods have served their backoff, so they go as soon as they are woken. A group that is
        # woken in vain then waits for the end like the others, which bounds the work.
        self._backed_off: set[Hashable] = set()
        self._urgent: deque[Hashable] = deque()
        self.rollouts = Rollouts()
        self._vain_tries: dict[Hashable, int] = {}
        """For each group that has a waiting pod, how many rounds of deletions have not helped it."""
        self.before_waiting: Callable[[], None] | None = None
        """Is called once the running pods are in place, before any other has its turn."""
        self._is_rearranged = False

    def __len__(self) -> int:
        """How many pods have yet to have their first turn."""
        return len(self._turns)

    def __iter__(self) -> Iterator[Pod]:
        if self.planner.scenario.rollouts or self.before_waiting:
            yield from self._running_first()
        while True:
            while self._turns or self._woken or self.rollouts.may_move:
                while self._turns:
                    pod = self._turns.popleft()
                    if self.gangs and pod.key in self.gangs.gang_of and not pod.spec.node_name:
                        yield from self._members_turn(self.gangs, pod)
                    else:
                        yield pod
                    if self._urgent:
                        yield from self._urgent_turns()
                woken, self._woken = self._woken, {}
                for group in woken:
                    yield from self._until_refused(self._groups[group])
                if not self._turns:
                    yield from self._sync()
            if self.gangs and self._waiting_gangs:
                del self._waiting_gangs[gang := next(iter(self._waiting_gangs))]
                yield from self.gangs.turns(self.gangs.decide(gang, self._guesses.certain))
                continue
            # Replicas may differ, as in their volumes, and a victim's going may help too. So all get a last turn.
            stale = [each.pod for each in self.unschedulable.values() if each.placements < self._placements]
            if not stale:
                return
            yield from stale

    def _members_turn(self, gangs: "Gangs", pod: Pod) -> Iterator[Pod]:
        """The first of a gang's pods brings all the others with it."""
        gang = gangs.gang_of[pod.key]
        if pod.key in self.victims or pod.key in self.rollouts.created:
            self.planner.doubts[pod.key] = f"it replaces a pod of the {gang}, and we do not model how that recovers"
            yield pod
        elif gang not in gangs.placements and gang not in self._waiting_gangs:
            placement = gangs.decide(gang, self._guesses.certain)
            blocker = None if placement.decision.fits or placement.decision.holds else placement.decision.blocker
            if blocker and self.will_retry(blocker.outcome):
                self._waiting_gangs[gang] = None
            else:
                yield from gangs.turns(placement)

    def _running_first(self) -> Iterator[Pod]:
        """Once the running pods are in place, the controllers act. Their new pods come after all the others."""
        scenario, waiting = self.planner.scenario, deque[Pod]()
        self.rollouts.start(scenario.rollouts, [*scenario.ended, *scenario.pods])
        for _ in range(len(self._turns)):
            pod = self._turns.popleft()
            if pod.spec.node_name or pod.key in scenario.pinned:
                yield pod
            else:
                waiting.append(pod)
        self._turns.extendleft(reversed(waiting))
        if self.before_waiting:
            self.before_waiting()
        yield from self._sync()

    def _sync(self) -> Iterator[Pod]:
        """Takes one step of each rollout that can move. Pods that wait already get the room that it frees first."""
        deleted, created = self.rollouts.sync()
        for pod in deleted:
            self.planner.delete(pod)
            self._guesses.record_deletion(pod)
            self.unschedulable.pop(pod.key, None)
            self.victims.pop(pod.key, None)
        self._placements += len(deleted)
        for pod in created if self.within is not None and self.planner.scenario.applied else ():
            self.planner.doubts[pod.key] = "a rollout creates it, and --gang and --within do not evaluate rollouts"
        gone = {pod.key for pod in deleted}
        self._turns = deque([*(pod for pod in self._turns if pod.key not in gone), *created])
        if deleted:
            yield from self._turns_after_deletions()

    def _turns_after_deletions(self) -> Iterator[Pod]:
        for group, tries in list(self._vain_tries.items()):
            waiting = self._groups[group]
            before = len(waiting)
            if tries < _EAGER_TRIES or tries.bit_count() == 1:
                yield from self._until_refused(waiting)
            if waiting:
                self._vain_tries[group] = tries + 1 if len(waiting) == before else 0
            else:
                del self._vain_tries[group]

    def waiting(self) -> list[Pod]:
        """The pods that have yet to have their first turn, in order."""
        return list(self._turns)

    def bring_forward(self, keys: Collection[NamespacedName]) -> None:
        """Those pods have their turns first, in room that has been made for them."""
        self._turns = deque(sorted(self._turns, key=lambda pod: pod.key not in keys))
        self._is_rearranged = True

    def ended(self, pod: Pod) -> None:
        """Notes a terminating pod that the planner has deleted."""
        self._guesses.record_deletion(pod)

    def moved(self, pod: Pod, replacement: Pod, outcome: Outcome) -> None:
        """Notes a running pod that the planner has deleted, and whose replacement it has committed."""
        self._guesses.record_deletion(pod)
        self._guesses.record(replacement, outcome)

    def remaining_pods(self) -> list[Pod]:
        """The scenario's pods that no rollout has deleted, and then those that rollouts have created."""
        gone = {pod.key for pod in self.rollouts.deleted}
        pods = self.planner.scenario.pods
        return [*([pod for pod in pods if pod.key not in gone] if gone else pods), *self.rollouts.created.values()]

    def will_retry(self, outcome: Outcome) -> bool:
        """Whether it is a refusal that other pods may overturn, by coming or by going."""
        if outcome.node or outcome.is_final:
            return False
        return waits_for_pods(outcome) or outcome.code == DEPENDS_ON or bool(self.rollouts.controllers)

    def has_new_chance(self, pod: Pod) -> bool:
        """Whether pods that the cluster's scheduler knows nothing of may have made room for a pod that it refused."""
        return pod.key in self.unschedulable or bool(self.rollouts.deleted) or self._is_rearranged

    def _urgent_turns(self) -> Iterator[Pod]:
        while self._urgent:
            waiting = len(self._groups[group := self._urgent.popleft()])
            yield from self._until_refused(self._groups[group])
            if len(self._groups[group]) < waiting:
                self._backed_off.add(group)

    def _until_refused(self, group: deque[NamespacedName]) -> Iterator[Pod]:
        while group:
            if waiting := self.unschedulable.get(group[0]):
                yield waiting.pod
            if group[0] in self.unschedulable:
                return
            group.popleft()

    def review(self, pod: Pod, outcome: Outcome) -> Outcome:
        """The planner's outcome, unless it rests on where an undecided pod was put."""
        if doubt := self._guesses.doubt(pod, outcome):
            return replace(outcome, verdict=Verdict.UNDECIDED, message=doubt, code=NOT_EVALUATED)
        return outcome

    def restore(self, pod: Pod) -> bool:
        """Settles the turn of a pod that `Planner.restore` takes, and says whether it did."""
        if self.unschedulable or self.victims or self.rollouts.controllers or not self.planner.restore(pod):
            return False
        self._guesses.record_restored(pod)
        self._placements += 1
        return True

    def placed(self, pod: Pod, outcome: Outcome) -> dict[NamespacedName, Outcome]:
        """Notes a pod that the planner has committed. Returns the last outcomes of victims that get no other turn."""
        self.unschedulable.pop(pod.key, None)
        self._guesses.record(pod, outcome)
        self._placements += 1
        if outcome.verdict is Verdict.FITS:
            self.rollouts.moved(pod, outcome.node)
        for query in self._queries.matching(pod) if self.unschedulable else ():
            self._woken |= self._sleeping[query]
            self._urgent += filter(self._backed_off.__contains__, self._sleeping[query])
            self._backed_off.difference_update(self._sleeping[query])
            self._sleeping[query].clear()
        if not outcome.victims:
            return {}
        return {each.key: last for each in outcome.victims if (last := self.preempted(each, pod, outcome))}

    def preempted(self, victim: Pod, by: Pod, outcome: Outcome) -> Outcome | None:
        """Queues the victim's replacement, or else returns its last outcome. `outcome` is that of `by`."""
        self.victims[victim.key] = by
        self.rollouts.moved(victim, "")
        if isinstance(after := self.planner.after_preemption(victim, by, outcome), Outcome):
            return after
        self._turns.append(after)
        return None

    def refused(self, pod: Pod, outcome: Outcome) -> None:
        """Notes a pod that the planner has left pending."""
        self._guesses.record(pod, None)
        self.rollouts.refused(pod)
        if not self.will_retry(outcome):
            self.unschedulable.pop(pod.key, None)
            return
        group = pod.namespace, pod.controller or content_key(pod.spec)
        if pod.key not in self.unschedulable:
            self._groups[group].append(pod.key)
            self._vain_tries.setdefault(group, 0)
            if pod.metadata.resource_version:
                self._backed_off.add(group)
        self.unschedulable[pod.key] = Unschedulable(pod, outcome, self._placements)
        for query in _awaited(pod):
            if query not in self._sleeping:
                self._sleeping[query] = {}
                self._queries.add(query, query)
            self._sleeping[query][group] = None


class _Guesses:
    """The undecided pods that hold room, and a second planner in which they hold none."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._without: Planner | None = None
        self._steps: deque[Callable[[Planner], object]] = deque()
        """What the second planner has yet to do. It is made, and catches up, only when it is asked."""
        self._pods: list[Pod] = []
        self._matched: dict[PodQuery, tuple[int, Pod | None]] = {}
        """How many of the pods each query has seen, and the first that it selects."""

    def record(self, pod: Pod, outcome: Outcome | None) -> None:
        if outcome and outcome.verdict is not Verdict.FITS:
            self._pods.append(pod)
            outcome = None
        self._steps.append(partial(_repeat, pod, outcome))

    def record_restored(self, pod: Pod) -> None:
        self._steps.append(partial(Planner.restore, pod=pod))

    def record_deletion(self, pod: Pod) -> None:
        self._steps.append(lambda planner: planner.delete(pod))

    def doubt(self, pod: Pod, outcome: Outcome) -> str:
        """Why the outcome might be another if the undecided pods went elsewhere or nowhere, or nothing."""
        if not self._pods or pod.spec.node_name:
            return ""
        is_refused = outcome.verdict is Verdict.DOES_NOT_FIT and bool(outcome.misses)
        is_exposed = outcome.verdict is Verdict.FITS or (is_refused and waits_for_pods(outcome))
        if is_exposed and (counted := next(filter(None, map(self._selected, _awaited(pod))), None)):
            return f"its affinity or spread counts the pod {counted.full_name}, which is undecided"
        if is_refused and (node := self._caught_up().decide(pod).node):
            return f"it would fit on {node} but for the room that is kept for an undecided pod{self._example(node)}"
        return ""

    def _example(self, node: str) -> str:
        here, certain = self._planner.snapshot.nodes[node].pods, self._caught_up().snapshot.nodes[node].pods
        names = ["/".join(key) for key in here if key not in certain]
        return f": {some(names)}" if names else ""

    def _selected(self, query: PodQuery) -> Pod | None:
        seen, found = self._matched.get(query, (0, None))
        found = found or next(filter(query.matches, self._pods[seen:]), None)
        self._matched[query] = len(self._pods), found
        return found

    def certain(self) -> Planner | None:
        """The second planner, if any undecided pod holds room."""
        return self._caught_up() if self._pods else None

    def _caught_up(self) -> Planner:
        planner = self._without = self._without or self._planner.restarted()
        while self._steps:
            self._steps.popleft()(planner)
        return planner


def _repeat(pod: Pod, outcome: Outcome | None, planner: Planner) -> None:
    planner.admit(pod)
    if outcome:
        planner.commit(pod, outcome)
    else:
        planner.leave_pending(pod)

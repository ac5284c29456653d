"""The fault controller: it keeps each node's rules and taints in step with its reports."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable, Iterator

from msgspec.structs import replace

from kubedevice.faults.cards import affected
from kubedevice.faults.detection import STALE, Fault, FaultId, Faults, Severity, advance, deadlines
from kubedevice.faults.fleet import can_write
from kubedevice.faults.rules import (
    NODE_TAINT_KEYS,
    TAINT_PREFIX,
    Policy,
    describe,
    fault_in,
    rule_for,
    size_of,
    taint_for,
    targets_of,
    usual_target,
)
from kubedevice.faults.sources import Part
from kubedevice.kube import ApiError, Client, WorkQueue
from kubedevice.model.core import Node, Taint
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.phrases import counted, some
from kubedevice.model.slices import DeviceTaintRule
from kubedevice.remedy.eviction_budget import EvictionBudget, Reservation
from kubedevice.remedy.informers import TIMINGS, Informers, Timings
from kubedevice.remedy.show import NO_RULES, unmatched
from kubedevice.remedy.writer import Writer
from kubedevice.system.clock import seconds_of, steady_clock

log = logging.getLogger(__name__)

_WORKERS = 8


def _fault_behind(node_taint: Taint) -> Fault:
    severity: Severity = "NoExecute" if node_taint.effect == "NoExecute" else "NoSchedule"
    return Fault(None, node_taint.key.removeprefix(TAINT_PREFIX), node_taint.value, severity)


class Controller:
    """Keeps each node's rules and taints in step with its reports.

    It holds nothing that it cannot find again in its rules and taints, so it may be killed at any moment.
    """

    def __init__(
        self,
        client: Client,
        policy: Policy,
        clusterd: bool = False,
        dry_run: bool = False,
        clock: Callable[[], float] | None = None,
        timings: Timings = TIMINGS,
    ) -> None:
        self._policy, self._clock, self._timings = policy, clock or steady_clock(), timings
        self._queue = WorkQueue[str]()
        self.informers = Informers(client, policy, clusterd, self._queue.add, self._clock, timings)
        self.writer = Writer(client, dry_run)
        self.budget = EvictionBudget(policy.most_evictions)
        self.faults: dict[str, Faults] = {}
        self.capped: set[str] = set()
        """The nodes with a fault that waits for room under the cap."""
        self.is_ready = False
        self._announced: dict[str, Faults] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    @property
    def evicting(self) -> int:
        """How many devices count against the cap."""
        return self.budget.in_use(self._clock())

    async def run(self) -> None:
        async with self.informers.following():
            if self.informers.release is None:
                log.warning(
                    "%s: faults reach pods as events%s", NO_RULES, ", and nodes as taints" * self._policy.taint_nodes
                )
            for node in self.informers.rules.keys() | self.informers.node_names():
                self._restore(node, self._node_taints(node))
            self._admit_oldest_first()
            self.is_ready = True
            log.info("watching the reports of %s", counted(len(self.informers.cache.nodes), "node"))
            try:
                await self._queue.run(self._reconcile, _WORKERS)
            finally:
                for timer in self._timers.values():
                    timer.cancel()

    def _restore(self, node: str, node_taints: Iterable[Taint] = ()) -> None:
        """Takes up the faults that stand in the cluster and that we do not know, so that only a report ends them.

        After the start, those are from a predecessor's late write, or from a deletion of ours that has failed.
        """
        known, rules = self.faults.get(node, {}), self.writer.not_deleted(node, self.informers.rules.get(node, {}))
        standing = [
            (found[1], rule.spec.taint) for rule in rules if (found := fault_in(rule)) and found[1].id not in known
        ]
        on_node = [(_fault_behind(each), each) for each in node_taints]
        if restored := {fault.id: fault for fault, _ in on_node + standing}:
            self.faults[node] = {**known, **restored}
            self._announced[node] = {**self._announced.get(node, {}), **restored}
        for fault, taint in [*(each for each in standing if each[1].effect == "NoExecute"), *on_node]:
            # It has begun, whatever a clock that was set back since makes of its time.
            began = min(self._clock(), seconds_of(taint.time_added) or self._clock())
            self.budget.note((node, fault.id), Reservation(began, self._size(node, fault), taint.effect == "NoExecute"))

    def _admit_oldest_first(self) -> None:
        """The queue has the nodes in the order of their names, which must not decide who gets room under the cap."""
        found = [
            (node, each)
            for node in sorted(self.informers.cache.nodes)
            for each in self._advance(node, confirmed=()).values()
        ]
        for node, fault in sorted(found, key=lambda each: each[1].since):
            self._effect(node, fault)

    def _node_taints(self, node: str) -> list[Taint]:
        known = self.informers.node(node)
        return [each for each in known.spec.taints if each.key in NODE_TAINT_KEYS] if known else []

    def _size(self, node: str, fault: Fault) -> int:
        return size_of(fault, self.informers.published(node), self.informers.cache.of(node).device)

    async def _reconcile(self, node: str) -> None:
        self._restore(node)
        seen = dict(self.informers.rules.get(node, {}))  # one that comes during a wait has not been judged
        has_waited = node in self.capped
        ending = {id.part for id in self.faults.get(node, {}).keys() - self._judge(node).keys()}
        faults = self._advance(node, ending if await self.informers.reports.is_current(node, ending) else ())
        idle = [id for id in faults if not self.budget.has((node, id), evicts=True)]
        effects = {id: self._effect(node, fault) for id, fault in faults.items()}
        begun = [id for id in idle if effects[id] == "NoExecute"]
        if has_waited and not await self._may_evict(node, begun):
            effects.update(dict.fromkeys(begun, "NoSchedule"))
        try:
            if self.informers.release:
                rules = [rule for id, fault in faults.items() for rule in self._rules(node, fault, effects[id])]
                await self.writer.set_rules(node, rules, seen)
        except ApiError:
            await self._taint_node(node, faults, effects)
            raise
        await self._taint_node(node, faults, effects)
        await self._announce(node, faults, effects)

    async def _taint_node(self, node: str, faults: Faults, effects: dict[FaultId, Severity]) -> None:
        if known := self.informers.node(node):
            drastic = (id for id in faults if self._taints_node(id) and self.budget.has((node, id)))
            await self.writer.set_node_taints(known, [taint_for(faults[id], effects[id]) for id in drastic])

    async def _may_evict(self, node: str, waited: Collection[FaultId]) -> bool:
        """Whether the server confirms faults that we heard of a while ago. If not, they keep their room and wait on."""
        reports = self.informers.cache.of(node)
        if await self.informers.reports.is_current(
            node, {id.part for id in waited}
        ) and reports == self.informers.cache.of(node):
            return True
        for id in waited:
            self.budget.stop_evicting((node, id))
        self.capped.add(node)
        self._wake_at(node, self._clock() + self._timings.confirm_again)
        return False

    def _judge(self, node: str) -> Faults:
        informers, reports = self.informers, self.informers.cache.of(node)
        has_report = reports.device or reports.node or Part.DEVICE in reports.unreadable
        if not (informers.node(node) or has_report or informers.published(node)):
            informers.cache.forget(node)
            return {}  # the node has left the cluster
        faults = advance(self.faults.get(node, {}), reports, self._clock(), self._policy.hold_down)
        return {id: each for id, each in faults.items() if each.severity}

    def _advance(self, node: str, confirmed: Collection[Part]) -> Faults:
        """A fault ends only if the server has just confirmed the report that ends it."""
        now, before, faults = self._clock(), self.faults.get(node, {}), dict(self._judge(node))
        times = list(deadlines(faults, self.informers.cache.of(node), now, self._policy.hold_down))
        for id in before.keys() - faults.keys():
            if id.part not in confirmed:
                faults[id] = replace(before[id], well_since=before[id].well_since or now)
                times.append(now + self._timings.confirm_again)
        self.faults[node] = faults
        if not faults:
            del self.faults[node]
        self.capped.discard(node)
        for id in before.keys() - faults.keys():
            self._end_eviction(node, id)
        self._wake_at(node, min(times, default=None))
        return faults

    def _wake_at(self, key: str, when: float | None) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if when is not None:
            wake = (lambda: self._queue.add(key)) if key else self._retry_capped
            self._timers[key] = asyncio.get_running_loop().call_later(max(0.01, when - self._clock()), wake)

    def _end_eviction(self, node: str, id: FaultId) -> None:
        if self.budget.end((node, id)):
            self._retry_capped()

    def _retry_capped(self) -> None:
        for node in sorted(self.capped, key=lambda node: min(each.since for each in self.faults[node].values())):
            self._queue.add(node)

    def _taints_node(self, id: FaultId) -> bool:
        return self._policy.taint_nodes and TAINT_PREFIX + id.key in NODE_TAINT_KEYS

    def _effect(self, node: str, fault: Fault) -> Severity:
        wanted, key, now = self._policy.wanted_effect(fault), (node, fault.id), self._clock()
        if wanted != "NoExecute" and not self._taints_node(fault.id):
            self._end_eviction(node, fault.id)
            return wanted
        if not (evicts := wanted == "NoExecute"):
            self.budget.stop_evicting(key)
        if self.budget.has(key, evicts):
            return wanted
        # Nothing drastic begins on a report that is lost or stale, or for a fault that is already over. Node info has
        # a writer of its own.
        is_stale = STALE in self.faults[node] and fault.id.part is not Part.NODE
        if is_stale or not self.informers.cache.owner_of(fault.id.part, node) or fault.well_since is not None:
            return "NoSchedule"
        if self.budget.ask(key, Reservation(now, self._size(node, fault), evicts)):
            return wanted
        self.capped.add(node)
        self._wake_at("", self.budget.next_room(now))
        return "NoSchedule"

    def _rules(self, node: str, fault: Fault, effect: Severity) -> Iterator[DeviceTaintRule]:
        if not can_write(effect, self.informers.release):
            return
        # While a driver restarts, its slices are gone, and the devices keep the names that they had.
        earlier = [
            rule.spec.device_selector
            for rule in self.informers.rules.get(node, {}).values()
            if (found := fault_in(rule))
            and found[1].id == fault.id
            and rule.spec.device_selector
            and rule.spec.device_selector.pool
        ]
        usual, whole = usual_target(node, fault, self._policy.driver), self.informers.whole_pools(node)
        targets = targets_of(fault, self._policy.driver, self.informers.published(node))
        is_published, pools = bool(targets), {each.pool for each in self.informers.published(node)}
        for each in earlier:
            is_superseded = each.pool in whole or (each == usual and each.pool not in pools)
            if each not in targets and not (is_published and is_superseded):
                targets.append(each)
        yield from (rule_for(node, fault, effect, each) for each in targets or [usual])

    async def _announce(self, node: str, faults: Faults, effects: dict[FaultId, Severity]) -> None:
        told = self._announced.get(node, {})
        begun = [fault for id, fault in faults.items() if id not in told or told[id].level != fault.level]
        subject = self.informers.node(node) or Node(ObjectMeta(node))
        published, info, driver = (
            self.informers.published(node),
            self.informers.cache.of(node).device,
            self._policy.driver,
        )
        holders = await self.writer.holders_on(node, driver, published, info.resources if info else ()) if begun else []
        for fault in begun:
            text, pods = describe(node, fault), affected(fault, holders) if fault.id != STALE else []
            held_back = effects[fault.id] != self._policy.wanted_effect(fault) or (
                self._taints_node(fault.id) and not self.budget.has((node, fault.id))
            )
            waits = "; it waits for room under the cap" * (held_back and node in self.capped)
            names = some([each.pod.full_name for each in pods]) or "no pod"
            log.warning("%s: %s, affecting %s%s", text, effects[fault.id], names, waits)
            if self.informers.release and not targets_of(fault, driver, published):
                log.warning("%s", unmatched([text], driver))
            await self.writer.record_event(subject, "Warning", "DeviceFault", text)
            for pod, cards in pods:
                doubt = " (the pod does not say which cards it has)" * (cards is None and fault.card is not None)
                await self.writer.record_event(pod, "Warning", "DeviceFault", text + doubt)
        for id in told.keys() - faults.keys():
            log.info("%s is over", text := describe(node, told[id]))
            await self.writer.record_event(subject, "Normal", "DeviceRecovered", f"{text} is over")
        self._announced.pop(node, None)
        self._announced.update({node: faults} if faults else {})
